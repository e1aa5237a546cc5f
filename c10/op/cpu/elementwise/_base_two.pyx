"""CPU kernels that work on the bits of floats, viewed as integers."""

from libc.math cimport frexp as split_double
from libc.stdint cimport int16_t, int32_t, int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, is_floating, itemsize
from c10.guts.tensor_impl cimport TensorImpl, dim_of, same_sizes, sizes_of
from c10.op.cpu.engine.driver cimport READ, WRITE, LoopJob, begin_job, run_job
from c10.op.cpu.engine.operands cimport add_tensor
from c10.op.cpu.loops.loop cimport Loop
from c10.op.registry cimport allocate_like

from c10.op.cpu.backend import kernel
from c10.op.table import ops

ctypedef fused bits:
    int16_t
    int32_t
    int64_t

# The bits of infinity, which are also the mask of the exponent.
cdef dict INFINITIES = {
    FLOAT16: 0x7c00, BFLOAT16: 0x7f80, FLOAT32: 0xff << 23, FLOAT64: 0x7ff << 52
}


cdef void step_towards(bits** data, int64_t n, size_t infinity) noexcept nogil:
    cdef bits sign = <bits>(1ULL << 8 * sizeof(bits) - 1), limit = <bits>infinity
    cdef bits x, goal, size, goal_size, found
    cdef bits* out = data[0]
    cdef const bits* inputs = data[1]
    cdef const bits* goals = data[2]
    cdef int64_t i
    for i in range(n):
        x, goal = inputs[i], goals[i]
        size, goal_size = x & ~sign, goal & ~sign
        # The bits count up away from 0, and a zero takes the sign of its goal.
        found = x + 2 * (((x ^ goal) >= 0) & (goal_size > size)) - 1 if size else goal & sign | 1
        found = goal if (x == goal) | (size | goal_size == 0) | (goal_size > limit) else found
        out[i] = x if size > limit else found


@kernel("nextafter")
def nextafter(Tensor input not None, Tensor other not None):
    cdef int dtype = input.impl.dtype, size = itemsize(dtype)
    cdef LoopJob job
    if not is_floating(dtype) or other.impl.dtype != dtype:
        return NotImplemented
    if other.impl.type_id != input.impl.type_id:
        return NotImplemented
    if not same_sizes(input.impl, other.impl):
        input, other = ops.broadcast_tensors(input, other)
    cdef Tensor out = allocate_like(input.impl, dtype, "nextafter")
    cdef Loop loop = (
        <Loop>step_towards[int16_t] if size == 2 else
        <Loop>step_towards[int32_t] if size == 4 else <Loop>step_towards[int64_t]
    )
    cdef size_t infinity = INFINITIES[dtype]
    begin_job(&job, loop, <void*>infinity, 500, sizes_of(out.impl), dim_of(out.impl))
    add_tensor(&job, WRITE, out.impl, dtype)
    add_tensor(&job, READ, input.impl, dtype)
    add_tensor(&job, READ, other.impl, dtype)
    run_job(&job)
    return out


cdef void split_doubles(char** data, int64_t n, void* _) noexcept nogil:
    cdef int64_t* mantissas = <int64_t*>data[0]
    cdef int32_t* exponents = <int32_t*>data[1]
    cdef const int64_t* inputs = <int64_t*>data[2]
    cdef int64_t i, field
    for i in range(n):
        field = inputs[i] >> 52 & 0x7ff
        mantissas[i], exponents[i] = inputs[i] - (field - 1022 << 52), <int32_t>field - 1022
        if field == 0x7ff:
            mantissas[i], exponents[i] = inputs[i], 0
        elif field == 0:
            (<double*>mantissas)[i] = split_double((<double*>inputs)[i], <int*>&exponents[i])


@kernel("frexp")
def frexp(Tensor input not None):
    cdef TensorImpl impl = input.impl
    cdef LoopJob job
    if not is_floating(impl.dtype):
        return NotImplemented
    cdef Tensor mantissa = allocate_like(impl, impl.dtype, "frexp")
    cdef Tensor exponent = allocate_like(impl, INT32, "frexp")
    begin_job(&job, split_doubles, NULL, 700, sizes_of(impl), dim_of(impl))
    add_tensor(&job, WRITE, mantissa.impl, FLOAT64)
    add_tensor(&job, WRITE, exponent.impl, INT32)
    add_tensor(&job, READ, impl, FLOAT64)
    run_job(&job)
    return mantissa, exponent
