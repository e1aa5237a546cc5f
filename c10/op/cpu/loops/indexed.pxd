# Note [Indexed copies]
# Indexing, index_select, embedding, gather and their writing counterparts are all one job: walk a
# shape, and at each position move one element between a *plain* tensor, which is addressed by
# strides alone, and an *indexed* one, whose address also has a term for each index tensor.
#
# An axis along which the indexed tensor has a stride is *free*: different positions on it never
# address the same element. Only free axes are reordered or shared among threads when writing, so
# writes to one element always happen in the order of the indices, and sums are the same on every
# run.
#
# An index is read once and checked as it is used, so changing it meanwhile can't cause a stray
# access. A write checks every index beforehand as well, so that a failure leaves nothing written.

from libc.stdint cimport int64_t

from c10.guts.small_vector cimport MAX_DIMS
from c10.op.cpu.loops.batch cimport LineLoop
from c10.op.cpu.loops.moves cimport Action, Rows


cdef struct Index:
    const char* data
    bint narrow  # int32, not int64
    int64_t extent  # of the indexed dimension
    int64_t least  # 0, or -extent if indices may count from the end
    int64_t stride  # of the indexed dimension


# The operands of a job, as positions in CopyAxis.steps.
cdef enum:
    PLAIN
    INDEXED
    FIRST_INDEX


# All strides and steps are in bytes.
cdef struct CopyAxis:
    int64_t size
    int64_t steps[FIRST_INDEX + MAX_DIMS]


cdef struct IndexedCopy:
    Action action
    int dtype
    char* plain
    char* indexed
    int index_count
    int dim
    # After a failure: which of the indices was out of range, and its value.
    int failed
    int64_t culprit
    Index indices[MAX_DIMS]
    CopyAxis axes[MAX_DIMS + 3]  # with room for those that planning adds

# Whether the job is long, in which case it uses the thread pool and must run without the GIL.
cdef bint is_long(const IndexedCopy* job) noexcept nogil
# Run a job that has elements. False if an index is out of range. `axes` is reordered.
cdef bint copy_indexed(IndexedCopy* job) noexcept nogil

# `move` from moves.pxd, compiled for this processor.
cdef void move_rows(const Rows* rows, Action action, int dtype) noexcept nogil
# The loops of taps.pxd, compiled for this processor, for floats or doubles.
cdef LineLoop resample_loop(int dtype, bint columns) noexcept nogil
