"""Passing Python numbers to kernels as numbers, where a tensor would cost a copy to the device."""

from cpython.object cimport PyObject

from c10._tensor cimport Tensor, wrap
from c10.guts.dtype cimport BOOL, Element, arithmetic_dtype, default_float, dtype_of
from c10.guts.dtype cimport dtype as dtype_object
from c10.guts.scalar cimport Scalar, load_scalar, pack_scalar, store_scalar, unpack_scalar
from c10.guts.tensor_impl cimport TensorImpl, shape_of
from c10.op.pointwise cimport Pointwise, PointwiseKernel

from c10.op.table import ops


cdef object converted(number, int dtype):
    cdef Scalar scalar
    cdef Element element
    unpack_scalar(number, &scalar)
    store_scalar(&element, dtype, scalar)
    return pack_scalar(load_scalar(&element, dtype))


cdef class NumberKernel(PointwiseKernel):
    """Calls a pointwise op's kernel, or that of `copy_`, with its numbers left as numbers."""

    cdef object kernel
    cdef Pointwise op  # None for `copy_`

    def __cinit__(self, op, kernel):
        self.op, self.kernel = op if isinstance(op, Pointwise) else None, kernel

    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef int i, dtype
        cdef bint compares = out.dtype == BOOL
        shape, result = shape_of(out), wrap(out)
        args = [result if compares or out.dtype == compute else result.to(dtype_of(compute))]
        for i in range(count):
            operand = <object>operands[i]
            dtype = BOOL if self.op is not None and self.op.masks >> i & 1 else compute
            if not isinstance(operand, Tensor):
                args.append(converted(operand, dtype if compares else arithmetic_dtype(dtype)))
            else:
                operand = operand if self.op is None else operand.to(dtype_of(dtype))
                args.append(operand.expand(shape))
        if self.kernel(*args) is NotImplemented:
            return False
        if args[0] is not result:
            result.copy_(args[0])
        return True


def scalar_by_copy(s, *, dtype_object dtype, device):
    """A kernel of `scalar_tensor` that hands its number to that of `copy_`."""
    dtype = dtype or dtype_of(default_float)
    return ops.empty((), dtype=dtype, device=device).copy_(converted(s, dtype.code))
