"""Indexing by syntax and by function."""

import numpy as np


def _writing(key, value=lambda part: np.sin(part) + 1):
    """A record that assigns to `cube[key(...)]`, and then updates it in place."""

    def write(cube, i, grid, count):
        where = key(i % 2, grid, count)
        cube[where] = value(cube[where])
        cube[where] *= cube[0, 0, 0]
        return cube

    return write


def _reading(key):
    return lambda cube, i, grid, count: cube[key(i % 2, grid, count)]


# Each takes indices with repeats, a mask for the last two axes, and the integer 3.
_KEYS = {
    "element": lambda i, grid, k: (1, -1, k),
    "row": lambda i, grid, k: k - 4,
    "run-time integer": lambda i, grid, k: (i[0], ..., i[1] - 1),
    "steps": lambda i, grid, k: np.s_[:, ::2, k:0:-2],
    "clamped slices": lambda i, grid, k: np.s_[-9:9, k - 5 :, : k + 9],
    "run-time slices": lambda i, grid, k: np.s_[i[0] :, : -i[0], :: i[0] + 1],
    "empty slice": lambda i, grid, k: np.s_[:, k:1],
    "new axes": lambda i, grid, k: (None, ..., None, 1),
    "everything": lambda i, grid, k: ...,
    "array": lambda i, grid, k: i,
    "list": lambda i, grid, k: (slice(None), [2, -1, 0]),
    "adjacent arrays": lambda i, grid, k: (slice(None), i[:, None], i - 2),
    "separated arrays": lambda i, grid, k: (i, slice(1, None), i),
    "integer and array": lambda i, grid, k: (0, slice(None), i),
    "mask": lambda i, grid, k: (slice(None), grid),
    "mask and array": lambda i, grid, k: (i[:1], slice(None), grid[0]),
}


def _overlapping(long):
    long[2:] = long[:-2]
    long[1:] += long[:-1]
    long[::-1] *= long
    return long


def _through_views(m, s):
    corner, column, flat = m[1:, ::2], m.T[1], m.reshape(-1)
    corner *= s
    column[...] = corner[0, 0]
    flat[::5] += column
    return corner, column, flat


def _masked_writes(m, n, grid, s):
    m[grid] = s
    n[n < 0] *= -s
    m[m[:, 0] > 0] = n[0]
    return m, n


def _flat(f, square, s, i, triple):
    f(square)[::5] += s
    f(square.T)[1] = 7
    f(square)[i[1:] + 8] = triple
    return f(square)[-6], f(square.T)[i], f(square)[2:9], np.sum(f(square))


@np.vectorize
def _ramp(x, slope):
    return x * slope if x > 0 else np.expm1(x)


SYNTAX = {
    **{f"read {name}": _reading(key) for name, key in _KEYS.items()},
    **{f"write {name}": _writing(key) for name, key in _KEYS.items()},
    "write broadcast": _writing(_KEYS["adjacent arrays"], lambda part: part[0, 0]),
    "write overlapping": _overlapping,
    "write through views": _through_views,
    "write masked": _masked_writes,
    "vectorized outside": lambda m, s: _ramp(m, s),
    "extremes": lambda v: (max(v[0], v[1]), min(v[2], v[3])),
    "run-time broadcast": lambda v, w, i: v[: i[3]] * w[: i[0]],
    "operators": lambda v, positive, m, tall, s: (
        (v + s - 1) * -v / positive**s,
        abs(+v) % s + v // s,
        m @ tall,
        (v < s) & ~(v >= 0) | (v == s),
    ),
    "integer operators": lambda signed, j, count: (
        (signed // j, signed % count, signed / j, signed**2),
        (signed << j) ^ (signed >> 1),
    ),
}


def _in_place(f, target, *args, **kwargs):
    return f(target, *args, **kwargs), target


TABLE = {
    "where": lambda f, v, w, grid, s, single: (
        f(v > 0, v, w[:, None]),
        f(grid),
        f(s > 0, s, 0),
        f(single > 0.5, single, 0.0),
        f(v > 0, np.sqrt(v), 0),
    ),
    "nonzero .nonzero flatnonzero argwhere": lambda f, grid, signed: (f(grid), f(signed)),
    "take .take": lambda f, m, i, signed: (
        f(m, i),
        f(m, 1, axis=1),
        f(m, 5),
        f(m, signed, 1, mode="wrap"),
        f(m, signed, 0, mode="clip"),
    ),
    "take_along_axis": lambda f, m, places, i: (f(m, places, 1), f(m, i, None)),
    "put_along_axis": lambda f, m, places, s: _in_place(f, m, places, s, 1),
    "compress": lambda f, m, grid: (f(grid[0], m, 1), f(grid[0], m)),
    ".compress": lambda f, m, grid: f(m, grid[0], 1),
    "extract": lambda f, m, grid: f(grid, m),
    "choose .choose": lambda f, i, v, w: (f(i % 3, [v, w, 2]), f(i, (v, w), mode="clip")),
    "delete": lambda f, m, v, i: (
        f(m, 1, 0),
        f(v, -1),
        f(v, i[:2]),
        f(v, (0, 2)),
        f(m, slice(1, 3), 1),
        f(v, i[0]),
    ),
    "ix_": lambda f, i, mask: f(i, mask, [1, 2]),
    "unravel_index": lambda f, i, m: (f(i, (2, 3)), f(np.argmax(m), m.shape)),
    "ravel_multi_index": lambda f, i, j: (f((i, j), (5, 4)), f((i, j), (2, 3), "wrap")),
    "put .put": lambda f, m, i, triple: _in_place(f, m.T, i - 2, triple),
    "place putmask": lambda f, m, grid, v: _in_place(f, m, grid, v),
    "copyto": lambda f, m, n, row, grid: (_in_place(f, m, row, where=grid), _in_place(f, n, 2)),
    "s_.__getitem__": lambda f, m, count: m[f((slice(1, count), -1))],
    ".flat": _flat,
    "ndenumerate": lambda f, m: sum(value * (i - j) for (i, j), value in f(m)),
    "multiply.at maximum.at minimum.at": lambda f, v, w, i: _in_place(f, v, i, w),
    "apply_along_axis": lambda f, cube, s: (f(np.sum, 1, cube), f(np.outer, 0, cube, [s, 1])),
    "vectorize": lambda f, m, s: (
        f(lambda x, y: x * y if x > 0 else np.sin(x))(m, s),
        f(lambda x, y: (x * y, 3 * x, x > 0), otypes=[float, int, bool])(m, y=s),
        f(lambda x, row, k: x * row[k], excluded=[1, "k"])(m, m[0], k=1),
        f(lambda row, y: (row * y, row @ row), signature="(n),()->(n),()")(m, s),
    ),
    "trim_zeros": lambda f, positive, i: (f(positive, "f"), f(i * (i > 1)), f(0 * i, "b")),
    "fromiter": lambda f, v: (f((x * x for x in v), float), f(map(abs, v), np.float32, 2)),
    "fromfunction": lambda f, s, count: f(lambda i, j: i * s + j, (count, 2)),
    "piecewise": lambda f, m, s: (
        f(m, [m < -1, m > 0], [s, np.sqrt, lambda x: x * s]),
        f(m[0], m[0] > 0, [np.sqrt, s]),
    ),
    ".fill": lambda f, m, s: _in_place(f, m[1], s),
    "add.at subtract.at": lambda f, v, w, m, i: (
        _in_place(f, v, i, w),
        _in_place(f, m, (i % 3, i % 2), 1),
    ),
    "diagonal .diagonal trace .trace": lambda f, m, cube: (
        f(m),
        f(m, -1),
        f(m, 7),
        f(-cube, 1, 2, 1),
    ),
    "linalg.diagonal linalg.trace": lambda f, cube: f(cube, offset=1),
    "diag diagflat": lambda f, v, m, i: (f(v), f(v, 2), f(i, -1), f(m, 1)),
    "fill_diagonal": lambda f, m, tall, triple: (_in_place(f, m, triple), _in_place(f, tall, 0)),
    "diag_indices": lambda f, count: (f(count), f(2, count)),
    "tril_indices triu_indices": lambda f, count: (f(count), f(4, 1, count)),
    "diag_indices_from tril_indices_from triu_indices_from": lambda f, square: f(square),
    "tril triu": lambda f, cube, grid, triple: (f(cube), f(grid, 1), f(triple, -1)),
    "vander": lambda f, with_zeros, j: (f(with_zeros), f(j, 3, increasing=True)),
}
