# Random numbers.
#
# Note [Random streams]
# Random bits are a pure function of a seed, the number of draws made before, and a position in the
# result: Threefry-4x32 with 13 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2,
# 3", 2011). It is all 32-bit adds, rotations and xors, so it vectorises on any processor. Nothing
# here uses a fused multiply-add or libm's logarithm, so a seed gives the same bits on every
# instruction set and for any number of threads.

from libc.stdint cimport int64_t, uint64_t


cdef struct Stream:
    uint64_t seed
    uint64_t draws


# Each comment gives the dtypes that the distribution can fill, and the value it draws.
cdef enum Distribution:
    UNIFORM  # float32, float64: shift + scale * u, at most `ceiling`
    NORMAL  # float32, float64: shift + scale * z
    EXPONENTIAL  # float32, float64: scale * e, never 0
    BERNOULLI  # bool, float32, float64: `scale` with `probability`, else 0
    INTEGERS  # int64: `low` and the `span - 1` integers after it; a span of 0 stands for 2**64
    PERMUTATION  # int64


cdef struct Draw:
    Stream stream
    Distribution distribution
    int dtype
    char* out  # dense
    int64_t count
    double shift
    double scale
    double ceiling
    double probability
    int64_t low
    uint64_t span

cdef enum:
    DRAW_CHUNK = 8192  # a longer draw uses the pool, so it must be made without the GIL

cdef void fill(Draw* draw) noexcept nogil
