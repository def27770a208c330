"""Matrix products."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import reductions, shapes
from ad_compiler.library.composites import composite
from ad_compiler.library.neural.normalization import per_channel
from ad_compiler.library.numpy import products
from ad_compiler.library.numpy.basics import is_zero
from ad_compiler.ops.table import check_choice, define, operation, tensor
from ad_compiler.runtime.objects.tensor import Tensor


def _require_rank(name: str, rank: int, *matrices: Tensor, or_more: bool = False) -> None:
    for x in matrices:
        if x.ndim < rank or (x.ndim > rank and not or_more):
            wanted = f"at least {rank}" if or_more else rank
            raise ValueError(f"{name} takes Tensors of {wanted} axes, not {x.ndim}")


@operation("[.]matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    return reductions.matmul(input, other)


@operation("BatchMatMul")
def batch_matmul(
    x: Tensor, y: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    _require_rank("BatchMatMul", 2, x, y, or_more=True)
    x = shapes.swapaxes(x, -1, -2) if transpose_a else x
    return x @ (shapes.swapaxes(y, -1, -2) if transpose_b else y)


@operation("MatMul")
def matrix_product(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    _require_rank("MatMul", 2, a, b)
    return batch_matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@operation("[.]mm")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return matrix_product(input, mat2)


@operation("[.]bmm")
def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    return batch_matmul(input_x, mat2)


@operation("[.]addmm")
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return beta * input + alpha * matrix_product(mat1, mat2)


@operation("[.]baddbmm")
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """With a `beta` of 0, `input` is not read, and may hold anything."""
    product = alpha * batch_matmul(batch1, batch2)
    return product if is_zero(beta) else beta * input + product


@operation("mv")
def mv(mat: Tensor, vec: Tensor) -> Tensor:
    _require_rank("mv", 2, mat)
    _require_rank("mv", 1, vec)
    return mat @ vec


@operation("kron")
def kron(input: Tensor, other: Tensor) -> Tensor:
    return tensor(products.kron(input, other))


@operation("[.]outer")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _require_rank("outer", 1, input, vec2)
    return input[:, None] * vec2


@operation("[.]dot")
def dot(input: Tensor, other: Tensor) -> Tensor:
    return tensor(products.dot(input, other))


@operation("tensor_dot")
def tensor_dot(x1: Tensor, x2: Tensor, axes: Any) -> Tensor:
    return tensor(products.tensordot(x1, x2, axes))


@operation("einsum")
def einsum(equation: str, *operands: Any) -> Tensor:
    return tensor(products.einsum(equation, *map(tensor, operands)))


define("Einsum", lambda x, *, equation: einsum(equation, *x))


@operation("dense Dense")
def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    if weight.ndim not in (1, 2):
        raise ValueError(f"the weight of dense has 1 or 2 axes, not {weight.ndim}")
    return _dense(input, weight, bias)


@composite("dense")
def _dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = x @ shapes.transpose(weight)
    return product if bias is None else product + bias


@operation("bias_add BiasAdd")
def bias_add(input_x: Tensor, bias: Tensor, *, data_format: str = "NCHW") -> Tensor:
    """Add a vector along axis 1."""
    check_choice("data_format", data_format, ("NCHW", "NCDHW"))
    return input_x + per_channel(bias, input_x, "the bias")


@operation("[.]addbmm")
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return beta * input + alpha * (batch1 @ batch2).sum(0)


@operation("[.]addmv")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return beta * input + alpha * (mat @ vec)


@operation("[.]addr")
def addr(x: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return beta * x + alpha * vec1.outer(vec2)


@operation("vecdot")
def vecdot(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return (x.conj() * y).sum(axis)


@operation("batch_dot")
def batch_dot(x1: Tensor, x2: Tensor, axes: Any = None) -> Tensor:
    """For each sample, the product over one axis of each. A result has at least two axes."""
    if axes is None:
        axes = (-1, -1 if x2.ndim == 2 else -2)
    first, second = (axes, axes) if isinstance(axes, int) else axes
    left, right, count = x1.moveaxis(first, -1), x2.moveaxis(second, 1), x1.shape[0]
    product = left.reshape(count, -1, left.shape[-1]) @ right.reshape(count, right.shape[1], -1)
    return product.reshape(count, *((*left.shape[1:-1], *right.shape[2:]) or (1,)))


@operation("bidense")
def bidense(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A bilinear form for each output, from a weight of (outputs, first inputs, second inputs)."""
    result = (input2.inner(weight) * input1[..., None, :]).sum(-1)
    return result if bias is None else result + bias


@operation("rotary_position_embedding")
def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    """Turns pairs of features: the two halves, or in mode 1 neighbours."""
    check_choice("mode", mode, (0, 1))
    pairs = x.reshape(*x.shape[:-1], *((-1, 2) if mode else (2, -1))).moveaxis(mode - 2, 0)
    return x * cos + shapes.stack([-pairs[1], pairs[0]], mode - 2).reshape(x.shape) * sin
