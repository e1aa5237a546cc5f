"""Ops on uint16, uint32, uint64 and the 8-bit floats, computed by the kernels of other dtypes.

Note [Unsigned integers]
An unsigned tensor is viewed as the signed one of its size, where the op's `uints=` says that
this gives the right bits. Sums and products agree modulo a power of two, and flipping the top bit
turns the unsigned order into the signed one. Pointwise ops can also widen uint16 and uint32, which
the host does tile by tile. Any other op runs its definition, whose own ops come here in turn.
"""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from typing import Any

from c10._tensor import Tensor
from c10.guts.checks import check
from c10.guts.dtype import can_cast, dtype, dtypes, promote_types
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.op.registry import backend_of_tensor
from c10.op.roles import IndexedWrite, Join
from c10.op.table import ops
from c10.op.transforms import BY_FUNCTION, COUNTS, LINEAR, MODULAR, ORDERED, POSITIONS

Args = tuple[Any, ...]
UINT16, UINT32, UINT64, INT64 = (dtypes[name] for name in ("uint16", "uint32", "uint64", "int64"))
SIGNED = {kind: dtypes[kind.name[1:]] for kind in (UINT16, UINT32, UINT64)}
WIDER = {UINT16: dtypes["int32"], UINT32: INT64}
EIGHT_BIT = dtypes["float8_e4m3fn"], dtypes["float8_e5m2"]


def tensors_in(args: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(tuple(args), found.append)
    return found


def is_beyond_int64(value: Any) -> bool:
    return type(value) is int and value >= 2**63


def as_int64(value: Any) -> Any:
    """An unsigned index or count. Those that int64 can't hold become its largest value."""
    if not (isinstance(value, Tensor) and value.dtype in SIGNED):
        return 2**63 - 1 if is_beyond_int64(value) else value
    found = value.to(INT64)
    return found.masked_fill(found < 0, 2**63 - 1) if value.dtype is UINT64 else found


def emulate(op: Op, args: Args) -> Any:
    """The result of a call, or NotImplemented if it can go on to the op's kernel after all."""
    declared = op.functional or op
    kinds = {tensor.dtype for tensor in tensors_in(args)} | {a for a in args if type(a) is dtype}
    for kind in kinds.intersection(EIGHT_BIT):
        return _through_float32(op, args, kind) if op is declared else written_back(op, args)
    if isinstance(declared, Pointwise):
        return _pointwise(op, args)
    for at, arg in enumerate(args):
        if type(arg) is int and is_beyond_int64(arg) and UINT64 not in kinds:
            name = op.signature.names[at]
            raise OverflowError(f"{op.name}: expected '{name}' to fit int64, got a larger integer")
    how = declared.uints
    if isinstance(op, Reduction) and _has_kernel(op, args):
        return NotImplemented
    if how is COUNTS:
        return op.apply(map_tensors(args, as_int64))
    places = _value_places(op)
    for at, arg in enumerate(args):
        if at not in places and (index := as_int64(arg)) is not arg:
            return op.apply((*args[:at], index, *args[at + 1 :]))
    if how is MODULAR or (how in (ORDERED, POSITIONS) and op is declared):
        if not isinstance(declared, Reduction):
            return _on_values(op, args, places)
        if op is declared:
            return _reduced(op, args)
    return _defined(op, args) if op is declared else written_back(op, args)


def by_views(op: Op, args: Args) -> Any:
    """A shorter way through `emulate`, for a call whose values are tensors of one unsigned dtype.

    It gives NotImplemented for any other call.
    """
    if not (places := _plain_places(op)):
        return NotImplemented
    if isinstance(op, Reduction) and (args[0].dtype is not UINT64 or _orders_uint64(op, args)):
        return NotImplemented
    given, flips = [*args], op.uints is not MODULAR
    kind: Any = None
    for at, arg in enumerate(args):
        if at not in places or arg is None:
            if type(arg) is dtype or is_beyond_int64(arg):
                return NotImplemented
            continue
        views = []
        for tensor in arg if type(arg) is tuple else (arg,):
            if not isinstance(tensor, Tensor):
                return NotImplemented
            if tensor.dtype is not kind:
                if kind is not None or tensor.dtype not in SIGNED:
                    return NotImplemented
                kind, bits = tensor.dtype, SIGNED[tensor.dtype]
            views.append(signed(tensor, kind, True) if flips else tensor.view(bits))
        given[at] = tuple(views) if type(arg) is tuple else views[0]
    if kind is None:
        return NotImplemented
    found = op.apply(tuple(given))
    return _restored(op, found, kind) if flips or type(found) is not Tensor else found.view(kind)


@lru_cache(1024)
def _plain_places(op: Op) -> set[int]:
    """The parameters that hold values, for an op that `by_views` can serve; else nothing."""
    if op.functional is not None or op.mutates or isinstance(op, Pointwise):
        return set()
    if isinstance(op, Reduction):  # The host's kernels take the other unsigned dtypes.
        return {0} if op.uints in (ORDERED, POSITIONS) else set()
    if op.uints not in (MODULAR, ORDERED, POSITIONS):
        return set()
    kinds = op.signature.annotations
    return {at for at in _value_places(op) if kinds[at].startswith(("Tensor", "Operand", "Number"))}


@lru_cache(1024)
def _value_places(op: Op) -> list[int]:
    """The parameters that hold values, as opposed to indices and masks."""
    names = op.signature.names
    named = getattr((op.functional or op).complex, "names", None) or set(names) - {"index"}
    return [at for at, name in enumerate(names) if name in named]


def _defined(op: Op, args: Args) -> Any:
    if op.uints is BY_FUNCTION:
        return getattr(import_module("c10.op.unsigned"), op.name)(*args)
    if op.definition is None:
        raise NotImplementedError(f"{op.name}: expected a signed or floating dtype, got unsigned")
    return op.apply_definition(args)


def written_back(op: Op, args: Args) -> Tensor:
    """An in-place op, as the plain one and a copy."""
    target = args[0]
    if any(tensor.requires_grad for tensor in tensors_in(args)):
        args = map_tensors(args, Tensor.clone)  # The backward pass may need the old values.
    result = op.functional.apply(args)
    check(
        result.shape == target.shape and can_cast(result.dtype, target.dtype),
        "{}: expected a result that fits {} of {}, got {} of {}",
        op.name, target.dtype, tuple(target.shape), result.dtype, tuple(result.shape),
    )  # fmt: skip
    return target.copy_(result)


def _through_float32(op: Op, args: Args, kind: dtype) -> Any:
    """Ops that select, compare or move elements are exact in float32. The others are refused."""
    if type(op) is Op and op.derivative is None and not op.mutates:
        return op.apply_definition(args)
    if isinstance(op, Pointwise):
        is_exact = bool(op.masks) or op.dtypes_for(args)[1].name == "bool"
    else:
        only_moves = op.role is None or isinstance(op.role, IndexedWrite)
        is_exact = (op.tangent is LINEAR or op.uints is MODULAR) and only_moves
        is_exact = (is_exact or isinstance(op.role, Join)) and not isinstance(op, Reduction)
    floats = {tensor.dtype for tensor in tensors_in(args) if tensor.dtype.is_differentiable}
    if not is_exact or floats != {kind}:
        raise NotImplementedError(
            f"{op.name}: expected a dtype with arithmetic, got {kind}; convert it with .float()"
        )
    found = op.apply(map_tensors(args, lambda t: t.float() if t.dtype is kind else t))
    return found.to(kind) if found.is_floating_point() else found


def signed(value: Any, kind: dtype, flips: bool = False) -> Any:
    """A tensor or number as `kind`, in the signed dtype of that size; if `flips`, in order."""
    half = 1 << 8 * kind.itemsize - 1
    if isinstance(value, Tensor):
        bits = value.to(kind).view(SIGNED[kind])
        return bits ^ -half if flips else bits
    return (int(value) + half * (not flips)) % (2 * half) - half


def unsigned(bits: Tensor, kind: dtype, flips: bool = False) -> Tensor:
    """The inverse of `signed`, for a fresh result."""
    return (bits ^ -(1 << 8 * kind.itemsize - 1) if flips else bits).view(kind)


def _restored(op: Op, found: Any, kind: dtype) -> Any:
    """The first result holds values, and any others hold positions or counts."""
    if op.uints is POSITIONS:
        return found
    if isinstance(found, Tensor):
        return unsigned(found, kind, op.uints is ORDERED)
    return op.named_results((_restored(op, found[0], kind), *found[1:]))


def _reduced(op: Op, args: Args) -> Any:
    values, kind = list(args), args[0].dtype
    if "dtype" in op.signature.names:  # Sums and products are in int64, or uint64 for uint64.
        at = op.signature.names.index("dtype")
        kind = args[at] or (UINT64 if kind is UINT64 else INT64)
        values[at] = SIGNED.get(kind, kind)
        if kind not in SIGNED:
            return op.apply((args[0].to(kind), *values[1:]))
    values[0] = signed(args[0], kind, op.uints is not MODULAR)
    return _restored(op, op.apply(tuple(values)), kind)


def _on_values(op: Op, args: Args, places: list[int]) -> Any:
    declared, kinds = op.functional or op, op.signature.annotations
    tensors = tensors_in(args[at] for at in places)
    kind = tensors[0].dtype
    for other in {tensor.dtype for tensor in tensors} - {kind}:
        may_promote = isinstance(op.role, Join) or declared.uints is POSITIONS
        check(may_promote, "{}: expected one dtype, got {} and {}", op.name, kind, other)
        kind = promote_types(kind, other)
    if kind.is_floating_point and declared.uints is POSITIONS and all(map(_is_integer, tensors)):
        return _defined(op, args)  # Floats would not compare them exactly.
    flips = declared.uints is not MODULAR

    def stand_in(tensor: Tensor) -> Tensor:
        return signed(tensor, kind, flips) if kind in SIGNED else tensor.to(kind)

    def convert(arg: Any, annotation: str) -> Any:
        if isinstance(arg, Tensor | tuple) and "Ints" not in annotation:
            return map_tensors((arg,), stand_in)[0]
        if annotation in ("Operand", "Number") and kind in SIGNED:
            fits = not isinstance(arg, complex) and abs(arg) < 256**kind.itemsize
            check(fits, "{}: expected a value that {} can hold, got {}", op.name, kind, arg)
            return signed(arg, kind, flips)
        return arg

    given = [convert(arg, kinds[at]) if at in places else arg for at, arg in enumerate(args)]
    found = op.apply(tuple(given))
    if op is not declared:
        return args[0]
    return _restored(op, found, kind) if kind in SIGNED else found


def _pointwise(op: Op, args: Args) -> Any:
    if _has_loops(op.functional or op, args):
        return NotImplemented
    if op.functional is not None:
        return written_back(op, args)
    compute, result = op.dtypes_for(args)
    promotes = [op.promoting >> at & 1 for at in range(len(args))]
    for name, arg, is_own in zip(op.signature.names, args, promotes, strict=False):
        if not is_own and isinstance(arg, Tensor) and arg.dtype in SIGNED:  # Only a mask can be.
            raise RuntimeError(f"{op.name}: expected '{name}' to be of c10.bool, got {arg.dtype}")

    def applied(change: Any, other: Any = lambda number: number) -> Tensor:
        pairs = zip(args, promotes, strict=True)
        return op.apply(tuple(change(arg) if is_own else other(arg) for arg, is_own in pairs))

    if op.uints is ORDERED and not result.is_differentiable:
        if result is UINT64:
            bound = _at_least_zero if op.by_value else lambda x: x
            return unsigned(applied(lambda x: signed(bound(x), UINT64, True)), UINT64, True)
        if op.by_value and result.name != "bool":
            return applied(as_int64).to(result)
        if op.by_value and all(map(_is_integer, args)):
            return _compared(op, *args)
    if compute is UINT64:
        if op.uints is not MODULAR:
            return _defined(op, args)
        return unsigned(applied(lambda x: signed(x, UINT64)), UINT64)
    if any(map(is_beyond_int64, args)) and not compute.is_differentiable:
        raise OverflowError(f"{op.name}: expected numbers that fit int64, got a larger integer")

    def number(x: Any) -> Any:
        return float(x) if is_beyond_int64(x) else x

    wide = WIDER.get(compute, compute)
    return applied(lambda x: x.to(wide) if isinstance(x, Tensor) else number(x), number).to(result)


def _is_on_host(op: Op, args: Args) -> bool:
    """Whether the call would go to a compiled kernel of the host."""
    backends = {backend_of_tensor(tensor) for tensor in tensors_in(args)}
    if len(backends) != 1 or not (host := backends.pop()).is_host:
        return False
    kernel = op.kernel(host.type_id)
    return isinstance(kernel, op.compiled_kernel_type) and op.is_replaceable(host.type_id)


def _has_loops(op: Op, args: Args) -> bool:
    """Whether the host's kernel takes the call. If so, the next such call does not come here."""
    taken = (UINT16, UINT32, UINT64) if op.uints is MODULAR else (UINT16, UINT32)
    if any(is_beyond_int64(arg) or type(arg) is complex for arg in args):
        return False
    if not all(tensor.dtype.is_basic or tensor.dtype in taken for tensor in tensors_in(args)):
        return False
    if found := _is_on_host(op, args):
        op.admit(*taken, on_host=True)
    return found


def kernel_takes_unsigned(op: Op, tensors: list[Tensor]) -> bool:
    """Whether the host's kernel says that it `takes_unsigned`, which means uint16 and uint32."""
    if not (op.kernels and tensors and (host := backend_of_tensor(tensors[0])).is_host):
        return False
    if not hasattr(op.kernel(host.type_id), "takes_unsigned"):
        return False
    op.admit(*WIDER, on_host=True)
    kinds = {tensor.dtype for tensor in tensors}.difference(WIDER)
    on_host = all(backend_of_tensor(tensor) is host for tensor in tensors)
    return on_host and all(kind.is_basic for kind in kinds)


def _orders_uint64(op: Op, args: Args) -> bool:
    host = backend_of_tensor(args[0])
    return host.is_host and hasattr(op.kernels and op.kernel(host.type_id), "orders_uint64")


def _has_kernel(op: Op, args: Args) -> bool:
    """As `_has_loops`, for a reduction. Its kernel converts in tiles, uint64 to int64."""
    is_exact = op.uints not in (ORDERED, POSITIONS) or _orders_uint64(op, args)
    taken = (UINT16, UINT32, UINT64) if is_exact else (UINT16, UINT32)
    if args[0].dtype not in taken or any(type(arg) is dtype for arg in args):
        return False
    if found := (op.uints is not None or op.derivative == {}) and _is_on_host(op, args):
        op.admit(*taken, on_host=True)
    return found


def _is_integer(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.dtype.is_differentiable
    return isinstance(value, int)


def _at_least_zero(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clamp(min=0) if value.dtype.is_signed else value
    return min(max(value, 0), 2**64 - 1)


def _compared(op: Op, *operands: Any) -> Tensor:
    """Integers of any kind, by value: by their signs if one is negative, and else as uint64."""
    found = op.apply(tuple(signed(x, UINT64, True) for x in operands))
    for at, x in enumerate(operands):  # At most one of them has a sign.
        if x.dtype.is_signed if isinstance(x, Tensor) else x < 0:
            ranks = ops.arange(2, device=found.device)
            below = op.apply((ranks[at], ranks[1 - at]))
            return ops.where(x < 0, below, found) if isinstance(x, Tensor) else found.copy_(below)
    return found
