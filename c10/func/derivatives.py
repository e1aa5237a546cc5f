"""Derivatives of functions, as functions. They nest, with one another and with vmap."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled, set_grad_enabled
from c10.autograd.batching.level import level_of
from c10.autograd.linearization import Linearization, checked_tangents, matrix_of, run_with_tangents
from c10.guts.tree import leaves_of, map_tree, with_leaves
from c10.op.table import ops

Argnums = int | tuple[int, ...]


def _partial(
    func: Callable[..., Any], args: Any, kwargs: Any, argnums: Argnums, op: str
) -> tuple[Callable[[Any], Any], Any]:
    """The function of the arguments `argnums` alone, and those arguments."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not (isinstance(numbers, tuple) and all(isinstance(number, int) for number in numbers)):
        raise RuntimeError(f"{op}: expected an int or a tuple of them as argnums, got {argnums!r}")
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

    return call, args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in numbers)


def _ordered_like(wanted: Any, given: Any, op: str) -> Any:
    """`given` in the structure of `wanted`, whose dicts may have their keys in another order."""
    try:
        ordered = map_tree(lambda _, counterpart: counterpart, wanted, given)
        if not len(leaves_of(wanted)) == len(leaves_of(given)) == len(leaves_of(ordered)):
            raise ValueError(f"expected a structure like {map_tree(type, wanted)}")
    except ValueError as error:
        raise RuntimeError(f"{op}: {error}") from None
    return ordered


def _check_real(tree: Any, op: str) -> None:
    """A Jacobian in complex numbers would need two matrices."""
    if any(isinstance(leaf, Tensor) and leaf.dtype.is_complex for leaf in leaves_of(tree)):
        raise RuntimeError(f"{op}: expected real inputs and outputs, got a complex one")


def _check_some(tree: Any, op: str) -> None:
    if not leaves_of(tree):
        raise RuntimeError(f"{op}: expected a tensor among the inputs and outputs, got {tree!r}")


def _with_aux(linear: Linearization, result: Any, has_aux: bool) -> Any:
    return (result, linear.released(linear.aux)) if has_aux else result


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a tuple of those of the primals."""
    linear = Linearization(lambda given: func(*given), primals, "vjp", has_aux=has_aux, kept=True)

    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        with set_grad_enabled(is_grad_enabled() if create_graph is None else create_graph):
            return linear.vjp(_ordered_like(linear.output, cotangents, "vjp"), retain_graph)

    aux = (linear.released(linear.aux),) if has_aux else ()
    return linear.released(linear.output), pull_back, *aux


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`, in forward mode.

    With `strict`, an output that does not depend on the primals is an error.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: expected a tuple of primals, got {type(primals).__name__}")
    _check_some(primals, "jvp")
    tangents = _ordered_like(primals, tangents, "jvp")
    results = run_with_tangents(
        lambda given: func(*given), primals, tangents, "jvp", has_aux=has_aux, strict=strict
    )
    _check_some(results[0], "jvp")
    return results if has_aux else results[:2]


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents of the primals to its derivative there.

    `func` runs once. Each later call repeats only the part of forward mode that is linear.
    """

    def of_tangents(tangents: Any) -> Any:
        output, found, _ = run_with_tangents(
            lambda given: func(*given), primals, tangents, "linearize", records=True
        )
        return [tangent for tangent in leaves_of(found) if tangent.dtype.is_differentiable], output

    # Autograd records the linear part. The backward pass of its backward pass then replays it.
    ones = map_tree(lambda x: ops.ones_like(x) if isinstance(x, Tensor) else x, primals)
    linear = Linearization(of_tangents, ones, "linearize", has_aux=True, kept=True)
    cotangents = [ops.ones_like(tangent) for tangent in linear.outputs]
    transposed = Linearization(linear.pull_back, cotangents, "linearize", own=linear.own)
    output = linear.released(linear.aux)

    def push_forward(*tangents: Any) -> Any:
        tangents = _ordered_like(ones, tangents, "linearize")
        found = iter(transposed.pull_back(checked_tangents(ones, tangents, "linearize")))
        return map_tree(
            lambda out: next(found) if out.dtype.is_differentiable else ops.zeros_like(out), output
        )

    return output, push_forward


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of a scalar function, and its value."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        linear = _scalar(func, args, kwargs, argnums, has_aux)
        return linear.gradient(), _with_aux(linear, linear.released(linear.output), has_aux)

    return both


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of a scalar function in the arguments `argnums`."""

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        linear = _scalar(func, args, kwargs, argnums, has_aux)
        return _with_aux(linear, linear.gradient(), has_aux)

    return gradient


def _scalar(
    func: Callable[..., Any], args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
) -> Linearization:
    call, primals = _partial(func, args, kwargs, argnums, "grad")
    linear = Linearization(call, primals, "grad", has_aux=has_aux)
    if not isinstance(linear.output, Tensor) or linear.output.ndim:
        shape = getattr(linear.output, "shape", type(linear.output).__name__)
        raise RuntimeError(f"grad: expected the function to return a 0-d tensor, got {shape}")
    if linear.output.dtype.is_complex:
        raise RuntimeError(f"grad: expected a real output, got {linear.output.dtype}")
    return linear


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
    _preallocate_and_copy: bool = False,  # PyTorch's choice of how to join chunks
) -> Callable[..., Any]:
    """A function that returns the Jacobian, by one backward pass over all its rows at once.

    With a `chunk_size` of 1, each row has an ordinary pass of its own.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call, primals = _partial(func, args, kwargs, argnums, "jacrev")
        linear = Linearization(call, primals, "jacrev", has_aux=has_aux)
        _check_some(linear.output, "jacrev")
        _check_real((primals, linear.output), "jacrev")
        return _with_aux(linear, linear.jacobian(chunk_size), has_aux)

    return jacobian


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """A function that returns the Jacobian, by forward mode over all its columns at once.

    `randomness` is as for `vmap`, where the examples are the columns.
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call, primals = _partial(func, args, kwargs, argnums, "jacfwd")
        inputs, output, aux = leaves_of(primals), None, None
        if not inputs or not all(isinstance(input, Tensor) for input in inputs):
            raise RuntimeError(f"jacfwd: expected tensors to vary, got {primals!r}")

        def push_forward(tangents: Sequence[Tensor]) -> list[Tensor]:
            nonlocal output, aux
            output, found, aux = run_with_tangents(
                call, primals, tangents, "jacfwd", has_aux=has_aux
            )
            _check_some(output, "jacfwd")
            _check_real((primals, output), "jacfwd")
            level = level_of(tangents[0])  # Only random draws make the aux differ between columns.
            aux = map_tree(lambda x: level.physical(x)[0] if level.has(x) else x, aux)
            return leaves_of(found)

        columns = matrix_of(push_forward, inputs, randomness=randomness)
        rows = [
            with_leaves(primals, map(_turned, row, inputs)) for row in zip(*columns, strict=True)
        ]
        return (with_leaves(output, rows), aux) if has_aux else with_leaves(output, rows)

    return jacobian


def _turned(block: Tensor, input: Tensor) -> Tensor:
    """A block of a Jacobian with the input's dimensions moved from the front to the back."""
    return block.permute([*range(input.ndim, block.ndim), *range(input.ndim)])


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives."""
    return jacrev(jacrev(func, argnums), argnums)
