"""The CPU kernels of the factorisations: each matrix of a batch, by elimination or by LAPACK."""

from libc.math cimport fabs, log
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from libc.stdlib cimport free, malloc

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport count_elements
from c10.guts.scalar cimport real_scalar, store_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.lapack cimport (
    NO_MEMORY, NOT_FINITE, TOO_LARGE, lapack_cholesky, lapack_eigh, lapack_lu, lapack_pivots,
    lapack_qr, lapack_solve, lapack_svd, prepare_lapack,
)
from c10.op.cpu.loops.elimination cimport (
    CHOLESKY, GENERAL, GROUP, PIVOTS, SMALL, SOLVE, UNIT_UPPER, UPPER, Form, Matrix, Problem,
    eliminate_small,
)

from c10.op.cpu.backend import kernel
from c10.op.factorization import LinAlgError

cdef enum:
    MAX_CHUNKS = 64
    CHUNK_WORK = 3000  # roughly nanoseconds


cdef struct Batch:
    # Run it on one matrix of each operand by LAPACK, and on several small ones by elimination.
    int (*by_lapack)(const Batch*, const Matrix*) noexcept nogil
    void (*by_elimination)(const Batch*, const Matrix*, int count, int* infos) noexcept nogil
    Matrix operands[4]
    int sizes[4]  # of an element of each
    int dtype, m, n, k
    int option
    int64_t count, chunks
    int32_t* infos  # NULL unless the caller wants each
    int64_t failures[MAX_CHUNKS]  # the first matrix of each chunk that failed, and how
    int reasons[MAX_CHUNKS]


cdef object set_operand(Batch* batch, int index, Tensor tensor, int own_dims=2):
    """Describe an operand. Returns the tensor that the description points into."""
    cdef Matrix* matrix = &batch.operands[index]
    if dim_of(tensor.impl) > own_dims + 1 and not tensor.impl.contiguous:
        tensor = tensor.flatten(0, -own_dims - 1)
    cdef TensorImpl impl = tensor.impl
    cdef int lead = dim_of(impl) - own_dims
    matrix.data, batch.sizes[index] = data_of(impl) if impl.numel else NULL, itemsize(impl.dtype)
    if own_dims == 2:
        matrix.row, matrix.column = strides_of(impl)[lead], strides_of(impl)[lead + 1]
    matrix.step = count_elements(sizes_of(impl) + lead, own_dims)
    if not impl.contiguous:
        matrix.step = strides_of(impl)[0]
    return tensor


cdef object begin(Batch* batch, Tensor a):
    cdef int i, lead = dim_of(a.impl) - 2
    cdef const int64_t* sizes = sizes_of(a.impl)
    if max(sizes[lead], sizes[lead + 1]) > INT32_MAX // 8:
        raise RuntimeError(f"linalg: expected sizes that LAPACK can count, got {tuple(a.shape)}")
    batch.dtype, batch.m, batch.n = a.impl.dtype, sizes[lead], sizes[lead + 1]
    batch.k, batch.infos, batch.count = 0, NULL, count_elements(sizes, lead)
    batch.by_elimination = NULL
    for i in range(1, 4):
        batch.operands[i].data = NULL
    return set_operand(batch, 0, a)


cdef inline void transpose(Matrix* matrix) noexcept:
    matrix.row, matrix.column = matrix.column, matrix.row


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Matrix matrices[4]
    cdef int infos[GROUP]
    cdef int i, count, group = 1 if batch.by_elimination == NULL else GROUP
    cdef int64_t size = ((batch.count - 1) // (batch.chunks * group) + 1) * group
    cdef int64_t at = chunk * size, end = min(at + size, batch.count)
    batch.failures[chunk] = INT64_MAX
    while at < end:
        for i in range(4):
            matrices[i] = batch.operands[i]
            if matrices[i].data != NULL:
                matrices[i].data += at * matrices[i].step * batch.sizes[i]
        count = min(end - at, <int64_t>group)
        if batch.by_elimination == NULL:
            infos[0] = batch.by_lapack(batch, matrices)
        else:
            batch.by_elimination(batch, matrices, count, infos)
        for i in range(count):
            if batch.infos != NULL and infos[i] >= 0:
                batch.infos[at + i] = infos[i]
            elif infos[i] and batch.failures[chunk] == INT64_MAX:
                batch.failures[chunk], batch.reasons[chunk] = at + i, infos[i]
        at += count


cdef bint has_elements(const Batch* batch) noexcept:
    cdef int i
    for i in range(4):
        if batch.operands[i].data != NULL:
            return True
    return False


cdef int run(Batch* batch, str op, str failure) except -1:
    """`failure` says what a positive `info` means, or is None if that is no error."""
    cdef double each = <double>batch.m * batch.n * (min(batch.m, batch.n) + batch.k + 16) / 16
    if not batch.count or batch.infos == NULL and not has_elements(batch):
        return 0
    if max(batch.n, batch.k) > SMALL:
        batch.by_elimination = NULL
    if batch.by_elimination == NULL:
        prepare_lapack()
        each += 2000
    cdef double chunks = batch.count * each / CHUNK_WORK
    batch.chunks = <int64_t>min(chunks + 1, <double>min(batch.count, <int64_t>MAX_CHUNKS))
    if chunks < 1:
        run_chunk(batch, 0)
    else:
        with nogil:
            parallel_for(run_chunk, batch, batch.chunks)
    for chunk in range(batch.chunks):
        if batch.failures[chunk] != INT64_MAX:
            report(batch, batch.failures[chunk], batch.reasons[chunk], op, failure)
    return 0


cdef int report(Batch* batch, int64_t at, int info, str op, str failure) except -1:
    where = f" (batch element {at})" if batch.count > 1 else ""
    if info == NO_MEMORY:
        raise MemoryError(f"{op}: no memory for the workspace of a {batch.m} x {batch.n} matrix")
    if info == TOO_LARGE:
        raise RuntimeError(f"{op}: expected sizes that LAPACK can count, got {batch.m} x {batch.n}")
    if info == NOT_FINITE:
        raise LinAlgError(f"{op}: expected finite values, got a matrix with others{where}")
    if failure is not None:
        raise LinAlgError(f"{op}: {failure.format(info)}{where}")
    return 0


# Systems

cdef int solve_one(const Batch* batch, const Matrix* m) noexcept nogil:
    return lapack_solve(batch.dtype, <Form>batch.option, m, m + 1, m + 2, batch.n, batch.k)


cdef void solve_some(const Batch* batch, const Matrix* m, int count, int* infos) noexcept nogil:
    cdef Problem problem = Problem(
        SOLVE, <Form>batch.option, batch.dtype, batch.n, batch.k, count,
        m, m + 1, m + 2, NULL, infos,
    )
    eliminate_small(&problem)


cdef inline void reverse(int dtype, int64_t* stride, char** data, int count) noexcept:
    data[0] += (count - 1) * stride[0] * itemsize(dtype)
    stride[0] = -stride[0]


cdef int solve(Tensor out, Tensor a, Tensor b, Form form, bint lower, str op) except -1:
    cdef Batch batch
    cdef Matrix* matrix
    if not out.impl.numel:
        return 0
    if sizes_of(out.impl)[dim_of(out.impl) - 1] > INT32_MAX // 8:
        raise RuntimeError(f"{op}: expected sizes that LAPACK can count, got {tuple(out.shape)}")
    a = begin(&batch, a)
    b = None if b is None else set_operand(&batch, 1, b)
    set_operand(&batch, 2, out)
    batch.by_lapack, batch.by_elimination = solve_one, solve_some
    batch.option, batch.k = form, sizes_of(out.impl)[dim_of(out.impl) - 1]
    if lower:  # read backwards, a lower triangle is an upper one
        for i in range(3):
            matrix = &batch.operands[i]
            reverse(batch.dtype, &matrix.row, &matrix.data, batch.n)
        matrix = &batch.operands[0]
        reverse(batch.dtype, &matrix.column, &matrix.data, batch.n)
    return run(&batch, op or "linalg", None if op is None else SINGULAR)


cdef str SINGULAR = "expected an invertible matrix, got a singular one: pivot {} is zero"


@kernel("solve_general")
def solve_general(Tensor out not None, Tensor a not None, Tensor b, str op):
    solve(out, a, b, GENERAL, False, op)


@kernel("solve_triangle")
def solve_triangle(
    Tensor out not None, Tensor a not None, Tensor b not None, bint upper, bint unit
):
    solve(out, a, b, UNIT_UPPER if unit else UPPER, not upper, None)


# Determinants

cdef void store_determinant(
    const Batch* batch, const Matrix* m, int index, const double* pivots
) noexcept nogil:
    """The product of the pivots, or its sign and logarithm if there are two results."""
    cdef double product = 1, logarithm = 0
    cdef int i, at = index * itemsize(batch.dtype)
    for i in range(batch.n):
        if m[2].data == NULL:
            product *= pivots[i]
        else:
            product *= (pivots[i] > 0) - (pivots[i] < 0)
            logarithm += log(fabs(pivots[i]))
    store_scalar(m[1].data + at, batch.dtype, real_scalar(product + 0.0))
    if m[2].data != NULL:
        store_scalar(m[2].data + at, batch.dtype, real_scalar(logarithm))


cdef int determinant_one(const Batch* batch, const Matrix* m) noexcept nogil:
    cdef double* pivots = <double*>malloc(batch.n * sizeof(double))
    cdef int info = NO_MEMORY if pivots == NULL else lapack_pivots(batch.dtype, m, pivots, batch.n)
    if info >= 0:
        store_determinant(batch, m, 0, pivots)
    free(pivots)
    return info


cdef void determinant_some(
    const Batch* batch, const Matrix* m, int count, int* infos
) noexcept nogil:
    cdef double pivots[GROUP * SMALL]
    cdef int i
    cdef Problem problem = Problem(
        PIVOTS, GENERAL, batch.dtype, batch.n, 0, count, m, NULL, NULL, &pivots[0], infos
    )
    eliminate_small(&problem)
    for i in range(count):
        store_determinant(batch, m, i, pivots + i * batch.n)


def determinant(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.by_lapack, batch.by_elimination = determinant_one, determinant_some
    for i, result in enumerate(out if type(out) is tuple else (out,)):
        set_operand(&batch, 1 + i, result, 0)
    run(&batch, "linalg.det", None)


kernel("linalg_det")(determinant)
kernel("linalg_slogdet")(determinant)


# Factorisations

cdef int cholesky_one(const Batch* batch, const Matrix* m) noexcept nogil:
    return lapack_cholesky(batch.dtype, m, m + 1, batch.n)


cdef void cholesky_some(const Batch* batch, const Matrix* m, int count, int* infos) noexcept nogil:
    cdef Problem problem = Problem(
        CHOLESKY, UPPER, batch.dtype, batch.n, 0, count, m, NULL, m + 1, NULL, infos
    )
    eliminate_small(&problem)


def cholesky(out, Tensor a not None, bint upper):
    cdef Batch batch
    a = begin(&batch, a)
    batch.by_lapack, batch.by_elimination = cholesky_one, cholesky_some
    set_operand(&batch, 1, out[0] if type(out) is tuple else out)
    if type(out) is tuple:
        batch.infos = <int32_t*>data_of((<Tensor?>out[1]).impl)
    if not upper:
        transpose(&batch.operands[0])
        transpose(&batch.operands[1])
    run(
        &batch, "linalg.cholesky",
        "expected a positive-definite matrix, got one whose leading minor of order {} is not",
    )


kernel("linalg_cholesky")(cholesky)
kernel("cholesky_with_info")(cholesky)


cdef int lu_one(const Batch* batch, const Matrix* m) noexcept nogil:
    if not (batch.m and batch.n):
        return 0
    return lapack_lu(batch.dtype, m, m + 1, <int32_t*>m[2].data, batch.m, batch.n)


@kernel("lu_with_info")
def lu(tuple out not None, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.by_lapack, batch.infos = lu_one, <int32_t*>data_of((<Tensor?>out[2]).impl)
    set_operand(&batch, 1, out[0])
    set_operand(&batch, 2, out[1], 1)
    run(&batch, "linalg.lu_factor", None)


cdef int eigh_one(const Batch* batch, const Matrix* m) noexcept nogil:
    return lapack_eigh(batch.dtype, m, m[1].data, m + 2, batch.n) if batch.n else 0


def eigh(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.by_lapack = eigh_one
    set_operand(&batch, 1, out[0] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_operand(&batch, 2, out[1])
    run(&batch, "linalg.eigh", UNCONVERGED)


cdef str UNCONVERGED = "the algorithm failed to converge, with code {}"
kernel("linalg_eigh")(eigh)
kernel("linalg_eigvalsh")(eigh)


cdef int svd_one(const Batch* batch, const Matrix* m) noexcept nogil:
    if not (batch.m and batch.n):
        return 0
    return lapack_svd(batch.dtype, m, m + 2, m[1].data, m + 3, batch.m, batch.n, batch.option)


def svd(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.by_lapack, batch.option = svd_one, False
    set_operand(&batch, 1, out[1] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_operand(&batch, 2, out[0])
        set_operand(&batch, 3, out[2])
        batch.option = (out[0].size(-1), out[2].size(-2)) == (batch.m, batch.n)
    run(&batch, "linalg.svd", UNCONVERGED)


kernel("linalg_svd")(svd)
kernel("linalg_svdvals")(svd)


cdef int qr_one(const Batch* batch, const Matrix* m) noexcept nogil:
    if not (batch.m and batch.n):
        return 0
    return lapack_qr(batch.dtype, m, m + 1, m + 2, batch.m, batch.n, batch.option)


@kernel("linalg_qr")
def qr(tuple out not None, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.by_lapack, batch.option = qr_one, out[1].size(-2)
    if out[0].numel():
        set_operand(&batch, 1, out[0])
    set_operand(&batch, 2, out[1])
    run(&batch, "linalg.qr", None)
