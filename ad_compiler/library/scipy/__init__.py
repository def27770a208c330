"""What compiled code runs in place of SciPy's special functions, filters and interpolators."""

from ad_compiler.library.scipy import (
    array_api,
    decompositions,
    fitpack,
    grids,
    ndimage,
    piecewise,
    signal,
    special,
    special_complex,
    special_formulas,
    spectra,
    splines,
    stats,
)

__all__ = [
    "array_api",
    "decompositions",
    "fitpack",
    "grids",
    "ndimage",
    "piecewise",
    "signal",
    "special",
    "special_complex",
    "special_formulas",
    "spectra",
    "splines",
    "stats",
]
