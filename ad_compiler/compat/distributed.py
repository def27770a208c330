"""`mint.distributed` and groups, for a job of one process. With more, each of these refuses."""

from __future__ import annotations

import functools
import os
from typing import Any

from ad_compiler import communication, ops
from ad_compiler.mint.table import Namespace
from ad_compiler.ops.state import store
from ad_compiler.ops.table import Function

entry = Namespace(globals())
entry.share("ReduceOp")


def _require_alone(name: str, *ranks: Any) -> None:
    if communication.started_ranks() > 1 or int(os.environ.get("MS_WORKER_NUM") or 1) > 1:
        raise NotImplementedError(
            f"{name} is offered only for one process; for several, use nn.DistributedGradReducer"
        )
    if others := [rank for rank in ranks if rank]:
        raise ValueError(f"{name} names rank {others[0]}, but the job has one process")


def _start(backend: Any = None, *args: Any, world_size: int = -1, **kwargs: Any) -> None:
    _require_alone("init_process_group", max(world_size - 1, 0))
    communication.init()


def _new_group(ranks: Any = None, *args: Any, **kwargs: Any) -> str:
    _require_alone("new_group", *ranks or ())
    return communication.WORLD


def _copy(target: Any, source: Any, *args: Any, **kwargs: Any) -> None:
    if kwargs.get("async_op") or any(each is True for each in args):
        raise ValueError("async_op must be False")
    if isinstance(target, list):
        (target,) = target
    if isinstance(source, list):
        (source,) = source
    store(target, ops.reshape(source, target.shape))


def _keep(tensor: Any, op: Any = None, group: Any = None, async_op: bool = False) -> None:
    _copy(tensor, tensor, async_op)


def _broadcast(tensor: Any, src: int = 0, group: Any = None, async_op: bool = False) -> None:
    _require_alone("broadcast", src)
    _copy(tensor, tensor, async_op)


def _gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    object_list[0] = obj


_ALONE: dict[str, Function] = {
    "all_gather all_gather_into_tensor all_to_all all_to_all_single": _copy,
    "reduce_scatter reduce_scatter_tensor": _copy,
    "all_gather_object": _gather_object,
    "all_reduce": _keep,
    "barrier destroy_process_group": lambda group=None, device_ids=None: None,
    "broadcast": _broadcast,
    "broadcast_object_list": lambda object_list, src=0, group=None, device=None: _require_alone(
        "broadcast_object_list", src
    ),
    "get_process_group_ranks": lambda group=None: [0],
    "get_rank": lambda group=None: 0,
    "get_world_size": lambda group=None: 1,
    "init_process_group": _start,
    "new_group": _new_group,
}


def _alone(name: str, function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        _require_alone(name)
        return function(*args, **kwargs)

    return call


for _names, _function in _ALONE.items():
    for _name in _names.split():
        entry.define(_name, _alone(_name, _function))
entry.add("is_available", lambda: True)
entry.add("is_initialized", communication.is_initialized)
