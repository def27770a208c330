"""`mindspore.log`, on the standard logger named "mindspore"."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

__all__ = [
    "_LogActionOnce",
    "_get_logger",
    "critical",
    "debug",
    "error",
    "get_level",
    "info",
    "warning",
]

_logger = logging.getLogger("mindspore")
debug, info, warning = _logger.debug, _logger.info, _logger.warning
error, critical = _logger.error, _logger.critical


def get_level() -> str:
    """From "0" for debugging to "4" for critical messages."""
    return str(max(_logger.getEffectiveLevel() // 10 - 1, 0))


def _get_logger() -> logging.Logger:
    return _logger


def _LogActionOnce(logger: Any, key: Any, no_warning: bool = False) -> Callable[[Any], Any]:
    """A decorator with which MindSpore keeps a function from warning twice. Here it may."""
    return lambda function: function
