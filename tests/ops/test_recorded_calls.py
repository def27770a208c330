"""Operators, `mindspore.numpy` and `mint` give what MindSpore 2.10 or PyTorch gave."""

import json

import pytest
from ops.recorded_calls import MINDSPORE, RECORDS, TORCH, answer

import ad_compiler as ad
from ad_compiler import mint, nn, ops
from ad_compiler.compat import tensor_numpy
from ad_compiler.nn import probability

ANSWERS = json.loads(RECORDS.read_text())
NAMES = {"ms": ad, "Tensor": ad.Tensor, "ops": ops, "nn": nn, "mnp": tensor_numpy}
NAMES |= {"D": probability, "mint": mint, "F": mint.nn.functional}
CASES = MINDSPORE + TORCH


def each(cases):
    return pytest.mark.parametrize(("expression", "shapes"), cases, ids=[c[0] for c in cases])


def check(expression, shapes, **options):
    found, wanted = answer(expression, shapes, dict(NAMES), **options), ANSWERS[expression]
    assert found == {**wanted, "sums": pytest.approx(wanted["sums"], rel=1e-4, abs=5e-5)}


@each(CASES)
def test_eager_value_and_compiled_gradient(expression, shapes):
    check(expression, shapes)


@each([case for case in CASES if not ANSWERS[case[0]]["types"].startswith("float32")])
def test_compiled_value_where_there_is_no_gradient(expression, shapes):
    check(expression, shapes, prepare=ad.compile)
