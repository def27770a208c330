"""What the formats share."""

from __future__ import annotations

import importlib
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Entries = dict[str, NDArray[Any] | str]

# Codes beside NumPy's.
BFLOAT16, TEXT = "bfloat16", "utf-32-le"
NO_CHECKSUM = "`crc_check` was asked for, but it has no checksum"


class Damaged(Exception):
    """Why some bytes are not a checkpoint. The caller knows the file, and adds its name."""


def optional_module(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"this checkpoint format needs the {package} package: pip install {package}"
        raise ImportError(message) from error


def little_endian(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


class Stored(NamedTuple):
    """One entry, which is decoded only if it is wanted. `code` is None for an unknown type."""

    type_name: str
    code: str | None
    shape: Sequence[int]
    content: bytes

    def decoded(self, name: str) -> NDArray[Any] | str:
        if self.code is None:
            raise Damaged(f"{name!r} has the type {self.type_name!r}, which is not supported")
        if self.code == TEXT:
            try:
                return self.content.decode(TEXT).rstrip("\0")
            except UnicodeDecodeError:
                raise Damaged(f"the string {name!r} is damaged") from None
        dtype, size = (
            np.dtype("<u2" if self.code == BFLOAT16 else f"<{self.code}"),
            len(self.content),
        )
        if min(self.shape, default=0) < 0 or size != math.prod(self.shape) * dtype.itemsize:
            raise Damaged(
                f"{name!r} has {size} bytes, which is not {self.type_name}{list(self.shape)}"
            )
        array = np.frombuffer(self.content, dtype)
        if self.code == BFLOAT16:  # the upper half of a float32
            array = (array.astype(np.uint32) << 16).view(np.float32)
        return array.reshape(self.shape)


class Contents(NamedTuple):
    """`naming` is a key of `matching.NAMINGS`."""

    entries: dict[str, Stored]
    naming: str


def content_of(value: NDArray[Any] | str) -> bytes:
    return value.encode(TEXT) if isinstance(value, str) else little_endian(value).tobytes()


def checksum(entries: Mapping[str, Any]) -> str:
    """MindSpore's for safetensors: the CRC-32 of each name and its bytes, in sorted order."""
    crc = 0
    for name, value in sorted(entries.items()):
        content = value.content if isinstance(value, Stored) else content_of(value)
        crc = zlib.crc32(content, zlib.crc32(name.encode(), crc))
    return str(crc)


def verify(entries: Mapping[str, Stored], expected: str | None) -> None:
    if expected and expected != checksum(entries):
        raise Damaged("its checksum is wrong")
