"""The loops of `grid_sample`, which take a block of points at a time."""

from libc.math cimport INFINITY, fabs, fmod
from libc.string cimport memcpy, memset

from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.elementary cimport magnitude
from c10.op.cpu.loops.vector cimport prefetch


# Each loop below runs over a whole block of points without branching, so that it vectorises.

cdef void pad(const Warp* warp, real* xs, int size, real* slopes) noexcept nogil:
    cdef real low = 0 if warp.align_corners else -0.5, last = size - 1, x, folded
    cdef real span = max(size - 1, 1) if warp.align_corners else size, period = 2 * span
    cdef real zero = 0, slope
    cdef int p
    if warp.padding == REFLECTION:
        for p in range(BLOCK):
            if not fabs(xs[p] - low) < period:
                xs[p] = <real>fmod(xs[p] - low, period) + low
        for p in range(BLOCK):
            x, slope = xs[p] - low, slopes[p]
            folded, slope = -x if x < zero else x, -slope if x < zero else slope
            slopes[p], x = slope if folded < span else -slope, period - folded
            xs[p] = (folded if folded < x else x) + low
    if warp.padding != ZEROS:
        for p in range(BLOCK):
            x, slope = xs[p], slopes[p]
            slope = slope if x > zero else zero
            slopes[p] = zero if x >= last else slope
        for p in range(BLOCK):
            x = xs[p] if xs[p] > zero else zero
            xs[p] = last if x > last else x


cdef void find_taps(
    const Warp* warp, const real* grid, int axis, int count, int pitch, int* offsets,
    real[BLOCK]* found,
) noexcept nogil:
    """A row of `offsets` and of weights for each tap along an axis. Rows of slopes start at 4."""
    cdef int size = warp.sizes[axis]
    cdef real pairs[2 * BLOCK]
    cdef real xs[BLOCK]
    cdef real rates[BLOCK]
    cdef int lefts[BLOCK]
    cdef int pixels[BLOCK]
    cdef real one = 1, half = 0.5, rate = (size - warp.align_corners) * half, x, t, u
    cdef real shift = 0 if warp.align_corners else half, a = -0.75, b = 1.25, c = 2.25
    cdef real most = INFINITY if warp.padding == REFLECTION else size + 2, reach = 1e9
    cdef real least = -most if warp.padding == REFLECTION else -3
    cdef int p, k, left
    cdef int64_t step = warp.dims
    if count == BLOCK and step == 2:
        memcpy(pairs, grid, sizeof(pairs))
        for p in range(BLOCK):
            xs[p] = pairs[2 * p + 1] if axis else pairs[2 * p]
    else:
        for p in range(BLOCK):
            xs[p] = grid[min(p, count - 1) * step + axis]
    for p in range(BLOCK):
        x = (xs[p] + one) * rate - shift
        x = least if x < least else x
        xs[p], rates[p] = most if x > most else x, rate
    if warp.taps != 4:
        pad(warp, xs, size, rates)
    for p in range(BLOCK):
        found[0][p] = xs[p] if magnitude(xs[p]) < reach else -reach
    for p in range(BLOCK):
        x = found[0][p]
        left = <int>x
        lefts[p] = left = left - <int>(<real>left > x)
        xs[p] = x - <real>left + (xs[p] - xs[p])  # the fraction, or NaN if there is none
    if warp.taps == 1:
        for p in range(BLOCK):
            t = xs[p]
            lefts[p] += <int>(t > half) + (<int>(t == half) & lefts[p])
            found[0][p], found[4][p] = one, 0
    elif warp.taps == 2:
        for p in range(BLOCK):
            t, x = xs[p], xs[p] - xs[p] + rates[p]
            found[0][p], found[1][p], found[4][p], found[5][p] = one - t, t, -x, x
    else:
        for p in range(BLOCK):
            t, u, lefts[p] = xs[p], one - xs[p], lefts[p] - 1
            found[0][p], found[3][p] = a * t * u * u, a * u * t * t
            found[1][p], found[2][p] = (b * t - c) * t * t + one, (b * u - c) * u * u + one
            found[4][p], found[7][p] = (c * t + a) * u * rate, -(c * u + a) * t * rate
            x = b + b + b
            found[5][p], found[6][p] = (x * t - c - c) * t * rate, (c + c - x * u) * u * rate
    for k in range(warp.taps):
        for p in range(BLOCK):
            pixels[p] = lefts[p] + k
        if warp.taps == 4 and warp.padding != ZEROS:
            for p in range(BLOCK):
                xs[p] = lefts[p] + k
            pad(warp, xs, size, rates)
            for p in range(BLOCK):
                pixels[p] = <int>xs[p]
        for p in range(BLOCK):
            left = pixels[p]
            offsets[p] = left * pitch if <unsigned>left < <unsigned>size else -MAX_PIXELS
        offsets += BLOCK


cdef inline real tap(const real* plane, int offset) noexcept nogil:
    return plane[offset] if offset >= 0 else 0


cdef inline void add_four_taps(
    real* sums, const real* plane, const int* offsets, const real* weights, int n, bint first
) noexcept nogil:
    cdef real w, x, y, z
    cdef int64_t p, a, b, c, d
    for p in range(n):
        a, b = offsets[p], offsets[BLOCK + p]
        c, d = offsets[2 * BLOCK + p], offsets[3 * BLOCK + p]
        if a | b | c | d >= 0:
            w, x, y, z = plane[a], plane[b], plane[c], plane[d]
        else:
            w, x, y, z = tap(plane, a), tap(plane, b), tap(plane, c), tap(plane, d)
        w = w * weights[p] + x * weights[BLOCK + p]
        w += y * weights[2 * BLOCK + p] + z * weights[3 * BLOCK + p]
        sums[p] = w if first else sums[p] + w


cdef void sample_block(
    const Warp* warp, const real* grid, int64_t image, int64_t first
) noexcept nogil:
    cdef int pixels[3][4][BLOCK]
    cdef real parts[3][8][BLOCK]
    cdef int offsets[MAX_TAPS][BLOCK]  # negative outside the image
    cdef real weights[MAX_TAPS][BLOCK]
    cdef real of_weights[MAX_TAPS][BLOCK]
    cdef real sums[BLOCK]
    cdef int choices[MAX_TAPS][3]  # for each tap, the one along each axis that it combines
    cdef int count = <int>min(warp.points - first, BLOCK), dims = warp.dims, total = 1
    cdef int p, k, d, e, rest, step = 1, offset
    cdef int64_t channel, at = (image * warp.points + first) * dims
    for p in range(BLOCK * dims * <int>sizeof(real) // 64):
        prefetch(<char*>(grid + at + 2 * BLOCK * dims) + 64 * p)
    for d in range(dims):
        find_taps(warp, grid + at, d, count, step, &pixels[d][0][0], parts[d])
        total, step = total * warp.taps, step * warp.sizes[d]
    for k in range(total):
        for d in range(3):
            choices[k][d] = k >> d * (warp.taps >> 1) & warp.taps - 1
        d, e, rest = choices[k][0], choices[k][1], choices[k][2]
        for p in range(BLOCK):
            offsets[k][p] = pixels[0][d][p] + pixels[1][e][p]
            weights[k][p] = parts[0][d][p] * parts[1][e][p]
        if dims == 3:
            for p in range(BLOCK):
                offsets[k][p] += pixels[2][rest][p]
                weights[k][p] *= parts[2][rest][p]
    if warp.of_input != NULL:
        memset(of_weights, 0, total * sizeof(sums))
    cdef const real* plane
    cdef real* response
    cdef real* of_plane
    for channel in range(image * warp.channels, (image + 1) * warp.channels):
        plane = <real*>warp.input + channel * warp.pixels
        response = <real*>warp.response + channel * warp.points + first
        if warp.of_input != NULL:
            of_plane = <real*>warp.of_input + channel * warp.pixels
            for k in range(total):
                for p in range(count):
                    if (offset := offsets[k][p]) >= 0:
                        of_plane[offset] += response[p] * weights[k][p]
                        of_weights[k][p] += response[p] * plane[offset]
            continue
        for p in range(count if total == 1 else 0):
            response[p] = tap(plane, offsets[0][p])
        for k in range(0, total - 3, 4):
            add_four_taps(response, plane, &offsets[k][0], &weights[k][0], count, k == 0)
    for d in range(dims if warp.of_input != NULL else 0):
        memset(sums, 0, sizeof(sums))
        for k in range(total):
            memcpy(weights[0], of_weights[k], sizeof(sums))
            for e in range(dims):
                rest = choices[k][e] + 4 * (e == d)
                for p in range(BLOCK):
                    weights[0][p] *= parts[e][rest][p]
            for p in range(BLOCK):
                sums[p] += weights[0][p]
        for p in range(count):
            (<real*>warp.of_grid)[at + p * dims + d] = sums[p]


cdef void warp_block(const Warp* warp, int64_t image, int64_t first) noexcept nogil:
    if warp.dtype == FLOAT32:
        sample_block(warp, <float*>warp.grid, image, first)
    else:
        sample_block(warp, <double*>warp.grid, image, first)
