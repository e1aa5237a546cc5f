# An array that is given to an op in place of a tensor is shared, not copied. Its owner never asked
# for that and may refill it, so whatever keeps such a tensor beyond the call must copy it.

from c10.guts.tensor_impl cimport TensorImpl

cdef enum:
    LENT = 2  # as a storage's `borrowed`


cdef inline void mark_lent(TensorImpl impl) noexcept:
    if impl.storage.borrowed:
        impl.storage.borrowed = LENT


cdef inline bint is_lent(TensorImpl impl) noexcept:
    return impl.storage.borrowed == LENT
