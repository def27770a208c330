"""SciPy's solvers of matrix equations, in double precision.

Those that give a solution have no derivative. Those that are linear in their first operand serve as
the inverse Jacobians from which `solvers/matrices.py` makes one. They cannot fail, so a forward
pass drops them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
from numpy.linalg import LinAlgError

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import Type
from ad_compiler.primitives.complexes import holomorphic
from ad_compiler.primitives.core import HostRoutine
from ad_compiler.primitives.matrices import with_rows
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import helper, host_routine


def _like_first(first: Type, /, *_: Type, **__: Any) -> Type:
    return first.as_value()


def _solution(name: str, python: str, failure: str) -> HostRoutine:
    fields = {"infer": _like_first, "failure": (LinAlgError, failure), "noun": "solution"}
    return host_routine(name, python, 200, **fields)


def _inverse(name: str, python: str, vjp: Any) -> HostRoutine:
    return host_routine(name, python, 200, infer=_like_first, vjp=vjp, linear=True, noun="solution")


@helper
def solve_band(b: Any, band: Any, below: int, transposed: bool, must_solve: bool = False) -> Any:
    """`band` is as `scipy.linalg.solve_banded` takes it."""
    above = len(band) - below - 1
    gtsv, gbtrf, gbtrs = scipy.linalg.get_lapack_funcs(("gtsv", "gbtrf", "gbtrs"), (b,))
    if not b.size:
        return b
    if below == above == 1 and len(b) > 1:
        ends = (band[0, 1:], band[2, :-1]) if transposed else (band[2, :-1], band[0, 1:])
        *_, x, failed = gtsv(ends[0], band[1], ends[1], b)
    else:
        room = np.zeros((below, len(b)))
        factors, pivots, failed = gbtrf(np.vstack([room, band]), below, above)
        x = gbtrs(factors, below, above, b, pivots, transposed)[0]
    if failed and must_solve:
        raise np.linalg.LinAlgError("singular matrix")
    return x * np.nan if failed else x


@helper
def or_nan(solve: Any, *operands: Any) -> Any:
    """The last operand has the shape of the solution."""
    try:
        return solve(*operands)
    except ValueError:  # an operand is not finite, or the equation is singular
        return operands[-1] * np.nan


@helper
def square_root_like(a: Any) -> Any:
    root = scipy.linalg.sqrtm(a)
    if a.dtype.kind != "c" and np.any(root.imag):
        raise CompileError("the square root of this real matrix is complex", "Make it complex.")
    return root.astype(complex) if a.dtype.kind == "c" else root.real


banded = _solution("banded", "solve_band(a, b, below, False, True)", "singular matrix")
definite_banded = _solution(
    "definite_banded",
    "scipy.linalg.solveh_banded(b, a, lower=lower, check_finite=False)",
    "a leading minor is not positive definite",
)
toeplitz = _solution(
    "toeplitz", "scipy.linalg.solve_toeplitz((b, c), a, False)", "Singular principal minor"
)
sylvester = _solution("sylvester", "scipy.linalg.solve_sylvester(b, c, a)", "Schur form not found")
lyapunov = _solution(
    "lyapunov", "scipy.linalg.solve_continuous_lyapunov(b, a)", "Schur form not found"
)
stein = _solution("stein", "scipy.linalg.solve_discrete_lyapunov(b, a, method)", "Singular matrix")
square_root = _solution("square_root", "square_root_like(a)", "Schur form not found")
continuous_riccati, discrete_riccati = (
    _solution(
        f"{kind}_riccati",
        f"scipy.linalg.solve_{kind}_are(a, b, c, d, None, e if crossed else None, balanced)",
        "Failed to find a finite solution.",
    )
    for kind in ("continuous", "discrete")
)

nonnegative_fit = host_routine(
    "nonnegative_fit",
    "scipy.optimize.nnls(a, b, maxiter=maxiter)[0]",
    200,
    infer=lambda a, b, maxiter: Type(a.dtype, a.shape[1:]),
    failure=(RuntimeError, "Maximum number of iterations reached."),
    noun="solution",
)

banded_inverse: HostRoutine = _inverse(
    "banded_inverse",
    "solve_band(a, b, below, transposed)",
    lambda _, d, y, x, band, below, transposed: banded_inverse(
        d, band, below=below, transposed=not transposed
    ),
)
toeplitz_inverse: HostRoutine = _inverse(
    "toeplitz_inverse",
    "or_nan(scipy.linalg.solve_toeplitz, (b, c), a)",
    lambda _, d, y, x, column, row: toeplitz_inverse(d, row, column),
)
# The x with b @ x + x @ c == a.
sylvester_inverse: HostRoutine = _inverse(
    "sylvester_inverse",
    "or_nan(scipy.linalg.solve_sylvester, b, c, a)",
    lambda _, d, y, x, left, right: sylvester_inverse(d, T(left), T(right)),
)
# The x with x - b @ x @ b.conj().T == a.
stein_inverse: HostRoutine = _inverse(
    "stein_inverse",
    "or_nan(scipy.linalg.solve_discrete_lyapunov, b, a)",
    lambda _, d, y, x, matrix: stein_inverse(d, T(matrix)),
)

# L and U, above a row of LAPACK's pivots.
pivoted_lu = host_routine(
    "pivoted_lu",
    "np.vstack(scipy.linalg.get_lapack_funcs('getrf', (a,))(a)[:2])",
    200,
    infer=lambda a: with_rows(a, a.shape[0] + 1, a.shape[0]),
    noun="factors",
)


@helper
def scipy_eigenvectors(like: Any, a: Any, b: Any, problem: str, first: int, driver: Any) -> Any:
    wanted = None if like.shape[1] == len(a) else (first, first + like.shape[1] - 1)
    if problem == "tridiagonal":
        return scipy.linalg.eigh_tridiagonal(a, b, False, "i" if wanted else "a", wanted, False)[1]
    options = {"subset_by_index": wanted, "driver": driver, "check_finite": False}
    return scipy.linalg.eigh(
        a, b if "general" in problem else None, lower="lower" in problem, **options
    )[1]


# The signs that SciPy's drivers give the vectors are not those of NumPy's.
eigenvectors = host_routine(
    "eigenvectors",
    "scipy_eigenvectors(a, b, c, problem, first, driver)",
    200,
    infer=_like_first,
    noun="vectors",
)

holomorphic(banded, banded_inverse, pivoted_lu, eigenvectors)
holomorphic(sylvester, lyapunov, stein, square_root, sylvester_inverse, stein_inverse)
