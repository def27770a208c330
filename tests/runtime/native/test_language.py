"""Statements, pointers and calls, and the errors for faulty source."""

import functools

import numpy as np
import pytest

from ad_compiler.runtime.native import Context, cache, load

ENTRY = "def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:\n"
LOW, HIGH = -(2**63), 2**63 - 1


def test_control_flow_and_recursion(program):
    run = program("""
        def fibonacci(n: i64) -> i64:
            if n < 2:
                return n
            return fibonacci(n - 1) + fibonacci(n - 2)

        def is_odd(n: i64) -> boolean:
            return not (n & 1) == 0

        def free(n: i64) -> f32:
            steps = f32(0)
            while n != 1:
                if is_odd(n):
                    n = 3 * n + 1
                else:
                    n = floordiv(n, 2)
                steps += f32(0.5)
            return steps

        def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
            ctx[0] = fibonacci(table[0])
            cast(ctx, f64)[1] = f64(free(27))
            a = 1
            b = 2
            for i in range(0, 100):
                if i == 7:
                    break
                for j in range(i, 0, -1):
                    a, b = b, a + j
            ctx[2] = a
            ctx[3] = i
            if table[0] > 3:
                late = 5
            if table[0] > 4:
                ctx[4] = late
            while True:
                if a > 0 and b > 0:
                    return -7
    """)
    a, b = 1, 2
    for j in [j for i in range(7) for j in range(i, 0, -1)]:
        a, b = b, a + j
    context = Context()
    assert run(20, context=context) == -7
    assert context.words[[0, 2, 3, 4]].tolist() == [6765, a, 7, 5]
    assert context.words.view(np.float64)[1] == 55.5


def test_assignment_to_many_targets_at_once(program):
    run = program("""
        def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
            a, b, c, d, e = 1, 2, 3, 4, 5
            for i in range(table[0]):
                a, b, c, d, e = b, a, a + e, c, d
            ctx[0], ctx[1], ctx[2], ctx[3], ctx[4] = a, b, c, d, e
            return 0
    """)
    a, b, c, d, e = 1, 2, 3, 4, 5
    for _ in range(7):
        a, b, c, d, e = b, a, a + e, c, d
    context = Context()
    run(7, context=context)
    assert context.words[:5].tolist() == [a, b, c, d, e]


def test_ranges_match_python_up_to_the_limits_of_i64(program):
    loops = "".join(
        f"    if table[2] == {step}:\n"
        f"        for i in range(table[0], table[1], {text}):\n"
        "            ctx[0] += 1\n"
        "            ctx[1] = i\n"
        for step, text in [(1, 1), (3, 3), (-1, -1), (-4, -4), (5, "table[2]"), (-5, "table[2]")]
    )
    run = program(ENTRY + loops + "    return 0")
    bounds = [(0, 10), (10, 0), (4, 4), (-7, 9), (9, -7), (HIGH - 7, HIGH), (LOW + 7, LOW)]
    for start, stop in bounds:
        for step in (1, 3, -1, -4, 5, -5):
            context, expected = Context(), range(start, stop, step)
            run(start, stop, step, context=context)
            assert context.words[:2].tolist() == [len(expected), expected[-1] if expected else 0]


def test_a_module_large_enough_to_be_compiled_in_parts(program):
    kernels = "".join(
        f"def Loop{n}(piece: i64, begin: i64, end: i64, x: Unique[f64]) -> None:\n"
        "    for i in range(begin, end):\n"
        f"        x[i] = twice(sin(x[i])) + {n}.0\n"
        for n in range(40)
    )
    calls = "".join(
        f"    parallel(ctx, Loop{n}, 9, 2, array_data(table, 0, f64))\n" for n in range(40)
    )
    twice = "def twice(x: f64) -> f64:\n    return x + x\n"
    source = twice + kernels + ENTRY + calls + "    return 0"
    x = np.arange(9.0)
    expected = functools.reduce(lambda x, n: 2 * np.sin(x) + n, range(40), x)
    program(source)(x)
    np.testing.assert_allclose(x, expected, rtol=1e-9)
    assert len(cache.read(cache.key_of(source)).images) > 1
    with pytest.raises(RuntimeError, match="Loop39"):  # found while other parts are compiling
        load(source.replace("39.0", "39"))


def test_pointers(program):
    run = program("""
        def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64:
            x = array_data(table, 0, f32)
            tiny = stack(3, f64)
            for i in range(0, 3):
                tiny[i] = f64((x + 4)[-i]) * cast(table, f64)[1]
            x[0] = f32(tiny[0] + tiny[1] + tiny[2])
            holder = stack(2, i64)
            store_pointer(holder, 1, select(is_null(null()), x + 2, x))
            ctx[0] = address(load_pointer(holder, 1))
            ctx[1] = i64(is_null(x))
            return 0
    """)
    x, context = np.arange(8, dtype=np.float32)[1:], Context()
    run(x, 0.5, context=context)
    assert x[0] == 6
    assert context.words[:2].tolist() == [x.ctypes.data + 8, 0]


def test_calls_with_more_arguments_than_python_keeps_on_its_stack(program):
    names = [f"a{i}" for i in range(70)]
    run = program(
        f"def weigh({', '.join(f'{name}: i64' for name in names)}) -> i64:\n"
        f"    return {' + '.join(f'{i} * {name}' for i, name in enumerate(names))}\n"
        f"{ENTRY}    x = table[0]\n"
        f"    return weigh({', '.join(['x', '2', 'x + 1'] * 23)}, x if x > 0 else 0)"
    )
    assert run(5) == np.arange(70) @ [*[5, 2, 6] * 23, 5]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x = f32(1) + 1.0", r"no \+\(float32, float64\)"),
        ("x = missing(1)", "'missing' is not defined"),
        ("x = exp(1)", r"no exp\(int64\)"),
        ("x = select(True, 1)", "no select"),
        ("x = stack(table[0], f32)", "integer literal"),
        ("x = 9223372036854775808", "does not fit"),
        ("x = never_assigned_yet; never_assigned_yet = 1", "never_assigned_yet"),
        ("return 1.5", "float64 to int64"),
        ("x = table.size", "unsupported expression"),
        ("x = [1, 2]", "unsupported expression"),
        ("x, y = table", "one value for each target"),
        ("x = 5 % table[0]", "no mod"),
        ("x = = 1", "invalid syntax"),
    ],
)
def test_a_fault_is_quoted(line, cause):
    with pytest.raises(RuntimeError, match=cause) as raised:
        load(f"{ENTRY}    ctx[0] = 1\n    {line}\n    return 0\n")
    assert "line 3" in str(raised.value)
    assert str(raised.value).endswith(line)


def test_a_fault_names_its_function():
    helper = "def helper(n: i64) -> i64:\n    while n > 0:\n        n = 0.5\n    return 0\n"
    with pytest.raises(RuntimeError, match=r"helper, line 3.*\n    n = 0.5"):
        load(helper + ENTRY + "    return helper(1)")


@pytest.mark.parametrize(
    "source",
    [
        "",
        "def entry(ctx: Ptr[i64]) -> i64:\n    return 0",
        "def entry(ctx, table):\n    return 0",
        "def entry(ctx: Ptr[int], table: Ptr[unknown]) -> i64:\n    return 0",
    ],
)
def test_the_entry_must_have_its_signature(source):
    with pytest.raises(RuntimeError, match="line 1"):
        load(source)
