"""A function's derivative at a point, as a linear map. `c10.func` and `functional` build on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from c10._tensor import Tensor
from c10.autograd.batching.level import level_of, requires_grad_anywhere
from c10.autograd.batching.mapping import vmap
from c10.autograd.calls import set_apart
from c10.autograd.engine import run_backward
from c10.autograd.forward_rules import check_tangent
from c10.autograd.grad_mode import always_record, is_grad_enabled
from c10.autograd.reach import leads_beyond
from c10.autograd.tangents import (
    ForwardLevel,
    forget_closed_levels,
    make_dual,
    tangent_of,
    with_tangents_of,
    without_history,
)
from c10.guts.overriding import Overridable, no_handler
from c10.guts.tree import leaves_of, map_tree, with_leaves
from c10.op.table import ops

# The list `own` of the enclosing Linearization, while that runs its function.
_enclosing: ContextVar[list[Tensor] | None] = ContextVar("enclosing", default=None)
# A function mode gets the pass as one call, and so does not change the ops of its derivatives.
_run_backward = Overridable(run_backward)


def _sides(tensor: Tensor) -> Iterable[Tensor]:
    """A tensor, and its physical tensor beneath each level of vmap."""
    yield tensor
    while (level := level_of(tensor)) is not None:
        yield (tensor := level.physical(tensor))


def _without_own_history(tensor: Tensor) -> Tensor:
    level = level_of(tensor)
    alias = tensor.detach() if level is None else level.batched(level.physical(tensor))
    return with_tangents_of(tensor, alias)


def split_aux(result: Any, has_aux: bool, op: str) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"{op}: expected the function to return (output, aux) with has_aux")
    return result if has_aux else (result, None)


class Linearization:
    """A function's results, with the graph back to fresh variables that stand for its inputs.

    If it is `kept`, `pull_back` may be called in another grad mode, so the variables keep their
    inputs' history even under no_grad.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        primals: Any,
        op: str,
        *,
        has_aux: bool = False,
        kept: bool = False,
        own: Sequence[Tensor] = (),
    ) -> None:
        self.op, self.recording, self.kept = op, is_grad_enabled(), kept
        # The variables that have no history further back, with those of the transforms inside.
        self.own = [*own]
        token = _enclosing.set(self.own)
        try:
            with always_record():
                self.primals = map_tree(self._variable, primals)
                result = func(self.primals)
        finally:
            _enclosing.reset(token)
        if (outer := _enclosing.get()) is not None:
            outer += self.own
        self.output, self.aux = split_aux(result, has_aux, op)
        self.variables, self.outputs = leaves_of(self.primals), leaves_of(self.output)
        for output in self.outputs:
            if not (isinstance(output, Tensor) and output.dtype.is_differentiable):
                raise RuntimeError(f"{op}: expected floating tensors as outputs, got {output!r}")

    def _variable(self, primal: Any) -> Tensor:
        if not isinstance(primal, Tensor):
            raise RuntimeError(f"{self.op}: expected tensors to vary, got {type(primal).__name__}")
        if primal.requires_grad and (self.recording or self.kept):
            return primal.view_as(primal)
        self.own.append(_without_own_history(primal).requires_grad_())
        return self.own[-1]

    def _is_observed(self, values: Iterable[Any]) -> bool:
        """Whether some derivative outside this one may have to pass through the tensors."""
        sides = [side for value in values if isinstance(value, Tensor) for side in _sides(value)]
        return leads_beyond(sides, self.own)

    @cached_property
    def _outputs_are_observed(self) -> bool:
        return self._is_observed(self.outputs)

    def released(self, tree: Any) -> Any:
        """Results for the caller, who is not to see a graph that only this transform needed."""
        if self.recording and self._is_observed(leaves_of(tree)):
            return tree
        return map_tree(lambda x: without_history(x) if isinstance(x, Tensor) else x, tree)

    def pull_back(self, cotangents: Sequence[Tensor], retain_graph: bool = True) -> list[Tensor]:
        """The gradient of each variable, given that of each output."""
        pairs = [p for p in zip(self.outputs, cotangents, strict=True) if p[0].requires_grad]
        create_graph = is_grad_enabled() and (
            self._outputs_are_observed or any(map(requires_grad_anywhere, cotangents))
        )
        found: Any = [None] * len(self.variables)
        if pairs and self.variables:
            outputs, grads = zip(*pairs, strict=True)
            retain_graph |= create_graph
            call = outputs, grads, self.variables, retain_graph, create_graph, False
            found = no_handler(_run_backward, (), call)
        return [
            ops.zeros_like(variable) if grad is None else grad
            for variable, grad in zip(self.variables, found, strict=True)
        ]

    def vjp(self, cotangents: Any, retain_graph: bool = True) -> Any:
        """`pull_back` from the structure of the output to that of the primals."""
        given = leaves_of(cotangents)
        if [getattr(c, "shape", None) for c in given] != [out.shape for out in self.outputs]:
            raise RuntimeError(f"{self.op}: expected a cotangent of the same shape for each output")
        return with_leaves(self.primals, self.pull_back(given, retain_graph))

    def gradient(self) -> Any:
        """The gradient of an output of one element."""
        (output,) = self.outputs
        if output.is_complex():
            raise RuntimeError(f"grad: expected a real output, got one of {output.dtype}")
        seed = ops.ones(output.shape, dtype=output.dtype, device=output.device)
        return with_leaves(self.primals, self.pull_back([seed]))

    def jacobian(self, chunk_size: int | None = None) -> Any:
        """The primals' structure inside the output's. Each row is a backward pass."""
        blocks = matrix_of(self.pull_back, self.outputs, chunk_size)
        return with_leaves(self.output, [with_leaves(self.primals, row) for row in blocks])


def matrix_of(
    linear_map: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    like: Sequence[Tensor],
    chunk_size: int | None = None,
    randomness: str = "error",
) -> list[list[Tensor]]:
    """The map's results on each unit vector. Block `[i][j]` has `like[i].shape + result[j].shape`.

    With a `chunk_size` of 1 it runs once for each vector, with no vmap.
    """
    if not like:
        return []
    counts = [tensor.numel() for tensor in like]
    basis = ops.eye(sum(counts), dtype=like[0].dtype, device=like[0].device)
    vectors = [
        columns.reshape(len(basis), *tensor.shape)
        for columns, tensor in zip(basis.split(counts, 1), like, strict=True)
    ]
    if chunk_size == 1 and len(basis):
        passes = [linear_map(vector) for vector in zip(*vectors, strict=True)]
        results = [ops.stack(parts) for parts in zip(*passes, strict=True)]
    else:
        results = vmap(linear_map, randomness=randomness, chunk_size=chunk_size)(vectors)
    blocks = [result.split(counts) if len(counts) > 1 else (result,) for result in results]
    return [
        [block[i].reshape(tensor.shape + block[i].shape[1:]) for block in blocks]
        for i, tensor in enumerate(like)
    ]


def checked_tangents(primals: Any, tangents: Any, op: str) -> list[Tensor]:
    """A tangent for each primal, in order."""
    wanted, given = leaves_of(primals), leaves_of(tangents)
    shapes, got = ([getattr(t, "shape", t) for t in tensors] for tensors in (wanted, given))
    if not all(isinstance(value, Tensor) for value in wanted + given) or shapes != got:
        raise RuntimeError(f"{op}: expected tangents of shapes {shapes}, got {got}")
    given = [t.to(primal.dtype) for primal, t in zip(wanted, given, strict=True)]
    for primal, tangent in zip(wanted, given, strict=True):
        check_tangent(primal, tangent, op)
    return given


def run_with_tangents(
    func: Callable[[Any], Any],
    primals: Any,
    tangents: Any,
    op: str,
    *,
    has_aux: bool = False,
    strict: bool = False,
    records: bool = False,
) -> tuple[Any, Any, Any]:
    """The output of `func(primals)` in a new level of forward mode, its tangents, and its aux."""
    given = tuple(checked_tangents(primals, tangents, op))
    pairs = zip(leaves_of(primals), given, strict=True)

    def tangent(output: Any) -> Tensor:
        if not isinstance(output, Tensor):
            raise RuntimeError(f"{op}: expected tensors as outputs, got {type(output).__name__}")
        found = tangent_of(output, level)
        if found is None and strict:
            raise RuntimeError(f"{op}: expected each output to depend on the inputs (strict)")
        return ops.zeros_like(output) if found is None else found

    with ForwardLevel(records) as level:
        duals = with_leaves(primals, [make_dual(*pair, level) for pair in pairs])
        output, aux = split_aux(func(duals), has_aux, op)
        # The tangent of `x + 1` is that of `x`, and the caller may write to either.
        found = with_leaves(output, set_apart(tuple(map(tangent, leaves_of(output))), given, ()))
    for result in leaves_of((output, aux)):
        if isinstance(result, Tensor):
            forget_closed_levels(result)
    return output, found, aux
