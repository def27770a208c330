"""What the table gives every operation: conversions, spellings, operator classes, refusals."""

import inspect
import pickle
import re
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from ops.records import RECORDS

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, mint, ops
from ad_compiler.compat import tensor_numpy
from ad_compiler.tracer.array import MEMBERS

Pair = namedtuple("Pair", "first second")
MANUAL = Path(__file__).parents[2] / "docs" / "operators.md"
NAMES = {*ops.__all__, *(f".{name}" for of_tensor, name in MEMBERS if of_tensor)}


def test_the_manual_lists_exactly_what_exists():
    index = MANUAL.read_text().split("## Index")[1].split("\n## ")[0]
    listed = set()
    for name in re.findall(r"`([^`]+)`", index.split("|", 1)[1]):
        bare = name.removeprefix("[.]")
        listed |= {name} if bare == name else {bare, f".{bare}"}
    assert listed == NAMES


@pytest.mark.parametrize(
    "module", [mint, mint.linalg, mint.nn, mint.nn.functional, mint.optim, tensor_numpy]
)
def test_the_manual_lists_the_other_namespaces(module):
    title = module.__name__.removeprefix("ad_compiler.").replace("compat.tensor_", "mindspore.")
    (row,) = re.findall(rf"^\| `{title}` \|(.*)", MANUAL.read_text(), re.MULTILINE)
    offered = {name for name in module.__all__ if not inspect.ismodule(getattr(module, name))}
    assert set(re.findall(r"`(\w+)`", row)) == offered


def test_every_name_is_tested():
    recorded = {name for record in RECORDS for name in record.names}
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py"))
    mentioned = {name for found in re.findall(r"\.\w+", sources) for name in (found, found[1:])}
    assert NAMES - recorded - mentioned == set()


def test_data_shares_memory_and_round_gives_a_tensor(mode):
    def change(x):
        x.data[0] = 2.5
        return round(x)

    assert mode(change)(Tensor([0.0, 1.5])).tolist() == [2, 2]


def test_arrays_lists_and_numbers_become_tensors(mode):
    @mode
    def mix(array):
        return ops.add(array, 1), ops.exp(0.0), ops.mul(2, 3), ops.stack([[1, 2], [3, 4]])

    results = mix(np.float16([1, 2]))
    assert all(type(result) is Tensor for result in results)
    assert [result.dtype for result in results] == [ad.float16, ad.float32, ad.int64, ad.int64]
    assert [result.tolist() for result in results] == [[2, 3], 1, 6, [[1, 2], [3, 4]]]


def test_keywords_have_all_of_their_spellings(mode):
    @mode
    def totals(x):
        return (
            x.sum(dim=1, keepdim=True),
            ops.sum(x=x, axis=1, keep_dims=True),
            Tensor.sum(x, 1, True),
        )

    assert [total.tolist() for total in totals(Tensor([[1, 2], [3, 4]]))] == [[[3], [7]]] * 3


def test_an_operator_shows_and_keeps_its_attributes():
    product = ops.MatMul(transpose_b=True)
    assert isinstance(product, ops.Primitive)
    assert repr(product) == "MatMul(transpose_a=False, transpose_b=True)"
    assert pickle.loads(pickle.dumps(product)).transpose_b is True
    with pytest.raises(AttributeError, match="make a new MatMul"):
        product.transpose_b = False


def test_every_function_can_be_pickled():
    functions = [value for name in ops.__all__ if inspect.isfunction(value := getattr(ops, name))]
    assert ops.relu in functions
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_nests_keep_their_structure(mode):
    run = mode(
        lambda pair: (ops.stop_gradient({"pair": pair, "name": "x"}), ops.clip_by_value(pair, 0, 1))
    )
    stopped, clipped = run(Pair(Tensor([2.0]), Tensor([-3.0])))
    assert (stopped["name"], stopped["pair"].second.tolist()) == ("x", [-3])
    assert (clipped.first.tolist(), clipped.second.tolist()) == ([1], [0])


@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        (lambda x: ops.xlogy(x, 0.1), np.float64([1]), np.log([0.1])),
        (lambda x: ops.xlogy(x, 1), np.float16([2]), np.float16([0])),
        (lambda x: ops.round(x, decimals=3), np.float16([300.25]), np.float16([300.25])),
        (lambda x: ops.kl_div(x, x), np.float32([np.nan]), np.float32(np.nan)),
        (lambda x: ops.var(x, ddof=3), np.float32([1, 2]), np.float32(np.inf)),
        (lambda x: ops.unsorted_segment_sum(x, x, 256)[-1], np.uint8([255]), np.uint8(255)),
    ],
)
def test_values_at_the_edges_of_dtypes(mode, call, x, expected):
    np.testing.assert_allclose(mode(call)(Tensor(x)).asnumpy(), expected, 1e-15, strict=True)


@pytest.mark.parametrize(
    "join",
    [
        lambda parts: ops.stack(parts, 1),
        lambda parts: ops.cat(tensors=parts, dim=-1),
        lambda parts: ops.Stack(2)(parts),
        lambda parts: ops.Concat()(parts),
        lambda parts: ops.addn(parts),
    ],
)
def test_lists_that_a_run_time_loop_has_filled(join):
    def run(x):
        parts = []
        while x.sum() < 40:
            x = x * 2
            parts.append(x)
        return join(parts)

    x = Tensor([[1.0, 2.0]])
    got, gradient = ad.value_and_grad(run)(x)
    assert type(got) is Tensor
    np.testing.assert_array_equal(got.asnumpy(), run(x).asnumpy(), strict=True)
    assert gradient.tolist() == [[30, 30]]


def test_joining_run_time_lists_of_unequal_parts_and_of_a_known_count():
    def run(x, size):
        parts = [x[start : start + size] * start for start in range(0, len(x), size)]
        return ops.cat(parts), ops.all_finite(parts)

    joined, is_finite = ad.compile(run)(ops.ones(40), 3)
    assert joined.tolist() == [k // 3 * 3 for k in range(40)] and is_finite


@pytest.mark.parametrize(
    "call",
    [
        ops.stop_gradient,
        ops.clip_by_global_norm,
        ad.mutable,
        lambda parts: ops.clip_by_value(parts, 0, 3),
        lambda parts: ops.depend(parts, None),
        lambda parts: ops.hyper_map(ops.neg, parts),
    ],
)
def test_a_list_from_a_loop_stays_a_sequence(call):
    def run(x, count):
        parts = []
        for k in range(count):
            parts.append(x * k)
        return call(parts)

    got, want = ad.compile(run)(ops.ones(2), 5), run(ops.ones(2), 5)
    assert type(got) is type(want)
    np.testing.assert_allclose(got, want, 1e-6)


def test_a_tensor_and_its_ndarray_share_memory(mode):
    @mode
    def double(x):
        array = x.init_data().asnumpy()
        array *= 2
        Tensor.from_numpy(x.numpy())[0] = 7
        return array.sum(), x.tolist()

    total, items = double(Tensor([1.0, 2.0]))
    assert (type(total), total, items) == (np.float32, 11, [7, 4])


def test_results_do_not_alias_inputs(mode):
    @mode
    def overwrite(x):
        for result in (
            ops.cast(x, x.dtype),
            ops.deepcopy(x),
            ops.addn([x]),
            ops.broadcast_to(x, x.shape),
            ops.gather(x, 0, 0),
            ops.flip(x, (0,)),
            ops.tile(x, (1, 1)),
            ops.pad(x, (0, 0)),
            ops.roll(x, 0, 0),
            ops.sum(x[0, 0]),
            ops.max_pool1d(x[None], 1),
            ops.stop_gradient(x),
            ops.dropout(x, 0.0),
        ):
            result[...] = 0
        return x

    assert overwrite(Tensor([[1.0, 2.0]])).tolist() == [[1, 2]]


def test_assign_is_seen_by_aliases_but_not_by_earlier_results(mode):
    weight = Parameter(Tensor([1.0, 2.0]))

    @mode
    def replace(x):
        alias, earlier = weight, ops.cast(weight, ad.float32)
        ops.assign(weight, x)
        return alias + 0, earlier

    alias, earlier = replace(Tensor([5, 6], ad.float16))
    assert (alias.tolist(), earlier.tolist(), weight.tolist()) == ([5, 6], [1, 2], [5, 6])


def test_extremes_take_a_mask(mode):
    run = mode(lambda x, mask: ops.max(x, 1, initial=2, where=mask))
    values, positions = run(Tensor([[9, 3, 4], [9, 1, 0]]), Tensor([False, True, True]))
    assert (values.tolist(), positions.tolist()) == ([4, 2], [2, 0])


def test_options_may_be_arguments(mode):
    @mode
    def shaped(x, axis, count, rate):
        largest, _ = ops.topk(ops.squeeze(x, axis), count)
        return ops.dropout(ops.pad(largest, (count, 0)), rate, seed=count)

    x = Tensor([[3.0, 1.0, 2.0]])
    assert shaped(x, 0, 1, 0.0).tolist() == [0, 3]
    assert shaped(x, 0, 2, 0.0).tolist() == [0, 0, 3, 2]
    assert shaped(x, 0, 1, 1.0).tolist() == [0, 0]


def test_batch_sizes_share_their_compiles():
    kernels = Parameter(ops.ones((3, 1, 2, 2)))

    def loss(images, labels):
        features = ops.batch_norm(ops.conv2d(images, kernels, pad_mode="same"), *[None] * 4, True)
        return ops.cross_entropy(ops.flatten(ops.max_pool2d(features, 2)), labels)

    compiled = ad.compile(loss)
    for size in range(2, 9):
        batch = ops.randn(size, 1, 4, 4), ops.arange(size)
        assert compiled(*batch).item() == pytest.approx(loss(*batch).item(), rel=1e-5)
    assert ad.cache_info(compiled).compiles <= 2


def test_print_shows_run_time_values(mode, capsys):
    @mode
    def report(x):
        ops.Print()("doubled:", 2 * x)
        ops.print_(x.sum())

    report(Tensor([1, 2]))
    report(Tensor([3, 4]))
    assert capsys.readouterr().out == "doubled:\n[2 4]\n3\ndoubled:\n[6 8]\n7\n"


def test_dtypes_convert_to_and_from_numpy():
    assert ad.dtype_to_nptype(ad.float16) is np.float16
    assert [ad.pytype_to_dtype(t) for t in (bool, int, np.uint8)] == [ad.bool_, ad.int64, ad.uint8]


IMAGE, LABELS, MATRIX = ops.ones((1, 2, 4, 4)), Tensor([0, 3]), ops.ones((2, 3))

REFUSALS = [
    (lambda x: x.sum(initial=0), TypeError, r"sum\(\) .* 'initial'"),
    (lambda x: ops.amax(x, where=x > 0), ValueError, "needs an `initial`"),
    (lambda x: ops.sum(x, dim=0, axis=1), TypeError, "multiple values"),
    (lambda x: ops.Softmax(dim=1)(x), TypeError, r"Softmax\(axis=-1\)"),
    (lambda x: ops.geqrf(x), AttributeError, "ops.geqrf does not exist"),
    (lambda x: ops.gelu(x, "fast"), ValueError, "approximate must be 'none' or 'tanh'"),
    (lambda x: ops.mse_loss(x, x, "average"), ValueError, "reduction"),
    (lambda x: ops.select(x, x, x), TypeError, "condition must be bool"),
    (lambda x: ops.MatMul()(x, x[0]), ValueError, "2 axes"),
    (lambda x: ops.matmul(x, x), ValueError, r"\(2, 3\) and \(2, 3\)"),
    (lambda x: ops.cat(x), TypeError, "tuple or a list"),
    (lambda x: ops.split(x, [1, 1], 1), ValueError, "do not make up an axis of 3"),
    (lambda x: ops.gather(x, LABELS, 1), IndexError, "index 3 is out of bounds"),
    (lambda x: ops.gather(x, x, 1), TypeError, "indices are integers"),
    (lambda x: ops.narrow(x, 1, 2, 2), ValueError, "do not fit"),
    (lambda x: ops.topk(x, 4), ValueError, "k"),
    (lambda x: ops.cross_entropy(x, LABELS), ValueError, "there are 3 classes"),
    (lambda x: ops.cross_entropy(x, LABELS[:1]), ValueError, r"labels of shape \(2,\)"),
    (lambda x: ops.bias_add(x, x[0, :2]), ValueError, "3 channels"),
    (lambda x: ops.conv2d(IMAGE, ops.ones((1, 3, 2, 2))), ValueError, "has 2 channels"),
    (lambda x: ops.conv2d(IMAGE, IMAGE, padding=1), ValueError, "unless pad_mode is 'pad'"),
    (lambda x: ops.MaxPool(data_format="NHWC")(IMAGE), ValueError, "data_format"),
    (lambda x: ops.max_pool2d(IMAGE, 5), ValueError, "window of 5"),
    (lambda x: ops.assign(x, x[0]), ValueError, r"shape \(3,\) to shape \(2, 3\)"),
    (lambda x: ops.assign(x, x.double()), TypeError, "float64 to float32"),
    (lambda x: ops.assign_add(x.int(), 1.5), TypeError, "float64 to int32"),
    (lambda x: ops.Add(x, x), TypeError, "then called with its inputs"),
    (lambda x: ops.multinomial(-x, 1), ValueError, "none negative"),
    (lambda x: ops.mean(x > 0), TypeError, "mean of booleans"),
    (lambda x: ops.assign(1.0, x), TypeError, "written in place"),
    (lambda x: ops.ApplyGradientDescent()(x, 0.1, x[0]), ValueError, "`delta` has shape"),
    (lambda x: ops.dropout(x, 1.5), ValueError, "between 0 and 1"),
    (lambda x: ops.randint(0, 300, (2,), dtype=ad.uint8), ValueError, "range of uint8"),
    (lambda x: ops.unsorted_segment_sum(x, LABELS, 3), IndexError, "there are 3 segments"),
    (lambda x: ops.stack([row for row in x if row[0] > 9]), ValueError, "at least one"),
    (lambda x: ops.clip_by_value(x), ValueError, "at least one"),
    (lambda x: x.repeat(2), ValueError, "a count for each of 2 axes"),
    (lambda x: x.int().add_(0.5), TypeError, "cannot store a float32"),
    (lambda x: ops.interpolate(IMAGE, 3, 2.0), ValueError, "either `size` or"),
    (lambda x: ops.interpolate(IMAGE, 3, mode="linear"), ValueError, "an input of 3 axes"),
    (lambda x: ops.conv_transpose2d(IMAGE, IMAGE), ValueError, "but the weight expects 1"),
    (lambda x: ops.fold(x[None], (4, 4), (1, 2)), ValueError, "has 12 patches, not 3"),
    (lambda x: ops.ctc_loss(x[:, None], LABELS[None], [2], [2]), ValueError, "one of the 3 cl"),
    (lambda x: ops.MatMul().add_prim_attr("transpose_a", True), AttributeError, "be changed"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_bad_arguments_are_refused_by_name(mode, call, error, message):
    x = MATRIX.copy()
    with pytest.raises(error, match=message):
        mode(call)(x)
    assert x.tolist() == MATRIX.tolist()
