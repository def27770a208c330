"""Whole models read as one short forward function and adjoint for each `construct`."""

import ast
import math
import re

import numpy as np
import pytest
from codegen.networks import ResNet18, Transformer, batch, training_step

import ad_compiler as ad
from ad_compiler import Tensor, nn
from ad_compiler.codegen.readable.wrapping import WIDTH, wrapped


def functions_of(text):
    return {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}


def test_no_adjoint_of_a_resnet_is_long():
    adjoints = functions_of(ad.source(training_step(ResNet18(4)), *batch(2, 3, 64, 64)).adjoint)
    assert {"residual_adjoint", "convolution_adjoint", "res_net18_adjoint"} <= adjoints.keys()
    assert max(node.end_lineno - node.lineno + 1 for node in adjoints.values()) <= 60


@pytest.mark.thorough
def test_more_blocks_add_only_calls():
    few, many = (ad.source(training_step(Transformer(8, n)), *batch(2, 5, 8)) for n in (3, 24))
    assert functions_of(str(few)).keys() == functions_of(str(many)).keys()
    assert len(str(many)) < 1.6 * len(str(few))
    assert max(map(len, str(many).splitlines())) <= WIDTH


def test_a_call_links_to_its_pair():
    page = ad.source(Transformer(8, 2), batch(2, 5, 8)[0])._repr_html_()
    targets = dict(re.findall(r'<a id="([^"]+)" href="#([^"]+)"', page))
    links = re.findall(r'<a href="#([^"]+)">(\w+)<', page)
    assert {"block_forward", "attention_adjoint"} <= {name for _, name in links}
    assert all(target in targets and target.endswith(f"-{name}") for target, name in links)
    assert all(targets[other] == own != other for own, other in targets.items())


def of_pythons_floats(x, y, n):
    return math.log(x) / y + math.sqrt(y) * x**1.5 + x**2 + x * (n * n * n - 1)


def test_pythons_own_checks_are_not_spelt_out():
    assert "raise" not in ad.source(of_pythons_floats, 2.0, 3.0, 4).forward


@pytest.mark.parametrize(
    "args", [(0.0, 1.0, 1), (1.0, 0.0, 1), (1.0, -1.0, 1), (1e200, 1.0, 1), (1e300, 1.0, 1)]
)
def test_they_are_still_made(args):
    with pytest.raises((ArithmeticError, ValueError)) as plain:
        of_pythons_floats(*args)
    with pytest.raises(plain.type, match=r"math\.log\(x\) / y"):
        ad.grad(ad.compile(of_pythons_floats, backend="python"))(*args)


def test_numpys_operation_on_the_same_line_does_not_become_strict():
    def both(x, y):
        return y**2.5 + np.power(x, -1.5)

    assert ad.compile(both, backend="python")(0.0, 1.0) == np.inf


NAMES = [f"a_rather_long_name_{k}" for k in range(12)]


@pytest.mark.parametrize(
    "line",
    [
        f"{', '.join(NAMES)} = function({', '.join(NAMES)})",
        f"y = {' + '.join(f'{name} * np.sin({name}[1:, :])' for name in NAMES)}",
        f"y[{' + '.join(NAMES)}] += x.reshape({', '.join(NAMES)}).transpose(1, 0)",
        f"y = {NAMES[0]} if {' and '.join(NAMES)} else -1e-05",
        f"print({'a (quoted, text + with = signs ' * 9!r}.format(x))",
    ],
)
def test_wrapping_keeps_the_meaning(line):
    lines = wrapped(line)
    assert max(map(len, lines)) <= WIDTH
    assert ast.dump(ast.parse("\n".join(lines))) == ast.dump(ast.parse(line))


def test_an_array_filled_with_a_whole_float_holds_floats():
    def warmed(s):
        temperatures = np.full(3, 3100.0)
        temperatures[0] += s
        return temperatures

    assert ad.compile(warmed, backend="python")(0.5).tolist() == [3100.5, 3100, 3100]


def python_gradient(f, *args):
    return ad.grad(ad.compile(f, backend="python"), tuple(range(len(args))))(*args)


def test_a_kink_is_one_call_that_shares_a_tie():
    def envelope(a, b, c):
        return np.sum(np.maximum(a, b) * 3 - np.minimum(c, 1.0))

    a, b = np.array([0.0, 1.0, 2.0]), np.ones(3)
    adjoint = ad.source(envelope, a, b, a + 0).adjoint
    assert "d_a, d_b = maximum_adjoint(" in adjoint
    assert "np.where" not in adjoint
    gradients = [d.tolist() for d in python_gradient(envelope, a, b, a + 0)]
    assert gradients == [[0, 1.5, 3], [3, 1.5, 0], [-1, -0.5, 0]]


def test_names_tell_versions_from_parts_and_keep_the_users_own():
    def relaxed(parameters, x):
        rate, level = parameters
        history = []
        for _ in range(len(x)):
            x = x - rate * x
            x = np.sin(x + level)
            history.append(x[0] ** 2)
        return np.trace(np.outer(x, x)) + sum(history)

    adjoint = ad.source(relaxed, np.array([0.1, 0.2]), np.ones(20)).adjoint
    for text in ("d_rate +=", "d_level +=", "d_x_v2", "d_history", "trace_adjoint("):
        assert text in adjoint
    assert "items" not in adjoint


GAS_CONSTANT = 8.314462618


def test_comments_give_the_users_words_for_numbers_and_for_equal_values():
    def pressure(x):
        lower = x @ x
        upper = x @ x
        return np.sum(GAS_CONSTANT * np.sin(lower) * upper / math.sqrt(3))

    adjoint = ad.source(pressure, np.ones(3)).adjoint
    assert "8.314462618 is GAS_CONSTANT" in adjoint
    assert "1.7320508075688772 is math.sqrt(3)" in adjoint
    assert "lower is also upper" in adjoint


def test_a_loss_is_a_pair_of_its_own():
    def loss(logits, labels):
        return ad.ops.binary_cross_entropy_with_logits(logits * 2, labels) + 1

    adjoint = ad.source(ad.grad(loss), *[ad.Tensor(np.ones(5, np.float32))] * 2).adjoint
    assert "binary_cross_entropy_with_logits_adjoint" in functions_of(adjoint)


def fluxes(h, q):
    speed = np.abs(q / h) + np.sqrt(9.81 * h)
    return 0.5 * (q[:-1] + q[1:]) - 0.5 * np.maximum(speed[:-1], speed[1:]) * (h[1:] - h[:-1])


def channel(h0, steps):
    h, q = h0.copy(), np.ones(len(h0))
    for _ in range(steps):
        h[1:-1] -= 0.1 * np.diff(fluxes(h, q))
        q[1:-1] -= 0.1 * h[1:-1] ** 2
    return np.sum(q / h)


def test_each_line_that_writes_has_an_adjoint_of_its_own():
    source = ad.source(channel, np.linspace(1.0, 2.0, 6), 3)
    assert "def fluxes_forward(h, q):" in source.forward
    assert "d_h[1:5] = 0" not in source.adjoint
    assert "d_h[1:5] +=" in source.adjoint
    assert " is h0.copy()" not in source.adjoint


def test_an_array_that_is_only_scaled_whole_has_versions():
    def attenuated(x, depth):
        light = 1 - x
        if depth > 0:
            light *= np.exp(-x * depth)
        light *= x
        return light.sum()

    adjoint = ad.source(attenuated, np.ones(3), 2.0).adjoint
    assert "d_light_v2" in adjoint
    assert "[...]" not in adjoint


def test_an_embedding_needs_no_branch_for_long_sums():
    ids = Tensor(np.zeros((2, 3), np.int32))
    adjoint = ad.source(nn.Embedding(7, 3), ids).adjoint
    assert "add_at(d_" in adjoint
    assert "float64" not in adjoint


def test_each_direction_of_a_recurrent_layer_has_a_pair():
    layer = nn.GRU(3, 2, bidirectional=True)
    adjoint = ad.source(layer, Tensor(np.ones((4, 2, 3), np.float32))).adjoint
    assert adjoint.count("def over_time") == adjoint.count("for step in") == 2


def test_arrays_that_only_start_alike_are_not_called_the_same():
    def balanced(kernel):
        u, v = np.ones(3), np.ones(3)
        for _ in range(5):
            u = 1 / (kernel @ v)
            v = 1 / (kernel.T @ u)
        return u @ kernel @ v

    assert "is also" not in ad.source(balanced, np.ones((3, 3))).adjoint


def test_a_gloss_in_an_unrolled_loop_gives_the_index():
    def chained(x):
        steps = [np.sin, np.cos]
        for i in range(2):
            x = x * steps[i](x + 0.37 * x[i] ** 3)
        return x.sum()

    adjoint = ad.source(chained, np.ones(3)).adjoint
    assert ", with i = 0" in adjoint
    assert ", with i = 1" in adjoint


def test_arctan2_has_one_line_for_each_side():
    source = ad.source(lambda y, x: np.arctan2(y, x), 0.3, -0.4)
    assert source.adjoint.count("over_squared_radius") == 2
    found = ad.compile(ad.grad(lambda y, x: np.arctan2(y, x), (0, 1)), backend="python")(0.3, -0.4)
    np.testing.assert_allclose(found, (-1.6, -1.2))


def test_a_list_argument_lends_its_name_to_its_items():
    def resistance(depths, conductances):
        total = sum(depths)
        for i in range(len(depths)):
            total += depths[i] / conductances[i]
        return total

    adjoint = ad.source(resistance, [0.1, 0.2], [3.0, 4.0]).adjoint
    assert "d_depths_at_0, d_depths_at_1, d_conductances_at_0, d_conductances_at_1" in adjoint
    assert "items" not in adjoint


def test_a_line_that_only_tests_a_value_gets_none_of_its_adjoint():
    def bend(diameter, radius):
        dean = 100 * (diameter / radius)
        return (diameter / radius) ** 3 if dean < 360 else diameter

    assert "dean = 100" not in ad.source(bend, 1.0, 2.0).adjoint


def test_a_key_names_the_value_that_is_stored_under_it():
    def cell(light, heat):
        out = {"current": light * np.exp(heat)}
        out["voltage"] = np.log(light) - heat
        return out["current"] * out["voltage"]

    adjoint = ad.source(cell, 2.0, 0.3).adjoint
    assert "d_current = d_result * voltage" in adjoint


def test_a_minus_sign_stays_where_it_was_written():
    forward = ad.source(lambda rate, t: np.exp(-rate * t), 2.0, 0.3).forward
    assert "minus_rate * t" in forward


def test_a_loop_that_starts_from_a_value_still_needed_does_not_call_its_own_new():
    def settle(x):
        k = first = np.exp(x)
        for _ in range(40):
            k = np.sin(k)
        return k * first

    assert "return k_running * k" in ad.source(settle, 0.3).forward


def test_a_shared_function_is_not_explained_in_one_callers_words():
    class Unit(nn.Cell):
        def construct(self, z):
            z = ad.ops.tanh(z * z + 1) * z
            return z / (z * z).sum().sqrt()

    class Pair(nn.Cell):
        def __init__(self):
            super().__init__()
            self.query, self.key = Unit(), Unit()

        def construct(self, a, b):
            return (self.query(a) * self.key(b)).sum()

    x = Tensor([1.0, 2.0])
    shared, _, caller = ad.source(Pair(), x, x + 1).adjoint.partition("def pair_adjoint")
    assert "def unit_adjoint" in shared and "self.query" in caller
    assert "self.query" not in shared


def test_a_line_that_only_adds_is_quoted():
    def drain(rain, k):
        store = 1.0
        for t in range(len(rain)):
            recharge = rain[t] ** 2
            store += recharge
            store = k * store
        return store

    assert "store += recharge" in ad.source(drain, np.ones(40), 0.5).adjoint


def test_a_long_formula_in_a_comment_breaks_between_factors():
    lines = wrapped("# " + "/".join(["density**0.24"] * 12))
    assert len(lines) > 1 and all(line.endswith("density**0.24") for line in lines)
