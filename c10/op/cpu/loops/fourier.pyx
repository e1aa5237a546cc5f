"""The steps of a Fourier transform. See Note [Lines across lanes]."""

from libc.math cimport M_SQRT1_2

from c10.op.cpu.loops.packing cimport transpose_square
from c10.op.cpu.loops.vector cimport (
    VECTOR_BYTES, doubles, floats, lane_bytes, lanes, load, load_first, load_splat,
    multiply_add_lanes, prefetch, splat, store_first, vector,
)

cdef extern from * nogil:
    """
    #define C10_PICK_LANES(a, b, index) ({ __typeof__((a) < (b)) from; \\
        C10_EACH(a) { from[lane] = (index); } c10_shuffle((a), (b), from); })
    #define c10_unzip(a, b, odd) C10_PICK_LANES(a, b, 2 * lane + (odd))
    #define c10_zip(a, b, high) \\
        C10_PICK_LANES(a, b, lane / 2 + ((high) + 2 * (lane & 1)) * (C10_LANES(a) / 2))
    #define c10_reverse(a, count) C10_PICK_LANES(a, a, ((count) - 1 - lane) & (C10_LANES(a) - 1))
    """
    double c10_unzip(double a, double b, int odd)  # the even or the odd lanes of both
    double c10_zip(double a, double b, int high)  # half of each, lane by lane in turn
    double c10_reverse(double a, int count)  # its first lanes

cdef enum:
    CACHED = 128  # positions of a tile that fit the first-level cache with room to spare
    AHEAD = 12  # rows of a matrix to prefetch, since hardware doesn't follow long strides
    SHORT_ROW = 256  # bytes
    FAR = 4096  # bytes

# Below, a `vector*` named z is one position of a tile: z[0] real parts, and z[1] imaginary parts.


cdef inline void multiply(vector* z, vector re, vector im) noexcept nogil:
    z[0], z[1] = multiply_add_lanes(z[0], re, -(z[1] * im)), multiply_add_lanes(z[0], im, z[1] * re)


cdef inline void reverse(vector* z, int count) noexcept nogil:
    z[0] = c10_reverse(z[0], count)
    z[1] = c10_reverse(z[1], count)


cdef inline vector entry(const vector* kind, const char* table, int64_t index) noexcept nogil:
    return load_splat(kind, table + index * lane_bytes(kind))


cdef inline void load_pairs(vector* z, const char* at, int64_t count) noexcept nogil:
    cdef vector low, high
    if count == lanes(z):
        low, high = load(z, at), load(z, at + VECTOR_BYTES)
    else:
        low = load_first(z, at, min(2 * count, <int64_t>lanes(z)))
        high = load_first(z, at + VECTOR_BYTES, max(2 * count - lanes(z), <int64_t>0))
    z[0] = c10_unzip(low, high, 0)
    z[1] = c10_unzip(low, high, 1)


cdef inline void store_pairs(vector re, vector im, char* at, int64_t count) noexcept nogil:
    cdef vector low = c10_zip(re, im, 0), high = c10_zip(re, im, 1)
    if count == lanes(&re):
        (<vector*>at)[0], (<vector*>at)[1] = low, high
    else:
        store_first(low, at, min(2 * count, <int64_t>lanes(&re)))
        store_first(high, at + VECTOR_BYTES, max(2 * count - lanes(&re), <int64_t>0))


# Butterflies

cdef inline void two_point(vector* a, vector* b, int eighths) noexcept nogil:
    """The sum in `a`, and in `b` the difference, turned clockwise by eighths of a circle."""
    cdef vector re = a[0] - b[0], im = a[1] - b[1], half = splat(a, M_SQRT1_2)
    a[0], a[1] = a[0] + b[0], a[1] + b[1]
    if eighths & 1:
        re, im = (re + im) * half, (im - re) * half
    if eighths & 2:
        re, im = im, -re
    b[0], b[1] = re, im


cdef inline void even_butterfly(vector* v, int radix) noexcept nogil:
    """The transform of 2, 4 or 8 positions."""
    cdef int i
    for i in range(4 if radix == 8 else 0):
        two_point(v + 2 * i, v + 2 * i + 8, i)
    for i in range(radix // 4):
        two_point(v + 8 * i, v + 8 * i + 4, 0)
        two_point(v + 8 * i + 2, v + 8 * i + 6, 2)
    for i in range(radix // 2):
        two_point(v + 4 * i, v + 4 * i + 2, 0)
    for i in range(2):  # Undo the reversal of the bits.
        if radix == 4:
            v[2 + i], v[4 + i] = v[4 + i], v[2 + i]
        elif radix == 8:
            v[2 + i], v[8 + i], v[6 + i], v[12 + i] = v[8 + i], v[2 + i], v[12 + i], v[6 + i]


cdef inline void odd_butterfly(
    vector* v, vector* folded, int radix, const Radices* radices, int64_t root_step
) noexcept nogil:
    """Cosines multiply the sums of opposite positions, and sines their differences."""
    cdef vector[4] total
    cdef vector cosine, sine
    cdef int j, k, turn, part
    for j in range(1, radix // 2 + 1):
        for part in range(2):
            folded[4 * j + part] = v[2 * j + part] + v[2 * (radix - j) + part]
            folded[4 * j + 2 + part] = v[2 * j + part] - v[2 * (radix - j) + part]
    for k in range(1, radix // 2 + 1):
        total[0], total[1], turn = v[0], v[1], 0
        total[2] = total[3] = splat(v, 0)
        for j in range(1, radix // 2 + 1):
            turn += k if turn + k < radix else k - radix
            cosine = entry(v, radices.roots, turn * root_step)
            sine = entry(v, radices.roots, turn * root_step + radices.length)
            for part in range(2):
                total[part] = multiply_add_lanes(folded[4 * j + part], cosine, total[part])
                total[2 + part] = multiply_add_lanes(
                    folded[4 * j + 2 + part], sine, total[2 + part]
                )
        v[2 * k], v[2 * k + 1] = total[0] - total[3], total[1] + total[2]
        v[2 * (radix - k)], v[2 * (radix - k) + 1] = total[0] + total[3], total[1] - total[2]
    for j in range(1, radix // 2 + 1):
        v[0], v[1] = v[0] + folded[4 * j], v[1] + folded[4 * j + 1]


cdef inline void run_level(
    vector* z, int64_t count, int64_t span, int radix, const Radices* given, vector* v,
    vector* folded,
) noexcept nogil:
    """Cut each block of `radix * span` positions into `radix` shorter transforms, in place."""
    cdef Radices radices  # A local copy can't alias the stores.
    radices.length, radices.roots = given.length, given.roots
    cdef vector* end = z + 2 * count
    cdef int64_t j, root, root_step = radices.length // radix, step = root_step // span
    cdef int q
    while z < end:
        for j in range(span):
            for q in range(radix):
                v[2 * q], v[2 * q + 1] = z[2 * q * span], z[2 * q * span + 1]
            if folded == NULL:
                even_butterfly(v, radix)
            else:
                odd_butterfly(v, folded, radix, &radices, root_step)
            if j:
                for q in range(1, radix):
                    root = q * j * step
                    multiply(
                        v + 2 * q, entry(z, radices.roots, root),
                        entry(z, radices.roots, root + radices.length),
                    )
            for q in range(radix):
                z[2 * q * span], z[2 * q * span + 1] = v[2 * q], v[2 * q + 1]
            z += 2
        z += 2 * span * (radix - 1)


cdef void run_prime_level(
    vector* z, int64_t count, int64_t span, int radix, const Radices* radices
) noexcept nogil:
    cdef vector[2 * MAX_RADIX + 2] v, folded
    run_level(z, count, span, radix, radices, v, folded)


cdef void transform(vector* z, int64_t count, const Radices* radices, int level) noexcept nogil:
    """Decimation in frequency, depth first until a block fits the cache."""
    cdef vector[16] v
    cdef vector[12] folded
    cdef int64_t span = count
    cdef int radix, q
    while level < radices.levels:
        radix = radices.radix[level]
        span, level = span // radix, level + 1
        # With a constant radix, a butterfly stays in registers.
        if radix == 8:
            run_level(z, count, span, 8, radices, v, NULL)
        elif radix == 4:
            run_level(z, count, span, 4, radices, v, NULL)
        elif radix == 2:
            run_level(z, count, span, 2, radices, v, NULL)
        elif radix == 3:
            run_level(z, count, span, 3, radices, v, folded)
        elif radix == 5:
            run_level(z, count, span, 5, radices, v, folded)
        else:
            run_prime_level(z, count, span, radix, radices)
        if count > CACHED and level < radices.levels:
            for q in range(radix):
                transform(z + 2 * q * span, span, radices, level)
            return


# Real lines

cdef inline void untangle_pair(
    vector* a, vector* b, vector cosine, vector sine, const Untangling* real
) noexcept nogil:
    """Frequencies k and h - k. With c = conj(b) and t = -i exp(-pi i k / h), they become
    a + c + t (a - c) and the conjugate of a + c - t (a - c). An inverse to real conjugates t.
    """
    cdef vector[2] turned
    cdef bint to_real = real.direction == TO_REAL
    cdef double factor = real.scale if to_real else real.scale / 2
    cdef vector of_re = splat(a, factor)
    cdef vector of_im = splat(a, factor if to_real == real.inverse else -factor)
    turned[0], turned[1] = a[0] - b[0], a[1] + b[1]
    multiply(turned, sine, cosine * splat(a, 1 if to_real and real.inverse else -1))
    a[0], a[1] = a[0] + b[0], a[1] - b[1]
    b[0], b[1] = (a[0] - turned[0]) * of_re, (turned[1] - a[1]) * of_im
    a[0], a[1] = (a[0] + turned[0]) * of_re, (a[1] + turned[1]) * of_im


cdef void untangle_tile(vector* z, const Step* step) noexcept nogil:
    """Before the butterflies if to real, with the parts exchanged. Otherwise after them."""
    cdef Untangling real = step.real  # A local copy can't alias the stores.
    cdef vector[2] a, b
    cdef int64_t k, left, right, h = step.radices.length
    cdef int re = real.direction == TO_REAL, im = 1 - re
    cdef vector factor = splat(z, real.scale * real.edges)
    cdef vector first = z[re], second = z[2 * h + re] if re else z[im]
    z[im] = z[2 * h + im] = splat(z, 0)
    z[re], z[im if re else 2 * h] = (first + second) * factor, (first - second) * factor
    for k in range(1, h // 2 + 1):
        left = 2 * (k if re else step.radices.places[k])
        right = 2 * (h - k if re else step.radices.places[h - k])
        a[0], a[1], b[0], b[1] = z[left + re], z[left + im], z[right + re], z[right + im]
        untangle_pair(a, b, entry(z, real.roots, k), entry(z, real.roots, h // 2 + 1 + k), &real)
        z[left + re], z[left + im], z[right + re], z[right + im] = a[0], a[1], b[0], b[1]
        if real.mirrors:
            z[4 * h - 2 * k], z[4 * h - 2 * k + 1] = a[0], -a[1]
            z[2 * h + 2 * k], z[2 * h + 2 * k + 1] = b[0], -b[1]


# Into a tile and out of it. A short last tile repeats its last row, or has columns of zeros.

cdef inline void prefetch_short_rows(const char* at, int64_t pitch, int64_t lines) noexcept nogil:
    """Short rows take masked loads and stores, which the hardware does not prefetch for."""
    cdef int64_t line
    for line in range((pitch * lines + 63) >> 6 if pitch <= SHORT_ROW else 0):
        prefetch(at + FAR + 64 * line)


cdef void gather(vector* z, const Step* step, const char* at, int64_t lines) noexcept nogil:
    cdef vector[16] square
    cdef int64_t j = 0, n = step.radices.length, pitch = step.source.pitch, count
    cdef int i, swap = step.inverse
    if step.source.layout == COLUMNS:
        for j in range(n):
            prefetch(at + AHEAD * pitch)
            prefetch(at + AHEAD * pitch + 2 * VECTOR_BYTES - 1)
            load_pairs(square, at, lines)
            z[2 * j + swap], z[2 * j + 1 - swap] = square[0], square[1]
            at += pitch
        return
    prefetch_short_rows(at, pitch, lines)
    n += step.real.direction == TO_REAL
    while j < 2 * n:
        count = min(2 * n - j, <int64_t>lanes(z))
        for i in range(lanes(z)):
            square[i] = load_first(z, at + min(<int64_t>i, lines - 1) * pitch, count)
        transpose_square(square)
        for i in range(lanes(z) // 2):
            z[j + 2 * i + swap], z[j + 2 * i + 1 - swap] = square[2 * i], square[2 * i + 1]
        j, at = j + lanes(z), at + VECTOR_BYTES


cdef void scatter(const vector* z, const Step* step, char* at, int64_t lines) noexcept nogil:
    cdef vector[16] square
    cdef vector scale = splat(z, step.scale)
    cdef const vector* re = z + step.inverse
    cdef const vector* im = z + 1 - step.inverse
    cdef const int32_t* places = step.radices.places
    cdef int64_t k = 0, n = step.radices.length, pitch = step.target.pitch, place, count
    cdef int i
    if step.target.layout == COLUMNS:
        for k in range(n):
            prefetch(at + AHEAD * pitch)
            prefetch(at + AHEAD * pitch + 2 * VECTOR_BYTES - 1)
            store_pairs(re[2 * places[k]] * scale, im[2 * places[k]] * scale, at, lines)
            at += pitch
        return
    prefetch_short_rows(at, pitch, lines)
    if step.real.direction == FROM_REAL:
        n += n if step.real.mirrors else 1
    while k < n:
        for i in range(lanes(z) // 2):
            place = 2 * places[min(k + i, n - 1)]
            square[2 * i], square[2 * i + 1] = re[place] * scale, im[place] * scale
        transpose_square(square)
        count = min(2 * (n - k), <int64_t>lanes(z))
        for i in range(lanes(z)):
            store_first(square[i], at + min(<int64_t>i, lines - 1) * pitch, count)
        k, at = k + lanes(z) // 2, at + VECTOR_BYTES


cdef void hand_over(const vector* z, const Step* step, int64_t tile) noexcept nogil:
    """Multiply by the roots between the two halves, and turn frequencies into lanes."""
    cdef vector[32] parts
    cdef vector[16] square
    cdef vector[2] v
    cdef const vector* by_lane = <const vector*>step.table
    cdef int64_t n = step.radices.length, start = 0, k, place
    cdef int64_t entries = n * ((step.count - 1) // lanes(z) + 1)
    cdef vector* target = <vector*>step.target.data + 2 * tile * lanes(z)
    cdef int i, count, part
    while start < n:
        count = <int>min(n - start, <int64_t>lanes(z))
        for i in range(count):
            k = start + i
            place = 2 * step.radices.places[k]
            v[0], v[1] = z[place], z[place + 1]
            multiply(v, by_lane[k], by_lane[n + k])
            if tile:
                k += tile * n
                multiply(v, entry(z, step.tile_table, k), entry(z, step.tile_table, entries + k))
            parts[i], parts[16 + i] = v[0], v[1]
        for i in range(count, lanes(z)):
            parts[i] = parts[16 + i] = splat(z, 0)
        for part in range(2):
            for i in range(lanes(z)):
                square[i] = parts[16 * part + i]
            transpose_square(square)
            for i in range(lanes(z)):
                target[2 * i + part] = square[i]
        start, target = start + lanes(z), <vector*>(<char*>target + step.target.pitch)


cdef inline char* start_of(const Side* side, int64_t tile, int width) noexcept nogil:
    if side.layout == COLUMNS:
        return side.data + tile * 2 * VECTOR_BYTES
    return side.data + tile * side.pitch * (width if side.layout == ROWS else 1)


cdef inline void transform_tile(vector* z, const Step* step, int64_t tile) noexcept nogil:
    cdef int64_t lines = min(step.count - tile * lanes(z), <int64_t>lanes(z))
    if step.source.layout == TILES:
        z = <vector*>start_of(&step.source, tile, lanes(z))
    else:
        gather(z, step, start_of(&step.source, tile, lanes(z)), lines)
    if step.real.direction == TO_REAL:
        untangle_tile(z, step)
    transform(z, step.radices.length, step.radices, 0)
    if step.real.direction == FROM_REAL:
        untangle_tile(z, step)
    if step.target.layout == TILES:
        hand_over(z, step, tile)
    else:
        scatter(z, step, start_of(&step.target, tile, lanes(z)), lines)


cdef void transform_tiles(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil:
    cdef int64_t index
    for index in range(begin, end):
        if step.is_double:
            transform_tile(<doubles*>tile, step, index)
        else:
            transform_tile(<floats*>tile, step, index)


# Along one row

cdef inline void modulate_row(
    const vector* kind, const Step* step, int64_t begin, int64_t end
) noexcept nogil:
    cdef vector[2] z
    cdef vector re, im, scale = splat(kind, step.scale)
    cdef vector sign = splat(kind, -1 if step.inverse else 1)
    cdef const char* sines = step.table + step.count * lane_bytes(kind)
    cdef int64_t unit, count, at
    for unit in range(begin, end):
        at, count = unit * VECTOR_BYTES, min(step.count - unit * lanes(z), <int64_t>lanes(z))
        load_pairs(z, step.source.data + 2 * at, count)
        re, im = load(kind, step.table + at), load(kind, sines + at)
        multiply(z, re, im * sign)
        store_pairs(z[0] * scale, z[1] * scale, step.target.data + 2 * at, count)


cdef void modulate(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil:
    if step.is_double:
        modulate_row(<doubles*>tile, step, begin, end)
    else:
        modulate_row(<floats*>tile, step, begin, end)


cdef inline void untangle_some(
    const vector* kind, const Step* step, int64_t k, int count
) noexcept nogil:
    cdef vector[2] a, b
    cdef int64_t h = step.count, size = lane_bytes(kind), opposite = h - k - count + 1
    cdef const char* root = step.real.roots + k * size
    cdef char* out = step.target.data
    load_pairs(a, step.source.data + 2 * k * size, count)
    load_pairs(b, step.source.data + 2 * opposite * size, count)
    reverse(b, count)
    untangle_pair(a, b, load(kind, root), load(kind, root + (h // 2 + 1) * size), &step.real)
    store_pairs(a[0], a[1], out + 2 * k * size, count)
    if step.real.mirrors:
        store_pairs(b[0], -b[1], out + 2 * (h + k) * size, count)
        reverse(a, count)
        store_pairs(a[0], -a[1], out + 2 * (h + opposite) * size, count)
    reverse(b, count)
    store_pairs(b[0], b[1], out + 2 * opposite * size, count)


cdef inline void put(const vector* kind, char* row, int64_t index, double value) noexcept nogil:
    if vector is floats:
        (<float*>row)[index] = <float>value
    else:
        (<double*>row)[index] = value


cdef inline double get(const vector* kind, const char* row, int64_t index) noexcept nogil:
    return (<const float*>row)[index] if vector is floats else (<const double*>row)[index]


cdef inline void untangle_row(
    const vector* kind, const Step* given, int64_t begin, int64_t end
) noexcept nogil:
    cdef Step step = given[0]  # A local copy can't alias the stores.
    cdef int64_t unit, k, h = step.count
    cdef double first, second, factor = step.real.scale * step.real.edges
    cdef bint to_real = step.real.direction == TO_REAL
    if begin == 0:  # Frequencies 0 and h are real, and share one complex number.
        first = get(kind, step.source.data, 0)
        second = get(kind, step.source.data, 2 * h if to_real else 1)
        put(kind, step.target.data, 0, (first + second) * factor)
        put(kind, step.target.data, 1 if to_real else 2 * h, (first - second) * factor)
        if not to_real:
            put(kind, step.target.data, 1, 0)
            put(kind, step.target.data, 2 * h + 1, 0)
    for unit in range(begin, end):
        k = 1 + unit * lanes(kind)
        if k + lanes(kind) <= h // 2 + 1:
            untangle_some(kind, &step, k, lanes(kind))
        elif k <= h // 2:
            untangle_some(kind, &step, k, <int>(h // 2 + 1 - k))


cdef void untangle(const Step* step, int64_t begin, int64_t end, char* tile) noexcept nogil:
    if step.is_double:
        untangle_row(<doubles*>tile, step, begin, end)
    else:
        untangle_row(<floats*>tile, step, begin, end)


cdef int vector_bytes() noexcept nogil:
    return VECTOR_BYTES
