"""Primitives with which a program asks for the sparsity pattern of a derivative.

`transforms/sparsity` replaces the whole program by one that answers.
"""

from __future__ import annotations

from ad_compiler.ir.types import FLOAT64, INT64, Type
from ad_compiler.primitives.core import Primitive

# A tangent for its operand.
seed = Primitive("seed", infer=lambda x: x.as_value())
# Of (seed, tangent, capacity): a graph from the elements of the first to those of the second.
# Its first column has the number of edges and the size of the seed. Each other is an edge's target
# and source, as far as they fit. Vertex k + 1 is element k of the seed, and -k - 1 of the tangent.
graph = Primitive("graph", infer=lambda *_: Type(INT64, (2, 2)))
# All that the graph depends on. With no capacity, nothing else is computed.
graph_key = Primitive("graph_key", infer=lambda _: Type(FLOAT64, (2,)))
