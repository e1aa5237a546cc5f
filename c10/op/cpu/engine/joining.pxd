# Finds the first stages of an epilogue that a PixelNorm can stand for. See Note [Epilogues].

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from c10.op.cpu.engine.site cimport CLAMP, NORM, RESIDUAL, RESULT, Epilogue, Stage
from c10.op.cpu.loops.normalization cimport PixelNorm


cdef inline int join_stages(
    const Epilogue* epilogue, int64_t channels, PixelNorm* norm
) noexcept nogil:
    """Describe them, for pixels of so many channels, and return how many they are."""
    cdef const Stage* stage = &epilogue.stages[0]
    cdef const Stage* end = stage + epilogue.count
    cdef int i
    norm[0] = PixelNorm([NULL, NULL, NULL], NULL, channels, -INFINITY, INFINITY)
    if stage.part == NORM and stage.operands[1].period == channels:
        for i in range(3):
            norm.terms[i] = stage.operands[i + 1].data
        stage += 1
    if stage < end and stage.part == RESIDUAL:
        norm.residual, stage = stage.operands[stage.operands[0].reading == RESULT].data, stage + 1
    if stage < end and stage.part == CLAMP:
        norm.low, norm.high, stage = stage.low, stage.high, stage + 1
    return stage - &epilogue.stages[0]


# An epilogue in two parts: for a kernel's tiles to apply in registers, and for `finish` after them.
cdef struct SplitEpilogue:
    const PixelNorm* norm  # Either may be NULL.
    const Epilogue* rest


cdef inline SplitEpilogue split_epilogue(
    const Epilogue* epilogue, int64_t channels, PixelNorm* norm, Epilogue* rest
) noexcept nogil:
    """`norm` and `rest` are room for the parts."""
    cdef int joined = join_stages(epilogue, channels, norm) if epilogue else 0, i
    if not joined:
        return SplitEpilogue(NULL, epilogue)
    rest.out, rest.dtype, rest.count = epilogue.out, epilogue.dtype, epilogue.count - joined
    for i in range(rest.count):
        rest.stages[i] = epilogue.stages[joined + i]
    if not rest.count:
        rest = NULL
    return SplitEpilogue(norm, rest)
