"""MindSpore's operators and functions. docs/operators.md lists them."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from typing import Any

from ad_compiler.ops.table import EXPORTS

# Importing a topic enters its operations in the table. The variants are made from the others.
for _topic in sorted(pkgutil.iter_modules(__path__), key=lambda topic: topic.name == "variants"):
    importlib.import_module(f"{__name__}.{_topic.name}")

globals().update(EXPORTS)
__all__ = sorted(EXPORTS)

# `P`, `F` and `C` of older programs are all this one namespace.
operations = functional = composite = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    raise AttributeError(f"ops.{name} does not exist; docs/operators.md lists what does")
