"""From a call, or from a stretch of a traced graph, to a program."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import count
from typing import Any, ClassVar

from c10._tensor import Tensor
from c10.codegen.kernels import generate
from c10.codegen.printer import ERRORS, MAX_TICKETS, TICKETS, Kernel
from c10.codegen.stages import BUILDERS, DECLINED
from c10.codegen.terms import Stage
from c10.gpu import attention
from c10.gpu.program import Launch, Program
from c10.gpu.runtime import TICKET_SETS, Runtime
from c10.guts.dtype import dtype
from c10.ir.graph import Graph
from c10.ir.inlining import Inliner, NotInlined
from c10.ir.lowering import Lowering
from c10.ir.node import Buffer, Number, Value
from c10.ir.passes.buffer_reuse import share_memory
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.random import Generator
from c10.op.reduction import Reduction

# In a plan, a temporary of up to this size stays unused for some launches after its last reader,
# since using its memory again would make launches wait that could run side by side.
MAX_RESTING_BYTES = 1 << 22
RESTING_LAUNCHES = 16
ALIGNMENT = 256


class Planner(Lowering):
    """The lowering of a GPU, which eager calls go through as well."""

    whole_graph = True
    folds_constants = False  # A kernel computes a constant in less time than it would load it.
    definitions: ClassVar = attention.DEFINITIONS

    def __init__(self, backend: Any, runtime: Runtime) -> None:
        super().__init__(backend)
        self.runtime = runtime

    def keeps(self, op: Op) -> bool:
        return op in BUILDERS and op.is_replaceable(self.backend.type_id)

    def declines(self, op: Op, args: tuple[Any, ...]) -> bool:
        return op in DECLINED and DECLINED[op](*args)

    def compile(self, graph: Graph) -> Program:
        return self._program(graph, True)

    def plan(
        self,
        op: Op,
        call: Any,
        args: tuple[Any, ...],
        variables: tuple[bool, ...],
        fixed: tuple[int, ...],
        compute: dtype | None,
    ) -> tuple[Program | bool, tuple[int, ...]]:
        """The program of an eager call or False, and the numbers whose values it depends on."""
        inputs: list[Value] = []
        for tensor, alias in zip(call.tensors, call.aliases(), strict=True):
            geometry = tensor.dtype, tuple(tensor.shape), tensor.stride()
            value = Value.root(self.backend.device, *geometry)
            inputs.append(value if alias < 0 else Value(inputs[alias].buffer, *geometry))
        while True:
            try:
                with self.sketch.recording() as inliner:
                    _inline(inliner, op, self.values(args, inputs, variables, fixed), compute)
                return self._program(Graph(inputs, inliner.calls, []), False), fixed
            except NotInlined as refusal:
                if not refusal.numbers:
                    return False, fixed
                fixed = tuple(sorted({*fixed, *refusal.numbers}))

    def values(
        self, args: Sequence[Any], inputs: list[Value], variables: Sequence[bool], fixed: Any
    ) -> tuple[Any, ...]:
        """The arguments with a Value for each tensor, and a Number for what may vary."""
        supply, positions, found = iter(inputs), count(), []
        for arg, is_variable in zip(args, variables, strict=True):
            if type(arg) is Generator:
                arg = next(positions)
            elif is_variable and not isinstance(arg, Tensor):
                at = next(positions)
                arg = arg if at in fixed else Number(at)
            found.append(arg)
        return map_tensors(tuple(found), lambda tensor: next(supply))

    def _program(self, graph: Graph, is_plan: bool) -> Program:
        self.backend.check_usable()
        found, generators = generate(graph, self.runtime.target)
        kernels = [each if isinstance(each, Kernel) else self._product(each) for each in found]
        size = len(graph.inputs)
        places = {value.buffer: (at, 0) for at, value in reversed(list(enumerate(graph.inputs)))}
        places[ERRORS] = size + 1, 0
        offsets, arena_bytes = _arena(kernels, {*places, TICKETS}, is_plan)
        places |= {buffer: (size, offset) for buffer, offset in offsets.items()}
        functions = self.runtime.functions([k.source for k in kernels if k.source])
        order, launches = _Order(), []
        for at, kernel in enumerate(kernels):
            places[TICKETS] = size + 2, at % TICKET_SETS * MAX_TICKETS * 4
            pointers = [
                (p, places[b][0], places[b][1] + offset) for p, b, offset in kernel.pointers
            ]
            read = [places[buffer] for _, buffer, _ in kernel.pointers]
            # All products of the BLAS share its workspace.
            written = [places[buffer] for buffer in kernel.written] + [None] * (not kernel.source)
            after, function = order.add(at, read, written), functions.get(kernel.source)
            launches.append(
                Launch(function, kernel.blocks, kernel.arguments, pointers, kernel.numbers, after)
            )
        return Program(self.runtime, launches, size, arena_bytes, generators, is_plan)

    def _product(self, stage: Stage) -> Kernel:
        """The arguments are a `Product` of `c10.gpu.cuda_launcher`."""
        (batch, m, n, k), kind = stage.sizes, stage.target.dtype
        left, right, out = (term.data for term in (*stage.terms, stage.target))
        numbers = [batch, m, n, k, self.runtime.load_library(kind)]
        for matrix, (first, second) in (left, (1, 3)), (right, (3, 2)), (out, (1, 2)):
            is_transposed = (
                matrix.strides[second] != 1 or matrix.strides[first] < stage.sizes[second]
            )
            pitch = matrix.strides[second if is_transposed else first]
            numbers += [0, is_transposed, pitch, matrix.strides[0]]
        matrices = enumerate((left, right, out))
        pointers = [(40 + 32 * at, m.buffer, m.offset * kind.itemsize) for at, m in matrices]
        return Kernel("", 0, struct.pack(f"{len(numbers)}q", *numbers), pointers, [], {out.buffer})


def _inline(inliner: Inliner, op: Op, args: tuple[Any, ...], compute: Any) -> None:
    if isinstance(op, Pointwise):
        inliner.add_pointwise(op, args[0], args[1:], compute, args[0].dtype)
    elif isinstance(op, Reduction):
        inliner.add_call(op, args[1:], args[0])
    elif type(op) is Op:
        inliner.add_call(op, args, [])
    else:
        inliner.add_kernel_call(op, args)


def _arena(
    kernels: Sequence[Kernel], placed: set[Buffer], is_plan: bool
) -> tuple[dict[Buffer, int], int]:
    """Where each temporary lies in one block, and the size of that."""

    def nbytes(buffer: Buffer) -> int:
        return -(-buffer.root.span()[1] // ALIGNMENT) * ALIGNMENT

    spans: dict[Buffer, tuple[int, int]] = {}
    for at, kernel in enumerate(kernels):
        for _, buffer, _ in kernel.pointers:
            if buffer not in placed:
                rest = RESTING_LAUNCHES * (is_plan and nbytes(buffer) <= MAX_RESTING_BYTES)
                spans[buffer] = spans.get(buffer, (at,))[0], at + rest
    return share_memory(spans.items(), nbytes)


class _Order:
    """Works out which earlier launches each must wait for, from the places that they use."""

    def __init__(self) -> None:
        self.writers: dict[Any, int] = {}
        self.readers: dict[Any, list[int]] = {}
        self.ancestors: list[int] = []

    def add(self, at: int, read: Sequence[Any], written: Sequence[Any]) -> list[int]:
        before = {self.writers[place] for place in (*read, *written) if place in self.writers}
        for place in written:
            before.update(self.readers.pop(place, ()))
            self.writers[place] = at
        for place in read:
            self.readers.setdefault(place, []).append(at)
        needed, ancestors = [], 0
        for earlier in sorted(before, reverse=True):
            if not ancestors >> earlier & 1:
                needed.append(earlier)
                ancestors |= self.ancestors[earlier] | 1 << earlier
        self.ancestors.append(ancestors)
        return needed
