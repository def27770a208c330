"""Compiled functions as citizens of other libraries, which are imported only on first use."""

from ad_compiler.interop.for_numba import as_numba
from ad_compiler.interop.for_torch import as_torch

__all__ = ["as_numba", "as_torch"]
