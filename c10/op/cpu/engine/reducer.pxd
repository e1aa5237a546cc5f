# Runs a fold over any set of axes of any strided array.

from libc.stdint cimport int64_t, uint64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.reduction cimport Fold

cdef struct Request:
    Fold fold
    DType dtype  # the elements are converted to this, or to something wider, before folding
    char* data
    DType data_dtype
    int dim
    const int64_t* sizes
    const int64_t* strides
    bint dense
    uint64_t axes  # bit i is set if dimension i is reduced
    # The fold's first and second result, dense, or NULL for one that isn't wanted.
    char* results[2]
    DType result_dtypes[2]
    # The first result is divided by `divisor`, then its square root taken if `root`. Unless these
    # are 1 and False, the result must be floating.
    double divisor
    bint root

# Needs the GIL, and releases it for a long job. Positions count the reduced elements in row-major
# order. An empty reduction gives 0, or 1 for PRODUCT and MIN; its mean is NaN.
cdef int reduce(Request* request) except -1
