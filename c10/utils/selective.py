"""Selective checkpoints: the second run reuses the results of chosen ops, and computes the rest."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import c10
from c10 import Tensor
from c10.guts.tree import leaves_of, map_tree
from c10.op.dispatch import Op
from c10.op.tensor.storage import storage_key


class CheckpointPolicy(Enum):
    """What to do with an op's result. MUST and PREFER mean the same here."""

    MUST_SAVE = 0
    PREFER_SAVE = 1
    MUST_RECOMPUTE = 2
    PREFER_RECOMPUTE = 3


class SelectiveCheckpointContext(NamedTuple):
    """The first argument of a policy, which is asked only in the first run."""

    is_recompute: bool
    op_output: Any = None


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Tensor)]


def _versions(tree: Any) -> list[int]:
    return [tensor._version for tensor in _tensors(tree)]


def _form(op: Op, args: tuple[Any, ...]) -> Any:
    return op, [(tensor.shape, tensor.dtype) for tensor in _tensors(args)]


class _FirstRun(c10.DispatchMode):
    """Logs each op as its form, its result or None, and that result's versions."""

    def __init__(self, policy: Callable[..., Any]) -> None:
        self.policy = policy
        self.log: deque[tuple[Any, Any, list[int]]] = deque()

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.is_view or op.mutates:
            return op.apply(args)
        # To skip an op that draws would change every later draw. A custom op's kernel may draw.
        draws = c10.get_rng_state() if op.dynamic else None
        result = op.apply(args)
        choice = self.policy(SelectiveCheckpointContext(False, result), op, *args)
        kept = None
        if (
            choice in (True, CheckpointPolicy.MUST_SAVE, CheckpointPolicy.PREFER_SAVE)
            and not op.random
            and (draws is None or draws.equal(c10.get_rng_state()))
            and {*map(storage_key, _tensors(args))}.isdisjoint(map(storage_key, _tensors(result)))
        ):
            kept = map_tree(lambda x: x.detach() if isinstance(x, Tensor) else x, result)
        self.log.append((_form(op, args), kept, _versions(kept)))
        return result


class _SecondRun(c10.DispatchMode):
    """Uses up the log for as long as the ops are those of the first run."""

    def __init__(self, first: _FirstRun) -> None:
        self.log = first.log

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        if self.log and not (op.is_view or op.mutates):
            form, kept, versions = self.log.popleft()
            if form != _form(op, args):
                self.log.clear()
            elif kept is not None and versions == _versions(kept):
                return kept
        return op.apply(args)

    def __exit__(self, *exception: Any) -> None:
        self.log.clear()  # The run may have stopped early, and another would start from the top.
        super().__exit__(*exception)


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Any, allow_cache_entry_mutation: bool = False
) -> tuple[Any, Any]:
    """What `checkpoint` wants from its `context_fn`, in order to keep the results of some ops.

    Give a list of ops, or `policy(ctx, op, *args)`, which returns a CheckpointPolicy. A result that
    was written to is computed again, so `allow_cache_entry_mutation` has nothing to change.
    """
    if isinstance(policy_fn_or_list, list):
        chosen = [getattr(op, "op", op) for op in policy_fn_or_list]  # a CustomOpDef has an `op`
        if not all(isinstance(op, Op) for op in chosen):
            raise ValueError(f"checkpoint: expected a list of ops, got {policy_fn_or_list}")
        first = _FirstRun(lambda ctx, op, *args: op in chosen)
    elif callable(policy_fn_or_list):
        first = _FirstRun(policy_fn_or_list)
    else:
        raise TypeError(f"checkpoint: expected a policy or a list of ops, got {policy_fn_or_list}")
    return first, _SecondRun(first)
