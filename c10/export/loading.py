"""`c10.jit.load`, and the functions that it makes.

Note [A file is not trusted]
A file names ops and their arguments, and gives no shape or stride of any result. The ops first run
one by one through the dispatcher, which checks each call. Plans are made from what happened then.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from io import BytesIO, TextIOBase
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.autograd import inference_mode, is_grad_enabled, no_grad
from c10.export import graph_file
from c10.export.graph_file import DECODERS, Contents, Output, Unreadable, decoded, entry
from c10.export.signatures import Slot, described, match
from c10.export.vocabulary import SAVED_OPS
from c10.guts.dtype import dtypes, get_default_dtype
from c10.guts.tree import map_tree
from c10.ir.graph import Graph
from c10.ir.guards import Guard, GuardFailed
from c10.ir.interpreter import Interpreter
from c10.ir.node import Node, Number, Value
from c10.jit.traces import DETACH_IN_PLACE, SET_REQUIRES_GRAD
from c10.op.registry import find_backend
from c10.op.state import autocast_settings
from c10.op.table import find_op

_MALFORMED = (
    ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError,
)  # fmt: skip
_PYTHON_CALLS = {call.name: call for call in (SET_REQUIRES_GRAD, DETACH_IN_PLACE)}


class _Misfit(Exception):
    """What a recording expected of a call."""


class _Formula(NamedTuple):
    name: str
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    gives_number: bool  # the next one; else it must give `expected`
    expected: Any


class _Recording:
    """One of a file's recordings. See Note [A file is not trusted]."""

    def __init__(self, saved: dict[str, Any], contents: Contents) -> None:
        self.contents, self.values, self.slots = contents, list[Value](), list[Slot]()
        self.number_count = 0
        of_calls = DECODERS | {"device": lambda at: entry(contents.devices, at)}
        self.call = decoded(
            saved["call"], of_calls | {"tensor": self._slot, "number": self._number}
        )
        if list(map(type, self.call)) != [tuple, dict]:
            raise ValueError("a call is not arguments and keywords")
        self.decoders = of_calls | {
            "constant": self._constant,
            "generator": lambda at: entry(contents.generators, at),
            "number": lambda at: Number(entry(range(self.number_count), at)),
            "value": lambda at: entry(self.values, at),
        }
        self.state = [entry(contents.tensors, at) for at in saved["state"]]
        own = range(len(self.slots) + len(self.state))
        self.grads = [(entry(own, at), bool(is_set)) for at, is_set in saved["grads"]]
        inputs = [self._value() for _ in range(len(own) + sum(has for _, has in self.grads))]
        self.before = [self._formula(*formula) for formula in saved["before"]]
        nodes = [self._node(**node) for node in saved["nodes"]]
        outputs = decoded(saved["outputs"], self.decoders)
        if any(type(output) is not Value for output in outputs):
            raise ValueError("an output is no tensor")
        self.graph = Graph(inputs, nodes, outputs)
        places = range(len(outputs))
        self.sets_grads = [
            (entry(own, at), None if output is None else entry(places, output))
            for at, output in saved["sets_grads"]
        ]
        self.reads = [entry(places, at) for number, at in saved["reads"] if self._number(number)]
        self.after = [self._formula(*formula) for formula in saved["after"]]
        of_results = {
            "output": lambda at: Output(entry(places, at)),
            "own": lambda at: entry(contents.tensors, at),
        }
        self.result = decoded(saved["result"], self.decoders | of_results)
        self.writes = [entry(range(len(inputs)), at) for at in saved["writes"]]
        self.requires_grad = set(saved["requires_grad"])
        self.gradients = saved["gradients"]
        self.modes = saved["grad_mode"], saved["autocast"]
        self.default_dtype = saved["default_dtype"] and dtypes[saved["default_dtype"]]
        self.has_guards = any(node.guard for node in nodes)
        self.draws = any(node.is_random for node in nodes)
        self.takes_numbers = any(type(arg) is Number for node in nodes for arg in node.args)
        self.interpreter, self.has_run = Interpreter(self.graph), False
        self.executor: Any = None

    def _value(self) -> Value:
        self.values.append(Value.root(None, None, (), ()))  # type: ignore[arg-type]
        return self.values[-1]

    def _constant(self, at: int) -> Value:
        tensor = entry(self.contents.tensors, at).detach()
        return Value.root(tensor.device, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor)

    def _slot(self, facts: tuple[Any, ...]) -> Slot:
        kind, shape, strides, place, offset, first = facts
        at, device = len(self.slots), entry(self.contents.devices, place)
        if len(shape) != len(strides) or any(type(n) is not int for n in shape + strides):
            raise ValueError(f"an argument has the shape {shape} and the strides {strides}")
        first = entry(range(at + 1), first)
        self.slots.append(Slot(at, dtypes[kind], shape, strides, device, offset, first))
        return self.slots[-1]

    def _number(self, at: int) -> Number:
        """Numbers are defined in order."""
        if at != self.number_count:
            raise ValueError(f"expected number {self.number_count} to be defined, got {at!r}")
        self.number_count += 1
        return Number(self.number_count - 1)

    def _formula(self, name: str, operands: Any, number: int | None, expected: Any) -> _Formula:
        from c10.export.formulas import FUNCTIONS

        operands = decoded(operands, self.decoders)
        gives_number = number is not None and bool(self._number(number))
        return _Formula(name, FUNCTIONS[name], operands, gives_number, decoded(expected, DECODERS))

    def _node(self, op: str, args: Any, results: Any, **flags: Any) -> Node:
        given = {name: decoded(arg, self.decoders) for name, arg in args.items()}
        if op in _PYTHON_CALLS:
            node = Node(_PYTHON_CALLS[op], args=tuple(given.values()))
        else:
            if op not in SAVED_OPS:
                raise ValueError(f"expected an op that a saved graph may hold, got {op!r}")
            if given.keys() != set(SAVED_OPS[op]):
                raise ValueError(f"expected {op} to have {SAVED_OPS[op]}, got {tuple(args)}")
            signature = (found := find_op(op)).signature
            given = signature.defaults | given
            if flags.get("in_place"):
                found = found.in_place
            node = Node(found, args=tuple([given[name] for name in signature.names]))
        node.outputs = [
            self._value() if at == len(self.values) else entry(self.values, at) for at in results
        ]
        node.grad = bool(flags.get("grad"))
        if "guard" in flags:
            node.guard = Guard(op, 0, None)
            node.guard.expected = decoded(flags["guard"], DECODERS)
        return node

    def inputs_for(self, arguments: list[Tensor]) -> list[Tensor]:
        if self.default_dtype and self.default_dtype is not get_default_dtype():
            raise _Misfit(f"the default dtype {self.default_dtype}, got {get_default_dtype()}")
        inputs = [
            slot.laid_out(tensor, slot.position in self.writes, _Misfit)
            for slot, tensor in zip(self.slots, arguments, strict=True)
        ]
        inputs += self.state
        for at, is_set in self.grads:
            grad = (arguments[at] if at < len(arguments) else inputs[at]).grad
            if (grad is not None) != is_set:
                raise _Misfit(f"its tensor {at} to have {'a' if is_set else 'no'} .grad")
            inputs += [] if grad is None else [grad]
        if self.gradients != "any" and is_grad_enabled():
            for at, tensor in enumerate(inputs if self.gradients == "recorded" else arguments):
                if tensor.requires_grad and at not in self.requires_grad:
                    raise _Misfit(
                        f"no need of a gradient for its tensor {at}, since it was traced under "
                        "no_grad(), or ran a backward pass or a Function without one"
                    )
        return inputs

    def run(self, arguments: list[Tensor], numbers: list[float]) -> Any:
        inputs = self.inputs_for(arguments)
        _evaluate(self.before, numbers)
        copies = [inputs[at].detach().clone() for at in self.writes if self.has_guards]
        try:
            with no_grad() if self.gradients == "none" else nullcontext():
                outputs = self._outputs(inputs, numbers)
        except GuardFailed:
            with inference_mode():
                for at, copy in zip(self.writes, copies, strict=False):
                    inputs[at].data.copy_(copy)
            raise
        for at, output in self.sets_grads:
            owner = arguments[at] if at < len(arguments) else inputs[at]
            owner.grad = None if output is None else outputs[output]
        if type(self.result) is Output:
            return outputs[self.result.position]
        numbers += [outputs[at].item() for at in self.reads]
        _evaluate(self.after, numbers)

        def filled(leaf: Any) -> Any:
            if type(leaf) is Output:
                return outputs[leaf.position]
            return numbers[leaf.index] if type(leaf) is Number else leaf

        return map_tree(filled, self.result)

    def _outputs(self, inputs: list[Tensor], numbers: list[float]) -> list[Tensor]:
        """Making a plan takes much longer than one run, so the first call does without."""
        if self.executor is None:
            if self.takes_numbers or not self.has_run:
                outputs = self.interpreter.run(inputs, tuple(numbers), is_grad_enabled())
                self.has_run = True
                return outputs
            from c10.jit.executor import UncheckedExecutor

            self.executor = UncheckedExecutor(self.graph)
        return self.executor(*inputs)


def _evaluate(formulas: list[_Formula], numbers: list[float]) -> None:
    for formula in formulas:
        operands = [numbers[o.index] if type(o) is Number else o for o in formula.operands]
        result = formula.function(*map(float, operands))
        if formula.gives_number and type(result) is float:
            numbers.append(result)
        elif formula.gives_number or result != formula.expected:
            raise _Misfit(f"{formula.name}{tuple(operands)} to be {formula.expected}, got {result}")


class Loaded:
    """A function that runs saved recordings on tensors of its own."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._recordings = [_Recording(saved, contents) for saved in contents.recordings]
        self._may_redraw = any(r.has_guards and r.draws for r in self._recordings)
        kept = {at for saved in contents.recordings for at in saved["state"]}
        self._names = {
            str(note.get("name", at)): at
            for at, note in enumerate(contents.notes)
            if "name" in note or at in kept
        }
        self.training = bool(contents.training)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._may_redraw:
            return self._serve(args, kwargs, None)
        from c10.jit.draws import Journal

        with Journal() as journal:
            return self._serve(args, kwargs, journal)

    forward = __call__

    def _serve(self, args: Any, kwargs: Any, journal: Any) -> Any:
        candidates = self._recordings
        failure: RuntimeError | None = None
        if len(candidates) > 1:  # The function may have done something else in another mode.
            modes = is_grad_enabled(), autocast_settings() is not None
            candidates = sorted(candidates, key=lambda recording: recording.modes != modes)
        for recording in candidates:
            arguments: list[Any] = [None] * len(recording.slots)
            numbers: list[float] = []
            if match(recording.call, (args, kwargs), arguments, numbers):
                try:
                    return recording.run(arguments, numbers)
                except GuardFailed as error:
                    failure = error
                except _Misfit as misfit:
                    failure = failure or RuntimeError(f"a loaded function: expected {misfit}")
                if journal is not None:
                    journal.rewind()
        calls = " or ".join(dict.fromkeys(described(*r.call) for r in self._recordings))
        raise failure or RuntimeError(
            f"a loaded function: expected a call that was traced, {calls}, "
            f"got {described(args, kwargs)}"
        )

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """A Module's tensors keep their names, and the others are numbered."""
        tensors, notes = self._contents.tensors, self._contents.notes
        return ((name, tensors[at]) for name, at in self._names.items() if "parameter" in notes[at])

    def parameters(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """All the tensors that it keeps between calls. Writing to one changes the function."""
        return {name: self._contents.tensors[at].detach() for name, at in self._names.items()}

    def zero_grad(self) -> None:
        for tensor in self.parameters():
            tensor.grad = None

    def to(self, device: Any) -> Loaded:
        """Move to a device, as `map_location` would have. Its tensors are then new ones."""
        place, contents = find_backend(device).device, self._contents
        used = [*contents.devices, *(tensor.device for tensor in contents.tensors)]
        if any(other != place for other in used):
            self.save(file := BytesIO())
            vars(self).update(vars(load(BytesIO(file.getvalue()), place)))
        return self

    def train(self, mode: bool = True) -> Loaded:
        """A graph keeps the mode it was traced in. Raises if `eval()` would have to change that."""
        if self.training and not mode and any(r.draws or r.writes for r in self._recordings):
            raise RuntimeError(
                "eval: expected a Module that was traced after eval(), got one in training mode"
            )
        return self

    def eval(self) -> Loaded:
        return self.train(False)

    def contents(self) -> Contents:
        """What `jit.save` writes: the same recordings, with the tensors as they are now."""
        tensors, notes = list(self._contents.tensors), [dict(n) for n in self._contents.notes]
        owners = {
            id(recording.state[at - len(recording.slots)])
            for recording in self._recordings
            for at, _ in recording.grads
            if at >= len(recording.slots)
        }
        for tensor, note in list(zip(tensors, notes, strict=True)):
            at = note.pop("grad", len(tensors))
            if id(tensor) in owners and tensor.grad is not None:
                note["grad"], tensors[at : at + 1] = at, [tensor.grad]
                notes += [{}] * (len(tensors) - len(notes))
        return self._contents._replace(tensors=tensors, notes=notes)

    def save(self, f: Any) -> None:
        from c10.export.saving import save

        save(self, f)

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(file := BytesIO())
        return load, (BytesIO(file.getvalue()),)

    def __repr__(self) -> str:
        calls = " or ".join(dict.fromkeys(described(*r.call) for r in self._recordings))
        return f"<loaded function of {calls}>"


def load(f: Any, map_location: Any = None) -> Loaded:
    """The function that `jit.save` wrote to a path or a binary file. Nothing in the file is run.

    `map_location` is a device for all of it, or a dict from saved devices' names to others.
    """
    is_path = isinstance(f, (str, os.PathLike))
    if isinstance(f, TextIOBase) or not (is_path or hasattr(f, "read")):
        raise TypeError(f"jit.load: expected a path or a binary file, got {type(f).__name__}")
    if isinstance(map_location, Mapping):
        moves = {str(saved): find_backend(place).device for saved, place in map_location.items()}
    else:
        moves = {} if map_location is None else {"": find_backend(map_location).device}

    def place(saved: str) -> Any:
        try:
            return moves.get("") or moves.get(saved) or find_backend(str(saved)).device
        except (ImportError, RuntimeError) as error:
            hint = "so pass map_location='cpu'"
            raise Unreadable(f"cannot put tensors on {saved}, {hint} ({error})") from error

    with open(f, "rb") if is_path else nullcontext(f) as file, inference_mode(False):
        try:
            return Loaded(graph_file.read(file, place))
        except (Unreadable, *_MALFORMED) as error:
            from c10.interop.files.archive import LoadError  # which takes long to import

            cause = str(error)[:300]
            if type(error) is not Unreadable:
                cause = f"the file is damaged, or from a later c10: {type(error).__name__}: {cause}"
            raise LoadError(f"jit.load: {cause}") from error
