"""Dense, Embedding, Dropout, and small layers without weights."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.activations import as_activation
from ad_compiler.nn.layer.of_functions import as_operator
from ad_compiler.nn.layer.weights import fan_uniform, weight
from ad_compiler.ops.random import dropout_operator
from ad_compiler.ops.reductions import vector_norm
from ad_compiler.ops.table import tensor
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Tensor


class Dense(Cell):
    """`activation(x @ weight.T + bias)`."""

    # For subclasses, which know these from MindSpore.
    matmul, bias_add, dense = ops.MatMul(transpose_b=True), ops.BiasAdd(), ops.Dense()
    reshape, shape_op = ops.Reshape(), ops.Shape()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.in_channels = checks.count("in_channels", in_channels)
        self.out_channels = checks.count("out_channels", out_channels)
        self.has_bias = checks.flag("has_bias", has_bias)
        default = fan_uniform(in_channels)
        self.weight = weight("weight", (out_channels, in_channels), dtype, weight_init, default)
        self.bias = weight("bias", (out_channels,), dtype, bias_init, default) if has_bias else None
        self.activation = as_activation(activation)
        self.activation_flag = self.activation is not None

    def construct(self, x: Tensor) -> Tensor:
        y = ops.dense(x, self._cast(self.weight), self._cast(self.bias))
        return y if self.activation is None else self.activation(y)


class Embedding(Cell):
    """Looks up a row of a table for each id. The row of `padding_idx` starts as zeros."""

    # For subclasses, which know these from MindSpore.
    expand, gather, get_shp, one_hot = ops.ExpandDims(), ops.Gather(), ops.Shape(), ops.OneHot()
    array_mul, reshape, reshape_flat, shp_flat = ops.MatMul(), ops.Reshape(), ops.Reshape(), (-1,)

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: Any = float32,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        self.vocab_size = checks.count("vocab_size", vocab_size)
        self.embedding_size = checks.count("embedding_size", embedding_size)
        self.use_one_hot = checks.flag("use_one_hot", use_one_hot)
        self.padding_idx, self.dtype = padding_idx, dtype
        shape = (vocab_size, embedding_size)
        self.embedding_table = weight("embedding_table", shape, dtype, embedding_table)
        if padding_idx is not None:
            if checks.count("padding_idx", padding_idx, least=0) >= vocab_size:
                raise ValueError(f"`padding_idx` must be below {vocab_size}, not {padding_idx}")
            self.embedding_table[padding_idx] = 0

    def construct(self, ids: Tensor) -> Tensor:
        table = self.embedding_table
        if self.use_one_hot:
            return ops.cast(ops.one_hot(ids, self.vocab_size), table.dtype) @ table
        return ops.gather(table, ids, 0)


class Dropout(Cell):
    """While training, zeroes each element with probability `p` and scales up the others.

    As in MindSpore, the first argument is the probability of keeping an element.
    """

    def __init__(
        self, keep_prob: float | None = None, p: float | None = None, dtype: Any = float32
    ) -> None:
        super().__init__()
        checks.one_of("dtype", dtype, float32)
        if keep_prob is not None:
            if p is not None:
                raise ValueError("give Dropout either `keep_prob` or `p`, not both")
            p = 1 - checks.fraction("keep_prob", checks.positive("keep_prob", keep_prob))
        self.p = checks.proper_fraction("p", 0.5 if p is None else p)

    @property
    def keep_prob(self) -> float:
        return 1 - self.p

    @keep_prob.setter
    def keep_prob(self, value: float) -> None:
        self.p = 1 - value

    @as_operator
    def dropout(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(output, mask), whether training or not. Subclasses call it."""
        return dropout_operator(x, keep_prob=1 - self.p)

    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p, self.training)


class _ChannelDropout(Cell):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = checks.fraction("p", p)


class Dropout1d(_ChannelDropout):
    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout1d(x, self.p, self.training)


class Dropout2d(_ChannelDropout):
    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout2d(x, self.p, self.training)


class Dropout3d(_ChannelDropout):
    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout3d(x, self.p, self.training)


class Identity(Cell):
    def construct(self, x: Any) -> Any:
        return x


class Flatten(Cell):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = checks.instance("start_dim", start_dim, int)
        self.end_dim = checks.instance("end_dim", end_dim, int)

    def construct(self, x: Tensor) -> Tensor:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class OneHot(Cell):
    def __init__(
        self,
        axis: int = -1,
        depth: int = 1,
        on_value: Any = 1.0,
        off_value: Any = 0.0,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.axis = checks.instance("axis", axis, int)
        self.depth = checks.count("depth", depth)
        self.on_value, self.off_value = Tensor(on_value, dtype), Tensor(off_value, dtype)

    def construct(self, indices: Tensor) -> Tensor:
        return ops.one_hot(indices, self.depth, self.on_value, self.off_value, self.axis)


class Norm(Cell):
    """The Euclidean norm over `axis`, by default over all axes."""

    def __init__(self, axis: Any = (), keep_dims: bool = False) -> None:
        super().__init__()
        self.axis = axis
        self.keep_dims = checks.flag("keep_dims", keep_dims)

    def construct(self, x: Tensor) -> Tensor:
        return vector_norm(tensor(x), 2, self.axis, self.keep_dims)


class ClipByNorm(Cell):
    """Scales `x` down so that its Euclidean norm over `axis` is at most `clip_norm`."""

    def __init__(self, axis: Any = None) -> None:
        super().__init__()
        self.axis = () if axis is None else axis

    def construct(self, x: Tensor, clip_norm: Any) -> Tensor:
        return x * clip_norm / ops.maximum(vector_norm(tensor(x), 2, self.axis, True), clip_norm)


class Tril(Cell):
    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.tril(x, k)


class Triu(Cell):
    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.triu(x, k)


class MatMul(Cell):
    def __init__(self, transpose_x1: bool = False, transpose_x2: bool = False) -> None:
        super().__init__()
        self.transpose_x1 = checks.flag("transpose_x1", transpose_x1)
        self.transpose_x2 = checks.flag("transpose_x2", transpose_x2)

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        left = x1.mT if self.transpose_x1 and x1.ndim > 1 else x1
        right = x2.mT if self.transpose_x2 and x2.ndim > 1 else x2
        return ops.matmul(left, right)
