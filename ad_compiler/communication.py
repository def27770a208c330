"""Running one program as several processes, on MPI. docs/integrations.md shows how."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from typing import Any

import numpy as np

from ad_compiler.primitives import helpers

__all__ = ["get_group_size", "get_rank", "init"]

# The variables in which `mpiexec` and `srun` tell a process the size of its job.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")

# An abort discards the output that `mpiexec` has not yet passed on.
_RELAY_SECONDS = 1.0

# The group of all ranks, under MindSpore's name and any that a program has given it.
WORLD = "hccl_world_group"
WORLD_NAMES = {None, WORLD, "mccl_world_group", "nccl_world_group"}

_job: dict[str, int] = {}


def started_ranks() -> int:
    return max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)


def init(backend_name: str | None = None) -> None:
    """Join the job that `mpiexec` started. Without `mpiexec` this process is the only rank."""
    if backend_name not in (None, "mpi", "mccl"):
        raise ValueError(f"the only communication back end is 'mpi', not {backend_name!r}")
    if _job:
        return
    started = started_ranks()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        if started > 1:
            raise ImportError("several ranks need mpi4py: install the extra `mpi`") from error
        return _job.update(rank=0, size=1)
    world = MPI.COMM_WORLD
    if world.size == 1 < started:
        raise RuntimeError(
            f"{started} ranks were started, but MPI sees one: "
            "this `mpiexec` does not belong to the MPI library that mpi4py has loaded"
        )
    _job.update(rank=world.rank, size=world.size)
    if world.size > 1:
        sys.excepthook = functools.partial(_abort, MPI, sys.excepthook)
        atexit.register(_leave, MPI, os.getpid())


def _abort(mpi: Any, report: Any, *error: Any) -> None:
    """The other ranks would wait for this one for ever."""
    print(f"Rank {_job['rank']} failed, which ends the job:", file=sys.stderr)
    report(*error)
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_RELAY_SECONDS)
    mpi.COMM_WORLD.Abort(1)


def _leave(mpi: Any, process: int) -> None:
    """A last collective. It makes a rank that is waiting in any other one raise."""
    if os.getpid() == process and not mpi.Is_finalized():
        try:
            helpers.all_reduce(np.empty(0, np.uint8), "max")
        except RuntimeError:
            _abort(mpi, sys.__excepthook__, *sys.exc_info())


def is_initialized() -> bool:
    return bool(_job)


def _fact(name: str, group: str | None) -> int:
    if group not in WORLD_NAMES:
        raise ValueError(f"the only group is the whole job, not {group!r}")
    if not _job:
        raise RuntimeError("call communication.init() first")
    return _job[name]


def is_shared() -> bool:
    """Whether this process has joined a job of several."""
    return _job.get("size", 1) > 1


def get_rank(group: str | None = None) -> int:
    """The number of this process in its job, from 0."""
    return _fact("rank", group)


def get_group_size(group: str | None = None) -> int:
    """How many processes the job has."""
    return _fact("size", group)
