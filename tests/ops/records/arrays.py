"""Making, rearranging and indexing Tensors."""

import numpy as np
from ops.records.record import CUBE, INTEGERS, VECTOR, X, Y, int32, normal, row

import ad_compiler as ad

ROWS, COLUMNS = int32([1, 0, 1]), int32([[2, 0], [1, 1]])
POINTS, PAIR = int32([[1, 2], [0, 0]]), normal(2)
SQUARE, ONE = normal(2, 2), normal(1, 3, 1)


def edited(array, key, values, combine=None):
    result = array.copy()
    if combine is None:
        result[key] = values
    else:
        combine.at(result, key, values)
    return result


def scatters(how, combine):
    at_points, kind = edited(X, ([1, 0], [2, 0]), PAIR, combine), how.title()
    # A repeated row counts twice when adding, and is left out of plain updates.
    rows = [1, 1] if combine else [1, 0]
    at_rows = edited(X, rows, Y, combine)
    yield row(f"tensor_scatter_{how} TensorScatter{kind}", at_points, X, POINTS, PAIR)
    for name in (f"scatter_nd_{how}", f"ScatterNd{kind}"):
        yield row(name, at_points, X, POINTS, PAIR).changing(at_points)
    for name in (f"scatter_{how}", f"Scatter{kind}"):
        yield row(name, at_rows, X, int32(rows), Y).changing(at_rows)


CREATION = [
    row("cast Cast .astype .to", X.astype(np.float16), X, ad.float16).with_own_dtype(),
    row("cast Cast", np.float32(1), True, ad.float32),
    row(".bool", INTEGERS != 0, INTEGERS),
    row(".int", (3 * X).astype(np.int32), 3 * X),
    row(".long", INTEGERS.astype(np.int64), INTEGERS),
    row(".half", INTEGERS.astype(np.float16), INTEGERS),
    row(".float", INTEGERS.astype(np.float32), INTEGERS),
    row(".double", INTEGERS.astype(np.float64), INTEGERS),
    row(".type_as", INTEGERS.astype(np.float64), INTEGERS, X),
    row("dtype DType", ad.int32, INTEGERS),
    row("is_floating_point .is_floating_point", True, X),
    row("deepcopy Identity .copy .clone .value .contiguous GpuConvertToDynamicShape", X, X),
    row(".item", 5, int32([5])),
    row("zeros Zeros", np.zeros((2, 1), np.float32), (2, 1), ad.float32),
    row("ones Ones", np.ones(3, np.int32), (3,), ad.int32),
    row("ones", np.ones(3, np.float32), 3),
    row("zeros_like ZerosLike", 0 * INTEGERS, INTEGERS),
    row("ones_like OnesLike", np.ones((2, 3)), X),
    row(".new_zeros", np.zeros(2), X, (2,)),
    row(".new_ones", np.ones(2), X, (2,)),
    row("full", np.full(2, 1.5, np.float32), (2,), 1.5),
    row("fill Fill", np.int32(1), ad.int32, (), 1.7),
    row("full_like .fill", np.full((2, 3), 2.5), X, 2.5),
    row("arange", np.arange(7, 0, -3), 7, 0, -3),
    row("arange", np.float32([1, 1.25, 1.5]), 1, 1.6, 0.25),
    row("linspace", np.float32([0, 0.5, 1, 1.5, 2]), 0, 2, 5),
    row("eye Eye", np.eye(2, 3, dtype=np.int32), 2, 3, ad.int32),
    row("one_hot", np.array([[0, 0, 1], [0, 0, 0]]), int32([2, -1]), 3),
    row(
        "OneHot one_hot",
        np.array([[0.5, 2], [2, 0.5]]),
        int32([1, 0]),
        2,
        *map(np.array, (2.0, 0.5)),
    ),
    row("OneHot", np.float32([[0, 1], [0, 0], [1, 0]]), int32([2, 0]), 3, 1.0, 0.0, axis=0),
    row("tuple_to_array TupleToArray", int32([1, 2]), (1, 2)),
    row("scalar_to_tensor ScalarToTensor", np.float32(3), 3),
]

SHAPES = [
    row("shape Shape", (2, 3, 4), CUBE),
    row("size numel .numel Size", 24, CUBE),
    row("rank .dim .ndimension Rank", 3, CUBE),
    row(".itemsize", 4, INTEGERS),
    row(".nbytes", 24, INTEGERS),
    row(".strides", (12, 4), INTEGERS),
    row("reshape .reshape .view Reshape", CUBE.reshape(4, 6), CUBE, (4, -1)),
    row(".reshape .view", CUBE.reshape(4, 6), CUBE, 4, 6),
    row(".reshape_as .view_as", X.reshape(3, 2), X, Y.T),
    row("ravel .ravel .flatten", CUBE.ravel(), CUBE),
    row("flatten Flatten", CUBE.reshape(2, 12), CUBE),
    row("flatten .flatten", CUBE.reshape(6, 4), CUBE, start_dim=0, end_dim=1),
    row(".flatten", CUBE.reshape(2, 12), CUBE, 1),
    row(".flatten", CUBE.ravel("F"), CUBE, "F"),
    row(
        "transpose permute .transpose .permute Transpose", CUBE.transpose(2, 0, 1), CUBE, (2, 0, 1)
    ),
    row(".transpose .permute", CUBE.transpose(2, 0, 1), CUBE, 2, 0, 1),
    row("swapaxes swapdims .swapaxes .swapdims .transpose", CUBE.swapaxes(0, 1), CUBE, 0, 1),
    row("moveaxis movedim .moveaxis .movedim", np.moveaxis(CUBE, 0, -1), CUBE, 0, -1),
    row("t .t .T .transpose", X.T, X),
    row(".mT", CUBE.mT, CUBE),
    row("expand_dims unsqueeze .expand_dims .unsqueeze ExpandDims", X[:, None], X, -2),
    row("squeeze .squeeze Squeeze", ONE[0, :, 0], ONE),
    row("squeeze .squeeze Squeeze", ONE[0], ONE, axis=(0, 1)),
    row("broadcast_to .broadcast_to .expand", np.stack([X, X]), X, (2, -1, 3)),
    row("BroadcastTo", np.stack([X, X]), X, shape=(2, 2, 3)),
    row(".expand_as", np.stack([VECTOR, VECTOR]), VECTOR, X),
    row("cat concat Concat", np.hstack([X, SQUARE]), [X, SQUARE], axis=1),
    row("stack Stack", np.stack([X, Y], 2), [X, Y], axis=-1),
    row("unstack unbind .unbind Unstack", tuple(X.T), X, axis=1),
    row("split .split", (CUBE[..., :3], CUBE[..., 3:]), CUBE, 3, 2),
    row("split .split", (X[:, :1], X[:, 1:]), X, (1, 2), 1),
    row("chunk .chunk", (X[:, :2], X[:, 2:]), X, 2, 1),
    row("Split", (CUBE[..., :2], CUBE[..., 2:]), CUBE, axis=2, output_num=2),
    row("flip .flip", CUBE[::-1, :, ::-1], CUBE, (0, 2)),
    row("ReverseV2", X[:, ::-1], X, axis=(1,)),
    row("tile .tile .repeat Tile", np.tile(X, (2, 1, 2)), X, (2, 1, 2)),
    row("repeat_interleave .repeat_interleave", X.repeat(2, 1), X, 2, 1),
    row("repeat_interleave", X.repeat([2, 0, 1], 1), X, int32([2, 0, 1]), 1),
    row("roll .roll", np.roll(X, 1), X, 1),
    row("roll", np.roll(CUBE, (1, -1), (0, 2)), CUBE, (1, -1), (0, 2)),
    row("pad", np.pad(X[:, :2], ((0, 2), (1, 0)), constant_values=7), X, (1, -1, 0, 2), value=7.0),
    *(
        row("pad", np.pad(CUBE, ((0, 0), (0, 0), (1, 2)), theirs), CUBE, (1, 2), ours)
        for ours, theirs in (("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap"))
    ),
    row("Pad", np.pad(X, ((1, 0), (2, 1))), X, paddings=((1, 0), (2, 1))),
    row("meshgrid", np.meshgrid(PAIR, VECTOR), PAIR, VECTOR),
    row("diag .diag", np.diag(VECTOR), VECTOR),
    row("diagonal .diagonal", CUBE.diagonal(1, 1, 2), CUBE, 1, 1, 2),
    row("trace", np.int32(8), INTEGERS),
    row(".trace", CUBE.trace(1, 1, 2), CUBE, 1, 1, 2),
    row("tril .tril", np.tril(CUBE, -1), CUBE, -1),
    row("triu .triu", np.triu(CUBE, 1), CUBE, 1),
]

INDEXING = [
    row("gather .gather Gather", CUBE[:, COLUMNS], CUBE, COLUMNS, 1),
    row("gather Gather", CUBE[:, 2], CUBE, int32(-1), 1),
    row(
        "gather Gather",
        np.stack([CUBE[0][:, [2, 0]], CUBE[1][:, [1, 1]]]),
        CUBE,
        COLUMNS,
        2,
        batch_dims=1,
    ),
    row(
        "gather_d gather_elements .gather_elements .gather GatherD",
        np.take_along_axis(X, COLUMNS, 1),
        X,
        1,
        COLUMNS,
    ),
    row("gather_nd .gather_nd GatherNd", CUBE[[1, 0], [2, 0]], CUBE, POINTS),
    row("index_select .index_select", X[ROWS], X, 0, ROWS),
    row(".take", X.ravel()[[1, 5]], X, int32([1, 9])),
    row(".take", X[:, [2, 1]], X, int32([-1, 7]), 1, "wrap"),
    row("embedding", X[ROWS], ROWS, X),
    row("embedding", X[ROWS], ROWS, X, 1).without_gradient(),
    row("masked_select .masked_select MaskedSelect", X[:, ::2].ravel(), X, ROWS > 0),
    row("nonzero argwhere .nonzero .argwhere NonZero", np.argwhere(INTEGERS), INTEGERS),
    row("nonzero .nonzero", np.nonzero(INTEGERS), INTEGERS, as_tuple=True),
    row("narrow .narrow", CUBE[..., 1:3], CUBE, 2, -3, 2),
    row("slice Slice", CUBE[:, 1:3, 1:], CUBE, (0, 1, 1), (-1, 2, -1)),
    row(
        "strided_slice StridedSlice",
        CUBE[1, ::2, 3:0:-1],
        CUBE,
        (1, 0, 3),
        (2, 3, 0),
        (1, 2, -1),
        shrink_axis_mask=1,
    ),
    row(
        "strided_slice StridedSlice",
        CUBE[..., None, :3],
        CUBE,
        (0, 0, 2),
        (0, 0, 3),
        (1, 1, 1),
        ellipsis_mask=1,
        new_axis_mask=2,
        begin_mask=4,
    ),
    row("StridedSlice", CUBE[1:], CUBE, (1,), (1,), (1,), end_mask=1),
    *scatters("update", None),
    *scatters("add", np.add),
    *scatters("sub", np.subtract),
    row("scatter_nd ScatterNd", edited(0 * X, ([1, 0], [2, 0]), PAIR), POINTS, PAIR, (2, 3)),
    row(
        "scatter .scatter",
        edited(X, ([0, 1], [2, 0]), PAIR),
        X,
        1,
        int32([[2], [0]]),
        PAIR[:, None],
    ),
    row("scatter .scatter", edited(X, ([0, 1], [2, 0]), 3), X, 1, int32([[2], [0]]), 3.0),
    row(
        "tensor_scatter_elements",
        edited(X, ([[0], [1]], COLUMNS), SQUARE, np.add),
        X,
        COLUMNS,
        SQUARE,
        1,
        "add",
    ),
    row("index_fill .index_fill", edited(X, np.s_[:, :2], 4), X, 1, ROWS, 4.0),
    row("index_add", X + Y[:, ::-1], X, int32([2, 1, 0]), Y, 1).changing(X + Y[:, ::-1]),
    row(
        "unsorted_segment_sum UnsortedSegmentSum",
        np.array([X[0, 0] + X[1, 2], 0, X[0, 2] + X[1, :2].sum()]),
        X,
        int32([[0, -1, 2], [2, 2, 0]]),
        3,
    ),
]

STATE = [
    *(row(name, Y, X, Y).changing(Y) for name in ("assign", "Assign")),
    *(row(name, X + Y, X, Y).changing(X + Y) for name in ("assign_add", "AssignAdd")),
    *(row(name, X - Y, X, Y).changing(X - Y) for name in ("assign_sub", "AssignSub")),
    row("depend Depend", X, X, Y),
    row("stop_gradient StopGradient", [X, Y], [X, Y]).without_gradient(),
    row("ScaleGrad", (4 * X, 4 * VECTOR), [X, VECTOR], np.array([4.0])),
]

RECORDS = CREATION + SHAPES + INDEXING + STATE
