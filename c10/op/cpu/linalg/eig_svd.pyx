"""The CPU kernels of `eig`, `eigh` and `svd`, over LAPACK.

For `eig`, a complex matrix is a real one twice as wide.
"""

from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType
from c10.op.cpu.blas.blocked cimport NO_MEMORY, NOT_FINITE, TOO_LARGE, Scratch, take
from c10.op.cpu.blas.lapack cimport find_eigenvalues, find_singular_values
from c10.op.cpu.blas.routines cimport flag
from c10.op.cpu.linalg.factorize cimport MatrixBatch, begin, run_lapack, set_operand
from c10.op.cpu.loops.matrix cimport Matrix, element, get, put

from c10.cpu import openblas
from c10.op.cpu.backend import kernel
from c10.op.table import ops

ctypedef void (*RealGeev)(
    flag, flag, int*, void*, int*, void*, void*, void*, int*, void*, int*, void*, int*, int*,
    size_t, size_t,
) noexcept nogil
ctypedef void (*ComplexGeev)(
    flag, flag, int*, void*, int*, void*, void*, int*, void*, int*, void*, int*, void*, int*,
    size_t, size_t,
) noexcept nogil

cdef enum:
    WORK = 130  # for each row: enough for the blocked forms of the routines that geev calls

cdef void* routines[4]
for _index, _letter in enumerate("sdcz"):
    routines[_index] = <void*><size_t>openblas.address(f"{_letter}geev_")


cdef Matrix packed(Scratch* scratch, int dtype, int m, int n) noexcept nogil:
    """A temporary with no gaps between its rows."""
    cdef Matrix room = take(scratch, dtype, m, n)
    room.row = n
    return room


cdef int eig_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    """LAPACK's matrices are dense by columns, so the temporaries here are transposes."""
    cdef Matrix source = m[0], values = m[1], vectors = m[2]
    cdef int n = source.m, parts = source.n // n, info = 0, i, j, first, one = 1
    if n > INT32_MAX // (2 * WORK):
        return TOO_LARGE
    cdef int room = WORK * n, dtype = source.dtype
    cdef bint wanted = vectors.data != NULL
    cdef Matrix a = packed(scratch, dtype, n, source.n), spare = packed(scratch, dtype, 2, n)
    cdef Matrix found = packed(scratch, dtype, n if wanted else 1, source.n)
    cdef char* work = packed(scratch, dtype, parts, room).data
    cdef void* routine = routines[(dtype == DType.FLOAT64) + 2 * (parts - 1)]
    cdef flag job = <flag>"V" if wanted else <flag>"N"
    cdef double sign
    if scratch.failed:
        return NO_MEMORY
    for i in range(n):
        for j in range(source.n):
            if not isfinite(get(source, i, j)):
                return NOT_FINITE
            put(a, j // parts, i * parts + j % parts, get(source, i, j))
    if parts == 2:
        (<ComplexGeev>routine)(
            "N", job, &n, a.data, &n, values.data, NULL, &one, found.data, &n, work, &room,
            spare.data, &info, 1, 1,
        )
    else:
        (<RealGeev>routine)(
            "N", job, &n, a.data, &n, spare.data, element(spare, 1, 0), NULL, &one, found.data, &n,
            work, &room, &info, 1, 1,
        )
    for j in range(0 if info else n):
        if parts == 1:
            put(values, 2 * j, 0, get(spare, 0, j))
            put(values, 2 * j + 1, 0, get(spare, 1, j))
        # Conjugate vectors of a real matrix share two columns: the real and the imaginary part.
        sign = 0 if parts == 2 else (get(spare, 1, j) > 0) - (get(spare, 1, j) < 0)
        first = j - (sign < 0)
        for i in range(n if wanted else 0):
            put(vectors, i, 2 * j, get(found, first, i * parts))
            if parts == 2:
                put(vectors, i, 2 * j + 1, get(found, j, 2 * i + 1))
            else:
                put(vectors, i, 2 * j + 1, sign * get(found, first + 1, i) if sign else 0)
    return info


cdef Tensor as_real(Tensor tensor):
    return ops.view_as_real(tensor).flatten(-2) if tensor.is_complex() else tensor


def eig(out, Tensor a not None):
    cdef MatrixBatch batch
    a = begin(&batch, as_real(a))
    batch.one = eig_one
    set_operand(&batch, 1, as_real(out[0] if type(out) is tuple else out), 1)
    if type(out) is tuple:
        set_operand(&batch, 2, as_real(out[1]))
    run_lapack(&batch, "linalg.eig")


kernel("linalg_eig")(eig)
kernel("linalg_eigvals")(eig)


cdef int eigh_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    return find_eigenvalues(scratch, m[0], m[1], m[2])


def eigh(out, Tensor a not None):
    cdef MatrixBatch batch
    a = begin(&batch, a)
    batch.one = eigh_one
    set_operand(&batch, 1, out[0] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_operand(&batch, 2, out[1])
    run_lapack(&batch, "linalg.eigh")


kernel("linalg_eigh")(eigh)
kernel("linalg_eigvalsh")(eigh)


cdef int svd_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    return find_singular_values(scratch, m[0], m[1], m[2], m[3])


def svd(out, Tensor a not None):
    cdef MatrixBatch batch
    a = begin(&batch, a)
    batch.one = svd_one
    set_operand(&batch, 1, out[1] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_operand(&batch, 2, out[0])
        set_operand(&batch, 3, out[2])
    run_lapack(&batch, "linalg.svd")


kernel("linalg_svd")(svd)
kernel("linalg_svdvals")(svd)
