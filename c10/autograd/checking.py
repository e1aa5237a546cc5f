"""Derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable

from c10._tensor import Tensor
from c10.autograd.batching.mapping import vmap
from c10.autograd.grad_mode import enable_grad, no_grad
from c10.autograd.linearization import run_with_tangents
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
    return [out for out in outputs if isinstance(out, Tensor) and out.dtype.is_differentiable]


def _requiring_grad(values: tuple[Any, ...]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor) and value.requires_grad]


def _as_real(tensor: Tensor) -> Tensor:
    return ops.view_as_real(tensor) if tensor.is_complex() else tensor


def _end_to_end(tensors: list[Tensor]) -> Tensor:
    return ops.cat([_as_real(tensor).double().flatten() for tensor in tensors])


def _numerical(func: Callable[..., Any], inputs: tuple[Any, ...], x: Tensor, eps: float) -> Tensor:
    """The Jacobian of all outputs, end to end, as a row for each real number in `x`."""
    # The tensor itself is moved, because `func` may reach it other than through its arguments.
    memory = _as_real(x.data)
    rows, forms = [], [(out.shape, out.dtype) for out in _floating_outputs(func, inputs)]
    for flat in range(memory.numel()):
        index = []
        for size in reversed(memory.shape):
            flat, place = divmod(flat, size)
            index.append(place)
        element = memory[tuple(reversed(index))]
        value, sides = element.item(), []
        try:
            for step in (eps, -eps):
                element.fill_(value + step)
                outputs = _floating_outputs(func, inputs)
                if (moved := [(out.shape, out.dtype) for out in outputs]) != forms:
                    raise AssertionError(
                        f"gradcheck: expected outputs like {forms} near the inputs, got {moved}"
                    )
                sides.append(_end_to_end(outputs).detach())
        finally:
            element.fill_(value)
        rows.append((sides[0] - sides[1]) / (2 * eps))
    return ops.stack(rows)


def _on_unit_vectors(linear_map: Callable[[Tensor], Tensor], like: Tensor, batched: bool) -> Tensor:
    if like.is_complex():
        parts = ops.view_as_real(like.detach())
        return _on_unit_vectors(lambda v: linear_map(ops.view_as_complex(v)), parts, batched)
    if batched:
        basis = ops.eye(like.numel(), dtype=like.dtype, device=like.device)
        return vmap(linear_map, randomness="same")(basis.view(like.numel(), *like.shape))
    rows = []
    for flat in range(like.numel()):
        vector = like.new_zeros(like.shape)
        vector.view(-1)[flat] = 1
        rows.append(linear_map(vector))
    return ops.stack(rows)


def _by_reverse_mode(outputs: list[Tensor], x: Tensor, batched: bool) -> Tensor:
    def columns_for(output: Tensor) -> Tensor:
        def column(seed: Tensor) -> Tensor:
            found = None
            if output.requires_grad:
                (found,) = grad(output, x, seed, retain_graph=True, allow_unused=True)
            return _end_to_end([x.new_zeros(x.shape) if found is None else found])

        return _on_unit_vectors(column, output, batched)

    return ops.cat([columns_for(output) for output in outputs if output.numel()]).T


def _by_forward_mode(
    func: Callable[..., Any], inputs: tuple[Any, ...], x: Tensor, batched: bool
) -> Tensor:
    def of_x(dual: Tensor) -> list[Tensor]:
        return _floating_outputs(func, tuple(dual if value is x else value for value in inputs))

    def row(tangent: Tensor) -> Tensor:
        return _end_to_end(run_with_tangents(of_x, x, tangent, "gradcheck")[1]).detach()

    return _on_unit_vectors(row, x, batched)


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

    The inputs should be float64 or complex128. `check_backward_ad` and `check_forward_ad` choose
    the modes, and the two `check_batched` keywords check them under vmap as well. Two backward
    passes must agree within `nondet_tol`. `fast_mode`, `check_undefined_grad`, `check_grad_dtypes`
    and `masked` have nothing to change: the whole Jacobian is compared, one output at a time, no
    tensor is sparse, and the engine gives each gradient its input's dtype.
    """
    inputs = _as_tuple(inputs)
    if not _requiring_grad(inputs):
        raise ValueError("gradcheck: expected an input that requires grad, got none")
    if not (check_backward_ad or check_forward_ad):
        raise ValueError("gradcheck: expected check_backward_ad or check_forward_ad, got neither")
    checks = [
        (False, False, check_backward_ad),
        (False, True, check_backward_ad and check_batched_grad),
        (True, False, check_forward_ad),
        (True, True, check_forward_ad and check_batched_forward_grad),
    ]
    for position, x in enumerate(inputs):
        outputs = _floating_outputs(func, inputs) if _requiring_grad((x,)) and x.numel() else []
        if not any(output.numel() for output in outputs):
            continue
        found = {
            f"{'batched ' * batched}{'forward' if forward else 'reverse'} mode": (
                _by_forward_mode(func, inputs, x, batched)
                if forward
                else _by_reverse_mode(outputs, x, batched)
            )
            for forward, batched, wanted in checks
            if wanted
        }
        again = _by_reverse_mode(outputs, x, False) if check_backward_ad else None
        numerical = _numerical(func, inputs, x, eps)
        with no_grad():
            faults = [
                f"Jacobian mismatch for input {position} in {mode}:\n"
                f"numerical: {numerical}\nanalytical: {analytical}"
                for mode, analytical in found.items()
                if not ops.allclose(analytical, numerical, rtol, atol)
            ]
            if again is not None and not ops.allclose(again, found["reverse mode"], 0, nondet_tol):
                faults.append(f"backward is not reentrant: it varies by more than {nondet_tol}")
        if faults and raise_exception:
            raise GradcheckError(f"gradcheck: {faults[0]}")
        if faults:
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

    options |= {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradient, (*inputs, *_as_tuple(grad_outputs)), **options)
