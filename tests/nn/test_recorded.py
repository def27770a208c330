"""Layers, losses, optimizers and schedules give what MindSpore 2.10 gave."""

import json

import pytest
from nn.recorded import LAYERS, OPTIMIZERS, RECORDS, SCHEDULES, Bench, key

import ad_compiler as ad

pytestmark = pytest.mark.thorough

ANSWERS = json.loads(RECORDS.read_text())
MODES = pytest.mark.parametrize(
    "prepare", [lambda cell: cell, lambda cell: ad.compile(cell)], ids=["eager", "compiled"]
)


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


def check(task, *case, **options):
    found, wanted = getattr(Bench(ad), task)(*case, **options), ANSWERS[key(task, *case)]
    assert found == {**wanted, "sums": pytest.approx(wanted["sums"], rel=1e-4, abs=5e-5)}


@MODES
@pytest.mark.parametrize(("constructor", "arguments"), LAYERS)
def test_outputs_and_parameter_names(constructor, arguments, prepare):
    check("forward", constructor, arguments, prepare=prepare)


@pytest.mark.parametrize(("constructor", "arguments"), LAYERS)
def test_gradients(constructor, arguments):
    check("gradients", constructor, arguments)


@MODES
@pytest.mark.parametrize("constructor", OPTIMIZERS)
def test_optimizers(constructor, prepare):
    check("optimize", constructor, prepare=prepare)


@pytest.mark.parametrize("constructor", SCHEDULES)
def test_schedules(constructor):
    wanted = ANSWERS[key("rates", constructor)]
    assert Bench(ad).rates(constructor) == pytest.approx(wanted, rel=1e-5)
