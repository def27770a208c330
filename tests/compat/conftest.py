import sys

import pytest

import ad_compiler as ad
from ad_compiler import compat
from ad_compiler.compat.aliases import PATHS


@pytest.fixture
def mindspore():
    """The aliases, for the length of one test."""
    compat.install()
    mode = ad.get_context("mode")
    yield sys.modules["mindspore"]
    ad.set_context(mode=mode)
    for path in PATHS:
        del sys.modules[path]
