"""Graph nodes, and the values that they take and give.

Note [Values are windows]
A Value is a tensor whose geometry is known: a window on a Buffer, which stands for a storage. Views
are Values on one Buffer, and an op that writes changes what every Value on it reads from then on.
So a graph keeps its nodes in program order, and passes reason about buffers, not about views.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype
from c10.ir.guards import Guard
from c10.ir.linked import Linked
from c10.op.binding import map_tensors
from c10.op.registry import find_backend


class Buffer:
    """Memory that values share. Offsets count from the first element of `root`, its first value."""

    __slots__ = ("constant", "device", "is_captured", "root")
    root: Value

    def __init__(self, device: Any, constant: Tensor | None = None) -> None:
        self.device = device
        self.constant = constant  # None, or the tensor that `root` is in every run
        self.is_captured = False  # an input that is the same tensor in most runs, as a weight is


class Value:
    """A window on a buffer. Strides count elements, and the offset bytes."""

    __slots__ = ("buffer", "dtype", "offset", "requires_grad", "shape", "strides", "version_index")

    def __init__(
        self,
        buffer: Buffer,
        dtype: dtype,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int = 0,
        version_index: int = 0,
    ) -> None:
        self.buffer, self.dtype, self.shape, self.strides = buffer, dtype, shape, strides
        self.offset = offset
        self.version_index = version_index  # which of the storage's version counters a write bumps
        self.requires_grad = False

    @classmethod
    def root(
        cls,
        device: Any,
        dtype: dtype,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        constant: Tensor | None = None,
    ) -> Value:
        """The first value of a new buffer."""
        buffer = Buffer(device, constant)
        buffer.root = cls(buffer, dtype, shape, strides)
        return buffer.root

    @property
    def window(self) -> tuple[Any, ...]:
        return self.dtype, self.shape, self.strides, self.offset

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def span(self) -> tuple[int, int]:
        """The range of byte offsets that the elements lie in."""
        if 0 in self.shape:
            return 0, 0
        low = high = 0
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        itemsize = self.dtype.itemsize
        return self.offset + low * itemsize, self.offset + (high + 1) * itemsize

    def on(self, buffer: Buffer) -> Value:
        """The same window on another buffer."""
        if self is self.buffer.root and self.window == buffer.root.window:
            return buffer.root
        return Value(buffer, self.dtype, self.shape, self.strides, self.offset, self.version_index)


class Number:
    """A Python number that is an input of the graph, given afresh to each run."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index


class Node(Linked):
    """A call of `op` on `args`, which hold Values in place of tensors.

    `operands` are the nodes that it depends on. `Graph.roots` sets them from the values.
    """

    __slots__ = (
        "args", "compute", "fresh", "grad", "guard", "inputs", "op", "outputs", "parts", "written",
    )  # fmt: skip

    def __init__(
        self,
        op: Any,
        operands: Iterable[Node] = (),
        *,
        args: tuple[Any, ...] = (),
        outputs: Sequence[Value] = (),
        fresh: Sequence[Value] = (),
        written: Sequence[Value] = (),
    ) -> None:
        self.op, self.operands, self.args = op, list(operands), args
        self.inputs: Sequence[Value] = values_in(args) if args else ()
        self.outputs = outputs  # one for each tensor in the result
        self.fresh = fresh  # the outputs whose buffers it makes
        self.written = written  # the inputs that it changes
        self.grad = False  # whether grad mode was on
        self.compute: Any = None  # of a pointwise op, the dtypes to compute in and of the result
        self.guard: Guard | None = None
        self.parts: Sequence[Node] = ()  # its inlined definition, or the nodes that it fuses

    @property
    def name(self) -> str:
        return self.op if isinstance(self.op, str) else self.op.name

    @property
    def is_random(self) -> bool:
        return getattr(self.op, "random", False)

    @property
    def may_raise(self) -> bool:
        """Whether data can make it raise."""
        return hasattr(self.op, "may_raise") and self.op.may_raise(self.args)

    @property
    def is_built_in(self) -> bool:
        """Whether its op is c10's own. A custom op's kernel may depend on outside state."""
        return getattr(self.op, "is_built_in", False)

    @property
    def role(self) -> Any:
        """Its op's role, or None if a kernel that is registered for its device must be called."""
        role, targets = getattr(self.op, "role", None), self.written or self.fresh
        if role is None or not targets:
            return None
        type_id = find_backend(targets[0].buffer.device).type_id
        return role if self.op.is_replaceable(type_id) else None

    @property
    def is_pure(self) -> bool:
        """Whether it does nothing but compute its outputs from its inputs."""
        return not (self.written or self.guard or self.is_random)

    def with_values(self, change: Callable[[Value], Value]) -> Node:
        """A copy that takes `change(value)` for each input."""
        written = [change(value) for value in self.written]
        args = map_tensors(self.args, change, Value)
        node = Node(self.op, args=args, outputs=self.outputs, fresh=self.fresh, written=written)
        node.grad, node.compute, node.guard = self.grad, self.compute, self.guard
        return node

    def __repr__(self) -> str:
        return f"<node {self.name}>"


def values_in(args: tuple[Any, ...]) -> list[Value]:
    """The values among an op's arguments, those in its sequences included."""
    found = []
    for arg in args:
        if type(arg) is Value:
            found.append(arg)
        elif type(arg) is tuple or type(arg) is list:
            found += [item for item in arg if type(item) is Value]
    return found


def written_by(op: Any, args: tuple[Any, ...]) -> list[Value]:
    """The values that an op changes."""
    return values_in(tuple([args[op.signature.names.index(name)] for name in op.mutates]))
