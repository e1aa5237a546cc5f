"""Loops over sliding windows: the patches of a convolution, and pooling.

Pooling puts one plane in each lane of a vector, so that windows of any shape use whole vectors.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.cast cimport transpose
from c10.op.cpu.loops.lanes cimport (
    at, int32s, int64s, lanes, load_some, reals, set_first, splat, store_some, where_equal,
    where_greater,
)
from c10.op.cpu.loops.vector cimport VECTOR_BYTES, doubles, floats, load_splat

cdef extern from * nogil:
    """
    #define c10_evens(a, b) ({ __auto_type from = C10_IOTA(a) * 2; c10_shuffle(a, b, from); })
    """
    double evens "c10_evens" (double a, double b)  # of two vectors, one after the other


# Where one tap of the kernel meets the image, along one axis of a region.
cdef struct Reach:
    int64_t before, inside  # positions
    int64_t first  # the element of the image at the first position inside


cdef inline Reach reach(const Axis* axis, int64_t tap, int64_t start, int64_t count) noexcept nogil:
    cdef int64_t first = start * axis.stride + tap * axis.dilation - axis.padding
    cdef int64_t before = min(steps_before(first, axis.stride, 0), count)
    cdef int64_t end = min(steps_before(first, axis.stride, axis.size), count)
    return Reach(before, end - before, first + before * axis.stride)


cdef inline void clear(reals* target, int64_t count) noexcept nogil:
    cdef int64_t i = 0
    while i < count:
        at(target, i)[0] = splat(target, 0)
        i += lanes(target)


cdef inline void take(reals* target, reals* source, int64_t stride, int64_t count) noexcept nogil:
    """Like `clear`, this may write zeros to the rest of its last vector."""
    cdef reals zero = splat(target, 0), low, high
    cdef int64_t i = 0, step = lanes(target), left
    if stride == 1:
        while i < count:
            at(target, i)[0] = load_some(at(source, i), count - i, zero)
            i += step
    elif stride == 2:
        while i < count:
            left = 2 * (count - i) - 1
            low = load_some(at(source, 2 * i), left, zero)
            high = load_some(at(source, 2 * i + step), left - step, zero) if left > step else zero
            at(target, i)[0] = evens(low, high)
            i += step
    else:
        for i in range(count):
            set_first(at(target, i), load_splat(target, <char*>at(source, i * stride)))


cdef inline void give(reals* target, int64_t stride, reals* source, int64_t count) noexcept nogil:
    cdef reals zero = splat(target, 0), total
    cdef int64_t i = 0
    if stride == 1:
        while i < count:
            total = load_some(at(target, i), count - i, zero) + at(source, i)[0]
            store_some(at(target, i), count - i, total)
            i += lanes(target)
    else:
        for i in range(count):
            if reals is floats:
                (<float*>target)[i * stride] += (<float*>source)[i]
            else:
                (<double*>target)[i * stride] += (<double*>source)[i]


cdef inline void unfold_tap(
    reals* target, reals* source, Reach down, Reach across, Region region, int64_t pitch,
    int64_t stride,
) noexcept nogil:
    """Writing in order lets each store run on into what comes next."""
    cdef int64_t gap = region.columns - across.inside
    cdef int64_t start = down.before * region.columns + across.before
    clear(target, start)
    for _ in range(down.inside):
        take(at(target, start), source, stride, across.inside)
        clear(at(target, start + across.inside), gap)
        start, source = start + region.columns, at(source, pitch)
    clear(at(target, start), region.rows * region.columns - start)


cdef inline void move_patches(const Patches* patches, reals* image, bint folding) noexcept nogil:
    cdef Patches p = patches[0]
    cdef int64_t plane = p.down.size * p.across.size, pitch = p.down.stride * p.across.size
    cdef int64_t taps = p.down.kernel * p.across.kernel, i, j, channel, row
    cdef Reach down, across
    cdef reals* line
    cdef reals* corner
    for i in range(p.down.kernel):
        down = reach(&p.down, i, p.region.top, p.region.rows)
        for j in range(p.across.kernel):
            across = reach(&p.across, j, p.region.left, p.region.columns)
            for channel in range(p.channels):
                line = at(<reals*>p.data, (channel * taps + i * p.across.kernel + j) * p.pitch)
                if not (down.inside and across.inside):
                    if not folding:
                        clear(line, p.region.rows * p.region.columns)
                    continue
                corner = at(image, channel * plane + down.first * p.across.size + across.first)
                if not folding:
                    unfold_tap(line, corner, down, across, p.region, pitch, p.across.stride)
                    continue
                line = at(line, down.before * p.region.columns + across.before)
                for row in range(down.inside):
                    give(
                        at(corner, row * pitch), p.across.stride, at(line, row * p.region.columns),
                        across.inside,
                    )


cdef void unfold(const Patches* patches, const char* image) noexcept nogil:
    if patches.dtype == FLOAT32:
        move_patches(patches, <floats*>image, False)
    else:
        move_patches(patches, <doubles*>image, False)


cdef void fold(const Patches* patches, char* image) noexcept nogil:
    if patches.dtype == FLOAT32:
        move_patches(patches, <floats*>image, True)
    else:
        move_patches(patches, <doubles*>image, True)


cdef inline reals get(reals* data, int64_t index, bint wide) noexcept nogil:
    return data[index] if wide else load_splat(data, <char*>at(data, index))


cdef inline void put(reals* data, int64_t index, reals value, bint wide) noexcept nogil:
    if wide:
        data[index] = value
    else:
        set_first(at(data, index), value)


cdef inline reals index_bits(reals* like, int64_t index) noexcept nogil:
    if reals is floats:
        return <floats>splat(<int32s*>like, index)
    else:
        return <doubles>splat(<int64s*>like, index)


cdef inline reals window_maximum(
    const Pooling* p, reals* plane, Extent down, Extent across, bint wide, reals* where
) noexcept nogil:
    """The first of the largest elements, or the last NaN."""
    cdef int64_t start = down.first * p.across.size + across.first, index, j
    cdef reals best = splat(plane, -INFINITY), found = index_bits(plane, start), value, here
    for _ in range(down.taps):
        for j in range(across.taps):
            index = start + j * p.across.dilation
            value, here = get(plane, index, wide), index_bits(plane, index)
            found = where_greater(value, best, here, where_equal(value, value, found, here))
            best = where_greater(value, best, value, where_equal(value, value, best, value))
        start += p.down.dilation * p.across.size
    where[0] = found
    return best


cdef inline reals window_sum(
    const Pooling* p, reals* plane, Extent down, Extent across, bint wide
) noexcept nogil:
    cdef int64_t start = down.first * p.across.size + across.first, j, end
    cdef reals total = splat(plane, 0), part
    for _ in range(down.taps):
        j = 0
        while j < across.taps:  # Short partial sums keep the error of a large window down.
            part, end = splat(plane, 0), min(j + 256, across.taps)
            while j < end:
                part = part + get(plane, start + j, wide)
                j += 1
            total = total + part
        start += p.across.size
    return total


cdef inline void window_add(
    const Pooling* p, reals* plane, Extent down, Extent across, bint wide, reals value
) noexcept nogil:
    cdef int64_t start = down.first * p.across.size + across.first, index
    for _ in range(down.taps):
        for index in range(start, start + across.taps):
            put(plane, index, get(plane, index, wide) + value, wide)
        start += p.across.size


cdef inline void pool_windows(
    const Pooling* pooling, reals* plane, reals* pooled, void* indices, bint wide
) noexcept nogil:
    cdef Pooling p = pooling[0]
    cdef int64_t i, j, window = 0
    cdef Extent down, across
    cdef reals where, value
    for i in range(p.down.windows):
        down = p.rows[i]
        for j in range(p.across.windows):
            across = p.columns[j]
            if p.form == MAXIMUM:
                put(pooled, window, window_maximum(&p, plane, down, across, wide, &where), wide)
                if wide:
                    (<reals*>indices)[window] = where
                elif reals is floats:
                    (<int64_t*>indices)[window] = (<int32_t*>&where)[0]
                else:
                    (<int64_t*>indices)[window] = (<int64_t*>&where)[0]
            elif p.form == AVERAGE:
                value = window_sum(&p, plane, down, across, wide)
                put(pooled, window, value / splat(plane, down.share * across.share), wide)
            else:
                value = get(pooled, window, wide) / splat(plane, down.share * across.share)
                window_add(&p, plane, down, across, wide, value)
            window += 1


cdef inline void pool_planes(
    const Pooling* p, reals* planes, reals* pooled, int64_t* indices, int64_t count, reals* scratch
) noexcept nogil:
    cdef int64_t area = p.down.size * p.across.size, windows = p.down.windows * p.across.windows
    cdef int64_t step = lanes(planes), i
    cdef int size = VECTOR_BYTES // step
    if not scratch:
        if p.form == SPREAD:
            memset(planes, 0, area * size)
        pool_windows(p, planes, pooled, indices, False)
        return
    cdef reals* results = scratch + area
    if count < step:  # Stale lanes could hold subnormals, which are slow.
        clear(scratch, (area + windows) * step)
    if p.form == SPREAD:
        clear(scratch, area * step)
        transpose(results, step, pooled, windows, windows, count, size)
    else:
        transpose(scratch, step, planes, area, area, count, size)
    pool_windows(p, scratch, results, results + windows, True)
    if p.form == SPREAD:
        transpose(planes, area, scratch, step, count, area, size)
    else:
        transpose(pooled, windows, results, step, count, windows, size)
    if p.form == MAXIMUM and reals is doubles:
        transpose(indices, windows, results + windows, step, count, windows, size)
    elif p.form == MAXIMUM:
        transpose(results, windows, results + windows, step, count, windows, size)
        for i in range(count * windows):
            indices[i] = (<int32_t*>results)[i]


cdef void pool(
    const Pooling* pooling, char* planes, char* pooled, int64_t* indices, int64_t count,
    char* scratch,
) noexcept nogil:
    if pooling.dtype == FLOAT32:
        pool_planes(pooling, <floats*>planes, <floats*>pooled, indices, count, <floats*>scratch)
    else:
        pool_planes(pooling, <doubles*>planes, <doubles*>pooled, indices, count, <doubles*>scratch)
