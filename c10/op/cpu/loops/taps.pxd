# Line kernels of resampling, in which each result is a weighted sum of a few inputs (its taps). The
# operands are the input and the result, and `settings` points to the Taps.

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.batch cimport LineBatch

# Two dense matrices, with a row for each tap and a column for each sum.
cdef struct Taps:
    int64_t* sources  # positions in a line of `size` elements, clamped to the line
    void* weights
    int64_t count
    int64_t sums
    int64_t size
    bint spreads  # the gradient: each input element is shared out among its sources


cdef inline int64_t source_at(const Taps* taps, int64_t at) noexcept nogil:
    return max(0, min(taps.sources[at], taps.size - 1))


cdef inline void resample_rows(LineBatch* batch, real* like) noexcept nogil:
    cdef Taps taps = (<Taps*>batch.settings)[0]  # A local copy can't alias the stores.
    cdef int64_t row, i, tap, source
    cdef real weight, total
    cdef real* x
    cdef real* out
    for row in range(batch.count):
        x = <real*>batch.data[0] + row * batch.pitch[0]
        out = <real*>batch.data[1] + row * batch.pitch[1]
        if taps.spreads:
            memset(out, 0, taps.size * sizeof(real))
        for i in range(taps.sums):
            total = 0
            for tap in range(taps.count):
                source = source_at(&taps, tap * taps.sums + i)
                weight = (<real*>taps.weights)[tap * taps.sums + i]
                if taps.spreads:
                    out[source] = multiply_add(weight, x[i], out[source])
                else:
                    total = multiply_add(weight, x[source], total)
            if not taps.spreads:
                out[i] = total


cdef inline void resample_columns(LineBatch* batch, real* like) noexcept nogil:
    cdef Taps taps = (<Taps*>batch.settings)[0]
    cdef int64_t width = batch.count, i, j, tap, source
    cdef real weight
    cdef real* x
    cdef real* out
    if taps.spreads and batch.pitch[1] == width:
        memset(batch.data[1], 0, taps.size * width * sizeof(real))
    elif taps.spreads:
        for i in range(taps.size):
            memset(<real*>batch.data[1] + i * batch.pitch[1], 0, width * sizeof(real))
    for i in range(taps.sums):
        for tap in range(taps.count):
            source = source_at(&taps, tap * taps.sums + i)
            weight = (<real*>taps.weights)[tap * taps.sums + i]
            x = <real*>batch.data[0] + (i if taps.spreads else source) * batch.pitch[0]
            out = <real*>batch.data[1] + (source if taps.spreads else i) * batch.pitch[1]
            if tap or taps.spreads:
                for j in range(width):
                    out[j] = multiply_add(weight, x[j], out[j])
            else:
                for j in range(width):
                    out[j] = multiply_add(weight, x[j], <real>0)
