"""Steps that call the CPU's loops and drivers with everything but addresses settled beforehand.

They trust their arguments, which `c10.ir.cpu.lowering` works out from calls that really ran.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t

from c10.cpu.pool cimport parallel_for
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport FLOAT64, DType, dtype as dtype_object, dtype_of, itemsize
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.small_vector cimport MAX_DIMS
from c10.ir.plan cimport Frame, Place, Step, address, as_place
from c10.op.cpu.blas.batching cimport LONG_WORK
from c10.op.cpu.engine.layout cimport MAX_OPERANDS, Layout, coalesce
from c10.op.cpu.engine.reducer cimport Request, reduce
from c10.op.cpu.engine.table cimport MAX_ARITY, Entry, find_loop
from c10.op.cpu.loops.cast cimport convert, move_box
from c10.op.cpu.loops.loop cimport Loop
from c10.op.cpu.loops.reduction cimport (
    MOMENTS, Fold, FoldLoop, finish, fold_loop, merge, needs_finishing,
)
from c10.op.cpu.loops.strips cimport STRIP as STRIP_ELEMENTS, with_repeats

from c10.guts.checks import internal_assert

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address, int for_writing, int locality)

MOMENTS_FOLD = MOMENTS
STRIP_LENGTH = STRIP_ELEMENTS

cpdef enum Kind:
    LOOP  # (address, aux, a bit for each operand that is a strip): a pointwise loop
    CONVERT  # (dtype, step, source dtype, source step): a run of elements
    STRIP  # likewise, of a strip's length
    GATHER  # (dtype, strides): a box of memory to a register
    SCATTER  # (dtype, strides): a register to a box of memory
    SPREAD  # (dtype): each row's value to all of the row
    FOLD_ROWS  # (dtype, fold, divisor, root)
    FOLD_ALL  # (dtype, fold, divisor, root), into a result of that dtype once every box is done

cdef enum:
    BOX_DIMS = 3
    MAX_POINTERS = 1024
    MAX_TOTALS = 64
    LINE_BYTES = 64

cdef struct Instruction:
    Kind kind
    bint per_row  # its operands have an element for each row of the box
    int count
    int pointers[MAX_ARITY + 1]  # the result's, then the operands'
    void* function
    void* aux
    int dtypes[2]
    int64_t strides[BOX_DIMS]
    Fold fold
    double divisor
    bint root

# An operand in memory whose next box is worth fetching while this one is worked on.
cdef struct Stream:
    int64_t pointer
    int64_t ahead  # bytes from one box to the next
    int64_t lines  # to fetch before each instruction

cdef struct Program:
    Instruction* instructions
    int prologue  # how many instructions run once, to load what every box shares
    int count
    Place* places  # the first pointers: operands in memory
    int place_count
    int64_t* registers  # the rest: offsets in each thread's scratch memory
    int register_count
    Stream* streams
    int stream_count
    int total_count
    int64_t scratch_bytes
    int64_t sizes[BOX_DIMS]  # innermost first
    int64_t extents[BOX_DIMS]  # of a box away from the edges
    int grid_dim
    int64_t* grid  # how many boxes lie along each dimension, then each place's steps along it
    int64_t boxes
    int64_t chunks

cdef struct Run:
    const Program* program
    const Frame* frame
    double* totals  # for each chunk
    bint failed


cdef inline void move(const Instruction* it, char** at, const int64_t* box) noexcept nogil:
    cdef int64_t[3] extents = [box[0], box[1], box[2]]
    cdef int64_t[3] strides = [it.strides[0], it.strides[1], it.strides[2]]
    if it.kind == SPREAD:
        extents[1], extents[2] = box[1] * box[2], 1
        strides[0], strides[1], strides[2] = 0, 1, 0
    elif it.per_row:
        extents[0], extents[1], extents[2] = box[1], box[2], 1
        strides[0], strides[1], strides[2] = it.strides[1], it.strides[2], 0
    cdef int64_t[3] dense = [1, extents[0], extents[0] * extents[1]]
    cdef int size = itemsize(it.dtypes[0])
    if it.kind == SCATTER:
        move_box(at[it.pointers[0]], strides, at[it.pointers[1]], dense, extents, size)
    else:
        move_box(at[it.pointers[0]], dense, at[it.pointers[1]], strides, extents, size)


cdef inline void run_box(
    const Instruction* it, const Instruction* end, char** at, const int64_t* box, double* totals,
    bint is_first,
) noexcept nogil:
    cdef int64_t rows = box[1] * box[2], volume = rows * box[0], n
    cdef char* data[MAX_ARITY + 1]
    cdef double narrow, wide
    cdef int i
    while it != end:
        n = rows if it.per_row else volume
        if it.kind == LOOP:
            for i in range(it.count):
                data[i] = at[it.pointers[i]]
            (<Loop>it.function)(data, n, it.aux)
        elif it.kind == CONVERT or it.kind == STRIP:
            convert(
                at[it.pointers[0]], it.dtypes[0], it.strides[0],
                at[it.pointers[1]], it.dtypes[1], it.strides[1],
                n if it.kind == CONVERT else STRIP_ELEMENTS,
            )
        elif it.kind == FOLD_ROWS:
            data[0], data[1] = at[it.pointers[0]], at[it.pointers[1]]
            (<FoldLoop>it.function)(data[1], box[0], rows, box[0], data[0], NULL)
            if needs_finishing(it.fold, it.divisor, it.root):
                finish(it.fold, data[0], <DType>it.dtypes[0], rows, box[0], it.divisor, it.root)
        elif it.kind == FOLD_ALL:
            (<FoldLoop>it.function)(at[it.pointers[1]], n, 1, n, &narrow, NULL)
            wide = narrow if it.dtypes[0] == FLOAT64 else (<float*>&narrow)[0]
            if is_first:
                totals[0] = wide
            else:
                merge(it.fold, FLOAT64, totals, 1, &wide, 1, 1)
            totals += 1
        else:
            move(it, at, box)
        it += 1


cdef inline void run_streaming_box(
    const Program* program, char** at, const int64_t* box, double* totals, bint is_first
) noexcept nogil:
    """Prefetch the next box between instructions, so that the memory bus is never idle."""
    cdef const Instruction* it = program.instructions + program.prologue
    cdef const Stream* stream
    cdef const char* start
    cdef int64_t number, line
    cdef int i
    for number in range(program.count - program.prologue):
        for i in range(program.stream_count):
            stream = &program.streams[i]
            start = at[stream.pointer] + stream.ahead + number * stream.lines * LINE_BYTES
            for line in range(stream.lines):
                prefetch(start + line * LINE_BYTES, 0, 2)
        run_box(it, it + 1, at, box, totals, is_first)
        totals += it.kind == FOLD_ALL
        it += 1


cdef inline bint point_to_registers(const Program* program, char** at) noexcept nogil:
    cdef char* scratch = workspace(KERNEL, program.scratch_bytes)
    cdef int i
    for i in range(program.register_count):
        at[program.place_count + i] = scratch + program.registers[i]
    return scratch != NULL


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef const Program* program = run.program
    cdef const Instruction* body = program.instructions + program.prologue
    cdef const Instruction* end = program.instructions + program.count
    cdef int d, i, count = program.place_count
    cdef const int64_t* steps = program.grid + program.grid_dim
    cdef int64_t first = program.boxes * chunk // program.chunks, number, rest = first
    cdef int64_t index[MAX_DIMS]
    cdef int64_t box[BOX_DIMS]
    cdef double totals[MAX_TOTALS]
    cdef char* at[MAX_POINTERS]
    if not point_to_registers(program, at):
        run.failed = True
        return
    for i in range(count):
        at[i] = address(run.frame, program.places[i])
    run_box(program.instructions, body, at, program.extents, NULL, False)
    for d in range(program.grid_dim):
        index[d], rest = rest % program.grid[d], rest // program.grid[d]
        for i in range(count):
            at[i] += index[d] * steps[d * count + i]
    for number in range(first, program.boxes * (chunk + 1) // program.chunks):
        for d in range(BOX_DIMS):
            box[d] = min(program.extents[d], program.sizes[d] - index[d] * program.extents[d])
        if program.stream_count:
            run_streaming_box(program, at, box, totals, number == first)
        else:
            run_box(body, end, at, box, totals, number == first)
        for d in range(program.grid_dim):
            if index[d] + 1 < program.grid[d]:
                index[d] += 1
                for i in range(count):
                    at[i] += steps[d * count + i]
                break
            for i in range(count):
                at[i] -= index[d] * steps[d * count + i]
            index[d] = 0
    for i in range(program.total_count):
        run.totals[chunk * program.total_count + i] = totals[i]


cdef void finish_totals(const Run* run) noexcept nogil:
    cdef const Program* program = run.program
    cdef const Instruction* it
    cdef double* total = run.totals
    cdef int64_t chunk
    cdef int i
    for i in range(program.count):
        it = &program.instructions[i]
        if it.kind == FOLD_ALL:
            for chunk in range(1, program.chunks):
                merge(it.fold, FLOAT64, total, 1, total + chunk * program.total_count, 1, 1)
            finish(it.fold, total, FLOAT64, 1, 1, it.divisor, it.root)  # never MOMENTS
            convert(
                address(run.frame, program.places[it.pointers[0]]), it.dtypes[0], 1,
                total, FLOAT64, 1, 1,
            )
            total += 1


cdef void* zeroed(Py_ssize_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(max(count, 1), size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline int code_of(dtype) except -1:
    return (<dtype_object?>dtype).code


cdef int load_instruction(Instruction* it, Kind kind, bint per_row, pointers, details) except -1:
    cdef int i
    internal_assert(len(pointers) <= MAX_ARITY + 1, "an instruction has too many operands")
    it.kind, it.per_row, it.count = kind, per_row, len(pointers)
    for i in range(it.count):
        it.pointers[i] = pointers[i]
    if kind == LOOP:
        it.function = <void*><size_t>details[0]
        it.aux = with_repeats(<void*><size_t>details[1], details[2])
        return 0
    it.dtypes[0] = code_of(details[0])
    if kind == CONVERT or kind == STRIP:
        it.strides[0], it.dtypes[1], it.strides[1] = details[1], code_of(details[2]), details[3]
    elif kind == GATHER or kind == SCATTER:
        it.strides[0], it.strides[1], it.strides[2] = details[1]
    elif kind != SPREAD:
        it.fold, it.divisor, it.root = details[1:]
        it.function = <void*>fold_loop(it.fold, <DType>it.dtypes[0], False)
    return 0


@cython.final
cdef class Sweep(Step):
    """Runs instructions over each box of a shape. See Note [Sweeps]."""

    cdef Program program

    def __cinit__(
        self, list code, int prologue, list places, list registers, int64_t scratch_bytes,
        sizes, extents, list grid, list steps, list streams, int64_t chunks,
    ):
        cdef Program* program = &self.program
        cdef Py_ssize_t i
        internal_assert(len(places) + len(registers) <= MAX_POINTERS, "a sweep has too many tiles")
        program.prologue, program.count = prologue, len(code)
        program.instructions = <Instruction*>zeroed(program.count, sizeof(Instruction))
        for i, (kind, per_row, pointers, details) in enumerate(code):
            load_instruction(&program.instructions[i], kind, per_row, pointers, details)
            program.total_count += program.instructions[i].kind == FOLD_ALL
        internal_assert(program.total_count <= MAX_TOTALS, "a sweep has too many totals")
        program.place_count = len(places)
        program.places = <Place*>zeroed(len(places), sizeof(Place))
        for i in range(len(places)):
            program.places[i] = as_place(places[i])
        program.register_count, program.registers = len(registers), int64_array(registers)
        program.grid_dim, program.grid = len(grid), int64_array(grid + steps)
        program.stream_count, program.streams = len(streams) // 3, <Stream*>int64_array(streams)
        program.scratch_bytes, program.chunks, program.boxes = max(scratch_bytes, 1), chunks, 1
        for i in range(program.grid_dim):
            program.boxes *= program.grid[i]
        for i in range(BOX_DIMS):
            program.sizes[i], program.extents[i] = sizes[i], extents[i]
        self.is_long = chunks > 1

    def __dealloc__(self):
        PyMem_Free(self.program.instructions)
        PyMem_Free(self.program.places)
        PyMem_Free(self.program.registers)
        PyMem_Free(self.program.streams)
        PyMem_Free(self.program.grid)

    cdef int run(self, Frame* frame) except -1:
        cdef const Program* program = &self.program
        cdef double totals[MAX_TOTALS]
        cdef char* at[MAX_POINTERS]
        cdef Run run = Run(program, frame, &totals[0], False)
        cdef int i
        if program.boxes == 1:
            if program.register_count and not point_to_registers(program, at):
                raise MemoryError
            for i in range(program.place_count):
                at[i] = address(frame, program.places[i])
            run_box(
                program.instructions, program.instructions + program.count, at, program.extents,
                totals, True,
            )
        elif program.chunks == 1:
            run_chunk(&run, 0)
        else:
            if program.total_count:
                run.totals = <double*>zeroed(program.chunks * program.total_count, sizeof(double))
            with nogil:
                parallel_for(run_chunk, &run, program.chunks)
        if program.total_count and not run.failed:
            finish_totals(&run)
        if run.totals != totals:
            PyMem_Free(run.totals)
        if run.failed:
            raise MemoryError
        return 0


cdef int64_t* int64_array(values) except NULL:
    cdef int64_t* array = <int64_t*>zeroed(len(values), sizeof(int64_t))
    for i, value in enumerate(values):
        array[i] = value
    return array


@cython.final
cdef class StoreNumber(Step):
    """Put one of the run's numbers in memory."""

    cdef Py_ssize_t index
    cdef Place place
    cdef int dtype

    def __cinit__(self, Py_ssize_t index, value, place):
        self.index, self.place, self.dtype = index, as_place(place(value)), code_of(value.dtype)

    cdef int run(self, Frame* frame) except -1:
        cdef Scalar scalar
        unpack_scalar((<tuple>frame.numbers)[self.index], &scalar)
        store_scalar(address(frame, self.place), self.dtype, scalar)
        return 0


@cython.final
cdef class Reduce(Step):
    cdef Request request
    cdef Place source, target

    def __cinit__(self, source, target, axes, Fold fold, double divisor, bint root, place):
        cdef Request* request = &self.request
        self.source, self.target = as_place(place(source)), as_place(place(target))
        request.fold, request.divisor, request.root, request.axes = fold, divisor, root, axes
        request.dtype = request.result_dtypes[0] = <DType>code_of(target.dtype)
        request.data_dtype, request.dim = <DType>code_of(source.dtype), len(source.shape)
        request.sizes = int64_array(source.shape + source.strides)
        request.strides = request.sizes + request.dim
        self.is_long = source.numel > LONG_WORK

    def __dealloc__(self):
        PyMem_Free(<void*>self.request.sizes)

    cdef int run(self, Frame* frame) except -1:
        cdef Request request = self.request
        request.data, request.results[0] = address(frame, self.source), address(frame, self.target)
        return reduce(&request)


def coalesced(list sizes not None, list operands not None) -> tuple:
    """Sizes and each operand's strides, innermost first, merged as an eager kernel merges them."""
    cdef Layout layout
    cdef int d, i
    if len(operands) > MAX_OPERANDS or len(sizes) > MAX_DIMS:
        return sizes, operands
    layout.dim, layout.operands = len(sizes), len(operands)
    for d in range(layout.dim):
        layout.sizes[d] = sizes[d]
        for i in range(layout.operands):
            layout.strides[d][i] = operands[i][d]
    coalesce(&layout)
    return [layout.sizes[d] for d in range(layout.dim)], [
        [layout.strides[d][i] for d in range(layout.dim)] for i in range(layout.operands)
    ]


def describe_loop(str name not None, dtype_object compute not None):
    """The fields of an op's entry in the table of loops, or None."""
    cdef Entry entry
    cdef int i
    if not find_loop(name, compute.code, &entry):
        return None
    dtypes = tuple([dtype_of(entry.dtypes[i]) for i in range(entry.arity + 1)])
    return (
        <size_t>entry.loop, <size_t>entry.aux, dtypes, entry.cost, entry.divides,
        entry.rounds_numbers, entry.takes_strips,
    )
