"""The CPU kernels of `ctc_loss`. The definitions in `c10/op/nn/_ctc.py` explain the recursion."""

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from c10._tensor cimport Tensor
from c10.cpu.pool cimport share
from c10.guts.dtype cimport DType
from c10.guts.tensor_impl cimport data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport dense, integers

from c10.op.cpu.backend import kernel

cdef struct Alignment:
    bint is_double
    int64_t steps, batch, classes, width, blank  # `width` is that of the rows of labels
    char* scores
    const int64_t* strides  # of the scores, of which only those of the labels are read
    char* result  # the losses or, going backward, the probabilities, to become the gradient
    const int64_t* labels
    const int64_t* frames
    const int64_t* lengths
    bint backward
    bint declined  # an index is out of range, or memory ran out


cdef inline double load(const Alignment* job, const char* data, int64_t at) noexcept nogil:
    return (<const double*>data)[at] if job.is_double else (<const float*>data)[at]


cdef inline void store(const Alignment* job, int64_t at, double value) noexcept nogil:
    if job.is_double:
        (<double*>job.result)[at] = value
    else:
        (<float*>job.result)[at] = <float>value


cdef inline double merged(double a, double b, double c, double* shares) noexcept nogil:
    """The log of the sum of three probabilities, given as logs; and each one's share of it."""
    cdef double most = max(a, b, c), total
    cdef int k
    if most == -INFINITY:
        shares[0] = shares[1] = shares[2] = 0
        return a + b + c  # NaN if any is
    shares[0] = 1 if a == most else 0 if a < most - 40 else exp(a - most)
    shares[1] = 1 if b == most else 0 if b < most - 40 else exp(b - most)
    shares[2] = 1 if c == most else 0 if c < most - 40 else exp(c - most)
    total = shares[0] + shares[1] + shares[2]
    for k in range(3):
        shares[k] *= 1 / total
    return most + log(total)


cdef void align(void* context, int64_t sample) noexcept nogil:
    cdef Alignment* job = <Alignment*>context
    cdef int64_t frames = job.frames[sample], length = job.lengths[sample], t, s, row
    if not (0 <= frames <= job.steps and 0 <= length <= job.width):
        job.declined = True
        return
    cdef int64_t count = 2 * length + 1, pitch = 3 * count * job.backward
    # Both arrays over the states have two spare places at each end.
    cdef double* room = <double*>calloc(2 * (count + 4) + 3 * count + frames * pitch + 3, 8)
    if room == NULL:
        job.declined = True
        return
    cdef double* mass = room + 2
    cdef int64_t* states = <int64_t*>(mass + count + 4)
    cdef double* shares = mass + 2 * count + 6
    cdef double ending[3]
    for s in range(-2, count):
        states[s] = job.labels[sample * job.width + s // 2] if s > 0 and s & 1 else job.blank
        mass[s] = -INFINITY if s else 0
        if not 0 <= states[s] < job.classes:
            job.declined, states[s] = True, 0
    for t in range(frames):
        row = t * job.strides[0] + sample * job.strides[1]
        for s in range(min(count - 1, 2 * t + 1), -1, -1):
            mass[s] = load(job, job.scores, row + states[s] * job.strides[2]) + merged(
                mass[s], mass[s - 1], -INFINITY if states[s] == states[s - 2] else mass[s - 2],
                shares + t * pitch + 3 * s,
            )
    cdef double likelihood = merged(mass[count - 1], mass[count - 2], -INFINITY, ending)
    if not job.backward:
        store(job, sample, -likelihood)
    else:  # From here `mass` is the probability that an alignment is in a state at frame t.
        for s in range(count):
            mass[s] = ending[count - 1 - s] if s >= count - 2 else 0
        for t in range(job.steps - 1, -1, -1):
            row = (t * job.batch + sample) * job.classes
            if t >= frames or likelihood == -INFINITY:
                for s in range(job.classes):
                    store(job, row + s, 0)
                continue
            for s in range(count):
                store(job, row + states[s], load(job, job.result, row + states[s]) - mass[s])
                mass[s - 2] += mass[s] * shares[t * pitch + 3 * s + 2]
                mass[s - 1] += mass[s] * shares[t * pitch + 3 * s + 1]
                mass[s] *= shares[t * pitch + 3 * s]
    free(room)


cdef object run(Tensor scores, tuple given, int64_t blank, bint backward):
    cdef Alignment job
    cdef Tensor each
    cdef int place, dtype = scores.impl.dtype
    if dim_of(scores.impl) != 3 or dtype not in (DType.FLOAT32, DType.FLOAT64):
        return NotImplemented
    job.steps, job.batch, job.classes = scores.shape
    cdef list held = []
    for place, each in enumerate(given):
        if (
            dim_of(each.impl) != 1 + (place == 0) or sizes_of(each.impl)[0] != job.batch
            or each.impl.dense_id != scores.impl.dense_id or each.impl.dtype != DType.INT64
            or not scores.impl.numel
        ):
            return NotImplemented
        held.append(dense(each.impl, DType.INT64, "ctc_loss"))
    cdef Tensor result = scores.exp().contiguous() if backward else scores.new_empty(job.batch)
    job.labels, job.frames, job.lengths = integers(held[0]), integers(held[1]), integers(held[2])
    job.is_double, job.width, job.blank = dtype == DType.FLOAT64, sizes_of(held[0])[1], blank
    job.scores, job.strides = data_of(scores.impl), strides_of(scores.impl)
    job.result = data_of(result.impl)
    job.backward, job.declined = backward, False
    share(align, &job, job.batch, job.steps * job.batch * job.width > 1000)
    return NotImplemented if job.declined else result


@kernel("ctc_loss_forward")
def forward(scores, labels, frames, lengths, blank):
    return run(scores, (labels, frames, lengths), blank, False)


@kernel("ctc_loss_backward")
def backward(scores, labels, frames, lengths, blank):
    return run(scores, (labels, frames, lengths), blank, True)
