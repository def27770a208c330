"""Objectives of six positive numbers, written as SciPy's users write them."""

import copy
import dataclasses

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy.sparse import csgraph

N = 6
RANDOM = np.random.default_rng(0)
DENSE = RANDOM.random((N, N)) * (RANDOM.random((N, N)) < 0.5) + 3 * np.eye(N)
LOAD = RANDOM.standard_normal(N)
CSR, CSC, COO = sp.csr_matrix(DENSE), sp.csc_array(DENSE), sp.coo_array(DENSE)
SECOND = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(N, N))
TALL = sp.random(9, N, 0.5, "csr", random_state=1)
FACTORS, SOLVE = spla.splu(CSC), spla.factorized(CSC)
WAVES = CSR * (0.3 - 0.2j)
EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [5, 1]])
SPRING = np.array([[1.0, -1.0], [-1.0, 1.0]])

OBJECTIVES = {}


def objective(function):
    OBJECTIVES[function.__name__] = function
    return function


def weighed(x):
    """Treats no two elements alike."""
    x = np.ravel(x.toarray() if sp.issparse(x) else x)
    return np.sum(np.sin(x + np.arange(x.size)))


def stiffness(k):
    rows, columns = np.repeat(EDGES, 2, axis=1).ravel(), np.tile(EDGES, 2).ravel()
    return sp.coo_matrix(((k[:, None] * SPRING.ravel()).ravel(), (rows, columns)), shape=(N, N))


@objective
def constant_products(x):
    columns = np.stack([x, x**2], axis=1)
    return x @ CSR @ x + weighed(CSC.T @ x + SECOND * x + COO.dot(x)) + weighed(columns.T * CSR)


@objective
def finite_elements(k):
    matrix, free = stiffness(k).tocsr(), np.setdiff1d(np.arange(N), [0])
    u = np.zeros(N)
    u[free] = spla.spsolve(matrix[free, :][:, free], LOAD[free])
    return u @ (matrix @ u) + weighed(matrix[np.ix_(free, free)]) + weighed(matrix[1:-1, 2:])


@objective
def triplet_lists(k):
    rows, columns, values = [], [], []
    for e, (i, j) in enumerate(EDGES):
        rows += [i, i, j, j]
        columns += [i, j, i, j]
        values += [k[e], -k[e], -k[e], k[e]]
    matrix = sp.csr_array((values, (rows, columns))) + sp.eye_array(N)
    return weighed(spla.spsolve(matrix, LOAD))


@objective
def lil_elements(k):
    matrix = sp.lil_matrix((N, N))
    for e in range(len(EDGES)):
        i, j = EDGES[e]
        matrix[i, i] += k[e]
        matrix[j, j] += k[e]
        matrix[i, j] -= k[e]
        matrix[j, i] = matrix[i, j]
    matrix[0, :] = 0
    matrix[0, 0] = 1
    return weighed(spla.spsolve(matrix.tocsr(), LOAD))


@objective
def lil_blocks(k):
    matrix = sp.lil_array((N, N))
    for e, dofs in enumerate(EDGES):
        matrix[np.ix_(dofs, dofs)] += k[e] * SPRING
    for e in range(N - 1):
        matrix[e : e + 2, e : e + 2] += k[e] ** 2 * SPRING
    return weighed(spla.spsolve(matrix[1:, 1:].tocsc(), LOAD[1:]))


@objective
def boundary_rows(k):
    matrix = stiffness(k).tolil()
    for node in (0, N - 1):
        matrix[node, :] = 0
        matrix[:, node] = 0
        matrix[node, node] = 1.0
    other = sp.dok_matrix((N, N))
    other[1, 2] = k[0]
    other.setdiag(k)
    return weighed(spla.spsolve(matrix.tocsc(), LOAD)) + weighed(other @ k)


@objective
def compressed_assignments(x):
    matrix = CSR.copy()
    matrix.setdiag(matrix.diagonal() + x)
    matrix[0, N - 1] = x[1]
    matrix[[1, 2], [3, 0]] = x[:2]
    matrix[4, :] = 0
    return weighed(matrix)


@objective
def finite_differences(k):
    matrix = sp.diags([-k[1:-1], k[:-1] + k[1:], -k[1:-1]], [-1, 0, 1], format="csc") / 0.1**2
    return weighed(100 * spla.spsolve(matrix, np.ones(N - 1)))


@objective
def bands(x):
    data = np.array([x, -2 * np.ones(N), x**2])
    matrix = sp.spdiags(data, [-1, 0, 2], N, N)
    data[1] = x  # the matrix shares it
    return weighed(matrix @ LOAD) + weighed(sp.dia_array((data, [0, 1, -3]), shape=(4, N)).T)


@objective
def poisson(x):
    line, one = sp.diags_array([-1, 2.0, -1], offsets=[-1, 0, 1], shape=(3, 3)), sp.identity(2)
    matrix = sp.kron(one, line) + sp.kron(SECOND.tocsr()[:2, :2], sp.eye(3)) + sp.diags(x)
    return weighed(spla.spsolve(matrix.tocsc(), x)) + weighed(sp.kronsum(x[0] * line, one))


@objective
def time_steps(x):
    implicit = spla.splu((sp.eye(N) + 0.1 * sp.diags(x) @ SECOND).tocsc())
    explicit, u = sp.eye(N) - 0.1 * x[0] * SECOND, LOAD
    for _ in range(20):
        u = implicit.solve(explicit @ u + 0.1 * np.tanh(u))
    return weighed(u) + weighed(implicit.solve(np.outer(x, x[:2]), trans="T"))


@objective
def factorised(x):
    solve = spla.factorized(CSC + sp.diags_array(x).tocsc())
    return weighed(solve(solve(x))) + weighed(SOLVE(x)) + weighed(FACTORS.solve(x, "T"))


@objective
def newton(x):
    u = np.zeros(N)
    for _ in range(30):
        step = spla.spsolve(CSR + sp.diags(3 * x * u**2), CSR @ u + x * u**3 - LOAD)
        u = u - step
        if np.linalg.norm(step) < 1e-13:
            break
    return weighed(u)


@objective
def page_rank(w):
    links = sp.csr_matrix((w, (EDGES[:, 0], EDGES[:, 1])), shape=(N, N))
    links = links + 0.5 * links.T
    walk, rank = sp.diags(1 / np.asarray(links.sum(axis=1)).ravel()) @ links, np.ones(N) / N
    for _ in range(25):
        rank = 0.85 * walk.T.dot(rank) + 0.15 / N
    return weighed(rank) + weighed(links.multiply(1 / links.sum(axis=0)))


@objective
def graph_laplacians(w):
    half = sp.coo_array((w, (EDGES[:, 0], EDGES[:, 1])), shape=(N, N))
    graph = half + half.T
    own = sp.diags_array(graph.sum(axis=1)) - graph
    normed, degrees = csgraph.laplacian(graph, normed=True, return_diag=True)
    return LOAD @ own @ LOAD + weighed(csgraph.laplacian(half)) + weighed(normed @ degrees)


@objective
def least_squares(x):
    design = TALL @ sp.diags(x)
    normal = design.T @ design + x[0] * sp.identity(N, format="csr")
    return weighed(spla.spsolve(normal, design.T @ np.arange(9.0)))


@objective
def saddle_point(x):
    tie = sp.csr_matrix(x[None, :])
    matrix = sp.bmat([[CSR, tie.T], [tie, None]], format="csc")
    stacked = sp.vstack([sp.hstack([CSR, tie.T]), sp.hstack([tie, sp.csr_matrix((1, 1))])])
    return weighed(spla.spsolve(matrix, np.append(LOAD, 1.0))) + weighed(stacked)


@objective
def diagonal_blocks(x):
    listed = sp.block_diag([x[e] * sp.csr_matrix(SPRING) for e in range(3)])
    return weighed(listed) + weighed(
        sp.block_diag([k * SPRING for k in x], format="csr") @ np.ones(12)
    )


@objective
def fixed_pattern(x):
    values = CSR.data * x[CSR.indices]
    first = sp.csr_matrix((values, CSR.indices, CSR.indptr), shape=CSR.shape)
    second = CSC.copy()
    second.data = second.data * x[0]
    second.data[:3] = x[:3]
    second.T.data *= 2
    second /= x[1]
    return weighed(spla.spsolve(first, LOAD)) + weighed(second) + weighed(second.indptr * x[0])


@objective
def stored_arrays(x):
    matrix = (stiffness(x).tocsr() + CSR).tocoo()
    return weighed(matrix.data * x[matrix.row] + matrix.col) / matrix.nnz


@objective
def zeros_that_move(x):
    flat = np.round(x, 1)  # equal to `x` at the point of the tests
    still = x - flat
    matrix = sp.csr_matrix(np.outer(still, x)) + (sp.diags(x) - sp.diags(flat))
    return weighed(matrix @ LOAD)


@objective
def element_wise(x):
    matrix = sp.csr_array(stiffness(x))
    parts = matrix * CSC, matrix * x, matrix**2, abs(matrix).sqrt(), -matrix / x[:, None]
    others = CSR.multiply(matrix), (x[0] * CSR) ** 2, sp.triu(matrix, 1), matrix * (matrix > 0)
    return sum([weighed(part) for part in (*parts, *others)])


@objective
def reductions(x):
    matrix = stiffness(x).tocsc() + CSR
    totals = matrix.sum() + matrix.mean() + matrix.trace() + matrix.max() + np.sum(matrix)
    norms = spla.norm(matrix) + spla.norm(matrix, 1) + weighed(spla.norm(matrix, axis=1))
    return totals + norms + weighed(matrix.diagonal(-1)) + weighed(matrix.mean(0).A1)


@objective
def dense_matrices(x):
    matrix = stiffness(x).tocsr()
    whole = matrix.todense() * (CSR + DENSE) - 1
    scale = np.array(np.sqrt(abs(matrix).sum(1))).flatten()
    return weighed(whole.T[:, 1]) + weighed(scale) + np.sum(np.multiply(whole, whole)) + whole[0, 1]


@objective
def subscripts(x):
    matrix, array = stiffness(x).tocsr(), sp.csc_array(stiffness(x))
    parts = matrix[2], matrix[:, -1], matrix[[0, 0, 3]], matrix[[0, 1], [1, 1]], matrix[LOAD > 0]
    others = array[:, [2, 1, 2]], array[1, :].toarray(), array[::-2, 1:], matrix.getcol(2)
    return matrix[1, 2] + sum([weighed(part) for part in (*parts, *others)])


@objective
def growing_sum(x):
    total = sp.csr_matrix((N, N))
    for e in range(len(x)):
        i, j = EDGES[e]
        total += sp.coo_matrix(([x[e], 1.0], ([i, j], [j, j])), shape=(N, N))
    chosen = total if x[0] > 1 else total.T.tocsr()
    return weighed(chosen @ x)


@objective
def triangular(x):
    lower = sp.tril(CSR + stiffness(x), format="csr")
    y = spla.spsolve_triangular(lower, x)
    return weighed(spla.spsolve_triangular(lower.T.tocsr(), y, lower=False, unit_diagonal=True))


@objective
def krylov(x):
    matrix = (stiffness(x) + sp.eye(N)).tocsr()
    first, info = spla.cg(matrix, LOAD * x, rtol=1e-13, M=sp.diags(1 / matrix.diagonal()))
    assert info == 0
    second = spla.gmres(matrix + CSR, first, x0=x, rtol=1e-13, atol=0, restart=10)[0]
    third, _ = spla.bicgstab(DENSE + np.diag(x), second, rtol=1e-13, maxiter=100)
    return weighed(100 * third)


@objective
def matrix_free(x):
    def apply(v):
        result = SECOND @ v + x * v
        result[0] = v[0]  # so it is not symmetric
        return result

    operator = spla.LinearOperator((N, N), apply, dtype=float)
    return weighed(spla.cg(operator, LOAD * x * (np.arange(N) > 0), rtol=1e-13)[0])


@objective
def preconditioned(x):
    matrix, steps = SECOND + sp.diags(x), []
    inverse = spla.LinearOperator((N, N), lambda v: SOLVE(v), dtype=float)
    jacobi = spla.LinearOperator((N, N), lambda v: v / matrix.diagonal(), dtype=float)
    first, _ = spla.cg(matrix, LOAD, rtol=1e-13, M=jacobi, callback=lambda _: steps.append(1))
    second, _ = spla.bicgstab(matrix + CSR, first, rtol=1e-13, M=inverse)
    return weighed(100 * second) + len(steps)


@objective
def fits(x):
    damped = spla.lsqr(TALL @ sp.diags(x), np.arange(9.0), x[0], atol=1e-14, btol=1e-14)[0]
    slopes = sp.diags(x) @ sp.csr_array(np.eye(N)[EDGES[:, 0]] - np.eye(N)[EDGES[:, 1]])
    heights, *_ = spla.lsmr(slopes @ sp.diags(x), LOAD * x, atol=1e-14, btol=1e-14)  # of rank 5
    return weighed(damped) + weighed(heights)


@objective
def several_right_sides(x):
    matrix = (CSC + sp.diags_array(x)).tocsc()
    return weighed(spla.spsolve(matrix, np.outer(x, x[:2]))) + weighed(spla.inv(matrix))


@objective
def helmholtz(x):
    matrix = (SECOND.tocsr() - sp.diags(x**2 * (1 + 0.1j)) + WAVES.conj().T * x[0]).tocsc()
    field = spla.spsolve(matrix, LOAD) + spla.splu(matrix).solve(x + 1j, "H") + WAVES @ x
    field = field + spla.gmres(matrix, 1j * x, rtol=1e-13)[0] + spla.expm_multiply(-1j * matrix, x)
    return weighed(np.abs(field)) + weighed(abs(matrix)) + matrix.imag.sum()


@objective
def heat_kernel(w):
    half = sp.csr_matrix((w, EDGES.T), shape=(N, N))
    graph = half.maximum(0.7 * half.T)
    return weighed(spla.expm_multiply(-2 * csgraph.laplacian(graph), LOAD))


@dataclasses.dataclass
class Problem:
    matrix: object
    load: np.ndarray


PROBLEM = Problem(sp.lil_matrix(DENSE), LOAD)


@objective
def attributes(x):
    own = Problem(copy.deepcopy(PROBLEM.matrix.tocsc()) * x[0], x)
    assert isinstance(own.matrix, sp.csc_matrix) and own.matrix.format == "csc"
    return weighed(spla.spsolve(own.matrix.astype(np.float64), PROBLEM.matrix @ own.load))
