"""Recursion and containers."""

import heapq
import math
from collections import deque

import numpy as np


def simpson(f, a, b, fa, fm, fb, tolerance):
    """The integral of f from a to b, halving the interval until it is accurate."""
    m = 0.5 * (a + b)
    fl, fr = f(0.5 * (a + m)), f(0.5 * (m + b))
    coarse = (b - a) / 6 * (fa + 4 * fm + fb)
    fine = (b - a) / 12 * (fa + 4 * fl + 2 * fm + 4 * fr + fb)
    if abs(fine - coarse) < 15 * tolerance:
        return fine + (fine - coarse) / 15
    left = simpson(f, a, m, fa, fl, fm, tolerance / 2)
    return left + simpson(f, m, b, fm, fr, fb, tolerance / 2)


def adaptive_quadrature(centres, widths):
    """The mean area under damped resonance peaks, by adaptive Simpson quadrature."""
    total = 0.0
    for centre, width in zip(centres, widths, strict=True):

        def peak(x, centre=centre, width=width):
            return width * math.exp(-x) / ((x - centre) ** 2 + width**2)

        total += simpson(peak, 0.0, 1.0, peak(0.0), peak(0.5), peak(1.0), 1e-8)
    return total / len(centres)


def adaptive_quadrature_inputs(random, scale):
    return random.uniform(0.2, 0.8, 50 * scale), random.uniform(0.02, 0.1, 50 * scale)


def tree_code(x, masses, theta):
    """The logarithmic potential energy of sorted points on a line, by a Barnes-Hut tree."""
    n = len(x)
    mass, centre = np.zeros(4 * n), np.zeros(4 * n)

    def build(node, low, high):
        if high - low == 1:
            mass[node], centre[node] = masses[low], x[low]
            return
        a, b, middle = 2 * node, 2 * node + 1, (low + high) // 2
        build(a, low, middle)
        build(b, middle, high)
        mass[node] = mass[a] + mass[b]
        centre[node] = (mass[a] * centre[a] + mass[b] * centre[b]) / mass[node]

    def potential(at, node, low, high):
        apart = at - centre[node]
        if high - low == 1 or x[high - 1] - x[low] < theta * abs(apart):
            return 0.5 * mass[node] * math.log(apart**2 + 1e-4)
        middle = (low + high) // 2
        return potential(at, 2 * node, low, middle) + potential(at, 2 * node + 1, middle, high)

    build(1, 0, n)
    return 0.5 * sum(masses[i] * potential(x[i], 1, 0, n) for i in range(n))


def tree_code_inputs(random, scale):
    n = round(900 * scale**0.87)  # The tree grows deeper too.
    return np.sort(random.normal(size=n)), random.uniform(0.5, 1.5, n) / n, 0.5


def bezier_point(control, t):
    """The point at t on a Bezier curve."""
    if len(control) == 1:
        return control[0]
    return bezier_point((1 - t) * control[:-1] + t * control[1:], t)


def de_casteljau(control, samples):
    """The length of a Bezier curve, as that of a polyline through its points."""
    points = np.array([bezier_point(control, t) for t in np.linspace(0, 1, samples)])
    return np.sum(np.linalg.norm(np.diff(points, axis=0), axis=1))


def de_casteljau_inputs(random, scale):
    return np.cumsum(random.normal(0.5, 1, (14, 3)), axis=0), 700 * scale


def haar(x):
    """The Haar transform of a signal, down to the first odd length."""
    if len(x) % 2:
        return x
    smooth = (x[0::2] + x[1::2]) / math.sqrt(2)
    detail = (x[0::2] - x[1::2]) / math.sqrt(2)
    return np.concatenate((haar(smooth), detail))


def recursive_haar(signal):
    """A smooth measure of how sparse the Haar coefficients of a signal are."""
    return np.mean(np.sqrt(haar(signal) ** 2 + 0.01))


def recursive_haar_inputs(random, scale):
    return (np.cumsum(random.normal(0, 0.1, 2**16 * scale)),)


def merge_sorted(items):
    """A sorted copy of a list."""
    if len(items) <= 1:
        return items
    left, right = merge_sorted(items[: len(items) // 2]), merge_sorted(items[len(items) // 2 :])
    merged = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return merged + left[i:] + right[j:]


def merge_sort(incomes):
    """The Gini coefficient, with the ranks from a merge sort."""
    ordered = merge_sorted(list(incomes))
    n = len(ordered)
    return sum((2 * i - n + 1) * value for i, value in enumerate(ordered)) / (n * sum(ordered))


def merge_sort_inputs(random, scale):
    return (random.lognormal(size=round(6000 * scale**0.9)),)


def dijkstra(lengths, neighbours):
    """The mean distance from node 0, with a binary heap."""
    distance = [math.inf] * len(neighbours)
    distance[0] = 0.0
    heap = [(0.0, 0)]
    while heap:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for v, length in zip(neighbours[u], lengths[u], strict=True):
            if d + length < distance[v]:
                distance[v] = d + length
                heapq.heappush(heap, (d + length, v))
    return sum(distance) / len(distance)


def dijkstra_inputs(random, scale):
    n = round(6000 * scale**0.93)
    neighbours = random.integers(0, n, (n, 6))
    neighbours[:, 0] = (np.arange(n) + 1) % n  # A ring makes every node reachable.
    return random.uniform(0.5, 2, (n, 6)), neighbours


def server_queue(gaps, durations, servers):
    """The mean time in a queue with many servers, whose finishing times are in a heap."""
    free_at = [0.0] * servers
    now = total = 0.0
    for gap, duration in zip(gaps, durations, strict=True):
        now += gap
        finish = max(now, heapq.heappop(free_at)) + duration
        heapq.heappush(free_at, finish)
        total += finish - now
    return total / len(gaps)


def server_queue_inputs(random, scale):
    return random.exponential(1, 20_000 * scale), random.exponential(28, 20_000 * scale), 32


def half_hull(points):
    """The chain of sorted points that turns only left."""
    stack = []
    for x, y in points:
        while len(stack) >= 2:
            (ax, ay), (bx, by) = stack[-2], stack[-1]
            if (bx - ax) * (y - ay) - (by - ay) * (x - ax) > 0:
                break
            stack.pop()
        stack.append((x, y))
    return stack[:-1]


def convex_hull(points):
    """The perimeter of the convex hull, by the monotone chain."""
    ordered = points[np.argsort(points[:, 0])]
    hull = half_hull(ordered) + half_hull(ordered[::-1])
    perimeter = 0.0
    for i in range(len(hull)):
        perimeter += math.hypot(hull[i][0] - hull[i - 1][0], hull[i][1] - hull[i - 1][1])
    return perimeter


def convex_hull_inputs(random, scale):
    return (random.normal(size=(10_000 * scale, 2)),)


def voxel_groups(points, size):
    """The mean squared distance from points to the centroids of their cells, kept in dicts."""
    counts, sums = {}, {}
    for point in points:
        key = (math.floor(point[0] / size), math.floor(point[1] / size))
        counts[key] = counts.get(key, 0) + 1
        if key in sums:
            sums[key] = sums[key] + point
        else:
            sums[key] = point
    total = 0.0
    for point in points:
        key = (math.floor(point[0] / size), math.floor(point[1] / size))
        total += np.sum((point - sums[key] / counts[key]) ** 2)
    return total / len(points)


def voxel_groups_inputs(random, scale):
    return random.uniform(-2, 2, (12_000 * scale, 3)), 0.4


def novelty_reward(rewards, walks):
    """The mean discounted reward of walks in which a site pays only at the first visit."""
    total = 0.0
    for walk in walks:
        visited = set()
        discount = 1.0
        for site in walk:
            if site not in visited:
                visited.add(site)
                total += discount * math.log1p(rewards[site])
            discount *= 0.99
    return total / len(walks)


def novelty_reward_inputs(random, scale):
    walks = np.cumsum(random.integers(-5, 6, (300 * scale, 200)), axis=1) % 500
    return random.uniform(0, 2, 500), walks


def rainflow(load, exponent):
    """The fatigue damage per sample, by rainflow counting on a growing list of turning points."""
    turns = [load[0]]
    for i in range(1, len(load) - 1):
        if (load[i] - load[i - 1]) * (load[i + 1] - load[i]) < 0:
            turns.append(load[i])
    stack, cycles = [], []
    for turn in turns:
        stack.append(turn)
        while len(stack) >= 4:
            inner = abs(stack[-2] - stack[-3])
            if inner > abs(stack[-1] - stack[-2]) or inner > abs(stack[-3] - stack[-4]):
                break
            cycles.append(inner)
            del stack[-3:-1]
    return np.sum(np.array(cycles) ** exponent) / len(load)


def rainflow_inputs(random, scale):
    return random.normal(size=35_000 * scale), 3.0


def sliding_maximum(prices, window):
    """The mean squared drawdown from a moving peak, with a monotonic deque."""
    candidates = deque()
    total = 0.0
    for t, price in enumerate(prices):
        while candidates and prices[candidates[-1]] <= price:
            candidates.pop()
        candidates.append(t)
        if candidates[0] <= t - window:
            candidates.popleft()
        total += (1 - price / prices[candidates[0]]) ** 2
    return total / len(prices)


def sliding_maximum_inputs(random, scale):
    return 100 * np.exp(np.cumsum(random.normal(0, 0.002, 50_000 * scale))), 50


PROGRAMS = {
    "adaptive_quadrature": (adaptive_quadrature, adaptive_quadrature_inputs, (0, 1)),
    "tree_code": (tree_code, tree_code_inputs, (0, 1)),
    "de_casteljau": (de_casteljau, de_casteljau_inputs, (0,)),
    "recursive_haar": (recursive_haar, recursive_haar_inputs, (0,)),
    "merge_sort": (merge_sort, merge_sort_inputs, (0,)),
    "dijkstra": (dijkstra, dijkstra_inputs, (0,)),
    "server_queue": (server_queue, server_queue_inputs, (0, 1)),
    "convex_hull": (convex_hull, convex_hull_inputs, (0,)),
    "voxel_groups": (voxel_groups, voxel_groups_inputs, (0,)),
    "novelty_reward": (novelty_reward, novelty_reward_inputs, (0,)),
    "rainflow": (rainflow, rainflow_inputs, (0,)),
    "sliding_maximum": (sliding_maximum, sliding_maximum_inputs, (0,)),
}
