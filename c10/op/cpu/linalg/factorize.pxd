# Runs a function on each matrix of a batch: for the kernels here, and the solvers and determinants.

from libc.stdint cimport int32_t, int64_t

from c10._tensor cimport Tensor
from c10.op.cpu.blas.blocked cimport NO_MEMORY, Scratch
from c10.op.cpu.loops.elimination cimport Form
from c10.op.cpu.loops.matrix cimport Matrix

cdef enum:
    MAX_CHUNKS = 64
    OPERANDS = 4

cdef struct Batch:
    # Run it on one matrix of each operand, or on several small ones. Both give LAPACK's `info`.
    int (*one)(const Batch*, Scratch*, const Matrix*) noexcept nogil
    void (*some)(const Batch*, const Matrix*, int count, int* infos) noexcept nogil
    Matrix operands[OPERANDS]  # Those not given, and those without elements, have no data.
    int columns  # of a right side
    Form form
    bint flipped  # The triangle is the lower one, or the system's matrix is the transpose.
    double cutoff
    int64_t count, chunks
    int32_t* infos  # NULL unless the caller wants each
    int64_t failures[MAX_CHUNKS]  # the first matrix of each chunk that failed, and how
    int reasons[MAX_CHUNKS]

cdef str SINGULAR  # the `failure` of an elimination

cdef object begin(Batch* batch, Tensor a)
cdef object set_operand(Batch* batch, int index, Tensor tensor, int own_dims=*)
cdef int run(Batch* batch, str op, str failure, double overhead=*) except -1
cdef int run_lapack(Batch* batch, str op) except -1
cdef int factor_copy(Scratch* scratch, Matrix a, Matrix* factors, int32_t** swaps) noexcept nogil


cdef inline int unless_out_of_memory(bint done) noexcept nogil:
    return 0 if done else NO_MEMORY
