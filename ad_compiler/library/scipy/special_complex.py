"""SciPy's special functions with complex arguments or results."""

from __future__ import annotations

import functools
import math
from typing import Any

from ad_compiler.ir.types import COMPLEX128, INT64
from ad_compiler.library.arithmetic import cos, exp, sin, where
from ad_compiler.library.broadcasting import align
from ad_compiler.library.conversion import asarray, cast
from ad_compiler.library.numpy.basics import unboxed, weak
from ad_compiler.library.numpy.elementwise import as_ufunc
from ad_compiler.library.numpy.registry import IMPLEMENTATIONS, provides, take_complex
from ad_compiler.library.numpy.special import gammaln
from ad_compiler.library.promotion import dtype_of
from ad_compiler.library.scipy.special import (
    FUNCTIONS,
    Function,
    applied,
    by_formula,
    doubles,
    scipys_dtype,
    spherical,
    ufunc,
    with_derivative_of,
)
from ad_compiler.primitives.complexes import with_complex_rules
from ad_compiler.primitives.core import Primitive
from ad_compiler.primitives.special import complex_plane
from ad_compiler.primitives.special.cylinders import SPHERICAL_SIGNS
from ad_compiler.primitives.special.kernels import kernel, on_host
from ad_compiler.tracer.staging import apply

# The exponents by which these are scaled.
_SIZES: dict[str, Function] = {
    "ive": lambda z: abs(z.real),
    "jve": lambda z: abs(z.imag),
    "yve": lambda z: abs(z.imag),
}


def _at(primitive: Primitive, *values: Any) -> Any:
    """The last value is the argument, and the others are real."""
    z = asarray(cast(weak(values[-1]), COMPLEX128))
    size = [cast(_SIZES[primitive.noun](z), COMPLEX128)] if primitive.noun in _SIZES else []
    return apply(primitive, *align([*doubles(*values[:-1]), z, *size]))


def _extend(name: str, for_complex: Function) -> None:
    """Register a function for the calls that the rule for real numbers does not take."""
    name = f"scipy.special.{name}"
    for_real = IMPLEMENTATIONS.get(name)

    @functools.wraps(for_complex)
    def either(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *(x for key, x in kwargs.items() if key == "z"))
        is_real = all(x is None or dtype_of(weak(x)).kind != "c" for x in given)
        return (for_real if for_real and is_real else for_complex)(*args, **kwargs)

    provides(name)(either)
    take_complex(name)


def _rounded(primitive: Primitive) -> Function:
    def function(*values: Any) -> Any:
        dtype = scipys_dtype(primitive.noun, *values)
        return cast(_at(primitive, *values), dtype)

    return function


for _name, (_primitive, _parameters) in complex_plane.FUNCTIONS.items():
    if _name in SPHERICAL_SIGNS:
        _extend(_name, spherical(_name, functools.partial(_at, _primitive)))
    elif _name != "lambertw":
        _extend(_name, as_ufunc(_rounded(_primitive), _parameters + 1))
_extend("airy", lambda z: tuple(unboxed(_rounded(part)(weak(z))) for part in complex_plane.AIRY))


def _lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    z, k = weak(z), cast(asarray(k), INT64)
    value = _at(complex_plane.FUNCTIONS["lambertw"][0], k, tol, z)
    return unboxed(cast(value, scipys_dtype("lambertw", z)))


_extend("lambertw", _lambertw)


def _voigt(x: Any, sigma: Any, gamma: Any) -> Any:
    """Far from the Gaussian core, a continued fraction has its derivatives at `sigma = 0` too."""
    place = x + 1j * gamma
    is_far = x * x + gamma * gamma > 1600 * sigma * sigma
    fraction = far = where(is_far, place, 1)
    for k in range(7, 0, -1):
        fraction = far - k * where(is_far, sigma * sigma, 0) / fraction
    width = where(is_far, 1, sigma) * math.sqrt(2)
    core = _at(complex_plane.FUNCTIONS["wofz"][0], place / width).real / (
        width * math.sqrt(math.pi)
    )
    return where(is_far, (1j / fraction).real / math.pi, core)


ufunc("voigt_profile", 3, by_formula(applied(kernel("voigt_profile", codes="ddd")), _voigt))

_harmonic = on_host("sph_harm_y", "scipy.special.sph_harm_y(np.int64(a), np.int64(b), c, d.real)")
with_complex_rules(_harmonic)


@provides("scipy.special.sph_harm_y")
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any) -> Any:
    dtype = scipys_dtype("sph_harm_y", *map(weak, (n, m, theta, phi)))
    n, m, theta, phi = doubles(n, m, theta, phi)
    size, sine = where(abs(m) > n, 0, abs(m)), sin(theta)
    logarithm = 0.5 * (gammaln(n - size + 1) - gammaln(n + size + 1)) + gammaln(size + 0.5)
    scale = exp(logarithm + size * math.log(2)) * (2 * n + 1) ** 0.5 / (2 * math.pi)
    scale = where(abs(m) > n, 0, where((m > 0) & (m % 2 == 1), -scale, scale))
    polynomial = FUNCTIONS["eval_gegenbauer"](cast(n - size, INT64), size + 0.5, cos(theta))
    formula = scale * polynomial * where(sine < 0, -sine, sine) ** size * exp(1j * (m * phi))
    return unboxed(cast(with_derivative_of(_at(_harmonic, n, m, theta, phi), formula), dtype))
