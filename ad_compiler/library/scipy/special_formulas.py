"""SciPy's special functions that are differentiated as formulas in others.

The value is always that of SciPy's kernel, which knows the edges of the domain.
"""

from __future__ import annotations

import inspect
import math
from types import SimpleNamespace
from typing import Any

from ad_compiler.ir.origin import CompileError
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import cos, exp, floor, log, log1p, sin, sqrt, trunc, where
from ad_compiler.library.conversion import arange, cast
from ad_compiler.library.numpy.basics import unboxed, weak
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.numpy.special import gammaln
from ad_compiler.library.scipy.special import (
    FUNCTIONS,
    Function,
    applied,
    by_formula,
    doubles,
    scipys_dtype,
    ufunc,
)
from ad_compiler.primitives.markers import tripwire
from ad_compiler.primitives.special.kernels import kernel, on_host
from ad_compiler.tracer.staging import apply

f = SimpleNamespace(**FUNCTIONS)
_gamma_sign = applied(kernel("gammasgn", codes="d"))

_DEGREE = math.pi / 180
# B(2k) / (2k)!, for the formula of Euler and Maclaurin.
_BERNOULLI = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)
_ZETA_TERMS = 20


def _refused_unless(is_safe: Any, x: Any, cause: str) -> Any:
    """`x`, whose derivative raises unless all is safe."""
    return apply(tripwire, x, is_safe, x, failure=(CompileError, cause))


def _reciprocal_gamma(x: Any) -> tuple[Any, Any]:
    """A factor and a logarithm. Both are smooth at the poles of gamma."""
    is_left, nearest = x < 0.5, arithmetic.rint(x)
    wave = sin(math.pi * (x - nearest)) * (1 - nearest % 2 * 2) / math.pi
    logarithm = gammaln(where(is_left, 1 - x, x))
    return where(is_left, wave, 1), where(is_left, logarithm, -logarithm)


def _gamma_ratio(above: Any, *below: Any) -> Any:
    factor, logarithm = _gamma_sign(above), gammaln(above)
    for x in below:
        wave, rest = _reciprocal_gamma(x)
        factor, logarithm = factor * wave, logarithm + rest
    return factor * exp(logarithm)


def _poch(z: Any, m: Any) -> Any:
    # Where the poles of the two gammas meet, a whole `m` makes it a polynomial in `z`.
    meet = (m == floor(m)) & (z == floor(z)) & (z <= 0) & (z + m <= 0)
    m = _refused_unless(~meet, m, "`poch` has no derivative by `m` where two poles meet")
    sign = where(meet, 1 - floor(m) % 2 * 2, 1)
    return sign * _gamma_ratio(where(meet, 1 - z, z + m), where(meet, 1 - z - m, z))


def _boxcox(x: Any, logarithm: Any, power: Any) -> Any:
    is_near = abs(power * logarithm) < 1
    return where(is_near, logarithm * f.exprel(power * logarithm), (x**power - 1) / power)


def _inverse_boxcox(y: Any, power: Any) -> Any:
    is_near = abs(power * y) < 0.25
    near = y * f.hyp2f1(1, 1, 2, where(is_near, -power * y, 0))
    return exp(where(is_near, near, log1p(power * y) / power))


def _fdtri(m: Any, n: Any, p: Any) -> Any:
    return n / m * f.betaincinv(m / 2, n / 2, p) / f.betainccinv(n / 2, m / 2, p)


def _binomial_tail(k: Any, n: Any, p: Any) -> Any:
    k, n = floor(k), floor(n)
    return where((k >= 0) & (k < n), f.betainc(k + 1, n - k, p), 0)


def legendre_factor(m: Any, degree: Any, x: Any) -> Any:
    """The associated Legendre function, without its factor `(1 - x * x) ** (abs(m) / 2)`."""
    size, degree = abs(m), where(degree < 0, -degree - 1, degree)
    logarithm = gammaln(size + 0.5) + size * math.log(2) - 0.5 * math.log(math.pi)
    lowering = gammaln(degree - size + 1) - gammaln(degree + size + 1)
    scale = where(m < 0, exp(logarithm + lowering), (1 - size % 2 * 2) * exp(logarithm))
    return scale * f.eval_gegenbauer(degree - size, size + 0.5, x)


def _hurwitz(s: Any, q: Any) -> Any:
    """By the formula of Euler and Maclaurin, which holds for an `s` of about zero or more."""
    far = q + _ZETA_TERMS
    series, term = far / (s - 1) + 0.5, s / far
    for k, coefficient in enumerate(_BERNOULLI):
        series = series + coefficient * term
        term = term * (s + 2 * k + 1) * (s + 2 * k + 2) / (far * far)
    first = (q[..., None] + arange(_ZETA_TERMS)) ** -s[..., None]
    return reductions.sum(first, -1) + series * far**-s


def _riemann(s: Any) -> Any:
    is_left = s < -0.5
    right = where(is_left, 1 - s, s)
    mirror = sin(0.5 * math.pi * s) * 2 * exp(gammaln(right) - right * math.log(2 * math.pi))
    return where(is_left, mirror, 1) * _hurwitz(right, *doubles(1.0))


# Up to a constant. A name may end with the `codes` of its kernel.
_FORMULAS: dict[str, Function] = {
    "agm": lambda a, b: arithmetic.sign(a) * (math.pi / 2) / f.elliprf(0, a * a, b * b),
    "bdtr dld": lambda k, n, p: -_binomial_tail(k, n, p),
    "bdtrc dld": _binomial_tail,
    "binom": lambda n, k: _gamma_ratio(n + 1, k + 1, n - k + 1),
    "boxcox": lambda x, power: _boxcox(x, log(x), power),
    "boxcox1p": lambda x, power: _boxcox(1 + x, log1p(x), power),
    "cbrt": lambda x: arithmetic.cbrt(x),
    "chdtr": lambda v, x: f.gammainc(v / 2, x / 2),
    "chdtrc": lambda v, x: where(x < 0, 1, f.gammaincc(v / 2, x / 2)),
    "chdtri": lambda v, p: 2 * f.gammainccinv(v / 2, p),
    "cosdg": lambda x: cos(x % 360 * _DEGREE),
    "cosm1": lambda x: cos(x),
    "cotdg": lambda x: 1 / arithmetic.tan(x % 180 * _DEGREE),
    "exp10": lambda x: 10**x,
    "exp2": lambda x: arithmetic.exp2(x),
    "fdtr": lambda m, n, x: f.betainc(m / 2, n / 2, m * x / (n + m * x)),
    "fdtrc": lambda m, n, x: f.betainc(n / 2, m / 2, n / (n + m * x)),
    "fdtri": _fdtri,
    "gdtr": lambda rate, shape, x: f.gammainc(shape, rate * x),
    "gdtrc": lambda rate, shape, x: f.gammaincc(shape, rate * x),
    "gdtrix": lambda rate, shape, p: f.gammaincinv(shape, p) / rate,
    "huber": lambda delta, r: where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta)),
    "inv_boxcox": _inverse_boxcox,
    "inv_boxcox1p": _inverse_boxcox,
    "lpmv": lambda m, v, x: legendre_factor(floor(m), v, x) * (1 - x * x) ** abs(floor(m) / 2),
    "nbdtr lld": lambda k, n, p: f.betainc(trunc(n), trunc(k) + 1, p),
    "nbdtrc lld": lambda k, n, p: f.betaincc(trunc(n), trunc(k) + 1, p),
    "pdtr": lambda k, mean: f.gammaincc(floor(k) + 1, mean),
    "pdtrc": lambda k, mean: f.gammainc(floor(k) + 1, mean),
    "poch": _poch,
    "powm1": lambda x, y: x**y,
    "pseudo_huber": lambda delta, r: r * r / (1 + sqrt(1 + (r / delta) ** 2)),
    "rgamma": lambda x: _gamma_ratio(*doubles(1.0), x),
    "sindg": lambda x: sin(x % 360 * _DEGREE),
    "tandg": lambda x: arithmetic.tan(x % 180 * _DEGREE),
    "zetac": _riemann,
}


for _key, _formula in _FORMULAS.items():
    _name, _, _codes = _key.partition(" ")
    _arity = len(inspect.signature(_formula).parameters)
    ufunc(_name, _arity, by_formula(applied(kernel(_name, codes=_codes or "d" * _arity)), _formula))
ufunc("gammasgn", 1, _gamma_sign)


def _moved(name: str, scale: float, shift: float, factor: float) -> Function:
    return lambda n, x: factor * FUNCTIONS[name](n, scale * doubles(x)[0] + shift)


for _name, _recipe in {
    "eval_chebyc": ("eval_chebyt", 0.5, 0, 2),
    "eval_chebys": ("eval_chebyu", 0.5, 0, 1),
    "eval_sh_chebyt": ("eval_chebyt", 2, -1, 1),
    "eval_sh_chebyu": ("eval_chebyu", 2, -1, 1),
    "eval_sh_legendre": ("eval_legendre", 2, -1, 1),
}.items():
    ufunc(_name, 2, _moved(*_recipe))


def _hurwitz_of_positive(s: Any, q: Any) -> Any:
    cause = "`scipy.special.zeta` cannot be differentiated at a negative `q`"
    return _refused_unless(~(q < 0), _hurwitz(s, q), cause)


_ZETAS = (
    by_formula(applied(on_host("zeta", "scipy.special.zeta(a)")), _riemann),
    by_formula(
        applied(on_host("zeta", "scipy.special.zeta(a, b)", variant="hurwitz")),
        _hurwitz_of_positive,
    ),
)


@provides("scipy.special.zeta", out=2)
def zeta(x: Any, q: Any = None) -> Any:
    operands = [weak(each) for each in (x, q) if each is not None]
    return unboxed(cast(_ZETAS[len(operands) - 1](*operands), scipys_dtype("zeta", *operands)))
