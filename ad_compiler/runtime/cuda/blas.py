"""Matrix products by cuBLAS, through nvmath-python.

16-bit ones run on tensor cores, with sums in float32. float32 is never narrowed to TF32.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvmath.bindings import cublas

from ad_compiler.runtime.cuda.memory import Block
from ad_compiler.runtime.cuda.run import Matrix

# Products of one graph may run side by side only if each has scratch memory of its own.
WORKSPACES, WORKSPACE_BYTES = 8, 8 << 20
_LARGEST_INT = 2**31 - 1

_ROUTINES = {"float32": cublas.sgemm_strided_batched, "float64": cublas.dgemm_strided_batched}
ZERO_AND_ONE = {size: np.arange(2, dtype=f"f{size}") for size in (4, 8)}
_CUDA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}  # cudaDataType_t


def _layout(rows: int, columns: int, down: int, across: int) -> tuple[int, int] | None:
    """Whether a matrix is stored transposed, in Fortran's sense, and its leading dimension."""
    options = [(rows, columns, down, across), (columns, rows, across, down)]
    for transposed, (inner, outer, step, leading) in enumerate(options):
        leading = inner if outer == 1 else leading
        if (step == 1 or inner == 1) and inner <= leading <= _LARGEST_INT:
            return transposed, leading
    return None


class Blas:
    error = cublas.cuBLASError

    def __init__(self, device: Any) -> None:
        self._device, self._handle = device, cublas.create()
        self._spaces = itertools.cycle(
            [device.pool.empty(WORKSPACE_BYTES) for _ in range(WORKSPACES)]
        )

    def workspace(self) -> Block:
        return next(self._spaces)

    def planned(
        self,
        dtypes: tuple[str, str],
        batch: Sequence[int],
        extents: Sequence[int],
        matrices: Sequence[Matrix],
    ) -> Callable[..., None] | None:
        """A function of the three addresses, or None if cuBLAS cannot take these strides."""
        (m, n, k), (count, *steps) = extents, batch
        a, b, c = (matrix[1:] for matrix in matrices)
        if not k or min(steps) < 0 or max(m, n, k, count) > _LARGEST_INT:
            return None
        # cuBLAS cannot transpose its result, so one stored by rows is computed as B' A'.
        if swaps := (_layout(m, n, *c) or (1,))[0]:
            m, n, a, b, c, steps = n, m, b[::-1], a[::-1], c[::-1], [steps[1], steps[0], steps[2]]
        left, right, result = _layout(m, k, *a), _layout(k, n, *b), _layout(m, n, *c)
        if not (left and right and result) or result[0]:
            return None
        itemsize = 8 if dtypes[0] == "float64" else 4  # of the two factors
        zero = ZERO_AND_ONE[itemsize].ctypes.data
        # The routine for mixed dtypes is told each after its matrix, and two things at the end.
        routine: Any = _ROUTINES.get(dtypes[0])
        given = made = options = tuple[Any, ...]()
        if routine is None:
            routine, options = (
                self._mixed,
                (cublas.ComputeType.COMPUTE_32F, cublas.GemmAlgo.DEFAULT),
            )
            given, made = ((_CUDA_TYPES[name],) for name in dtypes)

        def call(a: int, b: int, c: int, accumulate: bool, workspace: int) -> None:
            a, b = (b, a) if swaps else (a, b)
            cublas.set_stream(self._handle, int(self._device.stream))
            cublas.set_workspace(self._handle, workspace, WORKSPACE_BYTES)
            routine(
                *(self._handle, left[0], right[0], m, n, k, zero + itemsize),
                *(a, *given, left[1], steps[0], b, *given, right[1], steps[1]),
                *(zero + itemsize * accumulate, c, *made, result[1], steps[2], count, *options),
            )

        return call

    def _mixed(self, *arguments: int) -> None:
        """By default, the parts of a sum that is split may be added in 16 bits."""
        cublas.set_math_mode(self._handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        try:
            cublas.gemm_strided_batched_ex(*arguments)
        finally:
            cublas.set_math_mode(self._handle, cublas.Math.DEFAULT_MATH)
