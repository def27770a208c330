"""The language model of the examples, against one in NumPy."""

import importlib
import json

import numpy as np
import pytest
from scipy.special import expit, softmax
from train.tiny_llama import CONFIG, EXAMPLES, LAYER, WEIGHTS, write

import ad_compiler as ad


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return write(tmp_path)


def load(folder):
    return importlib.import_module("llama").load(folder)


def expected_logits(ids):
    """In float64, a head at a time, with the rotation as a complex product."""

    def normed(x, weight):
        return x / np.sqrt(np.mean(x**2, 1, keepdims=True) + 1e-5) * weight

    def turned(x):
        return (x[:, :2] + 1j * x[:, 2:]) * np.exp(1j * np.outer(range(len(x)), [1, 0.1]))

    x = WEIGHTS["embed_tokens"][ids]
    for k in range(2):
        first, wq, wk, wv, wo, second, gate, up, down = (WEIGHTS[f"layers.{k}.{n}"] for n in LAYER)
        q, keys, values = (np.hsplit(normed(x, first) @ w.T, len(w) // 4) for w in (wq, wk, wv))
        scores = [(turned(q[h]) @ turned(keys[h // 2]).conj().T).real / 2 for h in range(4)]
        shares = softmax(np.where(np.tri(len(ids)), scores, -np.inf), -1)
        x = x + np.hstack([shares[h] @ values[h // 2] for h in range(4)]) @ wo.T
        y = normed(x, second)
        x = x + (y @ gate.T * expit(y @ gate.T) * (y @ up.T)) @ down.T
    return normed(x, WEIGHTS["norm"]) @ WEIGHTS["embed_tokens"].T


def test_logits_with_and_without_a_cache(folder):
    model, ids = load(folder), [3, 1, 4, 1, 5, 2]
    expected = expected_logits(ids)
    np.testing.assert_allclose(model(ad.Tensor([ids, ids[::-1]]))[0], expected, atol=1e-4)
    cache = model.empty_cache(8)
    for start, end in (0, 3), (3, 4), (4, 6):
        found = model(ad.Tensor([ids[start:end]]), cache, start)[0]
        np.testing.assert_allclose(found, expected[start:end], atol=1e-4)


def test_generating_compiles_twice_however_many_tokens_follow(folder, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    model, prompt = load(folder), [3, 1, 4]
    tokens = list(model.generate(prompt, 20))
    assert tokens == expected_logits(prompt + tokens)[2:-1].argmax(1).tolist()
    assert len(set(tokens)) > 2
    assert ad.cache_info(model.next_token).signatures == 2


def test_a_model_that_needs_other_layers_is_refused(folder):
    scaled = {"rope_parameters": {"rope_type": "llama3"}}
    (folder / "config.json").write_text(json.dumps(CONFIG | scaled))
    with pytest.raises(ValueError, match="has rope_type='llama3', not 'default'"):
        load(folder)
