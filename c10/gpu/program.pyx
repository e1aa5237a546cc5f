"""A list of launches, ready to run on any tensors of the layouts that it was made for.

Each pointer argument is an offset from one of a run's addresses: those of its tensors, then of the
arena for its temporaries, then of the device's error word and counters.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from c10._tensor cimport Tensor
from c10.gpu.memory cimport Block, address_of
from c10.guts.dtype cimport dtype
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.op.random cimport Generator

from c10.op.random import claim

cdef enum:
    LOCAL_ADDRESSES = 32


@cython.final
cdef class Launch:
    """`pointers` are (place, slot, offset), and `numbers` are (place, position, dtype)."""

    def __cinit__(self, function, unsigned int blocks, bytes arguments, pointers, numbers, after):
        self.function, self.blocks, self.arguments = function, blocks, bytearray(arguments)
        self.pointer_places, self.after = tuple([gap[0] for gap in pointers]), tuple(after)
        self.handle = <void*><size_t>function if type(function) is int else NULL
        gaps = pointers + [(place, at, (<dtype?>kind).code) for place, at, kind in numbers]
        self.gaps = <Gap*>PyMem_Malloc(len(gaps) * sizeof(Gap))
        if self.gaps == NULL:
            raise MemoryError
        for i, (place, source, detail) in enumerate(gaps):
            self.gaps[<Py_ssize_t>i] = Gap(place, source, detail)
        self.pointer_count, self.gap_count = len(pointers), len(gaps)

    def __dealloc__(self):
        PyMem_Free(self.gaps)

    @cython.wraparound(True)
    cdef int fill(self, const uint64_t* addresses, list numbers) except -1:
        cdef char* arguments = self.arguments
        cdef Scalar scalar
        cdef Gap gap
        for gap in self.gaps[:self.pointer_count]:
            (<uint64_t*>(arguments + gap.place))[0] = addresses[gap.source] + gap.detail
        for gap in self.gaps[self.pointer_count:self.gap_count]:
            unpack_scalar(numbers[gap.source], &scalar)
            store_scalar(arguments + gap.place, gap.detail, scalar)
        return 0


cdef class Launcher:
    """The base of the runtimes. One that is written in Python gives `enqueue`."""

    def __cinit__(self, *args):
        self.blocks = BlockCache(self)

    def enqueue(self, launch, arguments: bytes) -> None:
        raise NotImplementedError

    cdef int submit(self, Program program, const uint64_t* addresses, list numbers) except -1:
        cdef Launch launch
        for launch in program.launches:
            launch.fill(addresses, numbers)
            self.enqueue(launch, bytes(launch.arguments))  # a copy, as other threads may now run
        return 0


@cython.final
cdef class Program:
    def __cinit__(
        self, Launcher launcher not None, launches, int tensor_count, int64_t arena_bytes,
        generators, bint is_plan,
    ):
        self.launcher, self.launches = launcher, tuple([<Launch?>launch for launch in launches])
        self.tensor_count, self.arena_bytes = tensor_count, arena_bytes
        self.generators, self.replays = tuple(generators), {} if is_plan else None

    def __call__(self, list tensors not None, numbers):
        self.run(tensors, list(numbers))

    cdef int run(self, list tensors, list numbers) except -1:
        cdef uint64_t local[LOCAL_ADDRESSES]
        cdef uint64_t* addresses = local
        cdef Launcher launcher = self.launcher
        cdef Block arena = None
        cdef int i, count = self.tensor_count
        if len(tensors) != count:
            raise TypeError(f"program: expected {count} tensors, got {len(tensors)}")
        launcher.blocks.check_usable()
        if count + 3 > LOCAL_ADDRESSES:
            room = bytearray(sizeof(uint64_t) * (count + 3))
            addresses = <uint64_t*><char*>room
        for i in range(count):
            addresses[i] = address_of((<Tensor?>tensors[i]).impl)
        if self.arena_bytes:
            arena = launcher.blocks.take(self.arena_bytes)
        try:
            addresses[count] = 0 if arena is None else arena.address
            addresses[count + 1], addresses[count + 2] = launcher.errors, launcher.tickets
            if self.generators:
                numbers = numbers + drawn(self.generators, numbers)
            launcher.launches += len(self.launches)
            launcher.submit(self, addresses, numbers)
        finally:
            launcher.blocks.give_back(arena)
        return 0


cdef list drawn(tuple generators, list numbers):
    """A seed and a count for each draw, the last first. An int is a position among the numbers."""
    cdef list found = []
    cdef Generator source
    for generator in generators:
        source = claim(numbers[generator] if type(generator) is int else generator)
        found[:0] = <int64_t>source.key, <int64_t>source.draws
    return found
