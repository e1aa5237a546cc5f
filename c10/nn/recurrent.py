"""Recurrent cells, and the layers that run them over sequences."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import c10
from c10 import Tensor
from c10.nn import functional as F
from c10.nn import init
from c10.nn.layer import Layer
from c10.nn.utils.rnn import PackedSequence
from c10.op.table import ops

# The hidden state first, then any other (an LSTM's cell).
State = Sequence[Tensor]


class _Recurrent(Layer):
    """What cells and layers share. A subclass gives `_gate_count` and `_recurrence_step`."""

    _repr_unnamed = 2
    _repr_omits = dict(
        proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
    )
    _gate_count: int
    _sums_maps = True  # whether the input's and the state's maps are added, so their biases can be
    proj_size = 0

    def _recurrence_step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        """The next state, given the affine maps of the input and of the hidden state."""
        raise NotImplementedError

    def _recurrence_scan(
        self, from_input: Tensor, weight: Tensor, bias: Any, projection: Any, state: State
    ) -> tuple[Tensor, State]:
        """The hidden state after each step of `from_input`, and the whole last state."""
        hiddens = []
        for step in from_input.unbind(0):
            state = self._recurrence_step(step, F.linear(state[0], weight, bias), state)
            if projection is not None:
                state = (F.linear(state[0], projection), *state[1:])
            hiddens.append(state[0])
        return c10.stack(hiddens), state

    def _state_widths(self) -> tuple[int, ...]:
        return (self.hidden_size,)

    def _register_cell(self, suffix: str, inputs: int, device: Any, dtype: Any) -> None:
        rows = self._gate_count * self.hidden_size
        self._register_weight("weight_ih" + suffix, (rows, inputs), device, dtype)
        self._register_weight("weight_hh" + suffix, (rows, self._state_widths()[0]), device, dtype)
        self._register_weight("bias_ih" + suffix, (rows,), device, dtype, self.bias)
        self._register_weight("bias_hh" + suffix, (rows,), device, dtype, self.bias)

    def reset_parameters(self) -> None:
        bound = max(self.hidden_size, 1) ** -0.5
        for param in self.parameters():
            init.uniform_(param, -bound, bound)

    def _check_input_shape(self, input: Tensor, *dims: int) -> None:
        if input.dim() not in dims or input.shape[-1] != self.input_size:
            raise (RuntimeError if input.dim() in dims else ValueError)(
                f"{type(self).__name__}: expected {' or '.join(map(str, dims))} dimensions, the "
                f"last of size {self.input_size}, got {tuple(input.shape)}"
            )

    def _state_or_zeros(self, hx: Any, outer: tuple[int, ...], like: Tensor) -> State:
        shapes = [(*outer, width) for width in self._state_widths()]
        if hx is None:
            return [like.new_zeros(shape) for shape in shapes]
        state = (hx,) if isinstance(hx, Tensor) else hx
        if (given := [part.shape for part in state]) != shapes:
            raise RuntimeError(
                f"{type(self).__name__}: expected a state of {shapes}, "
                f"got {[tuple(shape) for shape in given]}"
            )
        return state


class _Plain(_Recurrent):
    _gate_count = 1

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f"{type(self).__name__}: expected 'tanh' or 'relu', got {nonlinearity!r}"
            )
        self.nonlinearity = nonlinearity

    def _recurrence_step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        total = from_input + from_hidden
        return (total.tanh() if self.nonlinearity == "tanh" else total.relu(),)

    def _recurrence_scan(
        self, from_input: Tensor, weight: Tensor, bias: Any, projection: Any, state: State
    ) -> tuple[Tensor, State]:
        hiddens = ops.rnn_layer(from_input, weight, state[0], self.nonlinearity == "relu")
        return hiddens, (hiddens[-1],)


class _Gated(_Recurrent):
    _gate_count = 3
    _sums_maps = False

    def _recurrence_step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return (ops.fused_gru_cell(from_input, from_hidden, state[0]),)

    def _recurrence_scan(
        self, from_input: Tensor, weight: Tensor, bias: Any, projection: Any, state: State
    ) -> tuple[Tensor, State]:
        hiddens = ops.gru_layer(from_input, weight, bias, state[0])
        return hiddens, (hiddens[-1],)


class _LongShortTerm(_Recurrent):
    _gate_count = 4

    def _state_widths(self) -> tuple[int, ...]:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _recurrence_step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return ops.fused_lstm_cell(from_input + from_hidden, state[1])

    def _recurrence_scan(
        self, from_input: Tensor, weight: Tensor, bias: Any, projection: Any, state: State
    ) -> tuple[Tensor, State]:
        if projection is not None:
            return super()._recurrence_scan(from_input, weight, bias, projection, state)
        hiddens, cells, _ = ops.lstm_layer(from_input, weight, *state)
        return hiddens, (hiddens[-1], cells[-1])


class RNNCellBase(_Recurrent):
    """One step of a recurrence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, bias=bias)
        self._register_cell("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input_shape(input, 1, 2)
        state = self._state_or_zeros(hx, input.shape[:-1], input)
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        state = self._recurrence_step(
            from_input, F.linear(state[0], self.weight_hh, self.bias_hh), state
        )
        return state[0] if len(state) == 1 else tuple(state)


class RNNBase(_Recurrent):
    """A stack of recurrences over a sequence, in one direction or both."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if min(input_size, hidden_size, num_layers) < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"{name}: expected positive sizes and layers and a dropout from 0 to 1, "
                f"got {input_size}, {hidden_size}, {num_layers} and {dropout}"
            )
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise ValueError(
                f"{name}: proj_size is for an LSTM, below its hidden_size, got {proj_size}"
            )
        super().__init__(
            input_size=input_size,
            hidden_size=hidden_size,
            proj_size=proj_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=float(dropout),
            bidirectional=bidirectional,
        )
        outputs = len(self.__directions) * (proj_size or hidden_size)
        for layer in range(num_layers):
            for direction in self.__directions:
                suffix = f"_l{layer}{direction}"
                self._register_cell(suffix, outputs if layer else input_size, device, dtype)
                if proj_size:
                    self._register_weight(
                        "weight_hr" + suffix, (proj_size, hidden_size), device, dtype
                    )
        self.reset_parameters()

    @property
    def __directions(self) -> list[str]:
        return ["", "_reverse"] if self.bidirectional else [""]

    def __weights(self, suffix: str) -> list[Any]:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
        return [getattr(self, name + suffix, None) for name in names]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        suffixes = [f"_l{n}{way}" for n in range(self.num_layers) for way in self.__directions]
        return [[w for w in self.__weights(suffix) if w is not None] for suffix in suffixes]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [weight for weights in self.all_weights for weight in weights]

    @_flat_weights.setter
    def _flat_weights(self, weights: Any) -> None:
        """Programs refresh PyTorch's cache of the weights in this way. There is none here."""

    def flatten_parameters(self) -> None:
        """Does nothing: no backend needs the weights in one block."""

    def __run_direction(
        self, suffix: str, rows: Tensor, batch_sizes: list[int], start: State
    ) -> tuple[Tensor, State]:
        """Run one direction of one layer over packed `rows`. Returns rows and the last state."""
        weight_ih, weight_hh, bias_ih, bias_hh, projection = self.__weights(suffix)
        order = -1 if suffix.endswith("_reverse") else 1
        # Stretches of steps in which no sequence ends, as (steps, batch size).
        spans = [(len(list(steps)), size) for size, steps in itertools.groupby(batch_sizes)]
        if self.bias and self._sums_maps:
            bias_ih, bias_hh = bias_ih + bias_hh, None
        rows = F.linear(rows, weight_ih, bias_ih)
        pieces = rows.split([steps * size for steps, size in spans]) if spans[1:] else [rows]
        state, finished, outputs = start, [], []
        if order < 0 and spans[1:]:
            state = [part[: batch_sizes[-1]] for part in start]
        for (steps, size), piece in list(zip(spans, pieces, strict=True))[::order]:
            # In reverse, shorter sequences join the batch late. Forwards, they leave it early.
            if size > (live := len(state[0])):
                state = [c10.cat([s, h[live:size]]) for s, h in zip(state, start, strict=True)]
            elif size < live:
                finished.append([part[size:] for part in state])
                state = [part[:size] for part in state]
            piece = piece.view(steps, size, rows.shape[1])
            piece = piece.flip(0) if order < 0 else piece
            hiddens, state = self._recurrence_scan(piece, weight_hh, bias_hh, projection, state)
            outputs.append((hiddens.flip(0) if order < 0 else hiddens).flatten(0, 1))
        if finished:
            state = [c10.cat(parts) for parts in zip(state, *reversed(finished), strict=True)]
        return c10.cat(outputs[::order]) if spans[1:] else outputs[0], state

    def __run(self, rows: Tensor, batch_sizes: list[int], start: State) -> tuple[Tensor, State]:
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                rows = F.dropout(rows, self.dropout, self.training)
            outputs = []
            for direction in self.__directions:
                state: State = [part[len(finals)] for part in start]
                output, state = self.__run_direction(
                    f"_l{layer}{direction}", rows, batch_sizes, state
                )
                outputs.append(output)
                finals.append(state)
            rows = c10.cat(outputs, 1) if self.bidirectional else outputs[0]
        return rows, [c10.stack(parts) for parts in zip(*finals, strict=True)]

    def __run_packed(self, input: PackedSequence, hx: Any, depth: int) -> tuple[Any, State]:
        self._check_input_shape(input.data, 2)
        batch_sizes = input.batch_sizes.tolist()
        state = self._state_or_zeros(hx, (depth, batch_sizes[0]), input.data)
        if input.sorted_indices is not None:
            state = [part.index_select(1, input.sorted_indices) for part in state]
        rows, state = self.__run(input.data, batch_sizes, state)
        if input.unsorted_indices is not None:
            state = [part.index_select(1, input.unsorted_indices) for part in state]
        return input._replace(data=rows), state

    def __run_padded(self, input: Tensor, hx: Any, depth: int) -> tuple[Any, State]:
        self._check_input_shape(input, 2, 3)
        swap = self.batch_first and input.dim() == 3
        steps = input.transpose(0, 1) if swap else input
        if not len(steps):
            raise RuntimeError(f"{type(self).__name__}: expected at least one time step, got 0")
        state = self._state_or_zeros(hx, (depth, *steps.shape[1:-1]), input)
        if input.dim() == 2:
            rows, state = self.__run(steps, [1] * len(steps), [s.unsqueeze(1) for s in state])
            return rows, [part.squeeze(1) for part in state]
        length, batch, _ = steps.shape
        rows, state = self.__run(steps.flatten(0, 1), [batch] * length, state)
        output = rows.view(length, batch, rows.shape[1])
        return output.transpose(0, 1) if swap else output, state

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The output at every step and the final state, for a tensor or a PackedSequence."""
        run = self.__run_packed if isinstance(input, PackedSequence) else self.__run_padded
        output, state = run(input, hx, self.num_layers * len(self.__directions))
        return output, state[0] if len(state) == 1 else tuple(state)


class RNN(_Plain, RNNBase):
    """h = tanh or relu of (W_ih x + b_ih + W_hh h + b_hh), over a sequence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self._set_nonlinearity(nonlinearity)
        self.mode = f"RNN_{nonlinearity.upper()}"


class GRU(_Gated, RNNBase):
    """Gated recurrent units over a sequence."""

    mode = "GRU"


class LSTM(_LongShortTerm, RNNBase):
    """Long short-term memory over a sequence. Its state is the pair (hidden, cell)."""

    mode = "LSTM"


class RNNCell(_Plain, RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._set_nonlinearity(nonlinearity)


class GRUCell(_Gated, RNNCellBase):
    """One step of a GRU."""


class LSTMCell(_LongShortTerm, RNNCellBase):
    """One step of an LSTM."""
