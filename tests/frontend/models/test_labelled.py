"""Columns of data frames, by a small imitation of their protocol."""

import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad
from ad_compiler.frontend.models import frames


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


class Series(Column):
    """Given labels, it takes the values of a column in their order."""

    def __init__(self, data, index=None):
        index = list(getattr(data, "labels", range(len(data))) if index is None else index)
        if isinstance(data, Column):
            data = data.values[[data.labels.index(each) for each in index]]
        super().__init__(np.array(data), index)

    def __len__(self):
        return len(self.values)


class Table(Frame):
    def __init__(self, data):
        self.columns = {name: np.array(x) for name, x in data.items()}

    def copy(self):
        return Table(self.columns)

    def __getitem__(self, name):
        return Series(self.columns[name])

    def __setitem__(self, name, value):
        self.columns[name] = np.array(np.broadcast_to(value, len(self)))


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(frames, "library_module", lambda file: "tables")


def made_column(x):
    values = x * x
    column = Series(values, ["a", "b"])
    values[0] = 0.0
    return (Series(column, ["a", "b"]) * column).sum() + Series([x[0], 1.0]).std()


def made_table(x):
    table = Table({"u": Series(DATA.t.values * x[0]), "v": [1.0, 2.0, 4.0]})
    table["w"] = table.u * table["v"]
    table.copy()["u"] = 0.0
    table = table.copy()
    table["v"] = x[1]
    if x[1] > 0:
        table["w"] = table.w * table.v
    return table.w.sum() * len(table) + table.to_numpy()[2] @ np.arange(3.0)


@pytest.mark.parametrize("program", [made_column, made_table])
def test_run_time_values_can_be_given_labels(program, installed):
    check_program(program, POINTS)


def test_labels_that_come_to_move_the_values_are_refused(installed):
    labels = ["a", "b"]

    def first(x):
        return Series(Series(x, ["a", "b"]), labels).to_numpy()[0]

    compiled = ad.compile(first, backend="python")
    assert compiled(POINTS[0]) == POINTS[0][0]
    labels.reverse()
    with pytest.raises(ad.CompileError, match="aligning"):
        compiled(POINTS[0])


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
