"""Ufuncs, other element-wise functions, `math` and `scipy.special`."""

import numpy as np


def _with_options(f, v, w, m, mask, i, j, single):
    f(v, w, out=w)
    f(m[:, :-1], m[:, 1:], m[:, 1:])
    kept = f(v, 2.0, out=np.ones(5), where=mask)
    return w, m, kept, f(i, j, dtype=float), f(single, 2), f(single, i), f(mask, 1), f(2, 3)


def _special(*names):
    return " ".join(f"scipy.special.{name}" for name in " ".join(names).split())


def _stats(names, methods):
    return " ".join(f"scipy.stats.{n}.{m}" for n in names.split() for m in methods.split())


def _math(*names):
    return " ".join(f"math.{name}" for name in " ".join(names).split())


_ARITHMETIC = """arctan2 copysign divide floor_divide fmax fmin fmod heaviside hypot logaddexp
    logaddexp2 maximum minimum multiply nextafter remainder"""
_PREDICATES = """equal greater greater_equal less less_equal logical_and logical_or logical_xor
    not_equal"""
_BITS = "bitwise_and bitwise_or bitwise_xor left_shift right_shift"


def _outer(names):
    return " ".join(f"{name}.outer" for name in names.split())


TABLE = {
    """absolute arcsinh arctan cbrt ceil conjugate cos cosh deg2rad degrees exp exp2 expm1 fabs fix
    floor isfinite isinf isnan isneginf isposinf logical_not negative positive rad2deg radians rint
    sign signbit sin sinh square tan tanh trunc modf iscomplex isreal""": (
        lambda f, v, signed, edges: (f(v), f(signed), f(edges), f(v[0]))
    ),
    "arccosh log log10 log1p log2 reciprocal sqrt": (
        lambda f, positive, j, edges: (f(positive), f(j), f(edges), f(2.0))
    ),
    "arccos arcsin arctanh": lambda f, unit, edges: (f(unit), f(edges)),
    "add subtract": _with_options,
    _ARITHMETIC: lambda f, v, w, signed, j, edges: (
        f(v[:, None], w),
        f(signed, j),
        f(edges[:, None], edges),
    ),
    "power float_power": lambda f, positive, v, i, j: (f(positive, v), f(v, 3), f(2, v), f(i, j)),
    "divmod": lambda f, v, positive, signed: (f(v, positive), f(signed, 3)),
    "ldexp": lambda f, v, i, single: (f(v, i - 2), f(single, 2)),
    _PREDICATES: lambda f, i, j, edges: (f(i, j), f(edges[:, None], edges), f(i, 1.5)),
    _BITS: lambda f, signed, j, mask: (f(signed, j), f(j, 2), f(mask, mask[::-1])),
    "invert": lambda f, signed, mask: (f(signed), f(mask)),
    _outer("subtract"): lambda f, m, v: f(m, v),
    _outer(f"add power float_power ldexp {_ARITHMETIC} {_PREDICATES} {_BITS}"): (
        lambda f, i, j: f(i, j)
    ),
    "round around .round": lambda f, v, signed: (f(v), f(v, 2), f(v[0] * 90, -1), f(signed, -1)),
    "clip .clip": lambda f, v, w, i: (
        f(v, -0.5, w),
        f(v, None, 0.2),
        f(v, min=0),
        f(i, 1, 3),
        f(i.astype(np.uint8), -1, 300),
    ),
    "real .real .conj .conjugate imag .imag": lambda f, v, i: (f(v), f(i), f(v[0])),
    "sinc": lambda f, with_zeros, i: (f(with_zeros), f(with_zeros / 30), f(i)),
    "nan_to_num": lambda f, holes, edges, i: (f(holes), f(edges), f(edges, nan=1, posinf=2), f(i)),
    "isclose allclose": lambda f, v, edges: (
        f(v, v + 1e-7),
        f(v, 0.0, atol=1),
        f(edges, edges),
        f(edges, edges, equal_nan=True),
    ),
    "array_equal": lambda f, i, j, edges: (
        f(i, i),
        f(i, j),
        f(i, edges),
        f(edges, edges, True),
        f(i[i > 0], i[i > 1]),
        f(i[i > 3], [4]),
    ),
    "select": lambda f, v, w: (f([v > 0.5, w > 0], [v * w, 2], -1), f([v > 0], [w])),
    _math(
        "acos asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor",
        "gamma isfinite isinf isnan lgamma log10 log1p log2 radians sin sinh sqrt tan tanh trunc",
    ): lambda f, s: (f(s), f(0.5)),
    "math.acosh": lambda f, positive: f(positive[0]),
    "math.log": lambda f, s, count: (f(s), f(count, s), f(8, 2)),
    _math("atan2 copysign fmod nextafter pow isclose remainder"): lambda f, s, scalar: f(s, scalar),
    "math.hypot": lambda f, s, scalar: (f(s, scalar), f(s, 2, scalar), f(scalar)),
    "math.ldexp": lambda f, s, count: f(s, count),
    "math.dist": lambda f, v, w: f(v, w),
    "math.fsum": lambda f, v, s: (f(v), f([s, 2, s])),
    "math.factorial math.isqrt": lambda f, i: (f(i[0] + 5), f(i[1]), f(9)),
    _special("erf erfc expit expm1 log_expit ndtr softplus"): lambda f, v, i, edges: (
        f(v),
        f(i),
        f(edges),
    ),
    _special("digamma gamma gammaln loggamma"): lambda f, v, positive, single: (
        f(v),
        f(positive),
        f(single),
    ),
    _special("entr erfcinv erfinv log1p logit ndtri"): lambda f, unit, edges: (f(unit), f(edges)),
    _special("log_ndtr"): lambda f, v, single: (f(v), f(v - 21), f(v + 6), f(single)),
    _special("beta betaln"): lambda f, positive, unit: (
        f(positive, unit),
        f(-unit, 2.5),
        f(1e10, unit),
        f(60 * positive, positive),
        f(unit, unit),
    ),
    _special("kl_div rel_entr xlog1py xlogy"): lambda f, unit, positive, edges: (
        f(unit, positive),
        f(edges[:6, None], edges[:6]),
    ),
    _special("multigammaln"): lambda f, positive, count: (f(positive, count), f(4, 2)),
    _stats("norm", "cdf logcdf logsf sf ppf"): lambda f, unit, v, s: (
        f(unit, v, s),
        f(s),
        f(s, scale=-1),
    ),
    _stats("cauchy expon laplace norm", "pdf logpdf"): lambda f, positive, v, s: (
        f(positive, v / 9, s),
        f(-s),
        f(s, scale=-1),
    ),
    _stats("gamma lognorm t", "pdf logpdf"): lambda f, positive, unit, s: (
        f(positive, unit, s, 2),
        f([-1, 0, 1], 1),
        f(s, -1),
    ),
    _stats("beta", "pdf logpdf"): lambda f, unit, positive, s: (
        f(unit, positive, s),
        f([-1, 0, 1, 2], 1, 2),
    ),
    _stats("bernoulli poisson", "pmf logpmf"): lambda f, i, unit: (
        f(i % 2, unit),
        f([-1, 0, 0.5, 2], 0),
        f(1, -1),
    ),
    _stats("binom", "pmf logpmf"): lambda f, i, unit: (
        f(i, 4, unit),
        f([-1, 0, 3, 4], 3, 1),
        f(1, 2.5, 0.5),
    ),
    _special("factorial"): lambda f, positive, signed: (f(positive), f(signed), f(4)),
    _special("comb"): lambda f, positive, signed, s: (
        f(positive, s),
        f(9, signed),
        f(signed + 10**7, 2),
    ),
    _special("polygamma"): lambda f, positive, i: (f(1, positive), f(i, positive)),
    _special("logsumexp"): lambda f, m, v, w, edges: (
        f(m + 800),
        f(v[v > 9]),
        f(m, 1, keepdims=True),
        f(v, b=w, return_sign=True),
        f(edges[:8].reshape(-1, 1), axis=1),
    ),
    _special("softmax log_softmax"): lambda f, m: (f(m), f(m + 800, axis=0)),
}
