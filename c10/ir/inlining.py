"""Inline ops' definitions down to the ops that a lowering keeps.

The definitions run on a *sketch* device, whose tensors have no data and whose kernels only write
down that they were called. So they take the path through the dispatcher that they take eagerly.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from c10._tensor import Tensor
from c10.backend import Backend
from c10.guts.dtype import dtype, dtypes
from c10.ir.node import Buffer, Node, Number, Value, values_in
from c10.ir.plan import tensors_of
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.roles import Fill
from c10.op.structured import Structured
from c10.op.tensor.resize import window

_BOOL, _BYTE, _FLOAT32, _FLOAT64 = (dtypes[n] for n in ("bool", "uint8", "float32", "float64"))


class NotInlined(Exception):
    """A definition can't be written down, or not without the values of these Numbers."""

    def __init__(self, numbers: Sequence[int] = ()) -> None:
        self.numbers = numbers


class _Memory:
    """A sketch's storage: the buffer that it stands for, and where that buffer's root lies."""

    def __init__(self, buffer: Buffer, origin: int, born: int) -> None:
        self.buffer, self.origin, self.values = buffer, origin, list[Value]()
        self.born = born  # the number of calls before it was made, or -1 for a buffer of the graph


class Sketch(Backend):
    """The device on which the definitions are run for one Lowering."""

    takes_numbers = True

    def __init__(self, lowering: Any) -> None:
        model = lowering.backend
        super().__init__(
            f"{model.name}{model.device.index or ''}_sketch", dtypes=(_BYTE, *model.dtypes)
        )
        self.model, self.keeps, self.definitions = model, lowering.keeps, lowering.definitions
        self.declines = lowering.declines
        self.lock = threading.RLock()
        self.inliner: Any = None

    @contextmanager
    def recording(self) -> Iterator[Inliner]:
        with self.lock:
            outer, self.inliner = self.inliner, Inliner(self)
            try:
                yield self.inliner
            finally:
                self.inliner = outer

    def allocate(self, nbytes: int) -> _Memory:
        root = Value.root(self.model.device, _BYTE, (nbytes,), (1,))
        return _Memory(root.buffer, 0, len(self.inliner.calls))

    def copy_in(self, buffer: _Memory, start: int, data: bytes) -> NoReturn:
        raise NotInlined

    def copy_out(self, buffer: _Memory, start: int, nbytes: int) -> NoReturn:
        raise NotInlined(self.inliner.numbers_behind(buffer.buffer))

    def fallback(self, op: Op) -> Any:
        if op in self.definitions:
            return lambda *args: self.inliner.run_structured(op, args)
        if self.keeps(op) and not op.random:
            return self.as_kernel(op, partial(self._write_down, op))
        return _refuse if op.is_primitive else None

    def _write_down(self, op: Op, *args: Any) -> Any:
        args = map_tensors(args, self.inliner.value)
        return NotImplemented if self.declines(op, args) else self.inliner.write_down(op, args)


def _refuse(*args: Any) -> NoReturn:
    raise NotInlined


class Inliner:
    """Collects `calls`: nodes whose arguments are what a kernel of their op is given."""

    def __init__(self, sketch: Sketch) -> None:
        self.sketch, self.calls = sketch, list[Node]()
        self.storages: dict[Buffer, tuple[Tensor, int]] = {}

    # Between values and sketches

    def tensor(self, value: Value) -> Tensor:
        if value.buffer not in self.storages:
            low, high = value.buffer.root.span()
            low -= low % 16  # keeps the root aligned
            storage = ops.empty(high - low, dtype=_BYTE, device=self.sketch.device)
            memory = self.sketch.buffer(storage)
            memory.buffer, memory.origin, memory.born = value.buffer, -low, -1
            self.storages[value.buffer] = storage, -low
        storage, origin = self.storages[value.buffer]
        offset, rest = divmod(origin + value.offset, value.dtype.itemsize)
        if rest:
            raise NotInlined
        return window(storage, value.dtype, value.shape, value.strides, max(offset, 0))

    def value(self, tensor: Tensor) -> Value:
        memory, offset = self.sketch.buffer(tensor), tensor.storage_offset() * tensor.element_size()
        value = Value(
            memory.buffer,
            tensor.dtype,
            tuple(tensor.shape),
            tensor.stride(),
            offset - memory.origin,
        )
        memory.values.append(value)
        return value

    def number(self, number: Any, kind: dtype | None = None) -> Tensor:
        """A 0-d sketch that holds a number or a Number, by default in the widest float."""
        kind = kind or (_FLOAT64 if self.sketch.supports(_FLOAT64) else _FLOAT32)
        tensor = ops.empty((), dtype=kind, device=self.sketch.device)
        self.write_down(ops.copy_, (self.value(tensor), number))
        return tensor

    def sketched(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return map_tensors(map_tensors(args, self.tensor, Value), self.number, Number)

    def write_down(self, op: Op, args: tuple[Any, ...]) -> None:
        self.calls.append(Node(op, args=args, written=values_in(args[:1])))

    def numbers_behind(self, buffer: Buffer) -> list[int]:
        """The Numbers that a buffer is computed from, or none if it depends on data too."""
        wanted, made, numbers = {buffer}, set(), []
        for call in reversed(self.calls):
            if wanted & (written := {value.buffer for value in call.written}):
                wanted |= {value.buffer for value in call.inputs}
                made |= written
                numbers += [arg.index for arg in call.args if type(arg) is Number]
        return numbers if wanted <= made and not wanted & self.storages.keys() else []

    # Entry points

    def add_node(self, node: Node) -> bool:
        """Add a node of a graph; or if it can't be inlined, nothing."""
        op, start = node.op, len(self.calls)
        # The dispatcher rewrites such a call over the parts.
        is_complex = any(value.dtype.is_complex for value in (*node.inputs, *node.fresh))
        try:
            if isinstance(op.functional or op, Pointwise) and not is_complex:
                target = (node.written or node.fresh)[0]
                self.add_pointwise(op.functional or op, target, node.args, *node.compute)
            elif op is ops.draw and not any(type(arg) is Number for arg in node.args):
                given = dict(zip(op.signature.names, node.args, strict=True))
                self.add_kernel_call(op, (*node.fresh, *map(given.get, op.kernel_parameters[1:])))
            elif isinstance(op.role, Fill) and not node.fresh[0].dtype.is_complex:
                self.write_down(ops.copy_, (*node.fresh, op.role.source(op, node.args)))
            else:
                results = [value if value in node.fresh else None for value in node.outputs]
                self.add_call(op, node.args, results)
        except (NotInlined, RuntimeError, TypeError):  # Running the node raises any real error.
            del self.calls[start:]
            return False
        return True

    def add_pointwise(
        self, op: Op, out: Value, operands: Sequence[Any], compute: dtype, result: dtype
    ) -> None:
        """As the family does, this computes 16-bit floats in float32, except to compare them."""
        is_kept, start = self.sketch.keeps(op), len(self.calls)
        if result is not _BOOL and compute.is_floating_point and compute.itemsize < 4:
            compute = _FLOAT32
        args = []
        for at, operand in enumerate(operands):
            kind = _BOOL if op.masks >> at & 1 else compute
            is_promoted = is_kept or (op.masks | op.promoting) >> at & 1
            if type(operand) is Value:
                args.append(self.tensor(operand).to(kind))
            elif type(operand) is Number and not (is_promoted or compute.is_floating_point):
                raise NotInlined([operand.index])  # As a float, it would make integers inexact.
            elif is_promoted or type(operand) is Number:
                args.append(self.number(operand, kind if is_promoted else None))
            else:
                args.append(operand)
        if is_kept:
            kind = _BOOL if result is _BOOL else compute
            dense = self.tensor(out)
            found = ops.empty_like(dense, dtype=kind)
            self.write_down(op, tuple([self.value(t.expand(out.shape)) for t in (found, *args)]))
        elif op.is_primitive:
            raise NotInlined
        else:
            found = _by_definition(op, args)
        self._deliver(self.tensor(out), found.to(result), start)

    def add_call(self, op: Op, args: tuple[Any, ...], results: Sequence[Value | None]) -> None:
        """An op on its own arguments, and where each tensor of its result goes."""
        start, given = len(self.calls), list(self.sketched(args))
        if "device" in op.signature.names:
            given[op.signature.names.index("device")] = self.sketch.device
        if type(op) is Op and op.mutates:  # Binding would ask for the values of its Numbers.
            found = _by_definition(op, given)
        else:
            found = op.apply(tuple(given))
        for value, tensor in zip(results, tensors_of(found), strict=False):
            if value is not None:
                self._deliver(self.tensor(value), tensor.reshape(value.shape), start)

    def add_kernel_call(self, op: Op, args: tuple[Any, ...]) -> None:
        """What the kernel of a structured op, or of `copy_`, is given."""
        if self.sketch.keeps(op) and not self.sketch.declines(op, args):
            self.write_down(op, args)
        elif isinstance(op, Structured) and not op.is_primitive:
            self.run_structured(op, self.sketched(args))
        else:
            raise NotInlined

    def run_structured(self, op: Op, args: tuple[Any, ...]) -> None:
        start, definition = len(self.calls), self.sketch.definitions.get(op, op.definition)
        found = definition(*(args if op.updates else args[1:]))
        for out, tensor in zip(tensors_of(args[0]), tensors_of(found), strict=True):
            self._deliver(out, tensor, start)

    def _deliver(self, out: Tensor, result: Tensor, start: int) -> None:
        """Copy `result` to `out`; or better, have the calls since `start` compute it there."""
        memory, home = self.sketch.buffer(result), self.sketch.buffer(out)
        source, target = self.value(result), self.value(out)
        calls = self.calls[max(memory.born, start) :]
        # An update in place is defined on a copy of its input, which can be the input itself.
        is_update = bool(calls) and calls[0].op is ops.copy_ and (
            calls[0].written[0].buffer is source.buffer
            and all(type(arg) is Value for arg in calls[0].args)
            and _layout(calls[0].args[0]) == _layout(source)
            and (calls[0].args[1].buffer, calls[0].args[1].offset) == (target.buffer, target.offset)
            and _layout(calls[0].args[1]) == _layout(target)
        )  # fmt: skip
        is_whole = source.span() == source.buffer.root.span() == (0, result.nbytes)
        if (
            memory.born < start
            or not (is_whole and source.offset == 0 and _layout(source) == _layout(target))
            or any(v.buffer is target.buffer for call in calls[is_update:] for v in call.inputs)
        ):
            out.copy_(result)
            return
        if is_update:
            self.calls.remove(calls[0])
        for value in memory.values:
            value.buffer, value.offset = target.buffer, value.offset + target.offset
        home.values += memory.values
        memory.buffer, memory.origin, memory.born = target.buffer, -target.offset, -1
        memory.values = home.values


def _by_definition(op: Op, args: Sequence[Any]) -> Any:
    count = op.signature.positional
    keywords = dict(zip(op.signature.names[count:], args[count:], strict=True))
    return op.definition(*args[:count], **keywords)


def _layout(value: Value) -> tuple[Any, ...]:
    steps = [step for size, step in zip(value.shape, value.strides, strict=True) if size > 1]
    return value.dtype, value.shape, steps
