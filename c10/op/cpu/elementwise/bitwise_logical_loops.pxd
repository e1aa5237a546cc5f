# The inner loops of c10/op/elementwise/bitwise_logical.py. See Note [Tables of loops].

from libc.stdint cimport int64_t, uint64_t, uint8_t

from c10.op.cpu.loops.arithmetic cimport integer, number
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost, wide_integer

# Integers

cdef inline integer bitwise_and(integer a, integer b) noexcept nogil:
    return a & b


cdef inline integer bitwise_or(integer a, integer b) noexcept nogil:
    return a | b


cdef inline integer bitwise_xor(integer a, integer b) noexcept nogil:
    return a ^ b


cdef inline integer bitwise_not(integer x) noexcept nogil:
    return ~x


cdef inline wide_integer left_shift(wide_integer x, wide_integer count) noexcept nogil:
    cdef wide_integer last = 8 * sizeof(x) - 1
    cdef wide_integer shifted = <wide_integer>(<uint64_t>x << (count & last))
    return 0 if count & ~last else shifted


cdef inline wide_integer right_shift(wide_integer x, wide_integer count) noexcept nogil:
    cdef wide_integer last = 8 * sizeof(x) - 1
    return x >> (last if count & ~last else count)


cdef inline wide_integer gcd(wide_integer a, wide_integer b) noexcept nogil:
    cdef uint64_t x = max(<int64_t>a, -<int64_t>a), y = max(<int64_t>b, -<int64_t>b)
    x, y = max(x, y), min(x, y)  # which saves a division
    while y:
        x, y = y, x % y
    return <wide_integer>x


cdef inline wide_integer lcm(wide_integer a, wide_integer b) noexcept nogil:
    cdef wide_integer divisor = gcd(a, b)
    # Where the product wraps, its sign says nothing.
    return (-a if a < 0 else a) // divisor * (-b if b < 0 else b) if divisor else 0


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number in integer:
        row("bitwise_and", 2, bitwise_and[number])
        row("bitwise_or", 2, bitwise_or[number])
        row("bitwise_xor", 2, bitwise_xor[number])
        row("bitwise_not", 1, bitwise_not[number])
    if number in wide_integer:
        set_cost(100)
        row("bitwise_left_shift", 2, left_shift[number])
        row("bitwise_right_shift", 2, right_shift[number])
        set_cost(5000)
        row("gcd", 2, gcd[number])
        row("lcm", 2, lcm[number])


# Bools, where any byte but 0 is true

cdef inline uint8_t logical_and(uint8_t a, uint8_t b) noexcept nogil:
    return (a != 0) & (b != 0)


cdef inline uint8_t logical_or(uint8_t a, uint8_t b) noexcept nogil:
    return (a | b) != 0


cdef inline uint8_t logical_xor(uint8_t a, uint8_t b) noexcept nogil:
    return (a != 0) ^ (b != 0)


cdef inline uint8_t logical_not(uint8_t x) noexcept nogil:
    return x == 0


cdef inline void bool_table(uint8_t** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    row("bitwise_and", 2, logical_and)
    row("bitwise_or", 2, logical_or)
    row("bitwise_xor", 2, logical_xor)
    row("bitwise_not", 1, logical_not)
