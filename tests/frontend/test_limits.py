"""Code size does not follow trip counts, effort is not exponential, and limits are refusals."""

import numpy as np
import pytest
from frontend.agreement import check_call, check_program
from frontend.programs import sequences

import ad_compiler as ad
from ad_compiler.frontend.control import effort
from ad_compiler.frontend.specialize import deep_stack, specialize
from ad_compiler.frontend.state.assumptions import History

pytestmark = pytest.mark.thorough

X = np.array([0.5, -1.5, 2.0])


def node_count(function, *args):
    with deep_stack():
        return len(list(specialize(function, args, {}, History()).body.walk()))


@pytest.mark.parametrize(
    "name",
    [
        "repeated_zero",
        "edit_distance_table",
        "table_from_comprehensions",
        "two_rows_swapped",
        "a_new_row_each_time",
        "placeholders_for_arrays",
        "monotone_stack",
        "bubble_sort",
        "triangle",
    ],
)
def test_lists_are_not_unrolled(name):
    function = getattr(sequences, name)
    assert node_count(function, np.ones(100)) == node_count(function, np.ones(1000)) < 1000


def test_a_long_list_of_samples_is_looped_over():
    def function(x, samples):
        return sum((x[0] * u + x[1] - v) ** 2 * np.exp(-u) * np.cos(v) for u, v in samples)

    samples = [(k / 100, k % 7 * 0.5) for k in range(100)]
    check_call(ad.compile(function, backend="python"), function, X, samples)
    with deep_stack():
        body = specialize(function, (X, samples), {}, History()).body
    assert [node.op.name for node in body.walk()].count("exp") == 1


def test_short_loops_are_unrolled_if_their_results_must_be_constants():
    def function(x):
        axes, rank = [], 0
        for k in range(5):
            axes.append((k + 1) % 5)
            rank += 1
        return x.reshape((1,) * (rank - 1) + (3,)).transpose(axes)

    check_call(ad.compile(function, backend="python"), function, X)


def nested_loops(depth):
    lines = ["def f(x):", " t0 = 0"]
    for k in range(1, depth + 1):
        lines += [f"{' ' * k}for i{k} in range({1 + (k % 5 == 0)}):", f"{' ' * k} t{k} = 0"]
    lines.append(f"{' ' * depth} t{depth} += x[0] * x[1]")
    for k in range(depth, 0, -1):
        lines += [f"{' ' * k} t{k - 1} += t{k} * x[2]", f"{' ' * k} if t{k} > 1e9: break"]
    return "\n".join([*lines, " return t0"])


def test_deeply_nested_loops_take_few_passes(load, monkeypatch):
    monkeypatch.setattr(effort, "MOST_STATEMENTS", 6000)
    function = load(nested_loops(16))["f"]
    check_call(ad.compile(function, backend="python"), function, X)


def test_a_refusal_inside_deeply_nested_loops_comes_soon(load, monkeypatch):
    monkeypatch.setattr(effort, "MOST_STATEMENTS", 2000)
    loops = "".join(f"{' ' * k}for i{k} in range(2):\n" for k in range(1, 13))
    function = load(f"def f(x):\n{loops}{' ' * 13}x = x + x.sum(axis=int(x[0]))")["f"]
    with pytest.raises(ad.CompileError, match="needed at compile time"):
        ad.compile(function, backend="python")(X)


def test_a_function_of_two_thousand_lines(load):
    step = (
        "    y = np.tanh(y) + x * {}\n    if y[0] > y[1]:\n        y = y * 0.9\n    y = y + 0.1\n"
    )
    body = "".join(step.format(k % 7 / 5 - 0.5) for k in range(500))
    function = load(f"import numpy as np\ndef f(x):\n    y = x\n{body}    return y.sum()")["f"]
    check_call(ad.compile(function, backend="python"), function, X)


def early_returns(count):
    tests = "".join(f"    if x[2] < {k / 20}:\n        return x[0] * {k}\n" for k in range(count))
    return f"def f(x):\n{tests}    return x[1]"


def test_a_long_chain_of_early_returns(load):
    function = load(early_returns(110))["f"]
    check_call(ad.compile(function, backend="python"), function, X + 0.01)


@pytest.mark.parametrize("action", ["return x[0] * {}", "y = x[0] * {}"])
def test_a_long_chain_of_elifs(load, action):
    arms = "".join(f"    elif x[2] < {k / 50}:\n        {action.format(k)}\n" for k in range(130))
    text = f"def f(x):\n    if x[2] < -9:\n        y = 1.0\n{arms}    else:\n        y = x[1]\n"
    function = load(f"{text}    return y * y")["f"]
    check_program(function, [X + 0.011, X + 1.011, X + 9], "numba")


def test_a_long_chain_of_ors(load):
    function = load("def f(x):\n    return " + " or ".join(f"x == {k}" for k in range(200)))["f"]
    assert list(map(ad.compile(function), (0.0, 150.0, 0.5))) == [True, True, False]


def test_deeper_nesting_than_python_takes_is_refused(load):
    arms = "".join(f"np.sin(x + {k}) if x < {k} else " for k in range(130))
    function = load(f"import numpy as np\ndef f(x):\n    return {arms} x")["f"]
    with pytest.raises(ad.CompileError, match="nested too deeply"):
        ad.compile(function, backend="numba")(1.0)


def test_too_large_a_program_is_refused(monkeypatch):
    def function(x):
        layers = [np.sin, np.cos] * 5
        for first in layers:
            for second in layers:
                for third in layers:
                    x = first(second(third(x)))
        return x

    monkeypatch.setattr(effort, "MOST_STATEMENTS", 500)
    with pytest.raises(ad.CompileError, match="too large"):
        ad.compile(function, backend="python")(X)


LAYERS = [np.sin, np.cos] * 10


def nested_in_one_function(x):
    for first in LAYERS:
        for second in LAYERS:
            for third in LAYERS:
                x = first(second(third(x)))
    return x


def block(x, layers=LAYERS):
    for layer in layers:
        x = layer(x)
    return x


BLOCKS = [block, np.sin] * 400


def nested_through_calls(x):
    return block(x, BLOCKS)


def tree_of_calls(x, path="." * 30):
    return tree_of_calls(tree_of_calls(x, path[1:]), path[1:]) if path else np.sin(x)


@pytest.mark.parametrize("function", [nested_in_one_function, nested_through_calls, tree_of_calls])
def test_too_large_a_program_is_refused_long_before_the_limit(function, monkeypatch):
    monkeypatch.setattr(effort, "MOST_STATEMENTS", 5000)
    monkeypatch.setattr(effort, "SHOWS_PACE", 400)
    counts, count = [], effort.Effort.count
    monkeypatch.setattr(effort.Effort, "count", lambda self: counts.append(count(self)))
    with pytest.raises(ad.CompileError, match="too large"):
        node_count(function, X)
    assert len(counts) < 1000


def test_one_large_layer_does_not_set_the_pace(monkeypatch):
    def function(x):
        return block(x, [lambda y: block(y, [block, np.sin] * 8), *LAYERS * 10])

    monkeypatch.setattr(effort, "MOST_STATEMENTS", 1000)
    monkeypatch.setattr(effort, "SHOWS_PACE", 80)
    check_call(ad.compile(function, backend="python"), function, X)


def test_too_deep_a_nest_is_refused(load):
    arms = "".join(f"x[1] * {k} if x[0] < {k} else " for k in range(310))
    function = load(f"def f(x):\n    return {arms} 0.0")["f"]
    with pytest.raises(ad.CompileError, match="nested more than 300 deep"):
        ad.compile(function, backend="python")(X)


def test_too_long_a_loop_is_not_unrolled():
    def function(x):
        named = {}
        for k in range(10**9):
            named[f"x{k}"] = x
        return named

    with pytest.raises(ad.CompileError, match="needed at compile time"):
        ad.compile(function, backend="python")(X)


def test_endless_recursion_is_an_error():
    def function(x):
        return function(np.sin(x)) + 1

    with pytest.raises(RecursionError):
        ad.compile(function, backend="python")(X)
