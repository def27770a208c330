"""Saving and loading Parameters by name."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler.ir.types import category, is_floating
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.train.formats import ckpt, safetensors
from ad_compiler.train.formats.common import Damaged, Entries
from ad_compiler.train.matching import NAMINGS, matched, names_by_place

_FORMATS = {"ckpt": ckpt, "safetensors": safetensors}
_ORIGIN = "_read_from"


class _Loaded(dict[str, Any]):
    """What `load_checkpoint` returns. It knows its file, for the sake of later errors."""

    source: str


def _file_and_format(name: str | os.PathLike[str], format: str | None) -> tuple[Path, Any]:
    """The format is the suffix's unless it is given, and the suffix is added if it is missing."""
    path = Path(name)
    suffix = path.suffix.removeprefix(".")
    if format is None:
        format = suffix if suffix in _FORMATS else "ckpt"
    codec = _FORMATS[checks.one_of("format", format, *_FORMATS)]
    return path if suffix == format else Path(f"{path}.{format}"), codec


def _named_values(save_obj: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(save_obj, Mapping):
        yield from save_obj.items()
        return
    if isinstance(save_obj, Cell):
        yield from ((name, each) for each, name in names_by_place(save_obj).items())
        return
    if not isinstance(save_obj, list | tuple):
        raise TypeError(f"`save_obj` is a Cell, a dict or a list, not {type(save_obj).__name__}")
    for item in save_obj:
        if isinstance(item, Parameter):
            yield item.name, item
        elif isinstance(item, Mapping) and item.keys() == {"name", "data"}:
            yield item["name"], item["data"]
        else:
            raise TypeError("a list to save holds Parameters, or dicts of 'name' and 'data'")


def _entries(named_values: Iterable[tuple[str, Any]]) -> Entries:
    entries: Entries = {}
    for name, value in named_values:
        if checks.instance("each name", name, str) in entries:
            raise ValueError(f"two values are named {name!r}; a checkpoint needs distinct names")
        if not isinstance(value, Tensor | np.ndarray | np.generic | int | float | str):
            raise TypeError(f"cannot save {name!r}, which is a {type(value).__name__}")
        if type(value) is float and Tensor(value).item() != value:
            value = np.float64(value)  # MindSpore's float32 would round it
        entries[name] = value if isinstance(value, str) else Tensor(value).asnumpy()
    if not entries:
        raise ValueError("there is nothing to save")
    return entries


def _loaded(value: Any, name: str, naming: str) -> Any:
    """A Parameter remembers how its file names things, since users build new dicts from these."""
    if isinstance(value, str):
        return value
    parameter = Parameter(0, name)
    parameter._data = Tensor.from_numpy(value)._data  # its constructor would make a copy
    vars(parameter)[_ORIGIN] = naming, name
    return parameter


def _naming_of(named_values: Iterable[tuple[str, Any]]) -> str:
    namings, is_by_place = set(), False
    for key, value in named_values:
        if isinstance(value, Parameter) and _ORIGIN in vars(value):
            naming, name = vars(value)[_ORIGIN]
            is_kept = key.endswith(name) or name.endswith(key)  # but for a prefix
            namings.add(naming if is_kept or naming not in ("0.1.0", "unknown") else "edited")
        elif isinstance(value, Parameter):
            is_by_place |= key != value.name  # as in a `state_dict`
    if len(namings) > 1:
        return "edited" if namings & {"0.1.0", "unknown", "edited"} else "names"
    return namings.pop() if namings else "places" if is_by_place else "names"


def _write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """`path` holds either its old content or all of the new, whatever happens meanwhile."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: str | os.PathLike[str],
    integrated_save: bool = True,
    async_save: bool = False,
    append_dict: Mapping[str, Any] | None = None,
    *,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str | None = None,
) -> None:
    """Save a Cell's Parameters, a dict of Tensors or a list of Parameters, atomically.

    `choice_func` selects among them by name, and `append_dict` adds numbers, strings or Tensors.
    `integrated_save` gathers from several devices, and so means the same either way.
    """
    checks.flag("integrated_save", integrated_save)
    checks.one_of("async_save", async_save, False)
    path, codec = _file_and_format(ckpt_file_name, format)
    chosen = [pair for pair in _named_values(save_obj) if not choice_func or choice_func(pair[0])]
    entries = _entries([*chosen, *(append_dict or {}).items()])
    naming = "places" if isinstance(save_obj, Cell) else _naming_of(chosen)
    # Only a model's entries can be misplaced. Other data is saved with no notes.
    is_model = any(isinstance(v, Parameter) or re.search(r"\b\d+\.", key) for key, v in chosen)
    _write_atomically(path, codec.encode(entries, crc_check, naming if is_model else None))


def _prefixes(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def load_checkpoint(
    ckpt_file_name: str | os.PathLike[str],
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: str | Iterable[str] | None = None,
    *,
    specify_prefix: str | Iterable[str] | None = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str | None = None,
    naming: str | None = None,
) -> dict[str, Any]:
    """The file's Parameters and strings by name. They are also loaded into `net`, if it is given.

    `filter_prefix` drops names, and `specify_prefix` and `choice_func` select them. Without any
    of these, the file must have all the trainable Parameters of `net`. `naming` says who wrote
    a file that does not tell.
    """
    path, codec = _file_and_format(ckpt_file_name, format)
    if naming is not None:
        checks.one_of("naming", naming, "mindspore", "0.1.0", "names")
    if (exact := Path(ckpt_file_name)) != path and exact.is_file():
        if path.exists():
            raise ValueError(f"both {exact} and {path} exist; give the second, or rename the first")
        path = exact
    loaded = _Loaded()
    try:
        with path.open("rb") as file:
            contents = codec.decode(file, crc_check)
            if not contents.entries:
                raise Damaged("it holds no parameters")
            if (naming := naming or contents.naming) not in NAMINGS:
                raise Damaged(f"its naming {naming!r} is unknown")
            for name, stored in contents.entries.items():
                if (
                    not (filter_prefix and name.startswith(_prefixes(filter_prefix)))
                    and (not specify_prefix or name.startswith(_prefixes(specify_prefix)))
                    and (not choice_func or choice_func(name))
                ):
                    loaded[name] = _loaded(stored.decoded(name), name, naming)
    except Damaged as reason:
        raise ValueError(f"cannot read the checkpoint {path}: {reason}") from None
    loaded.source = f"the checkpoint {path}"
    if net is not None:
        is_partial = bool(filter_prefix or specify_prefix or choice_func)
        _load(net, loaded, strict_load, allow_missing=is_partial)
    return loaded


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False
) -> tuple[list[str], list[str]]:
    """Copy values into the Parameters of the same names. After an error, none has changed.

    Returns the names in `net` that were not loaded, and those in the dict that were not used.
    Without `strict_load`, the dict's names may have a prefix, and its floats another precision.
    """
    return _load(net, parameter_dict, strict_load, allow_missing=True)


def _fits(parameter: Parameter, value: Any) -> bool:
    # Releases of MindSpore differ on whether a scalar has the shape () or (1,).
    shapes = {getattr(value, "shape", None), parameter.shape}
    return len(shapes) == 1 or shapes == {(), (1,)}


def _check_fit(parameter: Parameter, value: Any, strict: bool, source: str) -> None:
    found = f"{source} has {parameter.name!r}"
    if not isinstance(value, Tensor | np.ndarray):
        raise TypeError(f"{found} as a {type(value).__name__}, not as a Tensor")
    if not _fits(parameter, value):
        raise RuntimeError(f"{found} with shape {value.shape}, but the net needs {parameter.shape}")
    if value.dtype != parameter.dtype and (
        strict or category(value.dtype) != category(parameter.dtype)
    ):
        raise RuntimeError(f"{found} as {value.dtype}, but the net needs {parameter.dtype}")
    if not np.can_cast(value.dtype, parameter.dtype):
        given, held = np.asarray(value), Tensor(value, parameter.dtype).asnumpy()
        is_lost = np.isinf(held) & np.isfinite(given) if is_floating(given.dtype) else held != given
        if is_lost.any():
            raise RuntimeError(f"{found} with {given[is_lost][0]}, which {held.dtype} cannot hold")


def _owner(array: Any) -> Any:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


def _assign(arrays: dict[Parameter, Any]) -> None:
    """Only a value that may lie in the memory of one of these Parameters is copied first."""
    targets = {id(owner): owner for owner in (_owner(np.asarray(each)) for each in arrays)}
    for parameter, array in arrays.items():
        if id(owner := _owner(array)) in targets or not owner.flags.owndata:
            arrays[parameter] = array.copy()
    for parameter, array in arrays.items():
        parameter[...] = Tensor.from_numpy(array.reshape(parameter.shape))


def _load(
    net: Cell, values: Mapping[str, Any], strict: bool, allow_missing: bool
) -> tuple[list[str], list[str]]:
    parameters = checks.instance("net", net, Cell).get_parameters()
    checks.instance("parameter_dict", values, Mapping)
    source = values.source if isinstance(values, _Loaded) else "the dict"
    keys = matched(net, values, _naming_of(values.items()), strict, _fits, source)
    for parameter, key in keys.items():
        _check_fit(parameter, values[key], strict, source)
    missing = [each for each in parameters if each not in keys]
    untrained = [each.name for each in missing if each.requires_grad]
    if missing and not keys:
        raise RuntimeError(
            f"{source} has none of the net's Parameters, such as {missing[0].name!r}"
        )
    if untrained and not allow_missing:
        remedy = "to load part of a net, use load_param_into_net"
        raise RuntimeError(f"{source} lacks {', '.join(map(repr, untrained))}; {remedy}")
    if missing:
        names = ", ".join(repr(each.name) for each in missing[:5]) + ", ..." * (len(missing) > 5)
        warnings.warn(f"{source} has no values for {names}", stacklevel=3)
    _assign({each: np.asarray(values[key]) for each, key in keys.items()})
    used = set(keys.values())
    return [each.name for each in missing], [key for key in values if key not in used]
