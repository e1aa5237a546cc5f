"""The CPU kernels of distances, for a p of 1, 2 or infinity."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, is_floating, itemsize
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.distances cimport STRIPE, Distances, add_gradients, finish_distances
from c10.op.cpu.loops.reduction cimport SQUARES, fold_loop
from c10.op.registry cimport allocate_dense, backend_of

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    CHUNK = 1 << 15  # pairs of points
    SHORT = 12  # Up to this length of a point, or this many differences in all, no product pays.
    FEW = 1 << 16
    NARROW = 16  # With fewer columns than this, long points are better folded along their length.


cdef struct DistanceJob:
    Distances whole  # of the first matrices in the batch
    int64_t rows  # in each matrix
    int64_t all_rows
    int64_t rows_per_chunk
    bint failed
    char* into  # for gradients
    const char* grad


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef DistanceJob* job = <DistanceJob*>context
    cdef Distances part = job.whole
    cdef int64_t size = itemsize(part.dtype), row = chunk * job.rows_per_chunk, skipped, stop
    cdef int64_t end = min(row + job.rows_per_chunk, job.all_rows)
    cdef char* scratch = workspace(KERNEL, part.length * size)
    if scratch == NULL:
        job.failed = True
        return
    while row < end:
        skipped = row // job.rows * part.columns * size
        part.second = job.whole.second + skipped * part.length
        if part.transposed == NULL:
            part.second_squares = job.whole.second_squares + skipped
        else:
            part.transposed = job.whole.transposed + skipped * part.length
        stop = min(end, (row // job.rows + 1) * job.rows)
        finish_distances(&part, row, stop, scratch)
        row = stop


cdef Tensor squares_of(Tensor points, int64_t length):
    cdef TensorImpl rows = dense(points.impl, points.impl.dtype, "cdist")
    cdef Tensor squares = points.new_empty(rows.numel // length)
    fold_loop(SQUARES, <DType>rows.dtype, False)(
        data_of(rows), length, squares.impl.numel, length, data_of(squares.impl), NULL
    )
    return squares


@kernel("cdist_forward")
def cdist_forward(Tensor out not None, Tensor x1 not None, Tensor x2 not None, double p):
    if is_narrow(x2.impl):
        return NotImplemented
    return distances(out, x1, x2, p)


@kernel("euclidean_distances")
def euclidean_distances(Tensor out not None, Tensor x1 not None, Tensor x2 not None):
    return distances(out, x1, x2, 2)


cdef bint is_narrow(TensorImpl points) noexcept:
    cdef const int64_t* sizes = sizes_of(points) + dim_of(points) - 2
    return sizes[0] < NARROW and sizes[1] > 16 * sizes[0]


cdef object distances(Tensor out, Tensor x1, Tensor x2, double p):
    cdef TensorImpl result = out.impl
    cdef TensorImpl first = dense(x1.impl, result.dtype, "cdist")
    cdef TensorImpl second = dense(x2.impl, result.dtype, "cdist")
    cdef int64_t length = sizes_of(first)[dim_of(first) - 1]
    cdef TensorImpl transposed
    cdef Tensor first_squares, second_squares
    cdef DistanceJob job
    if not (result.numel and length):
        return NotImplemented
    job.whole = Distances(
        <DType>result.dtype, p, sizes_of(result)[dim_of(result) - 1], length, data_of(result),
        data_of(first), data_of(second), NULL, NULL, NULL,
    )
    if p != 2 or length <= SHORT or result.numel <= FEW // length:
        transposed = dense((<Tensor>x2.mT).impl, result.dtype, "cdist")
        job.whole.transposed = data_of(transposed)
    else:
        origin = x2.mean(-2, True).nan_to_num_(0, 0, 0)
        left, right = x1 - origin, x2 - origin
        first_squares, second_squares = squares_of(left, length), squares_of(right, length)
        job.whole.first_squares = data_of(first_squares.impl)
        job.whole.second_squares = data_of(second_squares.impl)
        ops.matmul(left, right.mT, out=out)
    cdef int64_t pairs = CHUNK if p == 2 else ceil_div(4 * CHUNK, length)
    job.rows, job.all_rows = sizes_of(first)[dim_of(first) - 2], first.numel // length
    job.rows_per_chunk, job.failed = ceil_div(pairs, job.whole.columns), False
    share(run_chunk, &job, ceil_div(job.all_rows, job.rows_per_chunk), result.numel > 2 * pairs)
    if job.failed:
        raise MemoryError("cdist: no memory is left for scratch space")


cdef void run_stripe(void* context, int64_t chunk) noexcept nogil:
    cdef DistanceJob* job = <DistanceJob*>context
    cdef Distances part = job.whole
    cdef int64_t stripes = ceil_div(part.columns, STRIPE), start = chunk % stripes * STRIPE
    cdef int64_t skipped = chunk // stripes * itemsize(part.dtype)
    part.first += skipped * job.rows * part.length
    part.transposed += skipped * part.columns * part.length
    part.out += skipped * job.rows * part.columns
    add_gradients(
        &part, job.into + chunk * STRIPE * part.length * itemsize(part.dtype),
        job.grad + skipped * job.rows * part.columns, job.rows, start,
        min(part.columns - start, <int64_t>STRIPE),
    )


@kernel("cdist_backward")
def cdist_backward(
    Tensor out not None, Tensor grad not None, Tensor x1 not None, Tensor x2 not None, double p,
    Tensor result not None,
):
    cdef DType dtype = <DType>out.impl.dtype
    cdef int64_t columns = sizes_of(x2.impl)[dim_of(x2.impl) - 2]
    if not (out.impl.numel and grad.impl.numel) or is_narrow(x2.impl):
        return NotImplemented
    cdef TensorImpl first = dense(x1.impl, dtype, "cdist"), grads = dense(grad.impl, dtype, "cdist")
    cdef TensorImpl transposed = dense((<Tensor>x2.mT).impl, dtype, "cdist")
    cdef TensorImpl found = grads if p == 1 else dense(result.impl, dtype, "cdist")
    cdef int64_t stripes = ceil_div(columns, STRIPE)
    *batch, _, length = x2.shape
    cdef Tensor sums = x2.new_zeros((*batch, stripes, length, <int>STRIPE))
    cdef DistanceJob job
    job.whole = Distances(
        dtype, p, columns, sizes_of(first)[dim_of(first) - 1], data_of(found), data_of(first), NULL,
        NULL, NULL, data_of(transposed),
    )
    job.rows = sizes_of(first)[dim_of(first) - 2]
    job.into, job.grad = data_of(sums.impl), data_of(grads)
    cdef int64_t chunks = grads.numel // (job.rows * columns) * stripes
    share(run_stripe, &job, chunks, grads.numel > 4 * CHUNK // job.whole.length)
    out.copy_(sums.mT.flatten(-3, -2).narrow(-2, 0, columns))


@kernel("pdist")
def pdist(Tensor input not None, double p):
    """For a few points, in float64. Squares that leave its range go to the op's definition."""
    cdef TensorImpl points = input.impl
    cdef int dtype = points.dtype
    if not (p == 2 and dim_of(points) == 2 and is_floating(dtype) and points.numel):
        return NotImplemented
    cdef int64_t rows = sizes_of(points)[0], length = sizes_of(points)[1], i, j, k
    if points.numel > 2 * FEW // rows or length > 64:
        return NotImplemented
    cdef int64_t count = rows * (rows - 1) // 2
    cdef Tensor out = allocate_dense(backend_of(points), DType.FLOAT64, &count, 1, "pdist")
    points = dense(points, DType.FLOAT64, "pdist")
    cdef const double* x = <double*>data_of(points)
    cdef double* found = <double*>data_of(out.impl)
    cdef double total, gap
    for i in range(rows):
        for j in range(i + 1, rows):
            total = 0
            for k in range(length):
                gap = x[i * length + k] - x[j * length + k]
                total += gap * gap
            if dtype == DType.FLOAT64 and not 1e-290 < total < INFINITY:
                return NotImplemented
            found[0] = sqrt(total)
            found += 1
    return out.to(input.dtype)
