# What the drivers of reductions and of line kernels share: a nest of loops, and tile copies.

from libc.stdint cimport int64_t, uint64_t

from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport magnitude
from c10.guts.small_vector cimport MAX_DIMS
from c10.op.cpu.loops.cast cimport convert, transpose

cdef enum:
    MAX_OPERANDS = 3

cdef struct Axis:
    int64_t size
    int64_t strides[<int>MAX_OPERANDS]

# Innermost first. Once merged it has at least one axis.
cdef struct Nest:
    int depth
    Axis axes[<int>MAX_DIMS]

# A matrix in memory: rows are `pitch` elements apart, and their elements `step` apart.
cdef struct Tile:
    char* data
    int dtype
    int64_t pitch
    int64_t step


cdef inline uint64_t remoteness(int64_t stride) noexcept nogil:
    """Orders strides by length, with 0 last: a broadcast axis makes a poor inner loop."""
    return <uint64_t>magnitude(stride) - 1


cdef inline void add_axis(Nest* nest, Axis axis, bint by_stride) noexcept nogil:
    """Add an outermost axis, or with `by_stride` one in order of the first operand's strides."""
    cdef int i = nest.depth
    if axis.size == 1:
        return
    while by_stride and i and remoteness(nest.axes[i - 1].strides[0]) > remoteness(axis.strides[0]):
        nest.axes[i] = nest.axes[i - 1]
        i -= 1
    nest.axes[i] = axis
    nest.depth += 1


cdef inline int64_t merge_axes(Nest* nest) noexcept nogil:
    """Join neighbours that step as one axis would. Returns the product of the sizes."""
    cdef Axis* last = nest.axes
    cdef Axis* axis
    cdef int64_t total
    cdef int i, operand
    if nest.depth == 0:
        last.size = 1
        for operand in range(MAX_OPERANDS):
            last.strides[operand] = 1
    total = last.size
    for i in range(1, nest.depth):
        axis = &nest.axes[i]
        total *= axis.size
        for operand in range(MAX_OPERANDS):
            if axis.strides[operand] != last.strides[operand] * last.size:
                last += 1
                last[0] = axis[0]
                break
        else:
            last.size *= axis.size
    nest.depth = last - nest.axes + 1
    return total


cdef inline Axis locate(Nest* nest, int64_t run) noexcept nogil:
    """Where a run of the innermost axis starts: each operand's offset, in `strides`."""
    cdef Axis start
    cdef int64_t index
    cdef int i, operand
    for operand in range(MAX_OPERANDS):
        start.strides[operand] = 0
    for i in range(1, nest.depth):
        index = run
        if i + 1 < nest.depth:
            index, run = run % nest.axes[i].size, run // nest.axes[i].size
        for operand in range(MAX_OPERANDS):
            start.strides[operand] += index * nest.axes[i].strides[operand]
    return start


cdef inline int64_t pieces(int64_t total, int64_t each) noexcept nogil:
    return 1 if total <= each else (total - 1) // each + 1


cdef inline void copy_tile(Tile to, Tile source, int64_t rows, int64_t n) noexcept nogil:
    cdef int64_t row
    if to.pitch == n * to.step and source.pitch == n * source.step:
        rows, n = 1, rows * n
    elif n < 16 and n < rows:
        rows, n = n, rows
        to.pitch, to.step, source.pitch, source.step = to.step, to.pitch, source.step, source.pitch
    if rows > 1 and to.dtype == source.dtype:
        if to.step == source.pitch == 1:
            transpose(to.data, to.pitch, source.data, source.step, rows, n, itemsize(to.dtype))
            return
        if to.pitch == source.step == 1:
            transpose(to.data, to.step, source.data, source.pitch, n, rows, itemsize(to.dtype))
            return
    for row in range(rows):
        convert(
            to.data + row * to.pitch * itemsize(to.dtype), to.dtype, to.step,
            source.data + row * source.pitch * itemsize(source.dtype), source.dtype, source.step, n,
        )
