"""Kernels are compiled side by side, and once."""

import pytest

from ad_compiler.runtime.cuda import ptx

pytestmark = pytest.mark.cuda_toolkit


def test_another_process_takes_a_share_and_the_disk_keeps_all(monkeypatch, tmp_path):
    monkeypatch.setenv("AD_COMPILER_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(ptx.os, "cpu_count", lambda: 2)
    texts = [f"(y):\n    store_i64(y, 0, {7000 + k})" for k in range(12)]
    here, compiled = [], ptx.compiled
    monkeypatch.setattr(ptx, "compiled", lambda *given: here.append(given) or compiled(*given))
    images, count = ptx.cached([*texts, texts[0]], (8, 0), 13000)
    assert (count, len(here)) == (12, 6)
    assert all(f"{7000 + k % 12}".encode() in image for k, image in enumerate(images))
    assert ptx.cached(texts, (8, 0), 13000) == (images[:12], 0)
