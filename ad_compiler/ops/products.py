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
