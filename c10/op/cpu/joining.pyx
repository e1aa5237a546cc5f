"""CPU kernels that put a tensor together from rectangular pieces."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, share
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport Geometry, remove_dim
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.driver cimport Access, Job, add_operand, begin_job, run_job
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.indexed cimport move_rows
from c10.op.cpu.loops.moves cimport Action, Rows, copy_bytes
from c10.op.cpu.staging cimport copy_elements, dense
from c10.op.cpu.tile cimport pieces

from c10.op.cpu.backend import kernel

cdef enum:
    CHUNK_BYTES = 1 << 17  # the least that is worth a thread
    FEW = 32
    ROW_TILE = 128

# The result of a join is a matrix of bytes, in which each piece is a band of columns.
cdef struct Piece:
    char* data
    int64_t end  # the column after its last

cdef struct Join:
    char* out
    Piece* pieces
    int64_t count
    int64_t rows
    int64_t width
    int64_t rows_per_chunk
    int64_t chunks_per_row


cdef void join_part_of_row(void* context, int64_t chunk) noexcept nogil:
    cdef Join* job = <Join*>context
    cdef int64_t row = chunk // job.chunks_per_row, left = chunk % job.chunks_per_row * CHUNK_BYTES
    cdef int64_t right = min(left + CHUNK_BYTES, job.width), start, end
    cdef int64_t i = 0, beyond = job.count - 1
    while i < beyond:
        if job.pieces[(i + beyond) >> 1].end <= left:
            i = ((i + beyond) >> 1) + 1
        else:
            beyond = (i + beyond) >> 1
    while left < right:
        start, end = job.pieces[i - 1].end if i else 0, job.pieces[i].end
        convert(
            job.out + row * job.width + left, DType.UINT8, 1,
            job.pieces[i].data + row * (end - start) + left - start, DType.UINT8, 1,
            min(end, right) - left,
        )
        left, i = end, i + 1


cdef inline void interleave(
    const Join* job, int64_t row, int64_t last, int count, int size
) noexcept nogil:
    cdef const char* sources[3]
    cdef char* out = job.out
    cdef int64_t i
    cdef int piece
    for piece in range(count):
        sources[piece] = job.pieces[piece].data
    for i in range(row, last):
        for piece in range(count):
            memcpy(out + (i * count + piece) * size, sources[piece] + i * size, size)


cdef inline bint joins_columns(const Join* job, int64_t row, int64_t last) noexcept nogil:
    """Do the rows, if they are two or three words from as many pieces, as coordinates are."""
    cdef int64_t size = job.pieces[0].end
    if not 2 <= job.count <= 3 or job.pieces[1].end != 2 * size or job.width != job.count * size:
        return False
    if size == 4 and job.count == 2:
        interleave(job, row, last, 2, 4)
    elif size == 4:
        interleave(job, row, last, 3, 4)
    elif size == 8 and job.count == 2:
        interleave(job, row, last, 2, 8)
    elif size == 8:
        interleave(job, row, last, 3, 8)
    return size == 4 or size == 8


cdef void join_rows(void* context, int64_t chunk) noexcept nogil:
    cdef Join* job = <Join*>context
    cdef int64_t row = chunk * job.rows_per_chunk, last = min(row + job.rows_per_chunk, job.rows)
    cdef int64_t offsets[ROW_TILE]
    cdef int64_t i, start
    cdef Rows rows
    if joins_columns(job, row, last):
        return
    # Few enough rows at a time that they stay in the cache until the last piece is written.
    cdef int64_t tile = min(ROW_TILE, 16384 // job.width + 1, last - row)
    for i in range(tile):
        offsets[i] = i * job.width
    rows.offsets, rows.indexed_step, rows.plain_step = offsets, 1, 1
    while row < last:
        rows.count, start = <int>min(tile, last - row), 0
        for i in range(job.count):
            rows.length = rows.step = job.pieces[i].end - start
            rows.indexed = job.out + row * job.width + start
            rows.plain = job.pieces[i].data + row * rows.length
            move_rows(&rows, Action.WRITE, DType.UINT8)
            start = job.pieces[i].end
        row += tile


cdef int join_dense(TensorImpl out, tuple tensors, int dim) except -1:
    cdef Piece few[FEW]
    cdef Storage many
    cdef Join job
    cdef TensorImpl impl
    cdef int64_t d, start = 0
    job.out, job.pieces, job.count, job.rows, job.width = data_of(out), few, 0, 1, 0
    if len(tensors) > FEW:
        many = new_storage(len(tensors) * sizeof(Piece), False)
        job.pieces = <Piece*>many.data
    for d in range(dim):
        job.rows *= sizes_of(out)[d]
    for tensor in tensors:
        impl = (<Tensor>tensor).impl
        if impl.numel:
            job.width += impl.numel // job.rows * itemsize(out.dtype)
            job.pieces[job.count] = Piece(data_of(impl), job.width)
            job.count += 1
    if job.rows == 1 and job.width <= CHUNK_BYTES:
        for d in range(job.count):
            memcpy(job.out + start, job.pieces[d].data, job.pieces[d].end - start)
            start = job.pieces[d].end
        return 0
    if job.rows * job.width <= CHUNK_BYTES:
        job.rows_per_chunk = job.rows
        join_rows(&job, 0)
        return 0
    with nogil:
        if job.width > CHUNK_BYTES:
            job.chunks_per_row = (job.width - 1) // CHUNK_BYTES + 1
            parallel_for(join_part_of_row, &job, job.rows * job.chunks_per_row)
        else:
            job.rows_per_chunk = CHUNK_BYTES // job.width
            parallel_for(join_rows, &job, (job.rows - 1) // job.rows_per_chunk + 1)
    return 0


cdef void copy_window(
    TensorImpl out, const Geometry* window, const char* source, int dtype,
    const int64_t* strides, int dim,
) except *:
    """Copy to part of `out`, from a source of that shape or, if `dim` is 0, from one element."""
    cdef Job job
    cdef char* into = data_of(out) + (window.offset - out.offset) * itemsize(out.dtype)
    begin_job(&job, NULL, NULL, 0, window.sizes, window.dim)
    add_operand(
        &job, Access.WRITE, into, out.dtype, out.dtype, window.sizes, window.strides, window.dim
    )
    add_operand(&job, Access.READ, source, dtype, out.dtype, window.sizes, strides, dim)
    run_job(&job)


cdef int join(TensorImpl out, tuple tensors, int dim, bint stacking) except -1:
    cdef TensorImpl impl
    cdef Geometry window
    if not out.numel:
        return 0
    for tensor in tensors:
        impl = (<Tensor>tensor).impl
        if not (impl.contiguous and impl.dtype == out.dtype):
            break
    else:
        return join_dense(out, tensors, dim)
    load_geometry(&window, out)
    if stacking:
        remove_dim(&window, dim)
    for tensor in tensors:
        impl = (<Tensor>tensor).impl
        if not stacking:
            window.sizes[dim] = sizes_of(impl)[dim]
        if impl.numel:
            copy_window(out, &window, data_of(impl), impl.dtype, strides_of(impl), window.dim)
        window.offset += strides_of(out)[dim] * (1 if stacking else window.sizes[dim])
    return 0


@kernel("cat")
def cat(Tensor out not None, tuple tensors not None, int dim, dtype):
    join(out.impl, tensors, dim, False)


@kernel("stack")
def stack(Tensor out not None, tuple tensors not None, int dim):
    join(out.impl, tensors, dim, True)


@kernel("flip")
def flip(Tensor out not None, Tensor input not None, tuple dims not None):
    cdef TensorImpl source = input.impl
    cdef Geometry window, backwards
    cdef int d
    if not source.numel:
        return
    cdef char* start = data_of(source)
    load_geometry(&window, out.impl)
    load_geometry(&backwards, source)
    for d in dims:
        start += (backwards.sizes[d] - 1) * backwards.strides[d] * itemsize(source.dtype)
        backwards.strides[d] = -backwards.strides[d]
    copy_window(out.impl, &window, start, source.dtype, backwards.strides, window.dim)


@kernel("constant_pad_nd")
def constant_pad_nd(Tensor out not None, Tensor input not None, tuple widths not None, value):
    cdef TensorImpl result = out.impl, source = input.impl
    cdef Geometry window
    cdef Scalar scalar
    cdef int64_t element, before, after, start
    cdef int d
    if not result.numel:
        return
    unpack_scalar(value, &scalar)
    store_scalar(&element, result.dtype, scalar)
    load_geometry(&window, result)
    # Fill the two borders of each dimension in turn, and narrow the window to what lies between.
    for d in range(window.dim):
        before, after = widths[d]
        start = window.offset
        if before:
            window.sizes[d] = before
            copy_window(result, &window, <char*>&element, result.dtype, NULL, 0)
        if after:
            window.sizes[d] = after
            window.offset += (before + sizes_of(source)[d]) * window.strides[d]
            copy_window(result, &window, <char*>&element, result.dtype, NULL, 0)
        window.offset, window.sizes[d] = start + before * window.strides[d], sizes_of(source)[d]
        if not window.sizes[d]:
            return
    copy_window(result, &window, data_of(source), source.dtype, strides_of(source), window.dim)


# A dimension that is padded with copies of its own slices. Counting from the first of those, the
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


@kernel("pad_from_inside")
def pad_from_inside(Tensor out not None, Tensor input not None, tuple pad not None, str mode):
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


cdef struct Triangle:
    char* out
    const char* source  # NULL if `out` holds the elements already
    int size
    bint lower
    int64_t diagonal
    int64_t height, columns, rows, rows_per_chunk


cdef void cut_rows(void* context, int64_t chunk) noexcept nogil:
    cdef Triangle* job = <Triangle*>context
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
    cdef Triangle job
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
    share(cut_rows, &job, pieces(job.rows, job.rows_per_chunk), job.rows > job.rows_per_chunk)
    return 0


@kernel("tril")
def tril(Tensor out not None, Tensor input not None, int64_t diagonal):
    cut(out.impl, input.impl, diagonal, True)


@kernel("triu")
def triu(Tensor out not None, Tensor input not None, int64_t diagonal):
    cut(out.impl, input.impl, diagonal, False)
