import numpy as np


def array_chosen_then_written(x):
    a, b = x[:3].copy(), x[3:6].copy()
    chosen = a if x[0] > 0 else b
    chosen *= x[1]
    return a @ b + a[0]


def buffers_swapped(x):
    old, new = x, np.zeros_like(x)
    for _ in range(3):
        new[1:] = old[:-1] * old[1:]
        old, new = new, old
    return old.sum() + 2 * new.sum()


def one_array_appended_many_times(x):
    state, history = x[:2].copy(), []
    for v in x:
        state += v
        history.append(state)
    return history[0] @ history[-1]


def rows_written_through_a_loop(x):
    grid = np.outer(x[:3], x[:2])
    for row in grid:
        row *= row[0]
    for v in x:
        v *= 2
    return grid.sum() + v


def array_written_while_visited(x):
    for k, v in enumerate(x[:-1]):
        x[k + 1] += 0.5 * v * v
    return x[-1]


def element_is_a_copy(x):
    first, view = x[0], x[:1]
    x[0] = x[1] ** 2
    return first * view[0]


def ravel_copies_a_strided_vector(x):
    flat = x[::2].flatten()
    flat[0] = 0.0
    whole = x.ravel()
    whole[1] *= x[0]
    return flat @ flat + x[1]


def scalar_is_rebound(x):
    a = b = x[0]
    a += x[1]
    zero_dimensional = other = np.array(x[2])
    zero_dimensional += x[3]
    return float(a * b + other)


def one_list_under_two_names(x):
    a = b = [x[0]]
    for v in x:
        if v > 0:
            b.append(v * a[-1])
    holder = {"items": a}
    holder["items"] += [x[1]]
    return sum(b) + (a is b)


def list_replaced_in_a_branch(x):
    kept = values = [x[0], x[1]]
    if x[2] > 0:
        values = [x[3], x[4]]
    kept[0] = x[5]
    values[1] = x[2]
    return values[0] * kept[1] + (values is kept)


def list_reset_in_a_loop(x):
    run, total = [], 0.0
    for v in x:
        run.append(v)
        if v < 0:
            total += sum(run) ** 2
            run = []
    return total + len(run)


def runs_collected(x):
    runs, run = [], []
    for v in x:
        run.append(v)
        if v < 0:
            runs.append(run)
            run = []
    return sum(sum(each) ** 2 for each in runs) + sum(run)


def _accumulate(v, into=[]):  # noqa: B006
    return v + len(into)


def default_is_shared(x):
    return _accumulate(x[0]) * _accumulate(x[1], [1, 2])


def tuple_holds_an_array(x):
    pair = (x[:2], x[2:4].copy())
    pair[0][0] = x[5] ** 2
    pair[1][:] += pair[0]
    return pair[1] @ x[:2]


def dead_on_one_path(x):
    y = x[0]
    for v in x:
        if v > 1:
            y = "large"
            y = v * v
            continue
        if v < -1:
            break
        z = y
        y = z * v
    return y


def read_by_a_closure_alone(x):
    def current():
        return level

    level = x[0]
    for v in x:
        if v > 0:
            level = v * current()
    return current()


def numpy_and_python_integers(x):
    k, n = np.argmax(x), len(x)
    narrow = np.int8(100) + np.int8(k)
    return type(k + n), type(n // 2), type(int(k)), narrow.dtype, type(x[0] * n), k / n, -k // 4


def float32_stays(x):
    y, total = x.astype(np.float32), 0
    for k in range(len(y)):
        total += k * 0.5 * np.round(y[k])
    return np.array([total]), (y * len(x)).dtype, (y * np.float64(2)).dtype


def false_for_no_result(x):
    def hit(v):
        return v if v > 0 else False

    return x[0] * sum(1.0 if hit(v) is False else hit(v) for v in x)


def output_that_may_be_the_input(x):
    def mirrored(a, out):
        if out is a:
            a = a.copy()
        for k in range(len(a)):
            out[k] = a[-1 - k]
        return out

    y = x * 2
    return (mirrored(y, y) * mirrored(x, np.zeros_like(x))).sum()


_CHARGES = [(1.0 + k, 0.5 * k) for k in range(17)]


def pairs_of_distinct_tuples(x):
    return x[0] * sum(a[0] * b[1] for a in _CHARGES for b in _CHARGES if a is not b)


def list_plus_an_array(x):
    values = [1.0, 2.0]
    values += x[:2]
    return sum(values) * len(values)
