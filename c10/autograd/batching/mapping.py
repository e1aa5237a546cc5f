"""vmap."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.autograd.batching.level import Randomness, open_level
from c10.autograd.batching.rules import run_op
from c10.guts.tree import leaves_of, map_tree, with_leaves
from c10.op.random import default_generator
from c10.op.table import ops


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Map a function over a dimension of its positional arguments, running each op once.

    `in_dims` gives that dimension, or None for a value that all examples share, for every argument
    or in the arguments' own structure; `out_dims` says where it goes in the results. Random draws
    are an "error", "different" for each example, or the "same". `chunk_size` bounds the examples
    that are in memory at once.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(
            f"vmap: expected randomness of error, different or same, got {randomness!r}"
        )
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: expected a positive chunk_size, got {chunk_size}")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        batches: list[Tensor] = []
        marked = map_tree(lambda arg, dim: _mark(arg, dim, batches), args, in_dims)
        sizes = {len(batch) for batch in batches}
        if len(sizes) != 1:
            raise ValueError(f"vmap: expected mapped dimensions of one size, got {sorted(sizes)}")

        def run(batches: list[Tensor]) -> Any:
            level = open_level(len(batches[0]), batches[0].device, randomness, run_op)
            try:
                supply = iter(batches)
                given = map_tree(
                    lambda a: level.batched(next(supply)) if a is _BATCH else a, marked
                )
                with Randomness(level):
                    results = func(*given, **kwargs)
                dims = out_dims
                if isinstance(results, Tensor) and isinstance(dims, tuple) and len(dims) == 1:
                    (dims,) = dims
                return map_tree(lambda result, dim: _Result(level, result, dim), results, dims)
            finally:
                level.close()

        if chunk_size is None or chunk_size >= len(batches[0]):
            return map_tree(_Result.placed, run(batches))
        pieces = zip(*[batch.split(chunk_size) for batch in batches], strict=True)
        start = default_generator.get_state() if randomness == "same" else None
        chunks = []
        for piece in pieces:
            if start is not None:
                default_generator.set_state(start)
            chunks.append(run(list(piece)))
        together = zip(*map(leaves_of, chunks), strict=True)
        return with_leaves(chunks[0], [first.placed(*rest) for first, *rest in together])

    return mapped


_BATCH = object()


def _mark(arg: Any, dim: int | None, batches: list[Tensor]) -> Any:
    if dim is None:
        return arg
    if not (isinstance(arg, Tensor) and isinstance(dim, int) and -arg.ndim <= dim < arg.ndim):
        what = f"shape {tuple(arg.shape)}" if isinstance(arg, Tensor) else type(arg).__name__
        raise ValueError(f"vmap: expected a tensor that has dimension {dim!r}, got {what}")
    batches.append(arg.movedim(dim, 0) if dim else arg)
    return _BATCH


class _Result:
    """One result for a chunk of the batch."""

    def __init__(self, level: Any, result: Any, dim: int | None) -> None:
        if dim is None and level.has(result):
            raise ValueError("vmap: expected a result that all examples share for out_dims=None")
        if dim is not None and not isinstance(result, Tensor):
            raise ValueError(
                f"vmap: expected the results to be tensors, got {type(result).__name__}"
            )
        self.value, self.dim = result if dim is None else level.physical(result), dim

    def placed(self, *later: _Result) -> Any:
        if self.dim is None:
            return self.value
        whole = ops.cat([chunk.value for chunk in (self, *later)]) if later else self.value
        return whole.movedim(0, self.dim) if self.dim else whole
