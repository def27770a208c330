"""Arrays that no input reaches serve as constants, until something may have changed them."""

import numpy as np
import pytest
from frontend.agreement import check_call, check_program

import ad_compiler as ad

POINTS = [np.array([0.5, 1.5, 2.5]), np.array([-2.0, -0.7, 0.3])]
PARTS = {1: np.sin, 8: np.cos}


def as_keys_and_ranks(x):
    numbers = np.zeros(4, int)
    numbers[:] = [8, 1, 8, 1]
    kinds = {f"z{number}": PARTS[number] for number in np.unique(numbers)}
    column = np.flatnonzero(np.linspace(0, 1, 3) > 0.7).squeeze()
    return kinds["z8"](x[0]) + kinds["z1"](x[column]) * np.ndim(column)


def by_a_function_without_a_rule(x):
    return x[0] * np.packbits(np.arange(8) % 3 == 0)[0] + x[1] * np.poly(np.arange(3.0))[1]


def written_in_a_branch(x):
    flags = np.zeros(2)
    if x[0] > 0:
        flags[1] = 1
    return x[1] if flags[1] > 0 else x[2]


def written_later_in_a_loop(x):
    state, total = np.zeros(1), 0.0
    for _ in range(int(x[0] * x[0] + 3.5)):
        total += x[1] if state[0] > 1 else x[2]
        state[0] += 1
    return total


def written_under_another_name(x):
    first, second = np.zeros(1), np.zeros(1)
    either = first if x[0] > 0 else second
    either[0] = 2
    return x[1] * first[0] + x[2] * second[0]


def written_through_views(x):
    grid = np.zeros((2, 2))
    flat, before = grid.reshape(4), grid[0, 1]
    grid.T[1] = 3
    seen = flat[1]
    flat[0] = 5
    return x[0] * seen + x[1] * before + x[2] * grid[0, 0]


def written_with_data(x):
    cell = np.array(1.0)
    cell += x[0]
    table = np.ones(2)
    table[0] = x[1]
    return cell * table[0] * table[1]


def made_of_known_numbers(x):
    converted, lifted = np.ones(2).sum()[...], np.atleast_1d(np.ones(2)[0])
    alias = converted
    for item in x:
        converted[...] += item
        lifted *= item
    return alias * lifted[0]


def read_in_another_dtype(x):
    count, total = np.array(np.array(1), np.int32), 0.0
    for item in x:
        total += item * count.astype(int)
        count += 1
    return total


def filled_with_either_type(x):
    fill = 1 if x[0] > 0 else 2.5
    return x[1] * np.full(2, fill, float)[0]


@pytest.mark.parametrize(
    "program",
    [
        as_keys_and_ranks,
        by_a_function_without_a_rule,
        written_in_a_branch,
        written_later_in_a_loop,
        written_under_another_name,
        written_through_views,
        written_with_data,
        made_of_known_numbers,
        read_in_another_dtype,
        filled_with_either_type,
    ],
)
def test_results_are_pythons(program):
    check_program(program, POINTS)


def test_a_captured_table_that_is_needed_as_a_constant_is_never_stale():
    axes = np.array([0])

    def total(x):
        return np.sum(np.sum(x, axis=axes[0]) * [1, 2])

    x, gradient = np.ones((2, 2)), ad.grad(ad.compile(total, backend="python"))
    assert gradient(x).tolist() == [[1, 2], [1, 2]]
    axes[0] = 1
    assert gradient(x).tolist() == [[1, 1], [2, 2]]


def test_a_captured_table_that_is_written_is_no_constant():
    axes, count = np.array([0]), np.array([0])

    def counted(x):
        count[0], total = 0, 0.0
        for _ in range(int(x[0, 0])):
            total += count[0]
            count[0] += 1
        return total * np.sum(x, axis=axes[0])

    check_call(ad.compile(counted, backend="python"), counted, np.full((2, 3), 4.0))


def flattened_in_place(x):
    parts, lengths = [x[0], 0, x[1], x[2]] * 5, np.zeros(20)
    for k, part in enumerate(parts):
        lengths[k] += np.size(part)
        parts[k] = np.array(part).flatten()
    corner = np.array([[parts[0], parts[1]], [parts[2], parts[3]]])
    return np.sum(corner**2, axis=int(lengths.max())).sum()


def test_a_loop_that_is_unrolled_at_the_second_try_leaves_its_arrays_known():
    check_program(flattened_in_place, POINTS)
