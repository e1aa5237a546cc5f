"""The register tiles of quantised products. Each 32-bit lane sums four products of bytes a step.

With VNNI the lane is one sum. On other x86 processors it is two sums of 16 bits, which are widened
after each run of inputs: see Note [Sums in 16 bits].
"""

from libc.string cimport memcpy

from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.inner cimport fold
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, floats, interleave, load, load_bfloats, load_first, multiply_add_lanes,
    prefetch, splat, store_first,
)

from c10.cpu.capability import features

cdef extern from * nogil:
    """
    typedef unsigned char c10_bytes C10_VECTOR;
    #if defined(__AVX512F__)
    #define C10_X86(op, a, b) (c10_words)_mm512_##op((__m512i)(a), (__m512i)(b))
    #define C10_VNNI "vpdpbusd %2, %1, %0"
    #elif defined(__AVX2__)
    #define C10_X86(op, a, b) (c10_words)_mm256_##op((__m256i)(a), (__m256i)(b))
    #define C10_VNNI "%{vex%} vpdpbusd %2, %1, %0"
    #elif defined(__SSE4_1__)
    #include <smmintrin.h>
    #define C10_X86(op, a, b) (c10_words)_mm_##op((__m128i)(a), (__m128i)(b))
    #endif
    #define C10_EACH_BYTE for (int byte = 0; byte < C10_VECTOR_BYTES; byte++)
    #define c10_splat_word(x) ((c10_words){0} + (int)(x))

    #ifdef C10_X86
    enum { C10_HAS_SHORT_SUMS = 1 };
    /* In assembly, or GCC reorders the additions and moves the sums from register to register. */
    #ifdef __AVX2__
    #define C10_SHORT_DOT "vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
    #else
    #define C10_SHORT_DOT "movdqa %2, %1; pmaddubsw %3, %1; paddw %1, %0"
    #endif
    #define c10_dot_short(sums, w, a) ({ c10_words added = (sums), pairs; \\
        __asm__(C10_SHORT_DOT : "+v"(added), "=&v"(pairs) : "v"(w), "v"(a)); added; })
    #define c10_join_sums(sums) C10_X86(madd_epi16, sums, c10_splat_word(0x10001))
    #define c10_look_up(table, codes) C10_X86(shuffle_epi8, table, codes)
    #define c10_larger(a, b) C10_X86(max_epi32, a, b)
    #else
    enum { C10_HAS_SHORT_SUMS = 0 };
    #define c10_dot_short(sums, w, a) (sums)
    #define c10_join_sums(sums) (sums)
    #define c10_look_up(table, codes) ({ c10_bytes found; C10_EACH_BYTE { \\
        found[byte] = ((c10_bytes)(table))[((c10_bytes)(codes))[byte]]; } (c10_words)found; })
    #define c10_larger(a, b) ((((a) > (b)) & (a)) | (((a) <= (b)) & (b)))
    #endif
    /* In assembly, so that one build serves processors with and without the instruction. */
    #ifdef C10_VNNI
    #define c10_dot_wide(sums, w, a) \\
        ({ c10_words added = (sums); __asm__(C10_VNNI : "+v"(added) : "v"(w), "v"(a)); added; })
    #else
    #define c10_dot_wide(sums, w, a) ({ c10_words added = (sums); C10_EACH_BYTE { \\
        added[byte / 4] += ((c10_bytes)(w))[byte] * (signed char)((c10_bytes)(a))[byte]; } added; })
    #endif
    #if defined(__AVX512F__)
    #define c10_store_low_bytes(v, at) \\
        _mm_storeu_si128((void*)(at), _mm512_cvtepi32_epi8((__m512i)(v)))
    #else
    #define c10_store_low_bytes(v, at) ({ c10_bytes from, low = (c10_bytes)(v); \\
        C10_EACH_BYTE { from[byte] = byte * 4 % C10_VECTOR_BYTES; } \\
        low = c10_shuffle(low, low, from); memcpy(at, &low, C10_VECTOR_BYTES / 4); })
    #endif
    #define c10_prefetch_far(at) __builtin_prefetch(at, 0, 2)
    #define c10_as_floats(v) __builtin_convertvector(v, c10_floats)
    """
    ctypedef int words "c10_words"
    enum:
        HAS_SHORT_SUMS "C10_HAS_SHORT_SUMS"
    # To each lane of `sums`, add the four products of that lane's unsigned `w` and signed `a`.
    words dot_wide "c10_dot_wide" (words sums, words w, words a)
    words dot_short "c10_dot_short" (words sums, words w, words a)  # two to each half of the lane
    words join_sums "c10_join_sums" (words sums)  # the sum of each lane's halves
    words look_up "c10_look_up" (words table, words codes)  # byte by byte; codes are below 16
    words larger "c10_larger" (words a, words b)
    words splat_word "c10_splat_word" (int32_t value)
    void store_low_bytes "c10_store_low_bytes" (words value, int8_t* at)  # one for each lane
    floats as_floats "c10_as_floats" (words value)
    words bits_of "(c10_words)" (floats value)
    floats from_bits "(c10_floats)" (words value)
    void prefetch_far "c10_prefetch_far" (const void* at)  # into the L2 cache
    float sqrtf "__builtin_sqrtf" (float value)

cdef enum:
    LANES = VECTOR_BYTES // 4
    VECTORS = REGISTERS // 8
    MAX_ROWS = 6
    TILE_BLOCKS = (VECTORS * LANES + BLOCK_OUTPUTS - 1) // BLOCK_OUTPUTS
    RUN_VECTORS = RUN_INPUTS // LANES
    BATCH_RUNS = 64
    INPUTS_AHEAD = BATCH_RUNS * RUN_INPUTS  # so that one batch arrives while the last is rounded
    BATCH_SETS = BATCH_RUNS // LANES
    SET_VECTORS = LANES * RUN_VECTORS
    WORD_BYTES = 4 * BLOCK_OUTPUTS  # four codes for each output of a block
    LOW_NIBBLES = 0x0F0F0F0F
    MAGNITUDE = 0x7FFFFFFF
    LEAST_PEAK = 0x05000000  # 6e-36, whose reciprocal is still finite
    ROUNDER = 3 << 22  # Adding this to a small float rounds it, into the low bits of the sum.

cdef enum Reduction:
    ADD_FLOATS
    ADD_WORDS
    LARGEST

cdef bint has_vnni = {64: "avx512_vnni", 32: "avx_vnni"}.get(VECTOR_BYTES) in features()


cdef inline bint sums_are_wide() noexcept nogil:
    return not HAS_SHORT_SUMS or VECTOR_BYTES > 16 and has_vnni


cdef inline floats* aligned(floats* room) noexcept nogil:
    return <floats*>(<char*>room + (-<int64_t>room & (VECTOR_BYTES - 1)))


cdef inline int strip_height(int64_t remaining) noexcept nogil:
    if remaining >= MAX_ROWS and remaining != 8:
        return MAX_ROWS
    return 4 if remaining >= 4 else 2 if remaining >= 2 else 1


cdef inline words combined(words a, words b, Reduction how) noexcept nogil:
    if how == ADD_FLOATS:
        return bits_of(from_bits(a) + from_bits(b))
    return a + b if how == ADD_WORDS else larger(a, b)


cdef inline words alternate(words a, words b, int distance, bint odd) noexcept nogil:
    return bits_of(interleave(from_bits(a), from_bits(b), distance, odd))


cdef inline words merged(words a, words b, int distance, Reduction how) noexcept nogil:
    """Combine lanes that are `distance` apart: those of `a` in the lower, of `b` in the upper."""
    return combined(alternate(a, b, distance, False), alternate(a, b, distance, True), how)


cdef inline void fold_halves(words* runs, Reduction how) noexcept nogil:
    """Reduce a vector for each run over the inputs that share a sum of 16 bits.

    Merging vectors 0 and 2 at a distance of 2 then leaves the result for run i in lane i.
    """
    cdef int i, j
    for i in range(LANES // 2):
        runs[2 * i] = merged(runs[2 * i], runs[2 * i + 1], 1, how)
    for j in range(2):
        for i in range(LANES // 8):
            runs[8 * i + 2 * j] = merged(runs[8 * i + 2 * j], runs[8 * i + 2 * j + 4], 4, how)
        if LANES == 16:
            runs[2 * j] = merged(runs[2 * j], runs[2 * j + LANES // 2], 8, how)


cdef inline words in_groups(words value, bint paired, Reduction how) noexcept nogil:
    return merged(value, value, 1, how) if paired else value


# Runs that are rounded together. Each set of them has a lane for each run in its reductions, and
# the sets hide each other's latency.
cdef struct Batch:
    floats* inputs
    InputRun* runs[BATCH_RUNS]
    bint paired  # whether each two runs share a scale
    float norm_limit


cdef inline floats peaks_of(const floats* x, bint paired) noexcept nogil:
    """The largest input or sum of a pair. Compared as integers, so that a NaN wins."""
    cdef words peaks[LANES]
    cdef words a, b, peak, magnitude = splat_word(MAGNITUDE)
    cdef int run, i
    for run in range(LANES):
        for i in range(RUN_VECTORS // 2):
            a, b, x = bits_of(x[0]), bits_of(x[1]), x + 2
            peak = larger(a & magnitude, b & magnitude)
            peak = larger(peak, merged(a, b, 1, ADD_FLOATS) & magnitude)
            peaks[run] = larger(peaks[run], peak) if i else peak
    fold_halves(peaks, LARGEST)
    peak = in_groups(merged(peaks[0], peaks[2], 2, LARGEST), paired, LARGEST)
    return from_bits(larger(peak, splat_word(LEAST_PEAK)))


cdef inline words squared_norms(const floats* x, const float* factors, bint paired) noexcept nogil:
    """The largest, over the halves of runs. Sums of whole numbers are exact in any order."""
    cdef words sums[LANES]
    cdef floats squares, code
    cdef int run
    for run in range(LANES):
        squares = splat(x, 0)
        for _ in range(RUN_VECTORS):
            code = x[0] * splat(x, factors[run]) + splat(x, ROUNDER) - splat(x, ROUNDER)
            squares, x = multiply_add_lanes(code, code, squares), x + 1
        sums[run] = bits_of(squares)
    fold_halves(sums, ADD_FLOATS)
    return in_groups(merged(sums[0], sums[2], 2, LARGEST), paired, LARGEST)


cdef inline words round_runs(
    InputRun** runs, const floats* x, const float* factors, bint paired
) noexcept nogil:
    """Write the codes, and return the offsets."""
    cdef words totals[LANES]
    cdef words codes
    cdef int run, i
    for run in range(LANES):
        totals[run] = splat_word(0)
        for i in range(RUN_VECTORS):
            codes, x = bits_of(x[0] * splat(x, factors[run]) + splat(x, ROUNDER)), x + 1
            store_low_bytes(codes, runs[run].codes + i * LANES)
            totals[run] += codes
    fold_halves(totals, ADD_WORDS)
    # The bits of ROUNDER overflow to zero.
    cdef words even = alternate(totals[0], totals[2], 2, False) * splat_word(-128)
    cdef words odd = alternate(totals[0], totals[2], 2, True) * splat_word(-128)
    if sums_are_wide():
        return in_groups(even + odd, paired, ADD_WORDS)
    return (even & splat_word(0xFFFF)) + (odd << 16)


cdef void round_batch(Batch* batch, int count) noexcept nogil:
    cdef floats bounds[BATCH_SETS]
    cdef floats factors[BATCH_SETS]
    cdef words norms[BATCH_SETS]
    cdef words offsets[BATCH_SETS]
    cdef float* bound = <float*>bounds
    cdef float* factor = <float*>factors
    cdef floats* x = batch.inputs
    cdef float limit = batch.norm_limit
    cdef int i, sets = (count + LANES - 1) // LANES
    cdef InputRun padding
    for i in range(count, sets * LANES):
        batch.runs[i] = &padding
    for i in range(count * RUN_VECTORS, sets * SET_VECTORS):
        x[i] = splat(x, 0)
    for i in range(sets):
        bounds[i] = peaks_of(x + i * SET_VECTORS, batch.paired)
        factors[i] = splat(x, 127) / bounds[i]
    for i in range(sets):
        norms[i] = squared_norms(x + i * SET_VECTORS, factor + i * LANES, batch.paired)
        norms[i] = larger(norms[i], bits_of(splat(x, limit * limit)))
    for i in range(sets * LANES):  # The last term turns an infinity into NaN.
        bound[i] = bound[i] * (sqrtf((<float*>norms)[i]) / limit) + (bound[i] - bound[i])
        factor[i], bound[i] = <float>127 / bound[i], bound[i] / <float>127
    for i in range(sets):
        offsets[i] = round_runs(
            batch.runs + i * LANES, x + i * SET_VECTORS, factor + i * LANES, batch.paired
        )
    for i in range(count):
        batch.runs[i].scale, batch.runs[i].offset = bound[i], (<int32_t*>offsets)[i]


cdef inline floats load_run(
    floats* x, const float* data, const float* columns, int64_t inputs, int64_t count
) noexcept nogil:
    """Even out `count` inputs, and pad them with zeros. Returns terms of the row's overlap."""
    cdef floats value, evening, common, products = splat(x, 0)
    cdef int64_t i, rest
    for i in range(RUN_VECTORS):
        rest = min(max(count - i * LANES, 0), <int64_t>LANES)
        if count == RUN_INPUTS:
            value, evening = load(x, <const char*>data), load(x, <const char*>columns)
            common = load(x, <const char*>(columns + inputs))
        else:
            value = load_first(x, <const char*>data, rest)
            evening = load_first(x, <const char*>columns, rest)
            common = load_first(x, <const char*>(columns + inputs), rest)
        x[i], products = value * evening, multiply_add_lanes(value, common, products)
        data, columns = data + LANES, columns + LANES
    return products


cdef inline float total_of(floats terms) noexcept nogil:
    fold(&terms, fold(&terms, fold(&terms, fold(&terms, 1, 1), 2), 4), 8)
    return (<float*>&terms)[0]


cdef void quantize_rows(
    const QuantizedRows* rows, const QuantizedWeight* weight, const float* data
) noexcept nogil:
    cdef floats room[BATCH_RUNS * RUN_VECTORS + 1]
    cdef floats* x = aligned(room)
    cdef const float* columns = weight.columns
    cdef int64_t top = 0, height = 0, inputs = weight.inputs, row, at, end, filled = 0
    cdef InputRun padding
    cdef InputRun* run
    cdef floats products
    cdef Batch batch
    batch.inputs, batch.paired, batch.norm_limit = x, not weight.levels, weight.norm_limit
    end = (rows.length + (rows.length & batch.paired)) * RUN_INPUTS
    for row in range(rows.count):
        if row == top + height:
            top, height = row, strip_height(rows.count - row)
        run, products, at = rows.runs + top * rows.length + row - top, splat(x, 0), 0
        while at < end:
            if at + RUN_INPUTS <= inputs:
                prefetch(data + at + INPUTS_AHEAD)
                prefetch(data + at + INPUTS_AHEAD + 16)
                products += load_run(x, data + at, columns + at, inputs, RUN_INPUTS)
                batch.runs[filled] = run
            else:
                products += load_run(x, data + at, columns + at, inputs, inputs - at)
                batch.runs[filled] = run if at < inputs else &padding
            x, run, at, filled = x + RUN_VECTORS, run + height, at + RUN_INPUTS, filled + 1
            if filled == BATCH_RUNS:
                round_batch(&batch, BATCH_RUNS)
                x, filled = batch.inputs, 0
        rows.overlaps[row], data = total_of(products), data + inputs
    round_batch(&batch, filled)


cdef struct Tile:
    QuantizedRows rows  # from the tile's first
    int64_t shares_at  # in bytes from `scales`
    const char* codes
    const char* ahead  # the tile's share of the codes of the next columns
    int64_t pace  # the cache lines of each block to prefetch with each run
    const char* scales[VECTORS]
    const char* bias
    char* out
    int64_t columns, out_stride
    int64_t gap, block_gap  # the columns from one vector to the next, and the bytes between blocks
    words levels
    floats* totals  # in memory, as the sums fill the registers


cdef inline void add_products(
    words* sums, const words* weights, const int8_t* codes, int rows, bint wide
) noexcept nogil:
    cdef words a
    cdef int i, j
    for i in range(rows):
        a = splat_word((<const int32_t*>(codes + i * sizeof(InputRun)))[0])
        for j in range(VECTORS):
            if wide:
                sums[i * VECTORS + j] = dot_wide(sums[i * VECTORS + j], weights[j], a)
            else:
                sums[i * VECTORS + j] = dot_short(sums[i * VECTORS + j], weights[j], a)


cdef inline const char* add_run(
    words* sums, const Tile* tile, const char* at, const InputRun* run, int rows, bint nibbles,
    bint wide,
) noexcept nogil:
    """Add the products of one run of each row with the weights from `at` on. Returns their end."""
    cdef words weights[VECTORS]
    cdef words loaded
    cdef const int8_t* codes = <const int8_t*>run
    cdef const char* source
    cdef int j, half
    for _ in range(RUN_INPUTS // 8):
        for half in range(2):
            for j in range(VECTORS):
                source = at + j * LANES // BLOCK_OUTPUTS * tile.block_gap + j * VECTOR_BYTES % 64
                weights[j] = loaded = (<const words*>source)[0]
                if nibbles:
                    loaded = (loaded >> 4 * half) & splat_word(LOW_NIBBLES)
                    weights[j] = look_up(tile.levels, loaded)
            add_products(sums, weights, codes, rows, wide)
            codes, at = codes + 4, at if nibbles and not half else at + WORD_BYTES
    return at


cdef inline void run_tile(const Tile* tile, int rows, bint nibbles, bint wide) noexcept nogil:
    cdef volatile floats* totals = tile.totals  # or GCC keeps a second copy of each
    cdef floats scales[VECTORS]
    cdef words sums[MAX_ROWS * VECTORS]
    cdef const InputRun* run = tile.rows.runs
    cdef const char* at = tile.codes
    cdef const char* ahead = tile.ahead
    cdef int64_t done = 0, end
    cdef floats factor
    cdef words total
    cdef int i, j
    for i in range(rows * VECTORS):
        totals[i] = splat(scales, 0)
    while done < tile.rows.length:
        for i in range(rows):  # Wide sums are a tenth faster if they start from zero.
            for j in range(VECTORS):
                sums[i * VECTORS + j] = splat_word(0 if wide else run[i].offset)
        end = min(done + 2, tile.rows.length)  # Wide sums go on while the scales stay the same.
        while True:
            for _ in range(tile.pace):
                for j in range(TILE_BLOCKS):
                    prefetch_far(ahead + j * tile.block_gap)
                ahead += 64
            at = add_run(sums, tile, at, run, rows, nibbles, wide)
            run, done = run + rows, done + 1
            if nibbles or not wide or done == end:
                break
        for j in range(VECTORS if nibbles else 0):
            scales[j] = load_bfloats(tile.scales[j] + (done - 1) * 2 * BLOCK_OUTPUTS)
        for i in range(rows):
            factor = splat(scales, run[i - rows].scale)
            for j in range(VECTORS):
                total = sums[i * VECTORS + j]
                total = total + splat_word(run[i - rows].offset) if wide else join_sums(total)
                totals[i * VECTORS + j] = multiply_add_lanes(
                    as_floats(total), factor * scales[j] if nibbles else factor,
                    <floats>totals[i * VECTORS + j],
                )


cdef inline void finish_tile(const Tile* tile, int64_t rows, bint nibbles) noexcept nogil:
    cdef const floats* totals = tile.totals
    cdef floats scale, shares, bias, total
    cdef int64_t i, j, count, at
    for j in range(VECTORS):
        count, at = min(tile.columns - j * tile.gap, <int64_t>LANES), j * tile.gap * sizeof(float)
        if count <= 0:
            break
        scale = splat(totals, 1) if nibbles else load_bfloats(tile.scales[j])
        shares, bias = load_bfloats(tile.scales[j] + tile.shares_at), splat(totals, 0)
        if tile.bias:
            bias = load_first(totals, tile.bias + at, count)
        for i in range(rows):
            total = multiply_add_lanes(splat(totals, tile.rows.overlaps[i]), shares, bias)
            total = multiply_add_lanes(<floats>totals[i * VECTORS + j], scale, total)
            store_first(total, tile.out + i * tile.out_stride + at, count)


cdef inline void run_strip(const Tile* tile, int rows, bint nibbles, bint wide) noexcept nogil:
    if rows == MAX_ROWS:
        run_tile(tile, MAX_ROWS, nibbles, wide)
    elif rows == 4:
        run_tile(tile, 4, nibbles, wide)
    elif rows == 2:
        run_tile(tile, 2, nibbles, wide)
    else:
        run_tile(tile, 1, nibbles, wide)


cdef void any_strip(const Tile* tile, int rows, bint nibbles) noexcept nogil:
    if sums_are_wide() and nibbles:
        run_strip(tile, rows, True, True)
    elif sums_are_wide():
        run_strip(tile, rows, False, True)
    elif nibbles:
        run_strip(tile, rows, True, False)
    else:
        run_strip(tile, rows, False, False)


cdef void quantized_tiles(
    const QuantizedRows* rows, const QuantizedWeight* weight, int64_t left, int64_t right,
    float* out,
) noexcept nogil:
    cdef bint nibbles = weight.levels != NULL
    cdef int64_t block_bytes = rows.length * (RUN_INPUTS * BLOCK_OUTPUTS >> nibbles)
    cdef int64_t column, block, within
    cdef int64_t scale_count = ((rows.length if nibbles else 1) + 1) * BLOCK_OUTPUTS
    cdef Tile tile
    cdef floats room[MAX_ROWS * VECTORS + 1]
    cdef int i, j, height
    tile.totals = aligned(room)
    tile.out_stride = weight.outputs * sizeof(float)
    tile.shares_at = 2 * (scale_count - BLOCK_OUTPUTS)
    for j in range(VECTOR_BYTES // 16 if nibbles else 0):
        memcpy(<char*>&tile.levels + 16 * j, weight.levels, 16)
    # Memory delivers a few long runs fastest, so where it is the limit, a tile that spans blocks
    # takes one from each quarter of the columns.
    cdef bint spreads = TILE_BLOCKS > 1 and rows.count <= MAX_ROWS
    cdef int64_t step = LANES if spreads else VECTORS * LANES
    tile.gap = ceil_div(right - left, PANEL_OUTPUTS) * LANES if spreads else LANES
    tile.block_gap = tile.gap // LANES * block_bytes
    cdef int64_t stop = left + tile.gap if spreads else right
    # The strips share out the prefetching of the next columns, so that memory is never idle.
    cdef int64_t lines = RUN_INPUTS * BLOCK_OUTPUTS // 64 >> nibbles
    if spreads and rows.count == 1:  # The processor's own prefetching is faster.
        lines = 0
    tile.pace = ceil_div(lines, ceil_div(rows.count, MAX_ROWS))
    while left < stop:
        tile.ahead = weight.codes + ceil_div(left + step, BLOCK_OUTPUTS) * block_bytes
        if left + step >= stop:
            tile.pace = 0
        tile.codes = weight.codes + left // BLOCK_OUTPUTS * block_bytes + left % BLOCK_OUTPUTS * 4
        for j in range(VECTORS):
            column = left + j * tile.gap
            block, within = column // BLOCK_OUTPUTS, column % BLOCK_OUTPUTS
            tile.scales[j] = weight.scales + 2 * (block * scale_count + within)
            prefetch(tile.scales[j])
            prefetch(tile.scales[j] + tile.shares_at)
            if weight.bias:
                prefetch(weight.bias + column)
        tile.bias = <const char*>(weight.bias + left) if weight.bias else NULL
        tile.rows, tile.out, tile.columns = rows[0], <char*>(out + left), right - left
        while tile.rows.count:
            height = strip_height(tile.rows.count)
            for i in range(height):
                for j in range(VECTORS):
                    prefetch(tile.out + i * tile.out_stride + j * tile.gap * sizeof(float))
            any_strip(&tile, height, nibbles)
            finish_tile(&tile, height, nibbles)
            tile.ahead += 64 * tile.pace * rows.length
            tile.rows.count -= height
            tile.rows.runs += height * rows.length
            tile.rows.overlaps += height
            tile.out += height * tile.out_stride
        left += step
