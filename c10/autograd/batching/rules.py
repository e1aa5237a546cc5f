"""How an op runs on a whole batch: by its `batch=` rule, its family's, or its definition.

The rule of pointwise ops is compiled, in `level`.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from c10._tensor import Tensor
from c10.autograd import tangents
from c10.autograd.batching.calls import record_beneath
from c10.autograd.batching.level import Level, requires_grad_anywhere, shifted
from c10.autograd.formula import differentiable_parameters, facts_for, formula_name, pull_back
from c10.autograd.grad_mode import is_grad_enabled, no_grad
from c10.autograd.recording import forward_mode_is_on
from c10.guts.dtype import can_cast
from c10.guts.tree import leaves_of, map_tree, with_leaves
from c10.op.dispatch import Op
from c10.op.reduction import Linewise, Reduction

Args = tuple[Any, ...]


def run_op(level: Level, op: Op, args: Args) -> Any:
    """What the op would return for one example, as batched tensors."""
    if op.functional is not None:
        return _in_place(level, op, args)
    result = NotImplemented
    if op.batch is not None:
        result = op.batch(level, op, args)
    elif isinstance(op, Reduction):
        result = _reduction(level, op, args)
    if result is not NotImplemented:
        return result
    if op.is_view:  # Any view at all is the same window on the physical tensor.
        return level.view(op, args, level.whole)
    if op.dynamic:
        raise RuntimeError(
            f"vmap: {op.name}: expected an op whose result has one shape for all examples; control "
            "flow and shapes can't depend on a batched tensor's values"
        )
    if op.definition is None or op.mutates:
        raise NotImplementedError(f"vmap: {op.name}: expected an op with a definition to batch")
    return _with_own_derivative(level, op, args) if op.derivative else _definition(level, op, args)


def _definition(level: Level, op: Op, args: Args) -> Any:
    if isinstance(args[0], Tensor) and not level.has(args[0]):
        args = (level.batched(level.physical(args[0])), *args[1:])
    return op.apply_definition(level.ready_for_definition(op, args))


def _with_own_derivative(level: Level, op: Op, args: Args) -> Any:
    """The definition gives the value. Its derivative may not be the op's, as for `padding_idx`."""
    needed = [
        at
        for at in (differentiable_parameters(op) if is_grad_enabled() else ())
        if any(_requires_grad_beneath(level, value) for value in leaves_of(args[at]))
    ]
    levels = tangents.levels_among(args) if forward_mode_is_on() else []
    if not (needed or levels):
        return _definition(level, op, args)
    with no_grad(), tangents.without_tangents() if levels else nullcontext():
        result = _definition(level, op, args)
        result = map_tree(lambda item: level.batched(level.physical(item).detach()), result)
    if needed:
        result = _record(level, op, args, result, needed)
    tangents.push_through_op(levels, op, args, result)
    return result


def _requires_grad_beneath(level: Level, value: Any) -> bool:
    return requires_grad_anywhere(level.physical(value) if level.has(value) else value)


_SAVED = object()


def _record(level: Level, op: Op, args: Args, result: Any, needed: list[int]) -> Any:
    facts = facts_for(op, args, result, needed)
    saved = tuple(fact for fact in leaves_of(facts) if isinstance(fact, Tensor))
    outline = map_tree(lambda fact: _SAVED if isinstance(fact, Tensor) else fact, facts)
    counts = [len(args[at]) if isinstance(args[at], tuple) else None for at in needed]
    single = isinstance(result, Tensor)

    def backward(grads: Args, needs: Any, restore: Any) -> list[Any]:
        supply = iter(restore())
        facts = map_tree(lambda fact: next(supply) if fact is _SAVED else fact, outline)
        found = pull_back(op, facts, grads[0] if single else grads, needed)
        flat: list[Any] = []
        for at, count in zip(needed, counts, strict=True):
            flat += [found.get(at)] if count is None else found.get(at) or [None] * count
        return flat

    inputs, outputs = leaves_of([args[at] for at in needed]), leaves_of(result)
    name = formula_name(op)
    return with_leaves(
        result, record_beneath(level, name, backward, tuple(inputs), tuple(outputs), saved=saved)
    )


def _reduction(level: Level, op: Op, args: Args) -> Any:
    count, at = args[0].ndim, op.dim_index
    if at >= 0 and not count:
        results = op.apply(tuple(a.unsqueeze(0) if isinstance(a, Tensor) else a for a in args))
        return map_tree(lambda result: result.view(()), results)
    if at < 0 or (args[at] is None and isinstance(op, Linewise)):
        return NotImplemented
    dim = args[at]
    if dim == () and not op.derivative and op.definition is not None:
        return NotImplemented  # the family knows whether () means every dimension or none
    whole = list(level.whole(args))
    if dim is None and op.takes_one_dim:
        whole[0], whole[at] = whole[0].flatten(1), 1
        keepdim = op.keepdim_index >= 0 and args[op.keepdim_index]
        return level.batched(op.apply(tuple(whole)).view(level.size, *[1] * count * keepdim))
    whole[at] = shifted(tuple(range(count)) if dim in (None, ()) else dim, count, op.name)
    return level.batched(op.apply(tuple(whole)))


def _in_place(level: Level, op: Op, args: Args) -> Any:
    target = args[0]
    if op.functional.is_view:
        return level.reshape_in_place(op, args)
    whole = level.begin_write(target, op.name)
    if is_grad_enabled():  # a derivative on the physical side may need the old values
        args = tuple(arg.clone() if level.has(arg) else arg for arg in args)
    result = op.functional.apply(args)
    if result.shape != target.shape or not can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{op.name}: expected a result that fits {target.dtype} of {tuple(target.shape)}, "
            f"got {result.dtype} of {tuple(result.shape)}"
        )
    whole.copy_(level.aligned(result, target.ndim))
    return target
