"""Pointer-language source to machine code, and the runtime that the code calls.

`docs/native.md` is the reference. Importing this package does not import numba: `compiler`,
`prelude` and `library` are imported only when something is missing from the disk cache.
"""

from .cache import cache_directory
from .context import Context, thread_context
from .loader import NativeModule, digest_function, load

__all__ = [
    "Context",
    "NativeModule",
    "cache_directory",
    "digest_function",
    "load",
    "thread_context",
]
