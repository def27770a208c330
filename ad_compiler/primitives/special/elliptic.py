"""Elliptic integrals and Jacobi's functions. Carlson's forms give slopes that are regular at 0."""

from __future__ import annotations

import math
from collections.abc import Callable

from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.primitives.elementwise import cos, sin, sqrt, square, times
from ad_compiler.primitives.special.integrals import carlson_integral
from ad_compiler.primitives.special.kernels import kernel


def _by_integrals(name: str, factor: float, *powers: float) -> Primitive:
    """`factor` times the `carlson_integral` with these powers."""

    def slope(k: int) -> Callable[..., Term]:
        raised = [power + (j == k) for j, power in enumerate(powers)]
        return lambda y, *operands: -factor * powers[k] * carlson_integral(name, operands, raised)

    return kernel(name, *map(slope, range(len(powers))))


def _symmetric(name: str, by_last: Callable[[Term, Term, Term], Term]) -> Primitive:
    return kernel(
        name,
        lambda _, x, y, z: by_last(y, z, x),
        lambda _, x, y, z: by_last(x, z, y),
        lambda _, x, y, z: by_last(x, y, z),
    )


elliprc = _by_integrals("elliprc", 0.5, 0.5, 1)
elliprd = _by_integrals("elliprd", 1.5, 0.5, 0.5, 1.5)
elliprj = _by_integrals("elliprj", 1.5, 0.5, 0.5, 0.5, 1)
elliprf = _symmetric("elliprf", lambda x, y, z: elliprd(x, y, z) / -6)
elliprg = _symmetric(
    "elliprg", lambda x, y, z: elliprf(x, y, z) / 4 - times(z, elliprd(x, y, z)) / 12
)


def _first_kind(cosine: Term | float, delta: Term) -> Term:
    """The slope by `m`, over the cube of the sine. The operands are squares."""
    return elliprd(cosine, 1, delta) / 6


def _second_kind(cosine: Term | float, delta: Term) -> Term:
    slope = elliprd(cosine, delta, 1) / -6
    return ew.where(delta.equals(0), -math.inf, slope)


def _squared_delta(phi: Term, m: Term) -> Term:
    return square(cos(phi)) + (1 - m) * square(sin(phi))


def _by_parameter(kind: Callable[..., Term], phi: Term, m: Term) -> Term:
    """Each half turn of `phi` adds two complete integrals."""
    turns = ew.rint(phi / math.pi)
    sine = sin(phi) * (1 - 2 * ew.remainder(turns, 2))
    partial = sine**3 * kind(square(cos(phi)), _squared_delta(phi, m))
    return partial + times(2 * turns, kind(0, ew.where(turns.equals(0), 1, 1 - m)))


ellipk = kernel("ellipk", lambda y, m: _first_kind(0, 1 - m))
ellipe = kernel("ellipe", lambda y, m: _second_kind(0, 1 - m))
ellipkm1 = kernel("ellipkm1", lambda y, p: -_first_kind(0, p))
ellipkinc = kernel(
    "ellipkinc",
    lambda y, phi, m: 1 / sqrt(_squared_delta(phi, m)),
    lambda y, phi, m: _by_parameter(_first_kind, phi, m),
)
ellipeinc = kernel(
    "ellipeinc",
    lambda y, phi, m: sqrt(_squared_delta(phi, m)),
    lambda y, phi, m: _by_parameter(_second_kind, phi, m),
)


def _jacobi(
    output: int, by_u: Callable[..., Term], direct: Callable[..., Term] | None
) -> Primitive:
    """The amplitude inverts `ellipkinc`, so a change of `m` acts through it as one of `u` would.

    `direct` is what that change does besides.
    """

    def by_m(y: Term, u: Term, m: Term) -> Term:
        slope = -by_u(y, u, m) * _by_parameter(_first_kind, amplitude(u, m), m)
        return slope + direct(y, u, m) if direct else slope

    return kernel("ellipj", by_u, by_m, codes="ddpppp", output=output)


sn: Primitive = _jacobi(0, lambda y, u, m: cn(u, m) * dn(u, m), None)
cn: Primitive = _jacobi(1, lambda y, u, m: -sn(u, m) * dn(u, m), None)
dn: Primitive = _jacobi(
    2, lambda y, u, m: -m * sn(u, m) * cn(u, m), lambda y, u, m: -0.5 * square(sn(u, m)) / y
)
amplitude: Primitive = _jacobi(3, lambda y, u, m: dn(u, m), None)
ellipj = [sn, cn, dn, amplitude]
