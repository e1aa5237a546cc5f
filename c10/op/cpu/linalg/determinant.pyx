"""CPU kernels of determinants."""

from libc.math cimport fabs, hypot, log
from libc.stdint cimport int32_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_complex
from c10.op.cpu.blas.blocked cimport NO_MEMORY, Scratch, take
from c10.op.cpu.linalg.factorize cimport MatrixBatch, begin, factor_copy, run, set_operand
from c10.op.cpu.loops.elimination cimport GENERAL, GROUP, PIVOTS, SMALL, Problem, eliminate_small
from c10.op.cpu.loops.matrix cimport Matrix, component, get, put

from c10.op.cpu.backend import kernel
from c10.op.table import ops


cdef void store_determinant(const Matrix* m, int index, const double* pivots) noexcept nogil:
    """The product of the pivots, or its sign and logarithm if there are two results."""
    cdef double total = 1, logarithm = 0
    cdef int i
    for i in range(m.n):
        if m[2].data == NULL:
            total *= pivots[i]
        else:
            total *= (pivots[i] > 0) - (pivots[i] < 0)
            logarithm += log(fabs(pivots[i]))
    put(m[1], index, 0, total + 0.0)
    if m[2].data != NULL:
        put(m[2], index, 0, logarithm)


cdef void store_complex(const Matrix* m, Matrix factors, const int32_t* swaps) noexcept nogil:
    """As `store_determinant`, from the LU factors of one complex matrix."""
    cdef double real = 1, imag = 0, logarithm = 0, x, y, size
    cdef int i
    for i in range(m.n):
        x, y = get(component(factors, False), i, i), get(component(factors, True), i, i)
        if swaps[i] != i + 1:
            x, y = -x, -y
        if m[2].data != NULL:
            size = hypot(x, y)
            logarithm += log(size)
            if size != 0:
                x, y = x / size, y / size
        real, imag = real * x - imag * y, real * y + imag * x
    put(component(m[1], False), 0, 0, real + 0.0)
    put(component(m[1], True), 0, 0, imag + 0.0)
    if m[2].data != NULL:
        put(m[2], 0, 0, logarithm)


cdef int determinant_one(
    const MatrixBatch* batch, Scratch* scratch, const Matrix* m
) noexcept nogil:
    cdef double* pivots = <double*>take(scratch, DType.FLOAT64, 1, m.n).data
    cdef Matrix factors
    cdef int32_t* swaps
    cdef int i
    if factor_copy(scratch, m[0], &factors, &swaps) < 0:
        return NO_MEMORY
    if is_complex(m.dtype):
        store_complex(m, factors, swaps)
        return 0
    for i in range(m.n):
        pivots[i] = get(factors, i, i) * (1 if swaps[i] == i + 1 else -1)
    store_determinant(m, 0, pivots)
    return 0


cdef void determinant_some(
    const MatrixBatch* batch, const Matrix* m, int count, int* infos
) noexcept nogil:
    cdef double pivots[GROUP * SMALL]
    cdef int i
    cdef Problem problem = Problem(PIVOTS, GENERAL, 0, count, m, NULL, NULL, &pivots[0], infos)
    eliminate_small(&problem)
    for i in range(count):
        store_determinant(m, i, pivots + i * m.n)


def determinant(out, Tensor a not None):
    cdef MatrixBatch batch
    a = begin(&batch, a)
    batch.one, batch.some = determinant_one, determinant_some
    for i, result in enumerate(out if type(out) is tuple else (out,)):
        set_operand(&batch, 1 + i, result, 0)
    run(&batch, "linalg.det", None)


kernel("linalg_det")(determinant)
kernel("linalg_slogdet")(determinant)


@kernel("cofactors", takes_complex=True)
def cofactors(a, det):
    # `det` and the inverse share one elimination, so a pivot that is only rounding error cancels.
    found = det[..., None, None] * ops.solve_forward(a, None, None).mT
    # The second term is infinite if a determinant has underflowed.
    return found if (found.sum() + det.reciprocal().abs().sum()).isfinite() else NotImplemented
