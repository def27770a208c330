import sys

import pytest

import ad_compiler as ad
from ad_compiler import compat
from ad_compiler.compat.modules import Finder


@pytest.fixture
def mindspore():
    """The aliases, for the length of one test."""
    compat.install()
    mode = ad.get_context("mode")
    yield sys.modules["mindspore"]
    ad.set_context(mode=mode)
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, Finder)]
    for path in [path for path in sys.modules if path.partition(".")[0] == "mindspore"]:
        del sys.modules[path]
