# Random numbers as PyTorch's CPU generator gives them. See Note [PyTorch's streams].

from libc.stdint cimport int64_t

from c10.op.cpu.loops.random cimport Draw
from c10.op.twister cimport Twister


# What `fill_given` draws for each pair of parameters. `draw_given` describes them.
cdef enum Law:
    PAIRED_NORMAL
    LOG_GAMMA
    POISSON
    BINOMIAL
    NARROW_BINOMIAL
    UNIFORM_IF
    REMAINDER

# A uniform value above `draw.ceiling` becomes `draw.shift`. The draw's `stream` is not used.
# `is_short` says that the values are for a 16-bit dtype.
cdef void fill_in_order(Twister* twister, Draw* draw, bint is_short) noexcept nogil

cdef void fill_given(
    Twister* twister, Law law, const double* first, const double* second, int64_t count, double* out
) noexcept nogil
