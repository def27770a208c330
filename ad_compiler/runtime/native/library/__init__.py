"""The support library, written in the pointer language, and the names a module may use."""

import math
from typing import Any

from ..compiler import functions, types
from ..prelude import exits, pointers, scalars
from . import (
    arithmetic,
    collectives,
    crew,
    decompositions,
    definite,
    elementary,
    elimination,
    gemm,
    half,
    interpreter,
    masked_gemm,
    memory,
    parallel,
    powers,
    probes,
    scans,
    sequences,
    sorting,
    special,
    tiny_matrices,
    trigonometry,
)

_EXPORTS = {
    types: "Ptr Unique boolean f32 f64 i8 i16 i32 i64 u8 u16 u32 u64",
    half: "f16 bf16",
    functions: "driver",
    exits: "or_return pass_on return_if",
    pointers: "address array_data array_stride cast is_null load_pointer null stack store_pointer",
    scalars: """absolute add_overflows ceil copysign floor fma isfinite isinf isnan maximum minimum
        mul_overflows radd rint select signbit sqrt sub_overflows trunc""",
    arithmetic: "floordiv ipow mod pow_overflows shift_left shift_right",
    elementary: "erf exp expm1 log log1p tanh tanh_slope",
    trigonometry: "cos sin",
    powers: "vector_pow",
    probes: "count_bytes enter_site",
    memory: "alloc note_call poison_released release release_all retain",
    sequences: "seq_append seq_extend seq_frame seq_length seq_new seq_record",
    parallel: "parallel pieces_for threads",
    crew: "crew_close crew_fail crew_may_begin crew_member crew_open",
    gemm: "gemm gemm_batched",
    masked_gemm: "mask_gemm",
    interpreter: "call_python interrupted",
    collectives: "all_reduce fetch on_host",
    elimination: "diagonalised lu_determinant lu_factor lu_solve solve_triangular",
    definite: "cholesky cholesky_adjoint tried_cholesky",
    tiny_matrices: "tiny_cholesky tiny_lu_factor tiny_lu_solve tiny_solve_triangular",
    decompositions: "complete_q eigh lstsq pinv qr singular_basis svd svdvals",
    scans: "cumlogsumexp cummax cummin cumprod cumsum delay recurrence",
    sorting: "argsort searchsorted",
    special: "ndtri polygamma",
}

PRELUDE: dict[str, Any] = {
    "inf": math.inf,
    "nan": math.nan,
    **scalars.LIBM,
    **{name: getattr(module, name) for module, names in _EXPORTS.items() for name in names.split()},
}
