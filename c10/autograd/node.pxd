# The graph. A tensor that requires grad has a Node in its impl's autograd slot, and every node
# takes the gradient of exactly one tensor, so an edge is just a node. The node of an op with
# several results is reached through an `Output` node for each.
#
# References run only from a node to older ones, and saved tensors are stripped of their history,
# so a graph has no cycle unless a hook, a Function's context or a `.grad` with history closes one.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from c10._tensor cimport Tensor
from c10.guts.small_vector cimport SmallVector
from c10.guts.tensor_impl cimport TensorImpl

cdef enum:
    INLINE_SLOTS = 6
    NO_HISTORY = -1  # a Saved's `origin`, which is otherwise an edge, or FIRST_RESULT - its index
    FIRST_RESULT = -2

cdef class Node


# What a backward pass offers to a rule.
cdef class Flow:
    cdef bint owns_grad  # for a rule that `changes_grad`: whether it may, in place

    # Whether anything waits for a gradient at this node. NULL is no edge.
    cdef bint wants(self, PyObject* node) except -1
    # Add to the gradient of a node, summing over broadcasting and converting as needed.
    cdef int give(self, PyObject* node, grad, Node source) except -1
    # Take away what has reached a node so far, if it may be changed in place and then given back.
    cdef object lend(self, PyObject* node)


# How a node turns its gradient into those of its edges.
cdef class Rule:
    cdef readonly str name
    cdef bint changes_grad
    cdef int apply(self, Node node, grad, Flow flow) except -1


@cython.final
cdef class Output(Rule):
    cdef Py_ssize_t index


@cython.final
@cython.no_gc
cdef class Saved:
    cdef TensorImpl impl  # None once released
    cdef uint32_t version
    cdef Py_ssize_t origin
    cdef object packed  # or None; see Note [Packed tensors]


@cython.final
cdef class Node:
    cdef Rule rule
    cdef PyObject** slots  # owned or NULL: the edges, then whatever the rule saved
    cdef Py_ssize_t edge_count
    cdef Py_ssize_t slot_count
    cdef PyObject* local[INLINE_SLOTS]
    cdef uint64_t sequence  # larger than that of every node it leads to
    cdef uint64_t base_sequence  # for a view, the sequence of its base's node when it was made
    # The tensor whose gradient it takes.
    cdef SmallVector sizes
    cdef int dtype
    cdef int dense_id
    cdef tuple results  # if there are several: the shape, dtype and device of each, or None
    cdef object grad
    cdef tuple strides  # of a leaf that is dense but not contiguous, for its `.grad`; else None
    cdef object leaf  # of a leaf, a weak reference to its handle; else None
    cdef bint keeps_grad
    cdef bint tracked  # by the cycle collector
    cdef dict notes  # hooks and the like, which few nodes have
    # Scratch: where the backward pass `claim` collects this node's gradient.
    cdef uint64_t claim
    cdef PyObject* pending


# What the autograd slot holds, in place of a bare Node, when there is more to say. Never changed.
@cython.final
cdef class Tracking:
    cdef Node node  # or None
    cdef dict tangents  # by level of forward mode, or None; see Note [Tangents]
    cdef bint is_unrecorded_view  # made under no_grad, so it has no part in its base's history

cdef Rule LEAF

cdef Node new_node(Rule rule, Py_ssize_t edge_count, Py_ssize_t saved_count)
cdef void set_edge(Node node, Py_ssize_t index, Node edge) noexcept
cdef void set_saved(Node node, Py_ssize_t index, value) noexcept
cdef int describe(Node node, TensorImpl impl) except -1
# Make `node` the history of a tensor.
cdef int attach(Node node, Tensor tensor) except -1
# Make `node` the history of each floating tensor among several results.
cdef int attach_all(Node node, tuple results) except -1
# Hooks can close cycles, so a node that has notes is shown to the collector.
cdef dict notes_of(Node node)

# Each of these changes one thing in a tensor's autograd slot.
cdef int set_node(TensorImpl impl, Node node) except -1
cdef int set_tangents(TensorImpl impl, dict tangents) except -1
cdef int mark_unrecorded_view(TensorImpl impl) except -1
# Make a view a tensor in its own right. It keeps the tangents that it had through its base.
cdef int leave_base(TensorImpl impl) except -1
# A new dict of the tangents that an alias of the tensor is to share, or None.
cdef dict shown_tangents(TensorImpl impl)
# An op saves its result before that has a tangent. Give the saved alias the tangent too.
cdef int add_to_saved_result(TensorImpl result, level, tangent) except -1
# Show a node to the cycle collector.
cdef void track_node(Node node) noexcept

cdef Saved save(Tensor tensor, Py_ssize_t origin)
# A value that a rule saved, with each Saved in it a tensor again, with its history if asked.
cdef object restore(Node node, value, bint with_history)
cdef void release_saved(Node node) noexcept
# Whether some thread has saved-tensor hooks.
cdef bint is_packing() noexcept
# Drop the tensors that the node's unpack hooks have given. A node that is kept unpacks them again.
cdef int forget_unpacked(Node node) except -1


cdef inline object saved_at(Node node, Py_ssize_t index):
    cdef PyObject* value = node.slots[node.edge_count + index]
    return None if value == NULL else <object>value


cdef inline Node node_of(TensorImpl impl):
    """The node in a tensor's own slot. For a view it may be out of date: see `history_of`."""
    if type(impl.autograd) is Tracking:
        return (<Tracking>impl.autograd).node
    return <Node>impl.autograd


cdef inline dict own_tangents(TensorImpl impl):
    return (<Tracking>impl.autograd).tangents if type(impl.autograd) is Tracking else None


cdef inline bint is_unrecorded_view(TensorImpl impl) noexcept:
    return type(impl.autograd) is Tracking and (<Tracking>impl.autograd).is_unrecorded_view


cdef inline bint base_has_history(TensorImpl impl) noexcept:
    return impl.base is not None and node_of(impl.base) is not None


cdef inline bint has_history(TensorImpl impl) noexcept:
    """Whether the tensor requires grad."""
    if type(impl.autograd) is Node:
        return True
    return node_of(impl) is not None or base_has_history(impl) and not is_unrecorded_view(impl)
