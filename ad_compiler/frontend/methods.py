"""The methods of lists, tuples, dicts and strings."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.frontend import iteration, text
from ad_compiler.frontend.heap import CONTENTS
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.objects import adopt
from ad_compiler.frontend.operators import static_key
from ad_compiler.frontend.values import UNBOUND, grown
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.staging import NeedsConstant

_TAKE_A_KEY = ("get", "pop", "setdefault", "__getitem__", "__contains__")


def is_container_method(callee: Any) -> bool:
    if isinstance(callee, types.FunctionType):  # of a named tuple
        return callee.__name__ in ("_replace", "_asdict", "_make")
    is_bound = isinstance(callee, types.BuiltinMethodType | types.MethodWrapperType)
    return is_bound and isinstance(callee.__self__, list | tuple | dict | str)


def call(machine: Machine, method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    owner, name = getattr(method, "__self__", None), method.__name__
    if handler := _SPECIAL.get((type(owner), name)):
        return handler(machine, owner, *args, **kwargs)
    if isinstance(owner, list):
        return _on_list(machine, owner, name, args, kwargs)
    if isinstance(owner, dict):
        return _on_dict(machine, owner, name, args, kwargs)
    return adopt(machine, method(*args, **kwargs))


def _on_list(machine: Machine, owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if grown(owner):
        raise NeedsConstant(
            f"`{name}` cannot be compiled for a list that grows at run time",
            "Use an array and a count.",
        )
    if kwargs.get("key") is not None:
        key = kwargs["key"]
        kwargs = kwargs | {"key": lambda item: machine.call(key, (item,))}
    changed = list(owner)
    result = getattr(changed, name)(*args, **kwargs)
    if len(changed) != len(owner) or any(a is not b for a, b in zip(changed, owner, strict=True)):
        machine.change(owner, CONTENTS, tuple(changed))
    return result


def _on_dict(machine: Machine, owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if name in _TAKE_A_KEY and args:
        args = (static_key(args[0]), *args[1:])
    elif name == "update" and args:
        args = (as_dict(machine, args[0]),)
    elif name == "move_to_end":
        raise CompileError("the order of a dict cannot be changed in compiled code")
    changed = owner.copy()
    result = getattr(changed, name)(*args, **kwargs)
    for key in (*owner, *changed):
        if changed.get(key, UNBOUND) is not owner.get(key, UNBOUND):
            machine.change(owner, key, changed.get(key, UNBOUND))
    return machine.heap.fresh(result) if name == "copy" else result


def as_dict(machine: Machine, source: Any) -> dict[Any, Any]:
    if isinstance(source, dict):
        return dict(source)
    pairs = (iteration.unpacked(machine, pair, 2) for pair in iteration.unpacked(machine, source))
    return {static_key(key): value for key, value in pairs}


_SPECIAL: dict[tuple[type, str], Callable[..., Any]] = {
    (list, "append"): iteration.append,
    (list, "extend"): iteration.extend,
    (list, "copy"): iteration.to_list,
    (str, "format"): lambda _, *args, **kwargs: text.format_method(*args, **kwargs),
    (str, "join"): lambda m, gap, parts: text.joined(iteration.unpacked(m, parts), gap),
}
