"""CPU kernels of the triangles of matrices, and of their indices."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport mul_overflows
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.staging cimport CHUNK_BYTES, copy_elements
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.registry cimport allocate_dense, find_backend

from c10.op.cpu.backend import kernel

cdef enum:
    MAX_TRIANGLE_ROWS = 32768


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
