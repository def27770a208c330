"""Refusals and errors name the user's line and the cause, and refusals the remedy."""

import array
import collections
import contextlib
import inspect
import os

import numpy as np
import pytest
import scipy.sparse

import ad_compiler as ad

X = np.array([0.5, -1.5, 2.0])
OUTSIDE = {}
BUFFER = array.array("d", [1.0])
SPARSE = scipy.sparse.eye(3)
REFUSED, RAISING = {}, {}


def refused(cause):
    return lambda function: REFUSED.setdefault(function, cause) and function


def raising(function):
    RAISING[function] = None
    return function


@refused("class definition")
def defines_a_class(x):
    class Local:  # here
        pass


@refused("`numpy.packbits` cannot be compiled")
def unknown_call(x):
    return np.packbits(x > 0)  # here


@refused("getpid` cannot be compiled")
def asks_the_system(x):
    return x * os.getpid()  # here


@refused("complex")
def complex_numbers(x):
    return np.searchsorted(x * 1j, 1)  # here


@refused("source of `<lambda>` cannot be found")
def missing_source(x):
    return WITHOUT_SOURCE(x)  # here


ASYNCHRONOUS = contextlib.AsyncExitStack()
WITHOUT_SOURCE = eval("lambda x: lambda: x")


@refused("`async def`")
def calls_a_coroutine(x):
    return _coroutine(x)  # here


async def _coroutine(x):
    return x


@refused("cannot be resumed")
def resumes_a_generator(x):
    values = (v for v in x if v > 0)
    next(values)
    return next(values)  # here


@refused("value of a `yield`")
def receives_from_a_yield(x):
    def generator():
        x[0] = yield  # here

    return list(generator())


@refused("key that is known only at run time")
def makes_keys_from_data(x):
    OUTSIDE[int(x[0])] = 1  # here


@refused("which keys this dict has")
def adds_a_key_in_a_branch(x):
    if x[0] > 0:  # here
        OUTSIDE["a"] = 1


@refused("order that Python has them in")
def goes_through_a_set_made_of_data(x):
    levels = {int(v) for v in x}
    return list(levels)  # here


@refused("an operator on it")
def compares_dicts_made_of_data(x):
    return {int(v): v for v in x} == {}  # here


@refused("order of this dict's keys")
def reorders_a_dict_in_a_branch(x):
    options = {"a": 1, "b": 2}
    if x[0] > 0:  # here
        options["a"] = options.pop("a")
    return options


@refused("needed at compile time")
def takes_an_axis_from_data(x):
    return x.sum(axis=int(x[0]))  # here


@refused("fixed number of items")
def unpacks_a_run_time_number_of_items(x):
    return max(*(v for v in x if v > 0))  # here


@refused("change with every iteration")
def nests_without_end(x):
    while x.sum() < 100:  # here
        x = x[None] + 1
    return x


@refused("cannot catch the IndexError")
def catches_an_error_in_a_loop(x):
    try:
        while x[0] < 9:
            x = x + x[int(x[2] * 5)]  # here
    except IndexError:
        return 0.0


@refused("`with` cannot be compiled")
def enters_an_asynchronous_stack(x):
    with ASYNCHRONOUS:  # here
        return x


@refused("cannot look into this array")
def reads_an_unguarded_collection(x):
    return x * len(BUFFER)  # here


@refused("`offsets` of this dia_matrix cannot be compiled")
def reads_what_a_model_lacks(x):
    return x * SPARSE.offsets  # here


@refused("cannot return a function")
def returns_a_closure(x):
    return lambda: x  # here


@refused("`is` cannot compare")
def compares_arrays_by_identity(x):
    y = x if x[0] > 0 else -x
    return y is x  # here


@refused("`is` cannot compare")
def compares_tuples_by_identity(x):
    pair = x[0], x[1]
    chosen = pair if x[0] > 0 else (x[1], x[0])
    return chosen is pair  # here


@refused("`is` cannot compare")
def looks_for_nan_by_identity(x):
    value = np.nan if x[0] > 0 else x[1]
    return value is np.nan  # here


@refused("which other names refer|are changed")
def changes_objects_in_a_list_of_run_time_length(x):
    bodies = [{"mass": v} for v in x if v > 0]  # here
    bodies[0]["mass"] = 0.0
    return bodies[0]["mass"]


@refused("may or may not have copied")
def writes_to_a_raveled_vector_of_unknown_layout(x):
    (x[::2] if x[0] > 0 else x[:2]).ravel()[0] = 1.0  # here
    return x


@refused("changes its argument")
def calls_the_library_for_its_effect(x):
    counts = collections.Counter("aab")
    counts.update("b")  # here
    return x * counts["b"]


class Ticks:
    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


@refused("by calling `__next__`")
def loops_over_its_own_iterator(x):
    for _ in Ticks():  # here
        x = x * 2


@raising
def counts_to_a_fraction(x):
    count = 2 ** int(x[1])
    return x[:count]  # here


@raising
def wrong_shapes(x):
    return x + np.ones(4)  # here


@raising
def wrong_dtype(x):
    counts = np.zeros(3, int)
    counts += x  # here


@raising
def float_as_an_index(x):
    return [1, 2][x[0]]  # here


@raising
def index_from_data(x):
    return x[int(x[2] * 5)]  # here


@raising
def list_index_from_data(x):
    return [v for v in x if v > 0][2]  # here


@raising
def pops_too_often(x):
    stack = [v for v in x if v > 0]
    for _ in x:
        stack.pop()  # here


@raising
def unbound_on_this_path(x):
    if x[0] < 0:
        y = 1.0
    return y  # here


@raising
def none_on_this_path(x):
    y = x if x[0] < 0 else None
    return y + 1  # here


@raising
def undefined_name(x):
    return x * missing  # here  # noqa: F821


@raising
def missing_key(x):
    return {"a": x}["b"]  # here


@raising
def missing_attribute(x):
    return x.length  # here


@raising
def too_many_arguments(x):
    return (lambda a: a)(x, x)  # here


@raising
def too_few_to_unpack(x):
    _a, _b = x  # here


@raising
def empty_maximum(x):
    return max(v for v in x if v > 9)  # here


@raising
def integer_division_by_zero(x):
    return 1 // int(x[0])  # here


@raising
def failed_assertion(x):
    assert x[1] > 0  # here


class Diverged(Exception):
    pass


@raising
def own_exception(x):
    for k, v in enumerate(x):
        if v < 0:
            raise Diverged(f"step {k} gave {v:.2f} {{}}")  # here


def assert_names_the_line(error, function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(k for k, text in enumerate(lines) if "# here" in text)
    assert f'{__file__}", line {line},' in str(error)
    assert len(str(error).splitlines()) <= 7


@pytest.mark.parametrize("function", REFUSED, ids=lambda function: function.__name__)
def test_refusal(function):
    with pytest.raises(ad.CompileError, match=REFUSED[function]) as caught:
        ad.compile(function, backend="python")(X.copy())
    assert_names_the_line(caught.value, function)
    assert caught.value.remedy or "\n" in caught.value.cause  # one found at run time ends with it


@pytest.mark.parametrize("function", RAISING, ids=lambda function: function.__name__)
def test_error_is_pythons(function):
    with pytest.raises(Exception) as expected:
        function(X.copy())
    public = next(cls for cls in expected.type.__mro__ if "numpy" not in cls.__module__)
    with pytest.raises(public) as caught:
        ad.compile(function, backend="python")(X.copy())
    assert_names_the_line(caught.value, function)


def test_a_message_has_its_values_and_the_chain_of_calls():
    def caller(x):
        return own_exception(x * 2)

    with pytest.raises(Diverged, match=r"step 1 gave -3\.00 \{\}") as caught:
        ad.compile(caller, backend="python")(X)
    assert "return own_exception(x * 2)" in str(caught.value)


def test_print_shows_what_python_shows(capsys):
    def function(x):
        for k, v in enumerate(x):
            label = "up" if v > 0 else None
            print(f"{k:>3} {v:+.3f} {label}", x[:k], [k, v], "%5.1f%% %d" % (v, v), sep="|")  # noqa: UP031
        print("{} {name!r}".format(x.shape, name="x"), {"sum": float(x.sum())}, end="!\n")

    function(X)
    expected = capsys.readouterr().out
    ad.compile(function, backend="python")(X)
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_dead_operation_raises_though_another_on_its_line_is_kept(backend):
    def first(y):
        return (np.cumsum(y), y[y > 1].max())[0]

    compiled = ad.compile(first, backend=backend)
    assert compiled(np.array([2.0, 1.0])).tolist() == [2, 3]
    with pytest.raises(ValueError, match="zero-size array"):
        compiled(np.zeros(2))
