"""A list of ONNX ops under construction, checked against the schemas of one opset."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import onnx

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.op import ops
from c10.op.tensor.resize import window

BOOL, INT32, INT64, FLOAT32, FLOAT64 = (
    dtypes[name] for name in ("bool", "int32", "int64", "float32", "float64")
)
# ONNX Runtime's CPU provider lacks these kernels, though the schemas allow the types.
_NOT_RUN = {
    "double": """
        Acos Asin Atan Attention AveragePool Conv ConvTranspose Elu Erf Gelu GRU HardSigmoid
        HardSwish InstanceNormalization LeakyRelu LSTM RNN Tan
    """,
    "int64": "Gemm Relu",
    "int32": "Gemm",
    "int16": "Pad Trilu",
    **dict.fromkeys(["int8", "uint8", "bfloat16"], "Trilu"),
}


class Unsupported(Exception):
    """A rule can't express this call. The op's definition is tried next."""


class Wire:
    """An ONNX value: an input, a constant, or an op's result."""

    __slots__ = ("data", "dtype", "factors", "shape", "varies")

    def __init__(self, kind: dtype, shape: Any = None, data: Any = None, varies: bool = False):
        self.dtype = kind
        self.shape = shape  # None for a step within a rule
        self.data = data  # of a constant: a Tensor, or a flat tuple of numbers
        self.varies = varies  # its values depend on the inputs' values, or on chance
        self.factors: Any = None  # the arguments of a `linear` that gives it, for recurrent layers

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


class Step(NamedTuple):
    kind: str
    inputs: list[Wire | None]
    outputs: list[Wire]
    attributes: dict[str, Any]  # None stands for a value that makes no difference at these sizes
    source: str  # the op that it came from


def type_code(kind: dtype) -> int:
    name = {"float32": "FLOAT", "float64": "DOUBLE"}.get(kind.name, kind.name.upper())
    if kind.is_complex or not hasattr(onnx.TensorProto, name):
        raise Unsupported(f"it has a tensor of {kind.name}")
    return getattr(onnx.TensorProto, name)


def widened(kind: dtype) -> dtype:
    """The dtype that runtimes have kernels for, and that holds every value of `kind`."""
    if kind.is_floating_point:
        return kind if kind.itemsize >= 4 else FLOAT32
    return INT32 if kind.itemsize < 4 else INT64 if kind.name == "uint32" else kind


@cache
def _schema(kind: str, opset: int) -> tuple[list[str], set[str], set[str]]:
    """An op's inputs, its attributes, and the types that its first operand may have."""
    if not onnx.defs.has(kind, opset):
        raise Unsupported(f"opset {opset} has no {kind}")
    schema = onnx.defs.get_schema(kind, opset)
    types = {name[len("tensor(") : -1] for name in schema.inputs[kind == "Where"].types}
    types -= {name for name, kinds in _NOT_RUN.items() if kind in kinds.split()}
    return [given.name for given in schema.inputs], set(schema.attributes), types


class Program:
    def __init__(self, opset: int) -> None:
        self.opset, self.source = opset, ""
        self.inputs: list[Wire] = []
        self.steps: list[Step] = []
        self.outputs: list[Wire] = []
        self.reads: list[Any] = []  # how it computed the tensors whose values Python read

    def constant(self, numbers: Any, kind: dtype = INT64) -> Wire:
        """A vector for a sequence, and a scalar for a number."""
        if isinstance(numbers, Sequence):
            return Wire(kind, (len(numbers),), tuple(numbers))
        return Wire(kind, (), (numbers,))

    def op(self, kind: str, *operands: Any, to: Any = None, **named: Any) -> Any:
        """One op. A sequence is a constant of int64, and a number one of the first Wire's dtype.

        A keyword is an attribute or an input, whichever the opset has. `to` is the result's dtype,
        by default that of the first Wire; or a list, for several results.
        """
        input_names, attribute_names, types = _schema(kind, self.opset)
        given = list(operands)
        for at, name in enumerate(input_names):
            if name in named:
                given += [None] * (at - len(given)) + [named.pop(name)]
        first = next(item.dtype for item in given[kind == "Where" :] if type(item) is Wire)
        inputs = [
            item
            if item is None or type(item) is Wire
            else self.constant(item, INT64 if isinstance(item, Sequence) else first)
            for item in given
        ]
        if onnx.TensorProto.DataType.Name(type_code(first)).lower() not in types:
            raise Unsupported(f"{kind} does not take {first.name}")
        if not named.keys() <= attribute_names:
            raise Unsupported(
                f"{kind} of opset {self.opset} lacks {min(named.keys() - attribute_names)}"
            )
        varies = kind.startswith("Random") or any(wire and wire.varies for wire in inputs)
        outputs = [Wire(k, varies=varies) for k in (to if type(to) is list else [to or first])]
        self.steps.append(Step(kind, inputs, outputs, named, self.source))
        return outputs if type(to) is list else outputs[0]

    def cast(self, wire: Wire, kind: dtype) -> Wire:
        if wire.dtype is kind:
            return wire
        result = self.op("Cast", wire, to=kind)
        result.shape, self.steps[-1].attributes["to"] = wire.shape, type_code(kind)
        return result

    def wide(self, wire: Wire) -> Wire:
        return self.cast(wire, widened(wire.dtype))

    def operand(self, value: Any, kind: dtype) -> Wire:
        """A Wire or a number as a Wire of this dtype."""
        return self.cast(value, kind) if type(value) is Wire else self.constant(value, kind)

    def reshape(self, wire: Wire, shape: Sequence[int]) -> Wire:
        result = self.op("Reshape", wire, shape, **({"allowzero": 1} if 0 in shape else {}))
        result.shape = tuple(shape)
        return result

    def expand(self, wire: Wire, shape: Sequence[int]) -> Wire:
        if wire.shape == tuple(shape):
            return wire
        source = self.wide(wire) if wire.dtype.name == "bfloat16" else wire
        result = self.cast(self.op("Expand", source, shape), wire.dtype)
        result.shape = tuple(shape)
        return result

    def steps_for(self, wires: Sequence[Wire]) -> list[Step]:
        """The steps that the wires depend on, in order."""
        needed, kept = set[Any](wires), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        return kept[::-1]

    def constants(self) -> list[Wire]:
        used = [wire for step in self.steps for wire in step.inputs] + self.outputs
        return list(dict.fromkeys(wire for wire in used if wire and wire.data is not None))

    def model(self, names: dict[Wire, str], shapes: dict[Wire, list[Any]]) -> onnx.ModelProto:
        """`names` has those of the inputs, the outputs and any weights."""
        helper, names, taken = onnx.helper, dict(names), set(names.values())

        def name_of(wire: Wire | None, stem: str = "constant") -> str:
            if wire is not None and wire not in names:
                name = f"{stem}_{len(names)}"
                while name in taken:
                    name += "_"
                names[wire] = name
            return "" if wire is None else names[wire]

        def info(wire: Wire) -> Any:
            return helper.make_tensor_value_info(names[wire], type_code(wire.dtype), shapes[wire])

        constants = self.constants()
        nbytes = sum(wire.data.nbytes for wire in constants if isinstance(wire.data, Tensor))
        if nbytes > onnx.checker.MAXIMUM_PROTOBUF - (1 << 24):
            raise Unsupported(f"its weights take {nbytes} bytes, and a file holds under 2 GB")
        graph = helper.make_graph([], "main", [*map(info, self.inputs)], [*map(info, self.outputs)])
        opsets = [helper.make_opsetid("", self.opset)]
        version = helper.find_min_ir_version_for(opsets)
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="c10"
        )
        shared: dict[Any, Wire] = {}
        for wire in constants:
            key = (wire.dtype, wire.shape, repr(wire.data)) if type(wire.data) is tuple else wire
            if shared.setdefault(key, wire) is not wire:
                names[wire] = names[shared[key]]
                continue
            model.graph.initializer.add(
                name=name_of(wire),
                data_type=type_code(wire.dtype),
                dims=wire.shape,
                raw_data=_bytes_of(wire),
            )
        for kind, inputs, outputs, attributes, source in self.steps:
            if kind == "Div" and _is_one(inputs[0]):  # ONNX Runtime may fuse 1 / x * y wrongly.
                kind, inputs = "Reciprocal", inputs[1:]
            given, made = [*map(name_of, inputs)], [name_of(wire, source) for wire in outputs]
            while given and not given[-1]:
                given.pop()
            model.graph.node.append(
                helper.make_node(kind, given, made, f"{kind}:{made[0]}", **attributes)
            )
        return model


def _is_one(wire: Any) -> bool:
    is_number = wire.shape == () and wire.dtype.is_floating_point and type(wire.data) is tuple
    return is_number and wire.data == (1,)


def _bytes_of(wire: Wire) -> bytes:
    data = wire.data
    if type(data) is tuple:
        is_real = wire.dtype.is_floating_point or any(type(number) is float for number in data)
        data = ops.tensor(data, dtype=FLOAT64 if is_real else INT64, device="cpu")
    dense = ops.empty(data.shape, dtype=wire.dtype, device="cpu").copy_(data.detach())
    return bytes(memoryview(window(dense, dtypes["uint8"], (dense.nbytes,), None, 0)))
