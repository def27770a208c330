"""Reductions, norms and products."""

import numpy as np
from ops.records.record import CUBE, INTEGERS, VECTOR, X, Y, int32, normal, row
from scipy import special

W, BIAS, STACK = normal(5, 4), normal(5), normal(2, 4, 2)
TIED = int32([1, 3, 3, 2])
GLOBAL_NORM = np.sqrt(np.sum(X**2) + np.sum(VECTOR**2))
UNIT_X, UNIT_Y = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (X, Y))


def extremes(name):
    values, positions = getattr(CUBE, name)(1), getattr(CUBE, f"arg{name}")(1)
    kind, overall = name.title(), getattr(CUBE, name)()
    yield row(f"a{name} .a{name} Reduce{kind}", values, CUBE, 1)
    yield row(f"a{name} .{name} Reduce{kind}", overall, CUBE)
    yield row(f".{name}", values[:, None], CUBE, axis=1, keepdims=True)
    yield row(f"{name} .{name}", (values, positions), CUBE, 1)
    yield row(name, (overall, np.int64(0)), CUBE)
    yield row(f"a{name} .{name}", getattr(X, name)(1, initial=0.1), X, axis=1, initial=0.1)
    yield row(f"Arg{name}", int32(positions), CUBE, axis=1)
    yield row(f"Arg{kind}WithValue", (positions, values), CUBE, axis=1)


RECORDS = [
    row("sum .sum ReduceSum", CUBE.sum(), CUBE),
    row("sum .sum", CUBE.sum(1, keepdims=True), CUBE, 1, True),
    row("sum .sum", INTEGERS.sum(0, np.int64), INTEGERS, axis=0),
    row("ReduceSum", int32([[-2], [1]]), INTEGERS, 1, keep_dims=True),
    row("ReduceSum", X, X, (), skip_mode=True),
    row("mean .mean ReduceMean", CUBE.mean((0, 2)), CUBE, (0, 2)),
    row("mean .mean ReduceMean", int32([1, -1, -1]), INTEGERS, 0),
    row("prod .prod ReduceProd", CUBE.prod(1), CUBE, 1),
    *extremes("max"),
    *extremes("min"),
    row("argmax .argmax", CUBE.argmax(-1), CUBE, -1),
    row("argmax .argmax", CUBE.argmax(), CUBE),
    row("argmin .argmin", int32(CUBE.argmin(0)), CUBE, 0),
    row("all .all ReduceAll", (INTEGERS != 0).all(1), INTEGERS != 0, 1),
    row("any .any ReduceAny", (INTEGERS > 2).any(0), INTEGERS > 2, 0),
    row("count_nonzero .count_nonzero", np.int32(5), INTEGERS),
    row("logsumexp .logsumexp", special.logsumexp(CUBE, (0, 2)), CUBE, (0, 2)),
    row("var .var", CUBE.var(1), CUBE, 1),
    row(".var", CUBE.var(1, ddof=1), CUBE, dim=1),
    row("std .std", CUBE.std(2, ddof=1, keepdims=True), CUBE, 2, 1, True),
    row(".std", CUBE.std(2, ddof=1), CUBE, dim=2, correction=1),
    row("norm .norm", np.linalg.norm(CUBE), CUBE),
    *(row("norm", np.linalg.norm(X, p, 1), X, p, 1) for p in (0, 1, 3, np.inf, -np.inf)),
    *(row("norm", np.linalg.norm(X, p), X, p) for p in ("fro", "nuc", 1, -1, 2, np.inf)),
    row("L2Normalize", UNIT_X, X, axis=1),
    row("cosine_similarity", np.sum(UNIT_X * UNIT_Y, 1), X, Y),
    row("clip_by_global_norm", (X / GLOBAL_NORM / 2, VECTOR / GLOBAL_NORM / 2), [X, VECTOR], 0.5),
    row("clip_by_global_norm", X, X, 100.0),
    row("all_finite", np.True_, [X, INTEGERS]),
    row("all_finite", np.False_, [X, np.array([1, np.inf])]),
    row("matmul .matmul bmm .bmm BatchMatMul", CUBE @ STACK, CUBE, STACK),
    row("matmul", X @ VECTOR, X, VECTOR),
    row("mm .mm MatMul", X @ Y.T, X, Y.T),
    row("MatMul", X.T @ Y, X, Y.T, transpose_a=True, transpose_b=True),
    row("BatchMatMul", CUBE @ CUBE.mT, CUBE, CUBE, transpose_b=True),
    row("addmm .addmm", 2 * VECTOR + 3 * X.T @ Y, VECTOR, X.T, Y, beta=2, alpha=3),
    row("outer .outer", np.outer(VECTOR, BIAS), VECTOR, BIAS),
    row("dot .dot", np.dot(CUBE, STACK), CUBE, STACK),
    row("tensor_dot", np.tensordot(X, CUBE), X, CUBE, 2),
    row("einsum", np.einsum("ij,ijk->ki", X, CUBE), "ij,ijk->ki", X, CUBE),
    row("Einsum", X @ Y.T, [X, Y], equation="ij,kj->ik"),
    row("cumsum .cumsum CumSum", CUBE.cumsum(1), CUBE, 1),
    row(".cumsum", int32(INTEGERS.cumsum()), INTEGERS),
    row("cumprod .cumprod CumProd", X.cumprod(1), X, 1),
    row("CumSum", int32([[-5, 2, 0], [1, -4, 0]]), INTEGERS, 1, exclusive=True, reverse=True),
    row("CumProd", np.stack([np.ones(3), X[0]]), X, 0, exclusive=True),
    row("sort .sort Sort", (np.sort(CUBE, 1), int32(CUBE.argsort(1))), CUBE, axis=1),
    row("argsort .argsort", int32([1, 2, 3, 0]), TIED, descending=True),
    row("topk .topk TopK", (int32([3, 3]), int32([1, 2])), TIED, 2),
    row("topk", (X.min(0)[None], int32(X.argmin(0)[None])), X, 1, 0, False),
    row("unique Unique", (int32([4, 1, 2]), int32([0, 1, 0, 2])), int32([4, 1, 4, 2])),
    row("searchsorted", np.array([1, 2, 2, 1]), int32([1, 3, 8]), TIED, right=True),
    row("dense", CUBE @ W.T + BIAS, CUBE, W, BIAS),
    row("bias_add BiasAdd", CUBE + VECTOR[:, None], CUBE, VECTOR),
]
