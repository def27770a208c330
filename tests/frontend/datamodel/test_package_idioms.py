"""Ways of keeping books that public packages have."""

import itertools
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
import scipy.sparse
from frontend.agreement import check_call, check_program
from scipy.sparse import csgraph

import ad_compiler as ad
from ad_compiler.primitives import memory

POINTS = [np.array([3.0, 2.0]), np.array([0.7, 5.0])]
ROWS = [[k, 0.5 * k] if k % 2 else [k, 1.5, 2.5] for k in range(8)]
DEGREES = {"a": 1, "b": 2, "c": 2}


def on_python(function):
    return ad.compile(function, backend="python")


class Degrees:
    def __iter__(self):
        yield from DEGREES.values()


@pytest.mark.parametrize(
    "source",
    [
        lambda: DEGREES.values(),
        lambda: DEGREES.keys(),
        lambda: DEGREES.items(),
        lambda: DEGREES,
        lambda: (n % 2 for n in DEGREES.values()),
        lambda: map(abs, [1, -1, 2]),
        lambda: deque([1, 1, 2]),
        lambda: Degrees(),
        lambda: "abca",
        lambda: np.array([4, 4, 1]),
    ],
)
def test_a_counter_takes_any_iterable(source):
    check_call(on_python(f := lambda: list(Counter(source()).items())), f)


def test_a_pure_function_takes_views_and_iterators():
    def f():
        keys = bytes(DEGREES.values()), bytes(n + 1 for n in DEGREES.values())
        return keys, list(itertools.combinations(DEGREES.keys(), 2))

    check_call(on_python(f), f)


def test_a_dict_view_that_is_counted_follows_its_dict():
    degrees = dict(DEGREES)
    compiled = on_python(lambda: Counter(degrees.values())[2])
    assert compiled() == 2
    degrees["a"] = 2
    assert compiled() == 3


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


def test_a_union_of_dicts_has_the_class_that_python_gives_it():
    def f():
        own, ordered, default = Doubling(a=1), OrderedDict(b=2), defaultdict(int)
        unions = own | {}, {} | own, own | ordered, {} | ordered, ordered | own, {} | default
        return [type(each).__name__ for each in unions]

    check_call(on_python(f), f)


def test_a_fixed_graph_is_searched_while_compiling():
    def f(x):
        graph = scipy.sparse.csr_matrix((np.zeros(3), ([0, 1, 1], [1, 2, 2])), shape=(4, 4))
        lengths, before = csgraph.shortest_path(graph, unweighted=True, return_predecessors=True)
        return x[0] * lengths[0, 2] + x[1] * {0: 5.0, 1: 7.0}[before[0, 2]]

    check_program(f, POINTS)


def test_a_graph_from_outside_is_searched_again_when_it_changes():
    graph = scipy.sparse.csr_array(np.array([[0, 1.0, 5.0], [0, 0, 1.0], [0, 0, 0]]))
    compiled = on_python(lambda x: x * csgraph.dijkstra(graph)[0, 2])
    assert compiled(1.0) == 2.0
    graph.data[0] = 9.0
    assert compiled(1.0) == 5.0


def test_a_graph_with_run_time_weights_is_refused():
    def f(x):
        return csgraph.dijkstra(scipy.sparse.csr_array((x, ([0, 1], [1, 2])), shape=(3, 3)))[0, 2]

    with pytest.raises(ad.CompileError, match="dijkstra` cannot be compiled"):
        on_python(f)(POINTS[0])


def square(*, side):
    return side * side


def test_a_key_may_first_be_set_in_a_loop_that_may_not_run():
    def f(y):
        z, named, todo = np.ones(2), {}, y > 1
        while todo.any():
            named["side"] = z[todo]
            error = y[todo] - square(**named)
            z[todo] += error / (2 * z[todo])
            todo[todo] = abs(error) > 1e-12
        return np.sum(z)

    check_program(f, [*POINTS, np.array([0.5, 0.2])])


def test_a_key_that_a_loop_may_set_shows_through_another_name():
    def aliased(x):
        named = {}
        other = named
        for _ in range(int(x[0])):
            named["side"] = x[1]
        return x[1] * len(other)

    def read_later(x):
        named = {}
        for _ in range(int(x[0])):
            named["side"] = x[1]
        return named.get("side", x[0])

    for function in aliased, read_later:
        check_program(function, [np.array([3.5, 2.0]), np.array([0.7, 5.0])])


def test_the_refusal_that_stops_every_call_is_the_one_named():
    def f(x):
        if x > 5:
            print(f"{x} is large".split())
        return x * len(input())

    with pytest.raises(ad.CompileError, match="`input`"):
        on_python(f)(1.0)


def test_a_float_as_the_key_of_a_cache_is_refused_with_a_way_out():
    for key in (lambda x: hash(frozenset([x])), lambda x: hash((x, 1))):
        with pytest.raises(ad.CompileError, match="turn the cache off"):
            on_python(key)(0.5)


class OnlySets:
    def __set__(self, owner, value):
        owner.__dict__["size"] = 2 * value


class OnlyGetsAndDeletes:
    def __get__(self, owner, cls):
        return 7.0

    def __delete__(self, owner):
        raise AttributeError


class Graph:
    size, weight = OnlySets(), OnlyGetsAndDeletes()

    def __init__(self, size):
        self.size = size
        self.__dict__["weight"] = size


def test_a_descriptor_comes_first_only_if_it_gets_and_also_sets_or_deletes():
    outside = Graph(4.0)
    check_program(lambda x: Graph(x[0]).size * outside.size + outside.weight * x[1], POINTS)


def nominal(f, band):
    if band == 2:
        return round(f, 2 - int(np.log10(f)))
    return 2.0 * nominal(f / 2.0, band) if f > 1000.0 else f


def test_a_recursion_that_needs_constants_gets_them_under_vectorize():
    check_program(lambda x: x @ np.vectorize(nominal)(np.array([123.456, 4100.0]), 3), POINTS)


def test_a_constant_table_is_laid_out_once_and_again_after_a_change():
    def f(x, changes):
        rows = list(ROWS)
        k = int(x[0])
        total = rows[k][1] + rows[k + 1][1]
        if changes:
            rows[3] = [3, 9.0]
        return x[1] * (total + rows[k][1])

    def appended(changes):
        body = on_python(f).job((POINTS[0], changes), {})[1].body
        return sum(node.op is memory.append for node in body.walk())

    for changes in False, True:
        check_call(on_python(f), f, POINTS[0], changes)
    assert 0 < 2 * appended(False) == appended(True)
