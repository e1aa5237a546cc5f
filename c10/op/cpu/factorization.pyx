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
    GENERAL, SMALL, UNIT_UPPER, UPPER, Form, Matrix, small_cholesky, small_pivots, small_solve,
)

from c10.op.cpu.backend import kernel
from c10.op.factorization import LinAlgError

cdef enum:
    MAX_CHUNKS = 64
    CHUNK_WORK = 6000  # in multiply-adds, a few microseconds' worth


cdef struct Stack:
    Matrix first
    int64_t step  # in bytes


cdef struct Batch:
    int (*task)(const Batch*, const Matrix*, int64_t) noexcept nogil
    Stack stacks[4]
    int dtype, m, n, k
    int option
    int64_t count, chunks
    int32_t* infos  # NULL unless the caller wants each
    int64_t failures[MAX_CHUNKS]  # the first matrix of each chunk that failed, and how
    int reasons[MAX_CHUNKS]


cdef object set_stack(Batch* batch, int index, Tensor tensor, int own_dims=2):
    """Describe an operand. Returns the tensor that the description points into."""
    cdef Stack* stack = &batch.stacks[index]
    if dim_of(tensor.impl) > own_dims + 1 and not tensor.impl.contiguous:
        tensor = tensor.flatten(0, -own_dims - 1)
    cdef TensorImpl impl = tensor.impl
    cdef int lead = dim_of(impl) - own_dims
    stack.first.data = data_of(impl) if impl.numel else NULL
    if own_dims == 2:
        stack.first.row, stack.first.column = strides_of(impl)[lead], strides_of(impl)[lead + 1]
    if impl.contiguous:
        stack.step = count_elements(sizes_of(impl) + lead, own_dims) * itemsize(impl.dtype)
    else:
        stack.step = strides_of(impl)[0] * itemsize(impl.dtype)
    stack.step *= impl.numel != 0
    return tensor


cdef object begin(Batch* batch, Tensor a):
    cdef int i, lead = dim_of(a.impl) - 2
    cdef const int64_t* sizes = sizes_of(a.impl)
    if max(sizes[lead], sizes[lead + 1]) > INT32_MAX // 8:
        raise RuntimeError(f"linalg: expected sizes that LAPACK can count, got {tuple(a.shape)}")
    batch.dtype, batch.m, batch.n = a.impl.dtype, sizes[lead], sizes[lead + 1]
    batch.k, batch.infos, batch.count = 0, NULL, count_elements(sizes, lead)
    for i in range(1, 4):
        batch.stacks[i] = Stack(Matrix(NULL, 0, 0), 0)
    return set_stack(batch, 0, a)


cdef inline bint is_small(const Batch* batch) noexcept nogil:
    return batch.n <= SMALL and batch.k <= SMALL


cdef inline void transpose(Stack* stack) noexcept:
    stack.first.row, stack.first.column = stack.first.column, stack.first.row


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Matrix matrices[4]
    cdef int64_t at, size = (batch.count + batch.chunks - 1) // batch.chunks
    cdef int i, info
    batch.failures[chunk] = INT64_MAX
    for i in range(4):
        matrices[i] = batch.stacks[i].first
    for at in range(chunk * size, min((chunk + 1) * size, batch.count)):
        for i in range(4):
            if matrices[i].data != NULL:
                matrices[i].data = batch.stacks[i].first.data + at * batch.stacks[i].step
        info = batch.task(batch, matrices, at)
        if batch.infos != NULL and info >= 0:
            batch.infos[at] = info
        elif info and batch.failures[chunk] == INT64_MAX:
            batch.failures[chunk], batch.reasons[chunk] = at, info


cdef int run(Batch* batch, bint uses_lapack, str op, str failure) except -1:
    """`failure` says what a positive `info` means, or is None if that is no error."""
    cdef double work = <double>batch.count * (
        <double>batch.m * batch.n * (min(batch.m, batch.n) + batch.k) / 4 + 60 + 2000 * uses_lapack
    )
    batch.chunks = <int64_t>min(work / CHUNK_WORK + 1, <double>min(batch.count, <int64_t>MAX_CHUNKS))
    if not batch.count:
        return 0
    if uses_lapack:
        prepare_lapack()
    if work < CHUNK_WORK:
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

cdef int solve_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    if is_small(batch):
        return small_solve(batch.dtype, <Form>batch.option, m, m + 1, m + 2, batch.n, batch.k)
    return lapack_solve(batch.dtype, <Form>batch.option, m, m + 1, m + 2, batch.n, batch.k)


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
    b = None if b is None else set_stack(&batch, 1, b)
    set_stack(&batch, 2, out)
    batch.task, batch.option, batch.k = solve_one, form, sizes_of(out.impl)[dim_of(out.impl) - 1]
    if lower:  # read backwards, a lower triangle is an upper one
        for i in range(3):
            matrix = &batch.stacks[i].first
            reverse(batch.dtype, &matrix.row, &matrix.data, batch.n)
        matrix = &batch.stacks[0].first
        reverse(batch.dtype, &matrix.column, &matrix.data, batch.n)
    return run(&batch, not is_small(&batch), op or "linalg", None if op is None else SINGULAR)

cdef str SINGULAR = "expected an invertible matrix, got a singular one: pivot {} is zero"


@kernel("solve_general")
def solve_general(Tensor out not None, Tensor a not None, Tensor b, str op):
    solve(out, a, b, GENERAL, False, op)


@kernel("solve_triangle")
def solve_triangle(Tensor out not None, Tensor a not None, Tensor b not None, bint upper, bint unit):
    solve(out, a, b, UNIT_UPPER if unit else UPPER, not upper, None)


# Determinants

cdef int determinant_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    cdef double local[SMALL]
    cdef double* pivots = &local[0] if is_small(batch) else <double*>malloc(batch.n * sizeof(double))
    cdef double product = 1, logarithm = 0
    cdef int i, info = 0
    if pivots == NULL:
        return NO_MEMORY
    if is_small(batch):
        small_pivots(batch.dtype, m, pivots, batch.n)
    else:
        info = min(lapack_pivots(batch.dtype, m, pivots, batch.n), 0)
    for i in range(0 if info else batch.n):
        if m[2].data == NULL:
            product *= pivots[i]
        else:
            product *= (pivots[i] > 0) - (pivots[i] < 0)
            logarithm += log(fabs(pivots[i]))
    store_scalar(m[1].data, batch.dtype, real_scalar(product + 0.0))
    if m[2].data != NULL:
        store_scalar(m[2].data, batch.dtype, real_scalar(logarithm))
    if pivots != local:
        free(pivots)
    return info


def determinant(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.task = determinant_one
    for i, result in enumerate(out if type(out) is tuple else (out,)):
        set_stack(&batch, 1 + i, result, 0)
    run(&batch, not is_small(&batch), "linalg.det", None)


kernel("linalg_det")(determinant)
kernel("linalg_slogdet")(determinant)


# Factorisations

cdef int cholesky_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    if is_small(batch):
        return small_cholesky(batch.dtype, m, m + 1, batch.n)
    return lapack_cholesky(batch.dtype, m, m + 1, batch.n)


def cholesky(out, Tensor a not None, bint upper):
    cdef Batch batch
    a = begin(&batch, a)
    batch.task = cholesky_one
    set_stack(&batch, 1, out[0] if type(out) is tuple else out)
    if type(out) is tuple:
        batch.infos = <int32_t*>data_of((<Tensor?>out[1]).impl)
    if not upper:
        transpose(&batch.stacks[0])
        transpose(&batch.stacks[1])
    run(
        &batch, not is_small(&batch), "linalg.cholesky",
        "expected a positive-definite matrix, got one whose leading minor of order {} is not",
    )


kernel("linalg_cholesky")(cholesky)
kernel("cholesky_with_info")(cholesky)


cdef int lu_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    if not (batch.m and batch.n):
        return 0
    return lapack_lu(batch.dtype, m, m + 1, <int32_t*>m[2].data, batch.m, batch.n)


@kernel("lu_with_info")
def lu(tuple out not None, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.task, batch.infos = lu_one, <int32_t*>data_of((<Tensor?>out[2]).impl)
    set_stack(&batch, 1, out[0])
    set_stack(&batch, 2, out[1], 1)
    run(&batch, True, "linalg.lu_factor", None)


cdef int eigh_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    return lapack_eigh(batch.dtype, m, m[1].data, m + 2, batch.n) if batch.n else 0


def eigh(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.task = eigh_one
    set_stack(&batch, 1, out[0] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_stack(&batch, 2, out[1])
    run(&batch, True, "linalg.eigh", UNCONVERGED)

cdef str UNCONVERGED = "the algorithm failed to converge, with code {}"
kernel("linalg_eigh")(eigh)
kernel("linalg_eigvalsh")(eigh)


cdef int svd_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    if not (batch.m and batch.n):
        return 0
    return lapack_svd(batch.dtype, m, m + 2, m[1].data, m + 3, batch.m, batch.n, batch.option)


def svd(out, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.task, batch.option = svd_one, False
    set_stack(&batch, 1, out[1] if type(out) is tuple else out, 1)
    if type(out) is tuple:
        set_stack(&batch, 2, out[0])
        set_stack(&batch, 3, out[2])
        batch.option = (out[0].size(-1), out[2].size(-2)) == (batch.m, batch.n)
    run(&batch, True, "linalg.svd", UNCONVERGED)


kernel("linalg_svd")(svd)
kernel("linalg_svdvals")(svd)


cdef int qr_one(const Batch* batch, const Matrix* m, int64_t at) noexcept nogil:
    if not (batch.m and batch.n):
        return 0
    return lapack_qr(batch.dtype, m, m + 1, m + 2, batch.m, batch.n, batch.option)


@kernel("linalg_qr")
def qr(tuple out not None, Tensor a not None):
    cdef Batch batch
    a = begin(&batch, a)
    batch.task, batch.option = qr_one, out[1].size(-2)
    if out[0].numel():
        set_stack(&batch, 1, out[0])
    set_stack(&batch, 2, out[1])
    run(&batch, True, "linalg.qr", None)
