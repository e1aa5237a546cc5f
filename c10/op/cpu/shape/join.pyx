"""CPU kernels of `cat` and `stack`."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport Geometry, remove_dim
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport CHUNK_BYTES, copy_region
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.indexed cimport move_rows
from c10.op.cpu.loops.moves cimport Action, Rows

from c10.op.cpu.backend import kernel

cdef enum:
    FEW_PIECES = 32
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
    """Fast path for two or three columns of 4 or 8 bytes, as when coordinates are stacked."""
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
    cdef Piece few[FEW_PIECES]
    cdef Storage many
    cdef Join job
    cdef TensorImpl impl
    cdef int64_t d, start = 0
    job.out, job.pieces, job.count, job.rows, job.width = data_of(out), few, 0, 1, 0
    if len(tensors) > FEW_PIECES:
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


cdef int join(TensorImpl out, tuple tensors, int dim, bint stacking) except -1:
    cdef TensorImpl impl
    cdef Geometry region
    if not out.numel:
        return 0
    for tensor in tensors:
        impl = (<Tensor>tensor).impl
        if not (impl.contiguous and impl.dtype == out.dtype):
            break
    else:
        return join_dense(out, tensors, dim)
    load_geometry(&region, out)
    if stacking:
        remove_dim(&region, dim)
    for tensor in tensors:
        impl = (<Tensor>tensor).impl
        if not stacking:
            region.sizes[dim] = sizes_of(impl)[dim]
        if impl.numel:
            copy_region(out, &region, data_of(impl), impl.dtype, strides_of(impl), region.dim)
        region.offset += strides_of(out)[dim] * (1 if stacking else region.sizes[dim])
    return 0


@kernel("cat", takes_complex=True)
def cat(Tensor out not None, tuple tensors not None, int dim, dtype):
    join(out.impl, tensors, dim, False)


@kernel("stack", takes_complex=True)
def stack(Tensor out not None, tuple tensors not None, int dim):
    join(out.impl, tensors, dim, True)
