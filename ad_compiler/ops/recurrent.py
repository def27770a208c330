"""The LSTM operator, whose weights all lie in one flat Tensor."""

from __future__ import annotations

from typing import Any

from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.library import shapes
from ad_compiler.library.arithmetic import sigmoid, tanh
from ad_compiler.ops.creation import full
from ad_compiler.ops.random import dropout
from ad_compiler.ops.shapes import split, split_evenly
from ad_compiler.ops.table import check_choice, export
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import named, require


def _unpack(flat: Tensor, widths: tuple[int, ...], hidden: int, has_bias: bool) -> list[Any]:
    """(input weight, hidden weight, bias) for each pass, whose inputs are this wide.

    The input weights of all passes come first, then their hidden weights, then their biases.
    """
    gates, passes = 4 * hidden, len(widths)
    lengths = [gates * width for width in (*widths, *[hidden] * passes, *[1] * passes * has_bias)]
    message = f"this LSTM has {sum(lengths)} weights, not {{}}"
    require(flat.size == sum(lengths), ValueError, message, flat.size, implicit=False)
    parts = split(shapes.ravel(flat), lengths)
    matrices = [shapes.reshape(part, (gates, -1)).T for part in parts[: 2 * passes]]
    biases = parts[2 * passes :] or [0] * passes
    return list(zip(matrices[:passes], matrices[passes:], biases, strict=True))


def _check_inputs(
    x: Tensor, states: tuple[Tensor, ...], width: int, passes: int, hidden: int
) -> None:
    message = f"the input must have shape (steps, batch, {width}), not {{}}"
    require(x.ndim == 3 and x.shape[2] == width, ValueError, message, x.extents, implicit=False)
    for state in states:
        wanted, message = (passes, x.shape[1], hidden), "h and c must have shape {}, not {}"
        require(state.shape == wanted, ValueError, message, wanted, state.extents, implicit=False)


def lstm_step(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The next `(h, c)`, from what drives the four gates."""
    write, keep, candidate, show = split_evenly(named(gates, "gates"), axis=1, output_num=4)
    kept = named(sigmoid(keep), "forget_gate") * c
    written = named(sigmoid(write), "input_gate") * named(tanh(candidate), "candidate")
    c = named(kept + written, "c")
    return named(named(sigmoid(show), "output_gate") * tanh(c), "h"), c


@export
class LSTM(Versioned):
    """`(input, h, c, w)` to `(output, h, c, reserve, state)`. The last two are empty."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        has_bias: bool,
        bidirectional: bool,
        dropout: float,
        proj_size: int = 0,
    ) -> None:
        check_choice("proj_size", proj_size, (0,))
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError("input_size, hidden_size and num_layers must be positive")
        self.hidden_size, self.has_bias, self.dropout = hidden_size, has_bias, dropout
        self._steps = (1, -1) if bidirectional else (1,)
        widths = (input_size, *[hidden_size * len(self._steps)] * (num_layers - 1))
        self._widths = tuple(width for width in widths for _ in self._steps)

    def __call__(self, input: Tensor, h: Tensor, c: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        _check_inputs(input, (h, c), self._widths[0], len(self._widths), self.hidden_size)
        weights = _unpack(w, self._widths, self.hidden_size, self.has_bias)
        x, last_h, last_c = input, [], []
        for depth, layer in enumerate(_layers(len(weights), self._steps)):
            if depth and self.dropout > 0:
                x = dropout(x, self.dropout)
            outputs = []
            for k, step in layer:
                output, h_k, c_k = self._pass(x[::step], h[k], c[k], *weights[k])
                outputs.append(output[::step])
                last_h.append(h_k)
                last_c.append(c_k)
            x = shapes.concatenate(outputs, 2)
        empty = full((0,), 0, dtype=x.dtype)
        return x, shapes.stack(last_h), shapes.stack(last_c), empty, empty

    def _pass(self, x: Tensor, h: Tensor, c: Tensor, w_x: Tensor, w_h: Tensor, bias: Any) -> Any:
        drive = x @ w_x + bias
        output = full((x.shape[0], *h.shape), 0, dtype=drive.dtype)
        for t in range(x.shape[0]):
            h, c = lstm_step(drive[t] + h @ w_h, c)
            output[t] = h
        return output, h, c


def _layers(passes: int, steps: tuple[int, ...]) -> list[list[tuple[int, int]]]:
    """For each layer, the number and the direction of each of its passes."""
    return [list(enumerate(steps, first)) for first in range(0, passes, len(steps))]
