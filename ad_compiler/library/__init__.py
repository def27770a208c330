"""Functions over primitives, written once: they run NumPy eagerly and emit nodes when compiled."""

from ad_compiler.library import arithmetic, indexing, reductions, scipy

__all__ = ["arithmetic", "indexing", "reductions", "scipy"]
