"""MindSpore's `.ckpt`: protobuf messages one after another. docs/training.md gives the layout."""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from ad_compiler.train.formats.common import (
    BFLOAT16,
    NO_CHECKSUM,
    TEXT,
    Contents,
    Damaged,
    Entries,
    Stored,
    blocks,
    checksum,
    code_of,
    content_of,
    crc_of,
    optional_module,
    verify,
)

_DTYPES = {"Bool": "b1", "BFloat16": BFLOAT16, "str": TEXT} | {
    f"{name}{8 * size}": f"{kind}{size}"
    for name, kind, sizes in [
        ("Int", "i", (1, 2, 4, 8)),
        ("UInt", "u", (1, 2, 4, 8)),
        ("Float", "f", (2, 4, 8)),
        ("Complex", "c", (8, 16)),
    ]
    for size in sizes
}
_TYPE_NAMES = {code: name for name, code in _DTYPES.items()}

# message -> (number, label, type, name) of each field
_SCHEMA = {
    "TensorProto": [
        (1, "repeated", "int64", "dims"),
        (2, "optional", "string", "tensor_type"),
        (3, "optional", "bytes", "tensor_content"),
    ],
    "Value": [(1, "optional", "string", "tag"), (2, "optional", "TensorProto", "tensor")],
    "Checkpoint": [
        (1, "repeated", "Value", "value"),
        # MindSpore skips the rest. `names` shows a file that was cut between two values.
        (1000, "repeated", "string", "names"),
        (1001, "optional", "string", "naming"),
        (1002, "optional", "string", "checksum"),
    ],
}

# A protobuf message holds under 2 GiB, so a large array is spread over several values.
SLICE_BYTES = 512 * 2**20
_CRC_MARK, _CRC_BYTES = b"crc_num", 10
_VARINT, _LENGTH_DELIMITED = 0, 2
_PAST_ANY_FILE = 2**63
# The keys of `value`, of its `tensor`, and of that one's `tensor_content`.
_PATH_TO_CONTENT = tuple(number << 3 | _LENGTH_DELIMITED for number in (1, 2, 3))


@functools.cache
def _message_class() -> Any:
    descriptors, pools, factory = (
        optional_module(f"google.protobuf.{name}", "protobuf")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(name="checkpoint.proto", syntax="proto2")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, label, kind, name in fields:
            typed = {"type": f"TYPE_{kind.upper()}"}
            if kind in _SCHEMA:
                typed = {"type": "TYPE_MESSAGE", "type_name": f".{kind}"}
            message.field.add(name=name, number=number, label=f"LABEL_{label.upper()}", **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Checkpoint"))


def _messages(entries: Entries, naming: str | None) -> Iterator[Any]:
    checkpoint = _message_class()
    notes = {"naming": naming, "checksum": checksum(entries)} if naming else {}
    yield checkpoint(names=list(entries), **notes)
    for name, value in entries.items():
        if isinstance(value, str):
            tensor = {"dims": [0], "tensor_type": "str"}
        else:
            tensor = {"dims": value.shape, "tensor_type": _TYPE_NAMES[code_of(value)]}
        content = content_of(value)
        for start in range(0, len(content) or 1, SLICE_BYTES):
            part = {**tensor, "tensor_content": content[start : start + SLICE_BYTES]}
            yield checkpoint(value=[{"tag": name, "tensor": part}])


def encode(entries: Entries, crc_check: bool, naming: str | None) -> Iterator[bytes]:
    crc = 0
    for message in _messages(entries, naming):
        chunk = message.SerializeToString()
        crc = zlib.crc32(chunk, crc) if crc_check else 0
        yield chunk
    if crc_check:
        yield _CRC_MARK + crc.to_bytes(_CRC_BYTES, "big")


def _varint(file: BinaryIO, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends: past the end of any file if it is cut off."""
    number = 0
    file.seek(start)
    for count, byte in enumerate(file.read(10)):
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, start + count + 1
    return 0, _PAST_ANY_FILE


def _field(file: BinaryIO, start: int) -> tuple[int, int, int]:
    """The key of the field at `start`, and where its content begins and ends."""
    key, after_key = _varint(file, start)
    if after_key == _PAST_ANY_FILE:
        return key, after_key, after_key
    length, content = _varint(file, after_key)
    return key, content, content + length * (key & 7 != _VARINT)


def _damaged(start: int) -> Damaged:
    return Damaged(f"it is damaged, or not a .ckpt file (at byte {start})")


def _merge(message: Any, file: BinaryIO, start: int, end: int) -> None:
    try:
        message.MergeFromString(b"".join(blocks(file, [range(start, end)])))
    except optional_module("google.protobuf.message", "protobuf").DecodeError:
        raise _damaged(start) from None


def _parse(message: Any, file: BinaryIO, span: range, path: tuple[int, ...]) -> range:
    """Fill a Value or its tensor, but leave the content in the file and tell where it is."""
    start, found = span.start, range(0)
    while start < span.stop:
        key, content, end = _field(file, start)
        if end > span.stop:
            raise _damaged(start)
        if key != path[0]:
            _merge(message, file, start, end)
        elif path[1:]:
            found = _parse(message.tensor, file, range(content, end), path[1:])
        else:
            found = range(content, end)
        start = end
    return found


def _cut_off(file: BinaryIO, value_start: int, size: int) -> Damaged:
    _, start, end = _field(file, value_start) if value_start < size else (0, 0, _PAST_ANY_FILE)
    if end > size:
        return Damaged("it is cut off")
    file.seek(start)
    tag = file.read(min(end - start, 200)).decode(errors="replace")
    return Damaged(f"it is cut off within {tag!r}")


def _size_without_crc(file: BinaryIO, required: bool) -> int:
    whole = file.seek(0, os.SEEK_END)
    size = file.seek(max(whole - len(_CRC_MARK) - _CRC_BYTES, 0))
    if (tail := file.read())[:-_CRC_BYTES] != _CRC_MARK:
        if required:
            raise Damaged(NO_CHECKSUM)
        return whole
    if crc_of(blocks(file, [range(size)])) != int.from_bytes(tail[-_CRC_BYTES:], "big"):
        raise Damaged("its checksum is wrong")
    return size


def _joined(name: Any, file: BinaryIO, slices: list[tuple[Any, range]]) -> Stored:
    tensors, spans = zip(*slices, strict=True)
    type_name, dims = tensors[0].tensor_type, list(tensors[0].dims)
    is_alike = all((part.tensor_type, list(part.dims)) == (type_name, dims) for part in tensors)
    if not (is_alike and isinstance(name, str)):  # protobuf gives bytes for bad UTF-8
        raise Damaged(f"the entry {name!r:.200} is damaged")
    # Older releases of MindSpore write a scalar with the shape [0].
    shape = [] if dims == [0] and any(spans) else dims
    return Stored(type_name, _DTYPES.get(type_name), shape, file, spans)


def decode(file: BinaryIO, crc_check: bool) -> Contents:
    """Parse one field at a time, which has no size limit and shows where a cut is."""
    notes, start, size = _message_class()(), 0, _size_without_crc(file, crc_check)
    slices: dict[str, list[tuple[Any, range]]] = {}
    while start < size:
        key, content, end = _field(file, start)
        if key == _PATH_TO_CONTENT[0]:
            if end > size:
                raise _cut_off(file, content, size)
            value = notes.value.add()
            span = _parse(value, file, range(content, end), _PATH_TO_CONTENT[1:])
            slices.setdefault(value.tag, []).append((value.tensor, span))
        elif key & 7 != _LENGTH_DELIMITED or end > size:
            raise _damaged(start)
        else:
            _merge(notes, file, start, end)
        start = end
    if lost := [name for name in notes.names if name not in slices]:
        raise Damaged(f"it is cut off before {lost[0]!r}")
    entries = {name: _joined(name, file, parts) for name, parts in slices.items()}
    verify(entries, notes.checksum)
    return Contents(entries, notes.naming or ("0.1.0" if notes.names else "mindspore"))
