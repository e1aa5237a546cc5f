"""Random bits, and the distributions made from them. See Note [Random streams]."""

from libc.math cimport M_LN2, M_PI_2, ldexp, sqrt, sqrtf
from libc.stdint cimport int32_t, uint32_t, uint8_t
from libc.string cimport memcpy

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport DType, itemsize
from c10.guts.half cimport bits_float, float_bits
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.elementary cimport bits_double, double_bits

cdef extern from * nogil:
    """
    #define c10_high_product(a, b) ((uint64_t)((unsigned __int128)(a) * (b) >> 64))
    """
    uint64_t high_product "c10_high_product" (uint64_t a, uint64_t b)

cdef enum:
    COUNTERS = 16  # counters in a block
    BLOCK = 4 * COUNTERS  # 32-bit words in a block
    TILE = 256  # values made at a time: a whole number of blocks, and a divisor of DRAW_CHUNK
    NARROW_SPAN = 1 << 26  # beyond this, 32-bit words would be rejected too often

cdef struct Words:
    uint32_t a, b, c, d

ctypedef fused mask:
    uint8_t
    float
    double


cdef inline Words mix(Words x, int first, int second) noexcept nogil:
    """One round, ending with the exchange of b and d."""
    x.a += x.b
    x.c += x.d
    x.b, x.d = (
        (x.d << second | x.d >> (32 - second)) ^ x.c,
        (x.b << first | x.b >> (32 - first)) ^ x.a,
    )
    return x


cdef inline Words add_key(Words x, uint32_t a, uint32_t b, uint32_t c, uint32_t d) noexcept nogil:
    x.a += a
    x.b += b
    x.c += c
    x.d += d
    return x


cdef void generate(
    Stream stream, uint64_t first, int blocks, uint32_t attempt, uint32_t* words
) noexcept nogil:
    """The blocks from number `first` on. A block is four rows of COUNTERS words."""
    cdef uint32_t k0 = <uint32_t>stream.seed, k1 = stream.seed >> 32
    cdef uint32_t parity = 0x1BD11BDAU ^ k0 ^ k1 ^ attempt
    cdef uint64_t counter
    cdef int block, i
    cdef Words x
    for block in range(blocks):
        counter = (first + block) * COUNTERS
        for i in range(COUNTERS):
            x.a, x.b = <uint32_t>counter + i, counter >> 32
            x.c, x.d = <uint32_t>stream.draws, stream.draws >> 32
            x = add_key(x, k0, k1, attempt, 0)
            x = mix(mix(mix(mix(x, 10, 26), 11, 21), 13, 27), 23, 5)
            x = add_key(x, k1, attempt, 0, parity + 1)
            x = mix(mix(mix(mix(x, 6, 20), 17, 11), 25, 10), 18, 20)
            x = add_key(x, attempt, 0, parity, k0 + 2)
            x = mix(mix(mix(mix(x, 10, 26), 11, 21), 13, 27), 23, 5)
            x = add_key(x, 0, parity, k0, k1 + 3)
            x = mix(x, 6, 20)
            words[i] = x.a
            words[i + COUNTERS] = x.d
            words[i + 2 * COUNTERS] = x.c
            words[i + 3 * COUNTERS] = x.b
        words += BLOCK


cdef inline void generate_for(
    Stream stream, int64_t start, int count, int width, uint32_t* words
) noexcept nogil:
    """`width` words for each of the values from `start`, which begins a tile."""
    generate(stream, start // BLOCK * width, (count * width + BLOCK - 1) // BLOCK, 0, words)


cdef inline real unit(const uint32_t* words, int i, real zero) noexcept nogil:
    """A uniform number in [0, 1). `zero` only selects the type."""
    if real is float:
        return <float><int32_t>(words[i] >> 8) * <float>(1.0 / 16777216)
    else:
        return bits_double((<const uint64_t*>words)[i] >> 12 | 0x3ff0000000000000ULL) - 1


cdef inline real exponential(const uint32_t* words, int i, real zero) noexcept nogil:
    """-log(u) for u in (0, 1), so it is finite and positive."""
    cdef real exponent, mantissa
    cdef uint32_t bits
    cdef uint64_t wide_bits
    # u = mantissa * 2**exponent, with the mantissa within a factor of sqrt(2) of 1.
    if real is float:
        # 31 bits, for a long tail. The largest of them would round up to 1.
        bits = min(float_bits(<float><int32_t>(words[i] >> 1 | 1U)), 0x4effffffU) + 0x004afb0dU
        exponent = <int32_t>(bits >> 23) - (127 + 31)
        mantissa = bits_float((bits & 0x007fffffU) + 0x3f3504f3U)
    else:
        wide_bits = double_bits(unit(words, i, zero) + 1.0 / 9007199254740992.0)
        wide_bits += 0x00095f619980c433ULL
        exponent = bits_double(wide_bits >> 52 | 0x4330000000000000ULL) - 4503599627370496.0 - 1023
        mantissa = bits_double((wide_bits & 0x000fffffffffffffULL) + 0x3fe6a09e667f3bcdULL)
    # log(m) = 2 atanh((m - 1) / (m + 1)), by its series.
    cdef real s = (mantissa - <real>1) / (mantissa + <real>1), series = 0
    cdef int term
    for term in range(9 if real is float else 19, 0, -2):
        series = series * (s * s) + <real>(2.0 / term)
    return -(exponent * <real>M_LN2 + s * series)


cdef inline real alternating_series(real square, int last) noexcept nogil:
    """cos x if `last` is even and sin(x) / x if it is odd, up to the power `last` of x."""
    cdef real total = 1
    cdef int power
    for power in range(last, 1, -2):
        total = <real>1 - total * (square * <real>(1.0 / (power * (power - 1))))
    return total


cdef void uniform_tile(Draw* draw, const uint32_t* words, int count, real* out) noexcept nogil:
    cdef real shift = <real>draw.shift, scale = <real>draw.scale, ceiling = <real>draw.ceiling
    cdef int i
    for i in range(count):
        out[i] = min(shift + scale * unit(words, i, scale), ceiling)


cdef void exponential_tile(Draw* draw, const uint32_t* words, int count, real* out) noexcept nogil:
    cdef real scale = <real>draw.scale
    cdef int i
    for i in range(count):
        out[i] = scale * exponential(words, i, scale)


cdef void normal_tile(Draw* draw, const uint32_t* words, int count, real* out) noexcept nogil:
    """Box-Muller. The angle is drawn within a quarter turn, and two more bits pick the quarter."""
    cdef real shift = <real>draw.shift, scale = <real>draw.scale
    cdef real radius, angle, cosine, sine
    cdef int width = sizeof(real) // 4, i, _
    cdef uint64_t quarter
    cdef uint32_t narrow_quarter
    cdef bint turned, opposite
    for _ in range(count // (2 * COUNTERS)):
        for i in range(COUNTERS):
            radius = <real>2 * exponential(words, i, scale)
            if real is float:
                radius = scale * sqrtf(radius)
                narrow_quarter = words[i + COUNTERS]
                turned, opposite = narrow_quarter & 1 != 0, narrow_quarter & 2 != 0
            else:
                radius = scale * sqrt(radius)
                quarter = (<const uint64_t*>words)[i + COUNTERS]
                turned, opposite = quarter & 1 != 0, quarter & 2 != 0
            radius = -radius if opposite else radius
            angle = (unit(words, i + COUNTERS, scale) - <real>0.5) * <real>M_PI_2
            cosine = alternating_series(angle * angle, 8 if real is float else 16)
            sine = angle * alternating_series(angle * angle, 9 if real is float else 15)
            out[i] = shift + radius * (sine if turned else cosine)
            out[i + COUNTERS] = shift + radius * (cosine if turned else sine)
        words += 2 * COUNTERS * width
        out += 2 * COUNTERS


cdef void bernoulli_tile(Draw* draw, const uint32_t* words, int count, mask* out) noexcept nogil:
    cdef uint64_t favourable = <uint64_t>(ldexp(draw.probability, 32) + 0.5)
    cdef uint32_t last = <uint32_t>(favourable - 1)
    cdef mask value = <mask>draw.scale if favourable else 0
    cdef int i
    for i in range(count):
        out[i] = value if words[i] <= last else 0


# An integer below `span` is the high half of word * span. It is unbiased if the words whose low
# half is below 2**bits % span are rejected (Lemire, "Fast random integer generation in an
# interval", 2019).

cdef uint64_t redraw(Stream stream, int64_t position, uint64_t span) noexcept nogil:
    """An integer below `span` to replace a rejected one, from bits kept for that position."""
    cdef uint64_t words[2 * COUNTERS]
    cdef uint64_t word, rejected = -span % span
    cdef uint32_t attempt = 0
    while True:
        attempt += 1
        generate(stream, position, 1, attempt, <uint32_t*>words)
        for word in words:
            if word * span >= rejected:
                return high_product(word, span)


cdef void narrow_integers(
    Stream stream, int64_t start, int count, uint32_t span, uint32_t growth, uint64_t* out
) noexcept nogil:
    """Integers of which the i-th is below span + i * growth."""
    cdef uint32_t words[TILE]
    cdef uint32_t bound, doubtful = False
    cdef int i
    generate_for(stream, start, count, 1, words)
    for i in range(count):
        bound = span + i * growth
        out[i] = <uint64_t>words[i] * bound >> 32
        doubtful |= words[i] * bound < bound
    for i in range(count if doubtful else 0):
        bound = span + i * growth
        if words[i] * bound < bound and words[i] * bound < -bound % bound:
            out[i] = redraw(stream, start + i, bound)


cdef void integers(
    Stream stream, int64_t start, int count, uint64_t span, bint growing, uint64_t* out
) noexcept nogil:
    """Integers below `span`, or if `growing`, below span, span + 1, and so on."""
    if 0 < span <= NARROW_SPAN:
        narrow_integers(stream, start, count, <uint32_t>span, growing, out)
        return
    cdef uint64_t words[TILE]
    cdef int i
    # A separate `attempt` key, as a growing span has already used these counters for 32-bit words.
    generate(stream, start // BLOCK * 2, (2 * count + BLOCK - 1) // BLOCK, ~0U, <uint32_t*>words)
    if span == 0:
        memcpy(out, words, 8 * count)
        return
    for i in range(count):
        out[i] = high_product(words[i], span)
        if span & (span - 1) and words[i] * span < span and words[i] * span < -span % span:
            out[i] = redraw(stream, start + i, span)
        span += growing


cdef void shuffle(Stream stream, int64_t count, int64_t* out) noexcept nogil:
    """Fisher-Yates, inside out."""
    cdef uint64_t partners[TILE]
    cdef int64_t start = 0
    cdef int i, length
    while start < count:
        length = <int>min(count - start, TILE)
        integers(stream, start, length, start + 1, True, partners)
        for i in range(length):
            out[start + i] = out[partners[i]]
            out[partners[i]] = start + i
        start += TILE


cdef inline void real_tile(Draw* draw, int64_t start, int count, real* out) noexcept nogil:
    cdef uint64_t storage[TILE]
    cdef uint32_t* words = <uint32_t*>storage
    if draw.distribution == BERNOULLI:
        generate_for(draw.stream, start, count, 1, words)
        bernoulli_tile(draw, words, count, out)
        return
    generate_for(draw.stream, start, count, sizeof(real) // 4, words)
    if draw.distribution == UNIFORM:
        uniform_tile(draw, words, count, out)
    elif draw.distribution == NORMAL:
        normal_tile(draw, words, count, out)
    else:
        exponential_tile(draw, words, count, out)


cdef void tile(Draw* draw, int64_t start, int count, char* out) noexcept nogil:
    """Fill `count` values from position `start`. `count` is a multiple of 2 * COUNTERS."""
    cdef uint32_t words[TILE]
    cdef uint64_t low = draw.low
    cdef int i
    if draw.dtype == DType.FLOAT32:
        real_tile(draw, start, count, <float*>out)
    elif draw.dtype == DType.FLOAT64:
        real_tile(draw, start, count, <double*>out)
    elif draw.dtype == DType.BOOL:
        generate_for(draw.stream, start, count, 1, words)
        bernoulli_tile(draw, words, count, <uint8_t*>out)
    else:
        integers(draw.stream, start, count, draw.span, False, <uint64_t*>out)
        for i in range(count if low else 0):
            (<uint64_t*>out)[i] += low


cdef void fill_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Draw* draw = <Draw*>context
    cdef int64_t start = chunk * DRAW_CHUNK, end = min(start + DRAW_CHUNK, draw.count)
    cdef int size = itemsize(draw.dtype)
    cdef uint64_t last[TILE]
    while end - start >= TILE:
        tile(draw, start, TILE, draw.out + start * size)
        start += TILE
    if start < end:
        tile(draw, start, <int>(end - start + 2 * COUNTERS - 1) & -2 * COUNTERS, <char*>last)
        memcpy(draw.out + start * size, last, (end - start) * size)


cdef void fill(Draw* draw) noexcept nogil:
    if draw.distribution == PERMUTATION:
        shuffle(draw.stream, draw.count, <int64_t*>draw.out)
    elif draw.count <= DRAW_CHUNK:
        fill_chunk(draw, 0)
    else:
        parallel_for(fill_chunk, draw, (draw.count + DRAW_CHUNK - 1) // DRAW_CHUNK)
