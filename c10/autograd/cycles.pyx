"""Lets the collector free cycles that pass through the graph. Loaded once there can be one.

Nodes and handles start untracked, and impls are never tracked: see Note [Handles and the cycle
collector]. A hook, or a `.grad` that has history, can lead back to tensors that were made before
it. So what it leads to is *exposed*: tracked, with each reference made one that can be reported.
"""

from cpython.object cimport PyObject, PyTypeObject, visitproc

from c10._tensor cimport Tensor, track
from c10.autograd.node cimport LEAF, Node, Saved, node_of, saved_at, track_node
from c10.guts.cpython cimport PyObject_GC_IsTracked, references
from c10.guts.tensor_impl cimport TensorImpl, same_window

import gc
from types import FrameType, FunctionType, ModuleType

cdef enum:
    OLDEST_GENERATION = 2


def expose_grad(Node node not None) -> None:
    """Call it when a node's `.grad` may lead back to the node."""
    if isinstance(node.grad, Tensor):
        track(<Tensor>node.grad)
        expose_graph(node, set())
        expose_graph(node_of((<Tensor>node.grad).impl), set())


cdef int expose_graph(Node first, set seen) except -1:
    cdef list stack = [first]
    cdef Node node
    while stack:
        node = stack.pop()
        if node is None or id(node) in seen:
            continue
        seen.add(id(node))
        track_node(node)
        for i in range(node.edge_count):
            if node.slots[i] != NULL:
                stack.append(<object>node.slots[i])
        for i in range(node.slot_count - node.edge_count):
            value = saved_at(node, i)
            for item in value if type(value) is list else (value,):
                if type(item) is Saved and (<Saved>item).impl is not None:
                    stack.append(node_of((<Saved>item).impl))
                    stop_sharing(<Saved>item)
    return 0


cdef int stop_sharing(Saved saved) except -1:
    """A leaf is saved as its own impl, and no one can report what a shared impl refers to."""
    cdef TensorImpl alias
    if references(<PyObject*>saved.impl) > 1 and type(saved.impl.autograd) is Node and (
        (<Node>saved.impl.autograd).rule is LEAF
    ):
        alias = same_window(saved.impl)
        alias.autograd = saved.impl.autograd
        saved.impl = alias
    return 0


cdef int expose_from(list stack) except -1:
    """Follow references from hooks, but not through modules and classes, which stay alive."""
    cdef set seen = set(), seen_nodes = set()
    while stack:
        value = stack.pop()
        if id(value) in seen or isinstance(value, (ModuleType, type, FrameType)):
            continue
        seen.add(id(value))
        if type(value) is Node:
            expose_graph(<Node>value, seen_nodes)
        elif type(value) is FunctionType:
            stack += value.__closure__, value.__defaults__, value.__kwdefaults__
        else:
            if isinstance(value, Tensor) and (<Tensor>value).impl.autograd is not None:
                track(<Tensor>value)
                expose_graph(node_of((<Tensor>value).impl), seen_nodes)
            if PyObject_GC_IsTracked(value):
                stack += gc.get_referents(value)
    return 0


def _before_collection(phase, info) -> None:
    if phase == "start" and info["generation"] == OLDEST_GENERATION:
        expose_from([
            (<Node>value).notes for value in gc.get_objects()
            if type(value) is Node and (<Node>value).notes
        ])


# Views share their base's impl. While each has a node that leads to the base's, a live view keeps
# that node alive by itself, so one handle can report the base's reference as its own: the base's
# handle if it has one, and otherwise that of its first view.

cdef int (*traverse_handle)(PyObject*, visitproc, void*) except -1


cdef bint reports_for_base(PyObject* impl, PyObject* base) noexcept:
    cdef PyObject* node = <PyObject*>(<TensorImpl>base).autograd
    cdef PyObject* sharer = (<TensorImpl>base).next_sharer
    cdef PyObject* first_view = NULL
    cdef PyObject* own
    cdef Py_ssize_t handles = references(base)
    if type(<object>node) is not Node or impl == base and handles == 1:
        return False
    while sharer != base:
        if <PyObject*>(<TensorImpl>sharer).base == base:
            own = <PyObject*>(<TensorImpl>sharer).autograd
            if impl != base and first_view == NULL and sharer != impl:
                return False
            if type(<object>own) is not Node or (<Node>own).base_sequence != (<Node>node).sequence:
                return False
            first_view = sharer if first_view == NULL else first_view
            handles -= 1
        sharer = (<TensorImpl>sharer).next_sharer
    return first_view != NULL and handles == (impl == base)


cdef int traverse(PyObject* handle, visitproc visit, void* state) except -1:
    cdef int stop = traverse_handle(handle, visit, state)
    cdef PyObject* impl = <PyObject*>(<Tensor>handle).impl
    if stop or impl == NULL or impl == <PyObject*>None:
        return stop
    cdef PyObject* base = <PyObject*>(<TensorImpl>impl).base
    if base == <PyObject*>None:
        base = impl
    elif references(impl) != 1:
        return 0
    if reports_for_base(impl, base):
        return visit(<PyObject*>(<TensorImpl>base).autograd, state)
    return 0


traverse_handle = (<PyTypeObject*>Tensor).tp_traverse
(<PyTypeObject*>Tensor).tp_traverse = traverse
gc.callbacks.append(_before_collection)
