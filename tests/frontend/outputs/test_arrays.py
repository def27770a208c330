"""Arrays that enter and leave a compiled function share memory as they do in plain Python."""

import numpy as np
import pytest
from frontend.agreement import check_call, check_program

import ad_compiler as ad


def test_a_returned_view_is_a_view():
    def function(a, k):
        fresh = a * 2
        return a[1:, ::2].T, a.reshape(-1)[k:], fresh, fresh[k]

    fast = ad.compile(function, backend="python")
    for rows, k in ((3, 1), (20, 2), (21, 0)):
        a = np.arange(rows * 4.0).reshape(rows, 4)
        check_call(fast, function, a, k)
        part, tail, fresh, row = fast(a, k)
        assert np.shares_memory(part, a) and np.shares_memory(tail, a)
        assert np.shares_memory(fresh, row)


def writes_through_ravel(a):
    a.ravel()[1] = -1.0
    return a.sum()


def reads_a_ravel_after_a_write(a):
    flat = a.reshape(-1)
    a[0] = -1.0
    return flat.sum()


@pytest.mark.parametrize("function", [writes_through_ravel, reads_a_ravel_after_a_write])
def test_reshaping_an_argument_that_is_written_needs_it_contiguous(function):
    fast, a = ad.compile(function, backend="python"), np.arange(6.0).reshape(2, 3)
    check_call(fast, function, a)
    with pytest.raises(ad.CompileError, match="contiguous"):
        fast(np.asfortranarray(a))


VIEWS = ["a.T", "a[:, 1:]", "a[::2]", "a[:, :1]", "a[:, 1]", "(a * 2)[1:, ::-1]", "a[1:2, 1:]"]


@pytest.mark.parametrize("reshape", ["ravel()", "reshape(-1)", "reshape(1, -1)"])
@pytest.mark.parametrize("view", VIEWS)
def test_a_reshape_of_a_known_layout_copies_where_numpy_does(view, reshape, load):
    body = (
        f"view = {view}; flat = view.{reshape}; flat += 100; view *= 2; return flat * 1, view * 1"
    )
    function = load(f"def f(a):\n    {body}")["f"]
    fast = ad.compile(function, backend="python")
    for shape in [(3, 4), (5, 3), (6, 5)]:
        check_call(fast, function, np.arange(1.0 * np.prod(shape)).reshape(shape))


def a_reshape_beside_a_view_with_gaps(a):
    (a.ravel() if a[0, 0] > 0 else a.ravel()[::-1])[:2] *= a[1, 1]
    return (a * np.arange(3)).sum()


def a_vector_with_gaps_as_a_matrix(a):
    for rows in range(1, 3):
        a.ravel()[::-1][:4].reshape(rows, -1)[0] *= a[0, 0]
    (a[0, ::2] if a[0, 0] > 0 else a[:, 1]).reshape(2, 1, 1)[1] *= a[1, 2]
    return (a * np.arange(3)).sum()


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_writes_through_reshapes_that_are_views_on_every_path(backend):
    def function(x):
        a = x.reshape(2, 3) * 1
        return a_reshape_beside_a_view_with_gaps(a) + a_vector_with_gaps_as_a_matrix(a)

    check_program(function, [np.linspace(0.5, 2, 6), np.linspace(-1.1, 2, 6)], backend)


def test_a_layout_that_was_relied_on_is_guarded():
    def function(a):
        a.T.ravel()[0] = -1.0

    fast, a = ad.compile(function, backend="python"), np.arange(6.0).reshape(2, 3)
    check_call(fast, function, a)
    with pytest.raises(ad.CompileError, match="contiguous"):
        fast(np.asfortranarray(a))


MADE_FROM = [
    "a + 1",
    "np.zeros_like(a)",
    "np.array(a)",
    "a.astype(float)",
    "np.roll(a, 1, 0)",
    "(a if a[0, 0] else -a) * 2",
]


@pytest.mark.parametrize("made", [*MADE_FROM, "a.copy()", "np.zeros(a.shape)", "a @ np.eye(3)"])
def test_a_new_array_may_take_its_order_from_another(made, load):
    text = f"def f(a):\n    b = {made}; b.reshape(-1)[1] = -1.0; return b\n"
    module = load(f"import numpy as np\n{text}def g(a):\n    return f(a.T)")
    a, transposed = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2)
    f, g = (ad.compile(module[name], backend="python") for name in "fg")
    check_call(f, module["f"], a)
    assert np.array_equal(f(np.repeat(a, 2, 1)[:, ::2]), module["f"](a))
    for fast, plain, x in [(f, module["f"], transposed.T), (g, module["g"], transposed)]:
        if made in MADE_FROM:
            with pytest.raises(ad.CompileError, match="may or may not have copied"):
                fast(x)
        else:
            assert np.array_equal(fast(x), plain(x))


def test_reshaping_a_strided_argument_that_is_only_read():
    def function(a):
        flat = a.ravel().copy()
        flat[0] = -1.0
        return flat

    check_call(ad.compile(function, backend="python"), function, np.arange(6.0).reshape(2, 3).T)


def test_a_size_of_zero_under_a_modulo_that_is_not_reached():
    def function(a, k):
        return a[k % len(a)] if a.sum() > 0 else -1.0

    fast = ad.compile(function, backend="python")
    for size in (3, 0, 4):
        check_call(fast, function, np.ones(size), 5)


def test_a_loop_that_is_empty_for_this_size():
    def function(a):
        for k in range(len(a), 0):
            a += a[k % len(a)]

    fast = ad.compile(function, backend="python")
    for size in (3, 1, 0):
        check_call(fast, function, np.ones(size))
