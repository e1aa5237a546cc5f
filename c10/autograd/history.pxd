# Which node stands for a tensor now, through views and after writes.
#
# Note [Views and writes]
# A write through a view gives the view's base a new node. Every view remembers which node its base
# had; one that finds another there takes a new node of its own, as a window on the base.
#
# A view made under no_grad has no history, but keeps its base. A recorded write through it still
# changes the base, so from then on it is a view like any other.

from c10._tensor cimport Tensor
from c10.autograd.node cimport Node
from c10.guts.tensor_impl cimport TensorImpl

# The node that takes a tensor's gradient, or None.
cdef Node history_of(TensorImpl impl)
# Before a recorded write to the tensor. Raises if that would change a leaf.
cdef int prepare_write(TensorImpl impl, str op) except -1
# After a write: the tensor's values came from `source`, a node or None. `whole` says that the
# source has the tensor's shape and dtype, and already depends on its old values.
cdef int rewrite_history(Tensor target, Node source, bint whole) except -1
cdef int replace_history(Tensor target, Node node) except -1
cdef tuple window_of(TensorImpl impl)
