"""Operators, `mindspore.numpy` and `mint` give what MindSpore 2.10 or PyTorch gave."""

import json

import pytest
from ops.recorded_calls import MINDSPORE, RECORDS, TORCH, answer

import ad_compiler as ad
from ad_compiler import mint, nn, ops
from ad_compiler.compat import tensor_numpy

ANSWERS = json.loads(RECORDS.read_text())
NAMES = {"ms": ad, "Tensor": ad.Tensor, "ops": ops, "nn": nn, "mnp": tensor_numpy}
NAMES |= {"mint": mint, "F": mint.nn.functional}
CASES = MINDSPORE + TORCH


@pytest.mark.parametrize(("expression", "shapes"), CASES, ids=[case[0] for case in CASES])
def test_eager_value_and_compiled_gradient(expression, shapes):
    found, wanted = answer(expression, shapes, dict(NAMES)), ANSWERS[expression]
    assert found == {**wanted, "sums": pytest.approx(wanted["sums"], rel=1e-4, abs=5e-5)}
