"""Cholesky and LU factorisations and their solves, by cuSOLVER and cuBLAS, through nvmath-python.

Those store a matrix by columns, so they see the transpose of one of ours. Only a diagonal or the
pivots come back to the host, which decides whether the routine has failed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from nvmath.bindings import cublas, cusolverDn

from ad_compiler.ir.types import FLOAT64
from ad_compiler.primitives import matrices
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.reductions import swap_last
from ad_compiler.runtime.cuda import programs, proofs
from ad_compiler.runtime.cuda.memory import Address
from ad_compiler.runtime.cuda.programs import Dense

_ONE = np.ones(1)
_PROOF_ORDER = 5


def _transposed(_: Any, a: Term) -> list[Term]:
    return [swap_last(a)]


def _above_pivots(_: Any, a: Term) -> list[Term]:
    row = a.constant(0).broadcast_to((a.shape[0], 1, a.shape[2]))
    return [matrices.packed(swap_last(a), row)]


def _lower(_: Any, a: Term) -> list[Term]:
    return [matrices.triangle(a, lower=True)]


def _diagonal(_: Any, a: Term) -> list[Term]:
    return [matrices.diagonal_as_row(a)]


def _cholesky_adjoint(_: Any, factor: Term, d: Term) -> list[Term]:
    lowers = (matrices.triangle(x, lower=True) for x in (factor, d))
    return [matrices.cholesky_adjoint_formula(*lowers)]


def _computed(run: Any, formula: Any, *operands: Dense) -> Address:
    return programs.evaluate(run, formula, operands, (), [(0, 1, 2)] * (len(operands) + 1))[0]


def _store(run: Any, result: Dense, formula: Any, *operands: Dense) -> None:
    run.copy(result.address, _computed(run, formula, *operands), result.nbytes)


def _diagonals(run: Any, a: Dense) -> Any:
    return run.read(_computed(run, _diagonal, a), FLOAT64, a.shape[::2])


def _each(*stacks: Dense) -> Iterator[list[int]]:
    for k in range(stacks[0].shape[0]):
        yield [int(x.address) + 8 * k * x.strides[0] for x in stacks]


def _as_stack(x: Dense) -> Dense:
    return x._replace(shape=(math.prod(x.shape[:-2]), *x.shape[-2:]))


class Solver:
    """A method gives False to leave its routine to the host, which then raises as NumPy does."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._handle, self._blas = cusolverDn.create(), cublas.create()
        # A program that calls these waits for them, so it is never captured from another stream.
        cusolverDn.set_stream(self._handle, int(device.stream))
        cublas.set_stream(self._blas, int(device.stream))

    def perform(self, run: Any, name: str, arrays: Sequence[Dense], attrs: Any) -> bool:
        """`arrays` are the operands, and then the result."""
        run.has_waited = True
        *operands, result = arrays
        method = getattr(self, f"_{name.removeprefix('tried_')}")
        result = result if name == "lu_determinant" else _as_stack(result)
        return method(run, *map(_as_stack, operands), result, **attrs)

    def _cholesky(self, run: Any, a: Dense, result: Dense) -> bool:
        (count, n, _), upper = a.shape, cublas.FillMode.UPPER
        factors = a._replace(address=_computed(run, _lower, a))
        length = cusolverDn.dpotrf_buffer_size(self._handle, upper, n, int(factors.address), n)
        space, codes = run.empty(8 * length), run.empty(4 * count)
        for k, (at,) in enumerate(_each(factors)):
            cusolverDn.dpotrf(self._handle, upper, n, at, n, int(space), length, codes + 4 * k)
        _store(run, result, _lower, factors)
        is_factorised = not run.read(codes, np.int32, count).any()
        return is_factorised and bool(np.isfinite(_diagonals(run, result)).all())

    def _cholesky_adjoint(self, run: Any, factor: Dense, d: Dense, result: Dense) -> bool:
        if not _diagonals(run, factor).all():
            return False
        _store(run, result, _cholesky_adjoint, factor, d)
        return True

    def _solve_triangular(self, run: Any, a: Dense, b: Dense, result: Dense, lower: bool) -> bool:
        if not _diagonals(run, a).all():
            return False
        (_, n, columns), fill = b.shape, cublas.FillMode.UPPER if lower else cublas.FillMode.LOWER
        modes = cublas.SideMode.RIGHT, fill, cublas.Operation.N, cublas.DiagType.NON_UNIT
        run.copy(result.address, b.address, b.nbytes)
        for matrix, x in _each(a, result) if columns else ():
            cublas.dtrsm(self._blas, *modes, columns, n, _ONE.ctypes.data, matrix, n, x, columns)
        return True

    def _lu_factor(self, run: Any, a: Dense, result: Dense) -> bool:
        """L and U lie by columns, and the pivots in the row below them, as 32-bit integers."""
        _store(run, result, _above_pivots, a)
        n = a.shape[2]
        length = cusolverDn.dgetrf_buffer_size(self._handle, n, n, int(result.address), n)
        space, code = run.empty(8 * length), run.empty(4)
        for (at,) in _each(result):
            cusolverDn.dgetrf(self._handle, n, n, at, n, int(space), at + 8 * n * n, int(code))
        return True

    def _lu_solve(self, run: Any, lu: Dense, b: Dense, result: Dense, transposed: bool) -> bool:
        if not _diagonals(run, lu).all():
            raise np.linalg.LinAlgError
        (count, n, columns), code = b.shape, run.empty(4)
        solutions = Dense(_computed(run, _transposed, b), FLOAT64, (count, columns, n))
        flip = cublas.Operation.T if transposed else cublas.Operation.N
        for at, x in _each(lu, solutions) if columns else ():
            cusolverDn.dgetrs(
                self._handle, flip, n, columns, at, n, at + 8 * n * n, x, n, int(code)
            )
        _store(run, result, _transposed, solutions)
        return True

    def _lu_determinant(self, run: Any, lu: Dense, result: Dense, wanted: int) -> bool:
        diagonals, n = _diagonals(run, lu), lu.shape[2]
        pivots = np.array([run.read(at + 8 * n * n, np.int32, n) for (at,) in _each(lu)])
        swaps = np.sum(pivots != np.arange(1, n + 1), 1)
        sign = (-1.0) ** swaps * np.prod(np.sign(diagonals), 1) + 0.0
        logarithm = np.log(np.abs(diagonals)).sum(1)
        self._device.upload(result.address, (sign * np.exp(logarithm), sign, logarithm)[wanted])
        return True

    def proves_itself(self, run: Any) -> bool:
        """All at once, since only these methods can read each other's LU factors.

        The matrices are not the program's, whose condition may make two right answers differ.
        """
        n = _PROOF_ORDER
        a, b = (proofs.noise((2, n, columns), FLOAT64, columns) for columns in (n, 3))
        definite = a @ a.mT + np.eye(n)

        def computed(name: str, shape: Any, *operands: Any, **attrs: Any) -> Any:
            arrays = [Dense(run.empty(x.nbytes), FLOAT64, x.shape) for x in operands]
            for array, x in zip(arrays, operands, strict=True):
                self._device.upload(array.address, x)
            result = Dense(run.empty(8 * math.prod(shape)), FLOAT64, shape)
            is_done = self.perform(run, name, [*arrays, result], attrs)
            return run.read(result.address, FLOAT64, shape) if is_done else np.nan

        def pairs() -> Iterator[tuple[Any, Any]]:
            yield computed("cholesky", a.shape, definite), np.linalg.cholesky(definite)
            lu = computed("lu_factor", (2, n + 1, n), a)
            yield computed("lu_determinant", (2,), lu, wanted=0), np.linalg.det(a)
            halves: list[Callable[..., Any]] = [np.triu, np.tril]
            for flag in (False, True):
                x = computed("lu_solve", b.shape, lu, b, transposed=flag)
                yield (a.mT if flag else a) @ x, b
                x = computed("solve_triangular", b.shape, definite, b, lower=flag)
                yield halves[flag](definite) @ x, b

        try:
            return all(np.allclose(*pair) for pair in pairs()) or proofs.warn("gave other results")
        except Exception as error:
            return proofs.warn(f"raised {error!r}")
