from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from c10.guts.tensor_impl cimport TensorImpl
from c10.op.dispatch cimport Op

# What an op asks of the dtype of its input, and makes of it.
cdef enum Takes:
    ANY_DTYPE
    NUMBERS  # anything but bool
    WIDENED  # bool and integers become int64
    FLOATS_ONLY
    AS_FLOATS  # bool and integers become the default float

cdef enum Gives:
    VALUES
    SIZES  # values that are real even for a complex input
    INDICES
    TRUTHS  # bool, or uint8 for uint8


cdef class Reduction(Op):
    cdef readonly int dim_index  # each index is a parameter's position, or -1 if there is none
    cdef readonly int keepdim_index
    cdef int dtype_index
    cdef int k_index
    cdef int other_index  # of a second tensor, of the input's shape
    cdef bint linewise
    cdef bint one_dim
    cdef Takes takes
    cdef int result_count
    cdef Gives gives[2]
    cdef object refusal
    cdef object if_empty


cdef class Linewise(Reduction):
    pass


# A checked call. The results are dense, have elements and overlap nothing.
cdef struct ReductionCall:
    PyObject** args
    uint64_t axes  # a bit for each dimension that is reduced
    int axis  # the dimension, if the op takes one; -1 for all of them, as if flattened
    int64_t length  # elements reduced into each result, or in each line


# A kernel in Cython, which takes its input unconverted where converting would lose nothing.
cdef class ReductionKernel:
    # `second` is None unless the op has two results. False leaves the call to the definition.
    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
    ) except -1
