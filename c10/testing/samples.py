"""A valid call for every declared op, in any dtype, layout and size, for any library.

call = sample(c10.flip, n=100, dtype=c10.float64, layout="transposed")
ours = call.to(c10)
theirs = call.to(torch)            # the same values and strides; also numpy
ours.run(function_of(c10.flip, c10)), theirs.run(function_of(c10.flip, torch))
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

import c10
from c10.op.declare import FLOATS
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.table import FUNCTION, INPLACE, LINALG, METHOD, NN, OUT
from c10.testing.comparison import as_array

# Only "broadcast" changes values: it repeats the first row of the last tensor. PyTorch has no
# "reversed" tensors, whose strides are negative.
LAYOUTS = ("dense", "transposed", "sliced", "broadcast", "reversed")
# The ranges tried, in order, for a pointwise op that has no sample of its own.
_DOMAINS = ((-2.0, 2.0), (0.1, 0.9), (1.1, 3.0))
_BY_NAME = {"dim": -1, "dims": (-1,)}
_BY_ANNOTATION = {"int": 1, "float": 0.5, "Number": 2, "bool": False}


def leaves(value: Any, kind: Any = c10.Tensor) -> Iterator[Any]:
    """The instances of `kind` in nested tuples, lists and dicts."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item, kind)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested tuples, lists and dicts, with `change` applied to all else."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(mapped(item, change) for item in value)
    return change(value)


@dataclass(frozen=True)
class Call:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self, function: Callable[..., Any], **more: Any) -> Any:
        """The result of `function` on these arguments."""
        return function(*self.args, **self.kwargs, **more)

    def tensors(self, kind: Any = c10.Tensor) -> list[Any]:
        """The tensors among the arguments; for another library's, give its class."""
        return list(leaves((self.args, self.kwargs), kind))

    def map(self, change: Callable[[Any], Any]) -> Call:
        """The call with `change` applied to each tensor, number and other plain value."""
        return Call(mapped(self.args, change), mapped(self.kwargs, change))

    def to(
        self, library: ModuleType = c10, device: str = "cpu", *, requires_grad: bool = False
    ) -> Call:
        """A copy, strides included, for a device of c10 or PyTorch, or for NumPy."""

        def wants_grad(value: c10.Tensor) -> bool:
            return requires_grad and value.dtype.is_differentiable

        def translated(value: Any) -> Any:
            if isinstance(value, c10.Tensor):
                copy = _copied(value, library, device)
                return copy.requires_grad_() if wants_grad(value) else copy
            if isinstance(value, c10.dtype):
                return getattr(library, value.name)
            return device if isinstance(value, c10.device) else value

        return self.map(translated)


def _copied(tensor: c10.Tensor, library: Any, device: str) -> Any:
    shape, strides = tuple(tensor.shape), tensor.stride()
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    offset = -sum(reach for reach in reaches if reach < 0) if tensor.numel() else 0
    extent = sum(map(abs, reaches)) + 1 if tensor.numel() else 0
    flat = as_array(tensor.as_strided((extent,), (1,), tensor.storage_offset() - offset))
    if library is np:
        strides = tuple(stride * flat.itemsize for stride in strides)
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, strides)
    copy = library.from_numpy(flat).to(getattr(library, tensor.dtype.name), copy=True)
    return copy.to(device).as_strided(shape, strides, offset).detach()


def _laid_out(value: Any, layout: str) -> Any:
    if not isinstance(value, c10.Tensor) or not value.ndim:
        return value
    if layout == "transposed":
        order = tuple(reversed(range(value.ndim)))
        return value.permute(order).contiguous().permute(order)
    if layout == "sliced":
        return value.new_zeros((*value.shape, 2))[..., 1].copy_(value)
    if layout == "reversed":
        return value[..., ::-1].clone(memory_format=c10.contiguous_format)[..., ::-1]
    return value


class _Maker:
    """The `make` that an op's `sample` is given."""

    def __init__(self, dtype: c10.dtype, seed: int, domain: tuple[float, float]) -> None:
        self.dtype, self.domain = dtype, domain
        self.reshaped: dict[tuple[int, ...], tuple[int, ...]] = {}
        self.random = np.random.default_rng(seed)
        self.made: list[c10.Tensor] = []

    def __call__(
        self, *shape: int, low: Any = None, high: Any = None, dtype: c10.dtype | None = None
    ) -> c10.Tensor:
        """Values in `[low, high)`. Integers given no bounds are not zero, so they can divide."""
        dtype, shape = dtype or self.dtype, self.reshaped.get(shape, shape)
        values: Any
        if dtype is c10.bool:
            values = self.random.random(shape) < 0.5
        elif dtype.is_differentiable:
            low, high = _filled_in(low, high, *self.domain)
            values = self.random.uniform(low, high, shape)
            if dtype.is_complex:
                values = values + 1j * self.random.uniform(low, high, shape)
        elif low is None and high is None:
            signs = self.random.choice([-1, 1], shape) if dtype.is_signed else 1
            values = self.random.integers(1, 10, shape) * (signs if self.domain[0] < 0 else 1)
        else:
            low, high = (int(np.ceil(bound)) for bound in _filled_in(low, high, 0, 10))
            low = low if dtype.is_signed else max(low, 0)
            values = self.random.integers(low, max(high, low + 1), shape)
        self.made.append(c10.tensor(np.asarray(values), dtype=dtype, device="cpu"))
        return self.made[-1]


def _filled_in(low: Any, high: Any, least: float, most: float) -> tuple[float, float]:
    if low is None:
        low = least if high is None or least < high else high - 1
    return low, (max(most, low + 1) if high is None else high)


def _from_signature(op: Op, make: _Maker, n: int) -> tuple[Any, ...]:
    signature = op.signature
    args, kwargs = [], {}
    for index, (name, annotation) in enumerate(
        zip(signature.names, signature.annotations, strict=True)
    ):
        kind = annotation.removesuffix(" | None").removeprefix("Var")
        if name in signature.defaults:
            continue
        if kind == "Mask":
            value: Any = make(n, n, dtype=c10.bool)
        elif kind == "Tensors":
            value = (make(n, n), make(n, n))
        elif kind == "Ints":
            value = _BY_NAME["dims"] if name in _BY_NAME else (n, n)
        elif kind == "dtype":
            value = make.dtype
        elif name in _BY_NAME or kind in _BY_ANNOTATION:
            value = _BY_NAME.get(name, _BY_ANNOTATION.get(kind))
        else:
            value = make(n, n)
        if index < signature.positional:
            args.append(value)
        else:
            kwargs[name] = value
    return (*args, kwargs)


@functools.cache
def _domain(op: Op) -> tuple[float, float]:
    if op.sample is None and isinstance(op, Pointwise) and op.accepts & FLOATS:
        for domain in _DOMAINS:
            result = _dense_call(op, _Maker(c10.float64, 0, domain), 8).run(op)
            if not np.isnan(as_array(result)).any():
                return domain
    return _DOMAINS[0]


def _dense_call(op: Op, make: _Maker, n: int) -> Call:
    args = tuple(op.sample(make, n) if op.sample else _from_signature(op, make, n))
    has_keywords = bool(args) and isinstance(args[-1], dict)
    call = Call(args[:-1], args[-1]) if has_keywords else Call(args, {})
    if call.tensors():
        return call
    placement = {"dtype": make.dtype, "device": c10.device("cpu")}
    names = op.public_signature.names
    given = min(len(call.args), op.public_signature.positional)
    filled = [placement.get(name) for name in names[:given]] + [None] * (len(call.args) - given)
    return Call(
        tuple(other if arg is None else arg for arg, other in zip(call.args, filled, strict=True)),
        {name: placement[name] for name in names[given:] if name in placement} | call.kwargs,
    )


def _along(op: Op, call: Call, dim: int) -> Call:
    names = op.public_signature.names
    name = "dims" if "dims" in names else "dim"
    value, place = (dim,) if name == "dims" else dim, names.index(name)
    if place < len(call.args):
        return Call((*call.args[:place], value, *call.args[place + 1 :]), call.kwargs)
    return Call(call.args, call.kwargs | {name: value})


def sample(
    op: Op,
    n: int = 4,
    *,
    dtype: c10.dtype = c10.float32,
    layout: str = "dense",
    seed: int = 0,
    columns: int | None = None,
    dim: int | None = None,
) -> Call:
    """A call of `op` on about `n * n` elements, on the CPU. `n` is 4 or more.

    `columns` reshapes its square matrices, and `dim` replaces the dimension that it works along.
    The op may refuse these or the dtype, and a view the layout: see `accepts`.
    """
    if layout not in LAYOUTS:
        raise ValueError(f"sample: expected a layout among {LAYOUTS}, got {layout!r}")
    op = op.functional or op
    make = _Maker(dtype, seed, _domain(op))
    if columns:
        make.reshaped[n, n] = n * n // columns, columns
    call = _dense_call(op, make, n)
    if dim is not None:
        call = _along(op, call, dim)
    if layout != "broadcast":
        return call.map(lambda value: _laid_out(value, layout))
    written = call.tensors()[:1] if op.mutates or op.name.endswith("_") else []
    free = [made for made in make.made if made.ndim and not any(made is t for t in written)]
    return call.map(lambda t: t[:1].expand(t.shape) if free and t is free[-1] else t)


def accepts(op: Op, dtype: c10.dtype = c10.float32, layout: str = "dense", **more: Any) -> bool:
    """Whether the op takes its sample in this dtype and layout, with `more` of `sample`'s."""
    try:
        sample(op, dtype=dtype, layout=layout, **more).run(op)
    except RecursionError:  # a RuntimeError, but no refusal
        raise
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    return True


def forms_of(op: Op) -> list[str]:
    """The ways that an op is public: some of "function", "method", "in-place" and "out"."""
    flags = {"function": FUNCTION | NN | LINALG, "method": METHOD, "in-place": INPLACE, "out": OUT}
    forms = op.forms | FUNCTION * bool(op.forms and op.name.startswith(("special_", "fft_")))
    return [form for form, flag in flags.items() if forms & flag]


def function_of(op: Op, library: Any = c10, form: str | None = None) -> Callable[..., Any] | None:
    """What a library calls one form of an op, by default its first; None if it has no such name.

    For the form "out", the caller adds `out=`.
    """
    if not forms_of(op):
        return op if library is c10 else None
    form = form or forms_of(op)[0]
    if form not in forms_of(op):
        return None
    tensor = getattr(library, "Tensor", np.ndarray)
    name = op.name + "_" * (form == "in-place")
    if form == "method" or (form == "in-place" and op.forms & METHOD):
        return getattr(tensor, name, None)
    if op.forms & LINALG and (name.startswith("linalg_") or not op.forms & FUNCTION):
        return getattr(library.linalg, name.removeprefix("linalg_"), None)
    topic, _, short = name.partition("_")
    if not op.forms & (FUNCTION | NN) and topic in ("special", "fft"):
        return getattr(getattr(library, topic, None), short, None)
    if not op.forms & FUNCTION:
        library = getattr(getattr(library, "nn", None), "functional", library)
    return getattr(library, name, None)
