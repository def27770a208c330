"""The disk cache of object code. Any failure to read or write it is just a miss."""

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import os
import stat
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import llvmlite

from .host import processor
from .layout import ARRAY_DATA

SIZE_LIMIT = 256 << 20
_SUFFIX = ".native"
_USER_CACHES = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class ObjectCode(NamedTuple):
    """Object files, the symbols they export, and those that the loader must supply."""

    images: tuple[bytes, ...]
    exports: tuple[str, ...]
    imports: tuple[str, ...]


def cache_directory() -> Path:
    """The folder of the disk cache. It is created by the first write."""
    if chosen := os.environ.get("AD_COMPILER_CACHE_DIR"):
        return Path(chosen)
    default = _USER_CACHES.get(sys.platform, "~/.cache")
    parent = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default)
    # A user may have no home, as in some containers.
    return Path(tempfile.gettempdir() if parent.startswith("~") else parent, "ad_compiler")


def entries() -> list[tuple[Path, os.stat_result]]:
    """The files of the cache, most recently used first."""
    found = []
    with contextlib.suppress(OSError):
        for path in cache_directory().glob("*" + _SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process may be deleting
                found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)


def clear() -> None:
    """Delete every entry, and nothing else in the folder. Running programs are not disturbed."""
    for path, _ in entries():
        path.unlink(missing_ok=True)


def key_of(text: str) -> str:
    """Name the machine code that this compiler makes of `text` for this processor."""
    return hashlib.sha256(_toolchain_digest() + text.encode()).hexdigest()


def read(key: str) -> ObjectCode | None:
    if (payload := read_bytes(key)) is None:
        return None
    *header, data = payload.split(b"\n", 3)
    exports, imports, sizes = (tuple(line.decode().split()) for line in header)
    bounds = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return ObjectCode(tuple(data[start:end] for start, end in bounds), exports, imports)


def write(key: str, code: ObjectCode) -> None:
    header = [code.exports, code.imports, tuple(str(len(image)) for image in code.images)]
    lines = "".join(" ".join(line) + "\n" for line in header)
    write_bytes(key, lines.encode() + b"".join(code.images))


def read_bytes(key: str) -> bytes | None:
    """The entry for `key`, or None if it is absent, damaged or open to another user's changes."""
    path = _path(key)
    try:
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return payload


def write_bytes(key: str, payload: bytes) -> None:
    """Store an entry, so that a concurrent reader sees all of it or none."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The suffix lets eviction collect what a killed writer leaves behind.
        descriptor, temporary = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, payload) + payload)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        _evict_if_full(path.parent, len(payload))


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that this process will run, and anyone can compute a checksum."""
    if sys.platform == "win32":
        return True  # the folder has the access list of the user's profile
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _path(key: str) -> Path:
    return cache_directory() / (key + _SUFFIX)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


# Bytes that this process may still write to a folder before it has to measure it again.
_allowance: dict[Path, int] = {}


def _evict_if_full(directory: Path, written: int) -> None:
    """Delete the least recently used entries beyond SIZE_LIMIT."""
    _allowance[directory] = _allowance.get(directory, 0) - written
    if _allowance[directory] >= 0:
        return
    _allowance[directory] = SIZE_LIMIT // 16
    kept = _allowance[directory]
    for path, status in entries():
        kept += status.st_size
        if kept > SIZE_LIMIT:
            path.unlink(missing_ok=True)


@functools.cache
def _toolchain_digest() -> bytes:
    """A hash of everything but the source that decides the machine code."""
    versions = (sys.implementation.cache_tag, ARRAY_DATA, llvmlite.__version__, processor())
    digest = hashlib.sha256(repr(versions).encode())
    # Reading numba's version file is a hundred times faster than importing numba or its metadata.
    numba = importlib.util.find_spec("numba")
    assert numba is not None and numba.origin is not None
    own_sources = sorted(Path(__file__).parent.rglob("*.py"))
    for path in [Path(numba.origin).with_name("_version.py"), *own_sources]:
        digest.update(path.read_bytes())
    return digest.digest()
