import bisect
import collections
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import logging
import math
import operator
import sys

import numpy as np


class _Phase(enum.IntEnum):
    SOLID = 0
    LIQUID = 1


def int_enum_chosen_at_run_time(x):
    phase = _Phase.SOLID if x[0] > 0 else _Phase.LIQUID
    return (x[1] * 2 if phase is _Phase.SOLID else x[2]) + x[phase] * len(phase.name)


def int_enums_in_a_list_and_an_array(x):
    phases = [_Phase.LIQUID if v > 0 else _Phase.SOLID for v in x]
    return phases, x * np.array(phases), [phase.name for phase in phases]


@dataclasses.dataclass(frozen=True)
class _Site:
    row: int = 0
    column: int = 0

    def __round__(self):
        return self.row * 2


_COUPLINGS = {_Site(0, 1): 2.0, _Site(1, 0): 3.0, _Site(): 7.0}


def frozen_dataclasses_as_keys(x):
    spins = {_Site(k, 1 - k): x[k] for k in range(2)}
    left, right = spins
    chosen = left if x[0] > 0 else right
    return sum(spin * _COUPLINGS[site] for site, spin in spins.items()) * spins[chosen]


class _Node:
    def __init__(self, value):
        self.value = value


def an_object_chosen_at_run_time_is_in_a_set(x):
    first, second = _Node(x[0]), _Node(x[1])
    return x[2] * ((first if x[0] > 0 else second) in {first})


def fields_of_a_dataclass(x):
    site = _Site(x[0], x[1])
    squares = (getattr(site, field.name) ** 2 for field in dataclasses.fields(site))
    return sum(squares) * dataclasses.is_dataclass(site) + round(site)


def permutations_on_two_paths(x):
    orders = itertools.permutations(range(3))
    if x[0] > 0:
        return sum(x[order[0]] for order in orders)
    return sum(x[order[1]] ** 2 for order in orders)


def permutations_resumed(x):
    pairs, total = itertools.permutations(x[:3], 2), 0.0
    for a, b in pairs:
        total += a * b
        break
    return total + sum(a * b * b for a, b in pairs)


def groups_of_a_string(x):
    return sum(x[k] * len(list(run)) for k, (_, run) in enumerate(itertools.groupby("aabccc")))


def selecting_iterators(x):
    ahead, behind = itertools.tee(x)
    next(ahead)
    stack = list(x)
    return (
        sum(map(operator.mul, ahead, behind))
        + sum(itertools.compress(x, x > 0))
        + sum(itertools.dropwhile(lambda v: v > 0, x))
        + sum(itertools.filterfalse(lambda v: v > 1, x))
        + sum(iter(lambda: stack.pop() if len(stack) > 2 else None, None))
    )


def operators_in_place(x):
    operator.iadd(sizes := [1], [2])
    return functools.reduce(operator.imul, x[:3], 1.0) * len(sizes)


def counter_of_weights(x):
    weights = collections.Counter()
    for k, letter in enumerate("aab"):
        weights[letter] += x[k]
    return weights["a"] * weights["b"]


def ordered_items(x):
    ordered = []
    for v in x:
        bisect.insort(ordered, v)
    return ordered, heapq.nsmallest(2, x), heapq.nlargest(2, x, key=abs)


def rotated_queue(x):
    queue = collections.deque(x)
    queue.rotate(2)
    queue.extendleft(x[:2])
    return queue[0] * queue[2] + queue[-1]


def methods_of_numbers(x):
    count = int(abs(x[0]) * 30)
    return x[0] * count.bit_length() + x[1] * (count / 7).is_integer()


def queues_keep_their_limit(x):
    queue = collections.deque(x[:2], maxlen=2)
    queue += [x[2]]
    twins = [queue.copy(), copy.copy(queue), copy.deepcopy(queue), queue + queue]
    for twin in twins:
        twin.append(x[3])
    return [list(each) for each in (queue, *twins)]


def ordered_dict(x):
    entries = collections.OrderedDict(a=x[0], b=x[1], c=x[2])
    entries.move_to_end("a")
    is_same = collections.OrderedDict(a=1, b=2) == collections.OrderedDict(b=2, a=1)
    return entries.popitem(last=False)[1] * next(iter(entries.values())) + is_same


def union_of_counters(x):
    return x[0] * (collections.Counter("aab") | collections.Counter("a"))["a"]


def cached_inner_function(x):
    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def chebyshev(n):
        return 1 if n == 0 else x[0] if n == 1 else 2 * x[0] * chebyshev(n - 1) - chebyshev(n - 2)

    return sum(chebyshev(k) for k in range(8))


@dataclasses.dataclass
class _Doubled:
    value: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value * 2)


@functools.total_ordering
class _Weighted(_Doubled):
    def __init__(self, value, weight=3.0):
        super().__init__(value * weight)

    def __lt__(self, other):
        return self.value < other.value


def dataclasses_with_code_of_their_own(x):
    first = _Weighted(x[0], x[1])
    second = dataclasses.replace(first, value=x[2])
    return first.value * second.value * (1 + (first >= second))


class _Wall(enum.Flag):
    LEFT = 1
    RIGHT = 2


def flags(x):
    walls = _Wall.LEFT
    if x[0] > 0:
        walls |= _Wall.RIGHT
    return x[1] * (_Wall.RIGHT in walls)


def series_with_large_factorials(x):
    return sum(x[0] ** k / math.factorial(k) for k in range(23)) * math.factorial(int(x[1] + 3))


def reports_of_trouble_that_does_not_come(x):
    if x[0] > 100:
        logging.warning("diverged at %s", x[0])
    if x[1] > 100:
        print("diverged", file=sys.stderr)
    if x[2] > 100:
        sys.exit(1)
    return x[0] * x[1]
