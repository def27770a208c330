"""Reading MindRecord files, a row at a time."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import json
import os
import sqlite3
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler.dataset import rows
from ad_compiler.dataset.epochs import Row
from ad_compiler.dataset.mindrecord.schema import VERSION, Schema
from ad_compiler.dataset.samplers import chosen_sampler
from ad_compiler.dataset.sources import IndexedDataset

_SPANS = """
    SELECT PAGE_ID_RAW, PAGE_OFFSET_RAW, PAGE_OFFSET_RAW_END,
           PAGE_ID_BLOB, PAGE_OFFSET_BLOB, PAGE_OFFSET_BLOB_END FROM INDEXES ORDER BY ROW_ID
"""


@contextlib.contextmanager
def _blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError, struct.error, sqlite3.Error) as why:
        raise ValueError(f"cannot read the MindRecord file {path}: {why}") from None


class _Shard:
    def __init__(self, path: Path) -> None:
        self.path, size = path, path.stat().st_size
        with _blamed(path), path.open("rb") as file:
            if not 0 < (length := int.from_bytes(file.read(8), "little")) < size:
                raise ValueError("it is of another kind, or was never committed")
            header = json.loads(file.read(length))
            if header["version"] != VERSION:
                raise ValueError(f"its version is {header['version']}, not {VERSION}")
            self.schema = Schema(header["schema"][0]["schema"])
            self.family = [path.with_name(Path(name).name) for name in header["shard_addresses"]]
            spans = self._indexed().reshape(-1, 2, 3)
            # For each row's scalars and blob, where they start and end in the file.
            self.spans = (
                header["header_size"] + header["page_size"] * spans[..., :1] + spans[..., 1:]
            )
            blobs = [page for page in header["page"] or () if page["page_type"] == "BLOB_DATA"]
            if len(spans) != max((page["end_row_id"] for page in blobs), default=0):
                raise ValueError("its index is that of another file")
            if self.spans.max(initial=0) > size:
                raise ValueError("it is cut off")

    def _indexed(self) -> Any:
        if not (path := Path(f"{self.path}.db")).is_file():
            raise FileNotFoundError(f"{self.path} needs its index {path.name} beside it")
        address = f"{path.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as index:
            return np.array(index.execute(_SPANS).fetchall(), np.int64)

    def read(self, number: int, names: list[str]) -> Row:
        with _blamed(self.path), self.path.open("rb") as file:
            parts = []
            for start, end in self.spans[number].tolist():
                file.seek(start)
                length = int.from_bytes(file.read(8), "little")
                if length != end - start - 8 or len(part := file.read(length)) != length:
                    raise ValueError(f"row {number} is not where its index says")
                parts.append(part)
            return self.schema.decode(parts[0], parts[1], names)


class MindDataset(IndexedDataset):
    """One name stands for all the shards that were written with it, and a list for just those."""

    def __init__(
        self,
        dataset_files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        columns_list: Sequence[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        *,
        num_samples: int | None = None,
    ) -> None:
        order = chosen_sampler(num_samples, shuffle, sampler, num_shards, shard_id)
        if isinstance(dataset_files, str | os.PathLike):
            given = _Shard(Path(dataset_files))
            shards = [given] if len(given.family) == 1 else list(map(_Shard, given.family))
        elif not (shards := [_Shard(Path(name)) for name in dataset_files]):
            raise ValueError("`dataset_files` is empty")
        fields = shards[0].schema.fields
        for shard in shards:
            if shard.schema.fields != fields:
                raise ValueError(f"{shard.path} and {shards[0].path} differ in their schemas")
        names = rows.name_list("columns_list", columns_list or list(fields))
        rows.places_of("columns_list", names, list(fields))
        starts = [0, *itertools.accumulate(len(shard.spans) for shard in shards)]

        def read(index: int) -> Row:
            place = bisect.bisect_right(starts, index) - 1
            return shards[place].read(index - starts[place], names)

        super().__init__(names, read, lambda: starts[-1], order)
