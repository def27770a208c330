import functools
import itertools
import operator

import numba
import numpy as np


def _scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return factor * function(*args, **kwargs)

        return wrapper

    return decorate


@_scaled(3)
def _affine(v, /, slope=2.0, *rest, shift=0, **more):
    return slope * v + shift + sum(rest) + sum(more.values())


def arguments_of_every_kind(x):
    options = {"shift": x[3], "extra": x[4]}
    bound = functools.partial(_affine, x[0], shift=1)
    return _affine(x[0]) * _affine(*x[:3], **options) + bound(slope=x[1])


def decorates_inside(x):
    @_scaled(x[0])
    def square(v):
        return v * v

    return square(x[1]) + (square.__name__ == "square")


def closures_and_nonlocal(x):
    def counter():
        total = 0

        def add(v):
            nonlocal total
            total = total * 0.5 + v
            return total

        return add

    a, b = counter(), counter()
    for v in x:
        a(v) if v > 0 else b(v * v)
    return a(0) * b(1)


def late_binding(x):
    late = [lambda v: v * k for k in range(3)]  # noqa: B023
    early = [lambda v, k=k: v * k for k in range(3)]
    return sum(f(x[0]) for f in late) + sum(f(x[1]) for f in early)


def function_chosen_by_data(x):
    total = 0.0
    for k, v in enumerate(x):
        f = np.sin if v > 0 else (lambda u: u * u) if v > -1 else abs
        total += f(v) + (np.cos, np.tanh)[k % 2](v)
    return total


def _power(v, n):
    if n == 0:
        return 1
    half = _power(v, n // 2)
    return half * half * (v if n % 2 else 1)


def recursion_stopped_by_data(x):
    return _power(x[0], int(abs(x[1]) * 5) + 2)


def _even(v, depth):
    return v if abs(v) < 0.1 or depth > 8 else _odd(v * 0.5, depth + 1) + v * v


def _odd(v, depth):
    return -v if abs(v) < 0.1 else _even(np.sin(v), depth + 1) * 1.5


def mutual_recursion(x):
    return _even(x[0], 0) * _odd(x[1], 0)


def _fibonacci(n):
    return n if n < 2 else _fibonacci(n - 1) + _fibonacci(n - 2)


def recursion_on_constants(x):
    return _fibonacci(12) * x[0]


def _quicksort(a, low, high):
    if low < high:
        place = low
        for k in range(low, high):
            if a[k] < a[high]:
                a[k], a[place] = a[place], a[k]
                place += 1
        a[high], a[place] = a[place], a[high]
        _quicksort(a, low, place - 1)
        _quicksort(a, place + 1, high)


def recursion_that_writes(x):
    _quicksort(x, 0, len(x) - 1)
    return x @ np.arange(len(x)) ** 2


def recursion_that_writes_to_a_list(x):
    values = list(x)
    _quicksort(values, 0, len(values) - 1)
    return values[0] * values[-2]


def _pairwise_sum(v):
    if len(v) == 1:
        return v[0] ** 2
    return _pairwise_sum(v[: len(v) // 2]) * 0.5 + _pairwise_sum(v[len(v) // 2 :])


def recursion_on_slices(x):
    return _pairwise_sum(x)


def recursion_with_nonlocal_state(x):
    calls, leaves = 0, []

    def split(a, b):
        nonlocal calls
        calls += 1
        if b - a < 0.4:
            leaves.append(a * b)
            return
        split(a, (a + b) / 2)
        split((a + b) / 2, b)

    split(0.0, x[0] ** 2 + 1)
    return calls * sum(leaves)


def _halvings(v, found):
    if abs(v) > 0.1:
        found.append(v)
        _halvings(v / 2, found)
    return found


def recursion_that_appends_to_its_argument(x):
    found = [x[1]]
    _halvings(x[0], found)
    return sum(found) * len(found)


def backtracking(x):
    best, chosen = [-1.0], []

    def search(k, weight):
        if k == len(x):
            best[0] = max(best[0], sum(chosen))
            return
        search(k + 1, weight)
        if weight + abs(x[k]) < 2:
            chosen.append(x[k] ** 2)
            search(k + 1, weight + abs(x[k]))
            chosen.pop()

    search(0, 0.0)
    return best[0]


def memoised(x):
    known = {}

    def term(n):
        if n not in known:
            known[n] = x[0] if n < 2 else term(n - 1) * x[1] + term(n - 2)
        return known[n]

    return term(9)


def recursion_over_a_tree(x):
    def value(node):
        if not isinstance(node, tuple):
            return node
        combine, *children = node
        return functools.reduce(combine, map(value, children))

    deep = x[0]
    for k in (1, 2, 3, 4, 5, 0):
        deep = (operator.mul if k % 2 else operator.add, deep, x[k])
    return value(deep)


def _walk(x):
    position = 0.0
    for v in x:
        position = 0.5 * position + v
        if position > -0.5:
            yield position
    yield from x[:2]


def generators(x):
    return sum(k * v for k, v in enumerate(_walk(x), 1)) + max(_walk(x * x))


def _states(x):
    state = x[:2].copy()
    while True:
        yield state
        state *= x[2]


def endless_generator(x):
    total = 0.0
    for k, state in enumerate(_states(x)):
        total += state[0]
        if k == 3:
            break
    for v, state in zip(x, _states(x), strict=False):
        total += v * state[1]
    return total + sum(state[0] for state in itertools.islice(_states(x), 1, 6, 2))


def generator_is_lazy(x):
    scale = x[0]
    scaled = (v * scale for v in x)
    scale = x[1]
    total = 0.0
    for k, v in enumerate(scaled):
        total += k * v
        scale = scale * 0.5
    return total


def iterator_advanced_by_hand(x):
    values = iter(x)
    total = next(values) * next(values)
    for v in values:
        total += v
        if v > 1:
            break
    return total * next(values, 2.0) + sum(values)


def pairs_from_one_iterator(x):
    values = iter(x[:4])
    return sum(a * b for a, b in zip(values, values, strict=False))


def exhausted_iterator(x):
    pairs = zip(x, x[2:], strict=False)
    return sum(a * b for a, b in pairs) + sum(a for a, _ in pairs)


def tools_for_iterators(x):
    total = sum(a * b for a, b in itertools.pairwise(x))
    total += sum(a * b for a, b in itertools.combinations(x, 2))
    total += sum(a * k for a, k in itertools.product(x, range(2)))
    total += list(itertools.accumulate(x, operator.mul))[-1]
    total += sum(map(operator.mul, x, itertools.repeat(x[0])))
    total += sum(itertools.takewhile(lambda v: v < 1.8, itertools.chain(x, [x[0]])))
    total += sum(itertools.chain.from_iterable([x[:2], x[3:]]))
    total += sum(v * sign for v, sign in zip(x, itertools.cycle([1, -1])))
    total += sum(map(sum, itertools.zip_longest(x[:2], x[:3], fillvalue=1.0)))
    for k in itertools.count(1):
        if k * abs(x[0]) > 2:
            return total * k


def maps_and_filters(x):
    positive = filter(lambda v: v > 0, map(operator.mul, x, reversed(x)))
    best = max(enumerate(x), key=operator.itemgetter(1))
    return functools.reduce(lambda a, b: a * 0.5 + b, positive, x[0]) + best[0] * best[1]


def _normalise(v):
    v -= v.mean()
    v /= np.linalg.norm(v)


def helper_writes_to_its_argument(x):
    _normalise(x[1:])
    return x[0] * x[1] + x[2]


@functools.cache
def _nodes(n):
    return np.polynomial.legendre.leggauss(n)


def cached_function_of_constants(x):
    points, weights = _nodes(3)
    return weights @ np.exp(points * x[0])


@numba.njit
def _norm_squared(x):
    total = 0.0
    for k in numba.prange(len(x)):
        total += x[k] ** 2
    return total


def calls_a_numba_function(x):
    return _norm_squared(x)


def inspects_types(x):
    def size(v):
        if np.isscalar(v) and isinstance(v, int | float):
            return 1
        return len(v) if hasattr(v, "__len__") and type(v) is not dict else -1

    return x[0] * size(x) + x[1] * size(x[0]) + size([1, 2]) + size(len(x)) + callable(size)
