"""The kernels that follow cuDNN are made at run time, so the plugin that assembles misses them."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from ad_compiler.codegen.cuda import repairs
from ad_compiler.ir.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

pytestmark = pytest.mark.cuda_toolkit
REPAIRS = [
    repairs.convolution(0, 1, 2, BFLOAT16),
    repairs.convolution(1, 1, 3, FLOAT64),
    repairs.convolution(2, 0, 2, FLOAT32),
    *repairs.attention(BFLOAT16, BFLOAT16, 0.125, -np.inf, 0),
    *repairs.attention(FLOAT16, None, 1.0, None),
]


@pytest.mark.parametrize("number", range(len(REPAIRS)))
def test_a_repair_assembles(number, monkeypatch):
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    assembly_error = runpy.run_path(Path(__file__).with_name("assembling.py"))["assembly_error"]
    assert assembly_error(REPAIRS[number].kernel(256), (8 + number % 2, 0)) is None
