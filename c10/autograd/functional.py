"""Jacobians, Hessians and their products with vectors, in the older interface. See `c10.func`.

A Jacobian takes one batched pass where it can, whatever `vectorize` and `strategy` say.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.autograd.grad_mode import always_record, set_grad_enabled
from c10.autograd.linearization import Linearization, run_with_tangents
from c10.autograd.passes import grad
from c10.op.table import ops

Function = Callable[..., Any]


def _as_tuple(values: Any, op: str) -> tuple[Tensor, ...]:
    values = values if isinstance(values, tuple) else (values,)
    for value in values:
        if not isinstance(value, Tensor):
            raise TypeError(
                f"{op}: expected a Tensor or a tuple of them, got {type(value).__name__}"
            )
    return values


def _linearized(func: Function, inputs: Any, op: str) -> Linearization:
    _as_tuple(inputs, op)
    return Linearization(lambda given: func(*_as_tuple(given, op)), inputs, op)


def _check_dependence(func: Function, inputs: tuple[Tensor, ...], op: str) -> None:
    with always_record():
        variables = [tensor.detach().requires_grad_() for tensor in inputs]
        for index, output in enumerate(_as_tuple(func(*variables), op)):
            found: Any = [None]
            if output.requires_grad:
                seed = ops.ones_like(output)
                found = grad(output, variables, seed, True, allow_unused=True)
            if any(part is None for part in found):
                raise RuntimeError(
                    f"{op}: expected output {index} to depend on every input (strict)"
                )


def _scalar(func: Function, op: str) -> Function:
    def checked(*inputs: Tensor) -> Tensor:
        output = func(*inputs)
        if not isinstance(output, Tensor) or output.numel() != 1:
            raise RuntimeError(f"{op}: expected the function to return a tensor of one element")
        return output

    return checked


def _vector(v: Any, like: Any, op: str) -> Any:
    if v is not None:
        return v
    if not isinstance(like, Tensor) or like.numel() != 1:
        raise RuntimeError(f"{op}: expected a vector v, as there is more than one element")
    return ops.ones_like(like)


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of each output in each input."""
    if strict:
        _check_dependence(func, _as_tuple(inputs, "jacobian"), "jacobian")
    with set_grad_enabled(create_graph):
        linear = _linearized(func, inputs, "jacobian")
        try:
            return linear.jacobian()
        except RuntimeError:
            pass  # A backward in NumPy can't be batched. Any other error will come again.
        return linear.jacobian(chunk_size=1)


def _gradient(func: Function, inputs: Any, op: str) -> Function:
    def gradient(*args: Tensor) -> Any:
        given = args if isinstance(inputs, tuple) else args[0]
        return _linearized(_scalar(func, op), given, op).gradient()

    return gradient


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function in each pair of inputs."""
    return jacobian(_gradient(func, inputs, "hessian"), inputs, create_graph, strict)


def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs, and the product of `v` with the Jacobian."""
    if strict:
        _check_dependence(func, _as_tuple(inputs, "vjp"), "vjp")
    with set_grad_enabled(create_graph):
        linear = _linearized(func, inputs, "vjp")
        return linear.released(linear.output), linear.vjp(_vector(v, linear.output, "vjp"))


def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs, and the product of the Jacobian with `v`."""
    primals = _as_tuple(inputs, "jvp")
    if strict:
        _check_dependence(func, primals, "jvp")
    tangents = _as_tuple(_vector(v, inputs, "jvp"), "jvp")

    # In this interface the function's arguments require grad, so it may differentiate them itself.
    def both(*variables: Tensor) -> Any:
        return [], run_with_tangents(lambda given: func(*given), variables, tangents, "jvp")[:2]

    with set_grad_enabled(create_graph):
        linear = Linearization(lambda given: both(*given), primals, "jvp", has_aux=True)
        return linear.released(linear.aux)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The value of a scalar function, and the product of `v` with its Hessian."""
    gradient = _gradient(func, inputs, "vhp")
    product = vjp(gradient, inputs, _vector(v, inputs, "vhp"), create_graph, strict)[1]
    with set_grad_enabled(create_graph):
        return func(*_as_tuple(inputs, "vhp")), product


hvp = vhp  # a Hessian is symmetric
