"""The classes of MindSpore's extension module from which its Python classes derive."""

from __future__ import annotations

from ad_compiler.ops.table import Primitive
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = ["Cell_", "Primitive_", "TensorPy"]

Cell_, Primitive_, TensorPy = Cell, Primitive, Tensor
