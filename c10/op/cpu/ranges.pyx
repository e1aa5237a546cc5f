"""The CPU kernel of arange."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport DType, Kind, itemsize
from c10.guts.scalar cimport Scalar, unpack_scalar
from c10.guts.tensor_impl cimport data_of
from c10.op.cpu.loops.cast cimport convert

from c10.op.cpu.backend import kernel

cdef enum:
    TILE = 512
    CHUNK = 64 * TILE


cdef struct Range:
    char* out
    int dtype
    int64_t count
    Scalar start
    Scalar step


cdef void fill_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Range job = (<Range*>context)[0]
    cdef bint whole = job.start.kind != Kind.FLOATING and job.step.kind != Kind.FLOATING
    cdef int64_t integers[TILE]
    cdef double reals[TILE]
    cdef int64_t first = chunk * CHUNK, end = min(job.count, first + CHUNK)
    cdef int i, count
    while first < end:
        count = min(job.count - first, <int64_t>TILE)
        if whole:
            for i in range(count):
                integers[i] = job.start.integer + (first + i) * job.step.integer
        else:
            for i in range(count):
                reals[i] = job.start.real + (<double>first + i) * job.step.real
        convert(
            job.out + first * itemsize(job.dtype), job.dtype, 1,
            <char*>integers if whole else <char*>reals, DType.INT64 if whole else DType.FLOAT64, 1,
            count,
        )
        first += count


@kernel("arange")
def arange(Tensor out not None, start, step):
    cdef Range job
    job.out, job.dtype, job.count = data_of(out.impl), out.impl.dtype, out.impl.numel
    unpack_scalar(start, &job.start)
    unpack_scalar(step, &job.step)
    if job.count <= CHUNK:
        fill_chunk(&job, 0)
    else:
        with nogil:
            parallel_for(fill_chunk, &job, (job.count + CHUNK - 1) // CHUNK)
