"""The CPU kernels of the factorisations: a batch's matrices one by one, or small ones in groups."""

from libc.math cimport fabs, log
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport count_elements
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.blocked cimport (
    BAD_SWAP, BY_Q, BY_Q_TRANSPOSED, IDENTITY_BY_Q, NO_MEMORY, NOT_FINITE, TOO_LARGE, Scratch,
    clear_below_diagonal, copy, factor_cholesky, factor_lu, factor_qr, new_scratch, product,
    release, set_diagonal, solve_lu, solve_triangle, take, take_columns, turn,
)
from c10.op.cpu.lapack cimport find_eigenvalues, find_singular_values, prepare_lapack
from c10.op.cpu.loops.elimination cimport (
    CHOLESKY, GENERAL, GROUP, LU, PIVOTS, SMALL, SOLVE, UNIT_UPPER, UPPER, Form, Problem,
    eliminate_small, squared_norm,
)
from c10.op.cpu.loops.matrix cimport (
    Matrix, backwards, beyond, get, part, put, transposed, upside_down,
)

from c10.op.cpu.backend import kernel
from c10.op.factorization import LinAlgError
from c10.op.table import ops

cdef enum:
    MAX_CHUNKS = 64
    CHUNK_WORK = 3000  # roughly nanoseconds
    OPERANDS = 4
    INVERSE_STRIP = 128  # columns

cdef str SINGULAR = "expected an invertible matrix, got a singular one: pivot {} is zero"
cdef str UNCONVERGED = "the algorithm failed to converge, with code {}"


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


cdef object set_operand(Batch* batch, int index, Tensor tensor, int own_dims=2):
    """Describe matrices, columns or numbers. Returns the tensor that the description points to."""
    if dim_of(tensor.impl) > own_dims + 1 and not tensor.impl.contiguous:
        tensor = tensor.flatten(0, -own_dims - 1)
    cdef TensorImpl impl = tensor.impl
    cdef int i, lead = dim_of(impl) - own_dims
    cdef int64_t[2] sizes = [1, 1], strides = [1, 1]
    for i in range(own_dims):
        sizes[i] = sizes_of(impl)[lead + i]
        if sizes[i] > INT32_MAX // 8:
            raise RuntimeError(f"linalg: expected sizes that LAPACK can count, got {tensor.shape}")
        if sizes[i] > 1:
            strides[i] = strides_of(impl)[lead + i]
    batch.operands[index] = Matrix(
        data_of(impl), impl.dtype, <int>sizes[0], <int>sizes[1], strides[0], strides[1],
        sizes[0] * sizes[1] if impl.contiguous or not lead else strides_of(impl)[0],
    )
    if not impl.numel:
        batch.operands[index].data = NULL
    return tensor


cdef object begin(Batch* batch, Tensor a):
    batch.count = count_elements(sizes_of(a.impl), dim_of(a.impl) - 2)
    batch.columns, batch.infos, batch.some = 0, NULL, NULL
    for i in range(1, OPERANDS):
        batch.operands[i].data = NULL
    return set_operand(batch, 0, a)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Matrix matrices[OPERANDS]
    cdef Scratch scratch
    cdef int infos[GROUP]
    cdef int i, count, group = 1 if batch.some == NULL else GROUP
    cdef int64_t size = ((batch.count - 1) // (batch.chunks * group) + 1) * group
    cdef int64_t at = chunk * size, end = min(at + size, batch.count)
    batch.failures[chunk] = INT64_MAX
    while at < end:
        for i in range(OPERANDS):
            matrices[i] = batch.operands[i]
            if matrices[i].data != NULL:
                matrices[i].data += at * matrices[i].step * itemsize(matrices[i].dtype)
        count = min(end - at, <int64_t>group)
        if batch.some == NULL:
            scratch = new_scratch()
            infos[0] = batch.one(batch, &scratch, matrices)
            release(&scratch)
        else:
            batch.some(batch, matrices, count, infos)
        for i in range(count):
            if batch.infos != NULL:
                batch.infos[at + i] = infos[i]
            if infos[i] < 0 or infos[i] and batch.failures[chunk] == INT64_MAX:
                batch.failures[chunk], batch.reasons[chunk] = at + i, infos[i]
            if infos[i] < 0:
                return
        at += count


cdef int run(Batch* batch, str op, str failure, double overhead=200) except -1:
    """`failure` says what a positive `info` means, or is None if that is no error."""
    cdef Matrix a = batch.operands[0]
    if a.data == NULL and (batch.some == NULL or batch.operands[1].data == NULL):
        if batch.infos != NULL:
            for i in range(batch.count):
                batch.infos[i] = 0
        return 0
    if max(a.n, batch.columns) > SMALL:
        batch.some = NULL
    cdef double each = <double>a.m * a.n * (min(a.m, a.n) + batch.columns + 16) / 16
    cdef double chunks = batch.count * (each + overhead * (batch.some == NULL)) / CHUNK_WORK
    batch.chunks = <int64_t>min(chunks + 1, <double>min(batch.count, <int64_t>MAX_CHUNKS))
    share(run_chunk, batch, batch.chunks, chunks >= 1)
    for chunk in range(batch.chunks):
        if batch.failures[chunk] != INT64_MAX:
            report(batch, batch.failures[chunk], batch.reasons[chunk], op, failure)
    return 0


cdef int run_lapack(Batch* batch, str op) except -1:
    prepare_lapack()
    return run(batch, op, UNCONVERGED, 2000)


cdef int report(Batch* batch, int64_t at, int info, str op, str failure) except -1:
    where = f" (batch element {at})" if batch.count > 1 else ""
    sizes = f"{batch.operands[0].m} x {batch.operands[0].n}"
    if info == NO_MEMORY:
        raise MemoryError(f"{op}: no memory for the workspace of a {sizes} matrix")
    if info == TOO_LARGE:
        raise RuntimeError(f"{op}: expected sizes that LAPACK can count, got {sizes}")
    if info == BAD_SWAP:
        raise RuntimeError(f"{op}: expected pivots that count rows of {sizes} from 1{where}")
    if info == NOT_FINITE:
        raise LinAlgError(f"{op}: expected finite values, got a matrix with others{where}")
    if failure is not None:
        raise LinAlgError(f"{op}: {failure.format(info)}{where}")
    return 0


cdef inline int unless_out_of_memory(bint done) noexcept nogil:
    return 0 if done else NO_MEMORY


cdef int factor_copy(Scratch* scratch, Matrix a, Matrix* factors, int32_t** swaps) noexcept nogil:
    factors[0] = take(scratch, a.dtype, a.n, a.n)
    swaps[0] = <int32_t*>take(scratch, DType.INT32, 1, a.n).data
    if scratch.failed:
        return NO_MEMORY
    copy(factors[0], a)
    return factor_lu(scratch, factors[0], swaps[0])


# Systems. The operands are the matrix, the right side and the solution.

cdef object begin_system(Batch* batch, Tensor out, Tensor a, Tensor b):
    held = begin(batch, a), None if b is None else set_operand(batch, 1, b)
    set_operand(batch, 2, out)
    batch.columns = batch.operands[2].n
    return held


cdef int solve_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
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


cdef void solve_some(const Batch* batch, const Matrix* m, int count, int* infos) noexcept nogil:
    cdef Matrix a = m[0], b = m[1], x = m[2]
    if batch.flipped:
        a, b, x = backwards(a), upside_down(b), upside_down(x)
    cdef Problem problem = Problem(SOLVE, batch.form, x.n, count, &a, &b, &x, NULL, infos)
    eliminate_small(&problem)


cdef int solve(Tensor out, Tensor a, Tensor b, Form form, bint lower, str op) except -1:
    cdef Batch batch
    if not out.impl.numel:
        return 0
    _held = begin_system(&batch, out, a, b)
    batch.one, batch.some, batch.form, batch.flipped = solve_one, solve_some, form, lower
    return run(&batch, op or "linalg", None if op is None else SINGULAR)


@kernel("solve_general")
def general(Tensor out not None, Tensor a not None, Tensor b, str op):
    solve(out, a, b, GENERAL, False, op)


@kernel("solve_triangle")
def triangle(Tensor out not None, Tensor a not None, Tensor b not None, bint upper, bint unit):
    solve(out, a, b, UNIT_UPPER if unit else UPPER, not upper, None)


cdef int solve_lu_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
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


@kernel("solve_by_lu")
def by_lu(
    Tensor out not None, Tensor factors not None, Tensor swaps not None, Tensor b not None,
    bint adjoint,
):
    cdef Batch batch
    if out.impl.numel:
        _held = begin_system(&batch, out, factors, b), set_operand(&batch, 3, swaps, 1)
        batch.one, batch.flipped = solve_lu_one, adjoint
        run(&batch, "linalg.lu_solve", None)


kernel("solve_factored")(lambda a, *others: ops.solve_by_lu(*others))


cdef double sum_of_squares(Matrix rows) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(rows.m):
        total += squared_norm(transposed(part(rows, i, 0, 1, rows.n)))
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
    # The inverse of an upper triangle is one too, so each strip of it stops at the diagonal.
    for i in range((n - 1) // INVERSE_STRIP + 1):
        j = min((i + 1) * INVERSE_STRIP, n)
        strip = beyond(part(u, 0, 0, j, j), 0, i * INVERSE_STRIP)
        if not solve_triangle(transposed(r) if lower else r, strip, False, False):
            return NO_MEMORY
    # The Frobenius norms bound the condition number, so most matrices need no singular values.
    if sum_of_squares(r) * sum_of_squares(u) * cutoff * cutoff < 0.25:
        rank[0] = n
        return unless_out_of_memory(solve_triangle(r, x, lower, False))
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


cdef int fit_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    """A tall matrix is Q R, and its solution R^+ Q^T b. A wide one is R^T Q^T."""
    cdef bint wide = m.m < m.n
    cdef int k = min(m.m, m.n), length = max(m.m, m.n), info
    cdef Matrix tall = take_columns(scratch, m.dtype, length, k)
    cdef Matrix scales = take_columns(scratch, m.dtype, k, 1), r = take(scratch, m.dtype, k, k)
    cdef Matrix x = take(scratch, m.dtype, length, batch.columns)
    if scratch.failed:
        return NO_MEMORY
    copy(tall, transposed(m[0]) if wide else m[0])
    set_diagonal(beyond(x, m.m, 0), 0)
    copy(part(x, 0, 0, m.m, x.n), m[1])
    if not factor_qr(scratch, tall, scales):
        return NO_MEMORY
    if not wide and not turn(scratch, tall, scales, x, BY_Q_TRANSPOSED):
        return NO_MEMORY
    copy(transposed(r) if wide else r, tall)
    clear_below_diagonal(transposed(r) if wide else r)
    info = fit_triangle(scratch, r, wide, part(x, 0, 0, k, x.n), batch.cutoff, <int64_t*>m[3].data)
    if wide and not turn(scratch, tall, scales, x, BY_Q):
        return NO_MEMORY
    copy(m[2], x)
    return info


@kernel("least_squares")
def least_squares(tuple out not None, Tensor a not None, Tensor b not None, double rcond):
    cdef Batch batch
    _held = begin_system(&batch, out[0], a, b)
    set_operand(&batch, 3, out[1], 0)
    batch.one, batch.cutoff = fit_one, rcond
    run_lapack(&batch, "linalg.lstsq")


# Determinants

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


cdef int determinant_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    cdef double* pivots = <double*>take(scratch, DType.FLOAT64, 1, m.n).data
    cdef Matrix factors
    cdef int32_t* swaps
    cdef int i
    if factor_copy(scratch, m[0], &factors, &swaps) < 0:
        return NO_MEMORY
    for i in range(m.n):
        pivots[i] = get(factors, i, i) * (1 if swaps[i] == i + 1 else -1)
    store_determinant(m, 0, pivots)
    return 0


cdef void determinant_some(
    const Batch* batch, const Matrix* m, int count, int* infos
) noexcept nogil:
    cdef double pivots[GROUP * SMALL]
    cdef int i
    cdef Problem problem = Problem(PIVOTS, GENERAL, 0, count, m, NULL, NULL, &pivots[0], infos)
    eliminate_small(&problem)
    for i in range(count):
        store_determinant(m, i, pivots + i * m.n)


def determinant(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.one, batch.some = determinant_one, determinant_some
    for i, result in enumerate(out if type(out) is tuple else (out,)):
        set_operand(&batch, 1 + i, result, 0)
    run(&batch, "linalg.det", None)


kernel("linalg_det")(determinant)
kernel("linalg_slogdet")(determinant)


@kernel("cofactors")
def cofactors(a, det):
    # Both come from the same elimination, so a pivot that is only rounding error cancels.
    found = det[..., None, None] * ops.solve_general(a, None, None).mT
    return found if found.sum().isfinite() else ops.cofactors.definition(a, det)


# Factorisations

cdef int cholesky_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    cdef Matrix upper = take(scratch, m.dtype, m.n, m.n)
    if scratch.failed:
        return NO_MEMORY
    copy(upper, m[0])
    cdef int info = factor_cholesky(upper)
    clear_below_diagonal(upper)
    copy(m[1], upper)
    return info


cdef void cholesky_some(const Batch* batch, const Matrix* m, int count, int* infos) noexcept nogil:
    cdef Problem problem = Problem(CHOLESKY, UPPER, 0, count, m, NULL, m + 1, NULL, infos)
    eliminate_small(&problem)


def cholesky(out, Tensor a not None, bint upper):
    cdef Batch batch
    failure = "expected a positive-definite matrix, got one whose leading minor of order {} is not"
    a = begin(&batch, a)
    batch.one, batch.some = cholesky_one, cholesky_some
    if type(out) is tuple:
        batch.infos, out, failure = <int32_t*>data_of((<Tensor?>out[1]).impl), out[0], None
    set_operand(&batch, 1, out)
    for i in range(0 if upper else 2):
        batch.operands[i] = transposed(batch.operands[i])
    run(&batch, "linalg.cholesky", failure)


kernel("linalg_cholesky")(cholesky)
kernel("cholesky_with_info")(cholesky)


cdef int lu_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    copy(m[1], m[0])
    return factor_lu(scratch, m[1], <int32_t*>m[2].data)


cdef void lu_some(const Batch* batch, const Matrix* m, int count, int* infos) noexcept nogil:
    cdef Problem problem = Problem(LU, GENERAL, 0, count, m, m + 2, m + 1, NULL, infos)
    eliminate_small(&problem)


@kernel("lu_with_info")
def lu(tuple out not None, Tensor a not None, str op):
    cdef Batch batch
    a = begin(&batch, a)
    batch.one, batch.infos = lu_one, <int32_t*>data_of((<Tensor?>out[2]).impl)
    if batch.operands[0].m == batch.operands[0].n:
        batch.some = lu_some
    set_operand(&batch, 1, out[0])
    set_operand(&batch, 2, out[1], 1)
    run(&batch, op or "linalg.lu_factor", None if op is None else SINGULAR)


cdef int qr_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    cdef Matrix a = take_columns(scratch, m.dtype, m.m, m.n), q = m[1], r = m[2]
    cdef Matrix scales = take_columns(scratch, m.dtype, min(m.m, m.n), 1)
    if scratch.failed:
        return NO_MEMORY
    copy(a, m[0])
    if not factor_qr(scratch, a, scales):
        return NO_MEMORY
    copy(r, a)
    clear_below_diagonal(r)
    if q.data == NULL:
        return 0
    set_diagonal(q, 1)
    return unless_out_of_memory(turn(scratch, a, scales, q, IDENTITY_BY_Q))


@kernel("linalg_qr")
def qr(tuple out not None, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.one = qr_one
    if out[0].numel():
        set_operand(&batch, 1, out[0])
    set_operand(&batch, 2, out[1])
    run(&batch, "linalg.qr", None, 600)


cdef int eigh_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    return find_eigenvalues(scratch, m[0], m[1], m[2])


def eigh(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.one = eigh_one
    set_operand(&batch, 1, out[0] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_operand(&batch, 2, out[1])
    run_lapack(&batch, "linalg.eigh")


kernel("linalg_eigh")(eigh)
kernel("linalg_eigvalsh")(eigh)


cdef int svd_one(const Batch* batch, Scratch* scratch, const Matrix* m) noexcept nogil:
    return find_singular_values(scratch, m[0], m[1], m[2], m[3])


def svd(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.one = svd_one
    set_operand(&batch, 1, out[1] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_operand(&batch, 2, out[0])
        set_operand(&batch, 3, out[2])
    run_lapack(&batch, "linalg.svd")


kernel("linalg_svd")(svd)
kernel("linalg_svdvals")(svd)
