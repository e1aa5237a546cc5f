"""A c10 backend over an array module: device "numpy" and, with CuPy installed, device "cuda".

It gives storage and the primitives. c10 builds every other op, and all gradients, from those.
The "cuda" device has never been run on a GPU.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import c10
from c10 import Tensor
from c10.backend import Backend

Array = Any


class ArrayBackend(Backend):
    """Tensors in byte arrays of `xp`, a module with NumPy's interface."""

    dtypes = (
        *(c10.bool, c10.uint8, c10.int8, c10.int16, c10.int32, c10.int64),
        *(c10.float16, c10.bfloat16, c10.float32, c10.float64),
    )

    def __init__(self, name: str, xp: ModuleType, special: ModuleType) -> None:
        super().__init__(name)
        self.xp = xp
        for op, function in primitives(xp, special).items():
            self.register(op, partial(self.run, function))
        self.register("arange", self.arange)
        self.register("index_put", self.index_put)
        self.register("nonzero", self.nonzero)
        self.register("linalg_svd", self.svd)

    def allocate(self, nbytes: int) -> Array:
        return self.xp.empty(nbytes, np.uint8)

    def copy_in(self, buffer: Array, start: int, data: bytes) -> None:
        buffer[start : start + len(data)] = self.xp.asarray(np.frombuffer(data, np.uint8))

    def copy_out(self, buffer: Array, start: int, nbytes: int) -> np.ndarray:
        part = buffer[start : start + nbytes]
        return part if self.xp is np else part.get()

    def view(self, tensor: Tensor) -> Array:
        """An array on the tensor's memory. NumPy has no bfloat16, so that shows as its bits."""
        dtype = np.dtype("uint16" if tensor.dtype is c10.bfloat16 else tensor.dtype.name)
        if not tensor.numel():
            return self.xp.empty(tensor.shape, dtype)
        buffer, offset = self.buffer(tensor), tensor.storage_offset() * dtype.itemsize
        strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
        if self.xp is np:
            return np.ndarray(tensor.shape, dtype, buffer, offset, strides)
        return self.xp.ndarray(tensor.shape, dtype, buffer.data + offset, strides)

    def read(self, value: Any) -> Any:
        """A tensor's values as an array; a tuple, item by item; anything else as it is."""
        if isinstance(value, tuple):
            return tuple(self.read(item) for item in value)
        if not isinstance(value, Tensor):
            return value
        if value.dtype is not c10.bfloat16:
            return self.view(value)
        return self.xp.asarray(self.view(value).astype(np.uint32) << 16).view(np.float32)

    def write(self, tensor: Tensor, values: Array) -> None:
        if tensor.dtype is c10.bfloat16:
            values = self.xp.array(values, np.float32)
            bits = values.view(np.uint32)
            to_nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
            values = self.xp.where(values == values, to_nearest_even, 0x7FC0)
        self.view(tensor)[...] = values

    @np.errstate(all="ignore")  # to c10, infinities and NaNs are ordinary values
    def run(self, function: Callable[..., Array], out: Tensor, *args: Any) -> None:
        """A kernel, made of a function from arrays to an array."""
        self.write(out, function(*self.read(args)))

    def arange(self, out: Tensor, start: float, step: float) -> None:
        self.run(lambda: start + step * self.xp.arange(out.numel(), dtype=np.int64), out)

    @np.errstate(all="ignore")
    def index_put(self, input: Tensor, indices: tuple, values: Tensor, accumulate: bool) -> None:
        target = self.read(input)
        key = checked_key(target, self.read(indices))
        if accumulate:
            self.xp.add.at(target, key, self.read(values))
        else:
            target[key] = self.read(values)
        if input.dtype is c10.bfloat16:
            self.write(input, target)

    def nonzero(self, out: Tensor, input: Tensor) -> Tensor:
        found = self.xp.argwhere(self.read(input))
        result = out.new_empty(found.shape)
        self.write(result, found)
        return result

    def svd(self, out: tuple[Tensor, Tensor, Tensor], input: Tensor) -> None:
        if input.numel():
            full = out[0].shape[-1] != out[2].shape[-2]
            factors = self.xp.linalg.svd(self.read(input), full)
            for tensor, factor in zip(out, factors, strict=True):
                self.write(tensor, factor)


def checked_key(array: Array, indices: tuple[Array | None, ...]) -> tuple[Any, ...]:
    """CuPy would wrap an index that is out of range, and NumPy may write some values first."""
    for size, index in zip(array.shape, indices, strict=False):
        if index is not None and index.size and not -size <= index.min() <= index.max() < size:
            raise IndexError(
                f"index: expected indices within a size of {size}, "
                f"got {index.min()} to {index.max()}"
            )
    return tuple(slice(None) if index is None else index for index in indices)


def primitives(xp: ModuleType, special: ModuleType) -> dict[str, Callable[..., Array]]:
    """Functions of what a kernel gets after `out`."""

    def dividing(function: Callable[..., Array]) -> Callable[..., Array]:
        def divide(input: Array, other: Array) -> Array:
            if other.dtype.kind != "f" and not other.all():
                raise RuntimeError("ZeroDivisionError")
            return function(input, other)

        return divide

    def power(base: Array, exponent: Array) -> Array:
        if base.dtype.kind != "i":
            return xp.power(base, exponent)
        # NumPy refuses negative exponents. The answer is 0 unless the base is 1 or -1.
        negative = exponent < 0
        powers = xp.power(base, xp.where(negative, exponent & 1, exponent))
        return xp.where(negative & (abs(base) != 1), 0, powers)

    def argsort(input: Array, dim: int, descending: bool, stable: bool) -> Array:
        if not descending:
            return xp.argsort(input, dim, kind="stable")
        # Reversing before and after keeps equal elements in their order.
        order = xp.argsort(xp.flip(input, dim), dim, kind="stable")
        return input.shape[dim] - 1 - xp.flip(order, dim)

    def wide(input: Array) -> Any:
        """The dtype to accumulate in: NumPy sums pairwise only along the innermost dimension."""
        return np.float64 if input.dtype.kind == "f" else input.dtype

    return {
        "copy_": lambda source: source,
        "add": xp.add,
        "mul": xp.multiply,
        "div": xp.divide,
        "pow": power,
        "floor_divide": dividing(xp.floor_divide),
        "remainder": dividing(xp.remainder),
        "bitwise_and": xp.bitwise_and,
        "bitwise_xor": xp.bitwise_xor,
        "eq": xp.equal,
        "lt": xp.less,
        "where": xp.where,
        "floor": lambda input: xp.floor(input) if input.dtype.kind == "f" else input,
        "sqrt": xp.sqrt,
        "exp": xp.exp,
        "log": xp.log,
        "sin": xp.sin,
        "cos": xp.cos,
        "erf": special.erf,
        "sum": lambda input, dim: input.sum(dim, wide(input), keepdims=True),
        "prod": lambda input, dim: input.prod(dim, wide(input), keepdims=True),
        "amax": lambda input, dim: input.max(dim, keepdims=True),
        "argmax": lambda input, dim: input.argmax(dim, keepdims=True),
        "cumsum": lambda input, dim: input.cumsum(dim, wide(input)),
        "argsort": argsort,
        "bmm": xp.matmul,
        "index": lambda input, indices: input[checked_key(input, indices)],
        # Beyond groups "core" and "nn".
        "atan2": xp.arctan2,
        "gcd": xp.gcd,
        "erfc": special.erfc,
        "erfinv": special.erfinv,
        "lgamma": special.gammaln,
        "digamma": special.digamma,
        "polygamma_forward": lambda input, n: special.polygamma(n.astype(np.int64), input),
    }


def add_numpy() -> Backend:
    """Add the device "numpy"."""
    from scipy import special

    return ArrayBackend("numpy", np, special)


def add_cuda() -> Backend:
    """Add the device "cuda"."""
    try:
        import cupy
        from cupyx.scipy import special
    except ImportError as error:
        raise RuntimeError("device 'cuda': expected CuPy to be installed") from error
    return ArrayBackend("cuda", cupy, special)
