"""Batch, layer and group normalisation. `gamma` scales the result and `beta` shifts it."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.frontend.state.protocols import shown_as
from ad_compiler.nn import checks
from ad_compiler.nn.layer.of_functions import as_operator
from ad_compiler.nn.layer.weights import weight
from ad_compiler.ops.normalization import layer_norm_operator, sync_batch_norm
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Parameter, Tensor


def _scale_and_shift(
    shape: tuple[int, ...], dtype: Any, gamma_init: Any, beta_init: Any, affine: bool = True
) -> tuple[Parameter, Parameter]:
    gamma, beta = weight("gamma", shape, dtype, gamma_init), weight("beta", shape, dtype, beta_init)
    gamma.requires_grad = beta.requires_grad = checks.flag("affine", affine)
    return gamma, beta


def check_rank(x: Tensor, ranks: tuple[int, ...]) -> None:
    if x.ndim not in ranks:
        raise ValueError(f"the input needs {' or '.join(map(str, ranks))} axes, not {x.ndim}")


class _BatchNorm(Cell):
    """Training uses the batch's statistics and updates the moving ones, which inference uses.

    The argument `momentum` weights the old value of a moving statistic. As in MindSpore, the
    attribute weights the new one.
    """

    _ranks: tuple[int, ...] = (2, 3, 4)
    _normalize = staticmethod(ops.batch_norm)
    _stored_as = {**Cell._stored_as, "momentum": "_decay"}  # noqa: RUF012
    format = "NCHW"
    # For subclasses, which know these from MindSpore.
    reshape, shape, sqrt, square = ops.Reshape(), ops.Shape(), ops.Sqrt(), ops.Square()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        checks.one_of("data_format", data_format, "NCHW")
        self.num_features = checks.count("num_features", num_features)
        self.eps = checks.nonnegative("eps", eps)
        self._decay = checks.fraction("momentum", momentum)
        self.use_batch_statistics = checks.one_of(
            "use_batch_statistics", use_batch_statistics, None, True, False
        )
        shape = (num_features,)
        self.moving_mean = weight("mean", shape, dtype, moving_mean_init)
        self.moving_variance = weight("variance", shape, dtype, moving_var_init)
        self.moving_mean.requires_grad = self.moving_variance.requires_grad = False
        self.gamma, self.beta = _scale_and_shift(shape, dtype, gamma_init, beta_init, affine)

    @as_operator
    def bn_train(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return ops.BatchNorm(True, self.eps, 1 - self._decay)(*inputs)

    @as_operator
    def bn_infer(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return ops.BatchNorm(False, self.eps)(*inputs)

    @property
    def momentum(self) -> float:
        return 1 - self._decay

    @momentum.setter
    def momentum(self, value: float) -> None:
        self._decay = 1 - value

    def construct(self, x: Tensor) -> Tensor:
        check_rank(x, self._ranks)
        training = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        mean, variance = self.moving_mean, self.moving_variance
        return self._normalize(
            x, mean, variance, self.gamma, self.beta, training, 1 - self._decay, self.eps
        )


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class SyncBatchNorm(_BatchNorm):
    """Takes its statistics over the batches of all ranks."""

    _ranks = (2, 3, 4, 5)
    _normalize = staticmethod(sync_batch_norm)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        process_groups: Any = None,
        dtype: Any = float32,
    ) -> None:
        checks.one_of("process_groups", process_groups, None)
        inits = gamma_init, beta_init, moving_mean_init, moving_var_init
        super().__init__(
            num_features, eps, momentum, affine, *inits, use_batch_statistics, dtype=dtype
        )


class BatchNorm3d(Cell):
    """Takes the arguments of `BatchNorm2d`, and holds one, as MindSpore's checkpoints expect."""

    def __init__(self, num_features: int, *args: Any, **options: Any) -> None:
        super().__init__()
        self.num_features = num_features
        self.bn2d = BatchNorm2d(num_features, *args, **options)

    def construct(self, x: Tensor) -> Tensor:
        check_rank(x, (5,))
        batch, channels, depth, height, width = x.shape
        return self.bn2d(x.reshape(batch, channels, depth * height, width)).reshape(x.shape)


class _InstanceNorm(Cell):
    """Standardises each channel of each sample, also in inference.

    The moving statistics are there for checkpoints. Nothing reads or updates them.
    """

    _rank: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.num_features = checks.count("num_features", num_features)
        self.eps = checks.nonnegative("eps", eps)
        self.momentum = checks.fraction("momentum", momentum)
        shape = (num_features,)
        self.moving_mean = weight("mean", shape, dtype, "zeros")
        self.moving_variance = weight("variance", shape, dtype, "ones")
        self.moving_mean.requires_grad = self.moving_variance.requires_grad = False
        self.gamma, self.beta = _scale_and_shift(shape, dtype, gamma_init, beta_init, affine)

    def construct(self, x: Tensor) -> Tensor:
        check_rank(x, (self._rank + 2,))
        return ops.group_norm(x, self.num_features, self.gamma, self.beta, self.eps)


class InstanceNorm1d(_InstanceNorm):
    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    _rank = 3


class LayerNorm(Cell):
    """Standardises the axes from `begin_norm_axis` on."""

    def __init__(
        self,
        normalized_shape: Any,
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        rank = len(normalized_shape) if isinstance(normalized_shape, tuple | list) else 1
        self.normalized_shape = checks.counts("normalized_shape", normalized_shape, rank)
        self.begin_norm_axis = checks.instance("begin_norm_axis", begin_norm_axis, int)
        self.begin_params_axis = checks.instance("begin_params_axis", begin_params_axis, int)
        self.epsilon = checks.nonnegative("epsilon", epsilon)
        self.gamma, self.beta = _scale_and_shift(
            self.normalized_shape, dtype, gamma_init, beta_init
        )

    def construct(self, x: Tensor) -> Tensor:
        return self.layer_norm(x, self.gamma, self.beta)[0]

    @as_operator
    @shown_as("")
    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, ...]:
        """(output, mean, variance). Subclasses call it."""
        return layer_norm_operator(
            x,
            gamma,
            beta,
            begin_norm_axis=self.begin_norm_axis,
            begin_params_axis=self.begin_params_axis,
            epsilon=self.epsilon,
        )


class GroupNorm(Cell):
    """Standardises each sample over groups of its channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.num_groups = checks.count("num_groups", num_groups)
        self.num_channels = checks.count("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"`num_groups` ({num_groups}) must divide `num_channels`")
        self.eps = checks.nonnegative("eps", eps)
        self.affine, shape = affine, (num_channels,)
        self.gamma, self.beta = _scale_and_shift(shape, dtype, gamma_init, beta_init, affine)

    def construct(self, x: Tensor) -> Tensor:
        return ops.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)

    _cal_output = construct  # the name by which subclasses call it
