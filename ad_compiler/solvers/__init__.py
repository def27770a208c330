"""SciPy's solvers, differentiated through their equations.

Each finds its value as SciPy does, where no derivative looks. A short formula in the callback then
has the solution's derivatives, and `linked` joins the two.
"""

from ad_compiler.solvers import fitting, matrices, minima, quadrature, scalar_roots, systems
from ad_compiler.solvers.decorator import implicit
from ad_compiler.solvers.odes import interface

__all__ = [
    "fitting",
    "implicit",
    "interface",
    "matrices",
    "minima",
    "quadrature",
    "scalar_roots",
    "systems",
]
