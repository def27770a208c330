"""`scipy.sparse` in compiled code: models of its classes, and its functions.

Nothing here imports SciPy's sparse modules before the program has.
"""

from ad_compiler.frontend.sparse import construction, iterations, linalg, outside

__all__ = ["construction", "iterations", "linalg", "outside"]
