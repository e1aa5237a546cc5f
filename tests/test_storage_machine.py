"""Random views, resizes, exports, context changes and drops, against a model made of NumPy."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import c10
from c10.cpu import CPUAllocator, CPUContext

UNKNOWN = -1  # the model's value for an uninitialised element
ITEM = 4
shapes = st.lists(st.integers(0, 6), max_size=3).map(tuple)
picks = st.integers(0, 11)
limits = st.sampled_from([None, 0, 8, 40])


class Plain(CPUAllocator):
    def allocate(self, nbytes):
        return bytearray(b"\xff" * (nbytes + 63))


class Reallocating(CPUAllocator):
    def reallocate(self, block, nbytes):
        moved, kept = self.allocate(nbytes), min(len(block), nbytes)
        memoryview(moved)[:kept] = memoryview(block)[:kept]
        return moved


@dataclass(eq=False)
class Block:
    values: np.ndarray
    context: CPUContext
    allocated: bool = True
    reserved: bool = False

    def move(self, size, keep):
        values = np.full(size, UNKNOWN)
        keep = min(keep, size)
        values[:keep] = self.values[:keep]
        self.values, self.reserved = values, False


@dataclass(eq=False)
class Window:
    """A tensor or an export, with the position in its block of each element."""

    real: object
    block: Block
    at: np.ndarray
    offset: int = 0
    base: "Window | None" = field(default=None, repr=False)

    def end(self):
        return int(self.at.max()) + 1 if self.at.size else 0

    def densely(self, shape):
        at = self.offset + np.arange(math.prod(shape)).reshape(shape)
        return replace(self, at=np.asarray(at))


class StorageMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.contexts = [CPUContext(), CPUContext(keep_on_shrink=False)]
        self.tensors, self.exports, self.stamp = [], [], 0
        self.live_before = c10.cpu.memory_stats()["live_bytes"]

    def teardown(self):
        self.tensors.clear()
        self.exports.clear()

    def pick(self, index):
        return self.tensors[index % len(self.tensors)]

    def alive(self):
        """The tensors that are held, and those that their views hold."""
        return {*self.tensors, *(t.base for t in self.tensors if t.base)}

    def others_see(self, t):
        return max((u.end() for u in self.alive() - {t} if u.block is t.block), default=0)

    def is_pinned(self, t):
        return any(export.block is t.block for export in self.exports)

    def attempt(self, t, moves, call):
        """Make the call, which must fail exactly if it has to move a pinned block."""
        if moves and self.is_pinned(t):
            with pytest.raises(RuntimeError, match="pinned"):
                call()
            return False
        call()
        return True

    @initialize()
    def begin(self):
        self.create((4, 3), 1, False)

    @rule(shape=shapes, context=st.integers(0, 1), defer=st.booleans())
    def create(self, shape, context, defer):
        with self.contexts[context] as scoped:
            real = c10.empty(shape, dtype=c10.int32, defer=defer)
        block = Block(np.full(math.prod(shape), UNKNOWN), scoped, allocated=not defer)
        self.tensors.append(Window(real, block, None).densely(shape))
        if not defer:
            self.write(-1)

    @rule(
        context=st.integers(0, 1),
        allocator=st.sampled_from([CPUAllocator, Plain, Reallocating]),
        keep=st.booleans(),
        limit=limits,
    )
    def change_context(self, context, allocator, keep, limit):
        self.contexts[context].__init__(allocator(), keep, limit)

    @rule(
        index=picks, start=st.integers(0, 2), step=st.sampled_from([1, 2, -1]), turn=st.booleans()
    )
    def view(self, index, start, step, turn):
        t = self.pick(index)
        if t.at.ndim:
            real, at = t.real[start::step], t.at[start::step]
            if turn:
                real, at = real.transpose(0, -1), at.swapaxes(0, -1)
            offset = int(at.flat[0]) if at.size else real.storage_offset()
            self.tensors.append(Window(real, t.block, at, offset, t.base or t))

    @rule(index=picks)
    def write(self, index):
        t = self.pick(index)
        if t.at.size:
            values = self.stamp + np.arange(t.at.size).reshape(t.at.shape)
            t.real.copy_(c10.tensor(values))
            t.block.values[t.at], t.block.allocated = values, True
            self.stamp += t.at.size

    @rule(index=picks, shape=shapes, keep_data=st.booleans())
    def resize(self, index, shape, keep_data):
        t = self.pick(index)
        block, context, same = t.block, t.block.context, shape == t.at.shape
        after = t if same else t.densely(shape)
        need, has, others = after.end(), len(block.values), self.others_see(t)
        if not self.attempt(t, need > has, lambda: t.real.resize_(shape, keep_data=keep_data)):
            return
        limit = context.max_keep_on_shrink_memory
        by_policy = context.keep_on_shrink and (limit is None or (has - need) * ITEM <= limit)
        kept = block.reserved or (by_policy and block.allocated) or self.is_pinned(t)
        if need > has or (not kept and max(need, others) < has):
            block.move(max(need, others), has if keep_data or same else others)
        t.at = after.at

    @rule(index=picks, shape=shapes)
    def reserve(self, index, shape):
        t = self.pick(index)
        need, has = t.densely(shape).end(), len(t.block.values)
        if self.attempt(t, need > has, lambda: t.real.reserve_(shape)):
            t.block.move(max(need, has), has)
            t.block.reserved = t.block.allocated = True

    @rule(index=picks, rows=st.integers(0, 3), growth=st.sampled_from([0, 50, 200]))
    def extend(self, index, rows, growth):
        t = self.pick(index)
        if not (t.at.ndim and t.real.is_contiguous()):
            return
        had, *row = t.at.shape
        after, has = t.densely((had + rows, *row)), len(t.block.values)
        if self.attempt(t, after.end() > has, lambda: t.real.extend_(rows, growth)):
            if after.end() > has:
                room = max(had + rows, math.ceil(had * (1 + growth / 100)))
                t.block.move(t.densely((room, *row)).end(), has)
                t.block.reserved = True
            t.at = after.at

    @rule(index=picks, rows=st.integers(0, 4))
    def shrink(self, index, rows):
        t = self.pick(index)
        if t.at.ndim and rows <= len(t.at):
            t.real.shrink_(rows)
            t.at = t.at[:rows]

    @rule(index=picks)
    def free(self, index):
        t = self.pick(index)
        if not (t.block.allocated and self.attempt(t, True, t.real.free_memory_)):
            return
        if self.others_see(t):
            t.block, t.offset, t.base = Block(np.empty(0), c10.cpu.context()), 0, None
            t.at = t.densely(t.at.shape).at
        t.block.move(t.end(), 0)
        t.block.allocated = False

    @rule(index=picks, other=picks)
    def set(self, index, other):
        t, source = self.pick(index), self.pick(other)
        t.real.set_(source.real)
        t.base = t.base if t.block is source.block else None
        t.block, t.at, t.offset = source.block, source.at, source.offset

    @rule(index=picks, how=st.sampled_from([c10.Tensor.numpy, np.from_dlpack]))
    def export(self, index, how):
        t = self.pick(index)
        self.exports.append(Window(how(t.real), t.block, t.at))
        t.block.allocated = True

    @precondition(lambda self: self.exports)
    @rule(index=picks)
    def drop_export(self, index):
        del self.exports[index % len(self.exports)]

    @precondition(lambda self: len(self.tensors) > 1)
    @rule(index=picks)
    def drop(self, index):
        del self.tensors[index % len(self.tensors)]

    @invariant()
    def agrees_with_the_model(self):
        for t in self.tensors:
            assert (t.real.shape, t.real.is_allocated()) == (t.at.shape, t.block.allocated)
            assert t.real.capacity() == len(t.block.values) * ITEM * t.block.allocated
        for t in self.tensors + self.exports:
            if t.block.allocated:
                expected = t.block.values[t.at]
                assert ((np.asarray(t.real) == expected) | (expected == UNKNOWN)).all()

    @invariant()
    def holds_no_other_memory(self):
        blocks = {t.block for t in [*self.alive(), *self.exports] if t.block.allocated}
        live = c10.cpu.memory_stats()["live_bytes"] - self.live_before
        assert live == sum(len(block.values) for block in blocks) * ITEM


TestStorage = StorageMachine.TestCase
TestStorage.settings = settings(
    max_examples=60, stateful_step_count=40, deadline=None, derandomize=True
)
