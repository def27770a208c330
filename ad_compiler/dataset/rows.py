"""Operations on streams of rows. A row has an ndarray, or a dict of them, for each column."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.dataset.epochs import Row


class FileBytes(np.ndarray):
    """The content of a file, which knows its name for the error of a later `Decode`."""

    path: str | None = None


def owned(value: Any, column: str) -> Any:
    """A copy, because transforms may write to their input and sources may reuse a buffer."""
    if isinstance(value, dict):
        return {key: owned(part, column) for key, part in value.items()}
    if isinstance(value, FileBytes) and value.path:
        return value
    array = np.asarray(value).copy()
    if array.dtype.kind == "O":
        raise TypeError(f"the column {column!r} holds numbers or strings, not {value!r:.60}")
    return array


def as_row(values: Sequence[Any], names: Sequence[str], maker: str) -> Row:
    if len(values) != len(names):
        raise ValueError(f"{maker} gave {len(values)} values for the columns {list(names)}")
    return tuple(map(owned, values, names))


def name_list(argument: str, names: Any) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names or ())
    if not listed or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"`{argument}` must be a name or a list of names, not {names!r}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"two columns have one name in {listed}")
    return listed


def places_of(argument: str, wanted: Any, names: list[str]) -> list[int]:
    listed = name_list(argument, wanted)
    if unknown := [name for name in listed if name not in names]:
        raise ValueError(f"`{argument}` has {unknown[0]!r}, but the columns are {names}")
    return [names.index(name) for name in listed]


class Rewiring:
    """Which columns a function reads, and where its results go."""

    def __init__(self, names: list[str], inputs: Any, outputs: Any) -> None:
        self.reads = places_of("input_columns", inputs, names)
        self.outputs = name_list("output_columns", outputs or inputs)
        places, made = range(len(names)), range(len(names), len(names) + len(self.outputs))
        if len(made) == len(self.reads):
            replaced = dict(zip(self.reads, made, strict=True))
            self._layout = [replaced.get(place, place) for place in places]
        else:
            self._layout = [*made, *(place for place in places if place not in self.reads)]
        self.names = name_list("output_columns", self.merged(names, self.outputs))

    def merged(self, row: Sequence[Any], results: Sequence[Any]) -> Row:
        both = (*row, *results)
        return tuple([both[place] for place in self._layout])


def mapped(rows: Iterable[Row], function: Callable[..., Row], wiring: Rewiring) -> Iterator[Row]:
    for row in rows:
        results = function(*[row[place] for place in wiring.reads])
        yield wiring.merged(row, as_row(results, wiring.outputs, "the operation of `map`"))


def shuffled(rows: Iterator[Row], size: int, order: np.random.Generator) -> Iterator[Row]:
    buffer = list(itertools.islice(rows, size))
    for row in rows:
        place = order.integers(size)
        yield buffer[place]
        buffer[place] = row
    yield from (buffer[place] for place in order.permutation(len(buffer)))


def stacked(values: Sequence[Any], column: str) -> Any:
    if isinstance(first := values[0], dict):
        if any(not isinstance(each, dict) or each.keys() != first.keys() for each in values):
            raise ValueError(f"cannot batch the column {column!r}: its dicts have different keys")
        return {key: stacked([each[key] for each in values], column) for key in first}
    arrays = [np.asarray(value) for value in values]
    shape, dtype = arrays[0].shape, arrays[0].dtype
    for each in arrays:
        if each.shape != shape or (each.dtype != dtype and {each.dtype.kind, dtype.kind} - {*"SU"}):
            raise ValueError(
                f"cannot batch the column {column!r}: one row is {dtype}{list(shape)} "
                f"and another is {each.dtype}{list(each.shape)}"
            )
    return np.array(arrays)


def groups(rows: Iterator[Row], size: int, drop_remainder: bool) -> Iterator[Row]:
    """For each batch, a list of values for each column."""
    while len(group := list(itertools.islice(rows, size))) >= (size if drop_remainder else 1):
        yield tuple(map(list, zip(*group, strict=True)))


class BatchInfo(NamedTuple):
    """The last argument of a `per_batch_map`. Both numbers count from 0."""

    epoch: int
    batch: int

    def get_epoch_num(self) -> int:
        return self.epoch

    def get_batch_num(self) -> int:
        return self.batch


def mapped_groups(
    batches: Iterable[Row], function: Callable[..., Any], wiring: Rewiring, epoch: int
) -> Iterator[Row]:
    for number, batch in enumerate(batches):
        results = function(*[batch[place] for place in wiring.reads], BatchInfo(epoch, number))
        results = results if isinstance(results, tuple) else (results,)
        if len(results) != len(wiring.outputs):
            raise ValueError(
                f"`per_batch_map` gave {len(results)} values for the columns {wiring.outputs}"
            )
        yield wiring.merged(batch, results)
