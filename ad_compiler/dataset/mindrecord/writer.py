"""Writing MindRecord files, a page at a time."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ad_compiler.dataset.mindrecord.schema import VERSION, Schema
from ad_compiler.nn import checks

_INDEX_COLUMNS = (
    *("ROW_ID", "ROW_GROUP_ID"),
    *("PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
    *("PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
)


def _with_length(data: bytes) -> bytes:
    return len(data).to_bytes(8, "little") + data


class _Shard:
    """One file. Each group of rows takes two pages: one of blobs, then one of scalars."""

    def __init__(self, path: Path, number: int, header_size: int, page_size: int) -> None:
        self.path, self.number = path, number
        self.header_size, self.page_size = header_size, page_size
        self.pages: list[dict[str, Any]] = []
        self.index: list[list[int]] = []
        self._filling, self._first_row = (bytearray(), bytearray()), 0
        Path(f"{path}.db").unlink(missing_ok=True)
        path.write_bytes(b"")

    def add(self, parts: Sequence[bytes]) -> None:
        pairs = list(zip(self._filling, parts, strict=True))
        if any(len(page) + len(part) > self.page_size for page, part in pairs):
            self._flush()
        entry = [len(self.index), len(self.pages) // 2]
        for page_id, (page, part) in enumerate(pairs, len(self.pages)):
            entry += page_id, len(page), len(page) + len(part)
            page += part
        self.index.append(entry)

    def _flush(self) -> None:
        group = len(self.pages) // 2
        with self.path.open("r+b") as file:
            for kind, page in zip(("BLOB_DATA", "RAW_DATA"), self._filling, strict=True):
                file.seek(self.header_size + len(self.pages) * self.page_size)
                file.write(page)
                note = {"page_id": len(self.pages), "page_size": len(page), "page_type": kind}
                note |= {"page_type_id": group, "row_group_ids": [{"id": group, "offset": 0}]}
                note |= {"start_row_id": self._first_row, "end_row_id": len(self.index)}
                self.pages.append(note | {"shard_id": self.number})
                page.clear()
        self._first_row = len(self.index)

    def commit(self, common: dict[str, Any]) -> None:
        if len(self.index) > self._first_row:
            self._flush()
        own = {"page": self.pages, "shard_id": self.number}
        if len(header := _with_length(json.dumps(common | own).encode())) > self.header_size:
            raise ValueError(f"the header takes {len(header)} bytes; raise `set_header_size`")
        with self.path.open("r+b") as file:
            file.write(header)
        with contextlib.closing(sqlite3.connect(f"{self.path}.db")) as index, index:
            columns = ", ".join(f"{name} INT NOT NULL" for name in _INDEX_COLUMNS)
            index.execute(f"CREATE TABLE INDEXES({columns}, PRIMARY KEY(ROW_ID))")
            index.executemany("INSERT INTO INDEXES VALUES(?, ?, ?, ?, ?, ?, ?, ?)", self.index)
            index.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
            index.execute("INSERT INTO SHARD_NAME VALUES(?)", [self.path.name])


class FileWriter:
    """Call `add_schema`, `write_raw_data` as often as needed, and `commit`.

    Several shards are named `file_name` and their number. Each gets an index, with `.db` added.
    """

    def __init__(
        self, file_name: str | os.PathLike[str], shard_num: int = 1, overwrite: bool = False
    ) -> None:
        count = checks.count("shard_num", shard_num)
        ends = [f"{number:0{len(str(count - 1))}}" for number in range(count)]
        self._paths = [Path(f"{os.fspath(file_name)}{end * (count > 1)}") for end in ends]
        for path in () if checks.flag("overwrite", overwrite) else self._paths:
            if path.exists() or Path(f"{path}.db").exists():
                raise FileExistsError(f"{path} or its index exists; pass `overwrite=True`")
        self._sizes = {"header_size": 2**24, "page_size": 2**25}
        self._schema: Schema | None = None
        self._shards: list[_Shard] = []
        self._description, self._count, self._is_committed = "", 0, False

    def add_schema(self, content: Mapping[str, Any], desc: str | None = None) -> None:
        if self._schema is not None:
            raise RuntimeError("a MindRecord file has only one schema")
        self._schema, self._description = Schema(content), desc or ""

    def add_index(self, index_fields: Sequence[str]) -> None:
        """Only checks the names. Rows are found by their number, never by a field."""
        schema = self._required_schema()
        for name in index_fields:
            if name not in schema.fields or name in schema.blobs:
                raise ValueError(f"{name!r} is no field of one number or string")

    def set_header_size(self, header_size: int) -> None:
        self._set_size("header_size", header_size)

    def set_page_size(self, page_size: int) -> None:
        self._set_size("page_size", page_size)

    def _set_size(self, name: str, size: int) -> None:
        if self._shards:
            raise RuntimeError(f"`{name}` must be set before the first row is written")
        self._sizes[name] = checks.count(name, size)

    def _required_schema(self) -> Schema:
        if self._schema is None or self._is_committed:
            raise RuntimeError("a FileWriter is used after `add_schema` and before `commit`")
        return self._schema

    def _opened(self) -> list[_Shard]:
        if not self._shards:
            self._shards = [_Shard(path, n, **self._sizes) for n, path in enumerate(self._paths)]
        return self._shards

    def write_raw_data(
        self, raw_data: Sequence[Mapping[str, Any]], parallel_writer: bool = False
    ) -> None:
        """Add rows, each a dict. If one does not fit the schema, none is added."""
        encoded = map(self._required_schema().encode, checks.instance("raw_data", raw_data, list))
        rows = [(_with_length(blob), _with_length(scalars)) for scalars, blob in encoded]
        if (size := max((len(p) for row in rows for p in row), default=0)) > self._sizes[
            "page_size"
        ]:
            raise ValueError(f"a row takes {size} bytes, more than a page; raise `set_page_size`")
        # The shards stay level, and each takes one run of these rows.
        numbers = sorted((self._count + k) % len(self._paths) for k in range(len(rows)))
        for number, row in zip(numbers, rows, strict=True):
            self._opened()[number].add(row)
        self._count += len(rows)

    def commit(self) -> None:
        schema = self._required_schema()
        described = {"schema": schema.fields, "blob_fields": schema.blobs}
        common: dict[str, Any] = {"version": VERSION, "compression_size": 0, **self._sizes}
        common["schema"] = [described | {"desc": self._description}]
        common["shard_addresses"] = [path.name for path in self._paths]
        for shard in self._opened():
            shard.commit(common | {"index_fields": None, "statistics": None})
        self._is_committed = True
