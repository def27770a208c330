"""Logarithms and powers of complex matrices.

A function of `[[a, e], [0, a]]` has the derivative along `e` in its upper right block. That holds
at repeated eigenvalues too, and can be differentiated again.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.primitives import reductions
from ad_compiler.primitives.complexes import hermitian as H
from ad_compiler.primitives.complexes import modulus, with_complex_rules
from ad_compiler.primitives.core import HostRoutine, Term
from ad_compiler.primitives.elementwise import stop_gradient, where
from ad_compiler.primitives.matrices import packed, rows_of
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import helper, host_routine, like_last


@helper
def power_or_logarithm(a: Any, exponent: float | None, is_block: bool) -> Any:
    if is_block and not np.isfinite(a).all():
        return a * np.nan
    # Rounding parts the block's double eigenvalues, and must not put them on two sides of the cut.
    if is_block and np.any((abs(np.angle(w := np.linalg.eigvals(a))) > 3.1405) | (w == 0)):
        raise np.linalg.LinAlgError("no derivative: an eigenvalue is zero or negative")
    a = a if a.imag.any() else a.real
    if exponent is None:
        return scipy.linalg.logm(a).astype(complex)
    return scipy.linalg.fractional_matrix_power(a, exponent).astype(complex)


def _size(x: Term) -> Term:
    size = stop_gradient(reductions.max(modulus(x), axes=(0, 1), keepdims=True))
    return where(size > 0, size, 1)


def _along(e: Term, a: Term, exponent: float | None) -> Term:
    scale, n = (_size(a) / _size(e)).astype(a.dtype), a.shape[0]
    block = T(packed(T(packed(a, e.constant(0).broadcast_to(e.shape))), T(packed(e * scale, a))))
    top, _ = rows_of(matrix_function(block, exponent=exponent, is_block=True), n, n)
    return T(rows_of(T(top), n, n)[1]) / scale


# The logarithm if the exponent is None.
matrix_function: HostRoutine = host_routine(
    "matrix_function",
    "power_or_logarithm(a, exponent, is_block)",
    cost=1000,
    infer=like_last,
    vjp=lambda _, d, y, a, exponent, is_block: _along(d, H(a), exponent),
    jvp=lambda tangents, y, a, exponent, is_block: _along(tangents[0], a, exponent),
    failure=(np.linalg.LinAlgError, "the function of this matrix cannot be found"),
    noun="function",
)
with_complex_rules(matrix_function)
