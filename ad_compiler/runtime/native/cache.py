"""The disk cache of object code. Any failure to read or write it is just a miss."""

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import llvmlite

from .host import processor

SIZE_LIMIT = 256 << 20
_SUFFIX = ".native"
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
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default), "ad_compiler")


def key_of(text: str) -> str:
    """Name the machine code that this compiler makes of `text` for this processor."""
    return hashlib.sha256(_toolchain_digest() + text.encode()).hexdigest()


def read(key: str) -> ObjectCode | None:
    """The entry for `key`, or None if it is absent or damaged."""
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    *header, data = payload.split(b"\n", 3)
    exports, imports, sizes = (tuple(line.decode().split()) for line in header)
    bounds = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return ObjectCode(tuple(data[start:end] for start, end in bounds), exports, imports)


def write(key: str, code: ObjectCode) -> None:
    """Store an entry, so that a concurrent reader sees all of it or none."""
    path = _path(key)
    header = [code.exports, code.imports, tuple(str(len(image)) for image in code.images)]
    payload = "".join(" ".join(line) + "\n" for line in header).encode() + b"".join(code.images)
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
    entries = []
    for path in directory.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    kept = _allowance[directory]
    for _, size, path in sorted(entries, reverse=True):
        kept += size
        if kept > SIZE_LIMIT:
            path.unlink(missing_ok=True)


@functools.cache
def _toolchain_digest() -> bytes:
    """A hash of everything but the source that decides the machine code."""
    versions = (sys.implementation.cache_tag, llvmlite.__version__, processor())
    digest = hashlib.sha256(repr(versions).encode())
    # Reading numba's version file is a hundred times faster than importing numba or its metadata.
    numba = importlib.util.find_spec("numba")
    assert numba is not None and numba.origin is not None
    own_sources = sorted(Path(__file__).parent.rglob("*.py"))
    for path in [Path(numba.origin).with_name("_version.py"), *own_sources]:
        digest.update(path.read_bytes())
    return digest.digest()
