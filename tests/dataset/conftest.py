import pytest

import ad_compiler as ad
from ad_compiler.dataset import config


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(config, "_settings", config._Settings())
    ad.set_seed(0)
