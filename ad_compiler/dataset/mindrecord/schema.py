"""A row as two strings of bytes: its scalars, and its blob of arrays and files."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ad_compiler.dataset.mindrecord import msgpack

VERSION = "3.0"
_NUMBERS = ("int32", "int64", "float32", "float64")
# An array of integers has a count, two bits for each one's width, and then each in that width.
_SHIFTS = np.array([6, 4, 2, 0], np.uint8)


def _pack_integers(values: NDArray[Any]) -> bytes:
    wide = values.astype("<i8").ravel()
    codes = np.digitize(np.where(wide < 0, ~wide, wide), [2**7, 2**15, 2**31])
    fours = np.pad(codes, (0, -len(codes) % 4)).reshape(-1, 4)
    kept = wide.view(np.uint8).reshape(-1, 8)[np.arange(8) < (1 << codes)[:, None]]
    widths = (fours << _SHIFTS).sum(1).astype(np.uint8)
    return len(wide).to_bytes(4, "big") + widths.tobytes() + kept.tobytes()


def _unpack_integers(data: bytes) -> NDArray[np.int64]:
    count = int.from_bytes(data[:4], "big")
    fours = np.frombuffer(data, np.uint8, -(-count // 4), 4)
    widths = 1 << (fours[:, None] >> _SHIFTS & 3).ravel()[:count].astype(np.int64)
    # Each goes to the high end of 8 bytes, so that the shift back extends its sign.
    wide = np.zeros((count, 8), np.uint8)
    wide[np.arange(8) >= 8 - widths[:, None]] = np.frombuffer(data[4 + len(fours) :], np.uint8)
    return wide.view("<i8").ravel() >> 64 - 8 * widths


def _checked_field(name: str, field: Any) -> dict[str, Any]:
    given = dict(field) if isinstance(field, Mapping) else {}
    kinds = _NUMBERS if "shape" in given else (*_NUMBERS, "string", "bytes")
    if given.get("type") not in kinds or given.keys() - {"type", "shape"}:
        raise ValueError(f"the field {name!r} needs a 'type' among {kinds}, but is {field!r}")
    shape = given.get("shape", [])
    is_shape = isinstance(shape, list) and all(type(n) is int and n >= -1 for n in shape)
    if not is_shape or shape.count(-1) > 1:
        raise ValueError(f"the shape of {name!r} is a list of sizes, one of which may be -1")
    return given


def _stored(value: Any, field: Mapping[str, Any]) -> Any:
    """A number, a string or bytes. An error says why `value` does not fit."""
    if (kind := field["type"]) not in _NUMBERS:
        if not isinstance(value, str if kind == "string" else bytes):
            raise ValueError(f"it is a {type(value).__name__}")
        return value
    if (given := np.asarray(value)).dtype.kind not in ("biu" if "int" in kind else "biuf"):
        raise ValueError(f"it holds {given.dtype}")
    array = given.astype(np.dtype(kind).newbyteorder("<"))
    if "int" in kind and (array != given).any():
        raise ValueError("it is too large")
    if "shape" not in field:
        return array.reshape(()).item()
    array = array.reshape(field["shape"])
    return _pack_integers(array) if "int" in kind else array.tobytes()


def _restored(stored: Any, field: Mapping[str, Any]) -> NDArray[Any]:
    if (kind := field["type"]) == "bytes":
        return np.frombuffer(stored, np.uint8).copy()
    if "shape" not in field:
        return np.array(stored, str if kind == "string" else kind)
    dtype = np.dtype(kind).newbyteorder("<")
    flat = _unpack_integers(stored) if "int" in kind else np.frombuffer(stored, dtype)
    return flat.astype(kind).reshape(field["shape"])


class Schema:
    def __init__(self, fields: Mapping[str, Any]) -> None:
        if not fields or not isinstance(fields, Mapping):
            raise ValueError("a schema is a dict with a type for each field")
        self.fields = {name: _checked_field(name, fields[name]) for name in sorted(fields)}
        self.blobs = [n for n, f in self.fields.items() if "shape" in f or f["type"] == "bytes"]

    def encode(self, row: Mapping[str, Any]) -> tuple[bytes, bytes]:
        values = {}
        for name, field in self.fields.items():
            if name not in row:
                raise ValueError(f"a row lacks the field {name!r}")
            try:
                values[name] = _stored(row[name], field)
            except ValueError as reason:
                raise ValueError(f"a row's {name!r} does not fit {field}: {reason}") from None
        blobs = [values.pop(name) for name in self.blobs]
        if len(blobs) > 1:
            blobs = [len(blob).to_bytes(8, "big") + blob for blob in blobs]
        # MindSpore leaves neither part empty.
        return msgpack.pack(values or {"id": 0}), b"".join(blobs or [bytes(4)])

    def decode(self, scalars: bytes, blob: bytes, names: list[str]) -> tuple[NDArray[Any], ...]:
        values, rest = msgpack.unpack(io.BytesIO(scalars)), io.BytesIO(blob)
        for name in self.blobs:
            length = int.from_bytes(rest.read(8), "big") if len(self.blobs) > 1 else len(blob)
            values[name] = rest.read(length)
        return tuple([_restored(values[name], self.fields[name]) for name in names])
