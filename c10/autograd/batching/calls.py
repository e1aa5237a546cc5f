"""Calls with a derivative of their own under vmap: the backward is batched as the forward was."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace

from c10._tensor import Tensor
from c10.autograd.batching.level import Level, level_of, open_level
from c10.autograd.calls import record_call
from c10.guts.tree import map_tree
from c10.op.shapes import broadcast_shapes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _innermost_level(values: tuple[Any, ...]) -> Level | None:
    found = None
    for value in values:
        if isinstance(value, Tensor) and (level := level_of(value)) is not None:
            found = level if found is None or level.intercept_rank > found.intercept_rank else found
    return found


def forward_by_vmap_rule(function: Any, args: tuple[Any, ...]) -> Any:
    """A Function's forward, or for batched tensors its `vmap` method if it has one."""
    level = None if function.vmap is None else _innermost_level(args)
    if level is None:
        return function.forward(*args)
    return apply_vmap_rule(level, function.vmap, args)


def apply_vmap_rule(level: Level, rule: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Call `rule(info, in_dims, *args)` on whole batches. It returns `(output, out_dims)`."""
    info = SimpleNamespace(batch_size=level.size, randomness=level.randomness)
    in_dims = map_tree(lambda arg: 0 if level.has(arg) else None, args)
    wholes = map_tree(lambda arg: level.physical(arg) if level.has(arg) else arg, args)
    answer = rule(info, in_dims, *wholes)
    if not (isinstance(answer, tuple) and len(answer) == 2):
        raise RuntimeError(f"vmap: expected (output, out_dims) from a rule, got {answer!r}")

    def batched(output: Any, dim: Any) -> Any:
        if not (dim is None or isinstance(dim, int)):
            raise RuntimeError(f"vmap: expected an int or None for each output, got {answer[1]}")
        return output if dim is None else level.batched(output.movedim(dim, 0))

    return map_tree(batched, *answer)


def recorder_for(inputs: tuple[Any, ...]) -> Callable[..., Any]:
    """`record_call`, or for batched inputs a function that records on both sides of each level."""
    level = _innermost_level(inputs)
    return record_call if level is None else partial(_record_on_both_sides, level)


def record_beneath(
    level: Level,
    name: str,
    backward: Callable[..., Any],
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...],
    *,
    saved: tuple[Any, ...],
    constant: tuple[Tensor, ...] = (),
    materialize: bool = True,
) -> tuple[Any, ...]:
    """`record_call` for the physical tensors. Returns the new outputs, batched."""
    size, device, run_op = level.size, level.device, level.run_op
    shapes = [getattr(input, "shape", ()) for input in inputs]
    wholes = tuple(level.physical(out) if isinstance(out, Tensor) else out for out in outputs)
    # An output that all examples share has a gradient for each, so it is saved as a batch too.
    as_whole = {id(out): whole for out, whole in zip(outputs, wholes, strict=True)}
    as_whole = {key: whole for key, whole in as_whole.items() if key not in map(id, inputs)}

    def beneath(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            level.physical(value) if level.has(value) else as_whole.get(id(value), value)
            for value in values
        )

    was_batched = [old is not new for old, new in zip(saved, beneath(saved), strict=True)]

    def batched_backward(grads: tuple[Any, ...], needs: Any, restore: Any) -> list[Any]:
        inner = open_level(size, device, "error", run_op)

        def restore_batched() -> tuple[Any, ...]:
            pairs = zip(restore(), was_batched, strict=True)
            return tuple(inner.batched(tensor) if flag else tensor for tensor, flag in pairs)

        try:
            found = backward(inner.batched(grads), needs, restore_batched)
            # The engine sums over the batch for an input that all examples share.
            return [
                inner.physical(_summed_to(grad, shape)) if need and grad is not None else None
                for grad, shape, need in zip(found, shapes, needs, strict=False)
            ]
        finally:
            inner.close()

    recorded = recorder_for(beneath(inputs))(
        name,
        batched_backward,
        beneath(inputs),
        wholes,
        saved=beneath(saved),
        dirty=(),
        constant=tuple(wholes[index] for index in _positions(constant, outputs)),
        materialize=materialize,
    )
    return level.batched(recorded)


def _summed_to(grad: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undo broadcasting within each example. The engine would take the batch for part of it."""
    if grad.shape == shape:
        return grad
    return grad.expand(broadcast_shapes(grad.shape, shape)).sum_to_size(shape)


def _positions(some: tuple[Any, ...], values: tuple[Any, ...]) -> list[int]:
    return [index for index, value in enumerate(values) if any(value is item for item in some)]


def _record_on_both_sides(
    level: Level,
    name: str,
    backward: Callable[..., Any],
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...],
    *,
    saved: tuple[Any, ...],
    dirty: tuple[Tensor, ...],
    constant: tuple[Tensor, ...],
    materialize: bool,
) -> tuple[Any, ...]:
    if dirty:
        raise NotImplementedError(f"vmap: {name}: expected a Function that writes to no input")
    renewed = record_beneath(
        level, name, backward, inputs, outputs,
        saved=saved, constant=constant, materialize=materialize,
    )  # fmt: skip
    if not any(isinstance(input, Tensor) and input.requires_grad for input in inputs):
        return renewed
    replacements = {id(old): new for old, new in zip(outputs, renewed, strict=True)}
    replacements |= {id(input): input for input in inputs}
    return record_call(
        name,
        backward,
        inputs,
        renewed,
        saved=tuple(replacements.get(id(tensor), tensor) for tensor in saved),
        constant=tuple(renewed[index] for index in _positions(constant, outputs)),
        materialize=materialize,
        alias=lambda output: level.batched(level.physical(output)),
    )
