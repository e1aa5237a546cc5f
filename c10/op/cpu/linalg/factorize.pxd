# Runs a function on each matrix of a batch: for the kernels here, and the solvers and determinants.

from libc.stdint cimport int32_t, int64_t

from c10._tensor cimport Tensor
from c10.op.cpu.blas.blocked cimport NO_MEMORY, Scratch
from c10.op.cpu.loops.elimination cimport Structure
from c10.op.cpu.loops.matrix cimport Matrix

cdef enum:
    MAX_CHUNKS = 64
    OPERANDS = 4

cdef struct MatrixBatch:
    # The function for one matrix of each operand, and for several small ones. Both give LAPACK's
    # `info`.
    int (*one)(const MatrixBatch*, Scratch*, const Matrix*) noexcept nogil
    void (*some)(const MatrixBatch*, const Matrix*, int count, int* infos) noexcept nogil
    Matrix operands[OPERANDS]  # Those not given, and those without elements, have no data.
    int columns  # of the right-hand side
    Structure form
    bint flipped  # The triangle is the lower one, or the matrix is transposed, or Hermitian.
    double cutoff
    int64_t count, chunks
    int32_t* infos  # each matrix's `info`, or NULL if the caller doesn't want them
    int64_t failures[MAX_CHUNKS]  # the first matrix of each chunk that failed, and how
    int reasons[MAX_CHUNKS]

cdef str SINGULAR  # the message, for `run`, of a zero pivot

cdef object begin(MatrixBatch* batch, Tensor a)
cdef object set_operand(MatrixBatch* batch, int index, Tensor tensor, int own_dims=*)
cdef int run(MatrixBatch* batch, str op, str failure, double overhead=*) except -1
cdef int run_lapack(MatrixBatch* batch, str op) except -1
cdef int factor_copy(Scratch* scratch, Matrix a, Matrix* factors, int32_t** swaps) noexcept nogil


cdef inline int unless_out_of_memory(bint done) noexcept nogil:
    return 0 if done else NO_MEMORY
