"""`UPDATE_GOLDEN=1 pytest tests/codegen/test_golden.py` rewrites the files. Read what changed."""

import os
import runpy
from pathlib import Path

import pytest
from codegen.networks import ResNet18, Transformer, batch, training_step
from codegen.samples import SAMPLES

import ad_compiler as ad

GOLDEN = Path(__file__).parent / "golden"
CORPUS = Path(__file__).parents[1] / "programs" / "corpus"


def from_corpus(name):
    program = runpy.run_path(str(CORPUS / f"{name}.py"))
    return program["objective"], *program["inputs"]()


REAL = {
    "resnet18": lambda: (training_step(ResNet18(4)), *batch(2, 3, 64, 64)),
    "transformer": lambda: (training_step(Transformer(8, 3)), *batch(2, 5, 8)),
    "epidemic": lambda: from_corpus("epidemic"),
    "robot_arm": lambda: from_corpus("robot_arm"),
}


@pytest.mark.parametrize("name", [*SAMPLES, *REAL])
def test_readable_source_is_unchanged(name):
    source, path = ad.source(*SAMPLES.get(name) or REAL[name]()), GOLDEN / f"{name}.txt"
    text = f"{source.forward}\n\n{source.adjoint}"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()
    assert max(map(len, str(source).splitlines())) <= 100
