"""Norms and factorisations, as `mint.linalg` spells them."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.library.numpy import linalg
from ad_compiler.mint.table import Namespace
from ad_compiler.ops.reductions import vector_norm as _vector_norm
from ad_compiler.ops.table import check_choice, tensor
from ad_compiler.runtime.objects.tensor import Tensor

entry = Namespace(globals())
entry.share("inv=inverse norm")


@entry("qr")
def _qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, ...]:
    check_choice("mode", mode, ("reduced", "complete"))
    return tuple(map(tensor, linalg.qr(A, mode)))


@entry("vector_norm")
def _of_vectors(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    return _vector_norm(x if dtype is None else ops.cast(x, dtype), ord, dim, keepdim)


@entry("matrix_norm")
def _of_matrices(
    A: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    return ops.norm(A, ord, dim, keepdim, dtype=dtype)
