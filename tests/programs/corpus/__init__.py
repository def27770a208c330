"""Objectives from many fields, written as plain NumPy without regard to the compiler.

Each module has ``objective``, ``inputs()`` and ``POSITIONS``, the arguments to differentiate.
They stand for users' code, so a failure is fixed in the compiler, never here. Three more
are the `fit_*.py` in `examples/`.
"""
