"""The safetensors format: a JSON header, then raw arrays."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ad_compiler.train.formats.common import (
    BFLOAT16,
    NO_CHECKSUM,
    Contents,
    Damaged,
    Entries,
    Stored,
    checksum,
    little_endian,
    optional_module,
    verify,
)

_DTYPES = {"BOOL": "b1", "BF16": BFLOAT16} | {
    f"{code[0].upper()}{8 * int(code[1])}": code
    for code in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
}
_HEADER_KEY, _NAMING_KEY = "__metadata__", "ad_compiler_naming"
_FORMAT = {"format": "ms"}


def encode(entries: Entries, crc_check: bool, naming: str | None) -> Iterator[bytes]:
    """The checksum is always written."""
    arrays = {}
    for name, value in entries.items():
        if isinstance(value, str):
            raise TypeError(f"{name!r} is a string, which needs format='ckpt'")
        if name == _HEADER_KEY:
            raise ValueError(f"safetensors reserves the name {name!r}, which needs format='ckpt'")
        arrays[name] = little_endian(value)
    metadata = _FORMAT | {"crc_num": checksum(arrays), _NAMING_KEY: naming or "names"}
    yield optional_module("safetensors.numpy", "safetensors").save(arrays, metadata)


def _header(data: bytes) -> tuple[Any, int]:
    """The header, and where the arrays start."""
    start = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:start]), start


def _first_cut_array(data: bytes) -> str | None:
    """If the header is whole, it tells which array the file ends in."""
    try:
        header, start = _header(data)
        ends = {name: at["data_offsets"][1] for name, at in header.items() if name != _HEADER_KEY}
        return min((end, name) for name, end in ends.items() if start + end > len(data))[1]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def decode(data: bytes, crc_check: bool) -> Contents:
    package = optional_module("safetensors", "safetensors")
    try:
        stored = dict(package.deserialize(data))
    except package.SafetensorError as error:
        if name := _first_cut_array(data):
            raise Damaged(f"it is cut off within {name!r}") from None
        raise Damaged(f"it is damaged, or not a safetensors file ({error})") from None
    entries = {
        name: Stored(item["dtype"], _DTYPES.get(item["dtype"]), item["shape"], item["data"])
        for name, item in sorted(stored.items())
    }
    metadata = _header(data)[0].get(_HEADER_KEY) or {}
    if crc_check and "crc_num" not in metadata:
        raise Damaged(NO_CHECKSUM)
    verify(entries, metadata.get("crc_num"))
    # Release 0.1.0 wrote nothing else, and MindSpore often does not.
    naming = "unknown" if metadata == _FORMAT else "mindspore"
    return Contents(entries, metadata.get(_NAMING_KEY, naming))
