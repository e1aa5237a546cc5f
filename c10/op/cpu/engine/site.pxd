# What a plan offers a kernel registered with `takes_site`: prepared weights, and an epilogue.
#
# Note [Epilogues]
# An epilogue is the pointwise work that follows an op in a plan: batch norm, an activation, a
# residual. The op's kernel applies it in place to each part of its result as soon as that is final,
# while it is still in cache. The stages are the inner loops of eager code, so no bit changes. The
# result is dense in memory, so an element's address says which elements of the operands it meets.

cimport cython
from libc.stdint cimport int64_t

from c10.op.cpu.engine.table cimport MAX_ARITY
from c10.op.cpu.loops.loop cimport Loop

cpdef enum Reading:  # what element i of the result meets
    RESULT  # itself, as the last stage left it
    WHOLE  # data[i]
    NUMBER  # any element of a strip; see Note [Strips]
    ROW  # data[i % period]
    CHANNEL  # data[i // run % period]

# The stages that one loop can do together, if they come first and in this order.
cpdef enum Part:
    ALONE
    NORM  # batch norm whose terms are ROW operands
    RESIDUAL  # RESULT plus a WHOLE operand
    CLAMP  # RESULT between `low` and `high`

cpdef enum:
    MAX_STAGES = 6

cdef struct StageOperand:
    Reading reading
    char* data
    int64_t run, period

cdef struct Stage:
    Loop loop
    void* aux
    bint takes_values  # The loop reads one value of a CHANNEL operand, and not a strip.
    Part part
    double low, high
    int arity
    StageOperand operands[MAX_ARITY]

cdef struct Epilogue:
    char* out
    int dtype, count
    Stage stages[<int>MAX_STAGES]

# Apply an epilogue, unless it is NULL, to `rows` runs of `count` elements of its `out`.
cdef void finish(
    const Epilogue* epilogue, char* first, int64_t rows, int64_t row_bytes, int64_t count
) noexcept nogil
# The same for all of `out`, on the pool's threads.
cdef void finish_all(const Epilogue* epilogue, int64_t count) noexcept nogil


# It is valid only during the kernel's call.
@cython.final
cdef class Site:
    cdef dict kept  # by function; None unless the operands after the first are weights
    cdef const Epilogue* epilogue

    # `function(*args)` as it was kept, or None. See Note [Prepared weights].
    cdef object prepared(self, function, tuple args)
    # NULL, or an epilogue that the kernel must now apply once to every element of its result.
    cdef const Epilogue* take_epilogue(self) noexcept
