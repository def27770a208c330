"""The part of MessagePack that holds a row's scalars: one map of numbers and strings."""

from __future__ import annotations

import io
import struct
from collections.abc import Mapping
from typing import Any

_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_STRING_LENGTHS = {0xD9: "B", 0xDA: "H", 0xDB: "I"}
_MAP_LENGTHS = {0xDE: "H", 0xDF: "I"}


def pack(value: Any) -> bytes:
    """Always in the widest form, which every reader accepts."""
    if isinstance(value, Mapping):
        parts = (pack(part) for item in value.items() for part in item)
        return struct.pack(">BI", 0xDF, len(value)) + b"".join(parts)
    if isinstance(value, str):
        return struct.pack(">BI", 0xDB, len(data := value.encode())) + data
    return struct.pack(*((">Bq", 0xD3) if isinstance(value, int) else (">Bd", 0xCB)), value)


def unpack(stream: io.BytesIO) -> Any:
    def number(code: str) -> Any:
        return struct.unpack(f">{code}", stream.read(struct.calcsize(f">{code}")))[0]

    if not 0x80 <= (tag := number("B")) < 0xE0:
        return tag if tag < 0x80 else tag - 0x100
    if tag in _NUMBERS:
        return number(_NUMBERS[tag])
    if tag in _STRING_LENGTHS or 0xA0 <= tag < 0xC0:
        length = number(_STRING_LENGTHS[tag]) if tag in _STRING_LENGTHS else tag - 0xA0
        return stream.read(length).decode()
    if tag in _MAP_LENGTHS or tag < 0x90:
        length = number(_MAP_LENGTHS[tag]) if tag in _MAP_LENGTHS else tag - 0x80
        return {unpack(stream): unpack(stream) for _ in range(length)}
    raise ValueError(f"the MessagePack tag {tag:#x} is no number, string or map")
