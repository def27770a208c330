"""Every record on hard inputs, against NumPy and SciPy.

The suite runs a part. From `tests/`, `python -m library.sweep [GROUP...] [-k TEXT]` runs all of it,
on the back end that `AD_COMPILER_BACKEND` names.
"""

import argparse
import inspect
import math
import re

import numpy as np
from library.checks import leaves, quietly, real_results
from library.records import DISTINCT, RECORDS, regimes
from library.records.samples import SAMPLES

import ad_compiler as ad

ROUNDINGS = 16  # that a result may be off by, beyond what rounding its inputs does to it
ORDERS = "orders"
# Matrices have hard inputs of their own, which keep them regular.
SWEPT = [
    label for label in DISTINCT if not re.search("linalg.(?!.*norm)|polyfit|multivariate", label)
]
# Matched against "label, group, regime". Here NumPy or SciPy is no model to follow.
EXCUSED = {
    r"gradient-1, .*(huge|overflow)|kl_div, .*(offset|near one)": "theirs loses all its digits",
    r"beta.pdf, float64, subnormal": "SciPy raises where a step overflows",
    r"(nancumsum|norm.*), long, float16": "NumPy's total stops growing",
    r"(lognorm|t).logpdf, u?int8|factorial, u?int8": "SciPy computes in the narrow dtype",
    r"(binom|bernoulli|factorial|add.at|histogram|gradient|trapezoid).*, bool": "one of us raises",
    r"special.beta, (float64, large|int64)": "SciPy is further from the true value",
    r"select, uint8": "NumPy raises another error for a negative default",
    r"mean-1, u?int8": "NumPy's total wraps round in `out`",
    r"(logsumexp|nanquantile|nanpercentile|scipy.linalg.norm), empty": "theirs is an accident",
    r"sparse.(dia_|block_diag).*, float16|sparse.diags.*, bool": "SciPy checks the dtype at times",
    r"sparse.kron, float32, zeros": "SciPy forgets the dtype of an empty factor",
    r"(ptp|median|norm.*|[cp]dist), orders": "it is smooth only along a line",
}


def _samples(record, regime):
    names = [name for name in inspect.signature(record.call).parameters if name in SAMPLES]
    with np.errstate(all="ignore"):
        return tuple(map(regime, names, record.samples))


def _outcome(function, samples):
    try:
        return quietly(function, *samples)
    except Exception as error:
        return error


def _is_float(value):
    return (
        isinstance(value, float | np.ndarray | np.floating) and np.asarray(value).dtype.kind == "f"
    )


def _kind(value):
    return type(value).__name__, str(np.asarray(value).dtype), np.shape(value)


def _nearby(record, samples, dtype):
    """Results for inputs that are off by a rounding, and for the same ones in float64."""
    random = np.random.default_rng(0)

    def nudged(x):
        factors = 1 + np.finfo(x.dtype).eps * random.choice([-1, 1], x.shape)
        return np.where((x == np.rint(x)) & (abs(x) < 100), x, x * factors.astype(x.dtype))[()]

    for change in (lambda x: x.astype(np.float64), *[nudged] * 4):
        with np.errstate(all="ignore"):
            moved = [change(x) if str(getattr(x, "dtype", None)) == dtype else x for x in samples]
        yield _outcome(record.program, moved)


def _misses(got, want, nearby, slack):
    """Where `got` is neither NumPy's result, to rounding, nor a better one."""
    info = np.finfo(np.asarray(want).dtype)
    got, want, *nearby = (np.asarray(x, float) for x in (got, want, *nearby))
    doubt = np.max([np.nan_to_num(abs(x - want), nan=0, posinf=0) for x in (want, *nearby)], 0)
    allowed = ROUNDINGS * (float(info.eps) * abs(want) + doubt) + slack * abs(want)
    allowed += float(info.tiny)
    is_close = np.isfinite(want) & (abs(got - want) <= allowed)
    for other in (want, *nearby):
        is_close |= (got == other) | (np.isnan(got) & np.isnan(other))
    return ~is_close


def _fault(record, compiled, samples, dtype, is_exact):
    want, got = _outcome(record.program, samples), _outcome(compiled, samples)
    if isinstance(want, Exception):
        kind = next(c for c in type(want).__mro__ if not c.__name__.startswith(("_", "UF")))
        return None if isinstance(got, kind | ad.CompileError) else f"{got!r} for {want!r}"
    if isinstance(got, Exception):
        return repr(got)
    # SciPy takes many results from logarithms, and so loses digits. test_accuracy.py asks more.
    nearby, slack = None, 1e-12 * record.name.startswith("scipy")
    for k, ((path, a), (_, b)) in enumerate(zip(leaves(got), leaves(want), strict=True)):
        if _kind(a) != _kind(b):
            return f"result {path} is {_kind(a)}, not {_kind(b)}"
        wrong = _misses(a, b, [], slack) if _is_float(b) else np.asarray(a != b)
        if wrong.any() and _is_float(b):
            nearby = nearby or [leaves(each) for each in _nearby(record, samples, dtype)]
            others = [each[k][1] for each in nearby if len(each) > k]
            others = [x for x in others if _is_float(x) and np.shape(x) == np.shape(b)]
            # Where a step of NumPy's leaves the range, any other way may do better.
            wrong = _misses(a, b, others, slack) & (is_exact | np.isfinite(b))
        if wrong.any():
            return f"result {path} has {np.asarray(a)[wrong][:3]}, not {np.asarray(b)[wrong][:3]}"
    return None


def _grows_linearly(record):
    def size(times):
        result = _outcome(record.program, _samples(record, regimes.repeated(times)))
        return (
            math.inf
            if isinstance(result, Exception)
            else sum(np.size(x) for _, x in leaves(result))
        )

    return size(8) < 2.5 * size(4)


def _takes(record, group):
    if group == ORDERS:
        return real_results(record) is not None
    if group in ("empty", "long"):
        is_stretched = set(inspect.signature(record.call).parameters) & set(regimes.STRETCHED)
        return is_stretched and _grows_linearly(record)
    return any(map(regimes.is_real, record.samples))


def _value_faults(record, group):
    compiled = ad.compile(record.program)
    for name, regime in regimes.GROUPS[group].items():
        samples, dtype = _samples(record, regime), name if name[:5] == "float" else group
        with np.errstate(all="ignore"):
            is_exact = name in ("special", "zeros", "ties", "whole") or group == "empty"
            fault = _fault(
                record, compiled, samples, dtype if dtype[:5] == "float" else "", is_exact
            )
        if fault:
            yield f"{name}: {fault}"


def _order_faults(record):
    """Along a line through zero, three derivatives are those of the plain function's interpolant.

    The cosine makes a smooth function of an absolute value or a norm.
    """
    vector, reals = real_results(record)
    samples = record.samples

    def along(t):
        return np.sum(np.cos(vector([t * x for x in reals], samples)))

    def slope(function):
        return lambda t: ad.jvp(function, (t,), (1.0,))[1]

    def derivatives(t):
        first = ad.grad(along)
        return first(t), slope(first)(t), ad.grad(slope(first))(t)

    points = 0.02 * np.polynomial.chebyshev.chebpts2(21).round(15)
    values = [_outcome(along, (t,)) for t in points]
    if not all(_is_float(y) and np.isfinite(y) for y in values):
        return
    fit = np.polynomial.Chebyshev.fit(points, values, 12)
    if np.max(abs(fit(points) - values)) < 1e-13 * np.max(np.abs(values)):  # so it is smooth
        got, want = _outcome(ad.compile(derivatives), (0.0,)), [fit.deriv(k)(0) for k in (1, 2, 3)]
        if isinstance(got, Exception):
            if not isinstance(got, FloatingPointError | np.linalg.LinAlgError):
                yield repr(got)
        elif not np.allclose(got, want, 1e-5, 1e-5 * np.max(np.abs(values))):
            yield f"the derivatives are {np.array(got)}, not {np.array(want)}"


def faults(label, group):
    if not _takes(record := RECORDS[label], group):
        return []
    found = _order_faults(record) if group == ORDERS else _value_faults(record, group)
    excused = "|".join(EXCUSED)
    return [fault for fault in found if not re.search(excused, f"{label}, {group}, {fault}")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("groups", nargs="*", default=[*regimes.GROUPS, ORDERS])
    parser.add_argument("-k", nargs="*", default=[""], help="only records with this in their label")
    options, count = parser.parse_args(), 0
    for label in (label for label in SWEPT if any(text in label for text in options.k)):
        for group in options.groups:
            for fault in faults(label, group):
                print(f"{label}, {group}, {' '.join(fault.split())[:150]}", flush=True)
                count += 1
    raise SystemExit(count > 0)
