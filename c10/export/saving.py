"""`c10.jit.save`: a traced function's recordings, as the contents of a file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from c10._tensor import Tensor
from c10.autograd import enable_grad
from c10.export import graph_file
from c10.export.capturing import record, tensors_in
from c10.export.errors import ExportError
from c10.export.formulas import FUNCTIONS
from c10.export.graph_file import Contents, Output, encoded
from c10.export.loading import Loaded
from c10.export.vocabulary import SAVED_OPS
from c10.interop.serialization import path_of, replacing
from c10.ir.node import Node, Number, Value
from c10.jit.draws import Rehearsal
from c10.jit.facts import facts_of
from c10.jit.numbers import NumberFormula, evaluate
from c10.jit.recorder import describe_slot
from c10.jit.replay import Recording, build
from c10.jit.snapshot import Variable
from c10.jit.spec import is_numpy_scalar
from c10.jit.traced import Traced
from c10.jit.traces import PythonCall, Trace, is_function, with_parts
from c10.jit.wrapping import is_module
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.random import Generator, default_generator
from c10.op.registry import device, find_backend
from c10.op.roles import Reinterpret
from c10.op.tensor.resize import window

_FUNCTION_NAMES = {function: name for name, function in FUNCTIONS.items()}


class _Stale(Exception):
    """The function would no longer replay a recording."""


def save(m: Any, f: Any) -> None:
    """Write a traced function or Module, with its tensors, to a path or a binary file.

    It keeps each recording that the function would replay now. A path is replaced atomically.
    """
    path = path_of(f, "write", "jit.save")
    contents = m.contents() if isinstance(m, Loaded) else _contents_of(m)
    if path is None:
        graph_file.write(contents, f)
        return
    with replacing(path) as draft, open(draft, "wb") as file:
        graph_file.write(contents, file)


def _contents_of(wrapper: Any) -> Contents:
    traced = type(wrapper).__call__ if is_module(wrapper) else wrapper
    if not isinstance(traced, Traced):
        raise TypeError(f"jit.save: expected what jit.trace returns, got {type(wrapper).__name__}")
    module = traced.function if is_module(traced.function) else None
    tables = _Tables(module)
    held = [r for group in list(traced.recordings.values()) for r in group if r.runner is not None]
    reason = traced.stats["reason"] or "it has not been called"
    for recording in sorted(held, key=lambda r: -r.last_used):
        try:
            tables.contents.recordings.append(_Writer(recording, tables).written())
        except _Stale as stale:
            reason = f"{stale} has changed since its last call"
    if not tables.contents.recordings:
        raise ExportError(
            f"jit.save: expected a function with a recording, got one with none, because {reason}; "
            "call it until its stats show a recording"
        )
    return tables.contents


class _Tables:
    """Gives each tensor, device and generator its position in the contents."""

    def __init__(self, module: Any) -> None:
        self.contents = Contents([], [], [], [], [], None if module is None else module.training)
        self.positions: dict[int, int] = {}  # by the address of the impl
        buffers = () if module is None else module.named_buffers()
        self.names = {id(tensor): name for name, tensor in buffers}
        for name, parameter in () if module is None else module.named_parameters():
            self.tensor(parameter, name=name, parameter=True)

    def tensor(self, tensor: Tensor, **notes: Any) -> int:
        contents = self.contents
        position = self.positions.setdefault(facts_of(tensor)[0], len(contents.tensors))
        if position == len(contents.tensors):
            if tensor.is_meta:
                raise ExportError("jit.save: expected tensors with data, got one on meta")
            contents.tensors.append(tensor)
            contents.notes.append({"parameter": True} if tensor.requires_grad else {})
        if id(tensor) in self.names:
            notes["name"] = self.names[id(tensor)]
        contents.notes[position].update(notes)
        return position

    def position(self, table: list[Any], item: Any) -> int:
        if item not in table:
            table.append(item)
        return table.index(item)

    def device(self, place: Any) -> int:
        return self.position(self.contents.devices, find_backend(place).device)


def _reaches_outside(node: Node) -> bool:
    role = getattr(getattr(node.op, "functional", None) or node.op, "role", None)
    return isinstance(role, Reinterpret) or getattr(node.op, "changes_geometry", False)


def _refusal(what: str) -> ExportError:
    return ExportError(f"jit.save: expected a function that runs without its source, but {what}")


def _zeros_like(value: Value) -> Tensor:
    low, high = ((end - value.offset) // value.dtype.itemsize for end in value.span())
    flat = ops.zeros(high - low, dtype=value.dtype, device=value.buffer.device)
    return window(flat, value.dtype, value.shape, value.strides, -low if value.numel else 0)


def _definition_of(node: Node) -> Trace:
    """A graph of other ops that gives the node's results, with their strides."""
    op, inputs = node.op.functional or node.op, list(dict.fromkeys(node.inputs))

    def call(*tensors: Tensor) -> list[Tensor]:
        args = map_tensors(node.args, dict(zip(inputs, tensors, strict=True)).__getitem__, Value)
        results = tensors_in(op.apply_definition(args))
        if op is not node.op:
            return [args[0].copy_(results[0])]
        return [
            t if t.stride() == value.strides else _zeros_like(value).copy_(t)
            for t, value in zip(results, node.outputs, strict=True)
        ]

    if op.definition is not None and not node.guard and Number not in map(type, node.args):
        with suppress(ArithmeticError, IndexError, RuntimeError, ValueError), enable_grad():
            with Rehearsal():
                found = record(call, [*map(_zeros_like, inputs)], {}, "jit.save", inlines=False)
            if not (found.state or found.graph.guards):
                return found.graph
    raise ExportError(f"jit.save: expected ops that a saved graph may hold, got {op.name}")


class _Writer:
    """One recording as JSON. docs/deploy.md describes the keys."""

    def __init__(self, recording: Recording, tables: _Tables) -> None:
        self.recording, self.trace, self.tables = recording, recording.runner.trace, tables
        self.values: dict[Value, int] = {}
        self.aliases: dict[Value, Value] = {}  # across the boundary of a definition
        self.numbers = list(recording.numbers or ())
        if not recording.snapshot.holds(self.numbers):
            raise _Stale(next(map(describe_slot, recording.snapshot.changes()), "its state"))
        # The numbers that differ between calls, each with its position in the file.
        self.free: dict[int, int] = {}
        # Whether it depends on where its tensors lie in their storages, and what lies beside them.
        self.is_exact = self.trace.needs_offsets or (
            self.trace.needs_ops and any(map(_reaches_outside, with_parts(self.trace.nodes)))
        )
        self.needs_default_dtype = False

    def written(self) -> dict[str, Any]:
        recording, trace = self.recording, self.trace
        call = self._call()
        before = self._formulas(recording.early_formulas or [])
        state, grads = self._state()
        scalars = trace.inputs[len(recording.call.firsts) :]
        nodes = [self._scalar(*pair) for pair in zip(scalars, recording.scalars or (), strict=True)]
        nodes += [written for node in trace.nodes for written in self._nodes(node)]
        outputs = [self._encoded(value) for value in trace.outputs]
        reads = [[self._free(number), output] for number, output in recording.reads or ()]
        after = self._formulas(recording.late_formulas or [])
        numbers = list(map(Number, range(len(self.numbers))))
        result = build(recording.template, [Output(at) for at in range(len(outputs))], numbers)
        is_closed = trace.hides_gradients or not trace.grad_mode
        return {
            "call": call,
            "state": state,
            "grads": grads,
            "before": before,
            "nodes": nodes,
            "outputs": outputs,
            "writes": [self.values[trace.inputs[at]] for at in trace.written_inputs()],
            "sets_grads": [
                [self.values[trace.inputs[recording.call.firsts[at]]], output]
                for at, output in recording.grad_changes
            ],
            "reads": reads,
            "after": after,
            "result": self._encoded(result, "it returns"),
            "requires_grad": [at for value, at in self.values.items() if self._needs_grad(value)],
            "gradients": "any" if not is_closed else "recorded" if trace.needs_gradient else "none",
            "grad_mode": trace.grad_mode,
            "autocast": recording.call.autocast,
            "default_dtype": recording.call.default_dtype.name
            if self.needs_default_dtype
            else None,
        }

    def _needs_grad(self, value: Value) -> bool:
        return value.requires_grad and self.values[value] < self.input_count

    def _define(self, value: Value) -> int:
        return self.values.setdefault(self._resolved(value), len(self.values))

    def _resolved(self, value: Value) -> Value:
        while value in self.aliases:
            value = self.aliases[value]
        return value

    def _free(self, index: int) -> int:
        return self.free.setdefault(index, len(self.free))

    def _encoded(self, value: Any, use: str = "it gives an op") -> Any:
        def other(item: Any) -> Any:
            if type(item) is Value:
                item = self._resolved(item)
                if item not in self.values and item.buffer.constant is not None:
                    return {"constant": self.tables.tensor(item.buffer.constant)}
                return {"value": self.values[item]}
            if type(item) is Output:
                return {"output": item.position}
            if type(item) is Number and item.index in self.free:
                return {"number": self.free[item.index]}
            if type(item) is Number:
                return encoded(float(self.numbers[item.index]), other)
            if type(item) is device:
                return {"device": self.tables.device(item)}
            if item is default_generator:
                return None
            if isinstance(item, Generator):
                return {"generator": self.tables.position(self.tables.contents.generators, item)}
            if item is Tensor:
                return self._argument()
            if isinstance(item, Tensor):  # in a container that outlives the call
                return {"own": self.tables.tensor(item)}
            if type(item) is Variable:
                return {"number": self._free(item.index)}
            if is_numpy_scalar(item):
                return encoded(item.item(), other)
            kind = item if isinstance(item, type) else type(item)
            raise _refusal(f"{use} an object of type {kind.__name__}")

        return encoded(value, other)

    def _call(self) -> Any:
        call, floats = self.recording.call, iter(self.recording.floats or ())
        args = [next(floats) if type(arg) is float else arg for arg in call.args]
        kwargs = {key: next(floats) if type(v) is float else v for key, v in call.kwargs.items()}
        return self._encoded((tuple(args), kwargs), "it takes")

    def _argument(self) -> Any:
        value = self.trace.inputs[at := len(self.values)]
        call, place = self.recording.call, self.tables.device(value.buffer.device)
        self._define(value)
        offset = call.offsets[at] if self.is_exact else None
        return {
            "tensor": [value.dtype.name, value.shape, value.strides, place, offset, call.firsts[at]]
        }

    def _state(self) -> tuple[list[int], list[Any]]:
        """The tensors that follow the arguments, and the conditions on gradients."""
        recording, trace, tables = self.recording, self.trace, self.tables
        count, firsts, state = len(self.values), recording.call.firsts, []
        notes = {"whole": True} if self.is_exact else {}
        for at, tensor in enumerate(recording.captured, count):
            value = trace.inputs[at]
            if firsts[at] < count:
                raise _refusal("it was given one of its own tensors as an argument")
            now = tensor.dtype, tensor.shape, tensor.stride(), tensor.device
            is_frozen = trace.hides_gradients and tensor.requires_grad != value.requires_grad
            if firsts[at] == at and (is_frozen or now != (*value.window[:3], value.buffer.device)):
                raise _Stale(f"a tensor of shape {value.shape}")
            self._define(value)
            state.append(tables.tensor(tensor, **notes))
        used = {value.buffer for node in trace.nodes for value in node.inputs}
        used.update(value.buffer for value in trace.outputs)
        replaced, grads = dict(recording.grad_changes), []
        inputs = iter(trace.inputs[count + len(state) :])
        for at, had_one in recording.grad_owners:
            value = next(inputs) if had_one else None
            if value is not None and value.buffer not in used and at in replaced:
                continue  # The function only clears it, so it need not be there.
            if value is not None:
                self._define(value)
            grads.append([at, had_one])
            if at >= count and (grad := (owner := recording.captured[at - count]).grad) is not None:
                tables.tensor(owner, grad=tables.tensor(grad))
        self.input_count = len(self.values)
        return state, grads

    def _formulas(self, formulas: list[NumberFormula]) -> list[Any]:
        """Write the formulas that depend on arguments or on data, and evaluate the rest now."""
        written = []
        for formula in formulas:
            position, function, operands, expected = formula
            if not any(type(item) is Number and item.index in self.free for item in operands):
                if not evaluate([formula], self.numbers):
                    raise _Stale("a float that it uses")
                continue
            if function not in _FUNCTION_NAMES:
                raise _refusal(f"it gives a float that changes to {function!r}")
            number = None if position is None else self._free(position)
            name = _FUNCTION_NAMES[function]
            written.append([name, self._encoded(operands), number, self._encoded(expected)])
        return written

    def _scalar(self, value: Value, scalar: tuple[int, Any, Any]) -> Any:
        arguments = zip(("s", "dtype", "device"), (Number(scalar[0]), *scalar[1:]), strict=True)
        args = {name: self._encoded(argument) for name, argument in arguments}
        return {"op": "scalar_tensor", "args": args, "results": [self._define(value)]}

    def _nodes(self, node: Node) -> Iterator[Any]:
        """The node, or its op's definition if files may not name such a call."""
        if is_function(node):
            raise _refusal(f"the backward of {node.name} is Python code; trace it under no_grad()")
        if type(node.op) is PythonCall:
            yield self._node(node, node.op, dict(zip(("input", "flag"), node.args, strict=False)))
            return
        if not node.is_built_in:
            raise _refusal(f"{node.name} is a custom op")
        op = node.op.functional or node.op
        given = dict(zip(op.signature.names, node.args, strict=True))
        listed = SAVED_OPS.get(op.name)
        later = {name: given.pop(name) for name in op.signature.names if name not in (listed or ())}
        defaults = op.signature.defaults
        if listed and all(name in defaults and defaults[name] == later[name] for name in later):
            yield self._node(node, op, given)
            return
        inner = _definition_of(node)
        self.aliases.update(zip(inner.inputs, dict.fromkeys(node.inputs), strict=True))
        for part in inner.nodes:
            part.grad &= node.grad
            yield from self._nodes(part)
        pairs = zip(node.outputs, inner.outputs, strict=True)
        self.aliases.update((value, made) for value, made in pairs if value not in node.inputs)

    def _node(self, node: Node, op: Any, given: dict[str, Any]) -> Any:
        if node.fresh and not node.inputs:  # The process that loads it has defaults of its own.
            made = {"dtype": node.fresh[0].dtype, "device": node.fresh[0].buffer.device}
            given.update({key: made[key] for key in made if given.get(key, key) is None})
        if not (given.get("dtype") or any(value.dtype.is_floating_point for value in node.inputs)):
            self.needs_default_dtype |= any(value.dtype.is_floating_point for value in node.fresh)
            self.needs_default_dtype |= bool(node.compute and node.compute[0].is_floating_point)
        args = {name: self._encoded(argument) for name, argument in given.items()}
        written: Any = {"op": op.name, "args": args, "results": [*map(self._define, node.outputs)]}
        if op is not node.op:
            written["in_place"] = True
        if node.grad:
            written["grad"] = True
        if node.guard is not None:
            written["guard"] = self._encoded(node.guard.expected)
        return written
