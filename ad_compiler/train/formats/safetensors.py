"""The safetensors format: a JSON header, then raw arrays."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ad_compiler.train.formats.common import (
    Damaged,
    Entries,
    decode_array,
    little_endian,
    optional_module,
)

_DTYPES = {"BOOL": "b1"} | {
    f"{code[0].upper()}{8 * int(code[1])}": code
    for code in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "f2", "f4", "f8"]
}
_HEADER_KEY = "__metadata__"


def _refuse_checksum(crc_check: bool) -> None:
    if crc_check:
        raise ValueError("`crc_check` needs format='ckpt'")


def encode(entries: Entries, crc_check: bool) -> Iterator[bytes]:
    _refuse_checksum(crc_check)
    arrays = {}
    for name, value in entries.items():
        if isinstance(value, str):
            raise TypeError(f"{name!r} is a string, which needs format='ckpt'")
        if name == _HEADER_KEY:
            raise ValueError(f"safetensors reserves the name {name!r}, which needs format='ckpt'")
        arrays[name] = little_endian(value)
    yield optional_module("safetensors.numpy", "safetensors").save(arrays, {"format": "ms"})


def _first_cut_array(data: bytes) -> str | None:
    """If the header is whole, it tells which array the file ends in."""
    start = 8 + int.from_bytes(data[:8], "little")
    try:
        header = json.loads(data[8:start])
        ends = {name: at["data_offsets"][1] for name, at in header.items() if name != _HEADER_KEY}
        return min((end, name) for name, end in ends.items() if start + end > len(data))[1]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def decode(data: bytes, crc_check: bool) -> Entries:
    _refuse_checksum(crc_check)
    package = optional_module("safetensors", "safetensors")
    try:
        stored = dict(package.deserialize(data))
    except package.SafetensorError as error:
        if name := _first_cut_array(data):
            raise Damaged(f"it is cut off within {name!r}") from None
        raise Damaged(f"it is damaged, or not a safetensors file ({error})") from None
    return {
        name: decode_array(name, item["dtype"], item["shape"], item["data"], _DTYPES)
        for name, item in sorted(stored.items())
    }
