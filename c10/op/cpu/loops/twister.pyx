"""The Mersenne Twister, and distributions made from its words in PyTorch's order."""

from libc cimport math
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.elementwise.trigonometric_loops cimport cos, sin
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.elementary cimport bits_double, normal_log
from c10.op.cpu.loops.random cimport Distribution
from c10.op.cpu.loops.scalar_math cimport square_root
from c10.op.twister cimport TWISTER_WORDS

cdef enum:
    LAG = 397  # a new word depends on the one this far ahead
    TILE = 256  # values made at a time
    GROUP = 16  # PyTorch makes normal numbers in groups of this many, if there are that many
    NARROW_SPAN = 1 << 28  # from here on, an integer takes two words
    NARROW_SHUFFLE = 214748364  # the same for the length of a permutation: 2**32 // 20


cdef inline uint32_t twisted(uint32_t word, uint32_t following, uint32_t far) noexcept nogil:
    cdef uint32_t joined = word & 0x80000000U | following & 0x7fffffffU
    return far ^ joined >> 1 ^ -(following & 1) & 0x9908b0dfU


cdef void renew(Twister* twister) noexcept nogil:
    cdef uint32_t* w = twister.words
    cdef int64_t i
    for i in range(TWISTER_WORDS - LAG):
        w[i] = twisted(w[i], w[i + 1], w[i + LAG])
    for i in range(TWISTER_WORDS - LAG, TWISTER_WORDS - 1):
        w[i] = twisted(w[i], w[i + 1], w[i + LAG - TWISTER_WORDS])
    w[TWISTER_WORDS - 1] = twisted(w[TWISTER_WORDS - 1], w[0], w[LAG - 1])
    twister.next, twister.unused = 0, TWISTER_WORDS


cdef inline uint32_t tempered(uint32_t word) noexcept nogil:
    word ^= word >> 11
    word ^= word << 7 & 0x9d2c5680U
    word ^= word << 15 & 0xefc60000U
    return word ^ word >> 18


cdef void take(Twister* twister, int64_t count, uint32_t* out) noexcept nogil:
    cdef const uint32_t* words
    cdef int64_t length, i
    while count:
        if not twister.unused:
            renew(twister)
        words, length = twister.words + twister.next, min(count, twister.unused)
        for i in range(length):
            out[i] = tempered(words[i])
        twister.next += length
        twister.unused -= length
        out += length
        count -= length


cdef inline uint32_t next_word(Twister* twister) noexcept nogil:
    if not twister.unused:
        renew(twister)
    twister.next += 1
    twister.unused -= 1
    return tempered(twister.words[twister.next - 1])


cdef inline uint64_t next_wide_word(Twister* twister) noexcept nogil:
    cdef uint64_t high
    if twister.unused < 2:
        high = next_word(twister)
        return high << 32 | next_word(twister)
    cdef const uint32_t* words = twister.words + twister.next
    twister.next += 2
    twister.unused -= 2
    return <uint64_t>tempered(words[0]) << 32 | tempered(words[1])


cdef inline double as_fraction(uint64_t word) noexcept nogil:
    """The low 53 bits over 2**53. Only AVX-512 converts 64-bit integers in a vector."""
    cdef double low = bits_double(word & 0xfffffffffffffULL | 0x3fe0000000000000ULL)
    return low - bits_double((word >> 52 & 1) - 1 & 0x3fe0000000000000ULL)


cdef inline double next_fraction(Twister* twister) noexcept nogil:
    return as_fraction(next_wide_word(twister))


cdef void fractions(Twister* twister, int64_t count, real* out) noexcept nogil:
    """Up to TILE numbers in [0, 1): the low 24 bits of a word, or the low 53 of two."""
    cdef uint64_t pairs[TILE]
    cdef int64_t i
    take(twister, count * (sizeof(real) // 4), <uint32_t*>pairs)
    for i in range(count):
        if real is float:
            out[i] = <float><int32_t>((<uint32_t*>pairs)[i] & 0xffffffU) * <float>(1.0 / 16777216)
        else:
            out[i] = as_fraction(pairs[i] << 32 | pairs[i] >> 32)


cdef inline real log_of_rest(real fraction) noexcept nogil:
    """log(1 - fraction). The difference is exact, and not zero."""
    return normal_log(<real>1 - fraction, <real>0, <real>0)


cdef inline void to_normal_pair(real* length, real* turn) noexcept nogil:
    """Box-Muller: two fractions become the cosine's number and the sine's."""
    cdef real radius = square_root(<real>-2 * log_of_rest(length[0]))
    cdef real angle = <real>(2 * math.M_PI) * turn[0]
    length[0], turn[0] = radius * cos(angle, True), radius * sin(angle, True)


cdef double next_normal(Twister* twister) noexcept nogil:
    cdef double first
    twister.has_normal = not twister.has_normal
    if not twister.has_normal:
        return twister.normal
    twister.normal = next_fraction(twister)
    first = next_fraction(twister)
    to_normal_pair(&first, &twister.normal)
    return first


cdef void normal_groups(Twister* twister, Draw* draw, int64_t count, real* out) noexcept nogil:
    """Whole groups, up to TILE numbers. Each pairs its first half with its second."""
    cdef real lengths[TILE]
    cdef real turns[TILE]
    cdef real shift = <real>draw.shift, scale = <real>draw.scale
    cdef int64_t group, i
    fractions(twister, count, out)
    for group in range(count // GROUP):
        for i in range(8):
            lengths[8 * group + i] = out[GROUP * group + i]
            turns[8 * group + i] = out[GROUP * group + 8 + i]
    for i in range(count // 2):
        to_normal_pair(&lengths[i], &turns[i])
    for group in range(count // GROUP):
        for i in range(8):
            out[GROUP * group + i] = multiply_add(lengths[8 * group + i], scale, shift)
            out[GROUP * group + 8 + i] = multiply_add(turns[8 * group + i], scale, shift)


cdef void real_tile(
    Twister* twister, Draw* draw, bint is_short, int64_t count, real* out
) noexcept nogil:
    cdef double wide[TILE]
    cdef real shift = <real>draw.shift, scale = <real>draw.scale, ceiling = <real>draw.ceiling
    cdef real value
    cdef double parameter = draw.probability
    cdef int64_t i
    if draw.distribution == Distribution.UNIFORM:
        fractions(twister, count, out)
        for i in range(count):
            value = multiply_add(out[i], scale, shift)
            out[i] = shift if value > ceiling else value
    elif draw.distribution == Distribution.BERNOULLI:
        fractions(twister, count, &wide[0])
        for i in range(count):
            out[i] = scale if wide[i] < parameter else 0
    elif draw.distribution == Distribution.EXPONENTIAL:
        parameter = -draw.scale
        fractions(twister, count, &wide[0])
        for i in range(count):
            out[i] = <real>(parameter * log_of_rest(wide[i]))
    elif draw.count < GROUP:
        for i in range(count):
            out[i] = <real>(next_normal(twister) * draw.scale + draw.shift)
    else:
        normal_groups(twister, draw, count & -GROUP, out)
        if count % GROUP:  # PyTorch wastes a fraction on each odd one, and draws a last group.
            fractions(twister, 0 if is_short else count % GROUP, out + (count & -GROUP))
            normal_groups(twister, draw, GROUP, out + count - GROUP)


cdef void remainders(
    Twister* twister, int64_t count, int32_t span, int32_t step, int64_t low, int64_t* out
) noexcept nogil:
    """For up to TILE words, `low` plus the remainder by span - i * step, which is below 2**30."""
    cdef uint32_t words[TILE]
    cdef int32_t divisor, half, rest, i
    take(twister, count, words)
    for i in range(<int32_t>count):
        # In signed halves and floating point, since no vector divides integers.
        divisor, half = span - i * step, words[i] >> 1
        rest = 2 * (half - <int32_t>(<double>half / divisor) * divisor) + (words[i] & 1)
        out[i] = low + (rest - divisor if rest >= divisor else rest)


cdef void shuffle(Twister* twister, int64_t count, int64_t* out) noexcept nogil:
    """Fisher-Yates: forwards, or inside out for a length that needs two words a step."""
    cdef int64_t steps[TILE]
    cdef int64_t i, j, length, start = 0
    for i in range(count):
        out[i] = i
    for i in range(count if count >= NARROW_SHUFFLE else 0):
        j = next_wide_word(twister) % <uint64_t>(i + 1)
        out[i], out[j] = out[j], i
    while start < count - 1 and count < NARROW_SHUFFLE:
        length = min(count - 1 - start, TILE)
        remainders(twister, length, count - start, 1, start, steps)
        for i in range(length):
            j = steps[i] + i
            out[start + i], out[j] = out[j], out[start + i]
        start += length


cdef void fill_in_order(Twister* twister, Draw* draw, bint is_short) noexcept nogil:
    cdef double wide[TILE]
    cdef int64_t* integers = <int64_t*>draw.out
    cdef int64_t start = 0, count, i
    cdef uint64_t word
    if draw.distribution == Distribution.PERMUTATION:
        shuffle(twister, draw.count, integers)
        return
    while start < draw.count:
        count = min(draw.count - start, TILE)
        if draw.dtype == DType.FLOAT32:
            real_tile(twister, draw, is_short, count, <float*>draw.out + start)
        elif draw.dtype == DType.FLOAT64:
            real_tile(twister, draw, is_short, count, <double*>draw.out + start)
        elif draw.dtype == DType.BOOL:
            real_tile(twister, draw, is_short, count, &wide[0])
            for i in range(count):
                (<uint8_t*>draw.out)[start + i] = wide[i] != 0
        elif 0 < draw.span < NARROW_SPAN:
            remainders(twister, count, draw.span, 0, draw.low, integers + start)
        else:
            take(twister, 2 * count, <uint32_t*>(integers + start))
            for i in range(start, start + count):
                word = <uint64_t>integers[i] << 32 | <uint64_t>integers[i] >> 32
                integers[i] = word % draw.span + draw.low if draw.span else word
        start += count


cdef double log_gamma(Twister* twister, double shape) noexcept nogil:
    """Marsaglia and Tsang, "A simple method for generating gamma variables", 2000."""
    cdef double log_shrink = 0, x, v, u
    if not 0 < shape < math.INFINITY:
        return -math.INFINITY if shape == 0 else math.NAN
    if shape < 1:
        log_shrink = log_of_rest(next_fraction(twister)) / shape
        shape += 1
    cdef double d = shape - <float>(1.0 / 3), c = 1 / math.sqrt(9 * d)
    while True:
        x = next_normal(twister)
        v = 1 + c * x
        if v > 0:
            v, u, x = v * v * v, 1 - next_fraction(twister), x * x
            if u < 1 - 0.0331 * x * x or math.log(u) < x / 2 + d * (1 - v + math.log(v)):
                return math.log(d * v) + log_shrink


cdef double poisson(Twister* twister, double rate) noexcept nogil:
    """By multiplying fractions; or from a rate of 10, by Hörmann's transformed rejection (1993)."""
    cdef double count = 0, product, least, u, v, margin
    if not 0 < rate < math.INFINITY:
        return 0 if rate == 0 else math.NAN
    if rate < 10:
        product, least = next_fraction(twister), math.exp(-rate)
        while product > least:
            product *= next_fraction(twister)
            count += 1
        return count
    cdef double b = 0.931 + 2.53 * math.sqrt(rate), a = 0.02483 * b - 0.059
    while True:
        u = next_fraction(twister) - 0.5
        v, margin = next_fraction(twister), 0.5 - math.fabs(u)
        count = math.floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count >= 0 and (margin >= 0.013 or v <= margin):
            v *= (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
            if math.log(v) <= count * math.log(rate) - rate - math.lgamma(count + 1):
                return count


cdef inline double rounded(double x, bint narrow) noexcept nogil:
    return <double><float>x if narrow else x


cdef double stirling_error(double k) noexcept nogil:
    """log(k!), less Stirling's formula for it."""
    k += 1
    if k < 11:
        return math.lgamma(k) - (k - 0.5) * math.log(k) + k - math.log(2 * math.M_PI) / 2
    return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (k * k)) / (k * k)) / k


cdef double binomial(Twister* twister, double n, double p, bint narrow) noexcept nogil:
    """By adding geometric waits; or from a mean of 10, by Hörmann's BTRS (1993).

    If `narrow`, it rounds to float32 where PyTorch does, which can move a count by one.
    """
    cdef double k = -1, tried = 0, mean = rounded(n * p, narrow), log_miss, u, v, margin, bound
    if n <= 0 or p <= 0:
        return 0
    if p >= 1 or not n + p < math.INFINITY:
        return n if p >= 1 else math.NAN
    if p > 0.5:
        return n - binomial(twister, n, 1 - p, narrow)
    if mean < 10:
        log_miss = rounded(math.log1p(-p), narrow)
        while tried <= n:
            tried += math.ceil(math.log(next_fraction(twister)) / log_miss)
            k += 1
        return k
    cdef double q = rounded(1 - p, narrow), odds = p / q, mode = math.floor((n + 1) * p)
    cdef double deviation = rounded(math.sqrt(rounded(mean * q, narrow)), narrow)
    cdef double b = 1.15 + 2.53 * deviation, a = 0.0248 * b + 0.01 * p - 0.0873, lower
    cdef int step
    while True:
        u = next_fraction(twister) - 0.5
        v, margin = next_fraction(twister), 0.5 - math.fabs(u)
        k = math.floor((2 * a / margin + b) * u + mean + 0.5)
        if not 0 <= k <= n:
            continue
        if margin >= 0.07 and v <= 0.92 - 4.2 / b:
            return k
        v *= (2.83 + 5.1 / b) * deviation / (a / (margin * margin) + b)
        if math.fabs(k - mode) <= 24:  # P(k) / P(mode) is a short product.
            bound, lower = 1, min(k, mode)
            for step in range(1, <int>math.fabs(k - mode) + 1):
                bound *= odds * (n + 1 - lower - step) / (lower + step)
            if v <= bound if k > mode else v * bound <= 1:
                return k
            continue
        # log(P(k) / P(mode)), in terms that stay small however many the trials are.
        bound = (k - mode) * math.log(odds * (n - mode + 1) / (mode + 1))
        bound -= (n - k + 0.5) * math.log1p((mode - k) / (n - mode + 1))
        bound -= (k + 0.5) * math.log1p((k - mode) / (mode + 1))
        bound += stirling_error(mode) + stirling_error(n - mode)
        bound -= stirling_error(k) + stirling_error(n - k)
        if math.log(v) <= bound:
            return k


cdef void fractions_if(
    Twister* twister, const double* wanted, int64_t count, double* out
) noexcept nogil:
    """A fraction for each of up to TILE places that wants one. The others hold any fraction."""
    cdef double drawn[TILE + 1]
    cdef int64_t i, taken = 0
    for i in range(count):
        taken += wanted[i] != 0
    fractions(twister, taken, &drawn[0])
    drawn[taken], taken = 0, 0
    for i in range(count):
        out[i] = drawn[taken]
        taken += wanted[i] != 0


cdef void fill_given(
    Twister* twister, Law law, const double* first, const double* second, int64_t count, double* out
) noexcept nogil:
    cdef int64_t i
    if law == UNIFORM_IF:
        for i in range((count + TILE - 1) // TILE):
            fractions_if(twister, first + i * TILE, min(count - i * TILE, TILE), out + i * TILE)
        return
    for i in range(count):
        if law == PAIRED_NORMAL:
            out[i] = next_normal(twister) * second[i] + first[i]
        elif law == LOG_GAMMA:
            out[i] = log_gamma(twister, first[i])
        elif law == POISSON:
            out[i] = poisson(twister, first[i])
        elif law == REMAINDER:
            out[i] = math.fmod(next_word(twister), first[i])
        else:
            out[i] = binomial(twister, first[i], second[i], law == NARROW_BINOMIAL)
