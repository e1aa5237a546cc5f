# The bodies of the loops in windows.pxd for depthwise convolutions.

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10.op.cpu.loops.lanes cimport at, lanes, load_some, reals, splat, store_some
from c10.op.cpu.loops.tiles cimport Sheet, into_lanes, out_of_lanes
from c10.op.cpu.loops.vector cimport VECTOR_BYTES, load_splat, multiply_add_lanes
from c10.op.cpu.loops.windows cimport (
    IMAGE, RESPONSE, WEIGHT, Convolution, ConvTensor, Filter, Patches, Region, padded_size,
)

cdef extern from * nogil:
    """
    #define c10_evens(a, b) ({ __auto_type from = C10_IOTA(a) * 2; c10_shuffle(a, b, from); })
    """
    double evens "c10_evens" (double a, double b)  # the even lanes of a, then of b

cdef enum:
    SPOTS = 8  # output vectors that are summed at once, to hide latency
    SPAN = 4  # the same where the channels are last, and each vector has its own weights


cdef inline reals fetch(reals* source, int64_t count, int stride) noexcept nogil:
    """Up to a vector of `count` elements that are 1 or 2 apart, and zeros after them."""
    cdef reals zero = splat(source, 0)
    cdef int64_t step = lanes(source), span = stride * min(max(count, 0), step + 1) - (stride - 1)
    cdef reals low = load_some(source, span, zero) if span > 0 else zero
    if stride == 1:
        return low
    return evens(low, load_some(source + 1, span - step, zero) if span > step else zero)


cdef inline void slide_over(const Patches* p, reals* padded, Filter f, int stride) noexcept nogil:
    cdef int64_t step = lanes(padded), row = 0, column = 0, i, j, k, offset
    cdef reals start = load_splat(padded, f.bias) if f.bias else splat(padded, 0), weight, value
    cdef reals[SPOTS] totals
    cdef int64_t[SPOTS] sources, targets, counts
    cdef const char* tap
    while row < p.region.rows:
        for k in range(SPOTS):
            totals[k], sources[k], targets[k], counts[k] = start, 0, 0, 0
            if row < p.region.rows:
                sources[k] = row * p.down.stride * p.pitch + column * stride
                targets[k], counts[k] = row * p.across.windows + column, p.region.columns - column
            column += step
            if column >= p.region.columns:
                row, column = row + 1, 0
        tap = f.weight
        for i in range(p.down.kernel):
            for j in range(p.across.kernel):
                offset = i * p.down.dilation * p.pitch + j * p.across.dilation
                weight, tap = load_splat(padded, tap), tap + f.weight_step
                for k in range(SPOTS):
                    value = fetch(at(padded, sources[k] + offset), step + 1, stride)
                    totals[k] = multiply_add_lanes(weight, value, totals[k])
        for k in range(SPOTS):
            store_some(at(<reals*>f.response, targets[k]), counts[k], totals[k])


cdef inline void slide_as(const Patches* patches, reals* padded, Filter filter) noexcept nogil:
    cdef Patches p = patches[0]
    if p.across.stride == 1:
        slide_over(&p, padded, filter, 1)
    else:
        slide_over(&p, padded, filter, 2)


cdef inline void meet_taps(
    const Convolution* c, ConvTensor wanted, reals* padded, int64_t pitch, const int64_t* corners,
    reals* weight, reals* response, int spots, reals bias,
) noexcept nogil:
    """Compute the outputs of `spots` windows, or add their share to one of the gradients."""
    cdef reals[SPOTS] totals
    cdef reals* under
    cdef reals tap
    cdef int k
    for k in range(spots):
        totals[k] = bias if wanted == RESPONSE else response[k]
    for _ in range(c.down.kernel):
        under = padded
        for _ in range(c.across.kernel):
            tap = weight[0]
            for k in range(spots):
                if wanted == RESPONSE:
                    totals[k] = multiply_add_lanes(tap, under[corners[k]], totals[k])
                elif wanted == IMAGE:
                    under[corners[k]] = multiply_add_lanes(tap, totals[k], under[corners[k]])
                else:
                    tap = multiply_add_lanes(totals[k], under[corners[k]], tap)
            if wanted == WEIGHT:
                weight[0] = tap
            weight, under = weight + 1, under + c.across.dilation
        padded += c.down.dilation * pitch
    for k in range(spots if wanted == RESPONSE else 0):
        response[k] = totals[k]


cdef inline void meet_windows(
    const Convolution* c, ConvTensor wanted, reals* padded, reals* weight, reals* response,
    reals bias,
) noexcept nogil:
    cdef int64_t remaining = c.down.windows * c.across.windows, pitch = padded_size(&c.across)
    cdef int64_t top = 0, column = 0
    cdef int64_t[SPOTS] corners
    cdef int k
    while remaining > 0:
        for k in range(SPOTS):
            corners[k], column = top + column * c.across.stride, column + 1
            if column == c.across.windows:
                top, column = top + c.down.stride * pitch, 0
        if remaining >= SPOTS:
            meet_taps(c, wanted, padded, pitch, corners, weight, response, SPOTS, bias)
        else:
            for k in range(remaining):
                meet_taps(c, wanted, padded, pitch, corners + k, weight, response + k, 1, bias)
        response, remaining = response + SPOTS, remaining - SPOTS


cdef inline Sheet sheet_of(
    char* tensor, int64_t first, int64_t count, int64_t area, reals* vectors
) noexcept nogil:
    return Sheet(<char*>at(<reals*>tensor, first * area), <char*>vectors, count, area, area, 0)


cdef inline void convolve_sheets(
    Convolution c, int64_t image, int64_t first, reals* padded
) noexcept nogil:
    cdef int64_t pitch = padded_size(&c.across), room = padded_size(&c.down) * pitch, i
    cdef int64_t area = c.down.size * c.across.size, windows = c.down.windows * c.across.windows
    cdef int64_t taps = c.down.kernel * c.across.kernel, plane = image * c.groups + first
    cdef int64_t count = min(lanes(padded), c.groups - first)
    cdef reals* response = padded + room
    cdef reals* weight = response + windows
    cdef reals* part = weight + taps
    cdef reals bias = splat(padded, 0)
    cdef Sheet of_weight = sheet_of(c.weight, first, count, taps, weight)
    cdef Sheet of_response = sheet_of(c.response, plane, count, windows, response)
    cdef Sheet of_image = sheet_of(
        c.image, plane, count, area, padded + c.down.padding * pitch + c.across.padding
    )
    of_image.width, of_image.gap = c.across.size, pitch - c.across.size
    if c.bias:
        bias = load_some(at(<reals*>c.bias, first), count, bias)
    for i in range(room):
        padded[i] = bias if c.wanted == IMAGE else splat(padded, 0)
    if c.wanted == RESPONSE:
        into_lanes(c.dtype, of_weight)
        into_lanes(c.dtype, of_image)
        meet_windows(&c, RESPONSE, padded, weight, response, bias)
        out_of_lanes(c.dtype, of_response)
    elif c.wanted == IMAGE:
        into_lanes(c.dtype, of_weight)
        into_lanes(c.dtype, of_response)
        meet_windows(&c, IMAGE, padded, weight, response, bias)
        out_of_lanes(c.dtype, of_image)
    else:
        memset(weight, 0, taps * VECTOR_BYTES)
        for _ in range(c.batch):
            into_lanes(c.dtype, of_image)
            into_lanes(c.dtype, of_response)
            memset(part, 0, taps * VECTOR_BYTES)
            meet_windows(&c, WEIGHT, padded, part, response, bias)
            for i in range(taps):
                weight[i] = weight[i] + part[i]
            of_image.planes = <char*>at(<reals*>of_image.planes, c.groups * area)
            of_response.planes = <char*>at(<reals*>of_response.planes, c.groups * windows)
        out_of_lanes(c.dtype, of_weight)


cdef inline void meet_pixel(
    const Convolution* c, ConvTensor wanted, reals* image, int64_t top, int64_t left,
    reals* weight, reals* response, int vectors, int64_t count,
) noexcept nogil:
    """One window, on `vectors` vectors of `count` channels each. Padding counts as zeros."""
    cdef reals[SPAN] totals
    cdef reals zero = splat(image, 0), value, tap
    cdef reals* under
    cdef int64_t x
    cdef bint is_within
    cdef int k
    for k in range(vectors):
        totals[k] = load_some(response + k, count, zero)
    for _ in range(c.down.kernel):
        x = left
        for _ in range(c.across.kernel):
            is_within = <size_t>top < <size_t>c.down.size and <size_t>x < <size_t>c.across.size
            under = at(image, (top * c.across.size + x) * c.groups)
            for k in range(vectors):
                value = load_some(under + k, count, zero) if is_within else zero
                tap = load_some(weight + k, count, zero)
                if wanted == WEIGHT:
                    store_some(weight + k, count, multiply_add_lanes(totals[k], value, tap))
                elif is_within:
                    store_some(under + k, count, multiply_add_lanes(tap, totals[k], value))
            weight, x = at(weight, c.groups), x + c.across.dilation
        top += c.down.dilation


cdef inline void meet_row(
    const Convolution* c, ConvTensor wanted, int64_t row, int64_t first, int64_t end, reals* like
) noexcept nogil:
    cdef int64_t area = c.down.size * c.across.size, step = lanes(like), left = -c.across.padding, i
    cdef int64_t top = row % c.down.windows * c.down.stride - c.down.padding
    cdef reals* image = at(<reals*>c.image, row // c.down.windows * area * c.groups)
    cdef reals* response = at(<reals*>c.response, row * c.across.windows * c.groups)
    cdef reals* weight = <reals*>c.weight
    for _ in range(c.across.windows):
        i = first
        while i < end:
            if i + SPAN * step <= end:
                meet_pixel(
                    c, wanted, at(image, i), top, left, at(weight, i), at(response, i), SPAN, step
                )
                i += SPAN * step
            else:
                meet_pixel(
                    c, wanted, at(image, i), top, left, at(weight, i), at(response, i), 1, end - i
                )
                i += step
        response, left = at(response, c.groups), left + c.across.stride


cdef inline void convolve_rows(Convolution c, Region part, reals* like) noexcept nogil:
    cdef int64_t row, end = part.left + part.columns
    for row in range(part.top, part.top + part.rows):
        if c.wanted == IMAGE:
            meet_row(&c, IMAGE, row, part.left, end, like)
        else:
            meet_row(&c, WEIGHT, row, part.left, end, like)
