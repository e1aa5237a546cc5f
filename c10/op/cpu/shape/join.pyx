"""CPU kernels of `cat` and `stack`.

Note [Growing caches]
A decoder calls `cat([cache, new], -2)` for each token, and only attention reads the result. So such
a result gets no block at first. Its matrices are prefixes of the rows of a store that has room to
spare, and the next `cat` writes only its new rows there.

- An element of a store is written once. Only the longest prefix may be continued in place, and only
  once; any other continuation starts a store of its own.
- No tensor that a program holds is on a store. A prefix's storage is deferred, so a write, an
  export or any other use of its data first copies the prefix to a block of its own.
- A kernel that only reads, and takes any distance between matrices, may call `for_reading`.
- A store is at most a quarter and SPARE_ROWS longer than its shortest prefix, and is freed with
  its last.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.allocator cimport CPUAllocator
from c10.cpu.pool cimport parallel_for
from c10.cpu.storage cimport CPUStorage, new_storage
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport Geometry, remove_dim
from c10.guts.hold cimport is_pinned
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport (
    TensorImpl, data_of, dim_of, load_geometry, new_alias, sizes_of, strides_of, version_of,
)
from c10.op.cpu.engine.driver cimport copy_strided
from c10.op.cpu.engine.staging cimport CHUNK_BYTES, copy_region
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.indexed cimport move_rows
from c10.op.cpu.loops.moves cimport Action, Rows
from c10.op.registry cimport allocate_dense, backend_of

from c10.op.cpu.backend import kernel

cdef enum:
    FEW_PIECES = 32
    ROW_TILE = 128
    LEAST_CACHE_BYTES = 32 << 10  # A smaller cache is copied in under a microsecond.
    SPARE_ROWS = 16
    # A store that is copied out before it has grown has cost one copy more than a plain `cat`. So
    # many calls then start no store, which bounds the loss at 3%.
    IDLE_CALLS = 32
    MAX_IDLE_CALLS = 4096

cdef int idle_calls = 0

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


@cython.final
@cython.no_gc
@cython.internal
cdef class Prefix:
    """Where the values of a deferred storage are. See Note [Growing caches]."""

    cdef TensorImpl store  # with a row for each matrix
    cdef int64_t width  # the elements in use of each row
    cdef bint is_shortest, is_longest


cdef void deliver(void* data, void* context) noexcept:
    """The deleter of a storage whose values are a Prefix. See Note [Values elsewhere]."""
    global idle_calls
    cdef Prefix prefix = <Prefix>context
    cdef TensorImpl store = prefix.store
    cdef int64_t[2] sizes = [sizes_of(store)[0], prefix.width]
    cdef int64_t[2] strides = [prefix.width, 1]
    Py_DECREF(prefix)
    if data != NULL:
        copy_strided(
            data, store.dtype, strides, store.storage.data, store.dtype, strides_of(store), sizes, 2
        )
        if prefix.is_shortest and prefix.is_longest:
            idle_calls = min(idle_calls + IDLE_CALLS, <int>MAX_IDLE_CALLS)


cdef inline Prefix prefix_of(TensorImpl impl):
    if impl.storage.deferred == ELSEWHERE:
        return <Prefix>(<CPUStorage>impl.storage).deleter_context


cdef TensorImpl window_on_store(TensorImpl impl):
    """The tensor itself if it is a view whose matrices do not each lie in one row of the store."""
    cdef Prefix prefix = prefix_of(impl)
    cdef Geometry window
    cdef int64_t width = prefix.width, pitch = sizes_of(prefix.store)[1], last = impl.offset % width
    cdef int d
    if not impl.numel or impl.dtype != prefix.store.dtype:
        return impl
    load_geometry(&window, impl)
    window.offset = impl.offset // width * pitch + last
    for d in range(window.dim):
        if window.strides[d] < 0:
            return impl
        if d < window.dim - 2 and window.strides[d] % width == 0 and window.sizes[d] > 1:
            window.strides[d] = window.strides[d] // width * pitch
        else:
            last += (window.sizes[d] - 1) * window.strides[d]
    return new_alias(prefix.store, impl.dtype, &window, "cat") if last < width else impl


cdef inline bint is_growing_cache(TensorImpl out, tuple tensors, int dim) except -1:
    if len(tensors) != 2 or not 0 < dim == dim_of(out) - 2 or type(out.storage) is not CPUStorage:
        return False
    cdef TensorImpl old = (<Tensor>tensors[0]).impl, new = (<Tensor>tensors[1]).impl
    return (
        old.numel * itemsize(old.dtype) >= LEAST_CACHE_BYTES and old.numel >= 4 * new.numel
        and old.dtype == out.dtype
        and not (version_of(out) or is_pinned(out.storage))  # It is new, and not an `out=`.
        and type((<CPUStorage>out.storage).context.source) is CPUAllocator
    )


cdef int copy_to_store(TensorImpl store, int64_t column, TensorImpl source) except -1:
    cdef Geometry region
    cdef int64_t stride = 1
    cdef int d
    source = for_reading(source)
    load_geometry(&region, source)
    region.offset = column
    for d in range(region.dim - 1, -1, -1):
        region.strides[d] = stride
        stride = sizes_of(store)[1] if d == region.dim - 2 else stride * region.sizes[d]
    if source.numel:
        copy_region(store, &region, data_of(source), source.dtype, strides_of(source), region.dim)
    return 0


cdef bint grow(TensorImpl out, TensorImpl old, TensorImpl new) except -1:
    """Make `out` a prefix of a store, unless that has lately been a waste."""
    global idle_calls
    cdef Prefix before = prefix_of(old), prefix = Prefix.__new__(Prefix)
    cdef CPUStorage storage = <CPUStorage>out.storage
    cdef int64_t length = sizes_of(out)[dim_of(out) - 2], columns = sizes_of(out)[dim_of(out) - 1]
    cdef int64_t[2] sizes = [
        out.numel // (length * columns), (length + length // 4 + SPARE_ROWS) * columns
    ]
    cdef int64_t filled = old.numel // sizes[0]
    if before is None and idle_calls:
        idle_calls -= 1
        return False
    storage.free()
    prefix.width, prefix.is_longest = length * columns, True
    if (
        before is not None and before.is_longest and before.width == filled and old.contiguous
        and before.store.dtype == old.dtype and sizes_of(before.store)[0] == sizes[0]
        and prefix.width <= sizes_of(before.store)[1]
    ):
        before.is_longest, prefix.store = False, before.store  # before a copy can drop the GIL
    else:
        prefix.store = allocate_dense(backend_of(out), out.dtype, sizes, 2, "cat").impl
        prefix.is_shortest = True
        copy_to_store(prefix.store, 0, old)
    copy_to_store(prefix.store, filled, new)
    Py_INCREF(prefix)
    storage.deferred, storage.deleter, storage.deleter_context = ELSEWHERE, deliver, <void*>prefix
    return True


@kernel("cat", takes_complex=True, takes_unsigned=True)
def cat(Tensor out not None, tuple tensors not None, int dim, dtype):
    if not (
        is_growing_cache(out.impl, tensors, dim)
        and grow(out.impl, (<Tensor>tensors[0]).impl, (<Tensor>tensors[1]).impl)
    ):
        join(out.impl, tensors, dim, False)


@kernel("stack", takes_complex=True, takes_unsigned=True)
def stack(Tensor out not None, tuple tensors not None, int dim):
    join(out.impl, tensors, dim, True)
