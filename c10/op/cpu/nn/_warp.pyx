"""The CPU kernels of `grid_sample`. The definitions in `c10/op/nn/_warp.py` explain the steps."""

from cython cimport floating
from libc.math cimport INFINITY, fabs, fmod
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.elementary cimport magnitude

from c10.op.cpu.backend import kernel

cdef enum:
    ZEROS, BORDER, REFLECTION

cdef enum:
    MAX_TAPS = 16
    MAX_PIXELS = 1 << 29  # so that the offsets along three axes add up in an int
    BLOCK = 64  # points whose taps are worked out together, and then used for every channel
    CHUNK = 4096  # points

cdef struct Warp:
    int dtype, dims, taps, padding  # `taps` is along one axis
    bint align_corners
    int sizes[3]  # in the order of a point's coordinates: x first
    int64_t channels, pixels, points, chunks  # in each image
    char* input
    char* grid
    char* response  # the result or, going backward, its gradient
    char* of_input  # NULL going forward
    char* of_grid


# Each loop below runs over a whole block of points without branching, so that it vectorises.

cdef void pad(const Warp* warp, floating* xs, int size, floating* slopes) noexcept nogil:
    cdef floating low = 0 if warp.align_corners else -0.5, last = size - 1, x, folded
    cdef floating span = max(size - 1, 1) if warp.align_corners else size, period = 2 * span
    cdef floating zero = 0, slope
    cdef int p
    if warp.padding == REFLECTION:
        for p in range(BLOCK):
            if not fabs(xs[p] - low) < period:
                xs[p] = <floating>fmod(xs[p] - low, period) + low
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
    const Warp* warp, const floating* grid, int count, int size, int pitch, int* offsets,
    floating[BLOCK]* found,
) noexcept nogil:
    """A row of `offsets` and of weights for each tap along an axis. Rows of slopes start at 4."""
    cdef floating xs[BLOCK]
    cdef floating rates[BLOCK]
    cdef int lefts[BLOCK]
    cdef int pixels[BLOCK]
    cdef floating one = 1, half = 0.5, rate = (size - warp.align_corners) * half, x, t, u
    cdef floating shift = 0 if warp.align_corners else half, a = -0.75, b = 1.25, c = 2.25
    cdef floating most = INFINITY if warp.padding == REFLECTION else size + 2, reach = 1e9
    cdef floating least = -most if warp.padding == REFLECTION else -3
    cdef int p, k, left
    cdef int64_t step = warp.dims
    if count == BLOCK and step == 2:
        for p in range(0, BLOCK, 4):
            xs[p], xs[p + 1] = grid[2 * p], grid[2 * p + 2]
            xs[p + 2], xs[p + 3] = grid[2 * p + 4], grid[2 * p + 6]
    else:
        for p in range(BLOCK):
            xs[p] = grid[min(p, count - 1) * step]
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
        lefts[p] = left = left - <int>(<floating>left > x)
        xs[p] = x - <floating>left + (xs[p] - xs[p])  # the fraction, or NaN if there is none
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


cdef inline floating tap(const floating* plane, int offset) noexcept nogil:
    return plane[offset] if offset >= 0 else 0


cdef inline void add_four_taps(
    floating* sums, const floating* plane, const int* offsets, const floating* weights, bint first
) noexcept nogil:
    cdef floating w, x, y, z
    cdef int p, a, b, c, d
    for p in range(BLOCK):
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
    const Warp* warp, const floating* grid, int64_t image, int64_t first
) noexcept nogil:
    cdef int pixels[3][4][BLOCK]
    cdef floating parts[3][8][BLOCK]
    cdef int offsets[MAX_TAPS][BLOCK]  # negative outside the image
    cdef floating weights[MAX_TAPS][BLOCK]
    cdef floating of_weights[MAX_TAPS][BLOCK]
    cdef floating sums[BLOCK]
    cdef int choices[MAX_TAPS][3]  # for each tap, the one along each axis that it combines
    cdef int count = <int>min(warp.points - first, BLOCK), dims = warp.dims, total = 1
    cdef int p, k, d, e, rest, size, step = 1, offset
    cdef int64_t channel, at = (image * warp.points + first) * dims
    for d in range(dims):
        size = warp.sizes[d]
        find_taps(warp, grid + at + d, count, size, step, &pixels[d][0][0], parts[d])
        total, step = total * warp.taps, step * size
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
    cdef const floating* plane
    cdef floating* response
    cdef floating* of_plane
    for channel in range(image * warp.channels, (image + 1) * warp.channels):
        plane = <floating*>warp.input + channel * warp.pixels
        response = <floating*>warp.response + channel * warp.points + first
        if warp.of_input != NULL:
            of_plane = <floating*>warp.of_input + channel * warp.pixels
            for k in range(total):
                for p in range(count):
                    if (offset := offsets[k][p]) >= 0:
                        of_plane[offset] += response[p] * weights[k][p]
                        of_weights[k][p] += response[p] * plane[offset]
            continue
        for p in range(count if total == 1 else 0):
            sums[p] = tap(plane, offsets[0][p]) * weights[0][p]
        for k in range(0, total - 3, 4):
            add_four_taps(&sums[0], plane, &offsets[k][0], &weights[k][0], k == 0)
        memcpy(response, sums, count * sizeof(floating))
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
            (<floating*>warp.of_grid)[at + p * dims + d] = sums[p]


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Warp* warp = <Warp*>context
    cdef int64_t image = chunk // warp.chunks, first = chunk % warp.chunks * CHUNK
    cdef int64_t end = warp.points if warp.chunks == 1 else min(first + CHUNK, warp.points)
    while first < end:
        if warp.dtype == DType.FLOAT32:
            sample_block(warp, <float*>warp.grid, image, first)
        else:
            sample_block(warp, <double*>warp.grid, image, first)
        first += BLOCK


cdef object run(Tensor grad, Tensor input, Tensor grid, mode, padding, bint align_corners):
    cdef Warp warp
    cdef Tensor response, of_input, of_grid
    cdef int d, dims = dim_of(input.impl) - 2, dtype = input.impl.dtype
    warp.taps = 2 if mode == "bilinear" else 4 if mode == "bicubic" else 1
    if dims not in (2, 3) or dim_of(grid.impl) != dims + 2 or warp.taps * dims > 8:
        return NotImplemented
    cdef const int64_t* sizes = sizes_of(input.impl)
    shape = (sizes[0], sizes[1], *grid.shape[1:dims + 1])
    if (
        dtype not in (DType.FLOAT32, DType.FLOAT64) or not (input.impl.numel and grid.impl.numel)
        or sizes_of(grid.impl)[0] != sizes[0] or sizes_of(grid.impl)[dims + 1] != dims
        or grid.impl.dense_id != input.impl.dense_id or grid.impl.dtype != dtype
        or grad is not None and (grad.shape != shape or grad.impl.dense_id != input.impl.dense_id)
    ):
        return NotImplemented
    if input.impl.numel // (sizes[0] * sizes[1]) >= MAX_PIXELS:
        return NotImplemented
    cdef TensorImpl images = dense(input.impl, dtype, "grid_sample")
    cdef TensorImpl points = dense(grid.impl, dtype, "grid_sample"), responses
    warp.dtype, warp.dims, warp.align_corners = dtype, dims, align_corners
    warp.padding = ("zeros", "border", "reflection").index(padding)
    for d in range(dims):
        warp.sizes[d] = sizes[dims + 1 - d]
    warp.channels, warp.pixels = sizes[1], images.numel // (sizes[0] * sizes[1])
    warp.points = points.numel // (sizes[0] * dims)
    warp.input, warp.grid = data_of(images), data_of(points)
    if grad is None:
        results = response = input.new_empty(shape)
        responses, warp.chunks, warp.of_input = response.impl, (warp.points - 1) // CHUNK + 1, NULL
    else:  # One chunk takes a whole image, as any of its points may add to any pixel.
        results = of_input, of_grid = input.new_zeros(input.shape), grid.new_empty(grid.shape)
        responses, warp.chunks = dense(grad.impl, dtype, "grid_sample"), 1
        warp.of_input, warp.of_grid = data_of(of_input.impl), data_of(of_grid.impl)
    warp.response = data_of(responses)
    share(run_chunk, &warp, sizes[0] * warp.chunks, responses.numel > 2 * CHUNK)
    return results


@kernel("grid_sample_forward")
def forward(input, grid, mode, padding, align_corners):
    return run(None, input, grid, mode, padding, align_corners)


@kernel("grid_sample_backward")
def backward(grad, input, grid, mode, padding, align_corners):
    return run(grad, input, grid, mode, padding, align_corners)
