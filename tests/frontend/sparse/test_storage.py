"""Each operation on each class: SciPy's class, dtype, stored arrays and sharing, or a refusal."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import ad_compiler as ad

pytestmark = pytest.mark.thorough

# Out of order, with a duplicate and a zero. The second has none of those.
UNTIDY = np.array([2.0, 0.0, -1.0, 3.0, 4.0, 1.0]), [2, 0, 1, 1, 2, 0], [0, 2, 4, 6]
TIDY = np.array([2.0, 5.0, -1.0, 3.0, 4.0, 1.0]), [0, 2, 0, 1, 1, 2], [0, 2, 4, 6]
OTHER = sp.csr_array(np.triu(np.arange(1.0, 10).reshape(3, 3)))
SOURCES = {
    "untidy csr_matrix": lambda: sp.csr_matrix(UNTIDY, copy=True),
    "untidy coo_array": lambda: sp.csr_array(UNTIDY).tocoo(copy=True),
    "csr_array": lambda: sp.csr_array(TIDY, copy=True),
    "csc_matrix": lambda: sp.csc_matrix(TIDY, dtype=np.float32),
    "dia_matrix": lambda: sp.csr_matrix(TIDY, dtype=int).todia(),
    "lil_array": lambda: sp.csr_array(TIDY).tolil(),
}


def tidied(a, method):
    getattr(a := a.tocsr(copy=True), method)()
    return a


OPERATIONS = {
    "tocsr": lambda a: a.tocsr(),
    "tocsc": lambda a: a.tocsc(),
    "tocoo": lambda a: a.tocoo(),
    "asformat": lambda a: a.asformat("coo"),
    "csr_array": lambda a: sp.csr_array(a),
    "coo_matrix": lambda a: sp.coo_matrix(a),
    "T": lambda a: a.T,
    "conj": lambda a: a.conj(),
    "real": lambda a: a.real,
    "astype": lambda a: a.astype(np.int32),
    "neg": lambda a: -a,
    "abs": lambda a: abs(a),
    "power": lambda a: a.power(2),
    "sin": lambda a: a.tocsr().sin(),
    "scaled": lambda a: 0.5 * a,
    "divided": lambda a: a.tocsr() / 2,
    "sum": lambda a: a + OTHER,
    "difference": lambda a: OTHER - a,
    "product": lambda a: a @ a,
    "multiply": lambda a: a.multiply(OTHER),
    "multiply by a row": lambda a: a.multiply(np.array([1.0, 0, 2])),
    "multiply by a column": lambda a: a.multiply(np.array([[1.0], [0], [2]])),
    "maximum": lambda a: a.maximum(OTHER.T),
    "comparison": lambda a: a > 1,
    "rows": lambda a: a.tocsr()[[2, 0, 2]],
    "columns": lambda a: a.tocsr()[:, [2, 0]],
    "grid": lambda a: a.tocsc()[np.ix_([2, 1], [1, 0])],
    "slices": lambda a: a.tocsr()[1:, ::-1],
    "triu": lambda a: sp.triu(a),
    "sum_duplicates": lambda a: tidied(a, "sum_duplicates"),
    "sort_indices": lambda a: tidied(a, "sort_indices"),
    "eliminate_zeros": lambda a: tidied(a, "eliminate_zeros"),
}


def shown(a):
    return a.data, *((a.row, a.col) if a.format == "coo" else (a.indices, a.indptr))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation(name, source):
    operation, make = OPERATIONS[name], SOURCES[source]
    with warnings.catch_warnings(action="ignore"):
        expected = operation(given := make())
    found = ad.compile(operation, backend="python")(make())
    assert type(found) is type(expected)
    np.testing.assert_allclose(found.toarray(), expected.toarray(), rtol=1e-6, strict=True)

    def arrays(a):
        result = operation(a)
        copies = [x.copy() for x in shown(result)]
        result.data[:] = 7
        return copies

    try:
        found = ad.compile(arrays, backend="python")(own := make())
    except ad.CompileError:
        return
    for ours, theirs in zip(found, shown(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    expected.data[:] = 7
    assert np.array_equal(own.toarray(), given.toarray())
