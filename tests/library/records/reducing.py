"""Reductions, scans, statistics, sorting and calculus."""

import numpy as np


def _in_place(f, m):
    return f(m, 0), m


def _into(f, m, n):
    return f(m, 0, None, n[0]), f(m, axis=1, out=n[:, 1]), n


TABLE = {
    "sum .sum prod .prod": [
        lambda f, cube, m, grid, j, empty: (
            f(cube, (0, -1), keepdims=True),
            f(m, 1, where=grid, initial=2),
            f(j),
            f(grid, 0),
            f(j, dtype=float),
            f(empty, 0),
        ),
        lambda f, with_zeros: (f(with_zeros[:3]), f(with_zeros)),
    ],
    "max amax .max min amin .min": lambda f, cube, m, grid, edges, empty: (
        f(m),
        f(cube, (0, 2), keepdims=True),
        f(m, 1, initial=0.1, where=grid),
        f(edges),
        f(grid),
        f(empty, initial=2),
        f(m, (), initial=0.1),
        f(m[grid], initial=0.1),
    ),
    "mean .mean": [
        lambda f, m, grid, i, single: (
            f(m),
            f(m, 0, keepdims=True),
            f(m, where=grid),
            f(i),
            f(single),
        ),
        _into,
    ],
    "var .var std .std": lambda f, m, grid, i, single: (
        f(m),
        f(m, 1, ddof=1, keepdims=True),
        f(m, where=grid),
        f(i),
        f(single),
    ),
    "ptp argmax .argmax argmin .argmin count_nonzero any .any all .all": lambda f, m, i, edges: (
        f(m),
        f(m, 1, keepdims=True),
        f(i, axis=0),
        f(edges),
    ),
    """nansum nanprod nanmax nanmin nanargmax nanargmin nanmean nanvar nanstd nanmedian nancumsum
    nancumprod""": lambda f, holes, i: (f(holes), f(holes, 1), f(i)),
    "add.reduce multiply.reduce maximum.reduce minimum.reduce logaddexp.reduce": (
        lambda f, m, n: (f(m), f([m, n]), f(m, None), f(m, 1, keepdims=True))
    ),
    "logical_and.reduce logical_or.reduce": lambda f, grid: (f(grid), f(grid, 1)),
    "cumsum .cumsum cumprod .cumprod": lambda f, cube, with_zeros, j, single, empty: (
        f(cube, 1),
        f(with_zeros),
        f(j),
        f(single),
        f(empty, 0),
    ),
    "cumulative_sum cumulative_prod": lambda f, m, v: (f(v), f(m, axis=1, include_initial=True)),
    "fmax.accumulate fmin.accumulate": lambda f, m, j, holes: (f(m), f(j), f(holes), f(holes, 1)),
    """add.accumulate multiply.accumulate maximum.accumulate minimum.accumulate
    logaddexp.accumulate""": lambda f, m, j, edges: (f(m), f(m, 1), f(j), f(edges)),
    "average": lambda f, m, v, positive, triple, cube: (
        f(cube, (2, 1), m.T**2),
        f(m, 0, returned=True),
        f(v, weights=positive),
        f(m, 0, triple**2, True),
    ),
    "cov": lambda f, m, v, w, positive, j: (
        f(m),
        f(m, rowvar=False, bias=True),
        f(v),
        f(v, w, fweights=j, aweights=positive),
    ),
    "corrcoef": lambda f, m, v, w: (f(m, rowvar=False), f(v, w)),
    "median": lambda f, cube, v, i, edges: (
        f(cube, (0, 2), keepdims=True),
        f(v),
        f(i[1:]),
        f(edges),
        (f(edges[5:7]), f(edges[[5, 7]]), f(i[i > 9]), f(v[v > -0.5])),
    ),
    "quantile percentile": [
        lambda f, m, v, s, single: (f(m, [0.1, 1.0], 1), f(v, s), f(single, 0.3)),
        lambda f, i, v: (f(i, 0.6, method="lower"), f(v, 0.6, method="higher")),
        lambda f, v: (f(v, 0.4, method="nearest"), f(v, 0.6, method="midpoint")),
    ],
    "nanquantile nanpercentile": lambda f, holes: f(holes, [0.3, 0.8], axis=1),
    "histogram": lambda f, long, v, w, rising: (
        f(long, 4),
        f(long[long > 9], 2),
        f(v, rising, weights=w),
        f(v, 3, (-1, 1), density=True),
        f(np.arange(-3, 34) * 0.1 + 0 * v[0], 30, (0, 3)),
    ),
    "sort": lambda f, m, long, i, edges: (f(m), f(m, 0), f(m, None), f(long), f(i), f(edges)),
    ".sort": _in_place,
    "argsort .argsort": lambda f, cube, long, i: (  # the order of ties is NumPy's to choose
        np.take_along_axis(cube, f(cube, 1), 1),
        long[f(long)],
        f(i, kind="stable"),
    ),
    "partition": lambda f, m: f(m, 2)[:, 2],
    "argpartition .argpartition": lambda f, m: np.take_along_axis(m, f(m, 2), 1)[:, 2],
    "lexsort": lambda f, i, j: f((i, j)),
    "searchsorted .searchsorted": lambda f, rising, m, i, edges: (
        f(rising, m),
        f(rising, 0.5),
        f(np.sort(i), i, "right"),
        f(edges, edges, sorter=np.argsort(edges)),
    ),
    "digitize": lambda f, rising, v: (f(v, rising), f(v, rising[::-1], right=True)),
    "bincount": lambda f, i, v: (f(i), f(i, v, minlength=7), f(i[:0])),
    "repeat .repeat": lambda f, m, v, i, count: (f(m, count), f(m, 2, axis=0), f(v, i)),
    "unique": lambda f, v, i, places, edges: (f(v), f(i, True, True, True), f(places), f(edges)),
    "unique_values": lambda f, i: np.sort(f(i)),
    "unique_all unique_counts unique_inverse": lambda f, places: f(places),
    "add.reduceat": lambda f, m, v, i: (f(v, i), f(m, [0, 2], 1), f(i, [1, 3])),
    "isin": lambda f, places, i, edges: (f(places, i), f(i, [1, 3], invert=True), f(edges, edges)),
    "setdiff1d intersect1d union1d": lambda f, i, j: f(i, j),
    "diff": lambda f, m, long, s, mask: (
        f(m, axis=0),
        f(long, 2),
        f(m, prepend=s),
        f(mask),
        f(m, 5),
    ),
    "ediff1d": lambda f, m, s: (f(m), f(m, s, [1, 2])),
    "gradient": [
        lambda f, m, s, i: (f(m), f(m, s, axis=1, edge_order=2), f(i)),
        lambda f, v, rising, count: (f(v, rising), f(v, rising, edge_order=count - 1)),
    ],
    "scipy.integrate.cumulative_trapezoid": lambda f, m, row: (f(m, row, initial=0), f(m, axis=0)),
    "trapezoid scipy.integrate.trapezoid": lambda f, m, row, n, s: (
        f(m, row),
        f(m, n, axis=0),
        f(row, dx=s),
    ),
    "unwrap": lambda f, m: (f(4 * m), f(m, axis=0, period=1.5)),
    "interp": lambda f, m, rising, v, s, edges: (
        f(2 * m, rising, v),
        f(s, rising, v),
        f(2 * m, rising, v, left=s, right=2),
        f(m, rising, v, period=2.7),
        f(edges, [0, 1], [2, 5]),
        f(np.arange(-1, 18) / 2, np.arange(9), edges),
        f(0.5, [-np.inf, 1], edges[[2, 2]]),
    ),
    "convolve correlate": [
        lambda f, long, row, i, j: (f(long, row), f(long, row, "same"), f(i, j, "full")),
        lambda f, row, long: (f(row, long, "same"), f(row, long, "valid")),
        lambda f, single, edges, mask: (f(single, edges[4:], "full"), f(mask, mask[1:], "same")),
        lambda f, v, w: (f(v[v > -0.5], w, "same"), f(w[:2], v[v > -0.5], "valid")),
    ],
    "polyval": lambda f, triple, m, s, i: (f(triple, m), f([s, 2, 1], s), f(i, 2)),
    "polynomial.polynomial.polyval": lambda f, v, triple, m: (f(v, triple), f(v, m)),
    "polyder polyint": lambda f, v, i: (f(v), f(i)),
}
