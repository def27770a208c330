import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.codegen.kernels import nests, steps
from ad_compiler.codegen.kernels.lowering import lower
from ad_compiler.codegen.kernels.verify import show, verify
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.types import FLOAT32
from ad_compiler.ir.verify import InvalidIR
from ad_compiler.transforms.pipeline import Calls, optimised


def kernels_of(function, *args):
    job = ad.compile(function).job(args, {})[1].differentiated(Calls.REPEATED)
    body = optimised(job.body)
    return lower(body, [param for param in body.params if param.type.shape])


def scaled_by_total(x):
    return x * np.tanh(x.sum())


def row_norms(x):
    norms = np.zeros(len(x))
    for i in range(len(x)):
        norms[i] = np.sqrt(x[i] @ x[i])
    return norms


def running_total(x):
    totals = np.zeros(len(x))
    for i in range(1, len(x)):
        totals[i] = totals[i - 1] + x[i, 0]
    return totals


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (row_norms, steps.ParallelLoop),
        (ad.vmap(scaled_by_total), steps.ParallelLoop),
        (running_total, steps.Loop),
    ],
)
def test_independent_loops_are_parallel_maps(function, kind):
    kernels = kernels_of(function, np.ones((100, 100)))
    verify(kernels)
    assert [type(x) for x in nests.steps(kernels.items) if isinstance(x, steps.Loop)] == [kind]
    assert f" = {kind.__name__}(" in show(kernels)


def test_a_use_before_its_definition_is_found():
    kernels = kernels_of(scaled_by_total, np.ones(100))
    kernels.items.reverse()
    with pytest.raises(InvalidIR, match="an operand is not defined"):
        verify(kernels)


def test_a_store_of_another_dtype_is_found():
    kernels = kernels_of(scaled_by_total, np.ones(100))
    nest = [item for item in kernels.items if isinstance(item, nests.Nest)][-1]
    nest.body[0] = nest.body[0]._replace(value=Const(1, FLOAT32))
    with pytest.raises(InvalidIR, match="dtypes differ"):
        verify(kernels)
