"""MindSpore's `.ckpt`: protobuf messages one after another. docs/training.md gives the layout."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterator
from typing import Any

from ad_compiler.train.formats.common import (
    BFLOAT16,
    NO_CHECKSUM,
    TEXT,
    Contents,
    Damaged,
    Entries,
    Stored,
    checksum,
    content_of,
    optional_module,
    verify,
)

_DTYPES = {"Bool": "b1", "BFloat16": BFLOAT16, "str": TEXT} | {
    f"{name}{8 * size}": f"{kind}{size}"
    for name, kind, sizes in [
        ("Int", "i", (1, 2, 4, 8)),
        ("UInt", "u", (1, 2, 4, 8)),
        ("Float", "f", (2, 4, 8)),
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
_LENGTH_DELIMITED = 2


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
            tensor = {"dims": value.shape, "tensor_type": _TYPE_NAMES[value.dtype.str[1:]]}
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


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends: past the end of `data` if it is cut off."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, start + count + 1
    return 0, len(data) + 1


def _field(data: memoryview, start: int) -> tuple[int, int, int]:
    """The key of the field at `start`, and where its content begins and ends."""
    key, after_key = _varint(data, start)
    length, content = _varint(data, after_key)
    return key, content, content + length


def _fields(data: memoryview) -> Iterator[Any]:
    """Parse one top-level field at a time, which has no size limit and shows where a cut is."""
    decode_error = optional_module("google.protobuf.message", "protobuf").DecodeError
    start = 0
    while start < len(data):
        key, content, end = _field(data, start)
        if end > len(data) and key == 1 << 3 | _LENGTH_DELIMITED:
            _, tag_start, tag_end = _field(data, content)
            tag = bytes(data[tag_start:tag_end]).decode(errors="replace")
            raise Damaged("it is cut off" + (f" within {tag!r:.200}" * (tag_end <= len(data))))
        try:
            if key & 7 != _LENGTH_DELIMITED:
                raise decode_error
            yield _message_class().FromString(data[start:end])
        except decode_error:
            raise Damaged(f"it is damaged, or not a .ckpt file (at byte {start})") from None
        start = end


def _without_crc(data: bytes, required: bool) -> memoryview:
    size = len(data) - len(_CRC_MARK) - _CRC_BYTES
    if data[size:-_CRC_BYTES] != _CRC_MARK:
        if required:
            raise Damaged(NO_CHECKSUM)
        return memoryview(data)
    body = memoryview(data)[:size]
    if zlib.crc32(body) != int.from_bytes(data[-_CRC_BYTES:], "big"):
        raise Damaged("its checksum is wrong")
    return body


def _joined(name: Any, slices: list[Any]) -> Stored:
    type_name, dims = slices[0].tensor_type, list(slices[0].dims)
    is_alike = all((part.tensor_type, list(part.dims)) == (type_name, dims) for part in slices)
    if not (is_alike and isinstance(name, str)):  # protobuf gives bytes for bad UTF-8
        raise Damaged(f"the entry {name!r:.200} is damaged")
    content = b"".join(part.tensor_content for part in slices)
    # Older releases of MindSpore write a scalar with the shape [0].
    return Stored(
        type_name, _DTYPES.get(type_name), [] if dims == [0] and content else dims, content
    )


def decode(data: bytes, crc_check: bool) -> Contents:
    notes = _message_class()()
    slices: dict[str, list[Any]] = {}
    for message in _fields(_without_crc(data, crc_check)):
        for value in message.value:
            slices.setdefault(value.tag, []).append(value.tensor)
        if not message.value:
            notes.MergeFrom(message)
    if lost := [name for name in notes.names if name not in slices]:
        raise Damaged(f"it is cut off before {lost[0]!r}")
    entries = {name: _joined(name, parts) for name, parts in slices.items()}
    verify(entries, notes.checksum)
    return Contents(entries, notes.naming or ("0.1.0" if notes.names else "mindspore"))
