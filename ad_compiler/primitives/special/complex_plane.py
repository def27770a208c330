"""Special functions of a complex argument. Python runs their kernels, on whole arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy

from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.complexes import imag, modulus, with_complex_rules
from ad_compiler.primitives.core import LETTERS, Primitive, Term
from ad_compiler.primitives.elementwise import exp, square, times, where
from ad_compiler.primitives.routines import helper
from ad_compiler.primitives.special.cylinders import SPHERICAL_SIGNS
from ad_compiler.primitives.special.kernels import Slope, on_host
from ad_compiler.primitives.special.probabilities import laplace_tail

_ROOT_PI = math.sqrt(math.pi)
_ORDER, _PARAMETER = "its order at a complex argument", "a parameter other than its last"

# By name: the primitive, and how many real parameters come before its argument.
FUNCTIONS: dict[str, tuple[Primitive, int]] = {}


def _define(name: str, *slopes: Slope, python: str = "", given: int = 0) -> Primitive:
    """`given` is how many of the operands the kernel takes, if not all."""
    given = given or len(slopes)
    python = python or f"scipy.special.{name}({', '.join(LETTERS[:given])})"
    with_complex_rules(primitive := on_host(name, python, slopes, "complex"))
    FUNCTIONS[name] = primitive, given - 1
    return primitive


def _like(x: Term, z: Term) -> Term:
    return x.astype(z.dtype)


def _cylinder(
    name: str, below: float, above: float, own: complex = 0, is_sized: bool = False
) -> None:
    """The slope is a sum over three orders. A last operand may be the exponent of a scale."""

    def slope(y: Term, v: Term, *rest: Term) -> Term:
        neighbours = below * primitive(v - 1, *rest) + above * primitive(v + 1, *rest)
        return neighbours + own * y if own else neighbours

    scale = [lambda y, *_: -y] * is_sized
    primitive: Primitive = _define(name, _ORDER, slope, *scale, given=2)


for _name in ("jv", "yv", "hankel1", "hankel2"):
    _cylinder(_name, 0.5, -0.5)
_cylinder("iv", 0.5, 0.5)
_cylinder("kv", -0.5, -0.5)
_cylinder("kve", -0.5, -0.5, 1)
_cylinder("hankel1e", 0.5, -0.5, -1j)
_cylinder("hankel2e", 0.5, -0.5, 1j)
_cylinder("ive", 0.5, 0.5, is_sized=True)
_cylinder("jve", 0.5, -0.5, is_sized=True)
_cylinder("yve", 0.5, -0.5, is_sized=True)


def _spherical(name: str, below: int, above: int) -> None:
    def slope(y: Term, n: Term, z: Term) -> Term:
        lower = times(_like(below * n / (2 * n + 1), z), primitive(ew.maximum(n - 1, 0), z))
        return lower + _like(above * (n + 1) / (2 * n + 1), z) * primitive(n + 1, z)

    primitive: Primitive = _define(
        name, None, slope, python=f"scipy.special.{name}(np.int64(a), b)"
    )


for _name, _signs in SPHERICAL_SIGNS.items():
    _spherical(_name, *_signs)


def _airy_part(k: int) -> Primitive:
    def slope(y: Term, z: Term) -> Term:
        return z * AIRY[k - 1](z) if k % 2 else AIRY[k + 1](z)

    with_complex_rules(
        part := on_host("airy", f"scipy.special.airy(a)[{k}]", [slope], f"complex.{k}")
    )
    return part


AIRY: list[Primitive] = [_airy_part(k) for k in range(4)]


def _faddeeva_slope(w: Term, z: Term) -> Term:
    """Far out the usual terms cancel. But the fraction lacks `exp(-z * z)` on the real axis."""
    size, height = modulus(z), imag(z)
    is_far = (size > 8) & ew.greater_equal(height, where(size > 28, 0, size.constant(1e-10)))
    far = -2 * laplace_tail(where(is_far, z, 8), -1) * w
    return where(is_far, far, 2j / _ROOT_PI - 2 * z * w)


_define("wofz", _faddeeva_slope)
_define("erfcx", lambda y, z: 1j * _faddeeva_slope(y, 1j * z))
_define("dawsn", lambda y, z: 1 - 2 * z * y)
_define("erf", lambda y, z: 2 / _ROOT_PI * exp(-square(z)))
_define("erfc", lambda y, z: -2 / _ROOT_PI * exp(-square(z)))
_define("erfi", lambda y, z: 2 / _ROOT_PI * exp(square(z)))
_define("ndtr", lambda y, z: exp(-0.5 * square(z)) / math.sqrt(2 * math.pi))
_define("exp1", lambda y, z: -exp(-z) / z)
_define("expi", lambda y, z: exp(z) / z)
_define("wrightomega", lambda y, z: y / (1 + y))
_define(
    "lambertw",
    None,
    None,
    # The first form is regular at the origin, and the second does not overflow near it.
    lambda y, k, tolerance, z: where(modulus(y) < 1, exp(-y), y / z) / (1 + y),
    python="scipy.special.lambertw(c, np.int64(a), b)",
)


@helper
def complex_polygamma(order: Any, z: Any) -> Any:
    """The derivative of digamma of a positive order, from its series at a point further right."""
    total, s = np.zeros(np.shape(z), complex), order + 1
    z = np.where(np.real(z) < -1e6, np.nan, z)
    while (is_near := z.real < 15 + 3 * order).any():
        total, z = total + np.where(is_near, z**-s, 0), z + is_near
    series, term = z / order + 0.5, s / z
    for k, bernoulli in enumerate(scipy.special.bernoulli(14)[2::2], 1):
        series = series + bernoulli / scipy.special.factorial(2 * k) * term
        term = term * (s + 2 * k - 1) * (s + 2 * k) / (z * z)
    return (-1) ** s * scipy.special.gamma(s) * (total + series * z**-s)


_polygamma: Primitive = on_host(
    "polygamma", "complex_polygamma(a, b)", [None, lambda y, n, z: _polygamma(n + 1, z)], "complex"
)
with_complex_rules(_polygamma)
_digamma = _define("digamma", lambda y, z: _polygamma(imag(z.constant(1j)), z))
_define("gamma", lambda y, z: y * _digamma(z))
_define("loggamma", lambda y, z: _digamma(z))

_hyp0f1: Primitive = _define("hyp0f1", _PARAMETER, lambda y, b, z: _hyp0f1(b + 1, z) / _like(b, z))
_hyp1f1: Primitive = _define(
    "hyp1f1",
    *[_PARAMETER] * 2,
    lambda y, a, b, z: times(_like(ew.over(a, b), z), _hyp1f1(a + 1, b + 1, z)),
)
_hyp2f1: Primitive = _define(
    "hyp2f1",
    *[_PARAMETER] * 3,
    lambda y, a, b, c, z: times(_like(ew.over(a * b, c), z), _hyp2f1(a + 1, b + 1, c + 1, z)),
)
