"""Connectionist temporal classification. Its loop over time runs at run time."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.frontend.state.protocols import Versioned, parsed
from ad_compiler.ir.types import INT64
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange, cast, full, stop_gradient
from ad_compiler.library.neural import windows
from ad_compiler.library.neural.losses import reduce
from ad_compiler.library.neural.precision import widen
from ad_compiler.ops.activations import log_softmax
from ad_compiler.ops.indexing import checked_indices
from ad_compiler.ops.ordering import cumsum
from ad_compiler.ops.table import check_choice, export, operator_class, tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import require

# Stands for the logarithm of zero, whose differences and slopes would be NaN.
_NEVER = -1e30


def _lattice(scores: Any, targets: Any, steps: Any, lengths: Any, blank: int) -> tuple[Any, ...]:
    """Each step's score for each state, the states that may skip a blank, and the start."""
    if scores.ndim != 3 or checked_indices(targets).ndim != 2:
        raise ValueError("ctc_loss takes scores (time, batch, classes) and targets (batch, length)")
    (time, batch, classes), longest = scores.shape, targets.shape[1]
    for name, counts, most in (("input", steps, time), ("target", lengths, longest)):
        message = f"`{name}_lengths` needs {{}} entries between 0 and {{}}"
        require(counts.shape == (batch,), ValueError, message, batch, most, implicit=False)
        fits = reductions.all((counts >= 0) & (counts <= most))
        require(fits, ValueError, message, batch, most, implicit=False)
    is_used = arange(longest, Kind.TENSOR) < lengths[:, None]
    known = reductions.all((targets >= 0) & (targets < classes) | ~is_used)
    require(known, ValueError, "a target is not one of the {} classes", classes, implicit=False)
    labels = full((batch, 2 * longest + 1), blank, targets.dtype, Kind.TENSOR)
    labels[:, 1::2] = where(is_used, targets, blank)
    skips = (labels != _shifted(labels, 2, blank)) & (arange(2 * longest + 1, Kind.TENSOR) % 2 == 1)
    emitted = widen(scores)[:, arange(batch, Kind.TENSOR)[:, None], labels]
    start = full(labels.shape, _NEVER, emitted.dtype, Kind.TENSOR)
    start[:, 0] = 0
    return arithmetic.maximum(emitted, _NEVER), skips, start


def _shifted(x: Any, count: int, value: Any) -> Any:
    return windows.pad(x, [(count, 0)], value)[:, :-count]


def _log_sum(*terms: Any) -> Any:
    stacked = shapes.stack(terms)
    peak = reductions.max(stop_gradient(stacked), 0)
    return peak + arithmetic.log(reductions.sum(arithmetic.exp(stacked - peak), 0))


def _advanced(alpha: Any, emitted: Any, skips: Any, is_running: Any, stays: Any = None) -> Any:
    skipping = where(skips, _shifted(alpha, 2, _NEVER), _NEVER)
    staying = alpha if stays is None else where(stays, alpha, _NEVER)
    reached = emitted + _log_sum(staying, _shifted(alpha, 1, _NEVER), skipping)
    return where(is_running[:, None], arithmetic.maximum(reached, _NEVER), alpha)


def _loss(alpha: Any, lengths: Any, reduction: str, zero_infinity: bool, dtype: Any) -> Any:
    samples = arange(alpha.shape[0], Kind.TENSOR)
    on_label = where(lengths > 0, alpha[samples, 2 * lengths - 1], _NEVER)
    losses = -_log_sum(alpha[samples, 2 * lengths], on_label)
    losses = where(losses > -_NEVER / 2, 0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        losses = losses / cast(arithmetic.maximum(lengths, 1), losses.dtype)
    return cast(reduce(losses, reduction), dtype)


def _table(history: Any, steps: Any, lengths: Any, dtype: Any) -> Any:
    """The forward variables as (batch, time, states), without those beyond a sample's lengths."""
    time, _, states = history.shape
    is_used = (arange(time, Kind.TENSOR)[:, None] < steps)[..., None] & (
        arange(states, Kind.TENSOR) <= 2 * lengths[:, None]
    )
    shown = where(is_used & (history > _NEVER / 2), history, -math.inf)
    return cast(shapes.swapaxes(shown, 0, 1), dtype)


@export
@parsed
def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> tuple[Any, Any]:
    """(loss, logarithms of the forward variables). A mean is of each loss over its length."""
    scores, steps, lengths = tensor(log_probs), tensor(input_lengths), tensor(target_lengths)
    emitted, skips, alpha = _lattice(scores, tensor(targets), steps, lengths, blank)
    history = full(emitted.shape, 0, emitted.dtype, Kind.TENSOR)
    for time in range(emitted.shape[0]):
        alpha = _advanced(alpha, emitted[time], skips, time < steps)
        history[time] = stop_gradient(alpha)
    loss = _loss(alpha, lengths, reduction, zero_infinity, scores.dtype)
    return loss, _table(history, steps, lengths, scores.dtype)


@export
class CTCLossV2(Versioned):
    def __init__(
        self, blank: int = 0, reduction: str = "none", zero_infinity: bool = False
    ) -> None:
        check_choice("reduction", reduction, ("none",))
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def __call__(
        self, log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any
    ) -> Any:
        options = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


def _dense_labels(scores: Any, indices: Any, values: Any, collapses: bool) -> tuple[Any, Any]:
    """(a row of labels for each sample, their numbers). A blank among the values is padding."""
    if scores.ndim != 3 or checked_indices(indices).ndim != 2 or checked_indices(values).ndim != 1:
        raise ValueError("CTCLoss takes scores (time, batch, classes), indices (n, 2), values (n,)")
    time, batch, classes = scores.shape
    samples = indices[:, 0]
    fits = reductions.all((samples >= 0) & (samples < batch) & (values >= 0))
    require(fits, ValueError, "a label is negative, or of a sample that is absent", implicit=False)
    is_own = samples == arange(batch, Kind.TENSOR)[:, None]
    is_kept = is_own & (values < classes - 1)
    is_late = is_kept & (cumsum(cast(is_own & ~is_kept, INT64), 1) > 0)
    require(~reductions.any(is_late), ValueError, "a label follows a blank", implicit=False)
    if collapses:
        is_kept = is_kept & ~(_shifted(is_own, 1, False) & (values == _shifted(values[None], 1, 0)))
    counts = cumsum(cast(is_kept, INT64), 1)
    # Column 0 takes what is not kept, and the last one what no alignment could hold.
    columns = reductions.sum(where(is_kept, arithmetic.minimum(counts, time + 1), 0), 0)
    labels = full((batch, time + 2), 0, values.dtype, Kind.TENSOR)
    labels[samples, columns] = values
    return labels[:, 1:-1], reductions.sum(is_kept, 1, dtype=INT64)


def _fitting(lengths: Any, steps: Any, ignores_longer: bool) -> tuple[Any, Any]:
    """The lengths and the steps. A sample that is ignored has neither, and so no loss."""
    fits = lengths <= steps
    if not ignores_longer:
        message = "a sample has more labels than steps"
        require(reductions.all(fits), ValueError, message, implicit=False)
    return where(fits, lengths, 0), where(fits, steps, 0)


def _moves(skips: Any, merges: bool) -> tuple[Any, Any]:
    """The states that may be reached past a blank, and those that may last."""
    is_label = arange(skips.shape[1], Kind.TENSOR) % 2 == 1
    return (skips, is_label | True) if merges else (skips | is_label, ~is_label)


def _ends(alpha: Any, lengths: Any) -> Any:
    beyond = arange(alpha.shape[1], Kind.TENSOR) - 2 * lengths[:, None]
    return cast(where((beyond == 0) | (beyond == -1), 0, _NEVER), alpha.dtype)


def _retreated(beta: Any, emitted: Any, skips: Any, is_running: Any, stays: Any) -> Any:
    """The backward variables of one step earlier."""
    ahead = stop_gradient(emitted) + beta
    moved = [
        windows.pad(where(allowed, ahead, _NEVER), [(0, count)], _NEVER)[:, count:]
        for count, allowed in enumerate((stays, stays | True, skips))
    ]
    return where(is_running[:, None], arithmetic.maximum(_log_sum(*moved), _NEVER), beta)


def _gradient(scores: Any, paths: Any, labels: Any, steps: Any, losses: Any) -> Any:
    """Each class's probability, less its share among the alignments."""
    time, _, classes = scores.shape
    is_used = (arange(time, Kind.TENSOR)[:, None] < steps) & (losses < math.inf)
    shares = arithmetic.exp(where(is_used[..., None], paths + losses[:, None], _NEVER))
    is_class = cast(labels[..., None] == arange(classes, Kind.TENSOR), shares.dtype)
    by_class = shapes.swapaxes(shapes.swapaxes(shares[..., 1::2], 0, 1) @ is_class, 0, 1)
    on_blank = reductions.sum(shares[..., ::2], -1, keepdims=True)
    by_class = by_class + where(arange(classes, Kind.TENSOR) == classes - 1, on_blank, 0)
    return stop_gradient(where(is_used[..., None], arithmetic.exp(scores) - by_class, 0))


@parsed
def _ctc_operator(
    x: Any,
    labels_indices: Any,
    labels_values: Any,
    sequence_length: Any,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Any, Any]:
    """(losses, their gradient as a constant) of logits, whose last class is the blank."""
    logits, indices, values = tensor(x), tensor(labels_indices), tensor(labels_values)
    scores = log_softmax(widen(logits), -1)
    labels, lengths = _dense_labels(scores, indices, values, preprocess_collapse_repeated)
    lengths, steps = _fitting(lengths, tensor(sequence_length), ignore_longer_outputs_than_inputs)
    emitted, skips, alpha = _lattice(scores, labels, steps, lengths, scores.shape[2] - 1)
    skips, stays = _moves(skips, ctc_merge_repeated)
    paths = full(emitted.shape, 0, emitted.dtype, Kind.TENSOR)
    for time in range(emitted.shape[0]):
        alpha = _advanced(alpha, emitted[time], skips, time < steps, stays)
        paths[time] = stop_gradient(alpha)
    losses = _loss(alpha, lengths, "none", False, scores.dtype)
    beta = _ends(alpha, lengths)
    for time in range(emitted.shape[0] - 1, -1, -1):
        paths[time] = paths[time] + beta
        beta = _retreated(beta, emitted[time], skips, time < steps, stays)
    gradient = _gradient(scores, paths, labels, steps, losses)
    return cast(losses, logits.dtype), cast(gradient, logits.dtype)


export(operator_class("CTCLoss", _ctc_operator))
