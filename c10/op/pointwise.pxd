# The family of ops that compute each element from the same element of each operand.

from cpython.object cimport PyObject

from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl
from c10.op.dispatch cimport Op
from c10.op.registry cimport BackendBase

# How the operands' common dtype becomes the dtype to compute in and that of the result.
cdef enum Promote:
    COMMON
    TO_FLOAT  # integers and bools become the default floating dtype
    TO_BOOL  # compute in the common dtype, return bool
    LOGICAL  # compute in bool
    FIRST  # the dtype of the first operand, whatever the others are
    TO_NUMBER  # bools become int64

# The kinds of common dtype that an op accepts.
cdef enum:
    BOOLS = 1
    INTEGERS = 2
    FLOATS = 4
    COMPLEXES = 8  # set by the keyword `complex`

# Further demands on the operands, and facts about the result.
cdef enum:
    NO_BOOLS = 1  # not even beside other kinds
    SAME_DTYPE = 2  # among the tensors that have dimensions
    FITTING = 4  # numbers must lie in the range of the result's dtype
    BOUNDS = 8  # as FITTING, but bounds may lie outside it: `uint8.clamp(-1, 300)` changes nothing
    SINGLE_VALUE = 16  # the last operand is a number or a 0-d tensor
    NUMBERS_ALONE = 32  # no operand need be a tensor
    REAL_RESULT = 64  # of complex operands too
    COMPLEX_RESULT = 128  # of real operands too


# A kernel that takes its operands as they came. Any other callable is given tensors on its own
# device, of the dtype to compute in, expanded to the shape of the result: `kernel(out, *operands)`.
cdef class PointwiseKernel:
    # Each operand is a Python number or a Tensor, of any dtype, that broadcasts to `out` and either
    # is `out` element for element or does not overlap it. Operands are to be converted to `compute`
    # (masks stay bool), and the answer to the dtype of `out`. Returns False, having done nothing,
    # if it has no loop for `compute`.
    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1
    # An optional fast path, tried before the family's checks, for calls that need no promotion and
    # no copy for overlap. Returns the result, in `out` unless that is None; or None to decline.
    # The op asks whichever kernel it last looked up, so the operands may be on any device.
    cdef Tensor run_plainly(self, Op op, PyObject** operands, Tensor out)


cdef class Pointwise(Op):
    cdef readonly Promote promote
    cdef readonly int accepts
    cdef readonly int rules
    cdef readonly bint by_value  # integers outside the common dtype's range keep their value
    cdef object refusal
    cdef readonly unsigned int masks  # a bit for each Mask parameter
    cdef readonly unsigned int promoting  # a bit for each Tensor or Operand parameter

# A 0-d tensor that holds a Python number.
cdef Tensor number_tensor(number, int dtype, BackendBase backend)
# Whether `out` shares memory with an operand, other than element for element.
cdef bint overlaps_an_operand(PyObject** args, int count, TensorImpl out) noexcept
