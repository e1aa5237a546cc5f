"""CPU kernels of arange, linspace and eye."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType, default_float, dtype as dtype_object, is_floating, itemsize
from c10.guts.scalar cimport real_scalar, unpack_scalar
from c10.guts.tensor_impl cimport data_of
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.scans cimport RANGE_CHUNK, Range, range_task
from c10.op.registry cimport allocate_dense, find_backend

from c10.op.cpu.backend import kernel
from c10.op.table import ops


cdef void fill_range(Range* job) noexcept:
    share(range_task, job, ceil_div(job.count, RANGE_CHUNK), job.count > RANGE_CHUNK)


@kernel("arange")
def arange(Tensor out not None, start, step):
    cdef Range job
    job.out, job.dtype, job.count = data_of(out.impl), out.impl.dtype, out.impl.numel
    job.origin = 0
    unpack_scalar(start, &job.start)
    unpack_scalar(step, &job.step)
    fill_range(&job)


@kernel("linspace")
def linspace(double start, double end, int64_t steps, *, dtype, device):
    cdef int code = default_float if dtype is None else (<dtype_object>dtype).code
    if steps < 2:
        return NotImplemented
    if not is_floating(code):
        start, end = int(<object>start), int(<object>end)
    cdef Tensor out = allocate_dense(find_backend(device), code, &steps, 1, "linspace")
    cdef Range job
    job.out, job.dtype, job.count = data_of(out.impl), code, steps // 2
    job.start, job.origin = real_scalar(start), 0
    job.step = real_scalar((end - start) / (steps - 1))
    fill_range(&job)
    job.out, job.count = job.out + job.count * itemsize(code), steps - job.count
    job.start, job.origin = real_scalar(end), job.count - 1
    fill_range(&job)
    return out


@kernel("eye")
def eye(n, m, *, dtype, device):
    cdef int64_t rows = n, columns = n if m is None else m
    cdef float one = 1
    if rows <= 0 or columns <= 0:
        return NotImplemented
    cdef Tensor out = ops.zeros.apply(((rows, columns), dtype, device))
    convert(
        data_of(out.impl), out.impl.dtype, columns + 1, &one, DType.FLOAT32, 0, min(rows, columns)
    )
    return out
