"""The CPU kernels of pooling."""

from libc.stdint cimport INT32_MAX, int64_t, uint64_t
from libc.string cimport memset

from c10._tensor cimport Tensor, wrap
from c10.cpu.pool cimport Task, share
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating, itemsize
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, same_sizes, sizes_of
from c10.op.cpu.engine.axis cimport load_axis
from c10.op.cpu.engine.images cimport dense_in, has_channels_last, room_in
from c10.op.cpu.engine.staging cimport copy_elements, dense
from c10.op.cpu.loops.arithmetic cimport ceil_div, real
from c10.op.cpu.loops.tiles cimport vector_bytes
from c10.op.cpu.loops.windows cimport (
    AVERAGE, MAXIMUM, SPREAD, Axis, Extent, Pooling, PoolKind, pool, pool_pixels, steps_before,
)

from c10.op.cpu.backend import kernel
from c10.op.nn.sliding_window import allocate_pooled
from c10.op.table import ops

cdef extern from *:
    ctypedef long long int128 "__int128"

cdef enum:
    PARALLEL_ELEMENTS = 16_000
    CHUNK_ELEMENTS = 4096
    SCRATCH_BYTES = 8 << 20

cdef struct PoolJob:
    Pooling pooling
    char* planes
    char* pooled
    int64_t* indices
    int64_t count, area, windows  # the number of planes, and the elements and windows in each
    int64_t together  # planes in a chunk; with the channels last, rows of windows
    int64_t at_once  # planes that share vectors
    bint failed


cdef int64_t area_of(TensorImpl impl, int dims) noexcept:
    cdef int64_t area = 1
    cdef int d
    for d in range(dim_of(impl) - dims, dim_of(impl)):
        area *= sizes_of(impl)[d]
    return area


cdef int check_planes(TensorImpl planes, TensorImpl pooled, Py_ssize_t dims) except -1:
    if not (2 <= dims <= min(dim_of(planes), 3) and dim_of(pooled) == dim_of(planes)):
        raise RuntimeError(f"pool: expected settings for 2 or 3 of the dimensions, got {dims}")
    cdef int d
    for d in range(dim_of(planes) - dims):
        if sizes_of(planes)[d] != sizes_of(pooled)[d]:
            raise RuntimeError(f"pool: expected windows for the last {dims} dimensions alone")
    if not planes.numel:
        raise RuntimeError("pool: expected planes that have elements")
    return 0


cdef void begin(PoolJob* job, TensorImpl planes, TensorImpl pooled, int dims) noexcept:
    job.planes, job.pooled, job.indices, job.failed = data_of(planes), data_of(pooled), NULL, False
    job.area, job.windows = area_of(planes, dims), area_of(pooled, dims)
    job.count, job.pooling.dtype = planes.numel // job.area, <DType>planes.dtype


cdef void share_out(PoolJob* job, Task task, int64_t chunks) noexcept:
    share(task, job, chunks, job.count * (job.area + job.windows) >= PARALLEL_ELEMENTS)


cdef void pool_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>context
    cdef int64_t size = itemsize(job.pooling.dtype), plane = chunk * job.together
    cdef int64_t end = min(plane + job.together, job.count), step = min(job.at_once, end - plane)
    cdef char* scratch = NULL
    if step > 2:
        scratch = workspace(KERNEL, (job.area + 2 * job.windows) * vector_bytes)
    if not scratch:
        step = 1
    while plane < end:
        pool(
            &job.pooling, job.planes + plane * job.area * size,
            job.pooled + plane * job.windows * size,
            job.indices + plane * job.windows if job.indices else NULL, min(step, end - plane),
            scratch,
        )
        plane += step


cdef void pool_rows(void* context, int64_t chunk) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>context
    cdef const Pooling* p = &job.pooling
    cdef int64_t size = itemsize(p.dtype), bands = ceil_div(p.down.windows, job.together)
    cdef int64_t plane = chunk // bands * p.channels, top = chunk % bands * job.together
    if p.form == SPREAD:
        memset(job.planes + plane * job.area * size, 0, p.channels * job.area * size)
    pool_pixels(
        p, job.planes + plane * job.area * size, job.pooled + plane * job.windows * size,
        job.indices + plane * job.windows if job.indices else NULL, top,
        min(job.together, p.down.windows - top),
    )


cdef Extent extent_of(const Axis* axis, int64_t i, bint count_padding, double divisor) noexcept:
    cdef int64_t start = i * axis.stride - axis.padding, skipped, taps
    if not axis.kernel:
        start = <int64_t>(<int128>i * axis.size // axis.windows)
        taps = <int64_t>((<int128>(i + 1) * axis.size - 1) // axis.windows) + 1 - start
        return Extent(start, taps, divisor or taps, 1)
    skipped = steps_before(start, axis.dilation, 0)
    taps = max(min(steps_before(start, axis.dilation, axis.size), axis.kernel) - skipped, 0)
    if not divisor:
        divisor = min(axis.kernel, axis.size + axis.padding - start) if count_padding else taps
    return Extent(min(start + skipped * axis.dilation, axis.size - 1), taps, divisor, 1)


cdef void find_rows(Pooling* p, const Axis* deep, bint count_padding, double divisor) noexcept:
    """Then `p.down` spans the depth too."""
    cdef Extent layer, row
    cdef int64_t i, j
    for j in range(p.down.windows):
        p.rows[j] = extent_of(&p.down, j, count_padding, divisor != 0)
    for i in range(deep.windows - 1, -1, -1):
        layer = extent_of(deep, i, count_padding, divisor)
        for j in range(p.down.windows):
            row = p.rows[j]
            p.rows[i * p.down.windows + j] = Extent(
                layer.first * p.down.size + row.first, row.taps, layer.share * row.share, layer.taps
            )
    p.layer_step = min(deep.dilation, deep.size) * p.down.size * p.across.size
    p.down.size, p.down.windows = deep.size * p.down.size, deep.windows * p.down.windows


cdef void find_columns(Pooling* p, bint count_padding, double divisor) noexcept:
    cdef int64_t i = 0
    while i < p.across.windows:
        p.columns[i] = extent_of(&p.across, i, count_padding, divisor)
        i = max(i + 1, p.end_even if i == p.first_even else 0)


cdef bint find_even_columns(Pooling* p, int64_t least) noexcept:
    """Find the columns that can be pooled a vector at a time. False if fewer than `least`."""
    cdef int64_t first = 0, last = p.across.windows - 1
    if p.form == SPREAD or not p.across.kernel or p.across.stride > 2 or last < least:
        return False
    while first < last and extent_of(&p.across, first, False, 0).taps < p.across.kernel:
        first += 1
    while first < last and extent_of(&p.across, last, False, 0).taps < p.across.kernel:
        last -= 1
    if last - first >= least:
        p.first_even, p.end_even = first, last
    return last - first >= least


cdef int64_t planes_at_once(PoolJob* job, int64_t lanes) noexcept:
    if find_even_columns(&job.pooling, 3 * lanes // 2):
        return 1
    if job.pooling.form == SPREAD and extent_of(&job.pooling.across, 0, 0, 0).taps >= 4 * lanes:
        return 1  # The rows of one window fill vectors by themselves.
    return 1 if job.area + 2 * job.windows > SCRATCH_BYTES // vector_bytes else lanes


cdef int run_in_two_passes(
    PoolKind form, Tensor volumes, Tensor pooled, tuple settings, bint with_pad, double divisor
) except -1:
    """Pool each layer, and then the depth. Layers fill vectors where a few volumes would not."""
    cdef Tensor layers = allocate_pooled(volumes, tuple(pooled.shape[-2:]), None)
    size, stride, padding, dilation = [setting[1:] for setting in settings]
    run(form, volumes.impl, layers.impl, None, size, stride, padding, dilation, with_pad, divisor)
    layers, pooled = layers.flatten(-2), pooled.detach().flatten(-2)
    size, stride, padding, dilation = [(settings[i][0], int(i != 2)) for i in range(4)]
    divisor = divisor != 0
    run(form, layers.impl, pooled.impl, None, size, stride, padding, dilation, with_pad, divisor)
    return 0


cdef int run(
    PoolKind form, TensorImpl planes, TensorImpl pooled, TensorImpl indices,
    tuple size, stride, padding, dilation, bint count_padding, double divisor,
) except -1:
    check_planes(planes, pooled, len(size))
    cdef int dtype = arithmetic_dtype(planes.dtype), dim = dim_of(planes), dims = len(size)
    if not is_floating(dtype):
        dtype = DType.FLOAT32 if itemsize(dtype) <= 2 else DType.FLOAT64
    if indices is not None and area_of(planes, dims) > INT32_MAX:
        dtype = DType.FLOAT64  # whose lanes are wide enough for the indices
    cdef TensorImpl out = planes if form == SPREAD else pooled
    cdef int64_t lanes = vector_bytes // itemsize(dtype), channels = sizes_of(planes)[dim > 1]
    if (
        dims == 3 and indices is None and form != SPREAD and planes.dtype == dtype
        and 4 * PARALLEL_ELEMENTS < planes.numel < 2 * lanes * area_of(planes, 3)
        and planes.contiguous and pooled.contiguous and (not size[2] or stride[2] > 2)
    ):
        load_axis(planes, pooled, 0, size, stride, padding, dilation)  # for its checks
        settings = size, stride, padding, dilation
        return run_in_two_passes(form, wrap(planes), wrap(pooled), settings, count_padding, divisor)
    cdef bint last = (
        dim == dims + 2 and has_channels_last(planes) and channels >= lanes
        and not (form == SPREAD and channels % lanes)
    )
    cdef TensorImpl result = room_in(out, dtype, last, "pool"), places = None
    cdef PoolJob job
    if form == SPREAD:
        planes, pooled = result, dense_in(pooled, dtype, last, "pool")
    else:
        planes, pooled = dense_in(planes, dtype, last, "pool"), result
    begin(&job, planes, pooled, dims)
    cdef Pooling* p = &job.pooling
    cdef Axis deep = Axis(1, 1, 1, 1, 0, 1)
    if dims == 3:
        deep = load_axis(planes, pooled, 0, size, stride, padding, dilation)
    p.down = load_axis(planes, pooled, dims - 2, size, stride, padding, dilation)
    p.across = load_axis(planes, pooled, dims - 1, size, stride, padding, dilation)
    cdef int64_t rows = deep.windows * p.down.windows
    cdef Storage extents = new_storage((rows + p.across.windows) * sizeof(Extent), False)
    p.form, p.first_even, p.end_even = form, 0, 0
    p.rows, p.columns = <Extent*>extents.data, <Extent*>extents.data + rows
    job.at_once = 1 if last else planes_at_once(&job, lanes)
    find_rows(p, &deep, count_padding, divisor)
    find_columns(p, count_padding, divisor != 0)
    if indices is not None:
        places = room_in(indices, DType.INT64, last, "pool")
        job.indices = <int64_t*>data_of(places)
    if last:
        p.channels, job.together = channels, rows
        if form != SPREAD:  # whose windows overlap in what they write
            job.together = PARALLEL_ELEMENTS // (channels * p.across.size) + 1
        share_out(&job, pool_rows, job.count // channels * ceil_div(rows, job.together))
    else:
        job.together = job.at_once * ceil_div(CHUNK_ELEMENTS, job.at_once * job.area)
        share_out(&job, pool_chunk, ceil_div(job.count, job.together))
    copy_elements(indices, places)
    return copy_elements(out, result)


cdef bint suits_floats(Tensor input, dilation) except -1:
    """Whether the floating loops suit: integers must convert exactly, and never give -inf."""
    if is_floating(input.impl.dtype):
        return True
    if input.impl.dtype == DType.BOOL or not input.impl.numel or max(dilation) != 1:
        return False
    if itemsize(input.impl.dtype) < 8:
        return True
    cdef TensorImpl values = dense(input.impl, input.impl.dtype, "pool")
    cdef const uint64_t* words = <uint64_t*>data_of(values)
    cdef uint64_t bits = 0
    cdef int64_t i
    for i in range(values.numel):
        bits |= words[i] + (1ULL << 53)
    return values.dtype == DType.INT64 and not bits >> 54


@kernel("max_pool_with_indices")
def max_pool_with_indices(
    tuple out not None, Tensor input not None, windows, size, stride, padding, dilation
):
    cdef Tensor values, indices
    values, indices = out
    if not values.impl.numel:
        return
    if not suits_floats(input, dilation):
        return NotImplemented
    run(MAXIMUM, input.impl, values.impl, indices.impl, size, stride, padding, dilation, 0, 0)


@kernel("max_pool")
def max_pool(Tensor input not None, tuple windows not None, size, stride, padding, dilation):
    if not suits_floats(input, dilation):
        return NotImplemented
    cdef Tensor out = allocate_pooled(input, windows, None)
    if out.impl.numel:
        run(MAXIMUM, input.impl, out.impl, None, size, stride, padding, dilation, 0, 0)
    return out


cdef int run_average(PoolKind form, TensorImpl planes, TensorImpl means, tuple settings) except -1:
    _, size, stride, padding, count_padding, divisor = settings
    dilation = (1,) * len(size)
    return run(form, planes, means, None, size, stride, padding, dilation, count_padding, divisor)


@kernel("avg_pool")
def avg_pool(Tensor out not None, Tensor input not None, *settings):
    if not out.impl.numel:
        return
    if is_floating(input.impl.dtype):
        run_average(AVERAGE, input.impl, out.impl, settings)
        return
    reals = input.double()
    if reals.norm(1).item() >= 2.0 ** 52:  # Sums would be inexact, and a mean might round up.
        return NotImplemented
    out.copy_(ops.avg_pool(reals, *settings).long())


@kernel("avg_pool_backward")
def avg_pool_backward(Tensor out not None, Tensor means not None, *settings):
    if not is_floating(out.impl.dtype):
        raise RuntimeError(f"avg_pool_backward: expected a floating dtype, got {out.dtype}")
    if not means.impl.numel:
        out.zero_()
    elif out.impl.numel:
        run_average(SPREAD, out.impl, means.impl, settings)


cdef inline void add_at(PoolJob* job, real* planes, int64_t index) noexcept nogil:
    """One plane, or one image whose channels are last."""
    cdef int64_t i, area = job.area, channels = job.pooling.channels, channel = 0
    cdef real* plane = planes + index * area * channels
    cdef const real* values = <real*>job.pooled + index * job.windows * channels
    cdef const int64_t* places = job.indices + index * job.windows * channels
    memset(plane, 0, area * channels * sizeof(real))
    for i in range(job.windows * channels):
        if 0 <= places[i] < area:
            plane[places[i] * channels + channel] += values[i]
        else:
            job.failed = True
        channel = channel + 1 if channel + 1 < channels else 0


cdef void unpool_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>context
    cdef int64_t count = job.count // job.pooling.channels, plane
    for plane in range(chunk * job.together, min((chunk + 1) * job.together, count)):
        if job.pooling.dtype == DType.FLOAT32:
            add_at(job, <float*>job.planes, plane)
        else:
            add_at(job, <double*>job.planes, plane)


@kernel("max_pool_backward")
def max_pool_backward(Tensor out not None, Tensor values not None, Tensor indices not None, sizes):
    cdef int dtype = arithmetic_dtype(out.impl.dtype)
    cdef PoolJob job
    if not is_floating(dtype) or not same_sizes(values.impl, indices.impl):
        raise RuntimeError("max_pool_backward: expected floating values, and an index for each")
    if not out.impl.numel:
        return
    check_planes(out.impl, values.impl, len(sizes))
    cdef bint last = dim_of(out.impl) == len(sizes) + 2 and has_channels_last(out.impl)
    cdef TensorImpl result = room_in(out.impl, dtype, last, "max_pool_backward")
    cdef TensorImpl pooled = dense_in(values.impl, dtype, last, "max_pool_backward")
    cdef TensorImpl places = dense_in(indices.impl, DType.INT64, last, "max_pool_backward")
    begin(&job, result, pooled, len(sizes))
    job.pooling.channels = sizes_of(result)[1] if last else 1
    job.indices = <int64_t*>data_of(places)
    job.together = CHUNK_ELEMENTS // (job.area * job.pooling.channels) + 1
    share_out(&job, unpool_chunk, ceil_div(job.count // job.pooling.channels, job.together))
    if job.failed:
        raise RuntimeError(
            f"max_pool_backward: expected indices from 0 to {job.area - 1}, got one outside"
        )
    copy_elements(out.impl, result)
