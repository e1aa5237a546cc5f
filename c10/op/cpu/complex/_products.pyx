"""The CPU kernels of complex matrix products, and of `prod`.

Small products run on the real register tiles, and large ones on OpenBLAS, both on the pool.
"""

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, wrap
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, Element, itemsize, real_dtype
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.blas.batching cimport Strided, fold_batch
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.engine.sums cimport doubles
from c10.op.cpu.engine.table cimport Entry, find_loop
from c10.op.cpu.loops.arithmetic cimport ceil_div, real
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.tiles cimport (
    BatchDim, Product, RawMatrix, element, even_share, outer_tiles, transposed,
)

cdef enum:
    ROW_MAJOR = 101  # CBLAS's constants
    AS_IS = 111
    TRANSPOSED = 112
    TINY = 64  # multiply-adds, for which a call of BLAS costs more than the work
    SMALL = 1024  # elements in each matrix of a product that is made a real one
    GRAIN = 16384  # elements read, or an eighth as many multiply-adds, that are worth a thread
    MAX_PARTS = 16
    BLOCK = 256  # elements of `prod`

ctypedef void (*Gemm)(
    int, int, int, int, int, int, void*, char*, int, char*, int, void*, char*, int
) noexcept nogil
ctypedef void (*Gemv)(
    int, int, int, int, void*, char*, int, char*, int, void*, char*, int
) noexcept nogil
ctypedef void (*Dot)(int, char*, int, char*, int, void*) noexcept nogil

cdef struct Blas:
    Gemm gemm
    Gemv gemv
    Dot dots[2]  # the second conjugates its first vector
    Element one, zero

cdef struct Job:
    Product product
    Blas* blas
    BatchDim* dims
    int dim_count
    bint conjugates, is_small
    int64_t count, per_chunk  # products in the batch, and in each chunk
    int64_t parts, part_size  # of each product: along k for a dot, else along m or n
    Element sums[MAX_PARTS]

cdef Blas libraries[2]
cdef object openblas = None


cdef Blas* blas_for(int dtype) except NULL:
    global openblas
    cdef Blas* blas = &libraries[dtype == DType.COMPLEX128]
    cdef double one = 1
    if blas.gemm == NULL:
        from c10.cpu import openblas
        name = "cblas_z" if dtype == DType.COMPLEX128 else "cblas_c"
        convert(&blas.one, dtype, 1, &one, DType.FLOAT64, 1, 1)
        blas.gemv = <Gemv><size_t>openblas.address(name + "gemv")
        blas.dots[0] = <Dot><size_t>openblas.address(name + "dotu_sub")
        blas.dots[1] = <Dot><size_t>openblas.address(name + "dotc_sub")
        blas.gemm = <Gemm><size_t>openblas.address(name + "gemm")
    return blas


cdef inline Strided strided(TensorImpl impl) except *:
    return Strided(
        data_of(impl), sizes_of(impl), strides_of(impl), dim_of(impl), itemsize(impl.dtype)
    )


cdef int pitch(RawMatrix x, int64_t rows, int64_t columns, int size) noexcept nogil:
    """BLAS's leading dimension if the rows are dense, or else 0."""
    cdef int64_t step = x.row_stride // size if rows > 1 else columns
    return <int>step if (x.column_stride == size or columns == 1) and (
        columns <= step <= INT_MAX
    ) else 0


cdef bint suits_blas(RawMatrix x, int64_t rows, int64_t columns, int size) noexcept nogil:
    return pitch(x, rows, columns, size) or pitch(transposed(x), columns, rows, size)


cdef void multiply_plainly(real* kind, const Product* p, bint conjugates) noexcept nogil:
    cdef int64_t i, j, k
    cdef real x, y, turn = -1 if conjugates else 1
    cdef real* a
    cdef real* b
    for i in range(p.m):
        for j in range(p.n):
            x = y = 0
            for k in range(p.k):
                a, b = <real*>element(&p.a, i, k), <real*>element(&p.b, k, j)
                x += a[0] * b[0] - turn * a[1] * b[1]
                y += a[0] * b[1] + turn * a[1] * b[0]
            a = <real*>element(&p.out, i, j)
            a[0], a[1] = x, y


cdef void multiply_as_real(real* kind, const Product* p) noexcept nogil:
    """A row of `a` is 2 k real factors: of each row of `b`, and of i times that row."""
    cdef real room[4 * SMALL]
    cdef real* row = room
    cdef const real* z
    cdef int64_t j, k, size = sizeof(real), width = 2 * p.n
    cdef Product parts = p[0]
    for k in range(p.k):
        for j in range(p.n):
            z = <real*>element(&p.b, k, j)
            row[2 * j], row[2 * j + 1], row[width + 2 * j], row[width + 2 * j + 1] = (
                z[0], z[1], -z[1], z[0]
            )
        row += 2 * width
    parts.dtype, parts.k, parts.n = real_dtype(p.dtype), 2 * p.k, width
    parts.b, parts.alpha, parts.beta = RawMatrix(<char*>room, width * size, size), 1, 0
    parts.a.column_stride = parts.out.column_stride = size
    outer_tiles(&parts, False, NULL)


cdef void multiply_one(const Job* job, Product* p) noexcept nogil:
    cdef int size = itemsize(p.dtype), m = <int>p.m, n = <int>p.n, k = <int>p.k
    cdef Blas* blas = job.blas
    if job.is_small:
        if size == 8:
            multiply_as_real(<float*>NULL, p)
        else:
            multiply_as_real(<double*>NULL, p)
        return
    if blas == NULL:
        if size == 8:
            multiply_plainly(<float*>NULL, p, job.conjugates)
        else:
            multiply_plainly(<double*>NULL, p, job.conjugates)
        return
    if n > 1 and (m == 1 or not pitch(p.out, m, n, size)):
        p.a, p.b, p.out, m, n = transposed(p.b), transposed(p.a), transposed(p.out), n, m
    cdef int rows_a = pitch(p.a, m, k, size), columns_a = pitch(transposed(p.a), k, m, size)
    cdef int rows_b = pitch(p.b, k, n, size), columns_b = pitch(transposed(p.b), n, k, size)
    if m == n == 1:
        blas.dots[job.conjugates](k, p.a.data, columns_a, p.b.data, rows_b, p.out.data)
    elif n == 1:
        blas.gemv(
            ROW_MAJOR, AS_IS if rows_a else TRANSPOSED, m if rows_a else k, k if rows_a else m,
            &blas.one, p.a.data, rows_a or columns_a, p.b.data, rows_b, &blas.zero, p.out.data,
            pitch(p.out, m, 1, size),
        )
    else:
        blas.gemm(
            ROW_MAJOR, AS_IS if rows_a else TRANSPOSED, AS_IS if rows_b else TRANSPOSED, m, n, k,
            &blas.one, p.a.data, rows_a or columns_a, p.b.data, rows_b or columns_b, &blas.zero,
            p.out.data, pitch(p.out, m, n, size),
        )


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t first = chunk // job.parts * job.per_chunk, part = chunk % job.parts
    cdef int64_t index, rest, at, start = part * job.part_size
    cdef Product p
    cdef int d
    for index in range(first, min(first + job.per_chunk, job.count)):
        p, rest = job.product, index
        for d in range(job.dim_count - 1, -1, -1):
            at, rest = rest % job.dims[d].size, rest // job.dims[d].size
            p.a.data += at * job.dims[d].a
            p.b.data += at * job.dims[d].b
            p.out.data += at * job.dims[d].out
        if job.parts > 1 and p.m == p.n == 1:
            p.a.data, p.b.data = element(&p.a, 0, start), element(&p.b, start, 0)
            p.k, p.out.data = min(job.part_size, p.k - start), <char*>&job.sums[part]
        elif job.parts > 1 and p.m >= p.n:
            p.a.data, p.out.data = element(&p.a, start, 0), element(&p.out, start, 0)
            p.m = min(job.part_size, p.m - start)
        elif job.parts > 1:
            p.b.data, p.out.data = element(&p.b, 0, start), element(&p.out, 0, start)
            p.n = min(job.part_size, p.n - start)
        multiply_one(job, &p)


cdef int multiply_impls(
    TensorImpl out, TensorImpl a, TensorImpl b, bint flip_b, bint conjugates
) except -1:
    cdef Strided[4] parts = [strided(out), strided(a), strided(b), Strided(NULL, NULL, NULL, 0, 0)]
    cdef BatchDim dims[MAX_DIMS]
    cdef Job job
    cdef Product* p = &job.product
    cdef int d, size = itemsize(out.dtype)
    job.dim_count = fold_batch(p, dims, &parts[0], &parts[1], &parts[2], flip_b, &parts[3])
    job.dims = dims + MAX_DIMS - job.dim_count
    p.dtype, job.conjugates = <DType>out.dtype, conjugates
    job.blas, job.count, job.parts = NULL, out.numel // (p.m * p.n), 1
    cdef double work = (<double>p.m * p.n / 8 + p.m + p.n) * p.k + 16
    job.is_small = (
        min(p.m, p.n, p.k) > 1 and p.out.column_stride == size
        and max(<double>p.m * p.k, <double>p.k * p.n) <= SMALL and p.m * p.n * p.k > 8
    )
    if job.is_small and p.a.column_stride != size:
        return multiply_impls(out, dense(a, a.dtype, "matmul"), b, flip_b, conjugates)
    if p.m == p.n == job.count == 1 and TINY < p.k <= 4 * GRAIN and not (
        a.contiguous and b.contiguous
    ):  # BLAS has no vector loop for a strided dot.
        a, b = dense(a, a.dtype, "matmul"), dense(b, b.dtype, "matmul")
        return multiply_impls(out, a, b, flip_b, conjugates)
    if not job.is_small and <double>p.m * p.n * p.k > TINY and max(p.m, p.n, p.k) <= INT_MAX:
        if not suits_blas(p.a, p.m, p.k, size) and not a.contiguous:
            return multiply_impls(out, dense(a, a.dtype, "matmul"), b, flip_b, conjugates)
        if not suits_blas(p.b, p.k, p.n, size) and not b.contiguous:
            return multiply_impls(out, a, dense(b, b.dtype, "matmul"), flip_b, conjugates)
        if suits_blas(p.a, p.m, p.k, size) and suits_blas(p.b, p.k, p.n, size) and (
            suits_blas(p.out, p.m, p.n, size)
        ):
            job.blas = blas_for(out.dtype)
            if work > GRAIN // 4:
                openblas.use_one_thread()
    cdef bint is_dot = p.m == p.n == 1
    cdef int64_t length = p.k if is_dot else max(p.m, p.n)
    if work > 2 * GRAIN and job.count < MAX_PARTS and (job.count == 1 or not is_dot):
        job.parts = <int64_t>min(work / GRAIN, MAX_PARTS) & -2
        if not is_dot:  # Each part reads the whole of the other factor, and may cut rows short.
            job.parts = min(job.parts, 2 + 2 * (length // 1024))
        job.part_size = (ceil_div(length, job.parts) + 7) & -8
        job.parts = ceil_div(length, job.part_size)
    job.per_chunk = even_share(job.count, 1 + <int64_t>(GRAIN / work))
    cdef int64_t chunks = ceil_div(job.count, job.per_chunk) * job.parts
    share(run_chunk, &job, chunks, chunks > 1 or work > GRAIN)
    cdef double total[2]
    cdef double term[2]
    if is_dot and job.parts > 1:
        total[0] = total[1] = 0
        for d in range(job.parts):
            convert(term, DType.COMPLEX128, 1, &job.sums[d], out.dtype, 1, 1)
            total[0], total[1] = total[0] + term[0], total[1] + term[1]
        convert(p.out.data, out.dtype, 1, total, DType.COMPLEX128, 1, 1)
    return 0


def multiply(Tensor out not None, Tensor a not None, Tensor b not None, flip_b, conjugates):
    """`a @ b`, or `a @ b.mT`, into an `out` that has elements. Only a dot `conjugates` its `a`."""
    multiply_impls(out.impl, a.impl, b.impl, flip_b, conjugates)


# The products down the columns of `count` dense matrices, each of whose rows are cut into `parts`.
cdef struct Columns:
    Entry* mul
    int dtype
    char* source
    char* results
    int64_t count, length, inner, parts, per_chunk

cdef enum:
    SMALL_MATRIX = 64  # elements

cdef Entry muls[2]


cdef void multiply_rows(
    const Columns* job, char* results, char* source, int64_t length
) noexcept nogil:
    """Short rows go through the loop several at a time, and their products are then halved."""
    cdef Element totals[BLOCK]
    cdef char* data[3]
    cdef int64_t inner = job.inner, pitch = inner * itemsize(job.dtype), count
    cdef int64_t rows = max(min(BLOCK // inner, length), 1), done = rows
    data[0] = data[1] = <char*>totals if rows > 1 else results
    convert(data[0], job.dtype, 1, source, job.dtype, 1, rows * inner)
    while done < length:
        data[2], count = source + done * pitch, min(rows, length - done)
        job.mul.loop(data, count * inner, job.mul.aux)
        done += count
    while rows > 1:
        count, rows = rows // 2, rows - rows // 2
        data[2] = data[0] + rows * pitch
        job.mul.loop(data, count * inner, job.mul.aux)
    if data[0] != results:
        convert(results, job.dtype, 1, totals, job.dtype, 1, inner)


cdef void run_columns(void* context, int64_t chunk) noexcept nogil:
    cdef const Columns* job = <Columns*>context
    cdef int64_t pitch = job.inner * itemsize(job.dtype), first = chunk * job.per_chunk, task, start
    for task in range(first, min(first + job.per_chunk, job.count * job.parts)):
        start = task * job.length // job.parts
        multiply_rows(
            job, job.results + task * pitch, job.source + start * pitch,
            (task + 1) * job.length // job.parts - start,
        )


cdef int multiply_columns(Columns job) except -1:
    cdef int64_t work = job.length * job.inner
    cdef char* results = job.results
    cdef Storage partials
    job.parts = max(min(MAX_PARTS // job.count, work // GRAIN, job.length // 32), 1)
    job.per_chunk = 1 + GRAIN // work
    if job.parts > 1:
        partials = doubles(2 * job.count * job.parts * job.inner)
        job.results = partials.data
    cdef int64_t chunks = ceil_div(job.count * job.parts, job.per_chunk)
    share(run_columns, &job, chunks, chunks > 1 or work > GRAIN)
    if job.parts > 1:
        job.source, job.results, job.length = job.results, results, job.parts
        multiply_columns(job)
    return 0


def multiply_along(TensorImpl out not None, TensorImpl input not None, int axis):
    """The product along an axis, or if that is negative of all elements, into a dense `out`."""
    cdef int dtype = out.dtype, d
    cdef Entry* mul = &muls[dtype == DType.COMPLEX128]
    cdef double one = 1
    cdef int64_t length = input.numel // out.numel, inner = 1
    if not length:
        convert(data_of(out), dtype, 1, &one, DType.FLOAT64, 0, out.numel)
        return
    if mul.loop == NULL:
        find_loop("mul", dtype, mul)
    for d in range(axis + 1, dim_of(input) if axis >= 0 else 0):
        inner *= sizes_of(input)[d]
    if inner < out.numel and (length * inner < SMALL_MATRIX or not input.contiguous):
        # One wide matrix saves the calls for many small ones, and may save a copy.
        moved = wrap(input).detach().movedim(axis, 0)
        if length * inner < SMALL_MATRIX or moved.is_contiguous():
            input, inner = (<Tensor>moved).impl, out.numel
    input = dense(input, dtype, "prod")
    multiply_columns(
        Columns(mul, dtype, data_of(input), data_of(out), out.numel // inner, length, inner, 1, 1)
    )
