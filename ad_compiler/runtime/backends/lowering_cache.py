"""Keeps on disk what the passes and the back end make of a program, so a new process skips them."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ad_compiler.ir import switches
from ad_compiler.ir.fingerprint import fingerprint
from ad_compiler.ir.nodes import Block, Var
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.types import Type
from ad_compiler.runtime.native import cache

T = TypeVar("T")


def _compiler_digest() -> str:
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for folder in ("ir", "primitives", "transforms", "codegen", "runtime/backends"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


# Now, while the files are still those that were imported.
_COMPILER = _compiler_digest()


class _Pickler(pickle.Pickler):
    """Stores source lines and exceptions by number, since the next process has its own."""

    mentions: dict[Any, int]

    def persistent_id(self, item: Any) -> Any:
        is_line = isinstance(item, Origin) and item.caller is None
        return self.mentions.get(item) if is_line or isinstance(item, type) else None

    def reducer_override(self, item: Any) -> Any:
        """A variable leaves its node behind."""
        if isinstance(item, Origin):
            return Origin.called_from, (item.frame, item.caller)
        return (Var, (Type(item.type.dtype),)) if isinstance(item, Var) else NotImplemented


class _Unpickler(pickle.Unpickler):
    mentions: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.mentions[number]


def remembered(body: Block, options: Any, lower: Callable[[], T]) -> T:
    """`lower()`, which may depend only on `body`, on the text of `options` and on the switches."""
    if switches.verifies():
        return lower()
    digest, mentions = fingerprint(body)
    settings = options, np.__version__, switches.optimizes(), switches.checks_memory()
    key = cache.key_of(f"lowered {_COMPILER} {digest} {settings}")
    if (stored := cache.read_bytes(key)) is not None:
        unpickler = _Unpickler(io.BytesIO(stored))
        unpickler.mentions = list(mentions)
        return unpickler.load()
    pickler = _Pickler(file := io.BytesIO(), protocol=4)  # later ones load unaligned arrays
    pickler.mentions = mentions
    pickler.dump(result := lower())
    cache.write_bytes(key, file.getvalue())
    return result
