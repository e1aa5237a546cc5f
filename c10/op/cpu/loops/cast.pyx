"""Copies between dtypes and layouts.

There are loops that convert dense runs between dtypes, and loops that move strided elements of each
size. Any other copy takes both steps through a small buffer, which keeps the number of loops small.
"""

from libc.stdint cimport (
    INT32_MIN, INT64_MIN, int8_t, int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy

from c10.guts.dtype cimport (
    BFLOAT16, BOOL, FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64,
    INT8, UINT16, UINT32, UINT64, Element, arithmetic_dtype, is_basic, is_complex,
    is_floating, itemsize, real_dtype,
)
from c10.guts.float8 cimport from_float8, to_float8
from c10.guts.half cimport from_bfloat16, from_float16, to_bfloat16, to_float16
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.op.cpu.loops.arithmetic cimport number
from c10.op.cpu.loops.elementary cimport magnitude
from c10.op.cpu.loops.moves cimport copy_bytes

cdef extern from * nogil:
    """
    #ifdef __F16C__
    #include <immintrin.h>
    #define HALF_LANES 8
    #define widen_halves(dst, src) \
        _mm256_storeu_ps(dst, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(src))))
    #define narrow_floats(dst, src) \
        _mm_storeu_si128((__m128i*)(dst), _mm256_cvtps_ph(_mm256_loadu_ps(src), 0))
    #else
    #define HALF_LANES 0
    #define widen_halves(dst, src)
    #define narrow_floats(dst, src)
    #endif

    #if defined(__AVX512F__)
    #define stream_line(dst, src) _mm512_stream_si512((void*)(dst), _mm512_loadu_si512(src))
    #elif defined(__SSE2__)
    #include <emmintrin.h>
    #define stream_line(dst, src) for (int k = 0; k < 4; k++) \
        _mm_stream_si128((__m128i*)(dst) + k, _mm_loadu_si128((const __m128i*)(src) + k))
    #else
    #define stream_line(dst, src) memcpy(dst, src, 64)
    #define _mm_sfence()
    #endif

    /* Transposes a square of 16-byte rows by interleaving row i with i + side/2, repeatedly. */
    #ifdef __clang__
    #define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
    #else
    #define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
    #endif
    #define ZIP2(i, side) i, i + side
    #define ZIP4(i, side) ZIP2(i, side), ZIP2(i + 1, side)
    #define ZIP8(i, side) ZIP4(i, side), ZIP4(i + 2, side)
    #define ZIP16(i, side) ZIP8(i, side), ZIP8(i + 4, side)
    #define TRANSPOSER(T, side) \
        static inline void transpose_##side(void* dst, long to, const void* src, long from) { \
            typedef T Row __attribute__((vector_size(16), aligned(1))); \
            Row rows[side], zipped[side]; \
            for (int i = 0; i < side; i++) rows[i] = *(const Row*)((const T*)src + i * from); \
            _Pragma("GCC unroll 4") for (int round = 1; round < side; round *= 2) { \
                for (int i = 0, j = side / 2; j < side; i++, j++) { \
                    zipped[2 * i] = SHUFFLE(rows[i], rows[j], ZIP##side(0, side)); \
                    zipped[2 * i + 1] = SHUFFLE(rows[i], rows[j], ZIP##side(side / 2, side)); \
                } \
                for (int i = 0; i < side; i++) rows[i] = zipped[i]; \
            } \
            for (int i = 0; i < side; i++) *(Row*)((T*)dst + i * to) = rows[i]; \
        }
    TRANSPOSER(uint8_t, 16) TRANSPOSER(uint16_t, 8) TRANSPOSER(uint32_t, 4) TRANSPOSER(uint64_t, 2)
    """
    void prefetch "__builtin_prefetch" (const void* at)
    void stream_line(char* dst, const char* src)
    void _mm_sfence()
    const int HALF_LANES
    void widen_halves(float* dst, const uint16_t* src)
    void narrow_floats(uint16_t* dst, const float* src)
    void transpose_16(void* dst, long dst_stride, const void* src, long src_stride)
    void transpose_8(void* dst, long dst_stride, const void* src, long src_stride)
    void transpose_4(void* dst, long dst_stride, const void* src, long src_stride)
    void transpose_2(void* dst, long dst_stride, const void* src, long src_stride)

cdef enum:
    TILE = 512
    AHEAD = 32
    NEXT_TILE = 4096  # bytes; an op in place reads there next, and so need not wait

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# Narrowing keeps the low bits, so uint8 and int8 are one target.
ctypedef fused target:
    uint8_t
    int16_t
    int32_t
    int64_t
    float
    double


cdef inline void gather(word* dst, const word* src, int64_t stride, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        dst[i] = src[i * stride]


cdef void move_words(
    word* dst, int64_t dst_stride, const word* src, int64_t src_stride, int64_t n
) noexcept nogil:
    cdef int64_t i
    cdef word value
    if dst_stride != 1:
        while n >= 4:  # Unrolled, because the loop's overhead costs more than a store.
            prefetch(<char*>dst + NEXT_TILE)
            for i in range(4):
                dst[i * dst_stride] = src[i * src_stride]
            dst, src, n = dst + 4 * dst_stride, src + 4 * src_stride, n - 4
        for i in range(n):
            dst[i * dst_stride] = src[i * src_stride]
    elif src_stride == 0:
        value = src[0]
        for i in range(n):
            dst[i] = value
    # With a constant stride the compiler loads whole vectors and shuffles them.
    elif src_stride == -1:
        gather(dst, src, -1, n)
    elif src_stride == 2:
        gather(dst, src, 2, n)
    elif src_stride == 3:
        gather(dst, src, 3, n)
    elif src_stride == 4:
        gather(dst, src, 4, n)
    else:
        gather(dst, src, src_stride, n)


cdef void move_elements(
    Element* dst, int64_t dst_stride, const Element* src, int64_t src_stride, int64_t n
) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        dst[i * dst_stride] = src[i * src_stride]


cdef inline void move(
    void* dst, int64_t dst_stride, const void* src, int64_t src_stride, int64_t n, int size
) noexcept nogil:
    if dst_stride == 1 and src_stride == 1:
        memcpy(dst, src, n * size)
    elif size == 4:
        move_words(<uint32_t*>dst, dst_stride, <const uint32_t*>src, src_stride, n)
    elif size == 8:
        move_words(<uint64_t*>dst, dst_stride, <const uint64_t*>src, src_stride, n)
    elif size == 2:
        move_words(<uint16_t*>dst, dst_stride, <const uint16_t*>src, src_stride, n)
    elif size == 1:
        move_words(<uint8_t*>dst, dst_stride, <const uint8_t*>src, src_stride, n)
    else:
        move_elements(<Element*>dst, dst_stride, <const Element*>src, src_stride, n)


cdef void cast_numbers(target* dst, const number* src, int64_t n) noexcept nogil:
    cdef int64_t i
    cdef number value, least
    for i in range(n):
        value = src[i]
        if (number is float or number is double) and not (target is float or target is double):
            # C leaves out-of-range conversions undefined, and processors disagree on them.
            least = <number>(INT64_MIN if target is int64_t else INT32_MIN)
            value = value if magnitude(value) < -least else least
            if target is int64_t:
                dst[i] = <int64_t>value
            else:
                dst[i] = <target><int32_t>value
        else:
            dst[i] = <target>value


cdef void cast_from(void* dst, int dst_dtype, const number* src, int64_t n) noexcept nogil:
    cdef int64_t i
    if dst_dtype == FLOAT32:
        cast_numbers(<float*>dst, src, n)
    elif dst_dtype == FLOAT64:
        cast_numbers(<double*>dst, src, n)
    elif dst_dtype == INT64:
        cast_numbers(<int64_t*>dst, src, n)
    elif dst_dtype == INT32:
        cast_numbers(<int32_t*>dst, src, n)
    elif dst_dtype == INT16:
        cast_numbers(<int16_t*>dst, src, n)
    elif dst_dtype == BOOL:
        for i in range(n):
            (<uint8_t*>dst)[i] = src[i] != 0
    else:
        cast_numbers(<uint8_t*>dst, src, n)


cdef inline void cast_bools(word* dst, int dst_dtype, const uint8_t* src, int64_t n) noexcept nogil:
    cdef Element element
    store_scalar(&element, dst_dtype, real_scalar(1))
    cdef word one = (<word*>&element)[0]
    cdef int64_t i
    for i in range(n):
        dst[i] = one if src[i] else 0


cdef void widen(float* dst, const uint16_t* src, int src_dtype, int64_t n) noexcept nogil:
    cdef int64_t i, done = 0
    if src_dtype == BFLOAT16:
        for i in range(n):
            dst[i] = from_bfloat16(src[i])
        return
    while HALF_LANES and done + HALF_LANES <= n:
        widen_halves(dst + done, src + done)
        done += HALF_LANES
    for i in range(done, n):
        dst[i] = from_float16(src[i])


cdef void narrow(uint16_t* dst, int dst_dtype, const float* src, int64_t n) noexcept nogil:
    cdef int64_t i, done = 0
    if dst_dtype == BFLOAT16:
        for i in range(n):
            dst[i] = to_bfloat16(src[i])
        return
    while HALF_LANES and done + HALF_LANES <= n:
        narrow_floats(dst + done, src + done)
        done += HALF_LANES
    for i in range(done, n):
        dst[i] = to_float16(src[i])


cdef inline bint is_half(int dtype) noexcept nogil:
    return dtype == FLOAT16 or dtype == BFLOAT16


cdef inline void pair_with_zeros(word* dst, const word* src, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        dst[2 * i], dst[2 * i + 1] = src[i], 0


cdef inline bint is_eight_bit(int dtype) noexcept nogil:
    return dtype == FLOAT8_E4M3FN or dtype == FLOAT8_E5M2


cdef void cast_eight_bit(
    char* dst, int dst_dtype, const char* src, int src_dtype, int64_t n
) noexcept nogil:
    cdef bint is_e5m2 = dst_dtype == FLOAT8_E5M2
    cdef int64_t i
    if src_dtype == FLOAT32:
        for i in range(n):
            dst[i] = to_float8((<const float*>src)[i], is_e5m2)
    elif dst_dtype != FLOAT32:
        relay(dst, dst_dtype, 1, src, src_dtype, 1, n, FLOAT32)
    elif src_dtype == FLOAT8_E5M2:
        for i in range(n):
            (<float*>dst)[i] = from_float8(src[i], True)
    else:
        for i in range(n):
            (<float*>dst)[i] = from_float8(src[i], False)


cdef inline int as_signed(int dtype) noexcept nogil:
    if dtype == UINT16:
        return INT16
    return INT32 if dtype == UINT32 else INT64 if dtype == UINT64 else dtype


cdef void cast_unsigned(
    char* dst, int dst_dtype, const char* src, int src_dtype, int64_t n
) noexcept nogil:
    """Only widening and the floats of uint64 differ from a cast of the signed dtypes."""
    cdef int target = as_signed(dst_dtype), wider = arithmetic_dtype(src_dtype)
    cdef int64_t i
    if is_floating(src_dtype) and dst_dtype == UINT32:
        relay(dst, INT32, 1, src, src_dtype, 1, n, INT64)
    elif target == as_signed(src_dtype):
        memcpy(dst, src, n * itemsize(target))
    elif is_basic(src_dtype) or not is_floating(target) and itemsize(target) <= itemsize(src_dtype):
        cast(dst, target, src, as_signed(src_dtype), n)
    elif src_dtype == UINT16 and target == INT32:
        for i in range(n):
            (<int32_t*>dst)[i] = (<const uint16_t*>src)[i]
    elif src_dtype == UINT32 and target == INT64:
        for i in range(n):
            (<int64_t*>dst)[i] = (<const uint32_t*>src)[i]
    elif src_dtype == UINT32 and target == FLOAT64:
        for i in range(n):
            (<double*>dst)[i] = (<const uint32_t*>src)[i]
    elif src_dtype == UINT32 and is_floating(target):
        relay(dst, target, 1, src, src_dtype, 1, n, FLOAT64)
    elif src_dtype == UINT64 and target == FLOAT64:
        for i in range(n):
            (<double*>dst)[i] = (<const uint64_t*>src)[i]
    elif src_dtype == UINT64 and target == FLOAT32:
        for i in range(n):
            (<float*>dst)[i] = (<const uint64_t*>src)[i]
    else:
        relay(dst, target, 1, src, src_dtype, 1, n, <int>FLOAT32 if src_dtype == UINT64 else wider)


cdef void test_pairs(char* dst, const char* src, int part_dtype, int64_t n) noexcept nogil:
    """Complex numbers as bools. The bools of the two parts are read as one int16."""
    cdef int16_t pairs[TILE]
    cdef int64_t count
    while n:
        count = min(n, TILE)
        cast(pairs, BOOL, src, part_dtype, 2 * count)
        cast(dst, BOOL, pairs, INT16, count)
        dst, src, n = dst + count, src + 2 * count * itemsize(part_dtype), n - count


cdef void cast_other(
    char* dst, int dst_dtype, const char* src, int src_dtype, int64_t n
) noexcept nogil:
    """As `cast`, where a dtype is not basic."""
    if is_complex(dst_dtype):
        if is_complex(src_dtype):
            cast(dst, real_dtype(dst_dtype), src, real_dtype(src_dtype), 2 * n)
        elif src_dtype != <int>real_dtype(dst_dtype):
            relay(dst, dst_dtype, 1, src, src_dtype, 1, n, real_dtype(dst_dtype))
        elif src_dtype == FLOAT32:
            pair_with_zeros(<uint32_t*>dst, <const uint32_t*>src, n)
        else:
            pair_with_zeros(<uint64_t*>dst, <const uint64_t*>src, n)
    elif is_complex(src_dtype) and dst_dtype == BOOL:
        test_pairs(dst, src, real_dtype(src_dtype), n)
    elif is_complex(src_dtype):
        convert(dst, dst_dtype, 1, src, real_dtype(src_dtype), 2, n)
    elif is_eight_bit(src_dtype) or is_eight_bit(dst_dtype):
        cast_eight_bit(dst, dst_dtype, src, src_dtype, n)
    elif not (dst_dtype == UINT64 and is_floating(src_dtype)):
        cast_unsigned(dst, dst_dtype, src, src_dtype, n)
    else:
        for _ in range(n):
            store_scalar(dst, dst_dtype, load_scalar(src, src_dtype))
            dst, src = dst + itemsize(dst_dtype), src + itemsize(src_dtype)


cdef void cast(void* dst, int dst_dtype, const void* src, int src_dtype, int64_t n) noexcept nogil:
    """Convert a dense run to a different dtype."""
    if src_dtype == BOOL and itemsize(dst_dtype) == 8:
        cast_bools(<uint64_t*>dst, dst_dtype, <const uint8_t*>src, n)
    elif src_dtype == BOOL and itemsize(dst_dtype) == 4:
        cast_bools(<uint32_t*>dst, dst_dtype, <const uint8_t*>src, n)
    elif src_dtype == BOOL and itemsize(dst_dtype) == 2:
        cast_bools(<uint16_t*>dst, dst_dtype, <const uint8_t*>src, n)
    elif src_dtype == BOOL and itemsize(dst_dtype) == 1:
        cast_bools(<uint8_t*>dst, dst_dtype, <const uint8_t*>src, n)
    elif not (is_basic(dst_dtype) and is_basic(src_dtype)):
        cast_other(<char*>dst, dst_dtype, <const char*>src, src_dtype, n)
    elif src_dtype == FLOAT32 and is_half(dst_dtype):
        narrow(<uint16_t*>dst, dst_dtype, <const float*>src, n)
    elif dst_dtype == FLOAT32 and is_half(src_dtype):
        widen(<float*>dst, <const uint16_t*>src, src_dtype, n)
    elif is_half(src_dtype) or is_half(dst_dtype):
        relay(<char*>dst, dst_dtype, 1, <const char*>src, src_dtype, 1, n, FLOAT32)
    elif src_dtype == FLOAT32:
        cast_from(dst, dst_dtype, <const float*>src, n)
    elif src_dtype == FLOAT64:
        cast_from(dst, dst_dtype, <const double*>src, n)
    elif src_dtype == INT64:
        cast_from(dst, dst_dtype, <const int64_t*>src, n)
    elif src_dtype == INT32:
        cast_from(dst, dst_dtype, <const int32_t*>src, n)
    elif src_dtype == INT16:
        cast_from(dst, dst_dtype, <const int16_t*>src, n)
    elif src_dtype == INT8:
        cast_from(dst, dst_dtype, <const int8_t*>src, n)
    else:
        cast_from(dst, dst_dtype, <const uint8_t*>src, n)


cdef void relay(
    char* dst, int dst_dtype, int64_t dst_stride,
    const char* src, int src_dtype, int64_t src_stride, int64_t n, int tile_dtype,
) noexcept nogil:
    """Convert in two steps, by way of a dense tile."""
    cdef Element room[TILE + 4]
    cdef void* tile = <void*>((<size_t>room + 63) & ~<size_t>63)
    cdef int64_t count
    while n:
        count = min(n, TILE)
        convert(tile, tile_dtype, 1, src, src_dtype, src_stride, count)
        convert(dst, dst_dtype, dst_stride, tile, tile_dtype, 1, count)
        src += count * src_stride * itemsize(src_dtype)
        dst += count * dst_stride * itemsize(dst_dtype)
        n -= count


cdef void convert(
    void* dst, int dst_dtype, int64_t dst_stride,
    const void* src, int src_dtype, int64_t src_stride, int64_t n,
) noexcept nogil:
    cdef Element value
    if n <= 0:
        return
    if dst_dtype == src_dtype:
        if dst_stride == src_stride == 1 and (<size_t>dst ^ <size_t>src) & 31:
            copy_bytes(<char*>dst, <const char*>src, n * itemsize(dst_dtype))
        else:
            move(dst, dst_stride, src, src_stride, n, itemsize(dst_dtype))
    elif n == 1 or dst_stride == src_stride == 1:
        cast(dst, dst_dtype, src, src_dtype, n)
    elif src_stride == 0:
        cast(&value, dst_dtype, src, src_dtype, 1)
        move(dst, dst_stride, &value, 0, n, itemsize(dst_dtype))
    else:
        relay(
            <char*>dst, dst_dtype, dst_stride, <const char*>src, src_dtype, src_stride, n,
            dst_dtype if src_stride == 1 else src_dtype,
        )


cdef inline void transpose_square(
    word* dst, int64_t dst_stride, const word* src, int64_t src_stride
) noexcept nogil:
    if word is uint8_t:
        transpose_16(dst, dst_stride, src, src_stride)
    elif word is uint16_t:
        transpose_8(dst, dst_stride, src, src_stride)
    elif word is uint32_t:
        transpose_4(dst, dst_stride, src, src_stride)
    else:
        transpose_2(dst, dst_stride, src, src_stride)


cdef void transpose_words(
    word* dst, int64_t dst_stride, const word* src, int64_t src_stride,
    int64_t rows, int64_t columns,
) noexcept nogil:
    cdef int64_t side = 16 // sizeof(word), i, j, k, across, down
    if rows < side:
        for i in range(rows):
            move_words(dst + i * dst_stride, 1, src + i, src_stride, columns)
    elif columns < side:
        for j in range(columns):
            move_words(dst + j, dst_stride, src + j * src_stride, 1, rows)
    else:
        # The last square of each direction overlaps its neighbour instead of hanging over the edge.
        for across in range((columns + side - 1) // side):
            j = min(across * side, columns - side)
            for down in range((rows + side - 1) // side):
                i = min(down * side, rows - side)
                # The hardware prefetcher can't follow short pieces of many rows.
                for k in range(down & 3, side, 4):
                    prefetch(<char*>src + ((j + k + AHEAD) * src_stride + i) * sizeof(word))
                transpose_square(
                    dst + i * dst_stride + j, dst_stride, src + j * src_stride + i, src_stride
                )


cdef void transpose(
    void* dst, int64_t dst_stride, const void* src, int64_t src_stride,
    int64_t rows, int64_t columns, int size,
) noexcept nogil:
    cdef int64_t i
    if rows <= 0 or columns <= 0:
        return
    if size == 4:
        transpose_words(<uint32_t*>dst, dst_stride, <uint32_t*>src, src_stride, rows, columns)
    elif size == 8:
        transpose_words(<uint64_t*>dst, dst_stride, <uint64_t*>src, src_stride, rows, columns)
    elif size == 2:
        transpose_words(<uint16_t*>dst, dst_stride, <uint16_t*>src, src_stride, rows, columns)
    elif size == 1:
        transpose_words(<uint8_t*>dst, dst_stride, <uint8_t*>src, src_stride, rows, columns)
    else:
        for i in range(rows):
            move_elements(<Element*>dst + i * dst_stride, 1, <Element*>src + i, src_stride, columns)


cdef inline void move_piece(word* dst, const word* src, bint repeat, int width) noexcept nogil:
    cdef word value = src[0]
    cdef int i
    if repeat:
        for i in range(width):
            dst[i] = value
    else:
        memcpy(dst, src, width * sizeof(word))


cdef inline void move_pieces(
    word* dst, int64_t dst_stride, const word* src, int64_t src_stride,
    int64_t rows, int64_t columns, bint repeat, int width,
) noexcept nogil:
    """Cover each row with pieces of a constant width, the last overlapping, so none has a tail."""
    cdef int64_t j, last = columns - width
    for _ in range(rows):
        j = 0
        while j < last:
            move_piece(dst + j, src if repeat else src + j, repeat, width)
            j += width
        move_piece(dst + last, src if repeat else src + last, repeat, width)
        dst += dst_stride
        src += src_stride


cdef inline void move_rows(
    word* dst, int64_t dst_stride, const word* src, int64_t src_stride,
    int64_t rows, int64_t columns, bint repeat,
) noexcept nogil:
    """Fill dense rows of two or more elements, each from a dense row or with one element."""
    if columns >= 16:
        move_pieces(dst, dst_stride, src, src_stride, rows, columns, repeat, 16)
    elif columns >= 4:
        move_pieces(dst, dst_stride, src, src_stride, rows, columns, repeat, 4)
    else:
        move_pieces(dst, dst_stride, src, src_stride, rows, columns, repeat, 2)


cdef void move_box_words(
    word* dst, const int64_t* to, const word* src, const int64_t* step, const int64_t* extents
) noexcept nogil:
    # Copy by planes of dimension 0 and the source's dense dimension, or else the longer one.
    cdef int down = 1 if extents[1] >= extents[2] else 2, across = 3 - down, size = sizeof(word)
    if step[across] == 1 and extents[across] >= 4:
        down, across = across, down
    cdef int64_t rows = extents[down], columns = extents[0], i
    for _ in range(extents[across]):
        if to[0] == 1 and step[0] == 0 and columns > 1:
            move_rows(dst, to[down], src, step[down], rows, columns, True)
        elif to[0] == 1 and step[0] == 1 and 1 < columns < 256:
            move_rows(dst, to[down], src, step[down], rows, columns, False)
        elif to[0] == 1 and step[0] == 1 and columns > 1:
            for i in range(rows):
                copy_bytes(
                    <char*>(dst + i * to[down]), <char*>(src + i * step[down]),
                    columns * sizeof(word),
                )
        elif to[0] == 1 and step[down] == 1:
            transpose_words(dst, to[down], src, step[0], rows, columns)
        elif columns < 16 and columns < rows:
            for i in range(columns):
                move_words(dst + i * to[0], to[down], src + i * step[0], step[down], rows)
        else:
            for i in range(rows):
                move(dst + i * to[down], to[0], src + i * step[down], step[0], columns, size)
        dst += to[across]
        src += step[across]


cdef void move_box(
    void* dst, const int64_t* dst_strides, const void* src, const int64_t* src_strides,
    const int64_t* extents, int size,
) noexcept nogil:
    cdef int64_t i, j
    if size == 4:
        move_box_words(<uint32_t*>dst, dst_strides, <uint32_t*>src, src_strides, extents)
    elif size == 8:
        move_box_words(<uint64_t*>dst, dst_strides, <uint64_t*>src, src_strides, extents)
    elif size == 2:
        move_box_words(<uint16_t*>dst, dst_strides, <uint16_t*>src, src_strides, extents)
    elif size == 1:
        move_box_words(<uint8_t*>dst, dst_strides, <uint8_t*>src, src_strides, extents)
    else:
        for j in range(extents[2]):
            for i in range(extents[1]):
                move_elements(
                    <Element*>dst + j * dst_strides[2] + i * dst_strides[1], dst_strides[0],
                    <Element*>src + j * src_strides[2] + i * src_strides[1], src_strides[0],
                    extents[0],
                )


cdef void stream(char* dst, const char* src, int64_t nbytes) noexcept nogil:
    cdef int64_t done = min(<int64_t>(-<size_t>dst & 63), nbytes)
    if done:
        memcpy(dst, src, done)
    while done + 64 <= nbytes:
        stream_line(dst + done, src + done)
        done += 64
    if done < nbytes:
        memcpy(dst + done, src + done, nbytes - done)


cdef void finish_streams() noexcept nogil:
    _mm_sfence()
