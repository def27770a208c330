"""Process-wide settings: the execution mode, the device and the back end."""

from __future__ import annotations

import os
from typing import Any

from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.state.protocols import Epoch
from ad_compiler.ir.origin import CompileError
from ad_compiler.runtime import native

GRAPH_MODE = 0
PYNATIVE_MODE = 1

BACKENDS = ("numba", "python")

# Accepted wherever MindSpore takes them, and ignored: they only tune its own compiler.
_TUNING = """
    ascend_config capture_mode check_bprop compile_cache_path debug_level deterministic dynamic
    enable_compile_cache enable_graph_kernel enable_reduce_precision exec_order fullgraph gpu_config
    graph_kernel_flags inter_op_parallel_num jit_config jit_level jit_syntax_level max_call_depth
    max_device_memory memory_offload memory_optimize_level mempool_block_size op_timeout
    pynative_synchronize reserve_class_name_in_scope runtime_num_threads save_graphs
    save_graphs_path variable_memory_max_size aoe_config aoe_tune_mode disable_format_transform
    env_config_path infer_boost jit_enable_inplace_ops load_compile_cache save_compile_cache
    support_binary
"""
TUNING_OPTIONS = frozenset(_TUNING.split())

_TARGETS = ["CPU", "GPU", "Ascend"]

settings: dict[str, Any] = {"mode": PYNATIVE_MODE, "device_target": "CPU", "device_id": 0}
_tuned: dict[str, Any] = dict.fromkeys(TUNING_OPTIONS)
# What MindSpore starts with, where a library may look into the value.
_tuned |= {"aoe_config": {}, "ascend_config": {}, "gpu_config": {}, "jit_config": {}}
_tuned |= {"deterministic": "OFF", "infer_boost": "off", "jit_level": "", "max_call_depth": 1000}
_opened: set[Any] = set()


def set_context(
    *,
    mode: int | None = None,
    device_target: str | None = None,
    device_id: int | None = None,
    **tuning: Any,
) -> None:
    """`GRAPH_MODE` compiles every call of a Cell; `PYNATIVE_MODE` only what `compile` marks."""
    if unknown := sorted(tuning.keys() - TUNING_OPTIONS):
        raise ValueError(f"set_context does not support {', '.join(unknown)}")
    if mode not in (None, GRAPH_MODE, PYNATIVE_MODE):
        raise ValueError(f"mode must be GRAPH_MODE or PYNATIVE_MODE, not {mode!r}")
    if device_id is not None:
        if not isinstance(device_id, int) or device_id < 0:
            raise ValueError(f"device_id is the number of a GPU, not {device_id!r}")
        settings["device_id"] = device_id
    if device_target is not None:
        if device_target not in _TARGETS:
            raise ValueError(f"device_target is one of {_TARGETS}, not {device_target!r}")
        require_device(device_target)
        settings["device_target"] = device_target
    if mode is not None:
        settings["mode"] = mode
    _tuned.update(tuning)
    Epoch.advance()  # compiled functions check these settings with their other stable guards


def get_context(attr_key: str) -> Any:
    if attr_key in _tuned:
        return _tuned[attr_key]
    if attr_key not in settings:
        raise ValueError(f"get_context knows {list(settings)}, not {attr_key!r}")
    return settings[attr_key]


def chosen_device(requested: str | None = None) -> str:
    """`AD_COMPILER_DEVICE` overrides a request, which overrides `device_target`."""
    name = (os.environ.get("AD_COMPILER_DEVICE") or requested or settings["device_target"]).lower()
    return "cuda" if name == "gpu" else name


def gpu() -> Any:
    """The device that `device_id` names, opened at its first use."""
    from ad_compiler.runtime.cuda import current_device

    _opened.add(device := current_device(settings["device_id"]))
    return device


def empty_cache() -> None:
    """Gives back the memory that is kept for reuse: the calling thread's, and that on each GPU."""
    native.thread_context().trim()
    for device in _opened:
        device.release_idle()


def require_device(requested: str | None) -> str:
    """The chosen device, unless code cannot run on it."""
    device = chosen_device(requested)
    if device == "cuda":
        gpu()
    elif device != "cpu":
        raise CompileError(
            f"the device {device!r} is not available: code is compiled for 'cpu' or 'cuda'",
            'Ask for device_target="CPU", or set AD_COMPILER_DEVICE=cpu to override the program.',
            caller_origin(),
        )
    return device


def chosen_backend(requested: str | None) -> str:
    backend = requested or os.environ.get("AD_COMPILER_BACKEND") or BACKENDS[0]
    if backend not in BACKENDS:
        raise ValueError(f"the back end is one of {BACKENDS}, not {backend!r}")
    return backend
