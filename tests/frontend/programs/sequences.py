import bisect
import collections
import copy
import heapq

import numpy as np


def appended_then_indexed(x):
    path = [1]
    for v in x:
        path.append(path[-1] * 0.5 + v * path[len(path) // 2])
    return np.array(path[1:]) @ x + path[-2] + sum(path[::2])


def read_while_it_grows(x):
    states = [x[:2]]
    for t in range(len(x)):
        states.append(np.tanh(states[t] * x[t]))
    return np.array(states).sum()


def pieces_of_different_lengths(x):
    pieces = [x[:k] * k for k in range(1, len(x))]
    return (np.concatenate(pieces) ** 2).sum() + np.hstack(pieces)[3]


def rows_swapped_by_pivoting(x):
    rows = [[x[0] + 5, x[1], 1.0], [x[1], x[3] + 6, 2.0], [x[2], 9 * x[5], 3]]
    for i in range(2):
        pivot = max(range(i, 3), key=lambda r: abs(rows[r][i]))
        rows[i], rows[pivot] = rows[pivot], rows[i]
        for r in range(i + 1, 3):
            factor = rows[r][i] / rows[i][i]
            for c in range(i, 3):
                rows[r][c] -= factor * rows[i][c]
    return rows[2][2]


def flags_and_a_sentinel_index(x):
    used, total = [False] * len(x), 0
    for _ in range(3):
        best = None
        for k in range(len(x)):
            if not used[k] and (best is None or x[k] > x[best]):
                best = k
        used[best] = True
        total = total * 2 + x[best]
    return total


def bisects(x):
    grid = [-2.0, -1.0, 0.0, 1.0, 2.0]
    k = bisect.bisect(grid, x[0])
    return (x[0] - grid[k - 1]) * grid[bisect.bisect_left(grid, x[1])]


def filtered_records(x):
    records = [(k, v, x * v) for k, v in enumerate(x) if v > 0]
    return sum(k * v + row[k] for k, v, row in reversed(records))


def repeated_zero(x):
    y = [0] * len(x)
    for k in range(1, len(x)):
        y[k] = y[k - 1] * 0.5 + x[k] ** 2
    return y[-1] + sum(y) + max(y)


def edit_distance_table(x):
    n = len(x)
    dp = [[0.0] * (n + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            cost = (x[i - 1] - 0.3 * x[n - j]) ** 2
            dp[i][j] = cost + max(dp[i - 1][j] * 0.9, dp[i][j - 1] * 0.8, dp[i - 1][j - 1])
    return dp[n][n] + np.array(dp).mean()


def table_from_comprehensions(x):
    table = [[0 for _ in range(3)] for _ in x]
    for i, row in enumerate(table):
        row[0] = x[i]
        for j in (1, 2):
            table[i][j] += row[j - 1] * x[i - 1]
    return sum(sum(row) for row in table)


def rows_that_are_one_row(x):
    rows = [[0.0] * 2] * len(x)
    for i in range(len(x)):
        rows[i][i % 2] += x[i] ** 2
    return rows[0][0] * rows[1][1]


def two_rows_swapped(x):
    previous, current = [0.0] * len(x), [0.0] * len(x)
    for i in range(len(x)):
        for j in range(len(x)):
            current[j] = x[i] * x[j] + 0.5 * previous[j - 1]
        previous, current = current, previous
    return previous[2] - current[1]


def a_new_row_each_time(x):
    previous = list(range(len(x)))
    for i in range(len(x)):
        current = [i] + [0] * (len(x) - 1)
        for j in range(1, len(x)):
            current[j] = min(previous[j] + x[i] ** 2, current[j - 1] + x[j] ** 2 + 0.1)
        previous = current
    return previous[-1]


def histogram(x):
    counts, sums = [0] * 4, [0, 0, 0, 0]
    for v in x:
        k = int(abs(v) * 2) % 4
        counts[k] += 1
        sums[k] += v * v
    return sums[counts[0] % 4] + sum(s / c for s, c in zip(sums, counts, strict=True) if c)


def placeholders_for_arrays(x):
    states = [None] * len(x)
    states[0] = x[:2]
    for k in range(1, len(x)):
        states[k] = np.tanh(states[k - 1] * x[k])
    return np.stack(states).sum() + states[-1][0]


def monotone_stack(x):
    stack, area = [], 0.0
    for k, v in enumerate(x):
        while stack and x[stack[-1]] > v:
            top = stack.pop()
            area += x[top] * (k - top)
        stack.append(k)
    return area + len(stack)


def stack_of_intervals(x):
    pending, total = [(0.0, x[0] ** 2 + 1, 0)], 0.0
    while len(pending) > 0:
        a, b, depth = pending.pop()
        if depth >= 3 or b - a < 0.3:
            total += (b - a) * np.sin((a + b) / 2)
        else:
            pending += [(a, (a + b) / 2, depth + 1), ((a + b) / 2, b, depth + 1)]
    return total


def stack_of_arrays(x):
    stack = [x[:2].copy()]
    for v in x:
        if v > 0 or len(stack) < 2:
            stack.append(stack[-1] * v)
        else:
            top = stack.pop()
            stack[-1] += top
    return stack[-1].sum() + stack[0][0]


def sliding_window(x):
    window, total = [], 0.0
    for v in x:
        window.append(v)
        if len(window) > 3:
            window.pop(0)
        total += window[0] * window[-1]
    return total


def list_methods_at_run_time(x):
    values = [v for v in x if v > -1]
    values.insert(1, x[0] * 2)
    values.reverse()
    del values[0]
    place = values.index(max(values))
    values.remove(min(values))
    values[:1] = [x[1], x[2]]
    weighted = sum(k * v for k, v in enumerate(values))
    count = values.count(x[1])
    values.clear()
    return weighted + place + count + len(values)


def sorts_by_data(x):
    order = sorted(range(len(x)), key=lambda k: -x[k])
    pairs = sorted(zip(x, x[::-1], strict=True), reverse=True)
    few = [x[2], x[0], x[1]]
    few.sort()
    return x[order[1]] * order[0] + pairs[0][1] * few[0] + sorted(x)[len(x) // 2]


def sorting_is_stable(x):
    return sorted(range(len(x)), key=lambda k: x[k] > 0, reverse=True)


def bubble_sort(x):
    values = list(x)
    for end in range(len(values) - 1, 0, -1):
        for k in range(end):
            if values[k] > values[k + 1]:
                values[k], values[k + 1] = values[k + 1], values[k]
    return values[0] + 2 * values[1] * values[-1]


def written_while_enumerated(x):
    values = [x[0], x[1], x[2], x[3]]
    for k, v in enumerate(values):
        if k < 3:
            values[k + 1] += v * v
    return values[-1]


def long_list_written_while_visited(x):
    values, k = [x[0]] * 20, 0
    for v in values:
        k = (k + 1) % 20
        values[k] = v * 0.9 + x[1]
    return values[0] * values[7]


def grows_while_visited(x):
    queue = [x[0]]
    for v in queue:
        if len(queue) < 4 + (x[1] > 0):
            queue.append(v * x[2])
    return sum(queue)


def inner_list_filled_after_it_was_stored(x):
    rows = []
    for i in range(len(x)):
        row = []
        rows.append(row)
        for j in range(2):
            row.append(x[i] * x[j])
    return rows[-1][1] + rows[2][0]


def triangle(x):
    rows = [[x[0]]]
    for i in range(1, len(x)):
        row = [x[i]]
        for j in range(i):
            row.append(row[j] - 0.5 * rows[i - 1][j])
        rows.append(row)
    return rows[-1][-1] * rows[2][1]


def dicts_in_a_list(x):
    bodies = [{"mass": v * v, "speed": 0.0} for v in x]
    for _ in range(2):
        for body in bodies:
            body["speed"] += body["mass"]
    return sum(body["speed"] for body in bodies)


def buckets(x):
    groups = [[] for _ in range(2)]
    for v in x:
        groups[int(v > 0)].append(v)
    return sum(groups[0]) * 2 + sum(v * v for v in groups[1])


def list_chosen_by_a_branch(x):
    low, high = [], []
    for v in x:
        target = high if v > 0 else low
        target.append(v)
    return sum(low) * 2 + sum(v * v for v in high)


def returns_lists(x):
    pairs = [(k, v) for k, v in enumerate(x) if v > 0]
    table = [[0] * 2 for _ in x]
    for k in range(len(x)):
        table[k][k % 2] = k
    return pairs, table, [x[:k] * 2 for k in range(len(x)) if x[k] > 0], [v > 0 for v in x]


def joins_and_copies(x):
    a = [v for v in x if v > 0]
    b = a[:] + [x[0]] * 2 + copy.copy(a) * 2
    c = copy.deepcopy(b)
    c[0] = 5.0
    b *= 2
    return sum(b) + c[0] * c[1] + (a == a[:]) + (x[0] in b) + (a != b)


def transposes_with_zip(x):
    firsts, seconds = zip(*[(v, v * v) for v in x[:4]], strict=True)
    return sum(firsts) * seconds[1]


def dict_of_accumulators(x):
    totals = {"low": 0, "high": 0}
    history = {name: [] for name in totals}
    for v in x:
        name = "high" if v > 0 else "low"
        totals[name] += v * v
        history[name].append(v)
    merged = {**totals, "extra": totals.get("extra", x[0])} | {"one": 1}
    merged |= {"two": 2}
    return sum(merged.values()) + len(history["low"]) * merged.pop("high")


def dict_with_integer_keys(x):
    layers = {0: x[:2]}
    for k in range(1, 4):
        layers[k] = np.tanh(layers[k - 1] * x[k])
    named = {f"w{k}": x[k] for k in range(3)}
    weights = {0: 0.5, 1: x[3], 2: 4.0}
    return layers[3].sum() + sum(named["w" + str(k)] for k in range(3)) + weights[int(x[0] > 0)]


def default_dicts_and_sets(x):
    groups, seen = collections.defaultdict(list), set()
    for k, name in enumerate("abab"):
        groups[name].append(x[k])
        seen.add(name)
    ordered = collections.OrderedDict(first=x[0])
    seen |= {"c"}
    return sum(groups["a"]) * len(seen - {"b"}) + ordered["first"] * ("a" in seen), seen


def double_ended_queue(x):
    recent, total = collections.deque(maxlen=3), 0.0
    for v in x:
        recent.append(v)
        total += sum(recent) * recent[0]
    recent.appendleft(total)
    return recent.popleft() * len(recent) + np.mean(recent)


def priority_queue(x):
    heap, total = [], 0.0
    for k, v in enumerate(x):
        heapq.heappush(heap, (v, k))
    while heap:
        v, k = heapq.heappop(heap)
        total = total * 0.5 + v * k
    return total


def table_of_constants(x):
    weights = [1, 0.5, 2, 0.25]
    moves = [(0, 1), (1, -1), (2, 0)]
    total = 0.0
    for k in range(len(x)):
        a, b = moves[k % 3]
        total += weights[k % 4] * x[a] * x[b]
    return total


def tuple_that_grows(x):
    terms = ()
    for k in range(3):
        terms += (x[k] * x[k + 1],)
    return sum(terms) + ((x[0], 1) < (x[1], 0)) + terms.index(terms[1])


def columns_of_recorded_rows(x):
    rows = [(k, v * v) for k, v in enumerate(x) if v > 0]
    positions, squares = zip(*rows, strict=True)
    longer = squares
    longer += (1.0,)
    return np.dot(positions, squares), longer[1:], squares == tuple(v * v for v in x if v > 0)
