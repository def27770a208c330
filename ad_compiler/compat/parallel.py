"""MindSpore's parallel context, for one device. Several processes use DistributedGradReducer."""

from __future__ import annotations

from typing import Any

__all__ = [
    "Layout",
    "ParallelMode",
    "_get_device_num",
    "_get_enable_parallel_optimizer",
    "_get_full_batch",
    "_get_global_rank",
    "_get_gradients_mean",
    "_get_parallel_mode",
    "_get_pipeline_stages",
    "_is_in_auto_parallel_mode",
    "_is_sharding_propagation",
    "get_auto_parallel_context",
    "reset_auto_parallel_context",
    "set_auto_parallel_context",
]


class ParallelMode:
    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST = (STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL)


class Layout:
    """How a Tensor is spread over a grid of devices. Only `shard` takes one, and ignores it."""

    def __init__(self, device_matrix: Any, alias_name: Any, rank_list: Any = None) -> None:
        self.device_matrix, self.alias_name = device_matrix, alias_name

    def __call__(self, *tensor_map: Any) -> Layout:
        return self


# Any value of these means the same on one device.
_FREE = {
    "all_reduce_fusion_config": (),
    "auto_parallel_new_interface": False,
    "auto_parallel_search_mode": "recursive_programming",
    "auto_pipeline": False,
    "communi_parallel_mode": "all_group_parallel",
    "force_fp32_communication": False,
    "full_batch_is_set": False,
    "group_ckpt_save_file": "",
    "init_param_in_compile": True,
    "optimizer_weight_shard_aggregated_save": False,
    "comm_fusion": None,
    "dataset_strategy": "data_parallel",
    "dump_local_norm_path": "",
    "enable_alltoall": False,
    "enable_parallel_optimizer": False,
    "full_batch": False,
    "gradient_fp32_sync": True,
    "gradients_mean": False,
    "loss_repeated_mean": True,
    "optimizer_weight_shard_size": -1,
    "parallel_mode": ParallelMode.STAND_ALONE,
    "parameter_broadcast": False,
    "pipeline_interleave": False,
    "pipeline_result_broadcast": False,
    "pipeline_scheduler": "1f1b",
    "parallel_optimizer_config": None,
    "pipeline_config": None,
    "strategy_ckpt_config": None,
    "strategy_ckpt_load_file": "",
    "strategy_ckpt_save_file": "",
    "search_mode": "recursive_programming",
    "sharding_propagation": False,
}
_FIXED = {"device_num": 1, "global_rank": 0, "grad_accumulation_step": 1, "pipeline_stages": 1}
_FIXED |= {"pipeline_segments": 1, "dump_local_norm": False, "dump_device_local_norm": False}
_settings: dict[str, Any] = _FREE | _FIXED


def set_auto_parallel_context(**options: Any) -> None:
    for name, value in options.items():
        if name not in _FREE and (name not in _FIXED or value != _FIXED[name]):
            raise ValueError(
                f"set_auto_parallel_context does not support {name}={value!r}; "
                "for several processes, use nn.DistributedGradReducer"
            )
    # MindSpore would count the processes, and reduce their gradients unasked.
    is_alone = options.get("parallel_mode", "stand_alone") == "stand_alone"
    if not is_alone and "device_num" not in options:
        raise ValueError(f"parallel_mode={options['parallel_mode']!r} needs device_num=1")
    _settings.update(options)


def get_auto_parallel_context(attr_key: str) -> Any:
    if attr_key not in _settings:
        raise ValueError(f"get_auto_parallel_context knows {list(_settings)}, not {attr_key!r}")
    return _settings[attr_key]


def reset_auto_parallel_context() -> None:
    _settings.update(_FREE)


def _get_parallel_mode() -> str:
    return _settings["parallel_mode"]


def _get_device_num() -> int:
    return _settings["device_num"]


def _get_global_rank() -> int:
    return _settings["global_rank"]


def _get_gradients_mean() -> bool:
    return _settings["gradients_mean"]


def _is_sharding_propagation() -> bool:
    return _settings["search_mode"] == "sharding_propagation"


def _get_pipeline_stages() -> int:
    return _settings["pipeline_stages"]


def _get_enable_parallel_optimizer() -> bool:
    return _settings["enable_parallel_optimizer"]


def _get_full_batch() -> bool:
    return _settings["full_batch"]


def _is_in_auto_parallel_mode() -> bool:
    return _get_parallel_mode() in (ParallelMode.SEMI_AUTO_PARALLEL, ParallelMode.AUTO_PARALLEL)
