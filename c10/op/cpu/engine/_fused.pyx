"""Runs a program of `_fusing.py` as one inner loop. See Note [Fused definitions]."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t
from libc.string cimport memchr, memcpy

from c10.guts.dtype cimport Element, dtype as dtype_object, dtype_of, itemsize
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.op.cpu.engine.table cimport MAX_ARITY, Entry, find_row
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.loop cimport Loop
from c10.op.cpu.loops.strips cimport with_repeats

cdef enum:
    ROOM = 32768  # bytes for all registers
    GUARDS = 64
    SHORT = 64  # elements; no tile is shorter
    MANY_STEPS = 12
    # What an operand's offset counts from: the loop's own operands come first, and then these.
    REGISTERS = MAX_ARITY + 1
    CONSTANTS

cdef enum StepKind:
    CALL
    CONVERT
    TEST  # whether any element of a mask equals `value`

cdef struct Step:
    StepKind kind
    int guard  # the step runs if this flag is set; flag 0 always is
    int count  # of operands, the result first
    int bases[MAX_ARITY + 1]
    size_t offsets[MAX_ARITY + 1]
    Loop loop
    void* aux
    int dtypes[2]  # of a conversion's result and source
    int stride  # of that source
    int flag, value  # what a test sets, and looks for

cdef struct Program:
    Step* steps
    int length, count
    int sizes[MAX_ARITY + 1]  # of an element of each of the loop's operands
    int64_t tile

REGISTER_BYTES, MAX_GUARDS, IN_REGISTERS = ROOM, GUARDS, REGISTERS


cdef void run_tiles(char** data, int64_t n, void* aux) noexcept nogil:
    cdef const Program* program = <Program*>aux
    cdef char room[ROOM + 64]
    cdef char* bases[CONSTANTS + 1]
    cdef char* at[MAX_ARITY + 1]
    cdef bint flags[GUARDS]
    cdef const Step* step
    cdef int64_t done = 0, length
    cdef int i, k
    bases[<int>REGISTERS], bases[<int>CONSTANTS] = <char*>((<size_t>room + 63) & ~<size_t>63), NULL
    flags[0] = True
    while done < n:
        length = min(program.tile, n - done)
        for k in range(program.count):
            bases[k] = data[k] + done * program.sizes[k]
        for i in range(program.length):
            step = &program.steps[i]
            if not flags[step.guard]:
                if step.kind == TEST:
                    flags[step.flag] = False
                continue
            for k in range(step.count):
                at[k] = <char*>(<size_t>bases[step.bases[k]] + step.offsets[k])
            if step.kind == CALL:
                step.loop(at, length, step.aux)
            elif step.kind == CONVERT:
                convert(at[0], step.dtypes[0], 1, at[1], step.dtypes[1], step.stride, length)
            else:
                flags[step.flag] = memchr(at[0], step.value, length) != NULL
        done += length


cdef void run_program(char** data, int64_t n, void* aux) noexcept nogil:
    """A short run is padded to whole vectors, or every step would end in a scalar loop."""
    cdef const Program* program = <Program*>aux
    cdef Element padded[MAX_ARITY + 1][SHORT]
    cdef char* at[MAX_ARITY + 1]
    cdef int64_t lanes = 16 if program.sizes[1] == 4 else 8  # of the widest vectors
    cdef int64_t i, length = (n + lanes - 1) & -lanes
    cdef int k, size
    if n == length or not 2 < n < SHORT or program.length < MANY_STEPS:
        run_tiles(data, n, aux)
        return
    at[0] = <char*>padded[0]
    for k in range(1, program.count):
        at[k], size = <char*>padded[k], program.sizes[k]
        memcpy(at[k], data[k], n * size)
        i = n
        while i < length:  # Copies of its own elements take no side of a `where` that it does not.
            memcpy(at[k] + i * size, data[k], min(n, length - i) * size)
            i += n
    run_tiles(at, length, aux)
    memcpy(data[0], at[0], n * program.sizes[0])


def row_dtypes(str name not None, dtype_object compute not None):
    """The dtypes of the result and the inputs of an op's own loop, or None if it has none."""
    cdef Entry entry
    if find_row(name, compute.code, &entry):
        return [dtype_of(entry.dtypes[i]) for i in range(entry.arity + 1)]


cdef class FusedLoop:
    """A program under construction. It must outlive every use of its `loop`.

    A place is `(base, offset)`, or a constant as `(number, dtype)`.
    """

    cdef Program program
    cdef dict constants
    cdef int capacity
    cdef int cost

    def __cinit__(self, list dtypes not None, int64_t tile, int capacity):
        self.program.steps = <Step*>PyMem_Calloc(capacity, sizeof(Step))
        if self.program.steps == NULL:
            raise MemoryError
        self.program.tile, self.program.count = tile, len(dtypes)
        self.capacity, self.constants = capacity, {}
        for i, dtype in enumerate(dtypes):
            self.program.sizes[i] = itemsize((<dtype_object?>dtype).code)

    def __dealloc__(self):
        PyMem_Free(self.program.steps)

    cdef size_t constant(self, number, dtype_object dtype) except 0:
        """The address of a tile that repeats the number."""
        cdef Scalar scalar
        cdef Element element
        cdef bytearray room = self.constants.setdefault(
            (repr(number), dtype), bytearray(self.program.tile * itemsize(dtype.code) + 64)
        )
        cdef size_t address = (<size_t><char*>room + 63) & ~<size_t>63
        unpack_scalar(number, &scalar)
        store_scalar(&element, dtype.code, scalar)
        convert(<char*>address, dtype.code, 1, &element, dtype.code, 0, self.program.tile)
        return address

    cdef Step* add(self, StepKind kind, int guard, list places) except NULL:
        assert self.program.length < self.capacity and guard < GUARDS
        cdef Step* step = &self.program.steps[self.program.length]
        step.kind, step.guard, step.count = kind, guard, len(places)
        for i, place in enumerate(places):
            if isinstance(place[1], dtype_object):
                step.bases[i], step.offsets[i] = CONSTANTS, self.constant(place[0], place[1])
            else:
                step.bases[i], step.offsets[i] = place
        self.program.length += 1
        self.cost += 10 * self.program.sizes[0]
        return step

    def call(self, int guard, list places, str name, dtype_object compute) -> None:
        cdef Step* step = self.add(CALL, guard, places)
        cdef Entry entry
        cdef size_t repeats = 0
        cdef int i
        find_row(name, compute.code, &entry)
        for i in range(step.count if entry.takes_strips else 0):
            repeats |= <size_t>(step.bases[i] == CONSTANTS) << i
        step.loop, step.aux = entry.loop, with_repeats(entry.aux, repeats)
        self.cost += entry.cost

    def convert(self, int guard, list places, dtype_object to, dtype_object of, int stride) -> None:
        cdef Step* step = self.add(CONVERT, guard, places)
        step.dtypes[0], step.dtypes[1], step.stride = to.code, of.code, stride

    def test(self, int guard, mask, bint value, int flag) -> None:
        assert flag < GUARDS
        cdef Step* step = self.add(TEST, guard, [mask])
        step.value, step.flag = value, flag

    @property
    def loop(self) -> tuple:
        """The addresses of a Loop and its `aux`, and its cost."""
        return <size_t>run_program, <size_t>&self.program, self.cost
