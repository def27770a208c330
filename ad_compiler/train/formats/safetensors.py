"""The safetensors format: a JSON header, then raw arrays."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from ad_compiler.train.formats.common import (
    BFLOAT16,
    NO_CHECKSUM,
    Contents,
    Damaged,
    Entries,
    Stored,
    checksum,
    code_of,
    content_of,
    optional_module,
    verify,
)

_DTYPES = {"BOOL": "b1", "BF16": BFLOAT16} | {
    f"{code[0].upper()}{8 * int(code[1])}": code
    for code in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]
}
_TYPE_NAMES = {code: name for name, code in _DTYPES.items()}
_HEADER_KEY, _NAMING_KEY = "__metadata__", "ad_compiler_naming"
_FORMAT = {"format": "ms"}
_MOST_HEADER_BYTES = 10**8  # the format's own limit


def encode(entries: Entries, crc_check: bool, naming: str | None) -> Iterator[bytes]:
    """An array at a time, where the package would hold two copies of all. It has a checksum."""
    arrays = {}
    for name, value in entries.items():
        if isinstance(value, str):
            raise TypeError(f"{name!r} is a string, which needs format='ckpt'")
        if name == _HEADER_KEY:
            raise ValueError(f"safetensors reserves the name {name!r}, which needs format='ckpt'")
        if code_of(value) not in _TYPE_NAMES:
            raise TypeError(f"{name!r} is {value.dtype}, which safetensors cannot hold")
        arrays[name] = value
    metadata = _FORMAT | {"crc_num": checksum(arrays), _NAMING_KEY: naming or "names"}
    header: dict[str, Any] = {_HEADER_KEY: metadata}
    # With the widest types first, each array is aligned for readers that map the file.
    order, end = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])), 0
    for name, array in order:
        span = end, (end := end + array.nbytes)
        header[name] = {"dtype": _TYPE_NAMES[code_of(array)], "shape": array.shape}
        header[name]["data_offsets"] = span
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    yield from (content_of(array) for _, array in order)


def _header(file: BinaryIO) -> tuple[Any, int]:
    """The header, and where the arrays start."""
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    return json.loads(file.read(min(length, _MOST_HEADER_BYTES))), 8 + length


def _first_cut_array(file: BinaryIO) -> str | None:
    """If the header is whole, it tells which array the file ends in."""
    try:
        (header, start), size = _header(file), file.seek(0, os.SEEK_END)
        ends = {name: at["data_offsets"][1] for name, at in header.items() if name != _HEADER_KEY}
        return min((end, name) for name, end in ends.items() if start + end > size)[1]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def decode(file: BinaryIO, crc_check: bool) -> Contents:
    package = optional_module("safetensors", "safetensors")
    try:
        # The package checks the header. It can read neither bfloat16 nor without a second copy.
        with package.safe_open(file.name, "numpy"):
            header, start = _header(file)
    except package.SafetensorError as error:
        if name := _first_cut_array(file):
            raise Damaged(f"it is cut off within {name!r}") from None
        raise Damaged(f"it is damaged, or not a safetensors file ({error})") from None
    metadata, entries = header.pop(_HEADER_KEY, None) or {}, {}
    for name, item in sorted(header.items()):
        span = range(*(start + offset for offset in item["data_offsets"]))
        entries[name] = Stored(
            item["dtype"], _DTYPES.get(item["dtype"]), item["shape"], file, [span]
        )
    if crc_check and "crc_num" not in metadata:
        raise Damaged(NO_CHECKSUM)
    verify(entries, metadata.get("crc_num"))
    # Release 0.1.0 wrote nothing else, and MindSpore often does not.
    naming = "unknown" if metadata == _FORMAT else "mindspore"
    return Contents(entries, metadata.get(_NAMING_KEY, naming))
