"""The simulator rounds as Python does, so only the PTX can show what a GPU would do."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.cuda_toolkit

PROGRAM = """
import numpy as np
from ad_compiler.runtime.jit.compiled import Compiled
from ad_compiler.runtime.backends import cuda_backend
from ad_compiler.runtime.cuda import ptx

_, job = Compiled(lambda a, b: np.sqrt(a * a - b * b)).job((np.ones(9), np.ones(9)), {})
body = job.differentiated(cuda_backend.Calls.NONE).body
((text, _),) = cuda_backend.lowered(body, job.inputs)[0].kernels
print(ptx.compiled(text, (9, 0)))
"""


def test_a_product_is_rounded_before_it_is_added():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    text = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, env=environment)
    # The assembler may fuse only instructions that do not name their rounding.
    assert text.count("mul.rn.f64") >= 2 and "sub.rn.f64" in text and "fma" not in text
