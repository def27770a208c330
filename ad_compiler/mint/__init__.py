"""MindSpore's `mint`: the operations of `ops` and `nn`, with PyTorch's arguments and defaults."""

from __future__ import annotations

from typing import Any

from ad_compiler.mint import functions, linalg, nn, optim
from ad_compiler.mint.functions import *  # noqa: F403

functional = nn.functional
conv2d = vars(functional)["conv2d"]
__all__ = ["conv2d", "functional", "linalg", "nn", "optim"]
__all__ += functions.__all__  # type: ignore[attr-defined]


def __getattr__(name: str) -> Any:
    raise AttributeError(f"mint.{name} does not exist; docs/operators.md lists what does")
