"""CPU kernels of flips, repeats, padding and triangles."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, share
from c10.guts.dtype cimport DType, Element, itemsize
from c10.guts.geometry cimport Geometry, add_overflows, mul_overflows
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport CHUNK_BYTES, copy_elements, copy_region, dense, integers
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.moves cimport copy_bytes
from c10.op.registry cimport allocate_dense, backend_of, find_backend

from c10.op.cpu.backend import kernel

cdef enum:
    MAX_TRIANGLE_ROWS = 32768


@kernel("flip", takes_complex=True)
def flip(Tensor out not None, Tensor input not None, tuple dims not None):
    cdef TensorImpl source = input.impl
    cdef Geometry region, backwards
    cdef int d
    if not source.numel:
        return
    cdef char* start = data_of(source)
    load_geometry(&region, out.impl)
    load_geometry(&backwards, source)
    for d in dims:
        start += (backwards.sizes[d] - 1) * backwards.strides[d] * itemsize(source.dtype)
        backwards.strides[d] = -backwards.strides[d]
    copy_region(out.impl, &region, start, source.dtype, backwards.strides, region.dim)


@kernel("constant_pad_nd", takes_complex=True)
def constant_pad_nd(Tensor out not None, Tensor input not None, tuple widths not None, value):
    cdef TensorImpl result = out.impl, source = input.impl
    cdef Geometry region
    cdef Scalar scalar
    cdef Element element
    cdef int64_t before, after, start
    cdef int d
    if not result.numel:
        return
    unpack_scalar(value, &scalar)
    store_scalar(&element, result.dtype, scalar)
    load_geometry(&region, result)
    # Fill the two borders of each dimension in turn, and narrow the region to what lies between.
    for d in range(region.dim):
        before, after = widths[d]
        start = region.offset
        if before:
            region.sizes[d] = before
            copy_region(result, &region, <char*>&element, result.dtype, NULL, 0)
        if after:
            region.sizes[d] = after
            region.offset += (before + sizes_of(source)[d]) * region.strides[d]
            copy_region(result, &region, <char*>&element, result.dtype, NULL, 0)
        region.offset, region.sizes[d] = start + before * region.strides[d], sizes_of(source)[d]
        if not region.sizes[d]:
            return
    copy_region(result, &region, data_of(source), source.dtype, strides_of(source), region.dim)


# A dimension that is padded with copies of its own slices. Numbering the input's slices from 0, the
# slice at -1 - i is a copy of `start + i * turn`, and that at `size + i` of `end - i * turn`.
cdef struct Border:
    int64_t size, before, after
    int64_t start, end, turn
    int64_t step, source_step  # in bytes

cdef struct Padding:
    char* out
    const char* source
    int64_t blocks, blocks_per_chunk
    int dim
    Border borders[MAX_DIMS + 1]  # the first has the steps between blocks


cdef inline void fill_border(const Border* border, char* inside, int64_t step) noexcept nogil:
    cdef int64_t i
    for i in range(border.before):
        copy_bytes(inside - (1 + i) * step, inside + (border.start + i * border.turn) * step, step)
    for i in range(border.after):
        copy_bytes(
            inside + (border.size + i) * step, inside + (border.end - i * border.turn) * step, step
        )


cdef void pad_blocks(
    const Border* outer, int dims, char* out, const char* source, int64_t count
) noexcept nogil:
    cdef Border border = outer[1]
    cdef char* inside = out + border.before * border.step
    for _ in range(count):
        if dims > 1:
            pad_blocks(outer + 1, dims - 1, inside, source, border.size)
        else:
            copy_bytes(inside, source, border.size * border.step)
        if border.step == 4:
            fill_border(&border, inside, 4)
        else:
            fill_border(&border, inside, border.step)
        inside, source = inside + outer.step, source + outer.source_step


cdef void pad_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Padding* job = <Padding*>context
    cdef int64_t first = chunk * job.blocks_per_chunk
    pad_blocks(
        job.borders, job.dim, job.out + first * job.borders[0].step,
        job.source + first * job.borders[0].source_step,
        min(job.blocks_per_chunk, job.blocks - first),
    )


@kernel("border_pad_nd", takes_complex=True)
def border_pad_nd(Tensor out not None, Tensor input not None, tuple pad not None, str mode):
    if not out.impl.numel:
        return
    cdef TensorImpl source = dense(input.impl, input.impl.dtype, "pad")
    cdef int64_t step = itemsize(source.dtype), source_step = step, size
    cdef Padding job
    cdef Border* border
    cdef int i
    job.out, job.source, job.dim = data_of(out.impl), data_of(source), len(pad) // 2
    for i in range(job.dim):
        border, size = &job.borders[job.dim - i], sizes_of(source)[dim_of(source) - 1 - i]
        border[0] = Border(size, pad[2 * i], pad[2 * i + 1], 0, size - 1, 0, step, source_step)
        if mode == "reflect":
            border.start, border.end, border.turn = 1, size - 2, 1
        elif mode == "circular":
            border.start, border.end, border.turn = size - 1, 0, -1
        step, source_step = step * (border.before + size + border.after), source_step * size
    job.borders[0].step, job.borders[0].source_step = step, source_step
    job.blocks = out.impl.numel * itemsize(source.dtype) // step
    job.blocks_per_chunk = CHUNK_BYTES // 4 // step + 1
    if job.blocks * step <= CHUNK_BYTES // 2:
        pad_blocks(job.borders, job.dim, job.out, job.source, job.blocks)
    else:
        with nogil:
            parallel_for(pad_chunk, &job, (job.blocks - 1) // job.blocks_per_chunk + 1)


cdef struct TriangleJob:
    char* out
    const char* source  # NULL if `out` holds the elements already
    int size
    bint lower
    int64_t diagonal
    int64_t height, columns, rows, rows_per_chunk


cdef void cut_rows(void* context, int64_t chunk) noexcept nogil:
    cdef TriangleJob* job = <TriangleJob*>context
    cdef int64_t first = chunk * job.rows_per_chunk, width = job.columns * job.size
    cdef int64_t at, edge, _, row = first % job.height
    at = first * width
    for _ in range(min(job.rows_per_chunk, job.rows - first)):
        edge = max(0, min(row + job.diagonal + job.lower, job.columns)) * job.size
        if job.lower:
            memset(job.out + at + edge, 0, width - edge)
            if job.source != NULL:
                memcpy(job.out + at, job.source + at, edge)
        else:
            memset(job.out + at, 0, edge)
            if job.source != NULL:
                memcpy(job.out + at + edge, job.source + at + edge, width - edge)
        at += width
        row = 0 if row + 1 == job.height else row + 1


cdef int cut(TensorImpl out, TensorImpl input, int64_t diagonal, bint lower) except -1:
    cdef TriangleJob job
    if not out.numel:
        return 0
    job.out = data_of(out)
    job.source = data_of(input) if input.contiguous and input is not out else NULL
    if not input.contiguous:
        copy_elements(out, input)
    job.size, job.lower, job.diagonal = itemsize(out.dtype), lower, diagonal
    job.height, job.columns = sizes_of(out)[dim_of(out) - 2], sizes_of(out)[dim_of(out) - 1]
    job.rows = out.numel // job.columns
    job.rows_per_chunk = CHUNK_BYTES // (job.columns * job.size + 128) + 1
    share(cut_rows, &job, ceil_div(job.rows, job.rows_per_chunk), job.rows > job.rows_per_chunk)
    return 0


@kernel("tril", takes_complex=True)
def tril(Tensor out not None, Tensor input not None, int64_t diagonal):
    cut(out.impl, input.impl, diagonal, True)


@kernel("triu", takes_complex=True)
def triu(Tensor out not None, Tensor input not None, int64_t diagonal):
    cut(out.impl, input.impl, diagonal, False)


cdef object triangle(bint lower, int64_t rows, int64_t columns, int64_t offset, dtype, device):
    cdef int64_t shape[2]
    cdef int64_t row, column, edge, area, below = 0
    # Counting costs a step a row, too much for a very tall triangle that may have few elements.
    if not 0 <= rows <= MAX_TRIANGLE_ROWS or columns < 0 or mul_overflows(rows + 1, columns, &area):
        return NotImplemented
    cdef int64_t shift = max(-rows, min(offset, columns)) + lower
    for row in range(rows):
        below += max(0, min(row + shift, columns))
    name = "tril_indices" if lower else "triu_indices"
    shape[0], shape[1] = 2, below if lower else rows * columns - below
    cdef Tensor out = allocate_dense(find_backend(device), DType.INT64, shape, 2, name)
    cdef int64_t* place = <int64_t*>data_of(out.impl)
    for row in range(rows):
        edge = max(0, min(row + shift, columns))
        for column in range(0 if lower else edge, edge if lower else columns):
            place[0], place[shape[1]] = row, column
            place += 1
    return out.to(dtype)


@kernel("tril_indices")
def tril_indices(row, col, offset, *, dtype, device):
    return triangle(True, row, col, offset, dtype, device)


@kernel("triu_indices")
def triu_indices(row, col, offset, *, dtype, device):
    return triangle(False, row, col, offset, dtype, device)


@kernel("repeat_interleave_indices")
def repeat_interleave_indices(Tensor counts not None):
    if dim_of(counts.impl) != 1:
        return NotImplemented
    cdef TensorImpl source = dense(counts.impl, DType.INT64, "repeat_interleave")
    cdef const int64_t* times = integers(source)
    cdef int64_t i, end, at = 0, total = 0
    for i in range(source.numel):
        if times[i] < 0 or add_overflows(total, times[i], &total):
            return NotImplemented
    out = allocate_dense(backend_of(source), DType.INT64, &total, 1, "repeat_interleave")
    cdef int64_t* positions = integers(out.impl)
    for i in range(source.numel):
        end = at + max(0, min(times[i], total - at))
        if at + 4 <= total:  # Most counts are small, and a loop's end would be mispredicted.
            positions[at] = positions[at + 1] = positions[at + 2] = positions[at + 3] = i
            at += 4
        while at < end:
            positions[at] = i
            at += 1
        at = end
    return out
