"""Attributes given to Tensors, views of another dtype, Generators and the CTCLoss operator."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler import Tensor, mint, ops


def test_an_attribute_is_kept_and_changes_no_gradient(mode):
    def square(x):
        y = 2 * x
        had = hasattr(y, "never_given")
        y.requires_grad, y.factor = False, x.sum()
        return (y * y).sum() + y.factor + y.requires_grad + had

    x = Tensor([1.0, 2.0])
    assert mode(square)(x) == 23
    assert ad.grad(square)(x).tolist() == [9, 17]


def test_compiled_code_reads_the_attributes_of_a_tensor_from_outside():
    scaled = ad.compile(lambda x: x * getattr(x, "gain", 1))
    plain, marked = Tensor(2.0), Tensor(2.0)
    assert scaled(plain) == 2
    marked.gain = 3
    assert [scaled(marked), scaled(plain), scaled(copy.deepcopy(marked))] == [6, 2, 6]
    marked.gain = 5
    assert scaled(marked) == 10


def on_one_path(x):
    y = x + 1
    if x > 0:
        y.one_path = 2
    return getattr(y, "one_path", 1)


def by_another_name(x):
    y = x + 1
    y.two_names = 1
    z = y if x > 0 else x * 2
    z.two_names = 2
    return y.two_names


def round_a_loop(x):
    y, total = x + 1, 0
    for _ in range(int(x)):
        total += getattr(y, "looped", 0)
        y.looped = 1
    return total


def on_the_callers(x):
    x.callers = 1


@pytest.mark.parametrize("function", [on_one_path, by_another_name, round_a_loop, on_the_callers])
def test_an_attribute_that_could_be_misread_is_refused(function):
    with pytest.raises(ad.CompileError, match=r"the attribute `\w+` of this Tensor"):
        ad.compile(function)(Tensor(3.0))


def test_an_absent_attribute_is_not_assumed_to_stay_absent():
    gradient, x = ad.grad(lambda x: x * getattr(x, "given_later", 1.0)), Tensor(1.0)
    assert gradient(x) == 1
    x.given_later = 2.0
    with pytest.raises(ad.CompileError, match="given_later"):
        gradient(x)


@pytest.mark.parametrize("name", ["data", "shape", "T", "sum", "_requires_grad"])
def test_a_tensors_own_members_cannot_be_hidden(name):
    with pytest.raises(AttributeError, match=name):
        setattr(Tensor(1.0), name, 2)


def test_a_view_of_another_dtype_keeps_every_bit(mode):
    @mode
    def views(x, bits):
        packed = bits.view(ad.float32).view(dtype=ad.int32)
        return x.view(ad.int32), x.view(ad.int16), x[0].view(ad.int32), packed, x.view(2, 1)

    results = [each.tolist() for each in views(Tensor([1.0, 2.0]), Tensor([-2, -1], ad.int32))]
    one = 1065353216
    assert results == [[one, 2**30], [0, 16256, 0, 16384], one, [-2, -1], [[1], [2]]]
    with pytest.raises(ValueError, match="whole number of float64"):
        mode(lambda x: x.view(ad.float64))(ops.ones(3))


def test_no_gradient_passes_a_view_of_another_dtype():
    with pytest.raises(ad.CompileError):
        ad.grad(lambda x: x.view(ad.float16).sum())(ops.ones(2))


def draws(generator):
    x = ops.ones(4)
    return [
        mint.rand(4, generator=generator),
        mint.randn_like(x, generator=generator),
        mint.randint(99, (4,), generator=generator),
        mint.randint_like(x, 99, generator=generator),
        mint.randperm(9, generator=generator),
        mint.normal(0.0, 1.0, (4,), generator=generator),
        mint.multinomial(x, 4, generator=generator),
        mint.bernoulli(x / 2, generator=generator),
        x.copy().normal_(generator=generator),
        x.copy().uniform_(generator=generator),
        x.copy().exponential_(generator=generator),
        x.copy().bernoulli_(generator=generator),
    ]


def test_a_generator_has_a_sequence_of_its_own(mode):
    def listed(tensors):
        return [each.tolist() for each in tensors]

    draw, untouched = mode(draws), ad.get_rng_state()
    first, second, other = (ad.Generator().manual_seed(seed) for seed in (3, 3, 4))
    state, expected = first.get_state(), listed(draws(second))
    assert listed(draw(first)) == expected
    assert listed(draw(other)) != expected
    assert listed(draw(first)) == listed(draws(second)) != expected
    other.set_state(state)
    assert (other.initial_seed(), listed(draw(other))) == (3, expected)
    assert ad.get_rng_state() == untouched


def test_compiled_code_seeds_a_generator_on_each_call():
    generator = ad.Generator()
    draw = ad.compile(lambda seed: mint.rand(3, generator=generator.manual_seed(seed)))
    for seed in (1, 1, 2, 3):
        expected = mint.rand(3, generator=ad.Generator().manual_seed(seed))
        assert (draw(seed).tolist(), generator.initial_seed()) == (expected.tolist(), seed)
    with pytest.raises(ad.CompileError, match="cannot make a Generator"):
        ad.compile(lambda: mint.rand(3, generator=ad.Generator()))()
    with pytest.raises(TypeError, match="not int"):
        mint.rand(3, generator=1)


LOGITS = Tensor(np.random.default_rng(0).normal(size=(4, 2, 3)), ad.float32)
PLACES = Tensor([[0, 0], [0, 1], [1, 0]])


# The losses are MindSpore's, except that its CPU kernel fails for a sample that it should ignore.
@pytest.mark.parametrize(
    ("options", "labels", "steps", "expected"),
    [
        ({}, [0, 0, 1], [4, 3], [3.4468679, 1.3397574]),
        ({}, [0, 2, 1], [4, 3], [3.2751122, 1.3397574]),
        ({}, [0, 0, 1], [2, 3], [np.inf, 1.3397574]),
        ({"preprocess_collapse_repeated": True}, [0, 0, 1], [4, 3], [3.2751122, 1.3397574]),
        ({"ctc_merge_repeated": False}, [0, 0, 1], [4, 3], [3.4662499, 1.7165635]),
        ({"ignore_longer_outputs_than_inputs": True}, [0, 0, 1], [1, 3], [0, 1.3397574]),
    ],
)
def test_the_ctc_operator_gives_losses_and_their_gradient(options, labels, steps, expected):
    def losses(x):
        return ops.CTCLoss(**options)(x, PLACES, Tensor(labels), Tensor(steps))

    values, gradient = losses(LOGITS)
    assert_allclose(values, expected, rtol=1e-5)
    (compiled, again), derived = ad.value_and_grad(losses, has_aux=True)(LOGITS)
    assert_allclose(compiled, expected, rtol=1e-5)
    assert_allclose(gradient, derived, atol=1e-5)
    assert_allclose(again, derived, atol=1e-5)


def test_the_ctc_operator_checks_its_labels():
    for labels, steps, message in ([0, 1, 1], [1, 3], "more labels"), ([2, 1, 1], [4, 3], "blank"):
        with pytest.raises(ValueError, match=message):
            ops.CTCLoss()(LOGITS, PLACES, Tensor(labels), Tensor(steps))
