"""Every op that writes, on operands that overlap its output: they must behave as if read first.

The operands are windows on one arena. The oracle is the same call with each on a copy of its own.
"""

import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

import c10
from c10.op import declared
from c10.testing.samples import forms_of, leaves, mapped, sample

REFUSALS = RuntimeError, IndexError, ValueError, TypeError
# These change a tensor's window, not its elements.
STEERING = {"resize_", "reserve_", "extend_", "shrink_", "free_memory_", "set_"}


def writers():
    for op in declared():
        if "::" not in op.name and not (op.is_view or op.name in STEERING):  # not a user's op
            yield from ((op, form) for form in forms_of(op) if form in ("in-place", "out"))
            if len(op.mutates) == 1 and op.mutates[0] == op.signature.names[0]:
                yield op, "writes"


WRITERS = sorted(writers(), key=lambda writer: (writer[0].name, writer[1]))


def random_window(shape, rng):
    """Strides and an offset in elements, in any order and direction, close to the arena's start."""
    strides, step, offset = [0] * len(shape), 1, rng.choice([0, 0, 1, 2, 5])
    order = list(range(len(shape)))[::-1]
    plain = rng.random() < 0.5
    for dim in order if plain else rng.sample(order, len(order)):
        step *= 1 if plain else rng.choice([1, 1, 2])
        strides[dim] = step if plain or rng.random() < 0.7 else -step
        offset += max(shape[dim] - 1, 0) * step * (strides[dim] < 0)
        step *= max(shape[dim], 1)
    return shape, strides, offset


def tamed(arena):
    """Values that are in most ops' domains, and are good indices."""
    if arena.dtype.kind == "i":
        return (arena + np.arange(len(arena))) % 3 + 1
    return (np.nan_to_num(arena) % 1 + np.arange(len(arena)) * 0.618) % 0.8 + 0.1


def write_with_overlap(op, form, arena, n, rng):
    """Run one call on the arena and check it. Return whether the op took it."""
    dtype = c10.from_numpy(arena).dtype
    try:
        call = sample(op, n, dtype=dtype)
        outputs = call.run(op) if form == "out" else None
    except REFUSALS:
        return False
    target = next(leaves(outputs if form == "out" else call.args), None)
    if target is None or target.dtype is not dtype:
        return False
    windows = {
        id(t): random_window(tuple(t.shape), rng)
        for t in [target, *call.tensors()]
        if t.dtype is dtype and t.numel() * 2**t.ndim + 5 < len(arena)
    }
    if id(target) not in windows:
        return False

    def run(memory_for):
        def placed(t):
            if id(t) in windows:
                return memory_for(t).as_strided(*windows[id(t)])
            return t.clone() if isinstance(t, c10.Tensor) else t

        if op.random:
            c10.manual_seed(0)
        more = {"out": mapped(outputs, placed)} if form == "out" else {}
        call.map(placed).run(op.in_place if form == "in-place" else op, **more)

    before, expected, whole = arena.copy(), arena.copy(), c10.from_numpy(arena)
    try:
        run(lambda t: c10.from_numpy(expected if t is target else before.copy()))
    except REFUSALS:
        with pytest.raises(REFUSALS):
            run(lambda t: whole)
        np.testing.assert_array_equal(arena, before, f"{op.name} wrote and then raised")
        return False
    # Two storages that borrow the same memory overlap as surely as two views do.
    run((lambda t: whole) if rng.random() < 0.7 else lambda t: c10.from_numpy(arena))
    if "empty" not in op.name:
        where = f"{op.name}, {form}, {list(windows.values())}"
        np.testing.assert_allclose(arena, expected, 1e-9, 1e-12, err_msg=where)
    return True


def new_arenas():
    return {name: tamed(np.zeros(1200, name)) for name in ("float64", "int64")}


class OverlapMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.arenas = new_arenas()

    @rule(
        writer=st.sampled_from(WRITERS),
        dtype=st.sampled_from(["float64", "int64"]),
        n=st.sampled_from([4, 5, 11]),
        seed=st.integers(0, 2**16),
    )
    def write(self, writer, dtype, n, seed):
        write_with_overlap(*writer, self.arenas[dtype], n, random.Random(seed))
        self.arenas[dtype] = tamed(self.arenas[dtype])


TestOverlap = OverlapMachine.TestCase
TestOverlap.settings = settings(
    max_examples=20, stateful_step_count=25, deadline=None, derandomize=True
)


def test_every_writer_once_more():
    rng, taken = random.Random(0), set()
    for op, form in WRITERS:
        for arena in [*new_arenas().values(), *new_arenas().values()]:
            if write_with_overlap(op, form, arena, 4, rng):
                taken.add((op, form))
    assert len(taken) > 0.75 * len(WRITERS)


@pytest.mark.parametrize("strides", [(0, 1), (1, 1), (2, 3), (-1, 1)])
def test_output_that_overlaps_itself_is_refused(strides):
    arena = c10.ones(40)
    for op, form in WRITERS:
        with suppress(*REFUSALS):
            call, target = sample(op), arena.as_strided((4, 4), strides, 10)
            if form == "out" and [t.shape for t in leaves(call.run(op))] == [(4, 4)]:
                call.run(op, out=target)
            elif op is c10.conj_physical:
                op.in_place(c10.ones(40, dtype=c10.complex64).as_strided((4, 4), strides, 10))
            elif form != "out" and call.tensors()[0].shape == (4, 4):
                function = op.in_place if form == "in-place" else op
                function(target, *call.args[1:], **call.kwargs)
            else:
                continue
            pytest.fail(f"{op.name}, {form}")
    assert arena.tolist() == [1] * 40
