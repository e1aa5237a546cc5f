"""The CPU kernels of `frexp` and `nextafter`, which work on the bits of floats."""

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, arithmetic_dtype, dtype_of, is_floating
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.op.cpu.engine.driver cimport READ, WRITE, LoopJob, begin_job, run_job
from c10.op.cpu.engine.operands cimport add_tensor
from c10.op.cpu.loops.pointwise cimport frexp_loop
from c10.op.registry cimport allocate_like

from c10.op.cpu.backend import kernel
from c10.op.elementwise._base_two import next_bits, next_float
from c10.op.table import ops


cdef Tensor empty_like(Tensor input, int dtype):
    if input.impl.contiguous:
        return allocate_like(input.impl, dtype, "frexp")
    return ops.empty_like.apply((input, dtype_of(dtype), None, None))


@kernel("frexp")
def frexp(Tensor input not None):
    cdef TensorImpl source = input.impl
    cdef int dtype = arithmetic_dtype(source.dtype)
    cdef LoopJob job
    if not is_floating(source.dtype):
        return NotImplemented
    mantissas, exponents = empty_like(input, source.dtype), empty_like(input, DType.INT32)
    begin_job(&job, frexp_loop(dtype), NULL, 60, sizes_of(source), dim_of(source))
    add_tensor(&job, WRITE, mantissas.impl, dtype)
    add_tensor(&job, WRITE, exponents.impl, DType.INT32)
    add_tensor(&job, READ, source, dtype)
    run_job(&job)
    return mantissas, exponents


@kernel("nextafter")
def nextafter(Tensor input not None, Tensor other not None):
    cdef int dtype = input.impl.dtype
    if dtype != other.impl.dtype or not is_floating(dtype):
        return NotImplemented
    if dtype == DType.FLOAT32 or dtype == DType.FLOAT64:
        return next_float(input, other)
    bits, infinity = dtype_of(DType.INT16), 0x1F << 10 if dtype == DType.FLOAT16 else 0xFF << 7
    return next_bits(input.view(bits), other.view(bits), infinity).view(dtype_of(dtype))
