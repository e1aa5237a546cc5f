"""Derivatives of functions, as functions. They nest, with one another and with vmap."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from c10._tensor import Tensor
from c10.autograd import enable_grad, is_grad_enabled, set_grad_enabled
from c10.autograd.engine import leads_beyond, run_backward
from c10.func.batched import level_of
from c10.func.mapping import vmap
from c10.func.tree import leaves_of, map_tree, with_leaves
from c10.op.table import ops

Argnums = int | tuple[int, ...]

# These also take outputs that are not floating, and give them a derivative of zero.
_FORWARD = ("jvp", "linearize", "jacfwd")
# The `own` of the transform whose function is running.
_enclosing: ContextVar[list[Tensor] | None] = ContextVar("enclosing", default=None)


def _sides(tensor: Tensor) -> Iterable[Tensor]:
    """A tensor, and its physical tensor beneath each level of vmap."""
    yield tensor
    while (level := level_of(tensor)) is not None:
        yield (tensor := level.physical(tensor))


def _without_own_history(tensor: Tensor) -> Tensor:
    level = level_of(tensor)
    return tensor.detach() if level is None else level.batched(level.physical(tensor))


class _Linearised:
    """A function's results, with the graph back to fresh variables that stand for its inputs."""

    def __init__(
        self,
        func: Callable[..., Any],
        primals: Any,
        has_aux: bool,
        op: str,
        own: Sequence[Tensor] = (),
    ) -> None:
        self.op, self.recording = op, is_grad_enabled()
        # The variables that have no history further back, with those of the transforms inside.
        self.own = [*own]
        token = _enclosing.set(self.own)
        try:
            with enable_grad():
                self.primals = map_tree(self._variable, primals)
                result = func(self.primals)
        finally:
            _enclosing.reset(token)
        if (outer := _enclosing.get()) is not None:
            outer += self.own
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError(f"{op}: expected the function to return (output, aux) with has_aux")
        self.output: Any = result[0] if has_aux else result
        self.aux: Any = result[1] if has_aux else None
        self.variables = leaves_of(self.primals)
        self.outputs = [self._floating(output) for output in leaves_of(self.output)]
        self.observed = self.is_observed(self.outputs)

    def _floating(self, output: Any) -> Tensor:
        if isinstance(output, Tensor) and output.is_floating_point():
            return output
        if isinstance(output, Tensor) and self.op in _FORWARD:
            return output.float()
        raise RuntimeError(f"{self.op}: expected floating tensors as outputs, got {output!r}")

    def _variable(self, primal: Any) -> Tensor:
        if not isinstance(primal, Tensor):
            raise RuntimeError(f"{self.op}: expected tensors to vary, got {type(primal).__name__}")
        if primal.requires_grad and self.recording:
            return primal.view_as(primal)
        self.own.append(_without_own_history(primal).requires_grad_())
        return self.own[-1]

    def is_observed(self, tensors: Iterable[Any]) -> bool:
        """Whether some derivative outside this one may have to pass through the tensors."""
        sides = [side for t in tensors if isinstance(t, Tensor) for side in _sides(t)]
        return self.recording and leads_beyond(sides, self.own)

    def released(self, tree: Any) -> Any:
        """Results for the caller, who is not to see a graph that only this transform needed."""
        if self.is_observed(leaves_of(tree)):
            return tree
        return map_tree(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, tree)

    def pull_back(self, cotangents: Sequence[Tensor], retain_graph: bool = True) -> list[Tensor]:
        pairs = [p for p in zip(self.outputs, cotangents, strict=True) if p[0].requires_grad]
        create_graph = is_grad_enabled() and (
            self.observed or any(side.requires_grad for c in cotangents for side in _sides(c))
        )
        found: Any = [None] * len(self.variables)
        if pairs and self.variables:
            outputs, grads = zip(*pairs, strict=True)
            retain_graph |= create_graph
            found = run_backward(outputs, grads, self.variables, retain_graph, create_graph, False)
        return [
            ops.zeros_like(variable) if grad is None else grad
            for variable, grad in zip(self.variables, found, strict=True)
        ]

    def with_aux(self, result: Any, has_aux: bool) -> Any:
        return (result, self.released(self.aux)) if has_aux else result


def _linearise(
    func: Callable[..., Any], args: Any, kwargs: Any, argnums: Argnums, has_aux: bool, op: str
) -> _Linearised:
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not numbers or not all(-len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"{op}: expected argnums among {len(args)} arguments, got {argnums}")
    if len({number % len(args) for number in numbers}) != len(numbers):
        raise RuntimeError(f"{op}: expected each of argnums once, got {argnums}")

    def call(primals: Any) -> Any:
        given = list(args)
        for number, primal in zip(
            numbers, (primals,) if numbers is not argnums else primals, strict=True
        ):
            given[number] = primal
        return func(*given, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in numbers)
    return _Linearised(call, chosen, has_aux, op)


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a tuple of those of the primals."""
    linear = _Linearised(lambda given: func(*given), primals, has_aux, "vjp")

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        given = leaves_of(cotangents)
        if [cotangent.shape for cotangent in given] != [output.shape for output in linear.outputs]:
            raise RuntimeError("vjp: expected a cotangent of the same shape for each output")
        return with_leaves(linear.primals, linear.pull_back(given, retain_graph))

    aux = (linear.released(linear.aux),) if has_aux else ()
    return linear.released(linear.output), pull_back, *aux


def _transposed(linear: _Linearised) -> _Linearised:
    """A pull-back is linear in its cotangents, and its own pull-back is the push-forward."""
    cotangents = [ops.zeros_like(output) for output in linear.outputs]
    return _Linearised(linear.pull_back, cotangents, False, linear.op, linear.own)


def _pushing_forward(linear: _Linearised) -> Callable[..., Any]:
    transposed = _transposed(linear)

    def push_forward(*tangents: Any) -> Any:
        given = leaves_of(tangents)
        wanted, got = ([getattr(t, "shape", t) for t in ts] for ts in (linear.variables, given))
        if wanted != got:
            raise RuntimeError(f"{linear.op}: expected tangents of shapes {wanted}, got {got}")
        found = transposed.pull_back(given)
        return with_leaves(linear.output, map(Tensor.type_as, found, leaves_of(linear.output)))

    return push_forward


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents of the primals to its derivative there."""
    linear = _Linearised(lambda given: func(*given), primals, False, "linearize")
    return linear.released(linear.output), _pushing_forward(linear)


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: expected a tuple of primals, got {type(primals).__name__}")
    linear = _Linearised(lambda given: func(*given), primals, has_aux, "jvp")
    aux = (linear.released(linear.aux),) if has_aux else ()
    return linear.released(linear.output), _pushing_forward(linear)(tangents), *aux


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of a scalar function, and its value."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        linear = _linearise(func, args, kwargs, argnums, has_aux, "grad")
        return _gradient(linear), linear.with_aux(linear.released(linear.output), has_aux)

    return both


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of a scalar function in the arguments `argnums`."""

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        linear = _linearise(func, args, kwargs, argnums, has_aux, "grad")
        return linear.with_aux(_gradient(linear), has_aux)

    return gradient


def _gradient(linear: _Linearised) -> Any:
    if not isinstance(linear.output, Tensor) or linear.output.ndim:
        shape = getattr(linear.output, "shape", type(linear.output).__name__)
        raise RuntimeError(f"grad: expected the function to return a 0-d tensor, got {shape}")
    seed = ops.ones((), dtype=linear.output.dtype, device=linear.output.device)
    return with_leaves(linear.primals, linear.pull_back([seed]))


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that returns the Jacobian, by one backward pass over all its rows at once.

    With a `chunk_size` of 1, each row has an ordinary pass of its own.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        linear = _linearise(func, args, kwargs, argnums, has_aux, "jacrev")
        return linear.with_aux(_jacobian(linear, chunk_size), has_aux)

    return jacobian


def _jacobian(linear: _Linearised, chunk_size: int | None) -> Any:
    outputs = linear.outputs
    counts = [output.numel() for output in outputs]
    basis = ops.eye(sum(counts), dtype=outputs[0].dtype, device=outputs[0].device)
    cotangents = [
        columns.reshape(len(basis), *output.shape)
        for columns, output in zip(basis.split(counts, 1), outputs, strict=True)
    ]
    if chunk_size == 1 and len(basis):
        passes = [linear.pull_back(row) for row in zip(*cotangents, strict=True)]
        rows = [ops.stack(parts) for parts in zip(*passes, strict=True)]
    else:
        rows = vmap(linear.pull_back, chunk_size=chunk_size)(cotangents)
    blocks = [block.split(counts) if len(counts) > 1 else (block,) for block in rows]
    jacobians = [
        with_leaves(linear.primals, [b[i].reshape(out.shape + b[i].shape[1:]) for b in blocks])
        for i, out in enumerate(outputs)
    ]
    return with_leaves(linear.output, jacobians)


def jacobian_of_any(func: Callable[..., Any], args: Any, argnums: Argnums) -> Any:
    """As `jacrev`, but row by row where a backward can't be batched, such as one in NumPy."""
    linear = _linearise(func, args, {}, argnums, False, "jacobian")
    try:
        return _jacobian(linear, None)
    except RuntimeError:
        pass  # an error that is not vmap's will come again
    return _jacobian(linear, 1)


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """As `jacrev`, but by columns where those are far fewer than the rows."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        linear = _linearise(func, args, kwargs, argnums, has_aux, "jacfwd")
        rows, columns = (sum(map(Tensor.numel, ts)) for ts in (linear.outputs, linear.variables))
        # A column takes a pass through the backward pass, which costs about twice a row's.
        found = _by_columns(linear) if rows > 2 * columns > 0 else _jacobian(linear, None)
        return linear.with_aux(found, has_aux)

    return jacobian


def _by_columns(linear: _Linearised) -> Any:
    """The transposed Jacobian of the pull-back."""
    with set_grad_enabled(linear.observed):
        transposed = _jacobian(_transposed(linear), None)

    def turned(block: Tensor, variable: Tensor) -> Tensor:
        return block.permute([*range(variable.ndim, block.ndim), *range(variable.ndim)])

    jacobians = [
        with_leaves(linear.primals, map(turned, blocks, linear.variables))
        for blocks in zip(*transposed, strict=True)
    ]
    return with_leaves(linear.output, jacobians)


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives."""
    return jacrev(jacrev(func, argnums), argnums)
