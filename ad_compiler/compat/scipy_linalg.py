"""`mindspore.scipy.linalg`, on Tensors."""

from __future__ import annotations

import inspect
from typing import Any

from ad_compiler.library.numpy.registry import IMPLEMENTATIONS
from ad_compiler.mint.table import Namespace
from ad_compiler.ops.table import Function, tensor

entry = Namespace(globals())
entry.share("block_diag")


def _on_tensors(name: str) -> Function:
    function = inspect.unwrap(IMPLEMENTATIONS[f"scipy.linalg.{name}"])

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return tuple(map(tensor, result)) if isinstance(result, tuple) else tensor(result)

    return call


for _name in ("cholesky", "inv", "solve_triangular"):
    entry.define(_name, _on_tensors(_name))
