# Moving rows between evenly spaced places and scattered ones. See Note [Indexed copies].

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from c10.guts.dtype cimport DType, itemsize
from c10.op.cpu.loops.arithmetic cimport number, real

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef enum Action:
    READ  # plain = indexed
    WRITE  # indexed = plain
    # indexed = indexed (op) plain. Not for the 16-bit floats.
    ADD
    MULTIPLY
    MAXIMUM
    MINIMUM
    CHECK  # only check the indices' range


# A tile of rows to move: the i-th is at indexed + offsets[i] and at plain + i * step.
cdef struct Rows:
    char* indexed
    const int64_t* offsets
    char* plain
    int64_t step
    int count
    int64_t length  # elements in a row
    int64_t indexed_step  # within a row
    int64_t plain_step


cdef inline void copy_words(const Rows* given, bint reading, word item) noexcept nogil:
    cdef Rows rows = given[0]  # A local copy can't alias the stores, so it stays in registers.
    cdef int i
    if reading:
        for i in range(rows.count):
            memcpy(&item, rows.indexed + rows.offsets[i], sizeof(word))
            memcpy(rows.plain, &item, sizeof(word))
            rows.plain += rows.step
    else:
        for i in range(rows.count):
            memcpy(&item, rows.plain, sizeof(word))
            memcpy(rows.indexed + rows.offsets[i], &item, sizeof(word))
            rows.plain += rows.step


cdef inline void copy_bytes(char* into, const char* source, int64_t count) noexcept nogil:
    """A memcpy that is faster than libc's for short rows and, on AMD, for misaligned long ones."""
    cdef int64_t at
    if count > 64:
        memcpy(into, source, 64)
        at = 64 - (<size_t>into & 63)
        while at + 64 < count:
            memcpy(into + at, source + at, 64)
            at += 64
        memcpy(into + count - 64, source + count - 64, 64)
    elif count < 4:
        memcpy(into, source, count)
    elif count >= 32:
        copy_ends(into, source, count, 32)
    elif count >= 16:
        copy_ends(into, source, count, 16)
    elif count >= 8:
        copy_ends(into, source, count, 8)
    else:
        copy_ends(into, source, count, 4)


cdef inline void copy_ends(char* into, const char* source, int64_t count, int end) noexcept nogil:
    memcpy(into, source, end)
    memcpy(into + count - end, source + count - end, end)


cdef inline void copy_strided(
    char* into, int64_t into_step, const char* source, int64_t step, int64_t count, word item
) noexcept nogil:
    cdef int64_t i
    if step == 0 and into_step == sizeof(word):
        item = (<const word*>source)[0]
        for i in range(count):
            (<word*>into)[i] = item
    else:
        for i in range(count):
            (<word*>(into + i * into_step))[0] = (<const word*>(source + i * step))[0]


cdef inline void copy_rows(const Rows* rows, bint reading, int size) noexcept nogil:
    cdef bint dense = rows.length == 1 or rows.indexed_step == rows.plain_step == size
    cdef int64_t row_bytes = rows.length * size
    if dense and row_bytes == 4:
        copy_words(rows, reading, <uint32_t>0)
    elif dense and row_bytes == 8:
        copy_words(rows, reading, <uint64_t>0)
    elif dense and row_bytes == 2:
        copy_words(rows, reading, <uint16_t>0)
    elif dense and row_bytes == 1:
        copy_words(rows, reading, <uint8_t>0)
    else:
        copy_long_rows(rows, reading, size, dense)


cdef inline void copy_long_rows(
    const Rows* given, bint reading, int size, bint dense
) noexcept nogil:
    cdef Rows rows = given[0]
    cdef int64_t into_step = rows.plain_step if reading else rows.indexed_step
    cdef int64_t step = rows.indexed_step if reading else rows.plain_step
    cdef char* into
    cdef char* source
    cdef int i
    for i in range(rows.count):
        into, source = rows.indexed + rows.offsets[i], rows.plain + i * rows.step
        if reading:
            into, source = source, into
        if dense:
            copy_bytes(into, source, rows.length * size)
        elif size == 4:
            copy_strided(into, into_step, source, step, rows.length, <uint32_t>0)
        elif size == 8:
            copy_strided(into, into_step, source, step, rows.length, <uint64_t>0)
        elif size == 2:
            copy_strided(into, into_step, source, step, rows.length, <uint16_t>0)
        else:
            copy_strided(into, into_step, source, step, rows.length, <uint8_t>0)


cdef inline number combined(Action action, number a, number b) noexcept nogil:
    if action == ADD:
        return a + b
    if action == MULTIPLY:
        return a * b
    cdef number extreme = (b if b > a else a) if action == MAXIMUM else (b if b < a else a)
    if number in real:
        return b if b != b else extreme
    else:
        return extreme


cdef inline void combine_dense(
    Action action, number* into, const number* source, int step, int64_t count
) noexcept nogil:
    cdef int64_t j
    for j in range(count):
        into[j] = combined(action, into[j], source[j * step])


cdef inline void combine_rows(const Rows* given, Action action, number* into) noexcept nogil:
    cdef Rows rows = given[0]
    cdef const number* source
    cdef int64_t _, size = sizeof(number)
    cdef int i
    if action == ADD and rows.length == 1:
        for i in range(rows.count):
            into = <number*>(rows.indexed + rows.offsets[i])
            into[0] += (<const number*>(rows.plain + i * rows.step))[0]
        return
    for i in range(rows.count):
        into = <number*>(rows.indexed + rows.offsets[i])
        source = <const number*>(rows.plain + i * rows.step)
        if rows.indexed_step == rows.plain_step == size:
            if action == ADD:
                combine_dense(ADD, into, source, 1, rows.length)
                continue
            if action == MAXIMUM and size >= 4:
                combine_dense(MAXIMUM, into, source, 1, rows.length)
                continue
        if action == ADD and rows.indexed_step == size >= 4 and not rows.plain_step:
            combine_dense(ADD, into, source, 0, rows.length)
            continue
        for _ in range(rows.length):
            into[0] = combined(action, into[0], source[0])
            into = <number*>(<char*>into + rows.indexed_step)
            source = <const number*>(<const char*>source + rows.plain_step)


cdef inline void move(const Rows* rows, Action action, int dtype) noexcept nogil:
    if action == READ or action == WRITE:
        copy_rows(rows, action == READ, itemsize(dtype))
    elif dtype == DType.FLOAT32:
        combine_rows(rows, action, <float*>NULL)
    elif dtype == DType.FLOAT64:
        combine_rows(rows, action, <double*>NULL)
    elif dtype == DType.INT64:
        combine_rows(rows, action, <int64_t*>NULL)
    elif dtype == DType.INT32:
        combine_rows(rows, action, <int32_t*>NULL)
    elif dtype == DType.INT16:
        combine_rows(rows, action, <int16_t*>NULL)
    elif dtype == DType.INT8:
        combine_rows(rows, action, <int8_t*>NULL)
    elif dtype == DType.BOOL and action == ADD:
        combine_rows(rows, MAXIMUM, <uint8_t*>NULL)
    else:
        combine_rows(rows, action, <uint8_t*>NULL)
