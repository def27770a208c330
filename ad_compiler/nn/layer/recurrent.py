"""RNN, GRU and LSTM: single steps, and layers that loop over time when they run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ad_compiler import ops
from ad_compiler.frontend.state.protocols import shown_as
from ad_compiler.library.conversion import cast, with_extents
from ad_compiler.nn import checks
from ad_compiler.nn.layer.weights import fan_uniform, weight
from ad_compiler.ops.recurrent import lstm_step
from ad_compiler.ops.shapes import split_evenly
from ad_compiler.ops.table import tensor
from ad_compiler.runtime.objects.cell import Cell, ParameterTuple
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import extent_of, named, require

State = tuple[Any, ...]  # (h,), or (h, c) for an LSTM


def _tanh_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return (ops.tanh(from_input + from_hidden),)


def _relu_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return (ops.relu(from_input + from_hidden),)


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (h,) = state
    x_reset, x_keep, x_new = split_evenly(from_input, axis=1, output_num=3)
    h_reset, h_keep, h_new = split_evenly(from_hidden, axis=1, output_num=3)
    reset = named(ops.sigmoid(x_reset + h_reset), "reset")
    keep = named(ops.sigmoid(x_keep + h_keep), "keep")
    candidate = named(ops.tanh(x_new + reset * h_new), "candidate")
    return (named(candidate + keep * named(h - candidate, "h_minus_candidate"), "next_h"),)


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return lstm_step(from_input + from_hidden, state[1])


class _Rule(NamedTuple):
    step: Callable[[Tensor, Tensor, State], State]
    gates: int
    states: int


_RULES = {
    "tanh": _Rule(_tanh_step, 1, 1),
    "relu": _Rule(_relu_step, 1, 1),
    "gru": _Rule(_gru_step, 3, 1),
    "lstm": _Rule(_lstm_step, 4, 2),
}


def _advance(rule: str, from_input: Tensor, state: State, w_hh: Tensor, b_hh: Any) -> State:
    state = tuple(cast(part, from_input.dtype) for part in state)
    from_hidden = named(ops.dense(state[0], w_hh, b_hh), "from_hidden")
    return _RULES[rule].step(from_input, from_hidden, state)


@parsed
@shown_as("over_time")
def _over_time(
    rule: str,
    backward: bool,
    x: Tensor,
    initial: State,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Any,
    bias_hh: Any,
    lengths: Any,
) -> tuple[Tensor, State]:
    """One direction of one layer."""
    # One large product for all time steps is quicker than a small one in each.
    from_inputs = ops.dense(x, weight_ih, bias_ih)
    steps, batch, _ = x.shape
    outputs = ops.zeros((steps, batch, weight_hh.shape[1]), from_inputs.dtype)
    state = tuple([cast(part, outputs.dtype) for part in initial])
    for step in range(steps):
        t = steps - 1 - step if backward else step
        following = _advance(rule, from_inputs[t], state, weight_hh, bias_hh)
        if lengths is None:
            outputs[t] = following[0]
            state = following
        else:
            outputs[t] = ops.where(t < lengths, following[0], 0)
            state = _chosen(t < lengths, following, state)
    return outputs, state


def _checked_input(x: Tensor, rank: int, size: int) -> Tensor:
    x = tensor(x)
    message = f"the input needs {rank} axes and {size} features, but has shape {{}}"
    require(x.ndim == rank and x.shape[-1] == size, ValueError, message, x.extents, implicit=False)
    return x


def _initial_state(rule: str, hx: Any, shape: tuple[Any, ...], dtype: Any) -> State:
    """What the caller passed as the state, checked and as a tuple. None stands for zeros."""
    count = _RULES[rule].states
    if hx is None:
        return tuple(ops.zeros(shape, dtype) for _ in range(count))
    parts = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
    if len(parts) != count:
        raise TypeError(f"`hx` must be {'one Tensor' if count == 1 else 'a pair (h, c)'}")
    extents = tuple(map(extent_of, shape))
    return tuple(with_extents(tensor(part), extents, "`hx` has shape {}, not {}") for part in parts)


def _as_result(state: State) -> Any:
    return state if len(state) > 1 else state[0]


def _lengths(seq_length: Tensor, x: Tensor) -> Tensor:
    """A column, to compare with the time step."""
    if seq_length.dtype.kind not in "iu":
        raise TypeError(f"`seq_length` holds integers, not {seq_length.dtype}")
    return with_extents(seq_length, x.extents[1:2], "`seq_length` has shape {}, not {}")[:, None]


class _Recurrent(Cell):
    _rule: str

    def __init__(self, input_size: int, hidden_size: int, has_bias: bool) -> None:
        super().__init__()
        self.input_size = checks.count("input_size", input_size)
        self.hidden_size = checks.count("hidden_size", hidden_size)
        self.has_bias = checks.flag("has_bias", has_bias)

    def _gate_weight(self, gates: int, name: str, dtype: Any, *inputs: int) -> Parameter:
        shape = (gates * self.hidden_size, *inputs)
        return weight(name, shape, dtype, fan_uniform(self.hidden_size))


class RNNCellBase(_Recurrent):
    """The weights of one step with `num_chunks` gates."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        has_bias: bool,
        num_chunks: int,
        dtype: Any = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        make = functools.partial(self._gate_weight, checks.count("num_chunks", num_chunks))
        self.weight_ih = make("weight_ih", dtype, input_size)
        self.weight_hh = make("weight_hh", dtype, hidden_size)
        self.bias_ih = make("bias_ih", dtype) if has_bias else None
        self.bias_hh = make("bias_hh", dtype) if has_bias else None


class _Step(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, has_bias: bool = True, dtype: Any = float32
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias, _RULES[self._rule].gates, dtype)

    def construct(self, x: Tensor, hx: Any = None) -> Any:
        x = _checked_input(x, 2, self.input_size)
        state = _initial_state(self._rule, hx, (x.shape[0], self.hidden_size), x.dtype)
        from_input = ops.dense(x, self._cast(self.weight_ih), self._cast(self.bias_ih))
        w_hh, b_hh = self._cast(self.weight_hh), self._cast(self.bias_hh)
        return _as_result(_advance(self._rule, from_input, state, w_hh, b_hh))


class RNNCell(_Step):
    """One step of an Elman network: `cell(x, h)` gives the next `h`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        has_bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: Any = float32,
    ) -> None:
        self._rule = checks.one_of("nonlinearity", nonlinearity, "tanh", "relu")
        super().__init__(input_size, hidden_size, has_bias, dtype)


class GRUCell(_Step):
    """One step: `cell(x, h)` gives the next `h`."""

    _rule = "gru"


class LSTMCell(_Step):
    """One step: `cell(x, (h, c))` gives the next `(h, c)`."""

    _rule = "lstm"


class _Stack(_Recurrent):
    """`layer(x, hx, seq_length)` gives the last layer's outputs and every layer's final state.

    `x` is (time, batch, features), unless `batch_first`. A state is (layers * directions, batch,
    hidden_size). Beyond a sample's `seq_length`, its outputs are zero and its state stays.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        self.num_layers = checks.count("num_layers", num_layers)
        self.batch_first = checks.flag("batch_first", batch_first)
        self.dropout = checks.proper_fraction("dropout", dropout)
        self.bidirectional = checks.flag("bidirectional", bidirectional)
        directions = ("", "_reverse")[: 1 + bidirectional]
        sweeps = [(layer, f"l{layer}{way}") for layer in range(num_layers) for way in directions]
        # For each layer, the places of its sweeps among the weights and in the state.
        self._layers = tuple(
            tuple(range(first, first + len(directions)))
            for first in range(0, len(sweeps), len(directions))
        )
        widths = [input_size] + [hidden_size * len(directions)] * (num_layers - 1)
        make = functools.partial(self._gate_weight, _RULES[self._rule].gates)
        biased = sweeps if has_bias else []
        self.w_ih_list = ParameterTuple(make(f"weight_ih_{s}", dtype, widths[k]) for k, s in sweeps)
        self.w_hh_list = ParameterTuple(
            make(f"weight_hh_{s}", dtype, hidden_size) for _, s in sweeps
        )
        self.b_ih_list = ParameterTuple(make(f"bias_ih_{s}", dtype) for _, s in biased)
        self.b_hh_list = ParameterTuple(make(f"bias_hh_{s}", dtype) for _, s in biased)

    def _sweep(self, place: int, x: Tensor, state: State, lengths: Any) -> tuple[Tensor, State]:
        w_ih, w_hh = self._cast(self.w_ih_list[place]), self._cast(self.w_hh_list[place])
        b_ih = self._cast(self.b_ih_list[place]) if self.has_bias else None
        b_hh = self._cast(self.b_hh_list[place]) if self.has_bias else None
        backward = self.bidirectional and place % 2 == 1
        state = tuple([part[place] for part in state])
        return _over_time(self._rule, backward, x, state, w_ih, w_hh, b_ih, b_hh, lengths)

    def construct(self, x: Tensor, hx: Any = None, seq_length: Any = None) -> tuple[Tensor, Any]:
        x = _checked_input(x, 3, self.input_size)
        x = ops.swapaxes(x, 0, 1) if self.batch_first else x
        shape = (len(self.w_ih_list), x.shape[1], self.hidden_size)
        initial = _initial_state(self._rule, hx, shape, x.dtype)
        lengths = None if seq_length is None else _lengths(tensor(seq_length), x)
        finals: list[State] = []
        for places in self._layers:
            if places[0] > 0:
                x = ops.dropout(x, self.dropout, self.training)
            sweeps = [self._sweep(place, x, initial, lengths) for place in places]
            x = ops.cat((sweeps[0][0], sweeps[1][0]), 2) if self.bidirectional else sweeps[0][0]
            finals = finals + [sweep[1] for sweep in sweeps]
        return ops.swapaxes(x, 0, 1) if self.batch_first else x, _stacked(finals)


def _chosen(running: Tensor, following: State, state: State) -> State:
    return tuple(ops.where(running, *pair) for pair in zip(following, state, strict=True))


def _stacked(states: list[State]) -> Any:
    return _as_result(tuple(map(ops.stack, zip(*states, strict=True))))


class RNN(_Stack):
    """Elman layers, with "tanh" or "relu" as the `nonlinearity`."""

    def __init__(self, *args: Any, nonlinearity: str = "tanh", **kwargs: Any) -> None:
        self._rule = checks.one_of("nonlinearity", nonlinearity, "tanh", "relu")
        super().__init__(*args, **kwargs)


class GRU(_Stack):
    """Gated recurrent layers. The gates' weights are stacked as reset, update, candidate."""

    _rule = "gru"


class LSTM(_Stack):
    """The state is `(h, c)`. The gates' weights are stacked as input, forget, cell, output."""

    _rule = "lstm"
