"""An op with a Cython kernel: the length of a vector whose components are separate tensors."""

from cpython.object cimport PyObject
from libc.math cimport hypot
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.array_ref cimport ArrayRef, at, back, equals, front, slice, vec
from c10.guts.dtype cimport FLOAT32
from c10.guts.iter_args cimport IterArgs, iter_args, next_arg
from c10.guts.small_vector cimport (
    SmallVector, as_array_ref, destroy, elements, push_back, small_vector,
)
from c10.guts.tensor_impl cimport TensorImpl, data_of, sizes_ref, strides_ref

import c10

ctypedef fused real:
    float
    double


def _derivative(grad, components, result):
    return [grad * component / result for component in components]


@c10.library.custom_op(derivative=_derivative, sample=lambda make, n: ([make(n, n), make(n, n)],))
def magnitude(components: Sequence[Tensor]) -> Tensor:
    """The square root of the sum of squares, element by element, without overflow."""
    if not components or components[0].dtype not in (c10.float32, c10.float64):
        raise TypeError("magnitude: expected one or more tensors of float32 or float64")
    cdef Tensor first = components[0]
    cdef PyObject* arguments = <PyObject*>components
    cdef IterArgs walk = iter_args(&arguments, 1, Tensor)
    cdef TensorImpl other
    while next_arg(&walk):
        other = (<Tensor>walk.current).impl
        if other.dtype != first.impl.dtype or not equals(sizes_ref(other), sizes_ref(first.impl)):
            raise RuntimeError("magnitude: expected components of one shape and dtype")
    return first.new_empty(first.shape)


@magnitude.define
def _(components):
    """What devices other than the CPU run."""
    return c10.stack(components).square().sum(0).sqrt()


@magnitude.register_kernel("cpu")
def _(Tensor out, components):
    cdef Tensor component
    out.zero_()
    for component in components:
        if out.impl.dtype == FLOAT32:
            fold_in(<float*>data_of(out.impl), <float*>data_of(component.impl), component.impl)
        else:
            fold_in(<double*>data_of(out.impl), <double*>data_of(component.impl), component.impl)


cdef int fold_in(real* out, const real* component, TensorImpl layout) except -1:
    """Fold a component of any strides into the dense result."""
    cdef ArrayRef sizes = sizes_ref(layout), strides = strides_ref(layout)
    cdef SmallVector counters = small_vector()
    cdef int64_t i, offset = 0, count = layout.numel
    cdef int64_t* index
    cdef Py_ssize_t dim
    try:
        while counters.size < sizes.size:
            push_back(&counters, 0)
        index = elements(&counters)
        with nogil:  # while an op runs, its tensors can't be resized or freed
            for i in range(count):
                out[i] = hypot(out[i], component[offset])
                for dim in range(sizes.size - 1, -1, -1):
                    index[dim] += 1
                    offset += strides.data[dim]
                    if index[dim] < sizes.data[dim]:
                        break
                    offset -= index[dim] * strides.data[dim]
                    index[dim] = 0
    finally:
        destroy(&counters)
    return 0


# The checked side of ArrayRef and SmallVector, as shape rules use it.

def first_size(Tensor tensor not None) -> int:
    return front(sizes_ref(tensor.impl))


def last_size(Tensor tensor not None) -> int:
    return back(sizes_ref(tensor.impl))


def size_at(Tensor tensor not None, Py_ssize_t dim) -> int:
    return at(sizes_ref(tensor.impl), dim)


def sizes_from(Tensor tensor not None, Py_ssize_t start, Py_ssize_t length) -> list:
    return vec(slice(sizes_ref(tensor.impl), start, length))


def outer_shape(*values) -> list:
    """The shape of the outer product of the tensors among the values."""
    cdef PyObject* arguments = <PyObject*>values
    cdef IterArgs walk = iter_args(&arguments, 1, Tensor)
    cdef SmallVector shape = small_vector()
    try:
        while next_arg(&walk):
            for size in vec(sizes_ref((<Tensor>walk.current).impl)):
                push_back(&shape, size)
        return vec(as_array_ref(&shape))
    finally:
        destroy(&shape)
