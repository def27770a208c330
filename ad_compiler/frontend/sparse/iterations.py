"""Iterative solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.datamodel import folding
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.sparse.formats import is_sparse
from ad_compiler.frontend.sparse.matrix import as_sparse
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.ir.types import is_inexact
from ad_compiler.library.conversion import full, stop_gradient
from ad_compiler.library.numpy.registry import provides, take_complex
from ad_compiler.library.sparse import entries, solving


@parsed
def _is_matrix(A: Any) -> Any:
    return is_sparse(A) or isinstance(A, np.ndarray)


@parsed
def _vector(x: Any) -> Any:
    x = np.asarray(x)
    if x.ndim != 1 and x.shape[1:] != (1,):
        raise ValueError("shapes of A and b are incompatible")
    return x if x.ndim == 1 else x[:, 0]


@form()
def _from_source(machine: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own loop, which can call the program's functions."""
    return machine.invoke(getattr(scipy.sparse.linalg, method), args, kwargs)


@form()
def _order(machine: Any = None) -> Any:
    return derivatives.order.get()


@form()
def _correction(machine: Any, method: Any, A: Any, b: Any, x: Any, status: Any = None) -> Any:
    """Zero, with the derivative of the Newton step for `A @ x == b`."""
    if not folding.is_harmless(machine, lambda: machine.call(_residual, (A, b, x))):
        refuse(machine, f"the derivative of `{method}` would repeat the effects of its operator")

    def rule(_: Any, __: Any, d: Any) -> Any:
        return machine.call(_adjoint_solution, (method, A, d, status))

    residual = machine.call(_residual, (A, b, x))
    return derivatives.with_custom_rule(machine, np.zeros_like, rule, (residual,), closed=False)


@parsed
def _residual(A: Any, b: Any, x: Any) -> Any:
    return b - A.matvec(x)


@form()
def _adjoint_product(machine: Any, matvec: Any, v: Any = None) -> Any:
    """Even an operator that `cg` can solve with may not be symmetric, in its boundary rows say."""

    def function(given: list[Any]) -> tuple[Any, Any]:
        return machine.call(matvec, given), None

    *_, pullback = derivatives.vjp(machine, function, [full(v.shape, 0, v.dtype)], (), "operator")
    return pullback.gradients([v])[0]


@parsed
def _adjoint_solution(method: Any, A: Any, d: Any, status: Any) -> Any:
    adjoint = scipy.sparse.linalg.LinearOperator(
        A.shape, lambda v: _adjoint_product(A.matvec, v), dtype=d.dtype
    )
    scale = stop_gradient(np.abs(d).max())
    scale, options = np.where(scale > 0, scale, 1), {"rtol": float(np.finfo(d.dtype).eps ** 0.75)}
    x, own = _matrix_free(method, adjoint, d / scale, None, options)
    if own != 0:  # a start without structure avoids the breakdowns that a sparse `d` invites
        start = np.sin(np.arange(1, len(d) + 1) ** 2).astype(d.dtype)
        x, own = _matrix_free("bicgstab", adjoint, d / scale, start, options)
    return x * np.where((own == 0) & ((status == 0) | ~np.any(d)), scale, np.nan)


@parsed
def _matrix_free(method: Any, A: Any, b: Any, x0: Any, options: Any) -> Any:
    """Each correction makes one more order of derivatives that of the equation."""
    x, status = _from_source(method, A, b, x0, **options)
    x = stop_gradient(x)
    for _ in (None,) * _order():
        x = x + _correction(method, A, b, x, status)
    return x, status


@parsed
def _iterate(method: Any, A: Any, b: Any, x0: Any, options: Any) -> Any:
    b, M = _vector(b), options["M"]
    if not _is_matrix(A):
        return _matrix_free(method, A, b, x0, options)
    a = as_sparse(A)._entries()
    dtype = np.result_type(a.values.dtype, b.dtype)
    a = entries.typed(a, dtype if is_inexact(dtype) else np.float64)
    if options["callback"] is not None or not (M is None or _is_matrix(M)):
        x, status = _from_source(method, A, b, x0, **options)
        return solving.as_solution(method, a, b, stop_gradient(x), status), status
    if (atol := options.get("atol", 0.0)) is None or atol < 0:
        raise ValueError("'atol' must be a real, non-negative number")
    limits = options["rtol"], atol, options["maxiter"], options.get("restart")
    inverse = None if M is None else as_sparse(M)._entries()
    x, status = solving.iterate(method, a, b, None if x0 is None else _vector(x0), limits, inverse)
    return solving.as_solution(method, a, b, x, status), status


def _krylov(method: str) -> None:
    @provides(f"scipy.sparse.linalg.{method}")
    @parsed
    def solve(
        A: Any,
        b: Any,
        x0: Any = None,
        *,
        rtol: Any = 1e-5,
        atol: Any = 0.0,
        maxiter: Any = None,
        M: Any = None,
        callback: Any = None,
    ) -> Any:
        options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "M": M, "callback": callback}
        return _iterate(method, A, b, x0, options)


_krylov("cg")
_krylov("bicgstab")


@provides("scipy.sparse.linalg.gmres")
@parsed
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
    callback: Any = None,
) -> Any:
    options = {"rtol": rtol, "atol": atol, "maxiter": maxiter, "M": M, "callback": callback}
    return _iterate("gmres", A, b, x0, options | {"restart": restart})


@provides("scipy.sparse.linalg.minres")
@parsed
def minres(
    A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, maxiter: Any = None, M: Any = None
) -> Any:
    return _iterate(
        "minres", A, b, x0, {"rtol": rtol, "maxiter": maxiter, "M": M, "callback": None}
    )


take_complex(" ".join(f"scipy.sparse.linalg.{x}" for x in ("bicgstab", "cg", "gmres", "minres")))


@parsed
def _fit(method: Any, A: Any, b: Any, limits: Any) -> Any:
    if not _is_matrix(A):
        refuse(f"`{method}` cannot be compiled for a LinearOperator", "Pass a matrix.")
    a, b = as_sparse(A)._entries(), _vector(b)
    if np.result_type(a.values.dtype, b.dtype, 1.0) != np.float64:
        refuse(f"`{method}` can be compiled only for float64", "Convert the matrix and the vector.")
    return solving.fit(method, entries.typed(a, np.float64), b, limits)


@provides("scipy.sparse.linalg.lsqr")
@parsed
def lsqr(
    A: Any,
    b: Any,
    damp: Any = 0.0,
    atol: Any = 1e-6,
    btol: Any = 1e-6,
    conlim: Any = 1e8,
    iter_lim: Any = None,
) -> Any:
    outcome = _fit("lsqr", A, b, (damp, atol, btol, conlim, iter_lim))
    return *outcome, np.zeros(len(outcome[0]))


@provides("scipy.sparse.linalg.lsmr")
@parsed
def lsmr(
    A: Any,
    b: Any,
    damp: Any = 0.0,
    atol: Any = 1e-6,
    btol: Any = 1e-6,
    conlim: Any = 1e8,
    maxiter: Any = None,
) -> Any:
    return _fit("lsmr", A, b, (damp, atol, btol, conlim, maxiter))
