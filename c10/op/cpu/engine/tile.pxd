# A matrix within an array: what the drivers of reductions and of line kernels hand to a loop.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport itemsize
from c10.op.cpu.engine.driver cimport copy_strided
from c10.op.cpu.loops.cast cimport convert

# Rows are `pitch` elements apart, and their elements `step` apart.
cdef struct Tile:
    char* data
    int dtype
    int64_t pitch
    int64_t step


cdef inline void copy_tile(Tile to, Tile source, int64_t rows, int64_t n) noexcept nogil:
    cdef int64_t[2] sizes = [rows, n]
    cdef int64_t[2] strides = [to.pitch, to.step]
    cdef int64_t[2] source_strides = [source.pitch, source.step]
    cdef int64_t row
    if rows == 1 or (to.pitch == n * to.step and source.pitch == n * source.step):
        convert(to.data, to.dtype, to.step, source.data, source.dtype, source.step, rows * n)
    elif n >= 128 and to.step == source.step == 1:
        for row in range(rows):
            convert(
                to.data + row * to.pitch * itemsize(to.dtype), to.dtype, 1,
                source.data + row * source.pitch * itemsize(source.dtype), source.dtype, 1, n,
            )
    else:
        copy_strided(
            to.data, to.dtype, strides, source.data, source.dtype, source_strides, sizes, 2
        )
