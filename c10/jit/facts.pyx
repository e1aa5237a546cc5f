"""What the tracer needs to know of a tensor, without keeping it alive.

Note [Marked storages]
The tracer knows tensors by address and holds no reference to those that the function makes, so
they are freed on time, and autograd still sees which gradients it may change in place. An address
can be reused, so each storage that the tracer sees made gets its mark, in the upper half of the
version counter of `.data`. Only changes of that counter mean anything to anyone else.
"""

from libc.stdint cimport uint32_t

from c10._tensor cimport Tensor
from c10.autograd.history cimport history_of
from c10.autograd.node cimport LEAF, Node, Saved, saved_at
from c10.guts.dtype cimport dtype_of, itemsize
from c10.guts.geometry cimport int_tuple
from c10.guts.overlap cimport may_overlap
from c10.guts.tensor_impl cimport TensorImpl, dim_of, shape_of, strides_of
from c10.op.registry cimport backend_of

cdef uint32_t marks_given = 0


def new_mark() -> int:
    global marks_given
    marks_given = marks_given % 0xffff + 1
    return marks_given


def set_mark(Tensor tensor not None, uint32_t mark) -> None:
    tensor.impl.storage.versions[1] = mark << 16 | tensor.impl.storage.versions[1] & 0xffff


def facts_of(Tensor tensor not None) -> tuple:
    """The addresses of its impl and storage, the storage's mark, and its window.

    The window is the dtype, sizes, strides, offset in bytes and version index.
    """
    cdef TensorImpl impl = tensor.impl
    window = (
        dtype_of(impl.dtype), shape_of(impl), int_tuple(strides_of(impl), dim_of(impl)),
        impl.offset * itemsize(impl.dtype), impl.version_index,
    )
    return id(impl), id(impl.storage), impl.storage.versions[1] >> 16, window


def history_number(Tensor tensor not None) -> int:
    """A number that no other autograd node has, or 0 for a tensor that does not require grad."""
    cdef Node node = history_of(tensor.impl)
    return 0 if node is None else node.sequence


def is_view(Tensor tensor not None) -> bool:
    return tensor.impl.base is not None


def is_intercepted(Tensor tensor not None) -> bool:
    return tensor.defined() and backend_of(tensor.impl).intercept_rank > 0


def attributes_of(Tensor tensor not None):
    """The tensor's own dict if it has one, else None."""
    return None if tensor.attributes == NULL else <object>tensor.attributes


def overlap(Tensor a not None, Tensor b not None) -> bool:
    """Whether tensors with different impls may share an element."""
    return a.impl is not b.impl and may_overlap(a.impl, b.impl)


def versions_of(Tensor tensor not None) -> tuple:
    return tensor.impl.storage.versions[0], tensor.impl.storage.versions[1]


def set_versions(Tensor tensor not None, tuple versions not None) -> None:
    tensor.impl.storage.versions[0], tensor.impl.storage.versions[1] = versions


def is_spent(Tensor tensor not None) -> bool:
    """Whether a backward pass has freed something that the tensor's gradient needs."""
    cdef Node node = history_of(tensor.impl)
    cdef list stack = [] if node is None else [node]
    cdef set seen = set()
    cdef Py_ssize_t i
    while stack:
        node = stack.pop()
        for i in range(node.slot_count - node.edge_count):
            saved = saved_at(node, i)
            for item in <list>saved if type(saved) is list else (saved,):
                if type(item) is Saved and (<Saved>item).impl is None:
                    return True
        for i in range(node.edge_count):
            if node.slots[i] != NULL and (<Node>node.slots[i]).rule is not LEAF:
                if <object>node.slots[i] not in seen:
                    seen.add(<object>node.slots[i])
                    stack.append(<object>node.slots[i])
    return False
