"""What compiled code runs in place of NumPy, SciPy and `math`, and of the members of ndarrays."""

from ad_compiler.library.numpy import (
    calculus,
    creation,
    elementwise,
    joining,
    linalg,
    looping,
    products,
    reductions,
    reshaping,
    scalars,
    scientific,
    scipy_linalg,
    selection,
    sorting,
    special,
    statistics,
)
from ad_compiler.library.numpy.registry import lookup

__all__ = [
    "calculus",
    "creation",
    "elementwise",
    "joining",
    "linalg",
    "lookup",
    "looping",
    "products",
    "reductions",
    "reshaping",
    "scalars",
    "scientific",
    "scipy_linalg",
    "selection",
    "sorting",
    "special",
    "statistics",
]
