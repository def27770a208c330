"""`import`. It runs while compiling, so the code of a module must not run before its time."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.source.sources import is_internal
from ad_compiler.ir.origin import CompileError, library_module


def imported(
    machine: Machine, name: str, namespace: dict[str, Any], members: Any = (), level: int = 0
) -> Any:
    """As `__import__`. Only a library may be loaded for a line that might never be reached."""
    full = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
    if machine.depth:
        loaded = sys.modules.get(full)
        is_package = hasattr(loaded, "__path__")
        is_new = loaded is None or (is_package and not all(x in vars(loaded) for x in members))
        if is_new and not _is_library(full.partition(".")[0]):
            raise CompileError(
                f"importing from `{full}` would run its code even if this branch or loop did not",
                "Import it at the top of the function or of the file.",
            )
    module, constant = __import__(name, namespace, None, members, level), machine.inputs.constant
    machine.inputs.require(
        f"{constant(sys.modules)}.get({full!r}) is {constant(sys.modules[full])}"
    )
    return module


def _is_library(package: str) -> bool:
    """Whether `package` is installed, rather than part of the user's program, or is missing."""
    spec = importlib.util.find_spec(package)
    if spec is None or package in sys.stdlib_module_names:
        return True
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    return is_internal(place) or bool(library_module(place))
