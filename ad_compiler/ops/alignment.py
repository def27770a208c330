"""Connectionist temporal classification. Its loop over time runs at run time."""

from __future__ import annotations

import math
from typing import Any

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange, cast, full, stop_gradient
from ad_compiler.library.neural import windows
from ad_compiler.library.neural.losses import reduce
from ad_compiler.library.neural.precision import widen
from ad_compiler.ops.indexing import checked_indices
from ad_compiler.ops.table import export, tensor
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


def _advanced(alpha: Any, emitted: Any, skips: Any, is_running: Any) -> Any:
    skipping = where(skips, _shifted(alpha, 2, _NEVER), _NEVER)
    reached = emitted + _log_sum(alpha, _shifted(alpha, 1, _NEVER), skipping)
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
