"""What MindSpore's `communication` says about groups. The only one here is the whole job."""

from __future__ import annotations

from typing import Any

from ad_compiler import communication

__all__ = ["GlobalComm", "_is_initialized", "create_group", "get_local_rank", "get_local_rank_size"]


class _GlobalComm:
    WORLD_COMM_GROUP = communication.WORLD

    @property
    def INITED(self) -> bool:
        return communication.is_initialized()


GlobalComm = _GlobalComm()
_is_initialized = communication.is_initialized


def create_group(group: str, rank_ids: list[int], options: Any = None) -> None:
    if sorted(rank_ids) != list(range(communication.get_group_size())):
        raise NotImplementedError(f"a group must hold every rank of the job, not {rank_ids}")
    communication.WORLD_NAMES.add(group)


def get_local_rank_size(group: Any = None) -> int:
    if communication.get_group_size(group) > 1:
        raise NotImplementedError("ranks within a machine are not offered; use get_rank")
    return 1


def get_local_rank(group: Any = None) -> int:
    return get_local_rank_size(group) - 1
