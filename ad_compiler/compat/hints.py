"""Functions that advise MindSpore's compiler or spare it work. None changes a result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from ad_compiler.ops.higher_order import constexpr

__all__ = [
    "_function_forbid_reuse",
    "_get_cache_prim",
    "_primexpr",
    "add_flags",
    "cell_attr_register",
    "no_init_parameters",
    "opt_init_args_register",
    "prim_attr_register",
]


def cell_attr_register(fn: Callable[..., Any] | None = None, *hints: Any, **named: Any) -> Any:
    """The function itself, whether the decorator is given options or not."""
    return cell_attr_register if fn is None else fn


def _get_cache_prim(cls: type) -> type:
    """An operator costs nothing to make."""
    return cls


add_flags = opt_init_args_register = prim_attr_register = cell_attr_register
_function_forbid_reuse = cell_attr_register
_primexpr = constexpr
# MindSpore skips initialisers here, for weights that are about to be loaded.
no_init_parameters = contextlib.nullcontext
