"""What MindSpore needs to prepare, place or tune a Cell. Here a Cell is always prepared."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

from ad_compiler.frontend.state.protocols import Versioned


class Tunable(Versioned):
    """None of these changes a result."""

    requires_grad = False
    cell_type = None
    parameter_layout_dict: Mapping[str, Any] = MappingProxyType({})
    jit_config_dict: Mapping[str, Any] = MappingProxyType({})
    _has_config_recompute = False

    def set_grad(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def set_inputs(self, *inputs: Any, **named_inputs: Any) -> None:
        """Nothing to declare: a size becomes a run-time value as soon as it varies."""

    def get_inputs(self) -> None:
        pass

    def set_comm_fusion(self, *hints: Any, **named_hints: Any) -> Self:
        return self

    set_broadcast_flag = set_comm_fusion

    def set_jit_config(self, *hints: Any, **named_hints: Any) -> None:
        pass

    # A Cell compiles at its first call, and there is one device to spread it over.
    compile = shard = offload = set_data_parallel = _get_attr_from_cell = set_jit_config
    _mp_comm_recompute = _parallel_optimizer_comm_recompute = set_jit_config
    _recompute_slice_activation = set_jit_config
