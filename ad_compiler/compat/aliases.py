"""MindSpore's import paths, and the modules whose public names each one offers."""

from __future__ import annotations

_TOP = ("ad_compiler", "ad_compiler.runtime.objects.dtypes", "ad_compiler.compat.extras")

# Paths below `mindspore`. A path offers all the names of its sources, not only MindSpore's choice.
_GROUPS: dict[tuple[str, ...], str] = {
    _TOP: """
        context dtype common common.api common.dtype common.mutable common.parameter common.seed
        common.tensor
    """,
    ("ad_compiler.ops",): """
        ops ops.composite ops.function ops.functional ops.primitive ops.operations
        ops.operations.array_ops ops.operations.math_ops ops.operations.nn_ops
        ops.operations.inner_ops ops.operations._inner_ops ops.operations._grad_ops
    """,
    ("ad_compiler.nn",): """
        nn nn.cell nn.layer nn.layer.activation nn.layer.basic nn.loss nn.loss.loss nn.optim
        nn.optim.adam nn.optim.momentum nn.optim.optimizer nn.wrap nn.wrap.cell_wrapper
        nn.learning_rate_schedule
    """,
    ("ad_compiler.amp",): "amp train.amp train.loss_scale_manager",
    ("ad_compiler.communication",): "communication communication.management",
    ("ad_compiler.initializer",): "common.initializer",
    ("ad_compiler.train",): "train train.callback train.model train.serialization",
    ("ad_compiler.compat.extras",): "_extends _extends.parse _extends.parse.compile_config",
}

PATHS: dict[str, tuple[str, ...]] = {"mindspore": _TOP} | {
    f"mindspore.{path}": sources for sources, paths in _GROUPS.items() for path in paths.split()
}
