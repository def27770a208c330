"""`UPDATE_GOLDEN=1 pytest tests/codegen/test_golden.py` rewrites the files. Read what changed."""

import os
from pathlib import Path

import pytest
from codegen.samples import SAMPLES

import ad_compiler as ad

GOLDEN = Path(__file__).parent / "golden"


@pytest.mark.parametrize("name", SAMPLES)
def test_readable_source_is_unchanged(name):
    source, path = ad.source(*SAMPLES[name]), GOLDEN / f"{name}.txt"
    text = f"{source.forward}\n\n{source.adjoint}"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()
