# Whether tensors share memory, with one another or with themselves.

from c10.guts.tensor_impl cimport TensorImpl

# Whether the address ranges of the two tensors intersect.
cdef bint spans_meet(TensorImpl a, TensorImpl b) noexcept
# Whether each index has the same address in both, so that one is safe as the other's output.
cdef bint same_elements(TensorImpl a, TensorImpl b) noexcept
# Whether two different indices have the same address. The answer is exact.
cdef bint overlaps_itself(TensorImpl impl) except -1


cdef inline bint may_overlap(TensorImpl a, TensorImpl b) noexcept:
    """Never false when they share an element; true also when their elements only interleave."""
    return (
        a.storage is b.storage or a.storage.borrowed or b.storage.borrowed
    ) and spans_meet(a, b)
