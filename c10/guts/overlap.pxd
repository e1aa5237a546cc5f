# Whether tensors share memory, with one another or with themselves.

from c10.guts.tensor_impl cimport TensorImpl

cdef bint spans_meet(TensorImpl a, TensorImpl b) noexcept
# Whether both put the same element at each index, which makes one safe as the other's output.
cdef bint same_elements(TensorImpl a, TensorImpl b) noexcept
# Whether two indices lead to one element. Exact.
cdef bint overlaps_itself(TensorImpl impl) except -1


cdef inline bint may_overlap(TensorImpl a, TensorImpl b) noexcept:
    """Never false when they share an element; true also when their elements only interleave."""
    return (
        a.storage is b.storage or a.storage.borrowed or b.storage.borrowed
    ) and spans_meet(a, b)
