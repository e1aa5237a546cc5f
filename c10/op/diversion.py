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
from c10.op.emulation import by_views, emulate, kernel_takes_unsigned, tensors_in, written_back
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.op.registry import backend_of_tensor, host_device
from c10.op.table import ops
from c10.op.transforms import DEFINITION, ON_HOST, Partwise

Args = tuple[Any, ...]
COMPLEX = COMPLEX64, COMPLEX128 = dtypes["complex64"], dtypes["complex128"]


def _is_complex(arg: Any) -> bool:
    if isinstance(arg, (Tensor, tuple, list)):
        return any(map(Tensor.is_complex, tensors_in((arg,))))
    return type(arg) is complex or (type(arg) is dtype and arg.is_complex)


def divert(op: Op, args: Args, tensors: list[Tensor], is_emulated: bool, is_named: bool) -> Any:
    """The result of a call, or NotImplemented if it can go on to the op's kernel after all.

    `is_emulated` says that a dtype is unsigned or of 8 bits, or an integer is beyond int64.
    `is_named` says that a number or a `dtype` argument, and not only a tensor, led here.
    """
    declared, names = op.functional or op, op.signature.names
    if tensors and "generator" in names and tensors_in([args[names.index("generator")]]):
        raise TypeError(f"{op.name}: expected a Generator or None as 'generator', got a tensor")
    if is_emulated:
        if not is_named and kernel_takes_unsigned(op, tensors):
            return NotImplemented
        if op.uints is not None and (found := by_views(op, args)) is not NotImplemented:
            return found
        return emulate(op, args)
    if isinstance(op, Reduction) and "dtype" in names:
        wanted = args[names.index("dtype")]
        if wanted not in (None, args[0].dtype):
            return op.apply((args[0].to(wanted), *args[1:]))
    if declared.complex is None:
        kinds = [*(t.dtype for t in tensors), *(arg for arg in args if type(arg) is dtype)]
        kind = next(filter(_is_complex, kinds), COMPLEX64)
        raise NotImplementedError(f"{op.name}: expected real numbers, got {kind}")
    if is_named or isinstance(declared, Pointwise):
        _check_numbers(declared, args, tensors)
    if tensors and _goes_on(declared, tensors):
        return NotImplemented
    if op is not declared:
        return _in_place(op, args)
    if op.complex is ON_HOST:
        device = tensors[0].device
        results = op.apply(map_tensors(args, lambda tensor: tensor.to(host_device())))
        return op.named_results(map_tensors((results,), lambda tensor: tensor.to(device))[0])
    if op.complex is DEFINITION or isinstance(op, (Pointwise, Reduction)):
        return op.apply_definition(args)
    count = op.signature.positional
    keywords = dict(zip(names[count:], args[count:], strict=True)) if count < len(args) else {}
    return op.named_results(op.complex_definition()(*args[:count], **keywords))


def _check_numbers(op: Op, args: Args, tensors: list[Tensor]) -> None:
    """Refuse a complex number that a real result would lose, such as `alpha` for real tensors."""
    if isinstance(op, Pointwise):
        is_real = op.dtypes_for(args)[0].name not in ("bool", "complex64", "complex128")
    else:
        is_real = bool(tensors) and not op.transparent and not any(map(Tensor.is_complex, tensors))
    for name, arg in zip(op.signature.names, args, strict=True) if is_real else ():
        if _is_complex(arg):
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
        elif _is_complex(arg):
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
