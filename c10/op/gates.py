"""The elementwise halves of LSTM and GRU cells, each as one op with one op as its derivative.

`from_input` and `from_hidden` are the affine maps of a cell's input and hidden state. They hold
the gates side by side along the last dimension. An LSTM needs only their sum, `gates`. The
derivatives apply the activations again, which costs less than keeping them.
"""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.annotations import Launch
from c10.op.declare import ops, structured

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _check(op: str, gates: int, maps: tuple[Tensor, ...], state: Tensor, *grads: Tensor) -> None:
    shape, dtype = state.shape, state.dtype
    wide = (*shape[:-1], gates * shape[-1]) if shape else None
    for place, tensor in enumerate((*maps, *grads)):
        wanted = wide if place < len(maps) else shape
        if tensor.shape != wanted or tensor.dtype is not dtype or not dtype.is_floating_point:
            raise RuntimeError(
                f"{op}: expected floating tensors of {dtype} with {gates} gates for a state of "
                f"{tuple(shape)}, got {tensor.dtype} of {tuple(tensor.shape)}"
            )


def _sample(gates: int, maps: int, states: int) -> Any:
    return lambda make, n: tuple(make(n, width) for width in [gates * n] * maps + [n] * states)


def _lstm_derivative(grad: Any, gates: Tensor, cell: Tensor) -> Any:
    return ops.lstm_gates_backward(gates, cell, *grad)


def _gru_derivative(grad: Any, from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Any:
    return ops.gru_gates_backward(from_input, from_hidden, hidden, grad)


@structured(
    forms=0, group="nn", derivative={("gates", "cell"): _lstm_derivative}, sample=_sample(4, 1, 1)
)
def lstm_gates(gates: Tensor, cell: Tensor) -> Launch:
    """The next hidden state and cell, from the input, forget, candidate and output gates."""
    _check("lstm_gates", 4, (gates,), cell)
    return (cell.new_empty(cell.shape), cell.new_empty(cell.shape)), gates, cell


@structured(forms=0, group="nn", sample=_sample(4, 1, 3))
def lstm_gates_backward(
    gates: Tensor, cell: Tensor, grad_hidden: Tensor, grad_cell: Tensor
) -> Launch:
    """The gradients of the gates and of the previous cell."""
    _check("lstm_gates_backward", 4, (gates,), cell, grad_hidden, grad_cell)
    results = cell.new_empty(gates.shape), cell.new_empty(cell.shape)
    return results, gates, cell, grad_hidden, grad_cell


@structured(
    forms=0,
    group="nn",
    derivative={("from_input", "from_hidden", "hidden"): _gru_derivative},
    sample=_sample(3, 2, 1),
)
def gru_gates(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Launch:
    """The next hidden state, from the reset, update and candidate gates."""
    _check("gru_gates", 3, (from_input, from_hidden), hidden)
    return hidden.new_empty(hidden.shape), from_input, from_hidden, hidden


@structured(forms=0, group="nn", sample=_sample(3, 2, 2))
def gru_gates_backward(
    from_input: Tensor, from_hidden: Tensor, hidden: Tensor, grad: Tensor
) -> Launch:
    """The gradients of both affine maps and, by the direct path, of the previous hidden state."""
    _check("gru_gates_backward", 3, (from_input, from_hidden), hidden, grad)
    results = tuple(hidden.new_empty(like.shape) for like in (from_input, from_hidden, hidden))
    return results, from_input, from_hidden, hidden, grad


def _lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    admit, keep, candidate, emit = gates.chunk(4, -1)
    admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    return admit, keep, candidate, emit, keep * cell + admit * candidate


@lstm_gates.define
def _(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    *_, emit, next_cell = _lstm(gates, cell)
    return emit * next_cell.tanh(), next_cell


@lstm_gates_backward.define
def _(gates: Tensor, cell: Tensor, grad_hidden: Tensor, grad_cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, emit, next_cell = _lstm(gates, cell)
    squashed = next_cell.tanh()
    grad_cell = grad_cell + grad_hidden * emit * (1 - squashed * squashed)
    grads = [
        grad_cell * candidate * admit * (1 - admit),
        grad_cell * cell * keep * (1 - keep),
        grad_cell * admit * (1 - candidate * candidate),
        grad_hidden * squashed * emit * (1 - emit),
    ]
    return ops.cat(grads, -1), grad_cell * keep


def _gru(from_input: Tensor, from_hidden: Tensor) -> tuple[Tensor, ...]:
    x, h = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    return reset, keep, (x[2] + reset * h[2]).tanh(), h[2]


@gru_gates.define
def _(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    _, keep, candidate, _ = _gru(from_input, from_hidden)
    return candidate + keep * (hidden - candidate)


@gru_gates_backward.define
def _(from_input: Tensor, from_hidden: Tensor, hidden: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    reset, keep, candidate, recalled = _gru(from_input, from_hidden)
    grad_candidate = grad * (1 - keep) * (1 - candidate * candidate)
    shared = [
        grad_candidate * recalled * reset * (1 - reset),
        grad * (hidden - candidate) * keep * (1 - keep),
    ]
    grad_recalled = grad_candidate * reset
    return (
        ops.cat([*shared, grad_candidate], -1),
        ops.cat([*shared, grad_recalled], -1),
        grad * keep,
    )
