"""Winograd's transforms for F(4x4, 3x3), at the points 0, A, -A, B, -B and infinity.

Each is a map of one dimension, applied down and then across. With A = 5/8 and B = 3/2, the
rounding errors are half of those with the textbook's 1 and 2.
"""

from libc.string cimport memset

from c10.op.cpu.loops.lanes cimport load_some, store_some, uint8s
from c10.op.cpu.loops.packing cimport move_sheet, opaque
from c10.op.cpu.loops.pixel_norm cimport load_terms, normalized
from c10.op.cpu.loops.tiles cimport Sheet
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, floats, held, load, load_bfloats, load_first, load_splat,
    multiply_add_lanes, splat, store_first,
)
from c10.op.cpu.loops.windows cimport CHANNELS_LAST, NARROW_PANELS

cdef extern from *:
    """
    #define C10_A 0.625
    #define C10_B 1.5
    #define c10_store_bfloats(at, v) (*(c10_shorts*)(at) = __builtin_convertvector( \\
        ((c10_words)(v) + 0x7fff + ((c10_words)(v) >> 16 & 1)) >> 16, c10_shorts))
    """
    void store_bfloats "c10_store_bfloats" (char* at, floats v) nogil  # of finite values
    const double A "C10_A"
    const double B "C10_B"

cdef enum:
    LANES = VECTOR_BYTES // 4
    RUN_TILES = 7  # tiles side by side that are transposed together
    RUN_PITCH = 32
    RUN_FILTERS = 16
    FEW_TILES = REGISTERS // 8  # whose sums at six points fill three quarters of the registers

few_tiles = FEW_TILES

cdef enum Map:
    FROM_IMAGE  # 6 to 6
    FROM_RESPONSE  # 4 to 6
    FROM_FILTER  # 3 to 6
    TO_RESPONSE  # 6 to 4
    TO_FILTER  # 6 to 3


cdef inline floats times(floats x, double factor) noexcept nogil:
    return x * splat(&x, factor)


cdef inline floats plus(floats x, double factor, floats y) noexcept nogil:
    """x + factor * y."""
    return multiply_add_lanes(y, splat(&x, factor), x)


cdef inline floats minus(floats x, double factor, floats y) noexcept nogil:
    """x - factor * y, with no register for the negated factor."""
    return multiply_add_lanes(-y, splat(&x, factor), x)


cdef inline double lagrange(double point, double other) noexcept nogil:
    """One over the product of the distances from `point` to the other finite points."""
    return 1 / (2 * point * point * (point * point - other * other))


cdef inline int inputs_of(Map map) noexcept nogil:
    return 4 if map == FROM_RESPONSE else 3 if map == FROM_FILTER else 6


cdef inline int outputs_of(Map map) noexcept nogil:
    return 4 if map == TO_RESPONSE else 3 if map == TO_FILTER else 6


cdef inline void interpolate(const floats* x, floats* y, int count) noexcept nogil:
    cdef floats sum_a = x[1] + x[2], sum_b = x[3] + x[4], change_a = x[1] - x[2]
    cdef floats change_b = x[3] - x[4], part_a
    cdef double a = lagrange(A, B), b = lagrange(B, A)
    cdef int i
    for i in range(count):
        part_a = change_a if i % 2 else sum_a
        if i == 0:
            y[i] = plus(times(x[0], 1 / (A * A * B * B)), a, part_a)
        else:
            y[i] = plus(x[5], a, part_a) if i == count - 1 else times(part_a, a)
        y[i], a, b = plus(y[i], b, change_b if i % 2 else sum_b), a * A, b * B


cdef inline void apply(Map map, const floats* x, floats* y) noexcept nogil:
    cdef floats even, odd
    cdef double p, q
    cdef int i
    if map >= TO_RESPONSE:
        interpolate(x, y, outputs_of(map))
        return
    for i in range(2):
        p, q = (B if i else A), (A if i else B)
        if map == FROM_IMAGE:
            even, odd = plus(x[4], -q * q, x[2]), plus(x[3], -q * q, x[1])
            y[5 * i] = plus(plus(x[4 + i], -A * A - B * B, x[2 + i]), A * A * B * B, x[i])
        else:
            even = plus(x[0], p * p, x[2])
            odd = plus(x[1], p * p, x[3]) if map == FROM_RESPONSE else x[1]
            y[5 * i] = x[i * (inputs_of(map) - 1)]
        y[2 * i + 1], y[2 * i + 2] = plus(even, p, odd), minus(even, p, odd)


cdef inline floats* beyond(const floats* at, int64_t vectors) noexcept nogil:
    """Otherwise GCC works out all 36 offsets beforehand, and keeps them on the stack."""
    return <floats*>opaque(<const char*>(at + vectors))


cdef inline floats apply_twice(
    Map map, const floats* x, int64_t row_step, int64_t step, floats* y, int64_t row_gap,
    int64_t gap, const floats* addend,
) noexcept nogil:
    """Returns the sum of the results, which is finite only if they all are."""
    cdef floats half[POINTS]
    cdef floats given[6]
    cdef floats found[6]
    cdef floats total = splat(x, 0), part
    cdef floats* at
    cdef int i, j
    for i in range(inputs_of(map)):
        at = <floats*>x
        for j in range(inputs_of(map)):
            given[j], at = at[0], beyond(at, row_step)
        apply(map, given, found)
        for j in range(outputs_of(map)):
            half[6 * j + i] = found[j]
        x = beyond(x, step)
    for i in range(outputs_of(map)):
        apply(map, half + 6 * i, found)
        at, part = y, found[0]
        for j in range(outputs_of(map)):
            at[0] = found[j] + addend[0] if map == TO_RESPONSE else found[j]
            at, part = beyond(at, gap), part + found[j] if j else part
        y, total = beyond(y, row_gap), total + part
    return total


# Elements of `channels` channels, of which one vector takes as many as it has lanes. Either the
# channels or the elements of one are neighbours in memory.
cdef struct Strand:
    char* data
    int64_t channels, length
    int64_t channel_stride, step  # in elements
    bint is_bfloat


cdef inline void advance(Strand* s, int64_t elements) noexcept nogil:
    s.data += elements * element_bytes(s.is_bfloat)


cdef inline void move_strand(floats* vectors, int64_t gap, Strand s, bint filling) noexcept nogil:
    """To or from vectors that are `gap` apart."""
    cdef int64_t count = min(s.channels, <int64_t>LANES), i
    if s.channel_stride != 1:
        move_sheet(
            vectors, Sheet(s.data, NULL, count, s.length, 1, gap - 1), s.channel_stride,
            filling,
        )
        return
    for i in range(s.length):
        if not filling:
            store_first(vectors[i * gap], s.data + 4 * i * s.step, count)
        elif count == LANES:
            vectors[i * gap] = load(vectors, s.data + 4 * i * s.step)
        else:
            vectors[i * gap] = load_first(vectors, s.data + 4 * i * s.step, count)


cdef inline void convert_runs(
    floats* vectors, int64_t gap, char* data, int64_t step, int64_t runs, int64_t length,
    bint filling,
) noexcept nogil:
    """Between vectors and runs of bfloat16, each at most a vector long."""
    cdef floats room = splat(vectors, 0)
    cdef uint8s* halves = <uint8s*>&room
    for _ in range(runs):
        if filling and length == LANES:
            vectors[0] = load_bfloats(data)
        elif filling:
            halves[0] = load_some(<uint8s*>data, 2 * length, <uint8s>splat(vectors, 0))
            vectors[0] = load_bfloats(<char*>halves)
        elif length == LANES:
            store_bfloats(data, vectors[0])
        else:
            store_bfloats(<char*>halves, vectors[0])
            store_some(<uint8s*>data, 2 * length, halves[0])
        vectors, data = vectors + gap, data + 2 * step


cdef void convert_strand(
    floats* vectors, int64_t gap, const Strand* strand, bint filling
) noexcept nogil:
    cdef floats square[LANES]
    cdef Strand s = strand[0]
    cdef int64_t count = min(s.channels, <int64_t>LANES)
    cdef Strand piece = Strand(<char*>square, count, 0, LANES, 1, False)
    if s.channel_stride == 1:
        convert_runs(vectors, gap, s.data, s.step, s.length, count, filling)
        return
    while s.length > 0:
        piece.length = min(s.length, <int64_t>LANES)
        if not filling:
            move_strand(vectors, gap, piece, False)
        convert_runs(square, 1, s.data, s.channel_stride, count, piece.length, filling)
        if filling:
            move_strand(vectors, gap, piece, True)
        vectors, s.data, s.length = vectors + LANES * gap, s.data + 2 * LANES, s.length - LANES


# A pointer, so that GCC does not copy the function into each transform.
cdef void (*move_bfloats)(floats*, int64_t, const Strand*, bint) noexcept nogil
move_bfloats = convert_strand


cdef void into_vectors(floats* vectors, int64_t gap, const Strand* strand) noexcept nogil:
    if strand.is_bfloat:
        move_bfloats(vectors, gap, strand, True)
    else:
        move_strand(vectors, gap, strand[0], True)


cdef void out_of_vectors(floats* vectors, int64_t gap, const Strand* strand) noexcept nogil:
    if strand.is_bfloat:
        move_bfloats(vectors, gap, strand, False)
    else:
        move_strand(vectors, gap, strand[0], False)


# Tiles that lie side by side.
cdef struct TileRun:
    int64_t image  # the index of its first element
    int64_t top, left, count


cdef inline TileRun run_at(const TiledImages* images, Stretch tiles) noexcept nogil:
    cdef int64_t row = tiles.start // images.across, column = tiles.start % images.across
    return TileRun(
        row // images.down * images.channels * images.height * images.width,
        4 * (row % images.down) - images.top, 4 * column - images.left,
        1 if images.channels_last else min(tiles.count, images.across - column, <int64_t>RUN_TILES),
    )


cdef inline Strand row_of(
    const TiledImages* images, const TileRun* run, Stretch channels, int64_t y, int64_t x,
    int64_t length,
) noexcept nogil:
    """Pixels from position (y, x) in a run."""
    cdef Strand s = Strand(
        images.data, channels.count, length, images.height * images.width, 1, images.is_bfloat
    )
    if images.channels_last:
        s.channel_stride, s.step = 1, images.channels
    advance(&s, run.image + channels.start * s.channel_stride)
    advance(&s, ((run.top + y) * images.width + run.left + x) * s.step)
    return s


cdef inline Stretch after(Stretch whole, int64_t count) noexcept nogil:
    return Stretch(whole.start + count, whole.count - count)


cdef inline floats* point(
    const PointMatrices* points, int64_t row, int64_t column
) noexcept nogil:
    return <floats*>(points.data + row * points.row_stride + 4 * column)


cdef void transform_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, bint is_response,
    PointMatrices points,
) noexcept nogil:
    cdef floats pixels[6 * RUN_PITCH]
    cdef int64_t gap = points.point_stride // VECTOR_BYTES, side = 4 if is_response else 6
    cdef int64_t channel, y, x, top, bottom, first, last, span, tile, step, pitch
    cdef const floats* source
    cdef floats* target
    cdef bint is_whole, in_place
    cdef TileRun run
    cdef Strand row
    while tiles.count:
        run, channel = run_at(images, tiles), 0
        span = 4 * run.count + side - 4
        top, bottom = max(-run.top, 0), min(side, images.height - run.top)
        first, last = max(-run.left, 0), min(span, images.width - run.left)
        is_whole = bottom - top == side and last - first == span
        in_place = is_whole and images.channels_last and images.channels % LANES == 0
        in_place = in_place and not images.is_bfloat
        for y in range(0 if is_whole else side):
            for x in range(span):
                pixels[y * RUN_PITCH + x] = splat(pixels, 0)
        while channel < channels.count:
            row = row_of(images, &run, after(channels, channel), top, first, last - first)
            source, step, pitch = pixels, 1, RUN_PITCH
            if in_place:
                source, step = <floats*>row.data, images.channels // LANES
                pitch = images.width * step
            for y in range(top, 0 if in_place or last <= first else bottom):
                into_vectors(pixels + y * RUN_PITCH + first, 1, &row)
                advance(&row, images.width * row.step)
            for tile in range(run.count):
                target = point(&points, tile, channel)
                if is_response:
                    apply_twice(FROM_RESPONSE, source, pitch, step, target, 6 * gap, gap, NULL)
                else:
                    apply_twice(FROM_IMAGE, source, pitch, step, target, 6 * gap, gap, NULL)
                source += 4
            channel += LANES
        tiles = after(tiles, run.count)
        points.data += run.count * points.row_stride


cdef inline bint is_finite(floats zeros) noexcept nogil:
    """Given a sum of values times zero."""
    cdef float total = 0
    for lane in range(LANES):
        total += (<float*>&zeros)[lane]
    return total == 0


cdef inline void store_pixels(
    floats* pixels, const TiledImages* images, Strand row, int64_t height, const PixelNorm* norm,
    int64_t channel, int64_t count,
) noexcept nogil:
    """Write `count` channels of one tile, with the channels last, through any norm."""
    cdef floats terms[5]
    cdef floats value
    cdef char* residual = NULL
    cdef int64_t y, x, offset, width = images.width
    for x in range(5):  # or GCC warns
        terms[x] = splat(pixels, 0)
    if norm:
        load_terms(norm, terms, channel, count)
        if norm.residual:
            residual = norm.residual + (row.data - images.data)
    else:
        memset(terms, 0, sizeof(terms))  # unread, which the compiler can't tell
    for y in range(height):
        for x in range(row.length):
            value, offset = pixels[y * RUN_PITCH + x], 4 * (y * width + x) * row.step
            if norm:
                value = normalized(value, terms, residual, offset, count)
            store_first(value, row.data + offset, count)


cdef bint restore_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, const float* bias,
    const PixelNorm* norm, PointMatrices points,
) noexcept nogil:
    cdef floats pixels[4 * RUN_PITCH]
    cdef floats addend, zeros = splat(pixels, 0)
    cdef int64_t step = points.point_stride // VECTOR_BYTES, channel, y, tile, height, width, count
    cdef TileRun run
    cdef Strand row
    while tiles.count:
        run, channel = run_at(images, tiles), 0
        height, width = min(images.height - run.top, 4), min(4 * run.count, images.width - run.left)
        while channel < channels.count:
            row = row_of(images, &run, after(channels, channel), 0, 0, width)
            addend, count = splat(pixels, 0), min(row.channels, <int64_t>LANES)
            if bias:
                addend = load_first(pixels, <char*>(bias + channels.start + channel), count)
            for tile in range(run.count):
                zeros = plus(zeros, 0, apply_twice(
                    TO_RESPONSE, point(&points, tile, channel), 6 * step, step, pixels + 4 * tile,
                    RUN_PITCH, 1, &addend,
                ))
            if images.is_bfloat or not images.channels_last:
                for y in range(height):
                    out_of_vectors(pixels + y * RUN_PITCH, 1, &row)
                    advance(&row, images.width * row.step)
            elif count == LANES and width == 4:
                row.length = 4
                store_pixels(pixels, images, row, height, norm, channels.start + channel, LANES)
            else:
                store_pixels(pixels, images, row, height, norm, channels.start + channel, count)
            channel += LANES
        tiles = after(tiles, run.count)
        points.data += run.count * points.row_stride
    return is_finite(zeros)


cdef void move_filters(
    floats* taps, const Filters* f, Stretch inputs, Stretch outputs, bint filling
) noexcept nogil:
    """Nine vectors for each input, with an output in each lane. Reversed filters come singly."""
    cdef int64_t channels = f.outputs if f.is_reversed else f.inputs, tap
    cdef int64_t row = inputs.start if f.is_reversed else outputs.start
    cdef int64_t column = outputs.start if f.is_reversed else inputs.start
    cdef bint is_last = f.layout == CHANNELS_LAST, by_tap = is_last and not f.is_reversed
    cdef Strand s = Strand(
        f.data, outputs.count, inputs.count * (1 if by_tap else 9), 9 * channels, 1, f.is_bfloat
    )
    advance(&s, 9 * row * channels + column * (1 if is_last else 9))
    if f.is_reversed:
        s.channel_stride, s.step = (1 if is_last else 9), (channels if is_last else 1)
    for tap in range(9 if by_tap else 1):
        if filling:
            into_vectors(taps + tap, 9 if by_tap else 1, &s)
        else:
            out_of_vectors(taps + tap, 9 if by_tap else 1, &s)
        advance(&s, channels)


cdef inline const floats* find_filters(
    const Filters* f, Stretch inputs, Stretch outputs, floats* room
) noexcept nogil:
    """Nine vectors for each input: where they lie in narrow panels, or else copied to `room`."""
    cdef int64_t i
    if f.layout == NARROW_PANELS:
        return <floats*>(<float*>f.data + 9 * outputs.start * f.inputs) + 9 * inputs.start
    if not f.is_reversed:
        move_filters(room, f, inputs, outputs, True)
    for i in range(inputs.count if f.is_reversed else 0):
        move_filters(room + 9 * i, f, Stretch(inputs.start + i, 1), outputs, True)
    return room


cdef void transform_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil:
    cdef floats room[9 * RUN_FILTERS]
    cdef int64_t gap = points.point_stride // VECTOR_BYTES, output, i, count
    cdef int64_t step = -1 if filters.is_reversed else 1
    cdef const floats* taps
    while inputs.count:
        count, output = min(inputs.count, <int64_t>RUN_FILTERS), 0
        if filters.is_reversed or filters.layout == NARROW_PANELS:
            count = 1
        while output < outputs.count:
            taps = find_filters(filters, Stretch(inputs.start, count), after(outputs, output), room)
            for i in range(count):
                apply_twice(
                    FROM_FILTER, taps + 9 * i + 8 * filters.is_reversed, 3 * step, step,
                    point(&points, i, output), 6 * gap, gap, NULL,
                )
            output += LANES
        inputs = after(inputs, count)
        points.data += count * points.row_stride


cdef inline floats evaluate(
    floats low, floats middle, floats high, floats p, bint negates
) noexcept nogil:
    """FROM_FILTER at p or -p, by Horner's rule, which needs fewer registers than `apply`."""
    if negates:
        return multiply_add_lanes(multiply_add_lanes(high, p, -middle), p, low)
    return multiply_add_lanes(multiply_add_lanes(high, p, middle), p, low)


cdef inline void multiply_row(
    const floats* taps, int64_t step, Stretch inputs, bint is_mixed, double p, PointMatrices tiles,
    PointMatrices sums,
) noexcept nogil:
    """Six points. They mix three rows of taps, at `p`, or else take the first."""
    cdef floats totals[6 * FEW_TILES]
    cdef floats row[3]
    cdef floats mapped, down = splat(row, p), a = held(splat(row, A)), b = held(splat(row, B))
    cdef const floats* tap
    cdef const char* source
    cdef int j, t
    for j in range(6):
        for t in range(FEW_TILES):
            totals[j * FEW_TILES + t] = splat(row, 0)
    for _ in range(inputs.count):
        for j in range(3):
            tap = beyond(taps, j * step)
            row[j] = tap[0]
            if is_mixed:
                row[j] = evaluate(tap[0], tap[3 * step], tap[6 * step], down, False)
        source = tiles.data
        for j in range(6):
            mapped = row[j // 2] if j == 0 or j == 5 else row[0]
            if 0 < j < 5:
                mapped = a if j < 3 else b
                mapped = evaluate(row[0], row[1], row[2], mapped, j % 2 == 0)
            for t in range(FEW_TILES):
                totals[j * FEW_TILES + t] = multiply_add_lanes(
                    load_splat(row, source + 4 * FEW_INPUTS * t), mapped, totals[j * FEW_TILES + t]
                )
            source = opaque(source + tiles.point_stride)
        taps, tiles.data = taps + 9, tiles.data + 4
    for j in range(6):
        for t in range(FEW_TILES):
            mapped = totals[j * FEW_TILES + t]
            point(&sums, t, 0)[0] = mapped + point(&sums, t, 0)[0] if inputs.start else mapped
        sums.data = <char*>opaque(sums.data + sums.point_stride)


cdef void multiply_few(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices tiles, int64_t count,
    PointMatrices sums, Upcoming* soon,
) noexcept nogil:
    cdef floats room[9 * FEW_INPUTS]
    cdef double[6] places = [0, A, -A, B, -B, 0]
    cdef int64_t output = 0, i, top
    cdef int64_t step = -1 if filters.is_reversed else 1
    cdef const floats* taps
    cdef PointMatrices left = tiles, out = sums
    while output < outputs.count:
        taps = find_filters(filters, inputs, after(outputs, output), room) + 4 - 4 * step
        for i in range(6):
            fetch_some(soon)
            taps += 6 * step * (i == 5)
            top = 0
            while top < count:
                left.data = <char*>point(&tiles, top, 0) + 6 * i * tiles.point_stride
                out.data = <char*>point(&sums, top, output) + 6 * i * sums.point_stride
                if i % 5:
                    multiply_row(taps, step, inputs, True, places[i], left, out)
                else:
                    multiply_row(taps, step, inputs, False, 0, left, out)
                top += FEW_TILES
        output += LANES


cdef bint restore_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil:
    cdef floats taps[9 * RUN_FILTERS]
    cdef floats zeros = splat(taps, 0)
    cdef int64_t step = points.point_stride // VECTOR_BYTES, output, i, count
    while inputs.count:
        count, output = min(inputs.count, <int64_t>RUN_FILTERS), 0
        while output < outputs.count:
            for i in range(count):
                zeros = plus(zeros, 0, apply_twice(
                    TO_FILTER, point(&points, i, output), 6 * step, step, taps + 9 * i, 3, 1, NULL
                ))
            move_filters(taps, filters, Stretch(inputs.start, count), after(outputs, output), False)
            output += LANES
        inputs = after(inputs, count)
        points.data += count * points.row_stride
    return is_finite(zeros)
