"""Columns of data frames, by a small imitation of their protocol."""

import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad


class Column(np.lib.mixins.NDArrayOperatorsMixin):
    """Operands are aligned by their labels, and a sum skips NaN."""

    def __init__(self, values, labels):
        self.values, self.labels, self.dtype = values, labels, values.dtype

    def keys(self):
        return self.labels

    def to_numpy(self):
        return self.values.copy()

    def sum(self, **_):
        return np.nansum(self.values)

    def std(self):
        return np.nanstd(self.values, ddof=1)

    def __setitem__(self, mask, value):
        self.values[mask.values] = value

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __array_ufunc__(self, ufunc, method, *operands):
        def aligned(x):
            is_column = isinstance(x, Column)
            return x.values[[x.labels.index(each) for each in self.labels]] if is_column else x

        return Column(ufunc(*map(aligned, operands)), self.labels)


class Frame:
    def __init__(self, **columns):
        self.columns = columns

    def keys(self):
        return list(self.columns)

    def to_numpy(self):
        return np.column_stack(list(self.columns.values()))

    __array__ = to_numpy

    def __len__(self):
        return len(self.to_numpy())

    def __getitem__(self, name):
        return Column(self.columns[name], list(range(len(self))))

    def __getattr__(self, name):
        if name not in vars(self).get("columns", ()):
            raise AttributeError(name)
        return self[name]


def frame():
    return Frame(t=np.array([0.5, 1.0, 2.0]), y=np.array([1.5, 0.25, 3.0]))


DATA = frame()
POINTS = [np.array([0.5, 1.5]), np.array([2.0, -0.7])]


def residuals(x):
    return np.sum((x[0] * np.exp(-x[1] * DATA["t"]) - DATA.y) ** 2) / len(DATA)


def as_arrays(x):
    first, second = DATA.t.to_numpy(), DATA.t.to_numpy()
    first *= x[0]
    first += DATA.y.values
    return first @ second + np.sum(DATA.to_numpy() @ x) + DATA.y.values[1] * x[1]


def reductions(x):
    return (DATA.t * x[0]).std() + DATA.y.std() * np.sum(np.where(DATA.t > x[1], DATA.y, x[0]))


def through_branches(x):
    column = DATA.t
    if x[1] > 0:
        column = column * x[0]
    for _ in range(5):
        column = column * x[1] + DATA.y
    column[column > 9] = x[0]
    return column.sum()


@pytest.mark.parametrize("program", [residuals, as_arrays, reductions, through_branches])
def test_columns_are_arrays(program):
    check_program(program, POINTS)


def weighted(a, data):
    return (a * data.t + data.y).sum()


def test_a_changed_frame_is_seen_without_a_compile():
    compiled, data = ad.compile(weighted, backend="python"), frame()
    for _ in range(2):
        assert compiled(2.0, data) == pytest.approx(weighted(2.0, data))
        data.columns["t"][0] += 1
        data.columns["y"] = data.columns["y"] * 2
    assert ad.cache_info(compiled).compiles == 1


def test_a_nan_that_a_sum_would_skip_is_refused():
    compiled, data = ad.compile(weighted, backend="python"), frame()
    compiled(2.0, data)
    data.columns["y"][1] = np.nan
    with pytest.raises(ad.CompileError, match="NaN"):
        compiled(2.0, data)


def test_other_labels_are_refused():
    compiled = ad.compile(lambda a, u, v: (a * u + v).sum(), backend="python")
    first = Column(np.array([1.0, 2.0]), ["a", "b"])
    assert compiled(2.0, first, Column(np.ones(2), ["a", "b"])) == 8
    with pytest.raises(ad.CompileError, match="labels"):
        compiled(2.0, first, Column(np.ones(2), ["b", "a"]))


def test_a_column_that_appears_is_seen():
    compiled, data = ad.compile(lambda data: hasattr(data, "z"), backend="python"), frame()
    assert not compiled(data)
    data.columns["z"] = np.zeros(3)
    assert compiled(data)
