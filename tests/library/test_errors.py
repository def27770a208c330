"""Bad input raises what NumPy raises, and what is not supported is refused by name."""

import math

import numpy as np
import pytest
import scipy.linalg

import ad_compiler as ad

# Each is called with a 3 by 4 matrix and the integers [2, -1, 7].
MISTAKES = {
    "reshape": lambda m, i: m.reshape(5, -1),
    "axis": lambda m, i: m.sum(axis=2),
    "repeated axis": lambda m, i: np.mean(m, axis=(0, 0)),
    "broadcast": lambda m, i: np.hypot(m, i),
    "dot": lambda m, i: np.dot(m, m),
    "tensordot": lambda m, i: np.tensordot(m, m.T),
    "einsum rank": lambda m, i: np.einsum("i,j", m, i),
    "einsum extent": lambda m, i: np.einsum("ij,j", m, i),
    "einsum output": lambda m, i: np.einsum("ij->k", m),
    "cross": lambda m, i: np.cross(m, m),
    "concatenate": lambda m, i: np.vstack([m, i]),
    "split": lambda m, i: np.split(m, 2),
    "negative extent": lambda m, i: np.zeros(i[1]),
    "negative repeats": lambda m, i: np.repeat(m, i, axis=0),
    "negative padding": lambda m, i: np.pad(m, -1),
    "zero step": lambda m, i: np.arange(0, 5, int(i[0]) - 2),
    "take": lambda m, i: np.take(m, i, axis=1),
    "flat": lambda m, i: m.flat[2 * i[2]],
    "put": lambda m, i: np.put(m, 2 * i, 0),
    "delete": lambda m, i: np.delete(m, i[2], 0),
    "insert": lambda m, i: np.insert(m, i, 0.0, 0),
    "bincount": lambda m, i: np.bincount(i),
    "choose": lambda m, i: np.choose(i, m[:, :3]),
    "empty maximum": lambda m, i: m[m > 99].max(),
    "all NaN": lambda m, i: np.nanargmax(m * np.nan),
    "quantile": lambda m, i: np.quantile(m, i[0]),
    "empty quantile": lambda m, i: np.quantile(m[m > 99], 0.3),
    "zero weights": lambda m, i: np.average(i, weights=0 * i),
    "short gradient": lambda m, i: np.gradient(m[:1]),
    "out dtype": lambda m, i: np.sqrt(i * i, out=i),
    "out shape": lambda m, i: np.add(m, 1, out=m[0]),
    "ufunc dtype": lambda m, i: np.add(m, 1, dtype=int),
    "safe cast": lambda m, i: m.astype(int, casting="safe"),
    "item": lambda m, i: m.item(),
    "not square": lambda m, i: np.linalg.inv(m),
    "singular": lambda m, i: np.linalg.solve(0 * m[:, :3], i),
    "right-hand side": lambda m, i: np.linalg.solve(m[:, :3], m[0]),
    "not definite": lambda m, i: np.linalg.cholesky(-m @ m.T),
    "float16 matrix": lambda m, i: np.linalg.det(m[:, :3].astype(np.float16)),
    "norm order": lambda m, i: np.linalg.norm(m, 3),
    "not finite": lambda m, i: scipy.linalg.cholesky(m @ m.T + np.inf),
    "floor of NaN": lambda m, i: math.floor(m[0, 0] * np.nan),
    "math of an array": lambda m, i: math.sin(m),
    "factorial": lambda m, i: math.factorial(i[1]),
}

REFUSALS = {
    "mean": lambda m, i: np.var(m, mean=0.0),
    "order": lambda m, i: m.ravel("K"),
    "method": lambda m, i: np.quantile(m, 0.5, method="hazen"),
    "casting": lambda m, i: np.add(m, 1, casting="no"),
    "positional arguments": lambda m, i: np.unique(m, False, False, False, 0),
    "raw": lambda m, i: np.linalg.qr(m, "raw"),
    "complex": lambda m, i: np.searchsorted(m[0] * 1j, 1),
    "datetime64": lambda m, i: m.astype("datetime64[s]"),
    "floats to int64": lambda m, i: np.add.at(i, 0, m[0, 0]),
    "strides": lambda m, i: m.strides,
}


def arguments():
    return np.random.default_rng(0).normal(size=(3, 4)), np.array([2, -1, 7])


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_numpys_error(name):
    with pytest.raises(Exception) as plain:
        MISTAKES[name](*arguments())
    expected = next(cls for cls in plain.type.__mro__ if not cls.__name__.startswith(("_", "UF")))
    with pytest.raises(expected, match=r"test_errors\.py"):
        ad.compile(MISTAKES[name])(*arguments())


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(ad.CompileError) as refusal:
        ad.compile(REFUSALS[cause])(*arguments())
    assert cause in refusal.value.cause + refusal.value.remedy


def test_a_refusal_from_numpys_source_names_the_function_and_the_cause():
    with pytest.raises(ad.CompileError, match=r"^`numpy\.ma\.fix_invalid` cannot be") as refusal:
        ad.compile(lambda m, i: np.ma.fix_invalid(m))(*arguments())
    assert "The cause is in numpy.ma.core" in str(refusal.value)
    assert "MaskedArray" in refusal.value.cause


def test_a_refusal_names_the_function_behind_a_decorator():
    with pytest.raises(ad.CompileError, match=r"`scipy\.linalg\.hessenberg` can"):
        ad.compile(lambda m, i: scipy.linalg.hessenberg(m[:, :3]))(*arguments())


def test_an_option_that_no_rule_has_is_compiled_from_numpys_source():
    m, _ = arguments()
    np.testing.assert_allclose(
        ad.compile(lambda m: np.pad(m, 1, "median"))(m), np.pad(m, 1, "median")
    )


def test_an_argument_of_records_is_refused():
    with pytest.raises(ad.CompileError, match="dtype"):
        ad.compile(lambda x: x["a"] + 1)(np.ones(2, [("a", float)]))
