"""Small sparse matrices that no run-time data reaches, which SciPy builds while compiling.

The number and the positions of their entries are then constants, as a pure function needs them.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.frontend.datamodel import folding
from ad_compiler.frontend.datamodel.attributes import adopt
from ad_compiler.frontend.sparse import formats
from ad_compiler.frontend.sparse.outside import matrix_fields
from ad_compiler.frontend.state.protocols import form
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import Staged, staging


@form()
def of_constants(
    machine: Any, kind: Any, source: Any = None, shape: Any = None, dtype: Any = None
) -> Any:
    """None unless the matrix is known, and would share no memory with `source`."""
    is_coordinates = type(source) is tuple and len(source) == 2 and type(source[1]) is tuple
    is_dense = type(source) in (Staged, list)
    if kind.format not in ("csr", "csc") or not (is_coordinates or is_dense):
        return None
    given = folding.with_known_arrays(machine, (source, shape, dtype), [])
    if any(isinstance(x, Staged) for x in machine.heap.reachable([given]).values()):
        return None
    cls = formats.real_class(*kind)
    try:
        given = folding.as_constant(given, cls)
        with staging(None):
            matrix = cls(*given)
    except (CompileError, TypeError, ValueError):  # the rule has its own word on these
        return None
    if matrix.ndim != 2:
        return None
    fields = {name: adopt(machine, x) for name, x in matrix_fields(matrix).items()}
    return machine.merger().new_object(formats.model_class(kind), fields)
