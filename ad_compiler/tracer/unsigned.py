"""A uint64 is held in a signed register. Where that would show, a value past 2**63 is refused."""

from __future__ import annotations

from collections.abc import Sequence

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import Operand, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INT64, UINT64, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions
from ad_compiler.primitives.core import Primitive, Term

# These give the same bits whether their operands are signed or not.
_SIGN_BLIND = (
    *(ew.add, ew.subtract, ew.multiply, ew.negative, ew.square, ew.equal, ew.not_equal, ew.where),
    *(ew.bitwise_and, ew.bitwise_or, ew.bitwise_xor, ew.invert, ew.left_shift, ew.stop_gradient),
)
_TOO_LARGE = (
    "a uint64 of 2**63 or more is compared, divided, shifted or converted\n"
    "If a difference may be negative, convert its operands with `astype(np.int64)`."
)


def check_range(
    builder: Builder, op: Primitive, operands: Sequence[Operand], result: Operand
) -> None:
    if op is ew.cast and is_floating(type_of(operands[0]).dtype):
        operands = [result]
    elif not (isinstance(op, ew.Elementwise) or op in (ew.cast, reductions.max, reductions.min)):
        return
    for operand in operands:
        if type_of(operand).dtype == UINT64 and op not in _SIGN_BLIND:
            fits = ew.greater_equal(Term(builder, ew.cast.emit(builder, operand, dtype=INT64)), 0)
            if fits.rank:
                fits = reductions.all(fits, axes=tuple(range(fits.rank)), keepdims=False)
            memory.check.emit(
                builder, fits.operand, error=CompileError, message=_TOO_LARGE, implicit=False
            )
