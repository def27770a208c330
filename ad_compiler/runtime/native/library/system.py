"""The C functions that the library calls, one a line.

A routine of scipy's is declared the same way, and scipy is imported only when code needs it:
`External("scipy:cython_lapack:dpotrf", None, *[Ptr[u8]] * 5)`.
"""

from ..compiler.functions import External
from ..compiler.types import Ptr, bits32, i64, u8

malloc = External("malloc", Ptr[u8], i64)
free = External("free", None, Ptr[u8])
memcpy = External("memcpy", Ptr[u8], Ptr[u8], Ptr[u8], i64)
# CPython's portable threads and locks, none of which needs the GIL.
start_thread = External("PyThread_start_new_thread", i64, Ptr[u8], Ptr[u8])
current_thread = External("PyThread_get_thread_ident", i64)
allocate_lock = External("PyThread_allocate_lock", Ptr[u8])
acquire_lock = External("PyThread_acquire_lock", bits32, Ptr[u8], bits32)
release_lock = External("PyThread_release_lock", None, Ptr[u8])
