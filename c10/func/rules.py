"""How each family of ops runs on a whole batch at once. An op with no rule runs its definition.

A rule is `rule(level, op, args)`. It returns what the op would for one example, as batched tensors.
The pointwise rule is compiled, in `batched`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled
from c10.func.batched import Level, shifted
from c10.func.tree import map_tree
from c10.op.dispatch import Op
from c10.op.formats import contiguous_format
from c10.op.reduction import Linewise, Reduction
from c10.op.shapes import broadcast_shapes
from c10.op.table import ops

Args = tuple[Any, ...]
Rule = Callable[[Level, Op, Args], Any]

_rules: dict[str, Rule] = {}


def _serves(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@functools.cache
def rule_for(op: Op) -> Rule:
    """The rule that batches an op."""
    if op.functional is not None:
        return _in_place
    if op.name in _rules:
        return _rules[op.name]
    if isinstance(op, Reduction):
        return _reduction
    if op.dynamic:
        return _refuse
    if getattr(op, "over_matrices", False):
        return _leading
    return _strided_view if op.is_view else _definition


def _refuse(level: Level, op: Op, args: Args) -> Any:
    raise RuntimeError(
        f"vmap: {op.name}: expected an op whose result has one shape for all examples; control "
        "flow and shapes can't depend on a batched tensor's values"
    )


def _definition(level: Level, op: Op, args: Args) -> Any:
    if op.definition is None or op.mutates:
        raise NotImplementedError(f"vmap: {op.name}: expected an op with a definition to batch")
    # A definition may make a buffer like its first argument, and write batched values to it.
    if isinstance(args[0], Tensor) and not level.has(args[0]):
        args = (level.batched(level.physical(args[0])), *args[1:])
    return op.apply_definition(args)


@_serves("tril triu constant_pad_nd detach variable_data view_dtype check_range")
def _leading(level: Level, op: Op, args: Args) -> Any:
    """For ops that treat leading dimensions as a batch already."""
    return level.batched(op.apply(level.whole(args)))


@_serves("cat stack flip gather scatter scatter_add scatter_reduce_forward")
def _along_dimensions(level: Level, op: Op, args: Args) -> Any:
    tensors = args[0] if isinstance(args[0], tuple) else [a for a in args if isinstance(a, Tensor)]
    count = tensors[0].ndim
    if op is not ops.stack and (not count or any(tensor.ndim != count for tensor in tensors)):
        return _definition(level, op, args)
    return level.batched(op.apply(level.past_the_batch(op, args, count + (op is ops.stack))))


def _reduction(level: Level, op: Op, args: Args) -> Any:
    count, at = args[0].ndim, op.dim_index
    if at >= 0 and not count:
        results = op.apply(tuple(a.unsqueeze(0) if isinstance(a, Tensor) else a for a in args))
        return map_tree(lambda result: result.view(()), results)
    if at < 0 or (args[at] is None and isinstance(op, Linewise)):
        return _definition(level, op, args)
    dim = args[at]
    whole = list(level.whole(args))
    if dim is None and op.signature.annotations[at].startswith("int"):
        whole[0], whole[at] = whole[0].flatten(1), 1
        keepdim = op.keepdim_index >= 0 and args[op.keepdim_index]
        return level.batched(op.apply(tuple(whole)).view(level.size, *[1] * count * keepdim))
    if dim is None or (dim == () and op not in (ops.any, ops.all)):
        dim = tuple(range(count))
    whole[at] = shifted(dim, count, op.name)
    return level.batched(op.apply(tuple(whole)))


# Views


def _strided_view(level: Level, op: Op, args: Args) -> Any:
    """Any view at all, as the same window on the physical tensor."""
    return level.view(op, args, lambda views: level.whole(views))


@_serves("view squeeze unsqueeze")
def _same_order(level: Level, op: Op, args: Args) -> Any:
    return level.view(op, args, lambda view: level.physical(args[0]).view(level.size, *view.shape))


@_serves("expand")
def _expand(level: Level, op: Op, args: Args) -> Any:
    return level.view(
        op, args, lambda view: level.aligned(args[0], view.ndim).expand(level.size, *view.shape)
    )


@_serves("transpose select narrow split_with_sizes unbind diagonal unfold permute t slice")
def _view_along_dimensions(level: Level, op: Op, args: Args) -> Any:
    def physical_views(views: Any) -> Any:
        count = args[0].ndim
        if op is ops.slice:
            key = args[1] if isinstance(args[1], tuple) else (args[1],)
            return level.physical(args[0])[(slice(None), *key)]
        if op is ops.t:
            return level.physical(args[0]).transpose(min(count, 1), -1)
        if not count:
            return level.whole(views)
        whole = level.past_the_batch(op, args, count)
        return whole[0].permute(0, *whole[1]) if op is ops.permute else op.apply(whole)

    return level.view(op, args, physical_views)


# Copies and writes


@_serves("clone to_copy empty_like full_like")
def _like(level: Level, op: Op, args: Args) -> Any:
    # The batch goes outermost, so that the examples have the strides that they would alone.
    return level.batched(op.apply((level.physical(args[0]), *args[1:-1], contiguous_format)))


@_serves("new_empty new_full")
def _new(level: Level, op: Op, args: Args) -> Any:
    return level.batched(op.apply((level.physical(args[0]), (level.size, *args[1]), *args[2:])))


@_serves("copy_")
def _copy(level: Level, op: Op, args: Args) -> Any:
    target, source = args[:2]
    if isinstance(source, Tensor):
        source = source.expand(target.shape) if source.ndim > target.ndim else source
    level.begin_write(target, op.name).copy_(level.aligned(source, target.ndim))
    return target


def _in_place(level: Level, op: Op, args: Args) -> Any:
    target = args[0]
    if op.functional.is_view:
        return level.reshape_in_place(op, args)
    whole = level.begin_write(target, op.name)
    if is_grad_enabled():  # a derivative on the physical side may need the old values
        args = tuple(arg.clone() if level.has(arg) else arg for arg in args)
    result = op.functional.apply(args)
    if result.shape != target.shape or not (
        target.is_floating_point() or not result.is_floating_point()
    ):
        raise RuntimeError(
            f"{op.name}: expected a result that fits {target.dtype} of {tuple(target.shape)}, "
            f"got {result.dtype} of {tuple(result.shape)}"
        )
    whole.copy_(level.aligned(result, target.ndim))
    return target


# Products


@_serves("matmul bmm mm mv dot")
def _product(level: Level, op: Op, args: Args) -> Any:
    a, b = args
    wanted = {"bmm": (3, 3), "mm": (2, 2), "mv": (2, 1), "dot": (1, 1)}.get(op.name)
    if not (a.ndim and b.ndim) or wanted not in (None, (a.ndim, b.ndim)):
        raise RuntimeError(f"{op.name}: expected factors that fit, got {a.shape} and {b.shape}")
    if not level.has(b) and b.ndim <= 2:
        return level.batched(level.physical(a) @ b)
    if not level.has(a) and a.ndim <= 2 and b.ndim == 1:
        return level.batched(level.physical(b) @ a.t())
    rows = a.unsqueeze(0) if a.ndim == 1 else a
    columns = b.unsqueeze(1) if b.ndim == 1 else b
    count = max(rows.ndim, columns.ndim)
    left, right = level.aligned(rows, count), level.aligned(columns, count)
    # An outer product, as in the gradient of a layer for one example, needs no sum.
    product = left * right if rows.shape[-1] == columns.shape[-2] == 1 else left @ right
    product = product.squeeze(-2) if a.ndim == 1 else product
    return level.batched(product.squeeze(-1) if b.ndim == 1 else product)


@_serves("linear")
def _linear(level: Level, op: Op, args: Args) -> Any:
    input, weight, bias = args
    if not (level.has(weight) or level.has(bias)):
        return level.batched(op(level.physical(input), weight, bias))
    product = input @ weight.t()
    return product if bias is None else product + bias


# Indexing


class _Indexing:
    """Advanced indexing with the batch and the indexed dimensions moved to the front."""

    def __init__(self, level: Level, input: Tensor, given: Args) -> None:
        indices: list[Tensor | None] = []
        for index in given:
            is_mask = index is not None and index.dtype.name == "bool"
            indices += index.nonzero().unbind(1) if is_mask else [index]
        tensors = {dim: index for dim, index in enumerate(indices) if index is not None}
        self.front = tuple(range(1, len(tensors) + 1))
        self.indexed = tuple(dim + 1 for dim in tensors)
        self.whole = level.physical(input).movedim(self.indexed, self.front)
        shape = broadcast_shapes(*[index.shape for index in tensors.values()])
        examples = ops.arange(level.size, device=input.device).view(-1, *[1] * len(shape))
        self.indices = (examples, *[level.aligned(index, len(shape)) for index in tensors.values()])
        # The dimensions that the indices make stay in place if the indexed ones are adjacent.
        start = min(tensors) if max(tensors) - min(tensors) < len(tensors) else 0
        self.made = tuple(range(1, len(shape) + 1))
        self.placed = tuple(dim + start for dim in self.made)
        self.result_ndim = len(shape) + input.ndim - len(tensors)


@_serves("index")
def _index(level: Level, op: Op, args: Args) -> Any:
    plan = _Indexing(level, *args)
    return level.batched(op(plan.whole, plan.indices).movedim(plan.made, plan.placed))


@_serves("index_put")
def _index_put(level: Level, op: Op, args: Args) -> Any:
    input, indices, values, accumulate = args
    mask = indices[0]
    if len(indices) == 1 and level.has(mask) and mask.dtype.name == "bool" and not values.ndim:
        mask = mask.view(*mask.shape, *[1] * (input.ndim - mask.ndim))
        return ops.where(mask, input + values if accumulate else values, input)
    plan = _Indexing(level, input, indices)
    while values.ndim > plan.result_ndim and values.shape[0] == 1:
        values = values.squeeze(0)
    values = level.aligned(level.batched(level.physical(values)), plan.result_ndim)
    result = op(plan.whole, plan.indices, values.movedim(plan.placed, plan.made), accumulate)
    return level.batched(result.movedim(plan.front, plan.indexed))
