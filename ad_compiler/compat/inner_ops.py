"""Functions of `mint` under the names that they have in MindSpore's `ops.function`."""

from __future__ import annotations

from ad_compiler.mint.nn import functional

__all__ = ["linear", "pad_ext"]

linear, pad_ext = (getattr(functional, name) for name in ("linear", "pad"))
