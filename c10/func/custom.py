"""Custom Functions under vmap: the backward is batched as the forward was."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from c10._tensor import Tensor
from c10.autograd.calls import record_call
from c10.autograd.function import recorder_for
from c10.func.batched import Level, open_level
from c10.func.rules import rule_for
from c10.func.tree import map_tree


def run_vmap_rule(level: Level, rule: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """What `rule(info, in_dims, *wholes)` computes, as batched tensors."""
    info = SimpleNamespace(batch_size=level.size, randomness=level.randomness)
    in_dims = map_tree(lambda arg: 0 if level.has(arg) else None, args)
    wholes = map_tree(lambda arg: level.physical(arg) if level.has(arg) else arg, args)
    return map_tree(
        lambda output, dim: output if dim is None else level.batched(output.movedim(dim, 0)),
        *rule(info, in_dims, *wholes),
    )


def record_batched_call(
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
    """`record_call` for the physical tensors, and then for the batched ones."""
    if dirty:
        raise NotImplementedError(f"vmap: {name}: expected a Function that writes to no input")
    size, device = level.size, level.device
    was_batched = [level.has(tensor) for tensor in saved]

    def batched_backward(grads: tuple[Any, ...], needs: Any, restore: Any) -> list[Any]:
        inner = open_level(size, device, "error", rule_for)

        def restore_batched() -> tuple[Any, ...]:
            pairs = zip(restore(), was_batched, strict=True)
            return tuple(inner.batched(tensor) if flag else tensor for tensor, flag in pairs)

        try:
            found = backward(inner.batched(grads), needs, restore_batched)
            # The engine sums over the batch for an input that all examples share.
            return [grad if grad is None else inner.physical(grad) for grad in found]
        finally:
            inner.close()

    def beneath(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(level.physical(value) if level.has(value) else value for value in values)

    wholes = tuple(level.physical(out) if isinstance(out, Tensor) else out for out in outputs)
    fixed = [index for index, out in enumerate(outputs) if any(out is c for c in constant)]
    recorded = recorder_for(beneath(inputs))(
        name,
        batched_backward,
        beneath(inputs),
        wholes,
        saved=beneath(saved),
        dirty=(),
        constant=tuple(wholes[index] for index in fixed),
        materialize=materialize,
    )
    renewed = level.batched(recorded)
    replacements = {id(old): new for old, new in zip(outputs, renewed, strict=True)}
    if not any(isinstance(input, Tensor) and input.requires_grad for input in inputs):
        return renewed
    return record_call(
        name,
        backward,
        inputs,
        renewed,
        saved=tuple(replacements.get(id(tensor), tensor) for tensor in saved),
        constant=tuple(renewed[index] for index in fixed),
        materialize=materialize,
        alias=lambda output: level.batched(level.physical(output)),
    )
