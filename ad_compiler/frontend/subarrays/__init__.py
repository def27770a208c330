"""Arrays of users' subclasses of ndarray, which compiled code makes."""

from ad_compiler.frontend.subarrays import functions, members, objects, operators

__all__ = ["functions", "members", "objects", "operators"]
