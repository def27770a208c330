"""Bessel functions and their kin. Each slope is a recurrence that does not divide by `x`."""

from __future__ import annotations

import math
from collections.abc import Callable

from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.primitives.elementwise import times, where
from ad_compiler.primitives.markers import with_derivative_of
from ad_compiler.primitives.routines import gamma
from ad_compiler.primitives.special.integrals import log_iv_by_order, log_kv_by_order
from ad_compiler.primitives.special.kernels import kernel

_ORDER = "its order"


def _over_x(y: Term, x: Term) -> Term:
    """`y / x` for the functions of order one, which begin as `x / 2`."""
    return where(ew.absolute(x) < 1e-100, 0.5, y / x)


def _iv_by_order(y: Term, v: Term, x: Term, *_: Term) -> Term:
    return times(y, log_iv_by_order(v, x))


def _kv_by_order(y: Term, v: Term, x: Term) -> Term:
    return times(y, log_kv_by_order(v, x))


jv: Primitive = kernel("jv", _ORDER, lambda y, v, x: 0.5 * (jv(v - 1, x) - jv(v + 1, x)))
yv: Primitive = kernel("yv", _ORDER, lambda y, v, x: 0.5 * (yv(v - 1, x) - yv(v + 1, x)))
iv: Primitive = kernel("iv", _iv_by_order, lambda y, v, x: 0.5 * (iv(v - 1, x) + iv(v + 1, x)))
kv: Primitive = kernel("kv", _kv_by_order, lambda y, v, x: -0.5 * (kv(v - 1, x) + kv(v + 1, x)))
yn: Primitive = kernel("yn", None, lambda y, n, x: 0.5 * (yn(n - 1, x) - yn(n + 1, x)))
kn: Primitive = kernel("kn", None, lambda y, n, x: -0.5 * (kn(n - 1, x) + kn(n + 1, x)))
kve: Primitive = kernel(
    "kve", _kv_by_order, lambda y, v, x: y - 0.5 * (kve(v - 1, x) + kve(v + 1, x))
)
# These are scaled by `exp(-size)`. As `size` is `abs(x)`, their kink is one that passes know.
ive: Primitive = kernel(
    "ive",
    _iv_by_order,
    lambda y, v, x, size: 0.5 * (ive(v - 1, x, size) + ive(v + 1, x, size)),
    lambda y, *_: -y,
    codes="dd",
)
i0e: Primitive = kernel("i0e", lambda y, x, size: i1e(x, size), lambda y, *_: -y, codes="d")
i1e: Primitive = kernel(
    "i1e",
    lambda y, x, size: with_derivative_of(
        i0e(x, size) - _over_x(y, x), 0.5 * (i0e(x, size) + ive(2, x, size))
    ),
    lambda y, *_: -y,
    codes="d",
)

# The kernels of orders zero and one are ten times as quick as those of any order.
j0: Primitive = kernel("j0", lambda y, x: -j1(x))
j1: Primitive = kernel(
    "j1", lambda y, x: with_derivative_of(j0(x) - _over_x(y, x), 0.5 * (j0(x) - jv(2, x)))
)
i0: Primitive = kernel("i0", lambda y, x: i1(x))
i1: Primitive = kernel(
    "i1", lambda y, x: with_derivative_of(i0(x) - _over_x(y, x), 0.5 * (i0(x) + iv(2, x)))
)
y0: Primitive = kernel("y0", lambda y, x: -y1(x))
y1: Primitive = kernel("y1", lambda y, x: where(x.equals(0), math.inf, y0(x) - y / x))
k0: Primitive = kernel("k0", lambda y, x: -k1(x))
k1: Primitive = kernel("k1", lambda y, x: -k0(x) - y / x)
k0e: Primitive = kernel("k0e", lambda y, x: y - k1e(x))
k1e: Primitive = kernel("k1e", lambda y, x: y - k0e(x) - y / x)


# The signs of the orders below and above, in a slope.
SPHERICAL_SIGNS = {
    "spherical_jn": (1, -1),
    "spherical_yn": (1, -1),
    "spherical_in": (1, 1),
    "spherical_kn": (-1, -1),
}


def _spherical(name: str, reflected: str) -> Primitive:
    """SciPy's kernels want a positive argument. `reflected` is the value at a negative one."""
    below, above = SPHERICAL_SIGNS[name]

    def slope(y: Term, n: Term, x: Term) -> Term:
        lower = times(below * n, primitive(ew.maximum(n - 1, 0), x))
        return (lower + above * (n + 1) * primitive(n + 1, x)) / (2 * n + 1)

    mirrored = f"scipy_{name}_ld(i64(a), -b) * select((i64(a) & 1) == 0, one, -one)"
    native = f"({reflected.format(mirrored)}) if b < zero else {{}}"
    primitive: Primitive = kernel(name, None, slope, codes="ld", native=native)
    return primitive


spherical_jn = _spherical("spherical_jn", "{}")
spherical_yn = _spherical("spherical_yn", "-{}")
spherical_in = _spherical("spherical_in", "{}")
spherical_kn = _spherical("spherical_kn", f"-{{}} - {math.pi} * scipy_spherical_in_ld(i64(a), -b)")


def _airy(name: str, growth: Callable[[int, Term], Term] | None = None) -> list[Primitive]:
    """Ai, its slope, Bi and its slope. `growth` is the logarithmic slope of their scales."""

    def part(k: int) -> Primitive:
        def slope(y: Term, x: Term) -> Term:
            unscaled = x * parts[k - 1](x) if k % 2 else parts[k + 1](x)
            return unscaled + y * growth(k, x) if growth else unscaled

        return kernel(name, slope, codes="dpppp", output=k)

    parts = [part(k) for k in range(4)]
    return parts


airy = _airy("airy")
airye = _airy("airye", lambda k, x: (1 if k < 2 else -1) * where(x > 0, ew.sqrt(x), 0))


def _struve(name: str, sign: int) -> Primitive:
    def slope(y: Term, v: Term, x: Term) -> Term:
        power = (0.5 * x) ** v / (math.sqrt(math.pi) * gamma(v + 1.5))
        power = where(_is_whole(v + 1.5) & (v < -1), 0, power)
        general = 0.5 * (primitive(v - 1, x) + sign * primitive(v + 1, x) + power)
        # At the origin the derivatives of those terms have poles, and the series has none.
        series = power * (v + 1 + sign * (v + 3) * x * x / (6 * v + 9))
        return where((ew.absolute(x) < 1e-4) & (v > -1), series, general)

    primitive: Primitive = kernel(name, _ORDER, slope)
    return primitive


def _is_whole(x: Term) -> Term:
    return x.equals(ew.floor(x))


struve, modstruve = _struve("struve", -1), _struve("modstruve", 1)


def _near_zero(x: Term, series: Term, general: Term) -> Term:
    return where(ew.absolute(x) < 0.01, series, general)


ber: Primitive = kernel("ber", lambda y, x: berp(x))
bei: Primitive = kernel("bei", lambda y, x: beip(x))
ker: Primitive = kernel("ker", lambda y, x: kerp(x))
kei: Primitive = kernel("kei", lambda y, x: keip(x))
berp: Primitive = kernel(
    "berp", lambda y, x: -bei(x) - _near_zero(x, x**6 / 18432 - x * x / 16, y / x)
)
beip: Primitive = kernel("beip", lambda y, x: ber(x) - _near_zero(x, 0.5 - x**4 / 384, y / x))
kerp: Primitive = kernel("kerp", lambda y, x: -kei(x) - y / x)
keip: Primitive = kernel("keip", lambda y, x: ker(x) - y / x)
