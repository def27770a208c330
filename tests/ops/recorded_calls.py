"""Expressions whose values and gradients another framework has given, in `recorded_calls.json`.

To record them again, run `python -m ops.recorded_calls` in `tests`, with the argument `mindspore`
(2.10) and with `torch`.
PyTorch answers for what MindSpore has no CPU kernel for, which is most of `mint`.
"""

import importlib
import json
import linecache
import re
import sys
from pathlib import Path

import numpy as np
from ops import recorded_rarer

RECORDS = Path(__file__).with_suffix(".json")


def _cases(shapes, expressions):
    lines = expressions.replace(";", "\n").strip().splitlines()
    return [(line.strip(), shapes) for line in lines]


IMAGES, MATRICES = [(2, 4, 5, 6)], [(3, 4), (3, 4)]

# (expression, shapes of x, y and z). `i` holds small integers, with the shape of x.
MINDSPORE = [
    *_cases(
        IMAGES,
        """
        ops.interpolate(x, (10, 12)); ops.upsample(x, (7, 4)); ops.interpolate(x, 3, mode='area')
        ops.interpolate(x, (7, 12), mode='nearest-exact')
        ops.interpolate(x, (8, 4), mode='bilinear')
        ops.interpolate(x, (8, 1), mode='bilinear', align_corners=True)
        ops.interpolate(x, None, 1.5, 'bilinear', None, True)
        ops.interpolate(x, (8, 11), mode='bicubic', align_corners=True)
        ops.interpolate(x, (10, 13), mode='bicubic')
        ops.interpolate(x[0], 9, mode='linear'); ops.interpolate(x[None], None, 1.5, 'trilinear')
        ops.interpolate(x[None], None, 1.7); ops.ResizeNearestNeighbor((7, 9), True)(x)
        ops.ResizeNearestNeighbor((7, 9))(x); ops.ResizeBilinearV2()(x, (7, 9))
        ops.pixel_shuffle(x, 2); ops.pixel_unshuffle(x[:, :, :4], 2); ops.unfold(x, (2, 3), 2, 1, 2)
        x.unfold(2); ops.adaptive_max_pool2d(x, (2, 4), True); ops.AdaptiveAvgPool2D(2)(x)
        ops.adaptive_avg_pool3d(x[None], (3, 2, 2)); ops.adaptive_max_pool3d(x[None], (3, 2, 2))
        ops.max_pool3d(x[None], 2, 2, 1, 1, ceil_mode=True); ops.avg_pool3d(x[None], 2, 2, 1)
        ops.MirrorPad('SYMMETRIC')(x, Tensor([[0, 0], [0, 0], [1, 2], [2, 0]]))
        ops.fold(x.reshape(2, 20, 6), Tensor([5, 7]), 2, 1, 0, 2)
        """,
    ),
    *_cases(
        [(2, 3, 4, 5), (2, 3, 2, 2)],
        """
        ops.grid_sample(x, 1.3 * y); ops.grid_sample(x, 1.3 * y, 'bilinear', 'border', True)
        ops.grid_sample(x, 1.3 * y, 'nearest')
        ops.Conv2DTranspose(2, 2, stride=2)(x[:, :2], y, (2, 3, 9, 10))
        ops.Conv2DBackpropInput(2, 2, 'same')(x[:, :2], y, (2, 3, 4, 5))
        ops.conv3d(x[:, None], y[:, None], None, 1, 'same')
        """,
    ),
    *_cases(
        MATRICES,
        """
        ops.erfc(x) + x.erfc() + ops.Erfc()(x); ops.erfinv(x / 2) + (x / 2).erfinv()
        ops.Erfinv()(x / 2); ops.frac(3 * x) + (3 * x).frac(); ops.sinc(x) + x.sinc()
        ops.FastGeLU()(3 * x) + ops.fast_gelu(x); ops.softmin(x, 0); x.hardshrink(0.3)
        ops.tensor_add(x, y) * ops.tensor_sub(x, y) + ops.tensor_mul(x, y) + ops.tensor_div(x, 2)
        ops.pows(x, 2) + ops.tensor_pow(y, 3); ops.identity(x); i.type_as(x)
        x.type(ms.float16); ops.mixed_precision_cast(ms.float16, x); ops.range(1, 7, 2)
        ops.Range()(1, 7, 2); ops.LinSpace()(Tensor(0.0), Tensor(1.0), 4); x * x.nelement()
        ops.tensor_split(x, 3, 1); x.tensor_split((1,)); ops.hstack([x, y]); ops.vstack([x[0], y])
        ops.reverse(x, (1,)); ops.repeat_elements(x, 2, 1); ops.Tril(1)(x)
        ops.Triu()(x); ops.reduce_sum(x, 1) + ops.reduce_mean(y, 1); ops.var_mean(x, 1, 1)
        ops.reduce_max(x, 0) + ops.reduce_min(y, 0); ops.std_mean(x, 0); ops.LpNorm(1, 3)(x)
        ops.cdist(x, y); ops.diff(x) + x.diff(); ops.diff(x, 1, 0, y); ops.mv(x, y[0])
        ops.baddbmm(x[None, :, :3], x[None], y.T[None], 0.5, 2.0); ops.kron(x, y)
        ops.Dense()(x, y, y[:, 0]); ops.KLDivLoss('sum')(x, i / 9)
        mnp.arange(5); mnp.arange(1, 2, 0.25); mnp.arange(4, dtype=ms.float32); mnp.ones((2, 1))
        mnp.zeros(2, ms.int64); mnp.full((2,), 3); mnp.eye(2, 3, 1); mnp.linspace(0, 1, 3)
        mnp.array([1, 2]); mnp.array([1.5]); mnp.asarray(i); mnp.tri(3); mnp.triu_indices(3)
        mnp.roll(x, -1, 1); mnp.tile(x, (2, 1)); mnp.split(x, 2, 1); mnp.tensordot(x, y.T, 1)
        mnp.concatenate((x, y), 1); mnp.stack([x, y], -1); mnp.where(x > 0, x, 2.0)
        mnp.where(x > 0, 1, 2); mnp.pad(x, ((1, 0), (0, 2))); mnp.outer(x, y)
        mnp.repeat(x, 2, 0); mnp.transpose(x); mnp.expand_dims(x, 0); mnp.clip(x, -0.5, 0.5)
        mnp.mean(x, 0); mnp.sum(i, 0); mnp.std(x, 1); mnp.var(x); mnp.amax(x, 1); mnp.cumsum(i, 1)
        mnp.argmax(x, 1); mnp.divide(i, 2); mnp.add(i, 1.5); mnp.power(x, 2); mnp.maximum(x, y)
        mnp.dot(x, y.T); mnp.tril(x); mnp.diag(x[0]); mnp.meshgrid(x[0], y[:, 0]); mnp.norm(x)
        mnp.take(x, i * 3); mnp.ones_like(i); mnp.broadcast_to(x, (2, 3, 4)); mnp.sqrt(i)
        mnp.split(x=x, indices_or_sections=[1, 3], axis=1)
        mnp.mod(i, 3); mnp.squeeze(x[None]); mnp.moveaxis(x, 0, 1); mnp.unique(i); mnp.diff(x)
        """,
    ),
    *_cases(
        [(6, 3, 5)],
        """
        nn.CTCLoss()(ops.log_softmax(x), i[0, :, :3] % 4 + 1, Tensor([6, 5, 6]), Tensor([3, 2, 1]))
        ops.ctc_loss(ops.log_softmax(x), i[0, :, :3] % 2, (6, 3, 4), (3, 2, 0), 4, 'none', True)[0]
        """,
    ),
    *_cases(
        MATRICES,
        """
        x.median(1); ops.cummin(i, 1); ops.cummax(i, 1); ops.aminmax(x); x.top_k(2)
        x.argmax_with_value(1); x.argmin_with_value(); ops.histc(x, 3, -0.9, 0.5) > 1
        ops.bucketize(i, [2, 5], right=True); ops.unique_consecutive(i // 4, True, True)
        ops.searchsorted(i.sort()[0], i, side='right'); ops.sequence_mask(i[0])
        x.to('CPU'); x.move_to('CPU'); x.to(i); x.tile(2, 1); x.permute(dims=(1, 0)); i.short()
        x.transpose(dim0=0, dim1=1); x.split(split_size=2); x.diagonal(axis1=1, axis2=0); i.byte()
        x.reshape(shape=(4, 3)); x.astype(ms.float64, copy=False); x.rot90(1, [0, 1]); x.inv()
        ops.Inv()(x); ops.Invert()(i); i.invert(); x.deg2rad(); x.rad2deg(); x.logit(0.1)
        (x / (x > 0)).isneginf() | (y / (y < 0)).isposinf(); i.fill_diagonal(2.0); x.diagflat(1)
        x.slice_scatter(y[:1], 0, 0, 1); x.select_scatter(y[0], 0, 1); ops.diag_embed(x, -2, 0, 2)
        ops.diag_embed(x, 1); ops.block_diag(x, y, x[0]); ops.matrix_band_part(x, 0, 1)
        ops.tril_indices(3, 3); ops.triu_indices(3, 4, 1); ops.cartesian_prod(i[0], i[1])
        ops.MatrixInverse()(x[:, :3]); x[:, :3].det(); x.inner(y); ops.dist(x, y); ops.pdist(x)
        ops.svd(x, compute_uv=False); ops.PadV3()(x, (1, 2), Tensor(2.0)); mnp.isin(i, i[0])
        ops.hann_window(5, False) * x[0, 0]; ops.hamming_window(4) * x
        ops.logspace(Tensor(0.0), Tensor(1.0), 4) * x
        nn.CosineEmbeddingLoss(-0.5)(x, y, Tensor([1, -1, 1])); ops.gaussian_nll_loss(x, y, x * x)
        nn.MarginRankingLoss(0.3)(x, y, x.sign()); nn.GaussianNLLLoss(full=True)(x, y, x * x)
        ops.multilabel_soft_margin_loss(x, i % 2, y[0]); ops.margin_ranking_loss(x, y, x.sign())
        """,
    ),
]

TORCH = [
    *_cases(
        MATRICES,
        """
        x.cummax(1); mint.cummin(x, 0); mint.cross(x, y, dim=0); mint.bincount(i[0])
        x.masked_scatter(y > 0, y); x.clone().masked_scatter_(y[0] > 0, y); i.bitwise_not()
        x.index_put((i[0] % 3, i[1] % 4), y[0], accumulate=True); i.unique(return_counts=True)
        x.clone().index_put_((i[0, :1] % 3,), y[:1]); x.clone().fill_diagonal_(2.0)
        x.clone().index_copy_(0, i[0, :1] % 3, y[:1]); mint.histc(x.clone().fill_(1), 3) + x[:, 0]
        x.masked_fill(y > 0, float('nan')).nansum(1); x.fmax(y.masked_fill(x > 0, float('nan')))
        x.masked_fill(i == 0, float('nan')).nanmean(1); x.fmin(y); x[:, :3].inverse()
        x[:, :3].slogdet()[1]; mint.linalg.inv(x[:, :3]); mint.linalg.qr(x.t())[1].abs()
        mint.linspace(0, 5, 4, dtype=i.dtype); mint.unique_consecutive(i // 8, dim=1)
        ops.triplet_margin_loss(x, y, x * y, swap=True); F.soft_margin_loss(x, i % 2 * 2.0 - 1)
        F.cosine_embedding_loss(x, y, i[:, 0] % 2 * 2 - 1)
        ops.hinge_embedding_loss(x, i % 2 * 2.0 - 1, 0.5)
        ops.affine_grid(x[None, :2, :3], (1, 1, 3, 4), False)
        ops.affine_grid(x[None], (1, 1, 2, 3, 4), True)
        """,
    ),
    *_cases(
        MATRICES,
        """
        mint.max(x); mint.max(x, 1); mint.min(x, y); mint.min(x, dim=0, keepdim=True)
        mint.argmin(x, 1); mint.argsort(x, 0, True); mint.sort(x); mint.topk(x, 2); mint.median(x)
        mint.median(x, 1); mint.cumsum(i, 1); mint.cumprod(x, 0); mint.sum(i); mint.prod(x, 1)
        mint.mean(x, -1, keepdim=True); mint.var(x); mint.std(x, 1, correction=0); mint.amax(x, 1)
        mint.var_mean(x, 0, keepdim=True); mint.norm(x, 1); mint.norm(x, dim=1); mint.all(x > 0, 1)
        mint.linalg.vector_norm(x, 3, 1); mint.linalg.matrix_norm(x); mint.count_nonzero(i, 0)
        mint.flatten(x[None]); mint.transpose(x[None], 0, 2); mint.permute(x, (1, 0))
        mint.squeeze(x[None], 0); mint.unsqueeze(x, -1); mint.cat([x, y], dim=-1); mint.diag(x, 1)
        mint.split(x, 3, dim=1); mint.chunk(x, 2, -1); mint.stack([x, y], 1); mint.unbind(x, 1)
        mint.gather(x, 1, i % 4); mint.scatter_add(x, 1, i % 4, y); mint.take(x, i)
        mint.index_select(x, 1, i[0] % 4); mint.index_add(x, 0, i[0, :3] % 3, y, alpha=2)
        mint.where(x > 0, x, y); mint.where(x > 0); mint.clamp(x, min=0.1); mint.triu(x, 1)
        mint.repeat_interleave(x, 2, dim=0); mint.roll(x, 1, 1); mint.tile(x, (2,)); mint.trace(x)
        mint.meshgrid(x[0], y[:, 0], indexing='ij'); mint.cross(x, y, 0); mint.dot(x[0], y[0])
        mint.arange(0, 8, 2); mint.full((2,), 1.5); mint.zeros((2, 1)); mint.linspace(0, 1, 3)
        mint.bitwise_not(i); mint.float_power(x, 2); mint.div(i, 2, rounding_mode='floor')
        mint.unique(i, return_counts=True); mint.searchsorted(mint.sort(x[0])[0], y); mint.eye(2)
        x * mint.equal(x, y); x * mint.allclose(x, x); mint.softmax(x, 0); mint.select(x, 0, 1)
        x.select(1, 2); x.index_add(0, i[0, :3] % 3, y, alpha=2)
        x.new_full((2,), 3); x.repeat(2, 1, 2); x.scatter_add(1, i % 4, y); x * x.allclose(y)
        x[None, :, :3].baddbmm(x[None], y.t()[None], beta=0); x.clone().fill_(2) + y.clone().zero_()
        x.clone().add_(y, alpha=2).mul_(3).sub_(1).div_(2).clamp_(-1, 2).neg_(); x.clone().copy_(y)
        x.clone().masked_fill_(y > 0, 2.0).tril_(1); x.clone().index_add_(0, i[0, :3] % 3, y)
        x.clone().scatter_(1, i[:, :1] % 4, y[:, :1]).scatter_add_(1, i % 4, y); x.clone().exp_()
        F.softmax(x, dim=-1); F.log_softmax(x, 0); F.gelu(x); F.gelu(x, approximate='tanh')
        F.leaky_relu(x); F.silu(x); F.elu(x); F.glu(x); F.hardtanh(2 * x); F.relu6(9 * x)
        F.normalize(x); F.linear(x, y); F.layer_norm(x, (4,), y[0]); F.embedding(i % 3, x, 1)
        F.one_hot(i); F.pad(x, (1, 0), value=2.0); F.smooth_l1_loss(2 * x, y); F.mse_loss(x, y)
        F.cross_entropy(x, i[:, 0] % 4, label_smoothing=0.1); F.nll_loss(x, i[:, 0] % 4)
        F.kl_div(x, i / 9, reduction='batchmean')
        F.kl_div(x, -i / 9, reduction='sum', log_target=True)
        F.binary_cross_entropy_with_logits(x, i / 9, pos_weight=i[0] / 2)
        """,
    ),
    *_cases(
        [(2, 4, 5, 6), (4, 2, 3, 2), (4,)],
        """
        F.conv2d(x, y, z, 2, 1, 1, 2); F.conv2d(x[0, :2], y, padding='same', dilation=(1, 2))
        F.conv1d(x[0, :, :2], y[..., 0], z, 2, 1); F.conv3d(x[None], y[..., None], padding='valid')
        F.conv_transpose2d(x, y, z, (2, 3), 1, (1, 2), 2, (2, 1)); F.avg_pool2d(x, 2)
        ops.conv_transpose1d(x[:, :, 0], y[..., 0], None, 2, 1, 1); F.avg_pool1d(x[0], 3, 2, 1)
        ops.conv_transpose3d(x[:, :, None], y[..., None], None, 2)
        F.max_pool2d(x, 2, ceil_mode=True)
        F.interpolate(x, scale_factor=2.0); F.interpolate(x, scale_factor=1.7, mode='bilinear')
        F.interpolate(x, (7, 9), mode='bicubic')
        F.fold(F.unfold(x, 2, 1, 1, 2), (5, 6), 2, 1, 1, 2)
        F.adaptive_max_pool1d(x[0], 4, True); F.batch_norm(x, None, None, z, training=True)
        """,
    ),
    *_cases(
        [(2, 4, 5, 6)],
        """
        mint.nn.Linear(6, 3)(x); mint.nn.LayerNorm((5, 6))(x); mint.nn.GroupNorm(2, 4)(x)
        mint.nn.Embedding(9, 3, 2)(i); mint.nn.PReLU(4)(x); mint.nn.Conv2d(4, 2, 3, 2, 1)(x)
        mint.nn.Conv2d(4, 2, (3, 2), padding='same', padding_mode='reflect', groups=2)(x)
        mint.nn.Conv1d(5, 2, 3, padding=1, padding_mode='circular')(x[0]); mint.nn.SiLU()(x)
        mint.nn.Conv3d(2, 3, 2, bias=False)(x[None]); mint.nn.ConvTranspose2d(4, 2, 4, 2, 1)(x)
        mint.nn.BatchNorm2d(4)(x); mint.nn.BatchNorm1d(5, momentum=None, affine=False)(x[0])
        mint.nn.BatchNorm3d(2, track_running_stats=False)(x[None]); mint.nn.MaxPool2d(2)(x)
        mint.nn.Upsample(scale_factor=2)(x); mint.nn.ReplicationPad2d(1)(x); mint.nn.Softmax(1)(x)
        mint.nn.AvgPool2d(3, 2, 1)(x); mint.nn.GELU('tanh')(x); mint.nn.ZeroPad2d((0, 1, 0, 1))(x)
        mint.nn.CrossEntropyLoss(ignore_index=1)(x, i[:, 0] % 4); mint.nn.L1Loss()(x, -x)
        """,
    ),
]
for _known, _rarer in ((MINDSPORE, recorded_rarer.MINDSPORE), (TORCH, recorded_rarer.TORCH)):
    _known += [case for shapes, text in _rarer.items() for case in _cases(shapes, text)]


def draw(shape, start=0):
    counters = start + np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return np.asarray(np.sin(0.7 * counters**2 + 1), np.float32)


def inputs(shapes):
    floats = [draw(shape, 500 * k) for k, shape in enumerate(shapes)]
    return [(1000 * abs(floats[0])).astype(np.int64) % 9, *floats]


def split(expression):
    """A layer with weights is made outside the function, which calls it as `layer`."""
    if " | layer" in expression:
        return tuple(expression.split(" | "))
    if "nn." not in expression.partition("(")[0]:
        return None, expression
    cut = expression.index(")(") + 1
    return expression[:cut], f"layer{expression[cut:]}"


def function_of(expression, count, names):
    """A function of `i` and `count` floats, with source that a compiler can find."""
    body = re.sub(r"\bj\b", "(i % 3)", expression)
    source = f"def call(i, {', '.join('xyz'[:count])}):\n    return {body}\n"
    file = f"<{expression} of {count}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names["call"]


def leaves(nest):
    is_nest = isinstance(nest, tuple | list)
    return [leaf for item in nest for leaf in leaves(item)] if is_nest else [nest]


def digest(arrays):
    """Shapes, dtypes, and for each array a sum that depends on every element and its place."""
    return {
        "types": " ".join(f"{a.dtype}{list(a.shape)}".replace(" ", "") for a in arrays),
        "sums": [float(f"{a.ravel() @ np.cos(np.arange(a.size)):.7g}") for a in arrays],
    }


def fill(state, assign):
    for k, (name, value) in enumerate(state.items()):
        if "num_batches" not in name:
            assign(value, 0.6 * draw(tuple(value.shape), 90 * k) + ("var" in name))


def answer(expression, shapes, names, prepare=lambda function: function):
    """The values, a layer's state afterwards, and the gradients of the sines of the first value."""
    ms, (constructor, expression) = names["ms"], split(expression)
    layer = constructor and eval(constructor, names).set_train()
    state = layer.state_dict() if constructor else {}
    weights = (constructor and layer.trainable_params()) or None
    fill(state, lambda parameter, values: parameter.set_data(ms.Tensor(values)))
    call = function_of(expression, len(shapes), {**names, "layer": layer})
    given = list(map(ms.Tensor, inputs(shapes)))
    values = leaves(prepare(call)(*given))
    found = [np.array(value.asnumpy()) for value in [*values, *state.values()]]
    if values[0].dtype == ms.float32:

        def loss(*given):
            result = call(*given)
            return (result[0] if isinstance(result, (tuple, list)) else result).sin().sum()

        gradients = ms.grad(loss, tuple(range(1, len(given))), weights)(*given)
        found += [gradient.asnumpy() for gradient in leaves(gradients)]
    return {"names": " ".join(state), **digest(found)}


def _torchs_answer(expression, shapes):
    torch, (constructor, expression) = sys.modules["torch"], split(expression)
    names = {"mint": torch, "F": torch.nn.functional, "ops": torch.nn.functional}
    layer = eval(constructor or "mint.nn.Identity()", names)
    fill(layer.state_dict(), lambda held, values: held.copy_(torch.tensor(values)))
    given = [torch.tensor(x, requires_grad=x.dtype == np.float32) for x in inputs(shapes)]
    values = leaves(function_of(expression, len(shapes), {**names, "layer": layer})(*given))
    found = [*values, *layer.state_dict().values()]
    if values[0].dtype == torch.float32:
        loss, by = values[0].sin().sum() + 0 * given[1].sum(), [*given[1:], *layer.parameters()]
        found += torch.autograd.grad(loss, by, materialize_grads=True)
    return {"names": " ".join(layer.state_dict()), **digest([x.detach().numpy() for x in found])}


if __name__ == "__main__":
    framework = importlib.import_module(sys.argv[1])
    known = json.loads(RECORDS.read_text()) if RECORDS.exists() else {}
    for case in TORCH if sys.argv[1] == "torch" else MINDSPORE:
        if sys.argv[1] == "torch":
            known[case[0]] = _torchs_answer(*case)
        else:
            modules = {"ops": framework.ops, "nn": framework.nn, "mnp": framework.numpy}
            modules["D"] = importlib.import_module("mindspore.nn.probability.distribution")
            known[case[0]] = answer(*case, {"ms": framework, "Tensor": framework.Tensor, **modules})
    kept = [text for text, _ in MINDSPORE + TORCH if text in known]
    lines = [f"{json.dumps(text)}: {json.dumps(known[text])}" for text in kept]
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
