"""Sparse matrices. tests/frontend/sparse has their methods, and singular and stiff ones."""

import numpy as np
import scipy.sparse as sp


def _named(prefix, names):
    return " ".join(f"scipy.sparse.{prefix}{name}" for name in names.split())


def _hermitian(definite):
    return sp.csr_array(definite + definite.conj().T)


TABLE = {
    _named("", "coo_array coo_matrix csc_array csr_matrix"): lambda f, with_zeros, i, j: f(
        (with_zeros, (i, j))
    ).toarray(),
    _named("", "csc_matrix csr_array"): lambda f, v, j: f((v, j, [0, 2, 2, 5])).toarray(),
    _named("", "dia_array dia_matrix"): lambda f, m, row: f((m, [0, -1, 2]), shape=(3, 4)) @ row,
    _named("", "dok_array dok_matrix lil_array lil_matrix"): lambda f, grid: f(grid)[1, 2],
    _named("", "diags diags_array"): lambda f, v, row, s: f(
        [v, row, s], offsets=[0, 1, -2]
    ).toarray(),
    _named("", "spdiags"): lambda f, m: f(m, [0, -1, 2], 5, 4).toarray(),
    _named("", "eye eye_array"): lambda f, count: f(count, 4, k=1).toarray(),
    _named("", "identity"): lambda f, count: f(count, np.int32, "csr").toarray(),
    _named("", "kron"): lambda f, m, tall: f(sp.coo_array(m), tall).toarray(),
    _named("", "kronsum"): lambda f, square: f(square, sp.eye(2)).toarray(),
    _named("", "bmat block_array"): lambda f, tall: f([[sp.eye(4), tall], [None, tall]]).toarray(),
    _named("", "block_diag hstack vstack"): lambda f, square: f([sp.eye(4), square]).toarray(),
    _named("", "tril triu"): lambda f, m: f(m, 1).toarray(),
    _named("", "find"): lambda f, m: f(m),
    _named("csgraph.", "laplacian"): lambda f, square: f(
        sp.csr_array(np.triu(square, 1) ** 2.0), True
    ).toarray(),
    _named("linalg.", "spsolve"): lambda f, square, tall: f(sp.csr_array(square), tall),
    _named("linalg.", "splu"): lambda f, square, row: f(sp.csc_array(square)).solve(row, "T"),
    _named("linalg.", "factorized"): lambda f, square, row: f(sp.csc_array(square))(row),
    _named("linalg.", "inv"): lambda f, square: f(sp.csc_array(square)).toarray(),
    _named("linalg.", "spsolve_triangular"): lambda f, definite, row: f(
        sp.csr_array(np.tril(definite)), row
    ),
    _named("linalg.", "bicgstab cg gmres minres"): lambda f, definite, row: f(
        _hermitian(definite), row, rtol=1e-13
    ),
    _named("linalg.", "lsmr lsqr"): lambda f, m, triple: f(
        sp.csr_array(m), triple, 0, 1e-14, 1e-14
    )[:3],
    _named("linalg.", "norm"): lambda f, m: (f(sp.csr_array(m)), f(sp.coo_array(m), np.inf)),
    _named("linalg.", "expm_multiply"): lambda f, square, row: f(sp.csr_array(square), row),
    _named("linalg.", "matrix_power"): lambda f, square: f(sp.csr_array(square), 2).toarray(),
}
