"""Conversions and exact arithmetic, compared with NumPy bit for bit."""

import itertools
import math

import numpy as np
import pytest

from ad_compiler.ir.types import BFLOAT16

LOW, HIGH = -(2**63), 2**63 - 1
INTEGERS = [0, 1, -1, 2, -2, 3, -3, 7, -7, 39, 40, 62, 63, 64, 65, 2**32, -(2**32), LOW, HIGH]
REALS = [0.0, -0.0, 1.0, -1.0, 0.1, 2.5, -2.5, 3.5, -7.0, 1e30, 1e-40, np.inf, -np.inf, np.nan]
FLOATS = {"f32": np.float32, "f64": np.float64}
NARROW = {"i8": "i1", "i16": "i2", "i32": "i4", "u8": "u1", "u16": "u2", "u32": "u4"}


def overflows(exact):
    return np.vectorize(lambda x, y: not LOW <= exact(int(x), int(y)) <= HIGH)


def integer_power(x, y):
    x, y = int(x), int(y)
    wrapped = pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0
    return np.int64((wrapped - LOW) % 2**64 + LOW)


ON_INTEGERS = {
    "x * y + (x ^ y) - (x & -y | 1)": lambda x, y: x * y + (x ^ y) - (x & -y | 1),
    "floordiv(x, y)": np.floor_divide,
    "mod(x, y)": np.mod,
    "maximum(x, y) - minimum(absolute(x), y)": lambda x, y: (
        np.maximum(x, y) - np.minimum(abs(x), y)
    ),
    "shift_left(x, y)": np.left_shift,
    "shift_right(x, y)": np.right_shift,
    "ipow(x, y)": np.vectorize(integer_power),
    "add_overflows(x, y)": overflows(lambda x, y: x + y),
    "sub_overflows(x, y)": overflows(lambda x, y: x - y),
    "mul_overflows(x, y)": overflows(lambda x, y: x * y),
    "pow_overflows(x, y)": overflows(lambda x, y: x ** min(max(y, 0), 70)),
}
ON_REALS = {
    "-x / y": lambda x, y: -x / y,
    "x * y - x * y": lambda x, y: x * y - x * y,  # not zero if contracted
    "floordiv(x, y)": np.floor_divide,
    "mod(x, y)": np.mod,
    "maximum(x, y) - minimum(x, y)": lambda x, y: np.maximum(x, y) - np.minimum(x, y),
    "copysign(sqrt(absolute(x)), y)": lambda x, y: np.copysign(np.sqrt(abs(x)), y),
    "floor(x) * ceil(y)": lambda x, y: np.floor(x) * np.ceil(y),
    "trunc(x) * rint(y)": lambda x, y: np.trunc(x) * np.rint(y),
    "i64(x < y) + 2 * i64(x != y) + 4 * i64(x >= y) + 8 * i64(boolean(x))": lambda x, y: (
        (x < y) + 2 * (x != y) + 4 * (x >= y) + 8 * (x != 0)
    ),
    "i64(isnan(x)) + 2 * i64(isinf(x)) + 4 * i64(isfinite(x)) + 8 * i64(signbit(x))": lambda x, y: (
        np.isnan(x) + 2 * np.isinf(x) + 4 * np.isfinite(x) + 8 * np.signbit(x)
    ),
}


def assert_identical(actual, expected, name=""):
    np.testing.assert_array_equal(actual, expected, err_msg=name)
    numbers = ~np.isnan(actual)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]), name)


@pytest.mark.parametrize(
    ("element", "dtype", "values", "cases"),
    [
        ("i64", np.int64, INTEGERS, ON_INTEGERS),
        ("f32", np.float32, REALS, ON_REALS),
        ("f64", np.float64, REALS, ON_REALS),
    ],
)
def test_arithmetic_matches_numpy(elementwise, element, dtype, values, cases):
    run = elementwise({text: (element, element, element, text) for text in cases})
    x, y = np.array(list(itertools.product(values, values)), dtype).T
    for text, reference in cases.items():
        with np.errstate(all="ignore"):
            assert_identical(run(text, dtype, x, y), reference(x, y).astype(dtype), text)


def test_integer_conversions(elementwise):
    run = elementwise(
        {f"wrap {name}": ("i64", "i64", f"{name}(x)") for name in NARROW}
        | {f"copy {name}": (name, "i64", name, "x + y") for name in NARROW}
        | {name: (name, "i64", "i64(x)") for name in FLOATS}
        | {"bytes": ("boolean", "boolean", "not x")}
    )
    x = np.array([*INTEGERS, 200, 40000, 2**31 + 5])
    for name, dtype in NARROW.items():
        np.testing.assert_array_equal(run(f"wrap {name}", np.int64, x), x.astype(dtype))
        expected = (x.astype(dtype) + x).astype(dtype)
        np.testing.assert_array_equal(run(f"copy {name}", dtype, x.astype(dtype), x), expected)
    for name, dtype in FLOATS.items():
        reals = np.array([2.9, -2.9, 2.0**62, 2.0**63, -(2.0**63), -1e30, np.inf, np.nan], dtype)
        assert run(name, np.int64, reals).tolist() == [2, -2, 2**62, *[LOW] * 5]
    assert run("bytes", np.uint8, np.array([0, 1, 2], np.uint8)).tolist() == [1, 0, 0]


def test_bfloat16_rounds_once(elementwise):
    run = elementwise(
        {"load": ("bf16", "f32", "x"), "f32": ("f32", "bf16", "x"), "f64": ("f64", "bf16", "x")}
    )
    halves = np.arange(2**16, dtype=np.uint16).view(BFLOAT16)
    singles = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
    assert_identical(run("load", np.float32, halves), singles)
    steps = singles[:0x7F81].astype(np.float64)  # from zero to infinity
    ties = (np.minimum(steps[1:], 2.0**128) + steps[:-1]) / 2
    below = np.arange(len(ties))
    for name, dtype in FLOATS.items():
        x = ties.astype(dtype)
        x = np.concatenate([np.nextafter(x, 0), x, np.nextafter(x, np.inf)])
        expected = steps[np.concatenate([below, below + below % 2, below + 1])]
        rounded = run(name, BFLOAT16, np.concatenate([x, -x, np.full(1, np.nan, dtype)]))
        assert_identical(rounded.astype(np.float64), np.r_[expected, -expected, np.nan], name)


def test_float16_rounds_once(elementwise):
    run = elementwise(
        {
            "load": ("f16", "f32", "x"),
            "f32": ("f32", "f16", "x"),
            "f64": ("f64", "f16", "x"),
            "call": ("f64", "f32", "f16(x)"),
        }
    )
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_identical(run("load", np.float32, halves), halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float64)
    ties = np.array([*(finite[1:] + finite[:-1]) / 2, 65520, -65520, 1e38, 1e-44, *REALS])
    for name, dtype in FLOATS.items():
        middle = ties.astype(dtype)
        x = np.concatenate([middle, np.nextafter(middle, np.inf), np.nextafter(middle, -np.inf)])
        with np.errstate(over="ignore"):
            expected = x.astype(np.float16)
        assert_identical(run(name, np.float16, x), expected, name)
    assert_identical(run("call", np.float32, x), expected.astype(np.float32))


def test_reductions_and_fma(program):
    run = program("""
        def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
            x = array_data(table, 0, f64)
            total = 0.0
            product = 1.0
            largest = -inf
            for i in range(0, table[1]):
                total = radd(total, x[i])
                product = product * x[i]
                largest = maximum(largest, x[i])
            x[0] = total
            x[1] = product
            x[2] = largest
            x[3] = fma(x[4], x[4], -1.0)
            return 0
    """)
    x = np.tile([2.0, 0.5, -1.0, 1.0], 51)
    run(x, x.size)
    assert x[:3].tolist() == [127.5, -1, 2]
    x[4], x[100] = 1 + 2.0**-30, np.nan
    run(x, x.size)
    assert math.isnan(x[2])
    assert x[3] == 2.0**-29 + 2.0**-60


def test_division_by_literals(elementwise):
    functions = {"floordiv": np.floor_divide, "mod": np.mod}
    cases = [(name, divisor) for name in functions for divisor in (1, 2, 64, 2**62, 6, 0, -4)]
    run = elementwise({(name, n): ("i64", "i64", f"{name}(x, {n})") for name, n in cases})
    x = np.array([*range(-70, 70), -(2**63), 2**63 - 1])
    for name, n in cases:
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(run((name, n), np.int64, x), functions[name](x, n))
