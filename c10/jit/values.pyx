"""Which value of a graph each live tensor is.

Note [Marked storages]
The tracer knows tensors by address and holds no reference to those that the function makes, so
they are freed on time, and autograd still sees which gradients it may change in place. An address
can be reused, so each storage that the tracer sees made gets its mark, in the upper half of the
version counter of `.data`. Only changes of that counter mean anything to anyone else.
"""

cimport cython
from libc.stdint cimport int64_t

from c10.autograd.history cimport history_of
from c10.autograd.node cimport Node
from c10.guts.dtype cimport itemsize
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of, strides_of
from c10.op.registry cimport backend_of

from c10.ir.node import Value
from c10.jit.facts import facts_of
from c10.jit.traces import Untraceable

cdef uint32_t marks_given = 0


@cython.final
cdef class StorageValues:
    """The values on one storage."""

    cdef uint32_t mark  # 0 if the storage is kept alive
    cdef dict by_impl  # a window's key, and the value
    cdef dict by_window


cdef StorageValues new_memory(uint32_t mark):
    cdef StorageValues memory = StorageValues.__new__(StorageValues)
    memory.mark, memory.by_impl, memory.by_window = mark, {}, {}
    return memory


cdef inline object address(item):
    return <size_t><void*>item


cdef bytes key_of(TensorImpl impl):
    """The impl's window on its storage, in a form that is quick to make, hash and compare."""
    cdef int64_t words[2 + 2 * MAX_DIMS]
    cdef int i, dim = dim_of(impl)
    words[0], words[1] = impl.dtype << 1 | impl.version_index, impl.offset * itemsize(impl.dtype)
    for i in range(dim):
        words[2 + 2 * i], words[3 + 2 * i] = sizes_of(impl)[i], strides_of(impl)[i]
    return (<char*>words)[:(2 + 2 * dim) * sizeof(int64_t)]


cdef tuple window_of(Values values, Tensor tensor, bytes key):
    window = values.windows.get(key)
    if window is None:
        window = values.windows[key] = facts_of(tensor)[2]
    return window


cdef int list_value(Values values, StorageValues memory, bytes key, value) except -1:
    if not values.is_inside_op:
        memory.by_window.setdefault(key, value)
        values.firsts.setdefault(value.buffer, value)
    return 0


@cython.final
cdef class Values:
    """Most tensors are known by their impl. Those that autograd saved come back as new impls, and
    are known by their window and history.

    `capture(tensor)` gives the value of a tensor that no op made, or None. `detach(value)` gives
    the same window without history.
    """

    def __cinit__(self, capture, detach):
        global marks_given
        self.mark = marks_given = marks_given % 0xffff + 1
        self.capture, self.detach, self.windows = capture, detach, {}
        self.memories, self.origins, self.by_history, self.kept, self.firsts = {}, {}, {}, {}, {}

    def clear(self) -> None:
        self.capture = self.detach = None
        self.memories, self.origins, self.by_history, self.kept, self.firsts = {}, {}, {}, {}, {}

    cpdef add_root(self, Tensor tensor, bint is_fresh, Tensor constant=None):
        cdef TensorImpl impl = (<Tensor?>tensor).impl
        key, storage = key_of(impl), address(impl.storage)
        dtype, shape, strides, offset, version_index = window_of(self, tensor, key)
        value = Value.root(backend_of(impl).device, dtype, shape, strides, constant)
        value.version_index, self.origins[value.buffer] = version_index, offset
        cdef StorageValues memory = self.memories.get(storage)
        if is_fresh:
            impl.storage.versions[1] = self.mark << 16 | impl.storage.versions[1] & 0xffff
            memory = self.memories[storage] = new_memory(self.mark)
        else:
            self.keep(tensor)
            if memory is None or memory.mark:
                memory = self.memories[storage] = new_memory(0)
        memory.by_impl.setdefault(address(impl), (key, value))
        list_value(self, memory, key, value)
        return value

    cdef add_view(self, Tensor tensor, buffer):
        key = key_of(tensor.impl)
        dtype, shape, strides, offset, version_index = window_of(self, tensor, key)
        value = Value(buffer, dtype, shape, strides, offset - self.origins[buffer], version_index)
        cdef StorageValues memory = self.memories[address(tensor.impl.storage)]
        memory.by_impl[address(tensor.impl)] = key, value
        list_value(self, memory, key, value)
        return value

    def add_result(self, Tensor tensor not None):
        """The value of a tensor that an op's definition made, and that the op returns."""
        value = self.of(tensor)
        list_value(self, self.memories[address(tensor.impl.storage)], key_of(tensor.impl), value)
        return value

    cpdef keep(self, Tensor tensor):
        self.kept[address((<Tensor?>tensor).impl)] = tensor

    cpdef of(self, Tensor tensor):
        cdef TensorImpl impl = (<Tensor?>tensor).impl
        cdef StorageValues memory = self.memories.get(address(impl.storage))
        if memory is not None and memory.mark and memory.mark != impl.storage.versions[1] >> 16:
            memory = None
        cdef Node node = history_of(impl)
        key = key_of(impl)
        known = None if memory is None else memory.by_impl.get(address(impl))
        value = known[1] if known is not None and known[0] == key else None
        if value is None and (memory is None or not memory.mark):
            value = self.capture(tensor)
        if value is None:
            if memory is None or key not in memory.by_window:
                raise Untraceable("it uses a tensor that comes from no argument, variable or op")
            value = memory.by_window[key]
            if node is None:
                return self.detach(value)
        elif node is None:
            return value
        elif address(impl) in self.kept or (known is not None and impl.base is not None):
            self.by_history[node.sequence] = value
            return value
        return saved_with_history(self, value, node.sequence)


cdef object saved_with_history(Values values, value, sequence):
    known = values.by_history.get(sequence)
    if known is not None and known.buffer is value.buffer and known.window == value.window:
        return known
    # No op has taken it yet, so it is an op's own result.
    first = values.firsts.get(value.buffer, value)
    values.lost_history |= first.window != value.window
    return first if first.window == value.window else value
