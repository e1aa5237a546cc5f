"""A c10 backend over NumPy: the device "numpy".

It gives storage and the primitives. c10 builds every other op, and all gradients, from those. Its
lowering runs a plan's fused groups as chains of NumPy calls, past c10's dispatcher.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

import c10
from c10 import Tensor
from c10.backend import Backend
from c10.ir import Graph, Number, Value
from c10.ir.lowering import Lowering, Run

Array = Any


class ArrayBackend(Backend):
    """Tensors in NumPy's byte arrays."""

    name = "numpy"
    dtypes = (
        *(c10.bool, c10.uint8, c10.int8, c10.int16, c10.int32, c10.int64),
        *(c10.float16, c10.bfloat16, c10.float32, c10.float64),
    )

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.functions, self.chains = primitives(), Chains(self)
        for op, function in self.functions.items():
            self.register(op, partial(self.run, function), replaceable=True)
        self.register("arange", self.arange)
        self.register("index_put", self.index_put)
        self.register("nonzero", self.nonzero)
        self.register("linalg_svd", self.svd)

    def lowering(self) -> Lowering:
        return self.chains

    def allocate(self, nbytes: int) -> Array:
        return np.empty(nbytes, np.uint8)

    def copy_in(self, buffer: Array, start: int, data: bytes) -> None:
        buffer[start : start + len(data)] = np.frombuffer(data, np.uint8)

    def copy_out(self, buffer: Array, start: int, nbytes: int) -> np.ndarray:
        return buffer[start : start + nbytes]

    def view(self, tensor: Tensor) -> Array:
        """An array on the tensor's memory. NumPy has no bfloat16, so that shows as its bits."""
        dtype = np.dtype("uint16" if tensor.dtype is c10.bfloat16 else tensor.dtype.name)
        if not tensor.numel():
            return np.empty(tensor.shape, dtype)
        buffer, offset = self.buffer(tensor), tensor.storage_offset() * dtype.itemsize
        strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
        return np.ndarray(tensor.shape, dtype, buffer, offset, strides)

    def read(self, value: Any) -> Any:
        """A tensor's values as an array; a tuple, item by item; anything else as it is."""
        if isinstance(value, tuple):
            return tuple(self.read(item) for item in value)
        if not isinstance(value, Tensor):
            return value
        if value.dtype is not c10.bfloat16:
            return self.view(value)
        return np.asarray(self.view(value).astype(np.uint32) << 16).view(np.float32)

    def write(self, tensor: Tensor, values: Array) -> None:
        if tensor.dtype is c10.bfloat16:
            values = np.array(values, np.float32)
            bits = values.view(np.uint32)
            to_nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
            values = np.where(values == values, to_nearest_even, 0x7FC0)
        self.view(tensor)[...] = values

    @np.errstate(all="ignore")  # to c10, infinities and NaNs are ordinary values
    def run(self, function: Callable[..., Array], out: Tensor, *args: Any) -> None:
        """A kernel, made of a function from arrays to an array."""
        self.tally["launches"] += 1
        self.write(out, function(*self.read(args)))

    def arange(self, out: Tensor, start: float, step: float) -> None:
        self.run(lambda: start + step * np.arange(out.numel(), dtype=np.int64), out)

    @np.errstate(all="ignore")
    def index_put(self, input: Tensor, indices: tuple, values: Tensor, accumulate: bool) -> None:
        target = self.read(input)
        key = checked_key(target, self.read(indices))
        if accumulate:
            np.add.at(target, key, self.read(values))
        else:
            target[key] = self.read(values)
        if input.dtype is c10.bfloat16:
            self.write(input, target)

    def nonzero(self, out: Tensor, input: Tensor) -> Tensor:
        found = np.argwhere(self.read(input))
        result = out.new_empty(found.shape)
        self.write(result, found)
        return result

    def svd(self, out: tuple[Tensor, Tensor, Tensor], input: Tensor) -> None:
        if input.numel():
            full = out[0].shape[-1] != out[2].shape[-2]
            factors = np.linalg.svd(self.read(input), full)
            for tensor, factor in zip(out, factors, strict=True):
                self.write(tensor, factor)


class Chains(Lowering):
    """Is offered each fused group as calls of primitives, and runs them on arrays of its own."""

    backend: ArrayBackend

    def compile(self, graph: Graph) -> Run | None:
        values = [value for node in graph.nodes for value in node.inputs]
        if any(value.dtype is c10.bfloat16 or not value.numel for value in values):
            return None
        temporaries = {v.buffer for v in values} - {v.buffer for v in graph.inputs}

        @np.errstate(all="ignore")
        def run(tensors: list[Tensor], numbers: tuple[Any, ...]) -> None:
            memory = {b: (np.empty(b.root.span()[1], np.uint8), 0) for b in temporaries}
            for value, tensor in zip(graph.inputs, tensors, strict=True):
                start = tensor.storage_offset() * tensor.element_size()
                memory[value.buffer] = self.backend.buffer(tensor), start

            def array(arg: Any, like: Value) -> Array:
                if not isinstance(arg, Value):
                    number = numbers[arg.index] if isinstance(arg, Number) else arg
                    return np.array(number).astype(like.dtype.name)
                buffer, start = memory[arg.buffer]
                strides = [stride * arg.dtype.itemsize for stride in arg.strides]
                return np.ndarray(arg.shape, arg.dtype.name, buffer, start + arg.offset, strides)

            self.backend.tally["launches"] += 1
            for node in graph.nodes:
                out, *operands = node.args
                like = next((x for x in operands[node.name == "where" :] if type(x) is Value), out)
                result = self.backend.functions[node.name](*[array(x, like) for x in operands])
                array(out, out)[...] = result

        return run


def checked_key(array: Array, indices: tuple[Array | None, ...]) -> tuple[Any, ...]:
    """NumPy may write some values before it finds an index that is out of range."""
    for size, index in zip(array.shape, indices, strict=False):
        if index is not None and index.size and not -size <= index.min() <= index.max() < size:
            raise IndexError(
                f"index: expected indices within a size of {size}, "
                f"got {index.min()} to {index.max()}"
            )
    return tuple(slice(None) if index is None else index for index in indices)


def primitives() -> dict[str, Callable[..., Array]]:
    """Functions of what a kernel gets after `out`."""

    def dividing(function: Callable[..., Array]) -> Callable[..., Array]:
        def divide(input: Array, other: Array) -> Array:
            if other.dtype.kind != "f" and not other.all():
                raise RuntimeError("ZeroDivisionError")
            return function(input, other)

        return divide

    def power(base: Array, exponent: Array) -> Array:
        if base.dtype.kind != "i":
            return np.power(base, exponent)
        # NumPy refuses negative exponents. The answer is 0 unless the base is 1 or -1.
        negative = exponent < 0
        powers = np.power(base, np.where(negative, exponent & 1, exponent))
        return np.where(negative & (abs(base) != 1), 0, powers)

    def argsort(input: Array, dim: int, descending: bool, stable: bool) -> Array:
        if not descending:
            return np.argsort(input, dim, kind="stable")
        # Reversing before and after keeps equal elements in their order.
        order = np.argsort(np.flip(input, dim), dim, kind="stable")
        return input.shape[dim] - 1 - np.flip(order, dim)

    def wide(input: Array) -> Any:
        """The dtype to accumulate in: NumPy sums pairwise only along the innermost dimension."""
        return np.float64 if input.dtype.kind == "f" else input.dtype

    return {
        "copy_": lambda source: source,
        "add": np.add,
        "mul": np.multiply,
        "div": np.divide,
        "pow": power,
        "floor_divide": dividing(np.floor_divide),
        "remainder": dividing(np.remainder),
        "bitwise_and": np.bitwise_and,
        "bitwise_xor": np.bitwise_xor,
        "eq": np.equal,
        "lt": np.less,
        "where": np.where,
        "floor": lambda input: np.floor(input) if input.dtype.kind == "f" else input,
        "sqrt": np.sqrt,
        "exp": np.exp,
        "log": np.log,
        "sin": np.sin,
        "cos": np.cos,
        "erf": special.erf,
        "sum": lambda input, dim: input.sum(dim, wide(input), keepdims=True),
        "prod": lambda input, dim: input.prod(dim, wide(input), keepdims=True),
        "amax": lambda input, dim: input.max(dim, keepdims=True),
        "argmax": lambda input, dim: input.argmax(dim, keepdims=True),
        "cumsum": lambda input, dim: input.cumsum(dim, wide(input)),
        "argsort": argsort,
        "bmm": np.matmul,
        "index": lambda input, indices: input[checked_key(input, indices)],
        # Beyond groups "core" and "nn".
        "atan2": np.arctan2,
        "gcd": np.gcd,
        "erfc": special.erfc,
        "erfinv": special.erfinv,
        "lgamma": special.gammaln,
        "digamma": special.digamma,
        "polygamma_forward": lambda input, n: special.polygamma(n.astype(np.int64), input),
    }
