"""Derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable

from c10._tensor import Tensor
from c10.autograd.grad_mode import enable_grad, no_grad
from c10.autograd.passes import grad
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _floating_outputs(func: Callable[..., Any], inputs: tuple[Any, ...]) -> list[Tensor]:
    outputs = _as_tuple(func(*inputs))
    return [out for out in outputs if isinstance(out, Tensor) and out.is_floating_point()]


def _requiring_grad(values: tuple[Any, ...]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor) and value.requires_grad]


def _numerical(func: Callable[..., Any], inputs: tuple[Any, ...], x: Tensor, eps: float) -> Tensor:
    """The Jacobian of all outputs, end to end, as a row for each element of `x`."""
    # The tensor itself is moved, because `func` may reach it other than through its arguments.
    memory = x.data
    rows = []
    for flat in range(x.numel()):
        index = []
        for size in reversed(x.shape):
            flat, place = divmod(flat, size)
            index.append(place)
        element = memory[tuple(reversed(index))]
        value, sides = element.item(), []
        try:
            for step in (eps, -eps):
                element.fill_(value + step)
                outputs = _floating_outputs(func, inputs)
                sides.append(ops.cat([out.detach().double().flatten() for out in outputs]))
        finally:
            element.fill_(value)
        rows.append((sides[0] - sides[1]) / (2 * eps))
    return ops.stack(rows)


def _analytical(outputs: list[Tensor], x: Tensor) -> Tensor:
    columns = []
    for output in outputs:
        for flat in range(output.numel()):
            seed = output.new_zeros(output.shape)
            seed.view(-1)[flat] = 1
            found = None
            if output.requires_grad:
                (found,) = grad(output, x, seed, retain_graph=True, allow_unused=True)
            columns.append((x.new_zeros(x.shape) if found is None else found).double().flatten())
    return ops.stack(columns, 1)


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    fast_mode: bool = False,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    masked: bool | None = None,
) -> bool:
    """Compare the Jacobian for each input that requires grad with central differences.

    The inputs should be float64. The keywords after `raise_exception` are PyTorch's, and change
    nothing: the whole Jacobian is always compared, and there is no forward mode to check.
    """
    inputs = _as_tuple(inputs)
    if not _requiring_grad(inputs):
        raise ValueError("gradcheck: expected an input that requires grad, got none")
    for position, x in enumerate(inputs):
        outputs = _floating_outputs(func, inputs) if _requiring_grad((x,)) and x.numel() else []
        if not any(output.numel() for output in outputs):
            continue
        analytical, numerical = _analytical(outputs, x), _numerical(func, inputs, x, eps)
        with no_grad():
            if ops.allclose(analytical, numerical, rtol, atol):
                continue
        if raise_exception:
            raise GradcheckError(
                f"gradcheck: Jacobian mismatch for input {position}:\n"
                f"numerical: {numerical}\nanalytical: {analytical}"
            )
        return False
    return True


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the function's gradient, in its inputs and in the incoming gradients."""
    inputs = _as_tuple(inputs)
    if grad_outputs is None:
        outputs = _requiring_grad(_as_tuple(func(*inputs)))
        step = 2 if gen_non_contig_grad_outputs else 1
        drawn = [output.new_empty((*output.shape, step)).normal_() for output in outputs]
        grad_outputs = [values[..., 0].requires_grad_() for values in drawn]

    def gradient(*values: Any) -> list[Tensor]:
        args, seeds = values[: len(inputs)], values[len(inputs) :]
        outputs = _requiring_grad(_as_tuple(func(*args)))
        found = grad(outputs, _requiring_grad(args), seeds, create_graph=True, allow_unused=True)
        return [tensor for tensor in found if tensor is not None]

    return gradcheck(gradient, (*inputs, *_as_tuple(grad_outputs)), **options)
