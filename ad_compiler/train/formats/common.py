"""What the formats share."""

from __future__ import annotations

import importlib
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ad_compiler.ir import types

Entries = dict[str, NDArray[Any] | str]

# Codes beside NumPy's.
BFLOAT16, TEXT = "bfloat16", "utf-32-le"
NO_CHECKSUM = "`crc_check` was asked for, but it has no checksum"
_BLOCK_BYTES = 2**20


class Damaged(Exception):
    """Why some bytes are not a checkpoint. The caller knows the file, and adds its name."""


def optional_module(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"this checkpoint format needs the {package} package: pip install {package}"
        raise ImportError(message) from error


def code_of(array: NDArray[Any]) -> str:
    return BFLOAT16 if array.dtype == types.BFLOAT16 else array.dtype.str[1:]


def little_endian(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def blocks(file: BinaryIO, spans: Iterable[range]) -> Iterator[bytes]:
    """These parts of a file, a little at a time."""
    for span in spans:
        file.seek(span.start)
        for start in span[::_BLOCK_BYTES]:
            size = min(_BLOCK_BYTES, span.stop - start)
            if len(block := file.read(size)) < size:
                raise Damaged("it is cut off")
            yield block


class Stored(NamedTuple):
    """One entry, which is read only if it is wanted. `code` is None for an unknown type."""

    type_name: str
    code: str | None
    shape: Sequence[int]
    file: BinaryIO
    spans: Sequence[range]

    def decoded(self, name: str) -> NDArray[Any] | str:
        if self.code is None:
            raise Damaged(f"{name!r} has the type {self.type_name!r}, which is not supported")
        if self.code == TEXT:
            try:
                return b"".join(blocks(self.file, self.spans)).decode(TEXT).rstrip("\0")
            except UnicodeDecodeError:
                raise Damaged(f"the string {name!r} is damaged") from None
        dtype = np.dtype("<u2" if self.code == BFLOAT16 else f"<{self.code}")
        size = sum(map(len, self.spans))
        if min(self.shape, default=0) < 0 or size != math.prod(self.shape) * dtype.itemsize:
            raise Damaged(
                f"{name!r} has {size} bytes, which is not {self.type_name}{list(self.shape)}"
            )
        array = np.empty(self.shape, dtype)
        rest = array.reshape(-1).view(np.uint8)
        for block in blocks(self.file, self.spans):
            rest[: len(block)] = np.frombuffer(block, np.uint8)
            rest = rest[len(block) :]
        if self.code == BFLOAT16 and types.HAS_BFLOAT16:
            return array.view(types.BFLOAT16)
        if self.code == BFLOAT16:  # the upper half of a float32
            wide = array.astype(np.uint32)
            wide <<= 16
            return wide.view(np.float32)
        return array


class Contents(NamedTuple):
    """`naming` is a key of `matching.NAMINGS`."""

    entries: dict[str, Stored]
    naming: str


def content_of(value: NDArray[Any] | str) -> bytes:
    return value.encode(TEXT) if isinstance(value, str) else little_endian(value).tobytes()


def crc_of(parts: Iterable[bytes], crc: int = 0) -> int:
    for part in parts:
        crc = zlib.crc32(part, crc)
    return crc


def checksum(entries: Mapping[str, Any]) -> str:
    """MindSpore's for safetensors: the CRC-32 of each name and its bytes, in sorted order."""
    crc = 0
    for name, value in sorted(entries.items()):
        parts = (
            blocks(value.file, value.spans) if isinstance(value, Stored) else [content_of(value)]
        )
        crc = crc_of(parts, zlib.crc32(name.encode(), crc))
    return str(crc)


def verify(entries: Mapping[str, Stored], expected: str | None) -> None:
    if expected and expected != checksum(entries):
        raise Damaged("its checksum is wrong")
