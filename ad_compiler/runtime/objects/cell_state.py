"""The state of a tree of Cells by path: listing it, loading it, and finding what it leaves out."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.ir.types import is_inexact
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

_OWN_CONTAINERS = ("_arguments", "_children", "_parts")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def entries(cell: Any, prefix: str, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Parameters and persistent buffers. What is shared comes under each of its paths."""
    for name, value in cell._members():
        if isinstance(value, Parameter) and name not in cell._persistence:
            yield prefix + name, value
    for name, is_persistent in cell._persistence.items():
        if is_persistent and (value := vars(cell).get(name)) is not None:
            yield prefix + name, value
    for name, child in cell.name_cells().items():
        if not any(child is each for each in (cell, *above)):
            yield from entries(child, f"{prefix}{name}.", (cell, *above))


def load(own: Mapping[str, Tensor], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Checks everything before it changes anything."""
    keys = IncompatibleKeys([k for k in own if k not in given], [k for k in given if k not in own])
    faults = [f"{kind} {names}" for kind, names in keys._asdict().items() if names and strict]
    pairs = [(key, target, given[key]) for key, target in own.items() if key in given]
    for key, target, value in pairs:
        if not isinstance(value, Tensor | np.ndarray):
            faults.append(f"{key} is a {type(value).__name__}, not a Tensor")
        elif value.shape != target.shape:
            faults.append(f"{key} has shape {target.shape}, not {value.shape}")
        elif is_inexact(value.dtype) and not np.can_cast(value.dtype, target.dtype, "same_kind"):
            faults.append(f"{key} has dtype {target.dtype}, not {value.dtype}")
    if faults:
        raise RuntimeError(f"cannot load the state: {'; '.join(faults)}")
    for _, target, value in pairs:
        target[...] = value
    return keys


def _held(value: Any, depth: int = 3) -> Iterator[Any]:
    """The Parameters and Cells in plain containers."""
    if isinstance(value, Parameter) or (isinstance(value, Versioned) and hasattr(value, "cells")):
        yield value
    elif isinstance(value, list | tuple | dict) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held(item, depth - 1)


def _unregistered(root: Any) -> Iterator[tuple[str, Any]]:
    """What holds a trainable Parameter that `root` reaches only through a plain container."""
    known = {id(each) for _, each in root.parameters_and_names()}

    def is_left_out(item: Any) -> bool:
        if isinstance(item, Parameter):
            return item.requires_grad and id(item) not in known
        is_above = any(cell is root for _, cell in item.cells_and_names())
        return not is_above and any(is_left_out(each) for _, each in item.parameters_and_names())

    for path, cell in root.cells_and_names():
        for name, value in vars(cell).items():
            if isinstance(value, list | tuple | dict) and name not in _OWN_CONTAINERS:
                for item in filter(is_left_out, _held(value)):
                    yield f"{path or root.cls_name}.{name}", item


def _has_owner(item: Any) -> bool:
    """Whether some Cell has registered it, through which it may well be trained."""
    return item._names is not None if isinstance(item, Parameter) else bool(item._prefixes.own)


def check_registered(root: Any, to_train: bool) -> None:
    """Weights that no Cell has registered are an error for training, and else a warning."""
    found = list(_unregistered(root))
    orphans = [path for path, item in found if not _has_owner(item)]
    if not (paths := orphans or [path for path, _ in found if to_train]):
        return
    message = (
        f"the Parameters in {', '.join(dict.fromkeys(paths))} are neither trained nor saved, since "
        "a plain list, tuple or dict does not register them; use nn.CellList, nn.CellDict or "
        "ParameterTuple, or set their `requires_grad = False` if they are to stay as they are"
    )
    if orphans and to_train:
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=3)
