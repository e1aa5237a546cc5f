"""Generators: the state from which random ops draw."""

from cpython.number cimport PyNumber_Index
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, dtype_of
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport data_of
from c10.op.registry cimport allocate, as_device, backend_of, find_backend
from c10.op.shapes cimport load_sizes
from c10.op.twister cimport TWISTER_WORDS, Twister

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


ALGORITHMS = ("threefry", "mt19937")


cdef bint is_twister(algorithm, str op) except -1:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"{op}: expected an algorithm among {ALGORITHMS}, got {algorithm!r}")
    return algorithm == "mt19937"


cdef class Generator:
    """A source of random numbers. One that was never seeded is reseeded in a forked child.

    `algorithm` is "threefry" for c10's own numbers or "mt19937" for PyTorch's. By default it is
    the one that `c10.random.set_default_algorithm` chose.
    """

    def __cinit__(self):
        self.key, self.process = 67280421310721ULL, forks  # PyTorch's initial seed

    def __init__(self, device=None, *, algorithm=None):
        self.place = None if device is None else as_device(device)
        self.twists = default.twists if algorithm is None else is_twister(algorithm, "Generator")
        restart(self, self.key, False)

    @property
    def device(self):
        """The device that it was made for. It serves any."""
        return self.place or host_device()

    @property
    def algorithm(self) -> str:
        """That of the current sequence. A state brings its own, which lasts until the next seed."""
        return ALGORITHMS[current(self).twister is not None]

    @property
    def draw_count(self) -> int:
        """How many draws the current sequence has made by Threefry."""
        return current(self).draws

    def manual_seed(self, seed) -> Generator:
        """Start the sequence that an integer of up to 64 bits names."""
        seed = PyNumber_Index(seed)
        if not -0x8000000000000000 <= seed <= 0xffffffffffffffff:
            raise ValueError(f"manual_seed: expected a seed that fits 64 bits, got {seed}")
        announce("generator_state")
        restart(self, seed & 0xffffffffffffffff, True)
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
        """The state, as a tensor of bytes for `set_state`. PyTorch reads those of "mt19937"."""
        cdef bytes state = packed(self)
        cdef Geometry geometry
        load_sizes(&geometry, (len(state),), "get_state")
        cdef Tensor result = allocate(
            find_backend(host_device()), DType.UINT8, &geometry, "get_state"
        )
        memcpy(data_of(result.impl), <char*>state, len(state))
        return result

    def set_state(self, new_state) -> Generator:
        """Go back to a state that `get_state` gave, here or in PyTorch."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtype_of(DType.UINT8):
            raise TypeError(f"set_state: expected a tensor of uint8, got {new_state!r}")
        cdef Tensor flat = new_state
        ops.expose(flat)  # Ops that write to it may be waiting.
        if not (flat.impl.contiguous and backend_of(flat.impl).is_host):
            flat = flat.to(host_device()).contiguous()
        if not backend_of(flat.impl).is_host:
            raise TypeError(f"set_state: expected one state in memory, got {new_state!r}")
        cdef Py_ssize_t count = min(flat.impl.numel, <Py_ssize_t>sizeof(PyTorchState) + 1)
        unpack(self, data_of(flat.impl)[:count] if count else b"")
        return self

    def clone_state(self) -> Generator:
        """A generator that will give the same numbers as this one."""
        announce("generator_state")
        return copy_of(current(self))

    def __getstate__(self):
        if current(self).twister is None:
            return packed(self)
        return self.key, None, self.get_state()  # as PyTorch pickles a generator

    def __setstate__(self, state):
        if isinstance(state, tuple) and len(state) == 3:
            self.twists = self.set_state(state[2]).algorithm == "mt19937"
        else:
            unpack(self, <bytes?>state)

    def __reduce__(self):
        return Generator, (self.device,), self.__getstate__()


cdef Generator default = Generator.__new__(Generator)
default.process = -1
default_generator = default


def set_default_algorithm(algorithm: str) -> None:
    """Choose "threefry" or "mt19937" for the default generator, and for those made from now on.

    If that is a change, the default generator starts again from its seed.
    """
    if is_twister(algorithm, "set_default_algorithm") != default.twists:
        announce("generator_state")
        default.twists = not default.twists
        restart(default, current(None).key, default.seeded)


cdef int restart(Generator generator, uint64_t seed, bint seeded) except -1:
    cdef bytearray room = bytearray(sizeof(Twister)) if generator.twists else None
    cdef uint32_t word = <uint32_t>seed
    cdef int i
    cdef Twister* twister
    if room is not None:
        twister = <Twister*><char*>room
        for i in range(TWISTER_WORDS):
            twister.words[i] = word
            word = 1812433253U * (word ^ word >> 30) + i + 1
    generator.key, generator.draws, generator.seeded = seed, 0, seeded
    generator.twister, generator.process = room, forks
    return 0


cdef int reseed(Generator generator) except -1:
    return restart(generator, int.from_bytes(os.urandom(8), "little"), False)


cdef Generator current(generator):
    cdef Generator chosen = default if generator is None else <Generator?>generator
    if chosen.process != forks and not chosen.seeded:
        reseed(chosen)
    return chosen


# The bytes of `torch.get_rng_state()`. PyTorch writes zeros to two fields that it no longer reads,
# and c10 keeps `draws` and `unseeded` there.
cdef struct PyTorchState:
    uint64_t seed
    int left  # one more than the number of unused words
    int is_valid
    uint64_t next
    uint64_t words[<int>TWISTER_WORDS]
    uint64_t draws
    double normal
    uint64_t unseeded
    int has_normal
    int padding
    uint64_t float_normal  # no sampler uses it


cdef bytes packed(Generator generator):
    cdef PyTorchState state
    cdef int i
    announce("generator_state")
    if current(generator).twister is None:
        key, draws = <object>generator.key, <object>generator.draws
        return (key | draws << 64 | <object>generator.seeded << 128).to_bytes(17, "little")
    cdef Twister* twister = <Twister*><char*>generator.twister
    memset(&state, 0, sizeof(state))
    state.seed, state.draws, state.unseeded = generator.key, generator.draws, not generator.seeded
    state.left, state.next, state.is_valid = twister.unused + 1, twister.next, True
    if twister.has_normal:
        state.has_normal, state.normal = True, twister.normal
    for i in range(TWISTER_WORDS):
        state.words[i] = twister.words[i]
    return (<char*>&state)[:sizeof(state)]


cdef int unpack(Generator generator, bytes data) except -1:
    cdef PyTorchState state
    cdef bytearray room = None
    if len(data) == 17:
        state.seed = int.from_bytes(data[:8], "little")
        state.draws, state.unseeded = int.from_bytes(data[8:16], "little"), not data[16]
    elif len(data) == <Py_ssize_t>sizeof(state):
        memcpy(&state, <char*>data, sizeof(state))
        room = twister_from(&state)
    else:
        raise RuntimeError(
            f"set_state: expected the 17 bytes that get_state gives, or the {sizeof(state)} of "
            '"mt19937", got others'
        )
    announce("generator_state")
    generator.key, generator.draws, generator.seeded = state.seed, state.draws, not state.unseeded
    generator.twister, generator.process = room, forks
    return 0


cdef bytearray twister_from(const PyTorchState* state):
    cdef bytearray room = bytearray(sizeof(Twister))
    cdef Twister* twister = <Twister*><char*>room
    cdef uint32_t later = 0
    cdef int i
    for i in range(TWISTER_WORDS):
        twister.words[i] = <uint32_t>state.words[i]
        later |= twister.words[i] if i else 0
    # A state of zeros gives only zeros, and a sampler that rejects them would never end.
    if not (later and state.is_valid and 0 < state.left <= TWISTER_WORDS) or (
        state.next > <uint64_t>(TWISTER_WORDS + 1 - state.left)
    ):
        raise RuntimeError("set_state: expected a valid state of mt19937, got a damaged one")
    twister.next, twister.unused = state.next, state.left - 1
    twister.has_normal, twister.normal = state.has_normal != 0, state.normal
    return room


cdef Generator copy_of(Generator source):
    cdef Generator copy = Generator.__new__(Generator)
    copy.key, copy.draws, copy.seeded = source.key, source.draws, source.seeded
    copy.twists, copy.place = source.twists, source.place
    copy.twister = None if source.twister is None else bytearray(source.twister)
    return copy


# Note [Claims]
# A claim is a private generator that stands for one draw, and gives the same numbers however often
# it is used. A claim on Threefry is a copy of the count. How far a draw moves a Twister is known
# only when it is made, so that claim shares the Twister, and its first use moves it.

# By thread: what takes over `reserve`, so that a traced function can make the same draws again.
journals = {}


def next_draw(generator, bint advance=True) -> Generator:
    """A claim on the next draw of this generator; or without `advance`, a copy of the generator."""
    cdef Generator source = current(generator), result
    if source.is_claim:
        return source
    if advance and source.twister is not None:
        result = Generator.__new__(Generator)
        result.key, result.twister, result.source = source.key, source.twister, source
    else:
        result = copy_of(source)
        source.draws += advance
    result.seeded, result.is_claim = True, advance
    return result


def reserve(generator) -> Generator:
    """A claim on the one draw that is about to be made from this generator."""
    cdef Generator source = current(generator)
    journal = None if source.is_claim else journals.get(get_ident())
    return next_draw(source) if journal is None else journal.claim(source)


def claim(generator) -> Generator:
    """A private generator with the key and the count for one draw by Threefry from this one.

    Whatever makes a draw without calling the op `draw`, as a captured graph does, must use it.
    """
    cdef Generator result = reserve(generator)
    if result.source is not None:
        result.draws = result.source.draws
        result.source.draws += 1
        result.source = None
    return result


def follows_pytorch(generator=None, device=None) -> bool:
    """Whether draws for a device must give PyTorch's numbers. See Note [PyTorch's streams]."""
    if not (generator is None or isinstance(generator, Generator)):
        return False  # the draw will say what is wrong
    if current(generator).twister is None:
        return False
    backend = find_backend(host_device() if device is None else device)
    return backend.is_host or (backend.parent is not None and backend.parent.is_host)
