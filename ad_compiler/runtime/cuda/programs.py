"""Loading a lowered program, and small ones that the runtime makes from formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.codegen.cuda.driver import Lowered, cuda_source
from ad_compiler.codegen.cuda.library import is_product
from ad_compiler.codegen.kernels.lowering import lower
from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import Block, Var
from ad_compiler.ir.types import INDEX, DType, Type
from ad_compiler.primitives.core import Term
from ad_compiler.runtime.cuda import emulation
from ad_compiler.runtime.cuda.device import Device, Kernel
from ad_compiler.runtime.cuda.memory import Address
from ad_compiler.transforms.pipeline import optimised


class Dense(NamedTuple):
    """A C-contiguous array on the device."""

    address: Address
    dtype: DType
    shape: tuple[int, ...]

    @classmethod
    def of(cls, described: Sequence[Any]) -> Dense:
        """From how a driver describes it."""
        return cls(described[0], np.dtype(described[1]), described[2])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strides(self) -> list[int]:
        """In elements."""
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def part(self, axis: int, start: int, count: int) -> Dense:
        """Along an axis that only axes of extent 1 precede. One of extent 1 broadcasts."""
        if self.shape[axis] == 1:
            return self
        shape = (*self.shape[:axis], min(count, self.shape[axis] - start), *self.shape[axis + 1 :])
        first = self.address.shifted(start * self.strides[axis] * self.dtype.itemsize)
        return Dense(first, self.dtype, shape)


def loaded(device: Device, lowered: Lowered) -> Callable[..., Any]:
    """Its entry. The kernels that it is sure to launch are compiled."""
    namespace: dict[str, Any] = emulation.WORDS | {"failures": len(device.messages) + 1}
    device.messages += lowered.messages
    needed = []
    for number, (text, threads) in enumerate(lowered.kernels):
        namespace[f"kernel{number}"] = Kernel(device, text, threads)
        is_spare = number in lowered.spare and not device.needs_proofs
        needed += [text] * (not is_spare and not (device.blas and is_product(text)))
    device.load(needed)
    exec(compile(lowered.driver, "<ad_compiler CUDA driver>", "exec"), namespace)
    return namespace["entry"]


def _program(device: Device, formula: Any, types: Any, shape: Any, attrs: dict[str, Any]) -> Any:
    """A string among the extents names one that is given at run time."""
    names = sorted({n for _, each in types for n in each if isinstance(n, str)})
    symbols = {name: Var(INDEX) for name in names}

    def extents(each: Any) -> sizes.Shape:
        return tuple(sizes.of(symbols[n]) if n in symbols else n for n in each)

    arrays = [Var(Type(dtype, extents(each))) for dtype, each in types]
    builder = Builder(Block([*symbols.values(), *arrays]))
    terms = [Term(builder, var) for var in arrays]
    builder.block.results = [x.operand for x in formula(extents(shape), *terms, **attrs)]
    body = optimised(builder.block, True, device.offers)
    lowered = cuda_source(lower(body, body.params[len(names) :]), body.params, device.threads)
    assert not lowered.constants
    return loaded(device, lowered), [body.params.index(var) for var in lowered.inputs]


def evaluate(
    run: Any,
    formula: Callable[..., Sequence[Term]],
    operands: Sequence[Dense],
    shape: tuple[int, ...] = (),
    free: Sequence[Collection[int]] = (),
    **attrs: Any,
) -> list[Address]:
    """Queue the generic kernels of `formula(shape, *operands, **attrs)`, and give its results.

    `free` has, for each operand and then for `shape`, the axes whose extents need no new compile.
    """
    shapes, names = [*(x.shape for x in operands), shape], dict[int, str]()
    general = [
        tuple(
            names.setdefault(n, f"n{len(names)}") if axis in axes and n > 1 else n
            for axis, n in enumerate(each)
        )
        for each, axes in zip(shapes, free, strict=True)
    ]
    types = tuple(zip((x.dtype for x in operands), general, strict=False))
    key, formulas = (formula, types, general[-1], *attrs.items()), run.device.formulas
    if key not in formulas:
        formulas[key] = _program(run.device, formula, types, general[-1], attrs)
    entry, positions = formulas[key]
    given = [*names, *(x.address for x in operands)]
    return [block for block, _ in entry(run, *(given[k] for k in positions))]
