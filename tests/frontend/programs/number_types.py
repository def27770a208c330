"""Numbers that have one type on one path and another on another. Each program takes a vector."""

import math

import numpy as np


def clock(x):
    now = 1.7e9
    for i in range(len(x)):
        now += min(1.0, x[i])
    return now - 1.7e9


def conditional_total(x):
    total = 0.0
    for value in x:
        if value > 2:
            total += value
    return total


def triangular_totals(x):
    totals = []
    for i in range(len(x)):
        total = 0.0
        for j in range(i):
            total += x[j]
        totals.append(total)
    return totals, np.array(totals), np.array(totals[1:])


def largest(x):
    best = -1
    for value in x:
        if value > best:
            best = value
    return best, best * 2, isinstance(best, int), type(best) is int


def least(x):
    best = math.inf
    for value in x:
        if 2 < value < best:
            best = value
    return best


def moving_average(x):
    average, decay = 0.1, float(x[0]) / 16
    for value in x:
        average = average * decay + value
    return average


def hinge(x):
    return sum(max(0, 2 - value) ** 2 for value in x), max(0.1, x[0]), min(x[1], 2.5, 3)


def near_tie(x):
    tenth = np.float32(0.1) + 0 * np.float32(x[0])
    return max(0.1 + 0 * float(x[0]), tenth), max(tenth, 0.1), min(0.1, tenth)


def int_or_float(x):
    n = 3 if x[0] > 2 else 0.5
    return (
        n,
        n // 2,
        n * n,
        -n,
        abs(n),
        round(n),
        str(n),
        f"{n:.2f} {n}",
        divmod(n, 2),
        np.full(2, n),
    )


def large_int_or_float(x):
    n = 2**60 + int(x[0]) if x[0] > 2 else 0.5
    return n, n + 1, n % 7, n == 2.0**60, n > 2.0**60, [n, 1][int(x[0] > 9)]


def flag_or_number(x):
    flag = x[0] > 2 and x[1] > 0
    mixed = False if x[0] > 2 else 0
    either = True if x[0] > 2 else x[1] > 0
    return flag, mixed, mixed is False, either, either + either, either is True


def weak_beside_an_array(x):
    scale = 0.1 if x[0] > 2 else np.float64(0.1)
    return x.astype(np.float32) * scale, np.array([scale, 1]), np.float32(3) * scale


def attributes(x):
    n = 1.5 if x[0] > 2 else x[1]
    return hasattr(n, "dtype"), getattr(n, "ndim", -1), n.real, repr(n)


def division_by_either_zero(x):
    zero = 0.0 if x[0] > 2 else np.float64(0)
    return 1.0 / zero


def position(x):
    k = 0
    for i in range(len(x)):
        if x[i] > 2:
            k = np.argmin(x)
    y = np.zeros(k + 1)
    y[k] = k
    return x[k], x[k : k + 2], y, sum(i for i in range(k)), k


def power_of_ints(x):
    k = int(x[0]) - 3
    return 7 ** (5 * k), 2**k, x[2**k] if k >= 0 else x[: 2 ** (k + 3)]


def table(x):
    best = [0] * (len(x) + 1)
    for i in range(len(x)):
        best[i + 1] = max(best[i], best[i - 1] + x[i] - 2.5)
    return best, np.array(best), sorted(best)


def many_in_a_list(x):
    items = [0 if x[k] > 2 else 0.5 for k in (0, 0, 0, 0, 0)]
    return np.array(items), np.array([items, items]).sum(), sum(items), max(items)


def constants_of_two_types(x):
    items = [1, 2.5, 3, True, 5, 6.5, 7, 8, 9, 10, 2**60 + 1]
    return items[int(x[0])], items[int(x[1])], items[-int(x[0] > 2)]


def recursion(x):
    def total(i):
        return 0 if i == len(x) or x[i] > 4 else x[i] + total(i + 1)

    def product(i, so_far):
        return so_far if i == len(x) or x[i] > 4 else product(i + 1, so_far * (1 + x[i] % 2))

    return total(0), product(0, 1.0)


def array_without_axes(x):
    cell = np.array(x[1])
    either = 0.1 if x[0] > 2 else cell
    other = either
    either += 1
    return either, other, cell


def run_time_float_or_array(x):
    cell = np.array(x[1])
    either = float(x[0]) / 3 if x[0] > 2 else cell
    either += 1
    return either * x, cell, either


def early_exit(x):
    for value in x:
        if value > 4:
            return value
    return 0


def shifted(x):
    a, b, c = 0, 0.5, 1
    for value in x[: int(x[0])]:
        a, b, c = b, c, a + value
    return a, b, c
