"""Operators that take functions."""

import statistics

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, ops


def describer():
    describe = ops.MultitypeFuncGraph("describe")

    @describe.register("Number", "Tensor")
    def scaled(factor, x):
        return factor * x

    @describe.register("Bool", "Tensor")
    def switched(flag, x):
        return x if flag else -x

    @describe.register("Function", "Tensor")
    def applied(function, x):
        return function(x)

    @describe.register("Tensor", "RowTensor")
    def sparse(x, rows):
        raise AssertionError

    return describe


def test_multitype_picks_the_most_specific_function(mode):
    describe = describer()

    @mode
    def all_ways(x):
        return describe(3, x), describe(0.5, x), describe(False, x), describe(lambda y: y + 1, x)

    assert [result.item() for result in all_ways(Tensor(4.0))] == [12, 2, -4, 5]


def test_multitype_sees_a_function_registered_later(mode):
    describe = describer()
    run = mode(lambda x: describe(3, x))
    assert run(Tensor(4.0)).item() == 12

    @describe.register("Int", "Tensor")
    def shifted(amount, x):
        return amount + x

    assert run(Tensor(4.0)).item() == 7


def test_multitype_names_what_it_cannot_take(mode):
    describe = describer()
    with pytest.raises(ValueError, match=r"describe has no function for \('Tensor', 'Tensor'\)"):
        mode(lambda x: describe(x, x))(Tensor(1.0))
    with pytest.raises(ValueError, match="not 'Tenser'"):
        describe.register("Tenser")


def test_hyper_map_keeps_nesting_and_map_does_not_descend(mode):
    halve = ops.partial(describer(), 0.5)

    @mode
    def mapped(x, y):
        nested = (x, [y, x])
        return (
            ops.HyperMap(halve)(nested),
            ops.Map()(len, ([x], [x, y])),
            ops.hyper_map(ops.add, x, y),
        )

    (half_x, halves), lengths, total = mapped(Tensor(2.0), Tensor(6.0))
    assert type(halves) is list
    assert [half.item() for half in (half_x, *halves)] == [1, 3, 1]
    assert (lengths, total.item()) == ((1, 2), 8)


def test_hyper_map_updates_parameters_in_either_order(mode):
    clock, stamps = Parameter(Tensor(0)), ad.ParameterTuple(Parameter(Tensor(0)) for _ in range(3))

    def stamp(step, target):
        return ops.assign(target, ops.assign_add(clock, step))

    @mode
    def run(step):
        ops.HyperMap(reverse=True)(ops.Partial()(stamp, step), stamps)

    run(Tensor(10))
    assert [each.item() for each in stamps] == [30, 20, 10]


def test_hyper_map_refuses_unequal_structures(mode):
    with pytest.raises(ValueError, match=r"lengths \[1, 2\]"):
        mode(lambda x: ops.hyper_map(ops.add, (x, x), (x,)))(Tensor(1.0))
    with pytest.raises(TypeError, match="only tuples or lists"):
        mode(lambda x: ops.hyper_map(ops.add, (x, x), x))(Tensor(1.0))


def test_mapped_functions_may_branch_on_data_and_are_differentiated():
    def fold(x):
        if x > 0:
            return x * x
        return -3 * x

    def total(x, y):
        return ops.addn(ops.hyper_map(fold, (x, y)))

    gradients = ad.grad(total, (0, 1))(Tensor(2.0), Tensor(-1.0))
    assert [gradient.item() for gradient in gradients] == [4, -3]


def test_constexpr_runs_plain_python_while_compiling():
    seen = []

    @ad.constexpr
    def middle(shape):
        seen.append(shape)
        return Tensor(statistics.median(shape))

    shifted = ad.compile(lambda x: x + middle(x.shape))
    results = [shifted(ops.zeros(shape)) for shape in [(30, 40), (30, 40), (50, 40)]]
    assert [result[0, 0].item() for result in results] == [35, 35, 45]
    assert seen == [(30, 40), (50, 40)]


def test_constexpr_of_run_time_values_is_compiled(mode):
    @ops.constexpr(name="twice")
    def double(x):
        return 2 * x

    run = mode(lambda x: double(x))
    assert [run(Tensor(value)).item() for value in (1.0, 4.0)] == [2, 8]


def test_mutable_values_may_change_between_calls(mode):
    @mode
    def total(parts, count):
        result = ops.addn(parts)
        for k in ops.make_range(count):
            result = result + k
        return result

    one, two = Tensor(1.0), Tensor(2.0)
    assert total(ad.mutable((one, two)), ad.mutable(3)).item() == 6
    assert total(ad.mutable((two, two, two), dynamic_len=True), ad.mutable(4)).item() == 12
    with pytest.raises(TypeError, match="not str"):
        ad.mutable((one, "two"))


def test_transforms_are_operators_too():
    reverse = ops.grad, ops.value_and_grad, ops.get_grad, ops.vjp, ops.jacrev
    assert reverse == (ad.grad, ad.value_and_grad, ad.get_grad, ad.vjp, ad.jacrev)
    assert (ops.jvp, ops.jacfwd, ops.vmap) == (ad.jvp, ad.jacfwd, ad.vmap)
    gradient = ops.GradOperation()(ops.square)(Tensor([1.0, 3.0]))
    np.testing.assert_array_equal(gradient.asnumpy(), [2, 6])
