"""MindRecord files, as in `mindspore.mindrecord`: rows in pages, with an index in SQLite."""

from ad_compiler.dataset.mindrecord.writer import FileWriter

__all__ = ["FileWriter"]
