cimport cython
from libc.stdint cimport uint32_t

from c10._tensor cimport Tensor


@cython.final
cdef class Values:
    cdef object capture, detach
    cdef uint32_t mark
    cdef dict windows  # the dtype, sizes, strides, offset and version index, by `key_of`
    cdef dict memories  # by the address of the storage
    cdef readonly dict origins  # by buffer: where in its storage the root starts, in bytes
    cdef dict by_history
    # Tensors that may have history are kept, so that a saved one never takes their address.
    cdef readonly dict kept
    cdef dict firsts  # by buffer: the first value that was listed
    # Values that are made inside an op's definition, which is not always run, go unlisted.
    cdef public bint is_inside_op
    cdef readonly bint lost_history  # some tensor's history could not be told

    cpdef add_root(self, Tensor tensor, bint is_fresh, Tensor constant=*)
    cdef add_view(self, Tensor tensor, buffer)
    cpdef keep(self, Tensor tensor)
    cpdef of(self, Tensor tensor)
