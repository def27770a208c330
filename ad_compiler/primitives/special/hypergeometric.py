"""Hypergeometric functions, orthogonal polynomials, and exponential and trigonometric integrals."""

from __future__ import annotations

import math
from collections.abc import Callable

from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.primitives.elementwise import cos, exp, sin, times, where
from ad_compiler.primitives.special.cylinders import spherical_in, spherical_jn
from ad_compiler.primitives.special.kernels import kernel

_PARAMETER = "a parameter other than its last"

# A factor of zero wins: where a series ends, the next function may have a pole.
hyp0f1: Primitive = kernel("hyp0f1", _PARAMETER, lambda y, b, x: hyp0f1(b + 1, x) / b)
hyp1f1: Primitive = kernel(
    "hyp1f1", *[_PARAMETER] * 2, lambda y, a, b, x: times(ew.over(a, b), hyp1f1(a + 1, b + 1, x))
)
hyperu: Primitive = kernel(
    "hyperu", *[_PARAMETER] * 2, lambda y, a, b, x: times(-a, hyperu(a + 1, b + 1, x))
)
hyp2f1: Primitive = kernel(
    "hyp2f1",
    *[_PARAMETER] * 3,
    lambda y, a, b, c, x: times(ew.over(a * b, c), hyp2f1(a + 1, b + 1, c + 1, x)),
)


def _polynomials(degree: str) -> dict[str, Primitive]:
    """SciPy has one kernel for a degree that is an integer, "l", and one for a float, "d"."""
    table: dict[str, Primitive] = {}

    def define(name: str, parameters: int, slope: Callable[..., Term]) -> Primitive:
        slopes = (None if degree == "l" else "its degree", *[_PARAMETER] * parameters)
        table[f"eval_{name}"] = kernel(
            f"eval_{name}",
            *slopes,
            lambda y, n, *rest: where(n.equals(0), 0, slope(n, *rest)),
            codes=degree + "d" * (parameters + 1),
        )
        return table[f"eval_{name}"]

    def chebyu_slope(n: Term, x: Term) -> Term:
        return times(2 * ew.sign(n + 1), gegenbauer(ew.absolute(n + 1) - 2, 2, x))

    gegenbauer: Primitive = define(
        "gegenbauer", 1, lambda n, a, x: 2 * a * gegenbauer(n - 1, a + 1, x)
    )
    jacobi: Primitive = define(
        "jacobi", 2, lambda n, a, b, x: 0.5 * (n + a + b + 1) * jacobi(n - 1, a + 1, b + 1, x)
    )
    laguerre: Primitive = define("genlaguerre", 1, lambda n, a, x: -laguerre(n - 1, a + 1, x))
    chebyu = define("chebyu", 0, chebyu_slope)
    define("chebyt", 0, lambda n, x: n * chebyu(n - 1, x))
    define("laguerre", 0, lambda n, x: -laguerre(n - 1, 1, x))
    define("legendre", 0, lambda n, x: gegenbauer(ew.maximum(n, -n - 1) - 1, 1.5, x))
    if degree == "l":
        hermite: Primitive = define("hermite", 0, lambda n, x: 2 * n * hermite(n - 1, x))
        normed: Primitive = define("hermitenorm", 0, lambda n, x: n * normed(n - 1, x))
    return table


OF_WHOLE_DEGREE, OF_REAL_DEGREE = _polynomials("l"), _polynomials("d")

exp1 = kernel("exp1", lambda y, x: -exp(-x) / x)
expi = kernel("expi", lambda y, x: exp(x) / x)
expn: Primitive = kernel(
    "expn", None, lambda y, n, x: -where(n > 0, expn(ew.maximum(n - 1, 0), x), y + y / x)
)
exprel = kernel("exprel", lambda y, x: 0.5 * hyp1f1(2, 3, x))
spence = kernel(
    "spence",
    lambda y, x: -where(ew.absolute(x - 1) < 0.5, hyp2f1(1, 1, 2, 1 - x), ew.log(x) / (x - 1)),
)
wrightomega = kernel("wrightomega", lambda y, x: where(ew.isinf(y), 1, y / (1 + y)))


def _pair(name: str, *slopes: Callable[[Term], Term]) -> list[Primitive]:
    return [
        kernel(name, lambda y, x, slope=slope: slope(x), codes="dpp", output=k)
        for k, slope in enumerate(slopes)
    ]


sici = _pair("sici", lambda x: spherical_jn(0, x), lambda x: cos(x) / x)
shichi = _pair("shichi", lambda x: spherical_in(0, x), lambda x: ew.cosh(x) / x)
fresnel = _pair(
    "fresnel", lambda x: sin(0.5 * math.pi * x * x), lambda x: cos(0.5 * math.pi * x * x)
)
