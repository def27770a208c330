"""The state of a tree of Cells by path: listing it, loading it, and finding what it leaves out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.runtime.objects.tensor import Parameter, Tensor


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def entries(cell: Any, prefix: str, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Parameters and persistent buffers. What is shared comes under each of its paths."""
    for name, value in cell._members():
        if isinstance(value, Parameter) and name not in cell._buffers:
            yield prefix + name, value
    for name, is_persistent in cell._buffers.items():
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
        elif value.dtype.kind in "fc" and not np.can_cast(value.dtype, target.dtype, "same_kind"):
            faults.append(f"{key} has dtype {target.dtype}, not {value.dtype}")
    if faults:
        raise RuntimeError(f"cannot load the state: {'; '.join(faults)}")
    for _, target, value in pairs:
        target[...] = value
    return keys


def _held(value: Any, depth: int = 3) -> Iterator[Parameter]:
    if isinstance(value, Parameter):
        yield value
    elif isinstance(value, Versioned):
        yield from getattr(value, "get_parameters", list)()
    elif isinstance(value, list | tuple | dict) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held(item, depth - 1)


def unregistered(root: Any) -> list[str]:
    """The paths of plain containers through which alone a trainable Parameter is reached."""
    known = set(map(id, root.get_parameters()))
    return [
        f"{path or root.cls_name}.{name}"
        for path, cell in root.cells_and_names()
        for name, value in vars(cell).items()
        if isinstance(value, list | tuple | dict)
        and name not in ("_arguments", "_cells", "_parts")
        and any(each.requires_grad and id(each) not in known for each in _held(value))
    ]
