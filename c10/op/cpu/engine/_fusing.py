"""Turns the definition of a pointwise op into an inner loop.

Note [Fused definitions]
A pointwise op with no loop of its own would make a pass over memory for each op of its definition.
Instead the definition is recorded once for each dtype, and its ops' loops then run in turn on a
tile that stays in the cache. The steps that serve only one side of a `where` are skipped for a tile
in which no element takes that side. The results are those of the definition, bit for bit.
"""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.op.cpu.backend import cpu
from c10.op.cpu.engine._fused import (
    IN_REGISTERS,
    MAX_GUARDS,
    REGISTER_BYTES,
    FusedLoop,
    row_dtypes,
)
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.roles import Copy, Fill
from c10.op.state import Mode
from c10.op.table import ops

BOOL = dtypes["bool"]
LONGEST_TILE, SHORTEST_TILE = 512, 64
# Plans keep the address of a loop, so a program is never freed.
_programs: dict[tuple[Op, dtype], tuple[FusedLoop, list[dtype]] | None] = {}


class _UnfusableError(Exception):
    """The definition does something that no sequence of inner loops can."""


class _Value:
    """The result of a step: of the loop `name`, or if that is None of a conversion."""

    def __init__(self, kind: dtype, name: str | None, inputs: list[Any], detail: Any) -> None:
        self.dtype, self.name = kind, name
        self.inputs = inputs  # values, and constants as (number, dtype)
        self.detail = detail  # a loop's dtype to compute in; the part that a conversion takes
        self.users: list[_Value] = []
        self.branch: tuple[tuple[_Value, bool], ...] = ()  # the sides of `where`s that need it
        self.place = (0, 0)

    def sources(self) -> list[_Value]:
        return [value for value in self.inputs if isinstance(value, _Value)]


class _Recorder(Mode):
    """Gives each op a blank result, and writes down the steps that would compute it."""

    def __init__(self) -> None:
        self.steps: list[_Value] = []
        self.known: dict[int, tuple[Tensor, Any]] = {}  # by address: a blank, and its value
        self.seen: dict[Any, _Value] = {}

    def blank(self, kind: dtype, value: Any, shape: tuple[int, ...] = (1,)) -> Tensor:
        tensor = ops.empty(shape, dtype=kind, device=cpu.device)
        self.known[tensor.data_ptr()] = tensor, value
        return tensor

    def step(self, kind: dtype, name: str | None, inputs: list[Any], detail: Any) -> _Value:
        key = (kind, name, detail, *(x if isinstance(x, _Value) else repr(x) for x in inputs))
        if key not in self.seen:
            self.seen[key] = _Value(kind, name, inputs, detail)
            self.steps.append(self.seen[key])
        return self.seen[key]

    def converted(self, value: Any, kind: dtype) -> Any:
        if not isinstance(value, _Value):
            return value, kind
        return value if value.dtype is kind else self.step(kind, None, [value], None)

    def value_of(self, arg: Any) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        offset = arg.storage_offset()
        known = self.known.get(arg.data_ptr() - offset * arg.itemsize)
        if known is None or arg.shape != known[0].shape:
            raise _UnfusableError
        whole, value = known
        if arg.dtype is whole.dtype:
            return value
        if arg.dtype is not whole.dtype.to_real():
            raise _UnfusableError
        if not isinstance(value, _Value):
            return value.imag if offset else value.real
        if value.name == "from_parts" and isinstance(value.inputs[offset], _Value):
            return value.inputs[offset]
        return self.step(arg.dtype, None, [value], offset)

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.is_view:
            return op.apply(args)
        if isinstance(op, Pointwise) and op.is_replaceable(cpu.type_id):
            return self._pointwise(op, args)
        if not isinstance(op.role, Copy | Fill) or op.mutates:
            raise _UnfusableError
        made, value = op.apply(args), self.value_of(op.role.source(op, args))
        if made.numel() != 1:
            raise _UnfusableError
        value = self.converted(value, made.dtype) if isinstance(value, _Value) else made.item()
        return self.blank(made.dtype, value, made.shape)

    def _pointwise(self, op: Op, args: tuple[Any, ...]) -> Tensor:
        compute, result = op.dtypes_for(args)
        if compute is not BOOL and not (compute.is_differentiable and compute.itemsize >= 4):
            raise _UnfusableError
        if (kinds := row_dtypes(op.name, compute)) is None:
            with self:
                return op.apply_definition(args)
        inputs = list(map(self.converted, map(self.value_of, args), kinds[1:]))
        value = self.converted(self.step(kinds[0], op.name, inputs, compute), result)
        has_dims = any(isinstance(arg, Tensor) and arg.ndim for arg in args)
        return self.blank(result, value, (1,) * has_dims)


def _needed(steps: list[_Value], result: _Value) -> list[_Value]:
    """The steps that the result depends on, each with its users and its branch."""
    found = []
    for value in reversed(steps):
        if value is not result and not value.users:
            continue
        branches = [
            (*user.branch, (user, at == 1)) if user.name == "where" and at else user.branch
            for user in value.users
            for at, source in enumerate(user.inputs)
            if source is value
        ]
        for sides in zip(*branches, strict=False):
            if len(set(sides)) > 1:
                break
            value.branch += sides[:1]
        for source in value.sources():
            source.users.append(value)
        found.append(value)
    return found[::-1]


def _joined(steps: list[_Value]) -> list[_Value]:
    """A product that is only added to something joins that sum, as in Horner's rule."""
    gone = set()
    for value in steps:
        for term in value.sources() if value.name == "add" and value.dtype is not BOOL else ():
            if term.name == "mul" and len(term.users) == 1:
                other = value.inputs[value.inputs[0] is term]
                value.name, value.inputs = "add_scaled", [other, *term.inputs]
                gone.add(term)
                break
    return [value for value in steps if value not in gone]


def _in_order(steps: list[_Value], branch: tuple[Any, ...]) -> list[Any]:
    """The steps of a branch. A side of a `where` comes just before it, after the side's test."""
    found: list[Any] = []
    for value in steps:
        if value.branch == branch:
            for side in (True, False) if value.name == "where" else ():
                if inner := _in_order(steps, (*branch, (value, side))):
                    found += [(value, side), *inner]
            found.append(value)
    return found


def _assemble(order: list[Any], kinds: list[dtype]) -> FusedLoop:
    values = [value for value in order if isinstance(value, _Value)]
    last_user = {source: value for value in values for source in value.sources()}
    registers: dict[_Value, int] = {}
    free: list[int] = []
    count = 0
    for value in values[:-1]:
        if not free:
            free, count = [count], count + 1
        registers[value] = free.pop()
        ended = dict.fromkeys(x for x in value.sources() if last_user[x] is value)
        free += [registers[source] for source in ended if source in registers]
    size = max(value.dtype.itemsize for value in values)
    tile = min(REGISTER_BYTES // (max(count, 1) * size) & -SHORTEST_TILE, LONGEST_TILE)
    if not tile or len(order) - len(values) >= MAX_GUARDS:
        raise _UnfusableError
    for value, register in registers.items():
        value.place = IN_REGISTERS, register * tile * size

    def place(x: Any) -> Any:
        return x.place if isinstance(x, _Value) else x

    program = FusedLoop(kinds, tile, len(order))
    flags: dict[tuple[Any, ...], int] = {(): 0}
    for item in order:
        if not isinstance(item, _Value):
            choice, side = item
            flag = flags[(*choice.branch, item)] = len(flags)
            program.test(flags[choice.branch], place(choice.inputs[0]), side, flag)
            continue
        guard, places = flags[item.branch], [item.place, *map(place, item.inputs)]
        if item.name is not None:
            program.call(guard, places, item.name, item.detail)
        elif item.detail is None:
            program.convert(guard, places, item.dtype, item.inputs[0].dtype, 1)
        else:
            places[1] = places[1][0], places[1][1] + item.detail * item.dtype.itemsize
            program.convert(guard, places, item.dtype, item.dtype, 2)
    return program


def _compile(op: Op, compute: dtype) -> tuple[FusedLoop, list[dtype]]:
    recorder = _Recorder()
    inputs = [_Value(compute, "", [], None) for _ in op.signature.names]
    for at, value in enumerate(inputs):
        value.place = at + 1, 0
    blanks = tuple(recorder.blank(compute, value) for value in inputs)
    with recorder:
        found = op.apply_definition(blanks)
    result = recorder.value_of(found)
    if result not in recorder.steps:
        raise _UnfusableError
    kinds = [result.dtype, *[compute] * len(inputs)]
    return _assemble(_in_order(_joined(_needed(recorder.steps, result)), ()), kinds), kinds


def fused_loop(op: Op, compute: dtype) -> tuple[Any, ...] | None:
    """The addresses of a Loop and its `aux`, its cost and its operands' dtypes; or None."""
    key = op, compute
    if key not in _programs:
        try:
            program = _compile(op, compute)
        except _UnfusableError:
            program = None
        _programs.setdefault(key, program)
    return (*found[0].loop, found[1]) if (found := _programs[key]) else None
