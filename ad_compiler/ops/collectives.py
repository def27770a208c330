"""Operators that every rank of a job calls together."""

from __future__ import annotations

from collections.abc import Sequence

from ad_compiler import communication
from ad_compiler.ir.types import FLOAT32, FLOAT64, INT64, is_floating
from ad_compiler.library import arithmetic
from ad_compiler.library.conversion import cast, copy
from ad_compiler.ops.table import check_choice, define, export, operation, tensor
from ad_compiler.primitives import collectives
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import apply


@export
class ReduceOp:
    """How `AllReduce` combines the values of the ranks."""

    SUM, PROD, MAX, MIN = collectives.OPERATIONS


@operation("AllReduce")
def all_reduce(x: Tensor, *, op: str = ReduceOp.SUM, group: str | None = None) -> Tensor:
    """The combination of every rank's `x`, element by element."""
    check_choice("op", op, collectives.OPERATIONS)
    if communication.get_group_size(group) == 1:
        return copy(x)
    wide = INT64 if not is_floating(x.dtype) else FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    return cast(apply(collectives.all_reduce, cast(x, wide), operation=op), x.dtype)


@operation("Broadcast")
def broadcast(
    tensors: Sequence[Tensor], *, root_rank: int, group: str | None = None
) -> tuple[Tensor, ...]:
    """The values that `tensors` have on one rank."""
    check_choice("root_rank", root_rank, range(communication.get_group_size(group)))
    # A sum to which the others give zeros. The flag is data, so that all ranks have one program.
    # Only a negative zero leaves the sign of a zero alone.
    is_root = Tensor(communication.get_rank() == root_rank)
    return tuple(all_reduce(arithmetic.where(is_root, x, x.dtype.type(-0.0))) for x in tensors)


def _alone(name: str, x: Tensor, group: str | None) -> Tensor:
    if communication.get_group_size(group) > 1:
        raise NotImplementedError(f"{name} is offered only for one process")
    return copy(x)


define("AllGather", lambda x, *, group=None: _alone("AllGather", tensor(x), group))
define(
    "ReduceScatter", lambda x, *, op="sum", group=None: _alone("ReduceScatter", tensor(x), group)
)
