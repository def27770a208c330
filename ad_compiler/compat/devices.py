"""Managing devices, streams and memory. Every call here returns when its work is done."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ad_compiler.runtime.objects.context import empty_cache, get_context

# These wait, or tune MindSpore's own runtime. None changes a result.
_TUNING = """
    aoe_job_type aoe_tune_mode dispatch_threads_num execute_timeout launch_blocking
    ms_memory_recycle reset_algo_parameters reset_max_memory_allocated reset_max_memory_reserved
    reset_peak_memory_stats set_algo_parameters set_cpu_affinity set_cur_stream set_deterministic
    set_kernel_launch_capture set_kernel_launch_group set_memory synchronize threads_num
    _set_multi_subgraphs _set_rp_matmul_mem_coef
"""


def _accept(*args: Any, **kwargs: Any) -> None:
    pass


class Event:
    """Whatever it marks has happened already. It keeps no time."""

    __init__ = record = synchronize = wait = _accept

    def query(self) -> bool:
        return True


class Stream:
    """All work runs in program order, which is one of the orders that streams allow."""

    __init__ = synchronize = wait_event = wait_stream = _accept
    query = Event.query

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()


StreamCtx = contextlib.nullcontext
current_stream = default_stream = Stream


def get_current_device() -> Any:
    return SimpleNamespace(**{key: get_context(key) for key in ("device_target", "device_id")})


class MSContext:
    """Libraries ask it which Ascend chip there is, and MindSpore answers "" for none."""

    @classmethod
    def get_instance(cls) -> MSContext:
        return cls()

    def get_ascend_soc_version(self) -> str:
        return ""

    get_ascend_soc_name = get_ascend_soc_version


_ACCEPTED: dict[str, Callable[..., None]] = dict.fromkeys(_TUNING.split(), _accept)
globals().update(_ACCEPTED)
__all__ = ["Event", "MSContext", "Stream", "StreamCtx", "current_stream", "default_stream"]
__all__ += ["empty_cache", "get_current_device", *_ACCEPTED]
