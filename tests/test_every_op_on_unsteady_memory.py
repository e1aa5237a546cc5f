"""Every op on memory that is late, read-only, failing or being taken away.

These prove most under `make sanitize`, where a stray read is fatal.
"""

from contextlib import suppress

import numpy as np
import pytest

import c10
from c10.cpu import CPUAllocator, CPUContext
from c10.op import declared
from c10.testing.samples import forms_of, leaves, sample

REFUSALS = RuntimeError, IndexError, ValueError, TypeError
OPS = sorted((op for op in declared() if forms_of(op)), key=lambda op: op.name)
TURNS = 6  # the allocations of one op at which to interfere


class Interfering(CPUAllocator):
    """Gives zeroed blocks, and runs `action` in place of another thread at one allocation."""

    countdown, action = -1, None

    def allocate(self, nbytes):
        self.countdown -= 1
        if self.countdown == -1:
            self.action()
        return bytearray(nbytes + 63)


@pytest.fixture
def allocator():
    with CPUContext(Interfering(), keep_on_shrink=False) as context:
        yield context.allocator
        context.allocator.action = None


def own_copy(op):
    """The op's sample, with tensors that share with no other."""
    try:
        call = sample(op)
    except REFUSALS:
        return sample(op, dtype=c10.int64)
    return call.map(lambda value: value.clone() if isinstance(value, c10.Tensor) else value)


def outcome(call, op):
    c10.manual_seed(0)
    try:
        return [t.tolist() for t in leaves(call.run(op))]
    except REFUSALS as error:
        return type(error)


def test_deferred_arguments(allocator):
    for op in OPS:
        zeroed, deferred = own_copy(op), own_copy(op)
        for t, late in zip(zeroed.tensors(), deferred.tensors(), strict=True):
            t.zero_(), late.free_memory_()
        np.testing.assert_equal(outcome(deferred, op), outcome(zeroed, op), op.name)


def test_read_only_arguments_are_never_written():
    def frozen(value):
        if not isinstance(value, c10.Tensor) or value.dtype is c10.bfloat16:
            return value
        array = value.numpy()
        array.flags.writeable = False
        kept.append((array, array.tobytes()))
        return c10.from_numpy(array)

    for op in OPS:
        for form in [op, op.in_place] if "in-place" in forms_of(op) else [op]:
            kept = []
            outcome(own_copy(op).map(frozen), form)
            assert all(array.tobytes() == before for array, before in kept), form.name


@pytest.mark.parametrize("change", ["resize_", "set_", "reset"])
def test_arguments_changed_at_each_allocation(allocator, change):
    def take_away():
        for t in call.tensors():
            with suppress(RuntimeError):
                t.resize_(0) if change == "resize_" else getattr(t, change)()

    interfered = 0
    for op in OPS:
        for turn in range(TURNS):
            call = own_copy(op)
            allocator.countdown, allocator.action = turn, take_away
            with suppress(*REFUSALS, ZeroDivisionError):
                call.run(op)
            reached, allocator.countdown = allocator.countdown < 0, -1
            if not reached:
                break
            interfered += 1
    assert interfered > len(OPS)


def test_each_allocation_fails_and_nothing_is_half_written(allocator):
    def fail():
        raise MemoryError

    for op in OPS:
        for form in [op, op.in_place] if "in-place" in forms_of(op) else [op]:
            for turn in range(TURNS):
                call = own_copy(op)
                before = [t.tolist() for t in call.tensors()]
                allocator.countdown, allocator.action = turn, fail
                try:
                    with suppress(*REFUSALS):
                        call.run(form)
                except MemoryError:
                    np.testing.assert_equal([t.tolist() for t in call.tensors()], before, form.name)
                else:
                    assert allocator.countdown >= 0, f"{form.name} hid a failed allocation"
                    allocator.countdown = -1
                    break
