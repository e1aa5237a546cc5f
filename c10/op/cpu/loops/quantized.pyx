"""The register tiles of quantised products. Each 32-bit lane sums four products of bytes a step.

With VNNI the lane is one sum. On other x86 processors it is two sums of 16 bits, which are widened
after each run of inputs: see Note [Sums in 16 bits].
"""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, floats, load, load_bfloats, load_first, multiply_add_lanes, prefetch,
    splat, store_first,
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
    #define c10_larger(a, b) (((a) > (b) & (a)) | ((a) <= (b) & (b)))
    #endif
    /* In assembly, so that one build serves processors with and without the instruction. */
    #ifdef C10_VNNI
    #define c10_dot_wide(sums, w, a) \\
        ({ c10_words added = (sums); __asm__(C10_VNNI : "+v"(added) : "v"(w), "v"(a)); added; })
    #else
    #define c10_dot_wide(sums, w, a) ({ c10_words added = (sums); C10_EACH_BYTE { \\
        added[byte / 4] += ((c10_bytes)(w))[byte] * (signed char)((c10_bytes)(a))[byte]; } added; })
    #endif
    #define c10_swapped(v, distance) ({ c10_words from = C10_IOTA(v) ^ (distance); \\
        c10_shuffle(v, v, from); })
    #define c10_lane(v, index) (v)[index]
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
    words swapped "c10_swapped" (words value, int distance)  # lane i gets lane i ^ distance
    words splat_word "c10_splat_word" (int32_t value)
    int32_t lane "c10_lane" (words value, int index)
    floats as_floats "c10_as_floats" (words value)
    words bits_of "(c10_words)" (floats value)
    floats from_bits "(c10_floats)" (words value)
    float sqrtf "__builtin_sqrtf" (float value)

cdef enum:
    LANES = VECTOR_BYTES // 4
    VECTORS = REGISTERS // 8
    MAX_ROWS = 6
    RUN_VECTORS = RUN_INPUTS // LANES
    BATCH_RUNS = 16  # rounded together, so that one group's reductions overlap another's
    BATCH_VECTORS = BATCH_RUNS * RUN_VECTORS
    WORD_BYTES = 4 * BLOCK_OUTPUTS  # four codes for each output of a block
    LOW_NIBBLES = 0x0F0F0F0F
    MAGNITUDE = 0x7FFFFFFF
    LEAST_PEAK = 0x05000000  # 6e-36, whose reciprocal is still finite
    ROUNDER = 3 << 22  # Adding this to a small float rounds it, into the low bits of the sum.
    AHEAD = 1024  # bytes to prefetch

cdef enum Reduction:
    ADD_FLOATS
    ADD_WORDS
    LARGEST

cdef bint has_vnni = {64: "avx512_vnni", 32: "avx_vnni"}.get(VECTOR_BYTES) in features()


cdef inline bint sums_are_wide() noexcept nogil:
    return not HAS_SHORT_SUMS or VECTOR_BYTES > 16 and has_vnni


cdef inline int strip_height(int64_t remaining) noexcept nogil:
    if remaining >= MAX_ROWS and remaining != 8:
        return MAX_ROWS
    return 4 if remaining >= 4 else 2 if remaining >= 2 else 1


cdef inline words across(words value, int distance, Reduction how) noexcept nogil:
    """Combine each lane with the one `distance` away."""
    if distance >= LANES:
        return value
    cdef words other = swapped(value, distance)
    if how == ADD_FLOATS:
        return bits_of(from_bits(value) + from_bits(other))
    return value + other if how == ADD_WORDS else larger(value, other)


cdef inline words by_half(words value, Reduction how) noexcept nogil:
    """Reduce the inputs that share a sum of 16 bits: to lane 0 the even pairs, to 2 the odd."""
    return across(across(across(value, 8, how), 4, how), 1, how)


cdef inline float overall(words value, Reduction how) noexcept nogil:
    cdef int32_t bits = lane(across(by_half(value, how), 2, how), 0)
    cdef float result
    memcpy(&result, &bits, 4)
    return result


cdef inline float peak_of(const floats* x, int vectors) noexcept nogil:
    """The largest input or sum of a pair. Compared as integers, so that a NaN wins."""
    cdef words peak = splat_word(LEAST_PEAK), bits
    for i in range(vectors):
        bits = bits_of(x[i])
        peak = larger(peak, bits & splat_word(MAGNITUDE))
        peak = larger(peak, across(bits, 1, ADD_FLOATS) & splat_word(MAGNITUDE))
    return overall(peak, LARGEST)


cdef inline float squared_norm(const floats* x, int runs, float factor, float least) noexcept nogil:
    """The largest, over the halves of runs. Sums of whole numbers are exact in any order."""
    cdef words largest = bits_of(splat(x, least))
    cdef floats squares, code
    cdef int run, i
    for run in range(runs):
        squares = splat(x, 0)
        for i in range(RUN_VECTORS):
            code = x[run * RUN_VECTORS + i] * splat(x, factor) + splat(x, ROUNDER)
            code = code - splat(x, ROUNDER)
            squares = multiply_add_lanes(code, code, squares)
        largest = larger(largest, by_half(bits_of(squares), ADD_FLOATS))
    return overall(largest, LARGEST)


cdef inline void round_run(InputRun* run, const floats* x, float factor) noexcept nogil:
    cdef words codes[RUN_VECTORS]
    cdef words total = splat_word(0)
    for i in range(RUN_VECTORS):
        codes[i] = bits_of(x[i] * splat(x, factor) + splat(x, ROUNDER))
        total += codes[i]
    for i in range(RUN_INPUTS):
        run.codes[i] = <int8_t>(<int32_t*>codes)[i]
    total = by_half(total, ADD_WORDS) * splat_word(-128)  # The bits of ROUNDER overflow to zero.
    cdef uint32_t even = lane(total, 0), odd = lane(total, 2)
    run.offset = even + odd if sums_are_wide() else (even & 0xFFFF) + (odd << 16)


cdef inline void round_batch(
    InputRun* runs, int64_t stride, int count, const floats* x, int group, float norm_limit
) noexcept nogil:
    """Round `count` runs, with a scale for each `group` of them. `x` has whole groups."""
    cdef float bounds[BATCH_RUNS]
    cdef float factors[BATCH_RUNS]
    cdef float squares[BATCH_RUNS]
    cdef int g, r, groups = (count + group - 1) // group, vectors = group * RUN_VECTORS
    for g in range(groups):
        bounds[g] = peak_of(x + g * vectors, vectors)
        factors[g] = <float>127 / bounds[g]
    for g in range(groups):
        squares[g] = squared_norm(x + g * vectors, group, factors[g], norm_limit * norm_limit)
    for g in range(groups):  # The last term turns an infinity into NaN.
        bounds[g] = bounds[g] * (sqrtf(squares[g]) / norm_limit) + (bounds[g] - bounds[g])
        factors[g] = <float>127 / bounds[g]
    for r in range(count):
        round_run(runs + r * stride, x + r * RUN_VECTORS, factors[r // group])
        runs[r * stride].scale = bounds[r // group] / <float>127
        if r % group and sums_are_wide():
            runs[(r - 1) * stride].offset += runs[r * stride].offset


cdef float round_row(
    InputRun* runs, int64_t stride, const QuantizedWeight* weight, const float* data
) noexcept nogil:
    """Fill a row's runs, which lie `stride` apart, and return its overlap."""
    cdef floats x[BATCH_VECTORS]
    cdef floats value, products = splat(x, 0)
    cdef int64_t length = weight.inputs, remaining = length, i, whole, rest
    cdef const float* evening = weight.columns
    cdef int count
    while remaining > 0:
        count = <int>min(ceil_div(remaining, RUN_INPUTS), <int64_t>BATCH_RUNS)
        whole = min(remaining // LANES, <int64_t>BATCH_VECTORS)
        for i in range(whole):
            value = load(x, <const char*>data)
            x[i] = value * load(x, <const char*>evening)
            products = multiply_add_lanes(value, load(x, <const char*>(evening + length)), products)
            data, evening, remaining = data + LANES, evening + LANES, remaining - LANES
        for i in range(whole, (count + count % 2) * RUN_VECTORS):
            x[i], rest, remaining = splat(x, 0), remaining, 0
            if rest:
                value = load_first(x, <const char*>data, rest)
                x[i] = value * load_first(x, <const char*>evening, rest)
                products += value * load_first(x, <const char*>(evening + length), rest)
        if weight.levels:
            round_batch(runs, stride, count, x, 1, weight.norm_limit)
        else:
            round_batch(runs, stride, count, x, 2, weight.norm_limit)
        runs += count * stride
    return overall(bits_of(products), ADD_FLOATS)


cdef void quantize_rows(
    const QuantizedRows* rows, const QuantizedWeight* weight, const float* data
) noexcept nogil:
    cdef int64_t top = 0, height, i
    while top < rows.count:
        height = strip_height(rows.count - top)
        for i in range(height):
            rows.overlaps[top + i] = round_row(
                rows.runs + top * rows.length + i, height, weight, data + (top + i) * weight.inputs
            )
        top += height


cdef struct Tile:
    QuantizedRows rows  # from the tile's first
    int64_t shares_at  # in bytes from `scales`
    const char* codes
    const char* scales[VECTORS]
    const char* bias
    char* out
    int64_t columns, out_stride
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
    cdef int64_t block_bytes = tile.rows.length * (RUN_INPUTS * BLOCK_OUTPUTS >> nibbles)
    cdef const int8_t* codes = <const int8_t*>run
    cdef const char* source
    cdef int j, half
    for _ in range(RUN_INPUTS // 8):
        for half in range(2):
            for j in range(VECTORS):
                source = at + j * LANES // BLOCK_OUTPUTS * block_bytes + j * VECTOR_BYTES % 64
                if rows < MAX_ROWS and j * VECTOR_BYTES % 64 == 0 and not (nibbles and half):
                    prefetch(source + AHEAD)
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
    cdef int64_t done = 0, end
    cdef floats factor
    cdef words total
    cdef int i, j
    for i in range(rows):
        for j in range(VECTORS):
            totals[i * VECTORS + j] = splat(scales, 0)
            prefetch(tile.out + i * tile.out_stride + j * VECTOR_BYTES)
    while done < tile.rows.length:
        for i in range(rows):
            for j in range(VECTORS):
                sums[i * VECTORS + j] = splat_word(run[i].offset)
        end = min(done + 2, tile.rows.length)  # Wide sums go on while the scales stay the same.
        while True:
            at = add_run(sums, tile, at, run, rows, nibbles, wide)
            run, done = run + rows, done + 1
            if nibbles or not wide or done == end:
                break
        for j in range(VECTORS if nibbles else 0):
            scales[j] = load_bfloats(tile.scales[j] + (done - 1) * 2 * BLOCK_OUTPUTS)
        for i in range(rows):
            factor = splat(scales, run[i - rows].scale)
            for j in range(VECTORS):
                total = sums[i * VECTORS + j] if wide else join_sums(sums[i * VECTORS + j])
                totals[i * VECTORS + j] = multiply_add_lanes(
                    as_floats(total), factor * scales[j] if nibbles else factor,
                    <floats>totals[i * VECTORS + j],
                )


cdef inline void finish_tile(const Tile* tile, int64_t rows, bint nibbles) noexcept nogil:
    cdef const floats* totals = tile.totals
    cdef floats scale, shares, bias, total
    cdef int64_t i, j, count
    for j in range(min(ceil_div(tile.columns, LANES), <int64_t>VECTORS)):
        count = min(tile.columns - j * LANES, <int64_t>LANES)
        scale = splat(totals, 1) if nibbles else load_bfloats(tile.scales[j])
        shares, bias = load_bfloats(tile.scales[j] + tile.shares_at), splat(totals, 0)
        if tile.bias:
            bias = load_first(totals, tile.bias + j * VECTOR_BYTES, count)
        for i in range(rows):
            total = multiply_add_lanes(splat(totals, tile.rows.overlaps[i]), shares, bias)
            total = multiply_add_lanes(<floats>totals[i * VECTORS + j], scale, total)
            store_first(total, tile.out + i * tile.out_stride + j * VECTOR_BYTES, count)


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
    cdef int64_t block_bytes = rows.length * (RUN_INPUTS * BLOCK_OUTPUTS >> nibbles), block, within
    cdef int64_t scale_count = ((rows.length if nibbles else 1) + 1) * BLOCK_OUTPUTS
    cdef Tile tile
    cdef floats room[MAX_ROWS * VECTORS + 1]
    cdef int j, height
    tile.totals = <floats*>(<char*>room + (-<int64_t>room & (VECTOR_BYTES - 1)))
    tile.out_stride = weight.outputs * sizeof(float)
    tile.shares_at = 2 * (scale_count - BLOCK_OUTPUTS)
    for j in range(VECTOR_BYTES // 16 if nibbles else 0):
        memcpy(<char*>&tile.levels + 16 * j, weight.levels, 16)
    while left < right:
        tile.codes = weight.codes + left // BLOCK_OUTPUTS * block_bytes + left % BLOCK_OUTPUTS * 4
        for j in range(VECTORS):
            block, within = (left + j * LANES) // BLOCK_OUTPUTS, (left + j * LANES) % BLOCK_OUTPUTS
            tile.scales[j] = weight.scales + 2 * (block * scale_count + within)
        tile.bias = <const char*>(weight.bias + left) if weight.bias else NULL
        tile.rows, tile.out, tile.columns = rows[0], <char*>(out + left), right - left
        while tile.rows.count:
            height = strip_height(tile.rows.count)
            any_strip(&tile, height, nibbles)
            finish_tile(&tile, height, nibbles)
            tile.rows.count -= height
            tile.rows.runs += height * rows.length
            tile.rows.overlaps += height
            tile.out += height * tile.out_stride
        left += VECTORS * LANES
