"""Further spellings of operations that other modules define: operator classes and older names."""

from __future__ import annotations

import inspect
import itertools
from types import SimpleNamespace
from typing import Any

import numpy as np

from ad_compiler.ops.creation import is_tensor, item
from ad_compiler.ops.table import EXPORTS, Function, check_choice, define, export, tensor
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import int32, int64
from ad_compiler.runtime.objects.tensor import Tensor

# `ops` imports this module last.
F = SimpleNamespace(**EXPORTS)

# Older releases gave every Cell this operator.
Cell.cast = F.Cast()  # type: ignore[attr-defined]

# `new=old`: the same function or class.
_SYNONYMS = """
    accumulate_n=addn AccumulateNV2=AddN FastGelu=FastGeLU floordiv=floor_div
    floormod=floor_mod GatherV2=Gather Gelu=GeLU Pack=Stack Unpack=Unstack row_stack=vstack
    soft_shrink=softshrink SparseGatherV2=Gather tensor_exp=exp tensor_expm1=expm1
    tensor_floordiv=floor_div tensor_ge=ge tensor_gt=gt tensor_le=le tensor_lt=lt
    tensor_mod=floor_mod tensor_slice=slice
"""
for _row in _SYNONYMS.split():
    export(EXPORTS[_row.partition("=")[2]], _row.partition("=")[0])

# `Class=function:attribute,...`: the function's parameters of those names are the attributes.
_CLASSES = """
    AdaptiveAvgPool3D=adaptive_avg_pool3d:output_size Addcdiv=addcdiv Addcmul=addcmul
    AffineGrid=affine_grid:align_corners ApproximateEqual=approximate_equal:tolerance
    Cdist=cdist:p CeLU=celu:alpha ChannelShuffle=channel_shuffle:groups Cholesky=cholesky:upper
    Cummax=cummax:axis Cummin=cummin:axis Diag=diag Fmax=fmax Fmin=fmin GLU=glu:axis
    Ger=outer HShrink=hardshrink:lambd Hypot=hypot Lerp=lerp
    IsClose=isclose:rtol,atol,equal_nan LRN=lrn:depth_radius,bias,alpha,beta,norm_region
    MatrixBandPart=matrix_band_part MatrixDeterminant=det
    MatrixPower=matrix_power:n MatrixSolve=matrix_solve:adjoint LogMatrixDeterminant=slogdet
    NanToNum=nan_to_num:nan,posinf,neginf Pdist=pdist:p Renorm=renorm:p,axis,maxnorm
    ReverseSequence=reverse_sequence:seq_dim,batch_dim Rint=round SiLU=silu Sinc=sinc
    SoftMarginLoss=soft_margin_loss:reduction SoftShrink=softshrink:lambd
    TensorScatterElements=tensor_scatter_elements:axis,reduction
    RotaryPositionEmbedding=rotary_position_embedding
"""


def _with_attributes(function: Function, names: list[str]) -> Function:
    def operator(*inputs: Any, **attributes: Any) -> Any:
        return function(*inputs, **attributes)

    parameters = inspect.signature(function).parameters
    kept = [parameters[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in names]
    operator.__signature__ = inspect.Signature(kept)  # type: ignore[attr-defined]
    return operator


for _row in _CLASSES.split():
    _name, _function, *_attributes = _row.replace("=", ",").replace(":", ",").split(",")
    define(_name, _with_attributes(EXPORTS[_function], _attributes))


def _as_tensors(values: Any) -> list[Any]:
    return list(map(tensor, values))


def _at_least(rank: int) -> Function:
    def widened(inputs: Any) -> Any:
        if isinstance(inputs, list | tuple):
            return tuple(map(widened, inputs))
        x = tensor(inputs)
        while x.ndim < rank:
            x = x[..., None] if x.ndim == 2 else x[None]
        return x

    return widened


def _splitting(axis: int) -> Function:
    return lambda input, indices_or_sections: F.tensor_split(input, indices_or_sections, axis)


def _resize_linear(
    x: Any, size: Any, *, coordinate_transformation_mode: str = "align_corners"
) -> Any:
    mode = coordinate_transformation_mode
    check_choice("coordinate_transformation_mode", mode, ("align_corners", "half_pixel"))
    return F.interpolate(x, _integers(size), None, "linear", mode == "align_corners")


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(item(each) if is_tensor(each) else each for each in values)


def _grid_sample(
    x: Any,
    grid: Any,
    *,
    interpolation_mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Any:
    return F.grid_sample(x, grid, interpolation_mode, padding_mode, align_corners)


def _lookup(params: Tensor, indices: Tensor, offset: int) -> Tensor:
    """Rows of a part of a table that starts at `offset`, and zeros for the others."""
    places = indices - offset
    is_held = (places >= 0) & (places < params.shape[0])
    return F.where(is_held[..., None], params[F.where(is_held, places, 0)], 0)


def _combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[np.array(list(choose(range(int(input.shape[0])), r)), np.int64).reshape(-1, r)]


_ROWS: dict[str, Function] = {
    "atleast_1d": _at_least(1),
    "atleast_2d": _at_least(2),
    "atleast_3d": _at_least(3),
    "column_stack": lambda tensors: F.cat(
        [x if x.ndim > 1 else x.reshape(-1, 1) for x in _as_tensors(tensors)], 1
    ),
    "dstack": lambda inputs: F.cat(_at_least(3)(inputs), 2),
    "[.]dsplit": _splitting(2),
    "[.]hsplit": _splitting(1),
    "[.]vsplit": _splitting(0),
    "[.]adjoint": lambda x: F.conj(F.swapaxes(x, -1, -2)),
    "dyn_shape TensorShape DynamicShape": lambda x: F.cast(list(tensor(x).shape), int64),
    "[.]fills": lambda x, value: tensor(x).fill(value),
    "[.]fliplr": lambda input: F.flip(input, (1,)),
    "[.]flipud": lambda input: F.flip(input, (0,)),
    "[.]ger": lambda input, vec2: F.outer(input, vec2),
    "[.]msort": lambda input: F.sort(input, 0)[0],
    "[.]positive": lambda input: F.deepcopy(input),
    "[.]sgn": lambda input: (
        F.div(input, F.abs(input) + F.eq(input, 0)) if F.is_complex(input) else F.sign(input)
    ),
    ".ptp": lambda x, axis=None, keepdims=False: x.amax(axis, keepdims) - x.amin(axis, keepdims),
    ".reverse": lambda x, axis: F.flip(x, axis),
    ".searchsorted": lambda x, v, side="left": F.searchsorted(
        x, v, out_int32=True, right=side == "right"
    ),
    ".is_signed": lambda x: x.dtype.kind not in "bu",
    "expand Expand": lambda input_x, size: tensor(input_x).expand(_integers(size)),
    "expand_as": lambda input, other: tensor(input).expand_as(other),
    "view_as": lambda input, other: tensor(input).view_as(other),
    "take": lambda input, index: tensor(input).take(index, None, "raise"),
    "mirror_pad": lambda input_x, paddings, mode: F.MirrorPad(mode)(input_x, paddings),
    "move_to": lambda input, to="CPU", blocking=True: tensor(input).move_to(to),
    "FillV2": lambda shape, value: F.full(_integers(shape), value, dtype=tensor(value).dtype),
    "L2Loss": lambda x: F.square(x).sum() / 2,
    "SquareSumAll": lambda x, y: (F.square(x).sum(), F.square(y).sum()),
    "FloatStatus": lambda x: (~F.isfinite(x).all()).float().reshape(1),
    "Meshgrid": lambda inputs, *, indexing="xy": F.meshgrid(*inputs, indexing=indexing),
    "SplitV": lambda x, *, size_splits, split_dim, num_split: F.split(
        x,
        [x.shape[split_dim] - sum(size_splits) - 1 if n == -1 else n for n in size_splits],
        split_dim,
    ),
    "Svd": lambda x, *, full_matrices=False, compute_uv=True: (
        F.svd(x, full_matrices) if compute_uv else (F.svd(x, compute_uv=False), None, None)
    ),
    "DiagPart": lambda x: F.diagonal(x).copy(),
    "EmbeddingLookup": _lookup,
    "Median": lambda x, *, global_median=False, axis=0, keep_dims=False: F.median(
        F.ravel(x) if global_median else x, axis, keep_dims
    ),
    "combinations": _combinations,
    "eps Eps": lambda x: F.full_like(x, float(np.finfo(x.dtype).eps)),
    "is_nonzero": lambda input: F.ne(input, 0).item(),
    "[.]isreal": lambda input: (
        F.imag(input) == 0 if F.is_complex(input) else F.ones_like(input, dtype=bool)
    ),
    "Cross": lambda x, y, *, dim=None: F.cross(x, y, dim),
    "Logit": lambda x, *, eps=-1.0: F.logit(x, None if eps < 0 else eps),
    "IndexAdd": lambda x, indices, y, *, axis, use_lock=True, check_index_bound=True: F.index_add(
        x, indices, y, axis
    ),
    "ReduceStd": lambda x, *, axis=(), unbiased=True, keep_dims=False: F.std_mean(
        x, None if axis in ((), []) else axis, int(unbiased), keep_dims
    ),
    "SearchSorted": lambda sequence, values, *, dtype=int64, right=False: F.searchsorted(
        sequence, values, out_int32=dtype == int32, right=right
    ),
    "intopk": lambda x1, x2, k: (x1 > F.gather_elements(x1, 1, x2[:, None])).sum(1) < k,
    "InTopK": lambda x1, x2, *, k: EXPORTS["intopk"](x1, x2, k),
    "GridSampler2D GridSampler3D": _grid_sample,
    "AdaptiveMaxPool2D": lambda x, *, output_size: F.adaptive_max_pool2d(x, output_size, True),
    "ResizeLinear1D": _resize_linear,
    "ResizeNearestNeighborV2": lambda x, size, *, align_corners=False, half_pixel_centers=False: (
        F.ResizeNearestNeighbor(_integers(size), align_corners, half_pixel_centers)(x)
    ),
    "UpsampleNearest3D": lambda x, output_size=None, scales=None: F.interpolate(
        x, output_size, scales
    ),
    "UpsampleTrilinear3D": lambda x, output_size=None, scales=None, *, align_corners=False: (
        F.interpolate(x, output_size, scales, "trilinear", align_corners)
    ),
    "add_rms_norm": lambda x1, x2, gamma, epsilon=1e-6: (
        *F.rms_norm(x1 + x2, gamma, epsilon),
        x1 + x2,
    ),
}
for _names, _definition in _ROWS.items():
    define(_names, _definition)
