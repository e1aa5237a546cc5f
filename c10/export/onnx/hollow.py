"""Trace a function without its arithmetic, on tensors whose memory is never allocated.

They are not meta tensors, because models and definitions take other branches for those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.export.capturing import Capture, record, tensors_in
from c10.export.onnx.program import Unsupported
from c10.guts.tree import map_tree
from c10.jit.draws import Rehearsal
from c10.jit.facts import facts_of
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.modes import DispatchMode
from c10.op.roles import Empty, Fill
from c10.op.tensor.resize import window


class TooLarge(BaseException):
    """A probe would need too much memory. The function must not catch this."""


def hollow(shape: Any, dtype: Any, device: Any, strides: Any = None) -> Tensor:
    strides = ops.empty(shape, device="meta").stride() if strides is None else strides
    extent = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if size)
    return window(
        ops.empty(extent, dtype=dtype, device=device, defer=True), dtype, shape, strides, 0
    )


def deciding(op: Op, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments whose values decide the sizes, or the Python value, that an op gives."""
    return args[1:] if op is ops.index_by_mask else args


class _ShapesOnly(DispatchMode):
    """Gives a hollow result for each op on hollow tensors.

    The other ops run, because a model may keep what they give, as in a table of positions. Their
    results may have `most` elements. If that is 0, they too are hollow.
    """

    def __init__(self, inputs: list[Tensor], most: int) -> None:
        self.most = most
        self.hollow = {facts_of(tensor)[1]: tensor for tensor in inputs}  # by storage

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.is_view or op.changes_geometry:
            return op.apply(args)
        tensors = tensors_in(args)
        sources = [tensor for tensor in tensors if facts_of(tensor)[1] in self.hollow]
        if op.dynamic:
            if any(facts_of(t)[1] in self.hollow for t in tensors_in(deciding(op, args))):
                raise Unsupported(f"what it does depends on its inputs' values, through {op.name}")
            if not sources:
                return op.apply(args)
            mask, rest = args[1], args[0].shape[args[1].ndim :]
            found = hollow((mask.sum().item(), *rest), args[0].dtype, args[0].device)
            return self.hollow.setdefault(facts_of(found)[1], found)
        if not op.is_built_in:
            raise Unsupported(f"{op.name}: it is a custom op")
        originals: dict[int, tuple[Tensor, Tensor]] = {}

        def stand_in(tensor: Tensor) -> Tensor:
            strides = tuple(map(abs, tensor.stride()))
            made = ops.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device="meta")
            originals[id(made)] = tensor, made
            return made

        given, names = list(map_tensors(args, stand_in)), op.signature.names
        device = max((t.device for t in tensors), key=lambda d: d.type != "cpu", default=None)
        if "device" in names:
            device, given[names.index("device")] = args[names.index("device")] or device, "meta"
        if self.most and (not sources or isinstance(op.role, (Empty, Fill))):
            if any(tensor.numel() > self.most for tensor in _results_or_none(op, given)):
                raise TooLarge
            return op.apply(args)

        def result(made: Any) -> Any:
            if not isinstance(made, Tensor):
                return made
            if id(made) in originals:
                return originals[id(made)][0]
            return hollow(made.shape, made.dtype, device, made.stride())

        try:
            results = map_tree(result, op.apply(tuple(given)))
        except (
            NotImplementedError
        ) as error:  # It must not pass for a size that the function refuses.
            raise Unsupported(f"{op.name}: its definition reads data") from error
        written = [args[names.index(name)] for name in op.mutates]
        self.hollow.update((facts_of(t)[1], t) for t in tensors_in((results, written)))
        return results


def _results_or_none(op: Op, args: list[Any]) -> list[Tensor]:
    try:
        return tensors_in(op.apply(tuple(args)))
    except NotImplementedError:  # Its definition reads data.
        return []


def outline(function: Callable[..., Any], args: Any, kwargs: Any, most: int) -> Capture:
    """One call on hollow tensors."""
    with Rehearsal(), _ShapesOnly(tensors_in((args, kwargs)), most):
        return record(function, args, kwargs, "onnx.export", inlines=False)
