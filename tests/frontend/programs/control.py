import math

import numpy as np


def elif_chain(x):
    total = 0
    for v in x:
        if v < -1:
            total -= v
        elif -1 <= v < 0.5:
            total += v * v
        elif not v > 1.5 or v > 100:
            total += math.sin(v)
        else:
            continue
        total *= 0.9
    return total


def nested_breaks(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            if x[j] > x[i] + 1:
                break
            if x[j] < 0:
                continue
            total += x[i] * x[j]
        else:
            total += x[i]
            continue
        if total > 3:
            break
    else:
        total *= 2
    return total + i


def while_else(x):
    k = 0
    while k < len(x):
        if x[k] > 1.8:
            found = x[k] ** 2
            break
        k += 1
    else:
        found = x.sum()
    return found * (k + 1)


def return_from_three_loops(x):
    for i in range(len(x)):
        j = 0
        while j < i:
            for k in range(j):
                if x[i] * x[j] * x[k] > 0.7:
                    return x[i] * x[j] - x[k]
            j += 1
    return -x[0]


def none_sentinel(x):
    best = previous = None
    for k, v in enumerate(x):
        if previous is not None and (best is None or v - previous > best[0]):
            best = (v - previous, k)
        previous = v
    return best[0] * best[1]


def none_or_array(x):
    rows = None
    for v in x:
        if v > 0:
            rows = np.array([v, v * v]) if rows is None else np.concatenate([rows, [v]])
    return (rows**2).sum() if rows is not None else 0.0


def returns_none_or_a_number(x):
    def first_above(level):
        for v in x:
            if v > level:
                return v

    return (first_above(1.8) or 0.5) * first_above(0.0)


def endless_loop(x):
    y, steps = x[0] ** 2 + 2, 0
    guess = 1
    while True:
        better = (guess + y / guess) / 2
        if abs(better - guess) < 1e-13 or steps > 50:
            return better
        guess, steps = better, steps + 1


def walrus(x):
    total = k = 0
    while (k := k + 1) < len(x) and (v := x[k] * 2) > -3:
        total += v * v
    return total + sum([y for u in x if (y := u * u) > 0.3]) + y


def short_circuit_guards_an_index(x):
    k = 0
    while k < len(x) and x[k] < 1.9:
        k += 1
    return (k == len(x) or x[k]) * x[0] + (x[1] > 0 and x[2])


def string_states(x):
    state, total = "low", 0.0
    for v in x:
        if state == "low" and v > 0.5:
            state = "high"
        elif state in ("high", "top") and v < 0:
            state = "low"
        total += v * {"low": 1, "high": 3}[state]
    return total


def variable_of_the_loop_survives(x):
    for k in range(len(x) - 1, 0, -2):  # noqa: B007
        pass
    for j in range(0):  # noqa: B007
        k = 100
    return x[k] * k


def changes_its_own_index(x):
    total = 0.0
    for k in range(len(x)):
        k = (k * 2) % len(x)
        total += x[k] * k
    return total


def stepping_by_data(x):
    step = 2 if x[0] > 0 else -1
    return sum(x[k] ** 2 for k in range(1, 3 * step, step))


def scalar_becomes_array(x):
    total = 0
    for k in range(3):
        total += x * k
        total = total * 0.5
    return total @ x


def integers_and_floats(x):
    n = int(abs(x[0]) * 10) + 3
    q, r = divmod(-n, 4)
    mixed = n // 2 + n / 2 + n % 3 + q * r + 2**n % 7 + (n << 2) + (n & 5) + round(x[1])
    mixed += pow(n, 5, 7) + np.fmod(np.int8(-n), np.int8(-128))
    return mixed * x[2] + x[3] // 0.3 + x[4] % 0.7 + float(n > 4) + (x[0] > 0) * x[1] + n**-1


def collatz(x):
    n, steps = int(abs(x[0]) * 20) + 2, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps * x[1]


def builtin_extremes(x):
    k = max(range(len(x)), key=lambda i: x[i])
    low, place = min((v * v, i) for i, v in enumerate(x))
    return max(0, x[0], x[1]) + min(x) * k + low * place + max((v for v in x if v > 9), default=2)


def any_and_all(x):
    flags = any(v > 1.8 for v in x), all(v > -1 for v in x), any(x < -5)
    return x[0] * flags[0] + x[1] * flags[1] + x[2] * flags[2] + sum(v > 0 for v in x)


def matches(x):
    def apply(rule, v):
        match rule:
            case "square" | "sq":
                return v * v
            case ("scale", factor) if factor > 0:
                return factor * v
            case ["sum", *terms]:
                return v + sum(terms)
            case {"shift": shift}:
                return v + shift
            case float() | None:
                return 2 * v
            case _:
                return -v

    rules = ["sq", ("scale", x[1]), ("sum", x[2], 1), {"shift": x[3]}, None, 0.5, 7]
    match int(x[0] > 0) + int(x[1] > 0):
        case 0:
            weight = x[4]
        case 1 as weight:
            pass
        case other:
            weight = other * x[5]
    return weight * sum(apply(rule, x[0]) for rule in rules)


def tries(x):
    options, log = {"scale": 2.0}, []
    try:
        shift = options["shift"]
    except (KeyError, IndexError) as error:
        shift = x[0] * isinstance(error, KeyError)
    else:
        shift = 0.0
    finally:
        log.append(x[1])
    try:
        count = len(shift)
    except TypeError:
        count = 1
    return shift * log[0] * count


def finally_after_a_jump(x):
    total = 0.0
    for v in x:
        bonus = 1.0
        try:
            if v < 0:
                bonus = v
                continue
            if v > 1.8:
                return total * v
            total += v
        finally:
            total += bonus * 0.5
    return total


def handler_that_is_not_needed(x):
    try:
        return math.log(x[0] ** 2) / float(x[1]) + x[int(abs(x[2]))]
    except (ValueError, ZeroDivisionError, IndexError):
        return 1e9


def ignores_warnings(x):
    import warnings

    with np.errstate(divide="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.log(np.abs(x)).sum()


def checks_that_pass(x):
    assert x.ndim == 1 and len(x) > 2, f"bad shape {x.shape}"
    for v in x:
        if not np.isfinite(v):
            raise ValueError(f"{v} is not finite")
        assert v < 100
    return x[0] * x[1]


def slices_from_branches(x):
    part = slice(0, 2)
    for k in range(len(x) - 2):
        if x[k] > 0.5:
            part = slice(k, k + 3)
    steps = range(int(abs(x[0]) * 2) + 1) if x[1] > 0 else range(1, 4)
    return (x[part] ** 2).sum() + sum(x[k] for k in steps)


def unpacks_with_stars(x):
    first, *middle, last = x[:5]
    (a, b), [c, *_] = middle[:2], (last, first)
    a, b = b, a + b
    del c
    return sum([*middle, *(a, b)]) * first


def halved_steps(x):
    level = 0
    while (count := 2**level) * abs(x[1]) < 4:
        level += 1
    return sum(np.sin(x[0] * k / count) for k in range(count)) * 10**-level


def remainder_of_a_large_power(x):
    return x[0] * (3 ** (int(abs(x[0]) * 3) + 35) % 7)


def position_that_starts_as_none(x):
    least, position = np.inf, None
    for k, v in enumerate(x):
        if v < least:
            least, position = v, k
    return x[position] * least


def powers_in_integer_arrays(x):
    stride = 2 ** (int(abs(x[0]) * 7) % 2)
    return x[np.arange(3) * stride]


def powers_as_positions_to_take(x):
    return np.take(x, np.arange(2) + 2 ** (int(abs(x[0]) * 7) % 2))


def powers_as_masks_of_bits(x):
    return x[:4] * (np.arange(4) & 2 ** (int(abs(x[0]) * 7) % 2))


def powers_added_to_counts(x):
    counts = np.arange(3)
    counts += 2 ** (int(abs(x[0]) * 7) % 2)
    return x[:3] * counts


def powers_that_meet_a_numpy_integer(x):
    return x[: np.argmax(x[:2]) + 2 ** (int(abs(x[0]) * 7) % 2)].sum()
