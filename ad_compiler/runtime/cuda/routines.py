"""Running a `VendorRoutine`: by cuDNN once that has proved itself, and otherwise by its formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.codegen.cuda import repairs
from ad_compiler.codegen.cuda.library import Jobs
from ad_compiler.codegen.cuda.tuning import MOST_SCORES
from ad_compiler.primitives.attention import attention, attention_adjoint
from ad_compiler.primitives.convolutions import CONVOLUTIONS
from ad_compiler.primitives.vendors import VendorRoutine
from ad_compiler.runtime.cuda import programs, proofs
from ad_compiler.runtime.cuda.device import Kernel
from ad_compiler.runtime.cuda.programs import Dense

_ALIGNMENT = 16  # in bytes, which cuDNN takes for granted


class Call(NamedTuple):
    op: VendorRoutine
    attrs: dict[str, Any]
    operands: Sequence[Dense]
    results: Sequence[Dense]

    @property
    def arrays(self) -> list[Dense]:
        return [*self.operands, *self.results]

    def on(self, arrays: Sequence[Dense]) -> Call:
        count = len(self.operands)
        return self._replace(operands=arrays[:count], results=arrays[count:])

    @property
    def attended(self) -> Sequence[Dense]:
        """q, k, v, and the bias if there is one."""
        return self.operands[3 * (self.op is attention_adjoint) :]


def _by_formula(run: Any, call: Call) -> None:
    """Attention goes a few samples or heads at a time, so that only their scores are in memory."""
    if call.op in CONVOLUTIONS:
        free: list[Any] = [
            () if k == 1 else (0,) for k in range(3)
        ]  # the batch, which a weight lacks
        free.append(free.pop(CONVOLUTIONS.index(call.op)))
    else:
        q, k = call.attended[:2]
        scores, free = math.prod(q.shape[:3]) * k.shape[2], [(0, 1)] * (len(call.operands) + 1)
        if scores > MOST_SCORES and math.prod(q.shape[:2]) > 1:
            axis = 0 if q.shape[0] > 1 else 1
            count = max(MOST_SCORES * q.shape[axis] // scores, 1)
            for start in range(0, q.shape[axis], count):
                _by_formula(run, call.on([x.part(axis, start, count) for x in call.arrays]))
            return
    shape = call.results[0].shape
    found = programs.evaluate(run, call.op.formula, call.operands, shape, free, **call.attrs)
    for result, block in zip(call.results, found, strict=True):
        if result.nbytes:
            run.copy(result.address, block, result.nbytes)


def _launch(run: Any, jobs: Jobs, count: int, written: Any, *others: Any) -> None:
    """The status follows the first argument, also where more than one is written."""
    device = run.device
    kernel = Kernel(device, jobs.kernel(device.threads), device.threads)
    words = [*map(int, (written[0], run.status, *written[1:], *others, count))]
    blocks = min(-(-count // device.threads), device.most_blocks)
    arguments = kernel.function, blocks, kernel.threads, words
    run.queue(device.launch, arguments, written, [run.status, *others])


def _repair_convolution(run: Any, call: Call) -> None:
    role, attrs, (result,) = CONVOLUTIONS.index(call.op), call.attrs, call.results
    x, w, y = (each.shape for each in (*call.operands[:role], result, *call.operands[role:]))
    extents = [x[0], attrs["groups"], w[1], w[0] // attrs["groups"]]
    for k, (slide, margins) in enumerate(zip(attrs["slides"], attrs["margins"], strict=True), 2):
        extents += [x[k], w[k], y[k], *slide, margins[0]]
    jobs = repairs.convolution(role, attrs["masked"], len(x) - 2, result.dtype)
    operands = (each.address for each in call.operands)
    _launch(run, jobs, math.prod(result.shape), [result.address], *operands, *extents)


def _repair_attention(run: Any, call: Call) -> None:
    q, k, v, *biases = call.attended
    (batch, heads, rows, depth), keys, bias = q.shape, k.shape[2], (*biases, q)[0]
    steps = [step * (n > 1) for step, n in zip(bias.strides[:3], bias.shape, strict=False)]
    shared = *(x.address for x in (q, k, v, bias)), heads, rows, keys, depth, v.shape[3], *steps
    forward, by_query, by_key = repairs.attention(
        q.dtype, bias.dtype if biases else None, **call.attrs
    )
    results = [x.address for x in call.results]
    if call.op is attention:
        return _launch(run, forward, batch * heads * rows, results, *shared)
    d, y, sums = (x.address for x in call.operands[:3])
    notes = run.empty(3 * 4 * batch * heads * rows)
    _launch(run, by_query, batch * heads * rows, [results[0], notes], d, y, sums, *shared)
    _launch(run, by_key, batch * heads * keys, results[1:], notes, d, sums, *shared)


def _repair(call: Call) -> Callable[[Any, Call], None] | None:
    if call.op not in CONVOLUTIONS:
        return _repair_attention
    return _repair_convolution if "masked" in call.attrs else None


def _by_library(run: Any, call: Call, plan: Any) -> None:
    space = run.empty(plan.workspace)
    operands, results = ([x.address for x in each] for each in (call.operands, call.results))
    run.queue(plan.call, [*map(int, (space, *operands, *results))], [space, *results], operands)
    if repair := _repair(call):
        repair(run, call)


def _sample(run: Any, call: Call) -> Call:
    """The same call on random numbers, since a program's first ones may all be zero."""
    arrays = [x._replace(address=run.empty(x.nbytes)) for x in call.arrays]
    for seed, x in enumerate(arrays[: len(call.operands)]):
        run.device.upload(x.address, proofs.noise(x.shape, x.dtype, seed))
    sample = call.on(arrays)
    if call.op not in CONVOLUTIONS and len(call.attended) > 3:
        bias = sample.attended[3]
        numbers = proofs.noise(bias.shape, bias.dtype, 0)
        numbers[numbers > 0.5] = -np.inf
        run.device.upload(bias.address, numbers)
    if call.op is attention_adjoint:
        attrs = {key: call.attrs[key] for key in ("scale", "fill")}
        _by_formula(run, Call(attention, attrs, sample.attended, sample.operands[1:3]))
    return sample


def _plan(run: Any, call: Call) -> Any:
    """False if cuDNN cannot be used. One proof serves every batch size."""
    device, (op, attrs, operands, results) = run.device, call
    path = op, *attrs.items(), *((x.dtype, x.shape[2:]) for x in call.arrays)
    if not (device.dnn and device.verdicts.get(path, True)):
        return False
    try:
        plan = device.dnn.planned(op.name, operands, results, attrs)
    except Exception as error:
        device.verdicts[path] = plan = proofs.warn(f"raised {error!r}")
    if plan and device.needs_proofs and path not in device.verdicts:
        device.verdicts[path] = _proves_itself(run.apart(), call, plan)
        device.pool.drain(device.release)  # or it would keep the formula's patches and scores
    return device.verdicts.get(path, True) and plan


def _proves_itself(run: Any, call: Call, plan: Any) -> bool:
    device, sample = run.device, _sample(run, call)
    results = [(x.address, x.dtype.name) for x in sample.results]

    def repairing() -> None:
        for x in sample.results:
            device.upload(x.address, np.full(x.shape, np.nan, x.dtype))
        repair(run, sample)  # type: ignore[misc]

    ways = run.both_ways(lambda each: _by_library(each, sample, plan))
    ways += [repairing] * bool(repair := _repair(call))
    return proofs.agree(device, lambda: _by_formula(run, sample), ways, results)


def perform(run: Any, call: Call) -> None:
    device, plan = run.device, None
    if all(x.nbytes and x.address % _ALIGNMENT == 0 for x in call.arrays):
        key = call.op, *call.attrs.items(), *(x[1:] for x in call.arrays)
        if key not in device.verdicts:
            device.verdicts[key] = _plan(run, call)
        plan = device.verdicts[key]
    if plan:
        _by_library(run, call, plan)
    else:
        _by_formula(run, call)
