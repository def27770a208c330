"""Layers of `mint` that MindSpore's `nn` holds too."""

from __future__ import annotations

from ad_compiler.mint.nn.weighted import Linear

__all__ = ["Linear"]
