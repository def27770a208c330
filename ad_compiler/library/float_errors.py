"""Where Python's floats raise, and NumPy's give inf or NaN."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.nodes import OPTIONAL
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, COMPLEX128, FLOAT64
from ad_compiler.library import arithmetic
from ad_compiler.library.arithmetic import as_python
from ad_compiler.library.conversion import asarray, cast
from ad_compiler.library.intervals import interval_of
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives.memory import Checked
from ad_compiler.tracer.staging import Staged, checked, named, require

DOMAIN = ValueError, "math domain error"
RANGE = OverflowError, "math range error"
_ZERO_BASE = ZeroDivisionError, "0.0 cannot be raised to a negative power"
_TOO_LARGE = OverflowError, "Numerical result out of range"
_COMPLEX = (
    CompileError,
    "a negative number to a fractional power is complex, and a float was expected\n"
    "Convert the base with `complex`, or take the power of its absolute value.",
)

_SIMPLER_POWERS = {2: "square", 0.5: "sqrt"}  # what simplification makes of these exponents

# A condition is a function, so that it is computed only if the others do not rule the error out.
Condition = Callable[[], Any]
Failure = tuple[type[Exception], str]


def forbid(failure: Failure, *conditions: Condition, of: Checked | None = None) -> None:
    """Raise if all the conditions hold."""
    flags = []
    for condition in conditions:
        if (flag := condition()) is False:
            return
        flags.append(flag)
    fails = functools.reduce(operator.and_, flags)
    passes = arithmetic.logical_not(fails) if isinstance(fails, Staged) else not fails
    require(named(passes, f"{OPTIONAL}is_valid"), *failure, implicit=False, of=of)


def below(x: Any, limit: float) -> Any:
    return interval_of(x).low < limit and x < limit


def at_most(x: Any, limit: float) -> Any:
    return interval_of(x).low <= limit and x <= limit


def is_zero(x: Any) -> Any:
    return interval_of(x).holds(0) and x == 0


def exceeds(x: Any, limit: float) -> Any:
    return interval_of(x).magnitude > limit and abs(x) > limit


def is_infinite(x: Any) -> Any:
    if not isinstance(x, Staged):
        return math.isinf(x)
    return interval_of(x).magnitude == math.inf and as_python(arithmetic.isinf(x))


def is_finite(x: Any) -> Any:
    if not isinstance(x, Staged):
        return math.isfinite(x)
    return x.dtype != FLOAT64 or as_python(arithmetic.isfinite(x))


def is_fractional(x: Any) -> Any:
    if not isinstance(x, Staged):
        return math.isfinite(x) and x % 1 != 0
    return x.dtype == FLOAT64 and as_python(arithmetic.floor(x) < x)


def finite(result: Any, *operands: Any, failure: Failure = RANGE, of: Checked | None = None) -> Any:
    """`result`, which may be inf only if an operand is not finite."""
    others = (functools.partial(is_finite, x) for x in operands)
    forbid(failure, lambda: is_infinite(result), *others, of=of)
    return result


def _dividing(operation: Callable[[Any, Any], Any], message: str) -> Callable[[Any, Any], Any]:
    def divide(a: Any, b: Any) -> Any:
        if COMPLEX128 in (dtype_of(a), dtype_of(b)) and operation is operator.truediv:
            forbid((ZeroDivisionError, "complex division by zero"), lambda: b == 0)
            return a / b
        of_floats = FLOAT64 in (dtype_of(a), dtype_of(b))
        if of_floats or operation is operator.truediv:  # the others check ints by themselves
            failure = ZeroDivisionError, message if of_floats else "division by zero"
            is_plain = of_floats and operation is operator.truediv
            of = checked("divide", "strict_divide(a, b)", b) if is_plain else None
            forbid(failure, lambda: is_zero(b), of=of)
        return operation(a, b)

    return divide


def power(
    a: Any, b: Any, failures: tuple[Failure, Failure, Failure] = (_ZERO_BASE, _COMPLEX, _TOO_LARGE)
) -> Any:
    """`a ** b` as a float."""
    of_zero, of_negative, too_large = failures
    a, b = (x + 0 if dtype_of(x) == BOOL else x for x in (a, b))
    spelling = "strict_power(a, b)" if of_zero is _ZERO_BASE else "strict(math.pow, a, b)"
    of = checked("power", spelling, a, b)
    if not isinstance(b, Staged) and b in _SIMPLER_POWERS:
        of = checked(_SIMPLER_POWERS[b], spelling.replace("b)", f"{b})"), a)
    forbid(of_zero, lambda: below(b, 0), lambda: is_zero(a), lambda: is_finite(b), of=of)
    forbid(of_negative, lambda: is_fractional(b), lambda: below(a, 0), lambda: is_finite(a), of=of)
    result = as_python(arithmetic.power(cast(a, FLOAT64), cast(b, FLOAT64)))
    base, exponent = interval_of(a), interval_of(b)
    is_small = exponent.low >= 0 and exponent.high * math.log(max(base.magnitude, 1)) < 700
    is_small |= exponent.low >= 0 and exponent.high <= 1
    is_small |= exponent.high <= 0 and base.low >= 1
    return result if is_small else finite(result, a, b, failure=too_large, of=of)


def complex_power(a: Any, b: Any) -> Any:
    exponent = asarray(cast(b, COMPLEX128))
    is_negative = as_python((arithmetic.real(exponent) < 0) | (arithmetic.imag(exponent) != 0))
    failure = ZeroDivisionError, "0.0 to a negative or complex power"
    forbid(failure, lambda: is_negative, lambda: a == 0)
    result = as_python(arithmetic.power(a, b))
    forbid((OverflowError, "complex exponentiation"), lambda: as_python(arithmetic.isinf(result)))
    return result


# The operators that may raise, for Python numbers of which at least one is known only at run time.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "truediv": _dividing(operator.truediv, "float division by zero"),
    "floordiv": _dividing(operator.floordiv, "float floor division by zero"),
    "mod": _dividing(operator.mod, "float modulo by zero"),
    "pow": power,
}
