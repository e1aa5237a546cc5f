"""Generators: the state from which random ops draw."""

from cpython.number cimport PyNumber_Index

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, dtype_of
from c10.op.registry cimport as_device

import os
from _thread import get_ident

from c10.op.declare import ops
from c10.op.registry import host_device
from c10.op.state import announce

cdef long forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


cdef class Generator:
    """A source of random numbers. One that was never seeded is reseeded in a forked child."""

    def __cinit__(self):
        self.key, self.process = 67280421310721ULL, forks  # PyTorch's initial seed

    def __init__(self, device=None):
        self.place = None if device is None else as_device(device)

    @property
    def device(self):
        """The device that it was made for. It serves any."""
        return self.place or host_device()

    @property
    def draw_count(self) -> int:
        """How many draws the current sequence has made."""
        return current(self).draws

    def manual_seed(self, seed) -> Generator:
        """Start the sequence that an integer of up to 64 bits names."""
        seed = PyNumber_Index(seed)
        if not -0x8000000000000000 <= seed <= 0xffffffffffffffff:
            raise ValueError(f"manual_seed: expected a seed that fits 64 bits, got {seed}")
        announce("generator_state")
        self.key, self.draws, self.seeded = seed & 0xffffffffffffffff, 0, True
        return self

    def seed(self) -> int:
        """Start an unpredictable sequence, and return its seed."""
        announce("generator_state")
        reseed(self)
        return self.key

    def initial_seed(self) -> int:
        """The seed of the current sequence."""
        return current(self).key

    def get_state(self) -> Tensor:
        """The state, as a tensor of bytes for `set_state`."""
        state = list(self.__getstate__())
        return ops.tensor(state, dtype=dtype_of(DType.UINT8), device=host_device())

    def set_state(self, new_state) -> Generator:
        """Go back to a state that `get_state` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtype_of(DType.UINT8):
            raise TypeError(f"set_state: expected a tensor of uint8, got {new_state!r}")
        self.__setstate__(bytes(new_state.reshape(-1)[:18].tolist()))
        return self

    def clone_state(self) -> Generator:
        """A generator that will give the same numbers as this one."""
        return Generator(self.device).set_state(self.get_state())

    def __getstate__(self):
        announce("generator_state")
        current(self)
        key, draws, seeded = <object>self.key, <object>self.draws, <object>self.seeded
        return (key | draws << 64 | seeded << 128).to_bytes(17, "little")

    def __setstate__(self, bytes state not None):
        if len(state) != 17:
            raise RuntimeError("set_state: expected the 17 bytes that get_state gives, got others")
        announce("generator_state")
        key, draws = int.from_bytes(state[:8], "little"), int.from_bytes(state[8:16], "little")
        self.key, self.draws, self.seeded, self.process = key, draws, state[16], forks

    def __reduce__(self):
        return Generator, (self.device,), self.__getstate__()


cdef Generator default = Generator.__new__(Generator)
default.process = -1
default_generator = default


cdef int reseed(Generator generator) except -1:
    generator.key = int.from_bytes(os.urandom(8), "little")
    generator.draws, generator.seeded, generator.process = 0, False, forks
    return 0


cdef Generator current(generator):
    cdef Generator chosen = default if generator is None else <Generator?>generator
    if chosen.process != forks and not chosen.seeded:
        reseed(chosen)
    return chosen


# By thread: what takes over `claim`, so that a traced function can make the same draws again.
journals = {}


def next_draw(generator, bint advance=True) -> Generator:
    """A private generator that will make the next draw of this one, or of the default for None."""
    cdef Generator source = current(generator), copy = Generator.__new__(Generator)
    copy.key, copy.draws, copy.seeded, copy.place = source.key, source.draws, True, source.place
    source.draws += advance
    return copy


def claim(generator) -> Generator:
    """A private generator for the one draw that is about to be made from this one.

    Whatever makes a draw without calling the op `draw`, as a captured graph does, must use it.
    """
    journal = journals.get(get_ident())
    return next_draw(generator) if journal is None else journal.claim(current(generator))
