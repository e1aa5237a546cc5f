"""LSTM and GRU cells: the elementwise half of one step, and a whole sequence, each as one op.

`from_input` and `from_hidden` are the affine maps of a cell's input and hidden state. They hold
the gates side by side along the last dimension. An LSTM needs only their sum, `gates`. The
derivatives apply the activations again, which costs less than keeping them.

Over a sequence, `from_input` is (steps, batch, gates * width), computed for all steps at once, and
`weight` maps the hidden state. An LSTM's second bias is part of `from_input`. In the backward pass
only the walk back through time is sequential; the weight's gradient is one product.
"""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.annotations import Launch
from c10.op.declare import ops, structured
from c10.op.transforms import DEFINITION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _check_cell(
    op: str, gates: int, maps: tuple[Tensor, ...], state: Tensor, *grads: Tensor
) -> None:
    shape, dtype = state.shape, state.dtype
    wide = (*shape[:-1], gates * shape[-1]) if shape else None
    for place, tensor in enumerate((*maps, *grads)):
        wanted = wide if place < len(maps) else shape
        if tensor.shape != wanted or tensor.dtype is not dtype or not dtype.is_differentiable:
            raise RuntimeError(
                f"{op}: expected floating tensors of {dtype} with {gates} gates for a state of "
                f"{tuple(shape)}, got {tensor.dtype} of {tuple(tensor.shape)}"
            )


def _cell_sample(gates: int, maps: int, states: int) -> Any:
    return lambda make, n: tuple(make(n, width) for width in [gates * n] * maps + [n] * states)


def _lstm_cell_derivative(grad: Any, gates: Tensor, cell: Tensor) -> Any:
    return ops.fused_lstm_cell_backward(gates, cell, *grad)


def _gru_cell_derivative(grad: Any, from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Any:
    return ops.fused_gru_cell_backward(from_input, from_hidden, hidden, grad)


@structured(
    forms=0,
    group="nn",
    derivative={("gates", "cell"): _lstm_cell_derivative},
    sample=_cell_sample(4, 1, 1),
    autocast="lower on gpu, promote",
    complex=DEFINITION,
)
def fused_lstm_cell(gates: Tensor, cell: Tensor) -> Launch:
    """The next hidden state and cell, from the input, forget, candidate and output gates."""
    _check_cell("fused_lstm_cell", 4, (gates,), cell)
    return (cell.new_empty(cell.shape), cell.new_empty(cell.shape)), gates, cell


@structured(forms=0, group="nn", sample=_cell_sample(4, 1, 3))
def fused_lstm_cell_backward(
    gates: Tensor, cell: Tensor, grad_hidden: Tensor, grad_cell: Tensor
) -> Launch:
    """The gradients of the gates and of the previous cell."""
    _check_cell("fused_lstm_cell_backward", 4, (gates,), cell, grad_hidden, grad_cell)
    results = cell.new_empty(gates.shape), cell.new_empty(cell.shape)
    return results, gates, cell, grad_hidden, grad_cell


@structured(
    forms=0,
    group="nn",
    derivative={("from_input", "from_hidden", "hidden"): _gru_cell_derivative},
    sample=_cell_sample(3, 2, 1),
    autocast="lower on gpu, promote",
    complex=DEFINITION,
)
def fused_gru_cell(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Launch:
    """The next hidden state, from the reset, update and candidate gates."""
    _check_cell("fused_gru_cell", 3, (from_input, from_hidden), hidden)
    return hidden.new_empty(hidden.shape), from_input, from_hidden, hidden


@structured(forms=0, group="nn", sample=_cell_sample(3, 2, 2))
def fused_gru_cell_backward(
    from_input: Tensor, from_hidden: Tensor, hidden: Tensor, grad: Tensor
) -> Launch:
    """The gradients of both affine maps and, by the direct path, of the previous hidden state."""
    _check_cell("fused_gru_cell_backward", 3, (from_input, from_hidden), hidden, grad)
    results = tuple(hidden.new_empty(like.shape) for like in (from_input, from_hidden, hidden))
    return results, from_input, from_hidden, hidden, grad


def _lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    admit, keep, candidate, emit = gates.chunk(4, -1)
    admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    return admit, keep, candidate, emit, keep * cell + admit * candidate


@fused_lstm_cell.define
def _(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    *_, emit, next_cell = _lstm(gates, cell)
    return emit * next_cell.tanh(), next_cell


@fused_lstm_cell_backward.define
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


@fused_gru_cell.define
def _(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    _, keep, candidate, _ = _gru(from_input, from_hidden)
    return candidate + keep * (hidden - candidate)


@fused_gru_cell_backward.define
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


def _sizes(op: str, gates: int, from_input: Tensor, weight: Tensor) -> tuple[int, int, int]:
    """Steps, batch size and width."""
    shape = from_input.shape
    if len(shape) != 3 or not shape[0] or shape[2] % gates or not weight.dtype.is_differentiable:
        raise RuntimeError(
            f"{op}: expected floats of (steps > 0, batch, {gates} * width), "
            f"got {weight.dtype} and {tuple(shape)}"
        )
    width = shape[2] // gates
    _check(op, weight, (shape[2], width), weight)
    _check(op, weight, shape, from_input)
    return shape[0], shape[1], width


def _check(op: str, weight: Tensor, shape: tuple[int, ...], *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and (tensor.shape != shape or tensor.dtype is not weight.dtype):
            raise RuntimeError(
                f"{op}: expected {weight.dtype} of {tuple(shape)}, "
                f"got {tensor.dtype} of {tuple(tensor.shape)}"
            )


def _sample(gates: int, kinds: str) -> Any:
    """One tensor for each letter: a map, the weight, the bias, a state, or a state at each step."""

    def sample(make: Any, n: int) -> tuple[Tensor, ...]:
        wide = gates * n
        shapes = {"m": (3, n, wide), "w": (wide, n), "b": (wide,), "s": (n, n), "S": (3, n, n)}
        return tuple(make(*shapes[kind]) / (max(n, 1) if kind == "w" else 1) for kind in kinds)

    return sample


def _before(first: Tensor, after: Tensor) -> Tensor:
    """The state before each step, given the one after each."""
    return ops.cat([first.unsqueeze(0), after[:-1]])


def _weight_gradient(grad: Tensor, hiddens: Tensor) -> Tensor:
    return grad.flatten(0, 1).T @ hiddens.flatten(0, 1)


def _lstm_derivative(
    grad: Any, result: Any, needs: Any, weight: Tensor, hidden: Tensor, cell: Tensor
) -> Any:
    hiddens, cells, gates = result
    of_gates, *start = ops.lstm_layer_backward(gates, weight, _before(cell, cells), *grad)
    of_weight = _weight_gradient(of_gates, _before(hidden, hiddens)) if needs[1] else None
    return of_gates, of_weight, *start


def _gru_derivative(
    grad: Tensor,
    result: Tensor,
    needs: Any,
    from_input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor,
) -> Any:
    hiddens = _before(hidden, result)
    maps = from_input, ops.linear(hiddens, weight, bias)
    of_input, of_hidden, start = ops.gru_layer_backward(*maps, weight, hiddens, grad)
    of_weight = _weight_gradient(of_hidden, hiddens) if needs[1] else None
    return of_input, of_weight, of_hidden.sum((0, 1)) if needs[2] else None, start


@structured(
    forms=0,
    group="nn",
    derivative={("from_input", "weight", "hidden", "cell"): _lstm_derivative},
    sample=_sample(4, "mwss"),
    autocast="lower",
    complex=DEFINITION,
)
def lstm_layer(from_input: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor) -> Launch:
    """The hidden state and the cell after each step, and the gates before their activations."""
    sizes = _sizes("lstm_layer", 4, from_input, weight)
    _check("lstm_layer", weight, sizes[1:], hidden, cell)
    results = tuple(map(from_input.new_empty, (sizes, sizes, from_input.shape)))
    return results, from_input, weight, hidden, cell


@structured(
    forms=0,
    group="nn",
    derivative={("from_input", "weight", "bias", "hidden"): _gru_derivative},
    sample=_sample(3, "mwbs"),
    autocast="lower on gpu, promote",
    complex=DEFINITION,
)
def gru_layer(from_input: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor) -> Launch:
    """The hidden state after each step."""
    sizes = _sizes("gru_layer", 3, from_input, weight)
    _check("gru_layer", weight, sizes[1:], hidden)
    _check("gru_layer", weight, (len(weight),), bias)
    return from_input.new_empty(sizes), from_input, weight, bias, hidden


@structured(
    forms=0,
    group="wide",
    sample=lambda make, n: (*_sample(1, "mws")(make, n), False),
    autocast="lower",
    complex=DEFINITION,
)
def rnn_layer(from_input: Tensor, weight: Tensor, hidden: Tensor, relu: bool) -> Launch:
    """The hidden state after each step of a plain recurrence, through `relu` or else `tanh`."""
    sizes = _sizes("rnn_layer", 1, from_input, weight)
    _check("rnn_layer", weight, sizes[1:], hidden)
    return from_input.new_empty(sizes), from_input, weight, hidden, relu


@structured(forms=0, group="nn", sample=_sample(4, "mwSSSm"))
def lstm_layer_backward(
    gates: Tensor,
    weight: Tensor,
    cells: Tensor,
    grad_hiddens: Tensor,
    grad_cells: Tensor,
    grad_gates: Tensor,
) -> Launch:
    """The gradients of the gates and the initial states. `cells` has the cell before each step."""
    sizes = _sizes("lstm_layer_backward", 4, gates, weight)
    _check("lstm_layer_backward", weight, gates.shape, grad_gates)
    _check("lstm_layer_backward", weight, sizes, cells, grad_hiddens, grad_cells)
    results = tuple(map(gates.new_empty, (gates.shape, sizes[1:], sizes[1:])))
    return results, gates, weight, cells, grad_hiddens, grad_cells, grad_gates


@structured(forms=0, group="nn", sample=_sample(3, "mmwSS"))
def gru_layer_backward(
    from_input: Tensor, from_hidden: Tensor, weight: Tensor, hiddens: Tensor, grad_hiddens: Tensor
) -> Launch:
    """The gradients of both maps and the first state. `hiddens` is the state before each step."""
    sizes = _sizes("gru_layer_backward", 3, from_input, weight)
    _check("gru_layer_backward", weight, from_input.shape, from_hidden)
    _check("gru_layer_backward", weight, sizes, hiddens, grad_hiddens)
    results = tuple(map(from_input.new_empty, (from_input.shape, from_input.shape, sizes[1:])))
    return results, from_input, from_hidden, weight, hiddens, grad_hiddens


def _last_to_first(*sequences: Tensor) -> Any:
    return zip(*(sequence.unbind(0)[::-1] for sequence in sequences), strict=True)


@lstm_layer.define
def _(from_input: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor) -> Any:
    steps = []
    for step in from_input.unbind(0):
        gates = ops.addmm(step, hidden, weight.T)
        hidden, cell = ops.fused_lstm_cell(gates, cell)
        steps.append((hidden, cell, gates))
    return tuple(map(ops.stack, zip(*steps, strict=True)))


@gru_layer.define
def _(from_input: Tensor, weight: Tensor, bias: Any, hidden: Tensor) -> Tensor:
    states = []
    for step in from_input.unbind(0):
        hidden = ops.fused_gru_cell(step, ops.linear(hidden, weight, bias), hidden)
        states.append(hidden)
    return ops.stack(states)


@rnn_layer.define
def _(from_input: Tensor, weight: Tensor, hidden: Tensor, relu: bool) -> Tensor:
    states = []
    for step in from_input.unbind(0):
        total = ops.addmm(step, hidden, weight.T)
        states.append(hidden := total.relu() if relu else total.tanh())
    return ops.stack(states)


@lstm_layer_backward.define
def _(gates: Tensor, weight: Tensor, *sequences: Tensor) -> Any:
    grads: list[Tensor] = []
    of_hidden: Any = 0
    of_cell: Any = 0
    for *operands, grad_hidden, grad_cell, grad_gates in _last_to_first(gates, *sequences):
        totals = grad_hidden + of_hidden, grad_cell + of_cell
        of_gates, of_cell = ops.fused_lstm_cell_backward(*operands, *totals)
        grads.append(of_gates + grad_gates)
        of_hidden = grads[-1] @ weight
    return ops.stack(grads[::-1]), of_hidden, of_cell


@gru_layer_backward.define
def _(from_input: Tensor, from_hidden: Tensor, weight: Tensor, *sequences: Tensor) -> Any:
    grads = []
    of_hidden = 0
    for *operands, grad in _last_to_first(from_input, from_hidden, *sequences):
        *maps, direct = ops.fused_gru_cell_backward(*operands, grad + of_hidden)
        of_hidden = ops.addmm(direct, maps[1], weight)
        grads.append(maps)
    return *map(ops.stack, zip(*grads[::-1], strict=True)), of_hidden
