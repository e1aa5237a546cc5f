"""The CPU kernel that finds the largest element of each window of a fractional max pool."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport FLOAT32, FLOAT64
from c10.guts.tensor_impl cimport TensorImpl, data_of
from c10.op.cpu.engine.staging cimport dense, integers
from c10.op.cpu.loops.arithmetic cimport ceil_div, real

from c10.op.cpu.backend import kernel

cdef enum:
    GRAIN = 4096  # taps that are worth a thread

cdef struct Axis:
    int64_t size, windows, kernel

cdef struct Pooling:
    Axis axes[3]  # An image has a first axis of size 1.
    int dims, dtype
    char* input
    char* offsets
    int64_t* out
    int64_t planes, per_chunk


cdef inline int64_t start_of(const Axis* axis, int64_t window, real offset) noexcept nogil:
    cdef int64_t last = axis.size - axis.kernel
    if window == axis.windows - 1:
        return last
    cdef real step = <real>(<double>last / (axis.windows - 1))
    cdef int64_t start = <int64_t>((<real>window + offset) * step) - <int64_t>(offset * step)
    return max(0, min(start, last))


cdef inline void pool_plane(const Pooling* job, const real* x, int64_t plane) noexcept nogil:
    cdef Axis a = job.axes[0], b = job.axes[1], c = job.axes[2]
    cdef int64_t i, j, k, row, corner, best, at, first
    cdef int64_t* out = job.out + plane * a.windows * b.windows * c.windows
    cdef real offsets[3]
    cdef real largest
    cdef bint wins
    for i in range(3):
        largest = (<real*>job.offsets)[plane * job.dims + max(i + job.dims - 3, 0)]
        offsets[i] = largest if -1024 < largest < 1024 else 0
    x += plane * a.size * b.size * c.size
    for i in range(a.windows):
        for j in range(b.windows):
            row = (start_of(&a, i, offsets[0]) * b.size + start_of(&b, j, offsets[1])) * c.size
            for k in range(c.windows):
                best = corner = row + start_of(&c, k, offsets[2])
                largest = x[best]
                for _ in range(a.kernel):
                    first = corner
                    for _ in range(b.kernel):
                        for at in range(first, first + c.kernel):
                            wins = (not x[at] <= largest) & (largest == largest)
                            best += (at - best) & -<int64_t>wins
                            largest = x[best]
                        first += c.size
                    corner += b.size * c.size
                out[0], out = best, out + 1


cdef void pool_planes(void* context, int64_t chunk) noexcept nogil:
    cdef const Pooling* job = <Pooling*>context
    cdef int64_t plane
    for plane in range(chunk * job.per_chunk, min((chunk + 1) * job.per_chunk, job.planes)):
        if job.dtype == FLOAT32:
            pool_plane(job, <float*>job.input, plane)
        else:
            pool_plane(job, <double*>job.input, plane)


@kernel("fractional_argmax")
def fractional_argmax(Tensor out, Tensor input, Tensor offsets, tuple windows, tuple widths):
    cdef Pooling job
    cdef int64_t taps = 1
    cdef int d
    job.dims, job.dtype = len(windows), offsets.impl.dtype
    is_held = input.impl.dtype == job.dtype or input.is_floating_point() and input.itemsize < 4
    if job.dtype not in (FLOAT32, FLOAT64) or not (is_held and out.impl.numel):
        return NotImplemented
    cdef TensorImpl values = dense(input.impl, job.dtype, "fractional_max_pool")
    cdef TensorImpl shifts = dense(offsets.impl, job.dtype, "fractional_max_pool")
    job.axes[0] = Axis(1, 1, 1)
    for d in range(-job.dims, 0):
        job.axes[3 + d] = Axis(input.size(d), windows[job.dims + d], widths[job.dims + d])
        taps *= job.axes[3 + d].windows * job.axes[3 + d].kernel
    job.input, job.offsets, job.out = data_of(values), data_of(shifts), integers(out.impl)
    job.planes, job.per_chunk = shifts.numel // job.dims, 1 + GRAIN // taps
    share(pool_planes, &job, ceil_div(job.planes, job.per_chunk), job.planes * taps > GRAIN)
