"""Small samples of the patterns that a naive reverse mode handles worst."""

import numpy as np


def spreading(x, weights, starts, neighbours, rounds):
    """Ragged inner loops that read an array which a later statement overwrites."""
    x = x.copy()
    for _ in range(rounds):
        flow = np.zeros(len(x))
        for node in range(len(x)):
            for edge in range(starts[node], starts[node + 1]):
                flow[node] += weights[edge] * x[neighbours[edge]]
        x[:] = 0.5 * x + 0.1 * flow
    return x @ x


def spreading_inputs(random, scale):
    nodes = 3000 * scale
    starts = np.concatenate([[0], np.cumsum(random.integers(1, 14, nodes))])
    neighbours = random.integers(nodes, size=starts[-1])
    return random.random(nodes), random.random(starts[-1]), starts, neighbours, 20


def renewal(source, kernel):
    """Each element is written once, and then read as part of ever longer slices."""
    y = np.zeros(len(source))
    for i in range(len(y)):
        y[i] = source[i] + np.dot(y[:i], kernel[:i][::-1])
    return np.sum(y * y)


def back_substitution(upper, right):
    """Rows and columns of a matrix that is being overwritten."""
    x = right.copy()
    for column in range(x.shape[1]):
        for i in range(len(x) - 1, -1, -1):
            known = np.dot(upper[i, i + 1 :], x[i + 1 :, column])
            x[i, column] = (x[i, column] - known) / upper[i, i]
    return np.sum(x * x)


def chamfer(a, b):
    """A large broadcast that is reduced at once, and of which a selection keeps little."""
    gaps = np.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1)
    return gaps.min(axis=1).mean() + gaps.min(axis=0).mean()


def swapped_buffers(x):
    """An array that a loop carries, while each iteration touches one element."""
    a, b, total = x.copy(), x * 2, 0.0
    for i in range(len(x)):
        total += a[i] * b[i]
        a, b = b, a
    return total


def pairwise_total(x, low, high):
    if high - low == 1:
        return np.sin(x[low])
    middle = (low + high) // 2
    return np.hypot(pairwise_total(x, low, middle), pairwise_total(x, middle, high))


def tree(x):
    """A recursion that does scalar work."""
    return pairwise_total(x, 0, len(x))


def peaks(x):
    """A list that grows and shrinks with the data."""
    stack = []
    for value in x:
        while len(stack) and stack[-1] < value:
            stack.pop()
        stack.append(value * value)
    return sum(stack)


def renewal_inputs(random, scale):
    count = round(4000 * scale**0.5)
    return random.random(count), 1e-4 / scale * random.random(count)


def substitution_inputs(random, scale):
    return np.eye(200) + 0.01 * random.random((200, 200)), random.random((200, 100 * scale))


def chamfer_inputs(random, scale):
    return random.random((500 * scale, 8)), random.random((1000, 8))


def vector(count):
    return lambda random, scale: (random.random(count * scale),)


PROGRAMS = {
    "spreading": (spreading, spreading_inputs, (0, 1)),
    "renewal": (renewal, renewal_inputs, (0, 1)),
    "column_substitution": (back_substitution, substitution_inputs, (0, 1)),
    "chamfer": (chamfer, chamfer_inputs, (0, 1)),
    "swapped_buffers": (swapped_buffers, vector(10_000), (0,)),
    "tree": (tree, vector(50_000), (0,)),
    "peaks": (peaks, vector(100_000), (0,)),
}
