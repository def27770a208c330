"""One record for each primitive: its type rule, NumPy meaning, derivatives and loop body."""

from ad_compiler.primitives import elementwise, memory, reductions, views

__all__ = ["elementwise", "memory", "reductions", "views"]
