"""CPU kernels of linear systems and least squares."""

from libc.stdint cimport int32_t, int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_complex, is_differentiable, itemsize
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.op.cpu.blas.blocked cimport (
    BAD_SWAP, BY_Q, BY_Q_TRANSPOSED, NO_MEMORY, Scratch, clear_below_diagonal, conjugate, copy,
    factor_qr, product, set_diagonal, solve_lu, solve_triangle, take, take_columns, apply_q,
)
from c10.op.cpu.blas.lapack cimport find_singular_values, solve_ldl
from c10.op.cpu.linalg.factorize cimport (
    SINGULAR, MatrixBatch, begin, factor_copy, run, run_lapack, set_operand, unless_out_of_memory,
)
from c10.op.cpu.loops.elimination cimport (
    GENERAL, SOLVE, UNIT_UPPER, UPPER, Structure, Problem, eliminate_small, squared_norm,
)
from c10.op.cpu.loops.matrix cimport (
    Matrix, as_real, backwards, beyond, get, part, put, transposed, upside_down,
)
from c10.op.registry cimport allocate_like

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    INVERSE_STRIP = 128  # columns
    UNKNOWN = -1  # the rank of a complex matrix that may be singular, which the definition finds


# Systems. The operands are the matrix, the right side and the solution.

cdef object begin_system(MatrixBatch* batch, Tensor out, Tensor a, Tensor b):
    held = begin(batch, a), None if b is None else set_operand(batch, 1, b)
    set_operand(batch, 2, out)
    batch.columns = batch.operands[2].n
    return held


cdef int solve_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    cdef Matrix factors
    cdef int32_t* swaps
    if m[1].data == NULL:
        set_diagonal(m[2], 1)
    else:
        copy(m[2], m[1])
    if batch.form != GENERAL:
        return unless_out_of_memory(
            solve_triangle(m[0], m[2], batch.flipped, batch.form == UNIT_UPPER)
        )
    cdef int info = factor_copy(scratch, m[0], &factors, &swaps)
    return info if info < 0 or solve_lu(factors, swaps, m[2], False) else NO_MEMORY


cdef void solve_some(
    const MatrixBatch* batch, const Matrix* m, int count, int* infos
) noexcept nogil:
    cdef Matrix a = m[0], b = m[1], x = m[2]
    if batch.flipped:
        a, b, x = backwards(a), upside_down(b), upside_down(x)
    cdef Problem problem = Problem(SOLVE, batch.form, x.n, count, &a, &b, &x, NULL, infos)
    eliminate_small(&problem)


cdef int solve(Tensor out, Tensor a, Tensor b, Structure form, bint lower, str op) except -1:
    cdef MatrixBatch batch
    if not out.impl.numel:
        return 0
    _held = begin_system(&batch, out, a, b)
    batch.one, batch.some, batch.form, batch.flipped = solve_one, solve_some, form, lower
    return run(&batch, op or "linalg", None if op is None else SINGULAR)


@kernel("solve_forward")
def general(Tensor out not None, Tensor a not None, Tensor b, str op):
    solve(out, a, b, GENERAL, False, op)


@kernel("solve_triangular_forward")
def triangle(Tensor out not None, Tensor a not None, Tensor b not None, bint upper, bint unit):
    solve(out, a, b, UNIT_UPPER if unit else UPPER, not upper, None)


cdef int solve_lu_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    # The swaps are copied, so that no other thread can change them once they are checked.
    cdef int32_t* swaps = <int32_t*>take(scratch, DType.INT32, 1, m.n).data
    cdef int i
    if scratch.failed:
        return NO_MEMORY
    for i in range(m.n):
        swaps[i] = (<int32_t*>m[3].data)[i * m[3].row]
        if not 0 < swaps[i] <= m.n:
            return BAD_SWAP
    copy(m[2], m[1])
    return unless_out_of_memory(solve_lu(m[0], swaps, m[2], batch.flipped))


@kernel("lu_solve_forward", takes_complex=True)
def by_lu(
    Tensor out not None, Tensor factors not None, Tensor swaps not None, Tensor b not None,
    bint adjoint,
):
    cdef MatrixBatch batch
    if out.impl.numel:
        _held = begin_system(&batch, out, factors, b), set_operand(&batch, 3, swaps, 1)
        batch.one, batch.flipped = solve_lu_one, adjoint
        run(&batch, "linalg.lu_solve", None)


kernel("solve_with_lu", takes_complex=True)(lambda a, *others: ops.lu_solve_forward(*others))


cdef int solve_ldl_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    return solve_ldl(scratch, m[0], batch.flipped, m[3], m[1], m[2])


@kernel("linalg_ldl_solve", takes_complex=True)
def by_ldl(Tensor packed not None, Tensor pivots not None, Tensor b not None, *, bint hermitian):
    """Broadcasting and invalid arguments go to the op's definition."""
    cdef MatrixBatch batch
    cdef TensorImpl a = packed.impl
    cdef int last = dim_of(a) - 1
    if not (
        last > 0 and sizes_of(a)[last] == sizes_of(a)[last - 1] and b.impl.numel
        and is_differentiable(a.dtype) and itemsize(a.dtype) >= 4 and b.impl.dtype == a.dtype
        and pivots.impl.dtype == DType.INT32 and pivots.shape == packed.shape[:-1] == b.shape[:-1]
        and pivots.impl.dense_id == b.impl.dense_id == a.dense_id
    ):
        return NotImplemented
    cdef Tensor out = allocate_like(b.impl, a.dtype, "linalg.ldl_solve")
    _held = begin_system(&batch, out, packed, b), set_operand(&batch, 3, pivots, 1)
    batch.one, batch.flipped = solve_ldl_one, hermitian
    run_lapack(&batch, "linalg.ldl_solve")
    return out


cdef double sum_of_squares(Matrix rows) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(rows.m):
        total += squared_norm(as_real(transposed(part(rows, i, 0, 1, rows.n))))
    return total


cdef int fit_triangle(
    Scratch* scratch, Matrix r, bint lower, Matrix x, double cutoff, int64_t* rank
) noexcept nogil:
    """x = pinv(r) x. Rows of `r` are dense, and zero outside its triangle."""
    cdef int i, j, info, kept = 0, n = r.n
    cdef Matrix u = take(scratch, r.dtype, n, n), strip
    if scratch.failed:
        return NO_MEMORY
    set_diagonal(u, 1)
    # An upper triangle's inverse is upper triangular, so each of its strips stops at the diagonal.
    for i in range((n - 1) // INVERSE_STRIP + 1):
        j = min((i + 1) * INVERSE_STRIP, n)
        strip = beyond(part(u, 0, 0, j, j), 0, i * INVERSE_STRIP)
        if not solve_triangle(transposed(r) if lower else r, strip, False, False):
            return NO_MEMORY
    # The Frobenius norms bound the condition number, so most matrices need no singular values.
    if sum_of_squares(r) * sum_of_squares(u) * cutoff * cutoff < 0.25:
        rank[0] = n
        return unless_out_of_memory(solve_triangle(r, x, lower, False))
    if is_complex(r.dtype):
        rank[0] = UNKNOWN
        return 0
    cdef Matrix values = take_columns(scratch, r.dtype, n, 1), vh = take(scratch, r.dtype, n, n)
    cdef Matrix along = take(scratch, r.dtype, n, x.n)
    if scratch.failed:
        return NO_MEMORY
    if (info := find_singular_values(scratch, r, values, u, vh)) != 0:
        return info
    while kept < n and get(values, kept, 0) > cutoff * get(values, 0, 0):
        kept += 1
    rank[0], along.m, vh.m = kept, kept, kept
    if not product(along, transposed(u), x, False):
        return NO_MEMORY
    for i in range(kept):
        for j in range(x.n):
            put(along, i, j, get(along, i, j) / get(values, i, 0))
    return unless_out_of_memory(product(x, transposed(vh), along, False))


cdef int fit_one(const MatrixBatch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    """Least squares. A tall matrix is Q R, with solution pinv(R) Q^H b. A wide one is R^H Q^H."""
    cdef bint wide = m.m < m.n
    cdef int k = min(m.m, m.n), length = max(m.m, m.n), info
    cdef Matrix tall = take_columns(scratch, m.dtype, length, k)
    cdef Matrix scales = take_columns(scratch, m.dtype, k, 1), r = take(scratch, m.dtype, k, k)
    cdef Matrix x = take(scratch, m.dtype, length, batch.columns)
    if scratch.failed:
        return NO_MEMORY
    copy(tall, transposed(m[0]) if wide else m[0])
    if wide:
        conjugate(tall)
    set_diagonal(beyond(x, m.m, 0), 0)
    copy(part(x, 0, 0, m.m, x.n), m[1])
    if not factor_qr(scratch, tall, scales):
        return NO_MEMORY
    if not wide and not apply_q(scratch, tall, scales, x, BY_Q_TRANSPOSED):
        return NO_MEMORY
    copy(transposed(r) if wide else r, tall)
    clear_below_diagonal(transposed(r) if wide else r)
    if wide:
        conjugate(r)
    info = fit_triangle(scratch, r, wide, part(x, 0, 0, k, x.n), batch.cutoff, <int64_t*>m[3].data)
    if wide and not apply_q(scratch, tall, scales, x, BY_Q):
        return NO_MEMORY
    copy(m[2], x)
    return info


@kernel("lstsq_forward", takes_complex=True)
def lstsq_forward(tuple out not None, Tensor a not None, Tensor b not None, double rcond):
    cdef MatrixBatch batch
    _held = begin_system(&batch, out[0], a, b)
    set_operand(&batch, 3, out[1], 0)
    batch.one, batch.cutoff = fit_one, rcond
    run_lapack(&batch, "linalg.lstsq")
    if is_complex(a.impl.dtype) and out[1].min().item() == UNKNOWN:
        return NotImplemented
