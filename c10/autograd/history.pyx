"""The history of views and of tensors that are written to. See Note [Views and writes]."""

from cpython.object cimport PyObject, PyTypeObject

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport wrap
from c10.autograd.node cimport (
    LEAF, Flow, Rule, attach, describe, is_unrecorded_view, leave_base, new_node, node_of,
    saved_at, set_edge, set_node, set_saved,
)
from c10.guts.array_ref cimport equals
from c10.guts.cpython cimport type_of
from c10.guts.dtype cimport is_complex
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.small_vector cimport as_array_ref
from c10.guts.tensor_impl cimport load_geometry, sizes_ref
from c10.op.registry cimport is_intercepted

from c10.op.shape.aliasing import is_dense, move_gradient, paired, split_gradient, window_of_parts
from c10.op.table import ops


cdef class WindowOnBase(Rule):
    cdef int apply(self, Node node, grad, Flow flow) except -1:
        view, base, pairs = saved_at(node, 0)
        if pairs:
            grad = move_gradient(ops.view_as_real(grad) if pairs > 0 else grad, view, base, None)
            return flow.give(node.slots[0], paired(grad) if pairs < 0 else grad, node)
        into = None if is_intercepted((<Tensor>grad).impl) else flow.lend(node.slots[0])
        return flow.give(node.slots[0], move_gradient(grad, view, base, into), node)


cdef class WriteToPart(Rule):
    """Edges: the base as it was, and the source."""

    cdef int apply(self, Node node, grad, Flow flow) except -1:
        view, base, pairs = saved_at(node, 0)
        grad = ops.view_as_real(grad) if pairs < 0 else grad
        rest, part = split_gradient(grad, base, view, flow.wants(node.slots[0]), flow.owns_grad)
        rest = paired(rest) if pairs < 0 and rest is not None else rest
        part = paired(part) if pairs > 0 else part
        flow.give(node.slots[0], rest, node)
        return flow.give(node.slots[1], part, node)


cdef class WriteToWhole(Rule):
    """Edges: the tensor as it was, and the source."""

    cdef int apply(self, Node node, grad, Flow flow) except -1:
        if flow.wants(node.slots[0]):
            flow.give(node.slots[0], ops.zeros_like(grad), node)
        return flow.give(node.slots[1], grad, node)


cdef Rule WINDOW_ON_BASE = WindowOnBase("AsStridedBackward0")
cdef Rule WRITE_TO_PART = WriteToPart("CopySlices")
cdef Rule WRITE_TO_WHOLE = WriteToWhole("CopyBackwards")
WRITE_TO_PART.changes_grad = True  # so that a pass over many writes costs only their parts


cdef tuple window_of(TensorImpl impl):
    cdef Geometry geometry
    load_geometry(&geometry, impl)
    sizes = int_tuple(geometry.sizes, geometry.dim)
    return sizes, int_tuple(geometry.strides, geometry.dim), geometry.offset


cdef tuple windows_of(TensorImpl view, TensorImpl base):
    """Both windows, and 1 if only the view is complex, -1 if only the base is, or else 0.

    Where they differ, both windows count real parts.
    """
    cdef int pairs = is_complex(view.dtype) - is_complex(base.dtype)
    first, second = window_of(view), window_of(base)
    return (
        window_of_parts(first) if pairs > 0 else first,
        window_of_parts(second) if pairs < 0 else second,
        pairs,
    )


cdef inline TensorImpl root_of(TensorImpl impl):
    if impl.base is not None and impl.base.storage is not impl.storage:
        leave_base(impl)  # the base has been given other memory
    return impl if impl.base is None else impl.base


cdef int describe_leaf(Node node, TensorImpl impl) except -1:
    if impl.contiguous:
        node.strides = None
    else:
        window = window_of(impl)
        if window[1] != node.strides or not equals(as_array_ref(&node.sizes), sizes_ref(impl)):
            node.strides = window[1] if is_dense(window) else None
    return describe(node, impl)


cdef inline bint is_described_by(TensorImpl leaf, PyObject* node) noexcept:
    return (
        leaf.contiguous
        and (<Node>node).strides is None
        and (<Node>node).dtype == leaf.dtype
        and (<Node>node).dense_id == leaf.dense_id
        and equals(as_array_ref(&(<Node>node).sizes), sizes_ref(leaf))
    )


cdef Node history_of(TensorImpl impl):
    cdef PyObject* slot = <PyObject*>impl.autograd
    if impl.base is None and type_of(slot) == <PyTypeObject*>Node:
        if (<Node>slot).rule is not LEAF or is_described_by(impl, slot):
            return <Node>slot
    return refreshed_history(impl)


cdef Node refreshed_history(TensorImpl impl):
    cdef TensorImpl root = root_of(impl)
    cdef Node node = node_of(impl)
    if root is impl:
        # A leaf's shape and dtype can change with no new node, as in `p.data = p.data.double()`.
        if node is not None and node.rule is LEAF:
            describe_leaf(node, impl)
        return node
    if node_of(root) is None or is_unrecorded_view(impl):
        return node
    if node is None or node.base_sequence != node_of(root).sequence:
        node = new_node(WINDOW_ON_BASE, 1, 1)
        set_edge(node, 0, history_of(root))
        set_saved(node, 0, windows_of(impl, root))
        replace_history(wrap(impl), node)
    return node


cdef int replace_history(Tensor target, Node node) except -1:
    cdef Node previous = node_of(target.impl)
    # `retain_grad` follows the tensor.
    if previous is not None and previous is not node and previous.keeps_grad:
        node.keeps_grad, previous.keeps_grad = True, False
        node.grad, previous.grad = previous.grad, None
    return attach(node, target)


cdef int prepare_write(TensorImpl impl, str op) except -1:
    cdef TensorImpl root = root_of(impl)
    if node_of(root) is not None and node_of(root).rule is LEAF:
        what = "a leaf" if root is impl else "a view of a leaf"
        raise RuntimeError(
            f"{op}: {what} Variable that requires grad is being used in an in-place operation; "
            "write to it under no_grad(), or to a clone()"
        )
    if is_unrecorded_view(impl):
        set_node(impl, None)
    return 0


cdef int rewrite_history(Tensor target, Node source, bint whole) except -1:
    cdef TensorImpl root = root_of(target.impl)
    cdef bint is_view = root is not target.impl
    if whole and not is_view:
        return replace_history(target, source)
    cdef Node node = new_node(WRITE_TO_PART if is_view else WRITE_TO_WHOLE, 2, is_view)
    set_edge(node, 0, history_of(root))
    set_edge(node, 1, source)
    if is_view:
        set_saved(node, 0, windows_of(target.impl, root))
    return replace_history(wrap(root) if is_view else target, node)
