"""What `mint.special` has besides the functions of `mint`."""

from __future__ import annotations

from ad_compiler.mint.nn import functional

__all__ = ["log_softmax"]

log_softmax = vars(functional)["log_softmax"]
