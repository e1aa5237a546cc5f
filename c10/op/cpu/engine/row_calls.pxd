# What a kernel offers a plan if each row of its result depends on one row of its input alone.
#
# Note [Bands]
# A plan runs such ops, where they follow each other, on one band of rows after another. Results
# that only these ops read then stay in the cache, and the threads meet once for them all.
#
# The kernel's attribute `by_rows` is called with the Values of the result and the op's arguments.
# It returns None, or the fields of a `Rows` in c10/ir/cpu/bands.py. The plan uses the loop only if
# the result and the input are float32, and if they and the operands are dense.

from libc.stdint cimport int64_t

from c10.op.cpu.engine.site cimport Epilogue

cdef enum:
    THREAD_WORK = 500_000  # the least that is worth a thread, in multiply-adds of bytes
    FIXED_ROWS = 16  # Reading a weight costs about as much as using it on so many rows.

cdef struct RowCall:
    char* out  # where row 0 would be, as for `input`
    const char* input
    const char* operands[4]  # NULL for None
    int64_t inputs, outputs  # the elements in a row
    double number
    int choice
    const Epilogue* epilogue  # or NULL

# Compute `count` rows from `top` on, with the pool if it `shares`. If it returns false, the plan
# calls the ops instead.
ctypedef bint (*RowLoop)(
    const RowCall* call, int64_t top, int64_t count, bint shares
) noexcept nogil
