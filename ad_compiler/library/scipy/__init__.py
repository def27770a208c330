"""What compiled code runs in place of SciPy's special functions, filters and interpolators."""

from ad_compiler.library.scipy import array_api, decompositions, special, special_formulas

__all__ = ["array_api", "decompositions", "special", "special_formulas"]
