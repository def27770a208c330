"""`mindspore.log`, on the standard logger named "mindspore"."""

from __future__ import annotations

import logging

__all__ = ["critical", "debug", "error", "get_level", "info", "warning"]

_logger = logging.getLogger("mindspore")
debug, info, warning = _logger.debug, _logger.info, _logger.warning
error, critical = _logger.error, _logger.critical


def get_level() -> str:
    """From "0" for debugging to "4" for critical messages."""
    return str(max(_logger.getEffectiveLevel() // 10 - 1, 0))
