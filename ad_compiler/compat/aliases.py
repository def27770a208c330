"""MindSpore's import paths, and the modules whose public names each one offers."""

from __future__ import annotations

_COMMON = (
    "ad_compiler",
    "ad_compiler.runtime.objects.dtypes",
    "ad_compiler.compat.devices",
    "ad_compiler.compat.extras",
    "ad_compiler.compat.hints",
    "ad_compiler.compat.parallel",
)
_INNER_OPS = ("ad_compiler.compat.inner_attention", "ad_compiler.compat.inner_ops")
_TRAIN = ("ad_compiler.amp", "ad_compiler.nn.metrics", "ad_compiler.train")

# Paths below `mindspore`. A path offers all the names of its sources, not only MindSpore's choice.
# `path.*` stands for the path and for any module below it that has no entry of its own.
_GROUPS: dict[tuple[str, ...], str] = {
    _COMMON: """
        context dtype version common.* common.api common.dtype common.parameter
        common.seed common.tensor graph.* graph.api
    """,
    ("ad_compiler.ops", "ad_compiler.compat.hints", *_INNER_OPS): """
        ops ops.composite.* ops.function.* ops.functional ops.primitive ops.operations.*
        ops.operations.array_ops ops.operations.math_ops ops.operations.nn_ops
        ops.operations.inner_ops ops.operations._inner_ops ops.operations._grad_ops
        ops._primitive_cache ops.auto_generate.*
    """,
    ("ad_compiler.nn", "ad_compiler.compat.hints", "ad_compiler.compat.inner_layers"): """
        nn nn.cell nn.layer.* nn.layer.activation nn.layer.basic nn.loss.* nn.loss.loss nn.optim.*
        nn.optim.adam nn.optim.momentum nn.optim.optimizer nn.wrap.* nn.wrap.cell_wrapper
        nn.learning_rate_schedule nn.dynamic_lr nn.metrics.* nn.utils nn.utils.init
    """,
    ("ad_compiler.compat.grad_function",): "common._grad_function",
    ("ad_compiler.compat.devices", "ad_compiler.compat.parallel"): """
        parallel parallel._cost_model_context parallel._utils parallel.shard
    """,
    ("ad_compiler.compat.devices",): """
        runtime.* hal.* device_context.cpu.op_tuning
        device_context.ascend.op_debug device_context.ascend.op_tuning
    """,
    ("ad_compiler.compat.devices", "ad_compiler.compat.inner_types"): "_c_expression",
    ("ad_compiler.compat.ascend",): "device_context.ascend",
    ("ad_compiler.compat.profiler",): "profiler profiler.common.constant",
    ("ad_compiler.compat.distributed",): "mint.distributed mint.distributed.distributed",
    ("ad_compiler.mint",): "mint",
    ("ad_compiler.mint", "ad_compiler.compat.special"): "mint.special",
    ("ad_compiler.nn.probability",): "nn.probability.distribution.*",
    ("ad_compiler.compat.scipy_linalg",): "scipy.linalg",
    ("ad_compiler.mint.linalg",): "mint.linalg",
    ("ad_compiler.mint.nn",): "mint.nn mint.nn.layer.*",
    ("ad_compiler.mint.nn.functional",): "mint.functional mint.nn.functional",
    ("ad_compiler.mint.optim",): "mint.optim",
    ("ad_compiler.compat.tensor_numpy",): "numpy",
    ("ad_compiler.compat.log",): "log",
    ("ad_compiler.compat.validation",): "_checkparam",
    ("ad_compiler.dataset",): "dataset dataset.engine.*",
    ("ad_compiler.dataset.vision",): """
        dataset.vision dataset.vision.c_transforms dataset.vision.transforms dataset.vision.utils
    """,
    ("ad_compiler.dataset.transforms",): """
        dataset.transforms dataset.transforms.c_transforms dataset.transforms.transforms
    """,
    ("ad_compiler.dataset.text",): "dataset.text",
    ("ad_compiler.dataset.config",): "dataset.config",
    ("ad_compiler.dataset.mindrecord",): "mindrecord",
    ("ad_compiler.amp",): "amp",
    ("ad_compiler.communication", "ad_compiler.compat.groups"): """
        communication communication.management communication._comm_helper
    """,
    ("ad_compiler.initializer", "ad_compiler.compat.inner_initializers"): "common.initializer",
    _TRAIN: """
        train.* train.amp train.callback train.loss_scale_manager train.model train.serialization
    """,
    ("ad_compiler.compat.extras", "ad_compiler.compat.hints"): """
        _extends _extends.parse _extends.parse.compile_config
    """,
}

_ENTRIES = {"mindspore": (*_TRAIN, *_COMMON)} | {
    f"mindspore.{path}": sources for sources, paths in _GROUPS.items() for path in paths.split()
}
PATHS: dict[str, tuple[str, ...]] = {
    entry.removesuffix(".*"): sources for entry, sources in _ENTRIES.items()
}


def sources_of(path: str) -> tuple[str, ...]:
    """Empty for a part of MindSpore that is not provided."""
    parts = path.split(".")
    families = (".".join([*parts[:count], "*"]) for count in range(len(parts) - 1, 0, -1))
    return PATHS.get(path) or next((_ENTRIES[each] for each in families if each in _ENTRIES), ())


# Base classes that are not provided, by the package of MindSpore that has them. `isinstance` still
# has to find the classes here that derive from them there: a module's, with their names.
_CONVOLUTIONS = "Conv1d Conv2d Conv3d"
_SOURCES = """ad_compiler.dataset
    Cifar100Dataset Cifar10Dataset GeneratorDataset ImageFolderDataset MindDataset MnistDataset"""
_BASES = {
    "nn _Conv": f"ad_compiler.nn {_CONVOLUTIONS} Conv1dTranspose Conv2dTranspose Conv3dTranspose",
    "nn _InstanceNorm": "ad_compiler.nn InstanceNorm1d InstanceNorm2d InstanceNorm3d",
    "nn _PoolNd": "ad_compiler.nn AvgPool1d AvgPool2d AvgPool3d MaxPool1d MaxPool2d MaxPool3d",
    "nn _RNNBase": "ad_compiler.nn GRU LSTM RNN",
    "nn _CellListBase": "ad_compiler.nn CellList",
    "mint _Conv": f"ad_compiler.mint.nn {_CONVOLUTIONS} ConvTranspose2d",
    "mint _ConvTranspose": "ad_compiler.mint.nn ConvTranspose2d",
    "mint _BatchNorm _NormBase": """ad_compiler.mint.nn
        BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm""",
    "experimental Optimizer": "ad_compiler.mint.optim Adam SGD",
    "dataset MappableDataset SourceDataset VisionBaseDataset": _SOURCES,
    "dataset BuiltinSampler": """ad_compiler.dataset
        DistributedSampler RandomSampler SequentialSampler""",
    "dataset TensorOperation": "ad_compiler.dataset.transforms Transform",
}
BASES = {(key.split()[0], name): row for key, row in _BASES.items() for name in key.split()[1:]}
