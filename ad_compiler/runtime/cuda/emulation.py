"""The words of scalar expressions in Python, for the host driver and the simulator.

An integer is a Python int in the range of int64, and a float a NumPy scalar.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import BFLOAT16

_UFUNCS = """absolute cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot log log10 log1p
    log2 nextafter rint sin sinh sqrt tan tanh trunc"""
_RENAMED = {"pow": "power", "atan2": "arctan2"} | {
    name: f"arc{name[1:]}" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh")
}
_SPECIAL = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln", "tgamma": "gamma"}


def _narrowing(bits: int, is_signed: bool) -> Callable[[Any], int]:
    half, mask = is_signed << (bits - 1), (1 << bits) - 1
    return lambda x: ((int(x) if math.isfinite(x) else -(2**63)) + half & mask) - half


def _wrapped(x: int) -> int:
    return (x + 2**63 & 2**64 - 1) - 2**63


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        from scipy import special

        return type(x)(getattr(special, name)(x))

    return function


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        return base ** (exponent & 1) if abs(base) == 1 else 0
    return _wrapped(pow(int(base), int(exponent), 2**64))


def _overflows(x: int) -> bool:
    return x != _wrapped(x)


WORDS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _UFUNCS.split()},
    **{name: getattr(np, original) for name, original in _RENAMED.items()},
    **{name: _special(original) for name, original in _SPECIAL.items()},
    **{f"i{bits}": _narrowing(bits, True) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": _narrowing(bits, False) for bits in (8, 16, 32)},
    "u64": _narrowing(64, True),  # as it is held in a register
    "boolean": bool,
    "f16": lambda x: np.float32(np.float16(x)),
    "bf16": lambda x: np.float32(BFLOAT16.type(x)),
    "f32": np.float32,
    "f64": np.float64,
    "inf": math.inf,
    "nan": math.nan,
    "select": lambda flag, a, b: np.float64(x) if type(x := a if flag else b) is float else x,
    "maximum": lambda a, b: a if a >= b or a != a else b,
    "minimum": lambda a, b: a if a <= b or a != a else b,
    "wrapping_add": lambda a, b: _wrapped(int(a) + int(b)),
    "wrapping_sub": lambda a, b: _wrapped(int(a) - int(b)),
    "wrapping_mul": lambda a, b: _wrapped(int(a) * int(b)),
    "shift": lambda a, b: _wrapped(int(a) << int(b)),
    "floordiv": lambda a, b: _wrapped(int(a) // int(b)) if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "unsigned_div": lambda a, b: a // b,
    "unsigned_mod": lambda a, b: a % b,
    "ipow": _power,
    "add_overflows": lambda a, b: _overflows(int(a) + int(b)),
    "sub_overflows": lambda a, b: _overflows(int(a) - int(b)),
    "mul_overflows": lambda a, b: _overflows(int(a) * int(b)),
    "pow_overflows": lambda a, b: b > 0 and _overflows(int(a) ** min(int(b), 64)),
}
