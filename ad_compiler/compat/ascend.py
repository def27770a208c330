"""`mindspore.device_context.ascend`: there is no such device."""

from __future__ import annotations

__all__ = ["device_count", "is_available"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0
