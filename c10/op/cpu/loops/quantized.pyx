"""The register tiles of quantised products. Each 32-bit lane sums four products of bytes a step."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.inner cimport dot_lanes, store_totals
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, floats, load_bfloats, load_first, multiply_add_lanes, prefetch, splat,
    store_first,
)

from c10.cpu.capability import features

cdef extern from * nogil:
    """
    typedef signed char c10_bytes C10_VECTOR;
    #if defined(__AVX512F__)
    #define C10_X86(op, ...) (c10_words)_mm512_##op(__VA_ARGS__)
    typedef __m512i c10_raw;
    #define c10_with_sign(a, w) \\
        C10_X86(mask_sub_epi8, (c10_raw)(a), _mm512_movepi8_mask((c10_raw)(w)), (c10_raw){0}, \\
            (c10_raw)(a))
    #define C10_VNNI "vpdpbusd %2, %1, %0"
    #elif defined(__AVX2__)
    #define C10_X86(op, ...) (c10_words)_mm256_##op(__VA_ARGS__)
    typedef __m256i c10_raw;
    #define C10_VNNI "%{vex%} vpdpbusd %2, %1, %0"
    #elif defined(__SSSE3__)
    #include <tmmintrin.h>
    #define C10_X86(op, ...) (c10_words)_mm_##op(__VA_ARGS__)
    typedef __m128i c10_raw;
    #endif
    #define C10_EACH_BYTE for (int byte = 0; byte < C10_VECTOR_BYTES; byte++)

    #ifdef C10_X86
    #ifndef c10_with_sign
    #define c10_with_sign(a, w) C10_X86(sign_epi8, (c10_raw)(a), (c10_raw)(w))
    #endif
    /* maddubs takes one side unsigned. Its sums of two can't saturate, as |a| is at most 127. */
    #define c10_dot_signed(sums, w, a) ((sums) + C10_X86(madd_epi16, (c10_raw)C10_X86( \\
        maddubs_epi16, (c10_raw)C10_X86(abs_epi8, (c10_raw)(w)), (c10_raw)c10_with_sign(a, w)), \\
        (c10_raw)C10_X86(set1_epi16, 1)))
    #define c10_look_up(table, codes) C10_X86(shuffle_epi8, (c10_raw)(table), (c10_raw)(codes))
    #else
    #define c10_dot_signed(sums, w, a) ({ c10_words added = (sums); \\
        C10_EACH_BYTE added[byte / 4] += ((c10_bytes)(w))[byte] * ((c10_bytes)(a))[byte]; added; })
    #define c10_look_up(table, codes) ({ c10_bytes found; C10_EACH_BYTE { \\
        found[byte] = ((c10_bytes)(table))[((c10_bytes)(codes))[byte]]; } (c10_words)found; })
    #endif
    /* In assembly, so that one build serves processors with and without the instruction. */
    #ifdef C10_VNNI
    #define c10_dot_unsigned(sums, w, a) \\
        ({ c10_words added = (sums); __asm__(C10_VNNI : "+v"(added) : "v"(w), "v"(a)); added; })
    #else
    #define c10_dot_unsigned(sums, w, a) (sums)
    #endif
    #define c10_splat_word(x) ((c10_words){0} + (int)(x))
    #define c10_as_floats(v) __builtin_convertvector(v, c10_floats)
    """
    ctypedef int words "c10_words"
    # To each lane of `sums`, add the four products of the bytes of `w` and `a` in that lane.
    words dot_signed "c10_dot_signed" (words sums, words w, words a)
    words dot_unsigned "c10_dot_unsigned" (words sums, words w, words a)  # VNNI; `w` is unsigned
    words look_up "c10_look_up" (words table, words codes)  # byte by byte; codes are below 16
    words splat_word "c10_splat_word" (int32_t value)
    floats as_floats "c10_as_floats" (words value)
    float rintf "__builtin_rintf" (float value)

cdef enum:
    LANES = VECTOR_BYTES // 4
    VECTORS = REGISTERS // 8
    MAX_ROWS = 6
    MAX_GROUP = 64
    WORD_BYTES = 4 * BLOCK_OUTPUTS  # four codes for each output of a block
    SIGN_BITS = -0x7F7F7F80  # 0x80 in each byte
    LOW_NIBBLES = 0x0F0F0F0F
    AHEAD = 1024  # bytes to prefetch

cdef bint has_vnni = {64: "avx512_vnni", 32: "avx_vnni"}.get(VECTOR_BYTES) in features()


cdef inline GroupScale quantize_group(
    int8_t* codes, const float* data, const float* evening, int64_t n
) noexcept nogil:
    cdef float x[MAX_GROUP]
    cdef uint32_t largest = 0x05000000  # 6e-36, whose reciprocal is still finite
    cdef int32_t total = 0, code
    cdef float bound, factor
    cdef int64_t i
    for i in range(n):
        x[i] = data[i] * evening[i]
    for i in range(n):  # As integers, so that a NaN wins and reaches the result through the scale.
        largest = max(largest, (<const uint32_t*>x)[i] & <uint32_t>0x7FFFFFFF)
    memcpy(&bound, &largest, sizeof(float))
    factor = <float>127 / bound
    if largest >= 0x7F800000:
        memset(codes, 0, n)
        return GroupScale(bound, 0)
    for i in range(n):
        code = <int32_t>rintf(x[i] * factor)
        codes[i] = <int8_t>code
        total += code
    return GroupScale(bound / <float>127, total)


cdef void quantize_rows(
    const QuantizedRows* rows, const float* data, const float* columns, int64_t length
) noexcept nogil:
    cdef GroupScale* scale = rows.scales
    cdef int8_t* codes = rows.codes
    cdef int64_t start, n, group = rows.group
    cdef floats products
    for row in range(rows.count):
        start = 0
        products = dot_lanes(&products, <char*>data, <char*>(columns + length), length, False)
        store_totals(&products, 1, <char*>&products)
        rows.overlaps[row] = (<float*>&products)[0]
        while start < rows.depth:
            n = min(group, length - start)
            if n == 32:  # The constant lengths are unrolled.
                scale[0] = quantize_group(codes + start, data + start, columns + start, 32)
            elif n == 64:
                scale[0] = quantize_group(codes + start, data + start, columns + start, 64)
            else:
                scale[0] = quantize_group(codes + start, data + start, columns + start, n)
            scale, start = scale + 1, start + group
        if length < rows.depth:
            memset(codes + length, 0, rows.depth - length)
        codes, data = codes + rows.depth, data + length


cdef struct Tile:
    QuantizedRows rows  # from the tile's first
    int64_t groups, shares_at  # the latter in bytes from `scales`
    const char* codes[VECTORS]
    const char* scales[VECTORS]
    const char* bias
    char* out
    int64_t columns, out_stride
    words levels


cdef inline void add_products(
    words* sums, const words* weights, const int8_t* codes, int64_t stride, int rows, bint vnni
) noexcept nogil:
    cdef words a
    cdef int i, j
    for i in range(rows):
        a = splat_word((<const int32_t*>(codes + i * stride))[0])
        for j in range(VECTORS):
            if vnni:
                sums[i * VECTORS + j] = dot_unsigned(sums[i * VECTORS + j], weights[j], a)
            else:
                sums[i * VECTORS + j] = dot_signed(sums[i * VECTORS + j], weights[j], a)


cdef inline void run_tile(const Tile* tile, int rows, bint nibbles, bint vnni) noexcept nogil:
    """VNNI needs unsigned weights, so 128 is added to each, and 128 times the inputs taken off."""
    cdef floats totals[MAX_ROWS * VECTORS]
    cdef floats scales[VECTORS]
    cdef words sums[MAX_ROWS * VECTORS]
    cdef words loaded[VECTORS]
    cdef words weights[VECTORS]
    cdef words levels = tile.levels ^ splat_word(SIGN_BITS * vnni)
    cdef const int8_t* codes = tile.rows.codes
    cdef const int8_t* end
    cdef int64_t depth = tile.rows.depth, group, at = 0
    cdef const GroupScale* of_rows
    cdef floats factor
    cdef int i, j
    for i in range(rows):
        for j in range(VECTORS):
            totals[i * VECTORS + j] = splat(totals, 0)
            prefetch(tile.out + i * tile.out_stride + j * VECTOR_BYTES)
    for group in range(tile.groups):
        of_rows, end = tile.rows.scales + group, tile.rows.codes + depth
        end = min(end, codes + tile.rows.group)
        for i in range(rows):
            for j in range(VECTORS):
                sums[i * VECTORS + j] = splat_word(-128 * vnni * of_rows[i * tile.groups].total)
        while True:
            for j in range(VECTORS):
                if rows < MAX_ROWS:
                    prefetch(tile.codes[j] + at + AHEAD)
                loaded[j] = (<const words*>(tile.codes[j] + at))[0]
                if nibbles:
                    weights[j] = look_up(levels, loaded[j] & splat_word(LOW_NIBBLES))
                else:
                    weights[j] = loaded[j] ^ splat_word(SIGN_BITS * vnni)
            add_products(sums, weights, codes, depth, rows, vnni)
            if nibbles:
                for j in range(VECTORS):
                    loaded[j] = (<const words*>(tile.codes[j] + at))[0]
                    weights[j] = look_up(levels, (loaded[j] >> 4) & splat_word(LOW_NIBBLES))
                add_products(sums, weights, codes + 4, depth, rows, vnni)
            codes, at = codes + (8 if nibbles else 4), at + WORD_BYTES
            if codes == end:
                break
        for j in range(VECTORS if nibbles else 0):
            scales[j] = load_bfloats(tile.scales[j] + group * 2 * BLOCK_OUTPUTS)
        for i in range(rows):
            for j in range(VECTORS):
                factor = splat(totals, of_rows[i * tile.groups].scale)
                totals[i * VECTORS + j] = multiply_add_lanes(
                    as_floats(sums[i * VECTORS + j]), factor * scales[j] if nibbles else factor,
                    totals[i * VECTORS + j],
                )
    finish_tile(tile, totals, min(rows, tile.rows.count), nibbles)


cdef void finish_tile(
    const Tile* tile, const floats* totals, int64_t rows, bint nibbles
) noexcept nogil:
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


cdef inline int run_strip(const Tile* tile, bint nibbles, bint vnni) noexcept nogil:
    """Run the tallest tile that there are rows and registers for, and return its height."""
    if tile.rows.count >= MAX_ROWS and tile.rows.count != 8 and vnni:
        run_tile(tile, MAX_ROWS, nibbles, vnni)
        return MAX_ROWS
    if tile.rows.count >= 4:
        run_tile(tile, 4, nibbles, vnni)
        return 4
    if tile.rows.count >= 2 and vnni:
        run_tile(tile, 2, nibbles, vnni)
        return 2
    run_tile(tile, 1, nibbles, vnni)
    return 1


cdef void quantized_tiles(
    const QuantizedRows* rows, const QuantizedWeight* weight, int64_t left, int64_t right,
    float* out,
) noexcept nogil:
    cdef bint nibbles = weight.levels != NULL
    cdef int64_t block_bytes = rows.depth * BLOCK_OUTPUTS >> nibbles, block, within, height
    cdef Tile tile
    cdef int j
    tile.groups, tile.out_stride = ceil_div(rows.depth, rows.group), weight.outputs * sizeof(float)
    cdef int64_t scale_count = ((tile.groups if nibbles else 1) + 1) * BLOCK_OUTPUTS
    tile.shares_at = 2 * (scale_count - BLOCK_OUTPUTS)
    for j in range(VECTOR_BYTES // 16):
        memcpy(<char*>&tile.levels + 16 * j, weight.levels if nibbles else rows.codes, 16)
    while left < right:
        for j in range(VECTORS):
            block, within = (left + j * LANES) // BLOCK_OUTPUTS, (left + j * LANES) % BLOCK_OUTPUTS
            tile.codes[j] = weight.codes + block * block_bytes + 4 * within
            tile.scales[j] = weight.scales + 2 * (block * scale_count + within)
        tile.bias = <const char*>(weight.bias + left) if weight.bias else NULL
        tile.rows, tile.out, tile.columns = rows[0], <char*>(out + left), right - left
        while tile.rows.count:
            if VECTOR_BYTES > 16 and has_vnni:
                height = run_strip(&tile, True, True) if nibbles else run_strip(&tile, False, True)
            elif nibbles:
                height = run_strip(&tile, True, False)
            else:
                height = run_strip(&tile, False, False)
            tile.rows.count -= height
            tile.rows.codes += height * rows.depth
            tile.rows.scales += height * tile.groups
            tile.rows.overlaps += height
            tile.out += height * tile.out_stride
        left += VECTORS * LANES
