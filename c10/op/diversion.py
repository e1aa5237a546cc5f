"""Calls that have a dtype for which the op's kernels are not written. See Note [Diversion]."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from c10._tensor import Tensor
from c10.guts.checks import check
from c10.guts.dtype import dtype, dtypes
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.emulation import UINT64, by_views, emulate, is_beyond_int64, tensors_in, written_back
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.op.registry import backend_of_tensor, host_device
from c10.op.table import ops
from c10.op.transforms import DEFINITION, ON_HOST, Partwise

Args = tuple[Any, ...]
BASIC = {kind for kind in dtypes.values() if kind.is_basic}
COMPLEX = COMPLEX64, COMPLEX128 = dtypes["complex64"], dtypes["complex128"]


def _dtypes(args: Args, tensors: list[Tensor] | None = None) -> set[dtype]:
    """The dtypes of the call that are not basic. An integer beyond int64 counts as uint64."""
    found = {tensor.dtype for tensor in (tensors_in(args) if tensors is None else tensors)}
    for arg in args:
        if (kind := type(arg)) is dtype:
            found.add(arg)
        elif kind is complex:
            found.add(COMPLEX64)
        elif kind is int and is_beyond_int64(arg):
            found.add(UINT64)
    return found - BASIC


def divert(op: Op, args: Args) -> Any:
    """The result of a call, or NotImplemented if it can go on to the op's kernel after all."""
    if op.uints is not None and (found := by_views(op, args)) is not NotImplemented:
        return found
    declared, tensors, names = op.functional or op, tensors_in(args), op.signature.names
    kinds = _dtypes(args, tensors)
    if tensors and "generator" in names and tensors_in([args[names.index("generator")]]):
        raise TypeError(f"{op.name}: expected a Generator or None as 'generator', got a tensor")
    if kinds.difference(COMPLEX):
        return emulate(op, args)
    if isinstance(op, Reduction) and "dtype" in op.signature.names:
        wanted = args[op.signature.names.index("dtype")]
        if wanted not in (None, args[0].dtype):
            return op.apply((args[0].to(wanted), *args[1:]))
    if declared.complex is None:
        raise NotImplementedError(f"{op.name}: expected real numbers, got {kinds.pop()}")
    _check_numbers(declared, args, tensors)
    if tensors and _goes_on(declared, tensors):
        return NotImplemented
    if op is not declared:
        return _in_place(op, args)
    if op.complex is ON_HOST:
        device = tensors[0].device
        results = op.apply(map_tensors(args, lambda tensor: tensor.to(host_device())))
        return op.named_results(map_tensors((results,), lambda tensor: tensor.to(device))[0])
    if op.complex is DEFINITION or isinstance(op, Pointwise | Reduction):
        return op.apply_definition(args)
    count = op.signature.positional
    keywords = dict(zip(names[count:], args[count:], strict=True))
    return op.named_results(op.complex_definition()(*args[:count], **keywords))


def _check_numbers(op: Op, args: Args, tensors: list[Tensor]) -> None:
    """Refuse a complex number that a real result would lose, such as `alpha` for real tensors."""
    if isinstance(op, Pointwise):
        is_real = op.dtypes_for(args)[0].name not in ("bool", "complex64", "complex128")
    else:
        is_real = bool(tensors) and not op.transparent and not any(map(Tensor.is_complex, tensors))
    for name, arg in zip(op.signature.names, args, strict=True) if is_real else ():
        if _dtypes((arg,)):
            raise RuntimeError(f"{op.name}: expected a real '{name}' for real tensors, got {arg}")


def _goes_on(op: Op, tensors: list[Tensor]) -> bool:
    """Whether vmap can batch the call, or the host's kernel says that it `takes_complex`."""
    backends = set(map(backend_of_tensor, tensors))
    for backend in backends:
        if hasattr(backend, "batched_like"):
            is_batchable = op.batch is not None or isinstance(op, Pointwise)
            return op.complex is ON_HOST or (op.holomorphic and is_batchable)
    if len(backends) != 1 or not (host := backends.pop()).is_host:
        return op.complex is ON_HOST and any(tensor.is_meta for tensor in tensors)
    kernel = (op.kernels or isinstance(op, Pointwise)) and op.kernel(host.type_id)
    if op.complex is ON_HOST or getattr(kernel, "takes_complex", False):
        op.admit(*COMPLEX, on_host=True)
        return True
    return False


def _in_place(op: Op, args: Args) -> Tensor:
    target = args[0]
    if isinstance(op.functional.complex, Partwise) and getattr(op.functional, "updates", False):
        for part in _parts(op.functional, args):
            op.apply(part)
        return target
    return written_back(op, args)


def _parts(op: Op, args: Args) -> list[Args]:
    """The arguments for the real parts, and those for the imaginary parts."""
    real, imag = list(args), list(args)
    first = args[op.signature.names.index(op.complex.names[0])]
    for at, (name, arg) in enumerate(zip(op.signature.names, args, strict=True)):
        if name in op.complex.names and arg is not None:
            if isinstance(arg, Tensor) and isinstance(first, Tensor):
                fits = arg.dtype is first.dtype or (first.is_complex() and not arg.ndim)
                message = "{}: expected '{}' of {}, got {}"
                check(fits, message, op.name, name, first.dtype, arg.dtype)
            real[at], imag[at] = _split(arg)
        elif type(arg) is dtype and arg.is_complex:
            real[at] = imag[at] = arg.to_real()
        elif _dtypes((arg,)):
            raise RuntimeError(f"{op.name}: expected '{name}' to be real, got a complex value")
    return [tuple(real), tuple(imag)]


def _split(value: Any) -> Args:
    if isinstance(value, tuple):
        return tuple(zip(*map(_split, value), strict=True))
    if not isinstance(value, Tensor):
        return value.real, value.imag
    return value.real, value.imag if value.is_complex() else ops.zeros_like(value)


def find_definition(op: Op) -> Callable[..., Any]:
    """The function that an op's `complex=` stands for."""

    def by_parts(*args: Any, **keywords: Any) -> Tensor:
        return ops.from_parts(*map(op.apply, _parts(op, (*args, *keywords.values()))))

    if isinstance(op.complex, Partwise):
        return by_parts
    return op.complex if callable(op.complex) else getattr(import_module(op.complex), op.name)
