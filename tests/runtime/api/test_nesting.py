"""Transforms of transforms, through loops and writes, against finite differences."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn

pytestmark = pytest.mark.usefixtures("python_backend")

X = np.array([0.3, -0.7, 1.1])
V = np.array([0.5, 1.0, -2.0])


def differences(f, x, step=1e-5):
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.stack([(f(x + move) - f(x - move)) / (2 * step) for move in moves], -1)


def relax(x):
    """A `while` whose trip count depends on the data, with element writes and a branch."""
    y = x.copy()
    while np.sum(y * y) > 0.5:
        for i in range(len(y)):
            y[i] = 0.6 * np.sin(y[i]) + 0.1 * y[i - 1] * x[i] if y[i] > 0 else 0.5 * y[i]
    return y * x


# Each takes a function from vectors to vectors to another, and says what that should equal.
TRANSFORMS = {
    "grad": (ad.grad, lambda f, x: differences(f, x).sum(0)),
    "vjp": (lambda f: lambda x: ad.vjp(f, x)[1](x)[0], lambda f, x: x @ differences(f, x)),
    "jvp": (lambda f: lambda x: ad.jvp(f, x, x)[1], lambda f, x: differences(f, x) @ x),
    "jacrev": (lambda f: lambda x: ad.jacrev(f)(x) @ V, lambda f, x: differences(f, x) @ V),
    "jacfwd": (lambda f: lambda x: V @ ad.jacfwd(f)(x), lambda f, x: V @ differences(f, x)),
    "vmap": (
        lambda f: lambda x: ad.vmap(f)(np.stack([x, 2 * x])).sum(0),
        lambda f, x: f(x) + f(2 * x),
    ),
    "recompute": (lambda f: lambda x: ad.recompute(f, x), lambda f, x: f(x)),
}


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(TRANSFORMS, repeat=2)))
def test_any_two_nest(outer, inner):
    first = TRANSFORMS[inner][0](relax)
    transform, expected = TRANSFORMS[outer]
    assert_allclose(transform(first)(X), expected(first, X), atol=1e-7)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_is_right_from_python_and_in_compiled_code(name):
    transform, expected = TRANSFORMS[name]
    for function in (transform(relax), ad.compile(transform(relax))):
        assert_allclose(function(X), expected(relax, X), atol=1e-8)


def energy(x):
    return np.sum(relax(x) ** 2)


def test_the_hessian_through_a_data_dependent_while(backend):
    hessian = ad.hessian(energy)
    for x in (X, 3 * X):
        expected = differences(lambda x: differences(energy, x, 1e-4), x, 1e-4)
        assert_allclose(hessian(x), expected, atol=1e-6)


def test_reverse_over_reverse_in_a_mapped_loop(backend):
    rows = np.stack([X, 2 * X, -X])
    found = ad.vmap(ad.jacrev(ad.grad(energy)))(rows)
    expected = [differences(lambda x: differences(energy, x, 1e-4), x, 1e-4) for x in rows]
    assert_allclose(found, expected, atol=1e-6)


def test_the_gradient_alone_of_a_mapped_loop(native_backend):
    mapped = TRANSFORMS["vmap"][0](relax)
    assert_allclose(ad.grad(mapped)(X), differences(mapped, X).sum(0), atol=1e-8)


def test_fourth_derivative_of_a_recursion():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    assert ad.grad(ad.grad(ad.grad(ad.grad(power))))(2.0, 6) == 360 * 4


def test_inner_and_outer_perturbations_stay_apart():
    assert ad.grad(lambda x: x * ad.grad(lambda y: x + y)(x))(2.0) == 1
    assert ad.jvp(lambda x: x * ad.jvp(lambda y: x * y, x, 1.0)[1], 2.0, 1.0) == (4, 4)


def test_a_pullback_is_called_in_a_loop_of_compiled_code():
    @ad.compile
    def power_iteration(x, n):
        v, pullback = ad.vjp(relax, x)
        for _ in range(n):
            (v,) = pullback(v)
        return v

    matrix = np.linalg.matrix_power(differences(relax, X), 3)
    assert_allclose(power_iteration(X, 3), relax(X) @ matrix, atol=1e-8)


@pytest.mark.parametrize("jacobian", [ad.jacrev, ad.jacfwd])
def test_a_jacobian_has_the_output_axes_first(jacobian):
    a, b = np.arange(6.0).reshape(2, 3), np.linspace(1, 2, 60).reshape(3, 20)
    (da, db), (zero, doubled) = jacobian(lambda a, b: (a @ b, 2 * b[0, 0]), (0, 1))(a, b)
    assert_allclose(da, np.einsum("ik,lj->ijkl", np.eye(2), b))
    assert_allclose(db, np.einsum("ik,jl->ijkl", a, np.eye(20)))
    assert zero.shape == (2, 3) and not zero.any() and doubled[0, 0] == doubled.sum() == 2


def test_jacfwd_makes_an_update_once(backend):
    count = Parameter(np.float32(1))

    def counted(x):
        count[...] = count + 1
        return x * count

    assert ad.jacfwd(counted)(Tensor([1.0, 2.0])).tolist() == [[2, 0], [0, 2]]
    assert count.item() == 2


def test_all_columns_of_jacfwd_see_the_random_numbers_of_one_call():
    layer, x = nn.Dropout(p=0.5).set_train(), Tensor(np.ones(16, np.float32))
    jacobian, mask = ad.jacfwd(lambda x: (y := layer(x), y), has_aux=True)(x)
    assert_allclose(jacobian, np.diag(mask))


def test_jacfwd_refuses_to_repeat_a_change_to_an_object():
    class Calls:
        count = 0.0

    calls = Calls()

    def noted(x):
        calls.count += 1
        return x * calls.count

    with pytest.raises(ad.CompileError, match="Use `jacrev`"):
        ad.jacfwd(noted)(X)


@pytest.mark.parametrize("jacobian", [ad.jacrev, ad.jacfwd])
def test_a_jacobian_is_that_of_one_call(jacobian, capsys):
    def overwrite(a, b):
        print("called")
        b[0] = 5.0
        return a * a

    x = X.copy()
    assert_allclose(jacobian(overwrite)(x, x), np.diag([0, *(2 * X[1:])]))
    assert capsys.readouterr().out == "called\n"


@pytest.mark.parametrize("jacobian", [ad.jacrev, ad.jacfwd])
def test_an_array_that_is_passed_twice_gets_a_partial_derivative(jacobian):
    assert_allclose(jacobian(lambda a, b: a * b * b)(X, X), np.diag(X * X))
    assert_allclose(ad.hessian(lambda a, b: np.sum(a * a * b))(X, X), np.diag(2 * X))


def through_first(x, rest):
    x[1] *= x[0]
    return x * rest.sum()


def through_second(x, rest):
    rest[0] *= rest[1]
    return x * x


@pytest.mark.parametrize("write", [through_first, through_second])
@pytest.mark.parametrize(
    "passing",
    [
        lambda f, x, view: ad.jacfwd(f)(x, view),
        lambda f, x, view: ad.jacfwd(f)(x, rest=view),
        lambda f, x, view: ad.jacfwd(lambda x, views: f(x, views[0]))(x, [view]),
        lambda f, x, view: ad.jacfwd(lambda x: f(x, view))(x),
    ],
)
def test_jacfwd_sees_a_write_through_a_view_of_its_argument(write, passing):
    def plain(x):
        x = x.copy()
        return write(x, x[1:])

    x, written = X.copy(), X.copy()
    write(written, written[1:])
    assert_allclose(ad.compile(lambda x: passing(write, x, x[1:]))(x), differences(plain, X), 1e-6)
    assert_allclose(x, written)


def test_a_jacobian_of_writes_is_differentiated(backend):
    def trace(x):
        x = x.copy()
        return np.trace(ad.jacfwd(through_first)(x, x[1:])) * x

    assert_allclose(ad.jacrev(trace)(X), differences(ad.compile(trace), X), 1e-6, 1e-9)


def test_jacobians_without_rows_or_columns(backend):
    @ad.compile
    def shapes(x):
        return ad.jacrev(lambda x: x[x > 1] ** 2)(x), ad.jacfwd(np.sum)(x[x > 1])

    assert [each.tolist() for each in shapes(X)] == [[[0, 0, 2.2]], [1]]
    assert [each.shape for each in shapes(0 * X)] == [(0, 3), (0,)]


def test_a_pullback_cannot_leave_compiled_code():
    with pytest.raises(ad.CompileError):
        ad.compile(lambda x: ad.vjp(np.sin, x))(X)[1](X)


A = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a: ad.vmap(np.sum, 1)(a), A.sum((0, 2))),
        (lambda a: ad.vmap(lambda x: x.T, -1, 1)(a), A.transpose(1, 2, 0)),
        (lambda a: ad.vmap(np.dot, [0, None])(a, a[0, 0]), A @ A[0, 0]),
        (lambda a: ad.vmap(ad.vmap(np.max), 2, -1)(a), A.max(1)),
        (lambda a: ad.vmap(lambda x, n: x[:n], (0, None))(a, 2), A[:, :2]),
        (lambda a: ad.vmap(lambda x, k: x * k)(a, k=2.0), 2 * A),
        (lambda a: ad.vmap(lambda x: 1.5)(a), [1.5, 1.5]),
        (lambda a: ad.vmap(lambda x, y: (x, y), (0, None), (0, None))(a, a)[1], A),
        (
            lambda a: ad.vmap(lambda d: d["x"] + d["y"], ({"x": 0, "y": None},))({"x": a, "y": 1}),
            A + 1,
        ),
        (lambda a: ad.vmap(lambda x: x if x[0, 0] > 0 else -x)(a), [-A[0], A[1]]),
        (lambda a: ad.vmap(lambda x, i: x[i])(a, np.array([2, 0])), A[[0, 1], [2, 0]]),
        (lambda a: ad.vmap(np.sin)(a[:1]), np.sin(A[:1])),
        (lambda a: ad.vmap(lambda x: x * np.nan, 0, None)(a), A[0] * np.nan),
    ],
)
def test_vmap_axes(call, expected):
    assert_allclose(call(A), expected, strict=True)
    assert_allclose(ad.compile(call)(A), expected, strict=True)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: ad.vmap(np.add)(A, A[0]), ValueError, "sizes 2 and 3"),
        (lambda: ad.vmap(np.add)(A, 1.0), ValueError, "None in `in_axes`"),
        (lambda: ad.vmap(np.add, None)(A, A), ValueError, "at least one"),
        (lambda: ad.vmap(np.add, (0, 0, 0))(A, A), ValueError, "do not match"),
        (lambda: ad.vmap(np.sin)(A[:0]), ValueError, "no rows"),
        (lambda: ad.vmap(lambda x: x[x > 3])(A), ValueError, "shape"),
        (lambda: ad.vmap(np.sin, 0.5), TypeError, "integer"),
        (lambda: ad.vmap(np.sin, 0, None)(A), ValueError, "not the same for every row"),
    ],
)
def test_vmap_refuses(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_gradients_for_each_example():
    net, x = nn.Dense(3, 1), np.arange(12, dtype=np.float32).reshape(4, 3)
    weight, bias = ad.vmap(ad.grad(net, None, net.trainable_params()))(Tensor(x))
    assert_allclose(weight, x[:, None])
    assert_allclose(bias, np.ones((4, 1)))


def test_a_physics_informed_network_trains_in_one_compiled_step(native_backend):
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "solve_oscillator.py")
    assert example["main"]() < 0.01
    assert ad.cache_info(example["step"]).signatures == 1


def test_an_argument_that_overlaps_a_written_one_is_refused_even_if_it_is_never_read():
    def overwriting(x, y):
        y[0] = 0
        return np.sum(x)

    def slope(x, y):
        return np.sum(ad.grad(overwriting, (0, 1))(x, y)[0])

    both, outer = np.arange(4.0), ad.value_and_grad(slope, (0, 1))
    assert outer(both[:3].copy(), both[1:].copy())[0] == 3
    with pytest.raises(ad.CompileError, match="overlap"):
        outer(both[:3], both[1:])


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_parameter_that_overlaps_a_written_argument_is_refused_even_if_it_is_never_read(backend):
    weight = Parameter(np.arange(4.0))

    def overwriting(y):
        y[0] = 0
        return weight.sum()

    def slope(y):
        return ad.grad(overwriting, None, [weight])(y)[0].sum()

    outer = ad.grad(ad.compile(lambda y: slope(y) * y[1], backend=backend))
    assert outer(np.ones(3))[1] == 4
    with pytest.raises(ad.CompileError, match="overlap"):
        outer(weight.asnumpy()[1:])


def test_a_recursion_may_swap_arrays_whose_sizes_differ():
    def descend(a, b, depth):
        if depth <= 0:
            return a[-1]
        if depth % 2:
            a, b = b, a
        return descend(a[::2], b, depth - 1)

    x = np.arange(1.0, 21)
    assert ad.compile(descend)(x, x * 2, 3) == descend(x, x * 2, 3) == 19
