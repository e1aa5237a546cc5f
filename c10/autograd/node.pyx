"""Nodes of the autograd graph, and the tensors that they save."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyTypeObject, visitproc
from cpython.ref cimport Py_INCREF, Py_XDECREF

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport defined_impl, track, wrap
from c10.guts.cpython cimport (
    RECYCLES, PyObject_GC_Track, PyObject_GC_UnTrack, items_of, length_of, references, revive,
    set_dealloc, set_references, steal, type_of,
)
from c10.guts.dtype cimport dtype_of, is_differentiable
from c10.guts.geometry cimport int_tuple
from c10.guts.small_vector cimport assign, destroy, elements
from c10.guts.tensor_impl cimport (
    is_tracked, same_sizes, same_window, shape_of, sizes_ref, version_of,
)
from c10.op.lent cimport is_lent
from c10.op.registry cimport backend_of, backends

from c10.autograd.grad_mode import saves_inference_tensors
from c10.op.table import ops

cdef enum:
    MAX_SPARE = 4096

cdef uint64_t nodes_made = 0
cdef bint noting_stacks = False
cdef object packer = None
cdef bint has_packed = False


cdef class Flow:
    cdef bint wants(self, PyObject* node) except -1:
        return False

    cdef int give(self, PyObject* node, grad, Node source) except -1:
        return 0

    cdef object lend(self, PyObject* node):
        return None


cdef class Rule:
    def __init__(self, str name not None):
        self.name = name

    cdef int apply(self, Node node, grad, Flow flow) except -1:
        return 0


LEAF = Rule("AccumulateGrad")


@cython.final
cdef class Output(Rule):
    """The rule of one result among several. The engine puts its gradient in their list."""


@cython.final
cdef class Node:
    """A step of the backward pass."""

    def __cinit__(self):
        self.slots, self.rule, self.tracked = self.local, LEAF, True

    def __init__(self):
        raise TypeError("Node: nodes come from ops on tensors that require grad")

    def name(self) -> str:
        return self.rule.name

    def of_op(self) -> Node:
        """This node or, for one result among several, that of their op."""
        return <Node>self.slots[0] if type(self.rule) is Output and self.edge_count else self

    def edges(self) -> list:
        """For each input, its node or None, and which of its op's results that input is."""
        found = [
            None if self.slots[i] == NULL else <object>self.slots[i] for i in range(self.edge_count)
        ]
        return [(edge, result_index(edge)) for edge in found]

    def describe(self) -> tuple:
        """Its sequence number, which result of its op it is, and its leaf's handle or None."""
        return self.sequence, result_index(self), self.leaf and self.leaf()

    def results_taken(self) -> tuple:
        """For each gradient that it takes: the shape, the dtype and the device, or None."""
        if self.results is not None:
            return self.results
        shape = int_tuple(elements(&self.sizes), self.sizes.size)
        return (shape, dtype_of(self.dtype), backends[self.dense_id].device),

    def open_notes(self) -> dict:
        return notes_of(self)

    def saved(self, Py_ssize_t index, item=None, pack=None):
        """A saved value, or an item of one. Given `pack`, that tensor is packed instead."""
        if not 0 <= index < self.slot_count - self.edge_count:
            raise IndexError(f"{self.rule.name}: expected the index of a saved value, got {index}")
        value = saved_at(self, index) if item is None else saved_at(self, index)[item]
        if pack is not None and (type(value) is not Saved or (<Saved>value).packed is not None):
            raise RuntimeError(f"{self.rule.name}: expected a saved tensor that has no hooks yet")
        try:
            restored = restore(self, value, True)
        finally:
            forget_unpacked(self)
        return restored if pack is None else keep_packed(<Saved>value, pack(restored))


cdef Py_ssize_t result_index(Node node) noexcept:
    return (<Output>node.rule).index if node is not None and type(node.rule) is Output else 0


# A saved result must be restored with its original Output node, since hooks are attached there.
# Each Output owns the op's node, so a reference back would be a cycle. So the op's node keeps
# only each live Output's address, in its otherwise unused `grad` field.

cdef void forget_output(Node node, PyObject* output) noexcept:
    if type(node.grad) is list:
        for index, address in enumerate(<list>node.grad):
            if <size_t>address == <size_t>output:
                node.grad[index] = 0


cdef bint saves_a_result(value) noexcept:
    if type(value) is list:
        for item in <list>value:
            if saves_a_result(item):
                return True
    return type(value) is Saved and (<Saved>value).origin <= FIRST_RESULT


cdef void drop_slots(Node first) noexcept:
    """Free a chain of any length without recursion, by emptying each node before it goes."""
    cdef PyObject* dying = NULL  # a stack, linked through `pending`
    cdef PyObject* node = <PyObject*>first
    cdef PyObject* value
    cdef Py_ssize_t i, edge_count
    while node != NULL:
        edge_count, (<Node>node).edge_count = (<Node>node).edge_count, 0
        while (<Node>node).slot_count:
            (<Node>node).slot_count -= 1
            i = (<Node>node).slot_count
            value = (<Node>node).slots[i]
            if i < edge_count and value != NULL and (<Node>value).results is not None:
                forget_output(<Node>value, node)
            if i < edge_count and value != NULL and references(value) == 1:
                (<Node>value).claim, (<Node>value).pending, dying = 0, dying, value
            else:
                Py_XDECREF(value)
        if (<Node>node).slots != (<Node>node).local:
            PyMem_Free((<Node>node).slots)
            (<Node>node).slots = (<Node>node).local
        if node != <PyObject*>first:
            Py_XDECREF(node)
        node = dying
        if node != NULL:
            dying = (<Node>node).pending


cdef int (*traverse_fields)(PyObject*, visitproc, void*) except -1


cdef int traverse(PyObject* node, visitproc visit, void* state) except -1:
    cdef int stop = traverse_fields(node, visit, state)
    cdef PyObject* slot
    for i in range((<Node>node).slot_count):
        slot = (<Node>node).slots[i]
        if not stop and slot != NULL:
            stop = visit(slot, state) if i < (<Node>node).edge_count else traverse_saved(
                slot, visit, state
            )
    return stop


cdef int traverse_saved(PyObject* value, visitproc visit, void* state) except -1:
    """The collector sees neither a Saved nor its impl, so the node reports what those own."""
    cdef PyObject* impl
    cdef int stop = 0
    if type(<object>value) is list and references(value) == 1:
        for i in range(length_of(value)):
            stop = stop or traverse_saved(items_of(value)[i], visit, state)
    elif type(<object>value) is Saved and references(value) == 1:
        impl = <PyObject*>(<Saved>value).impl
        if impl != <PyObject*>None and references(impl) == 1:
            stop = visit(<PyObject*>(<TensorImpl>impl).autograd, state)
        stop = stop or visit(<PyObject*>(<Saved>value).packed, state)
    return stop


# Most nodes have no notes and no gradient of their own. Those are emptied and kept for reuse.

cdef PyObject* spare[MAX_SPARE]
cdef int spare_count = 0
cdef void (*free_node)(PyObject*) noexcept


cdef void dispose(PyObject* node) noexcept:
    global spare_count
    cdef bint plain = not (<Node>node).tracked and (<Node>node).grad is (<Node>node).strides is None
    if (<Node>node).tracked:
        PyObject_GC_UnTrack(node)
    revive(node, <PyTypeObject*>Node)
    destroy(&(<Node>node).sizes)
    drop_slots(<Node>node)
    if (<Node>node).leaf is not None:
        (<Node>node).leaf = None
    if RECYCLES and plain and (<Node>node).results is None and spare_count < MAX_SPARE:
        spare[spare_count] = node
        spare_count += 1
    else:
        set_references(node, 0)
        free_node(node)


free_node = (<PyTypeObject*>Node).tp_dealloc
set_dealloc(<PyTypeObject*>Node, dispose)
traverse_fields = (<PyTypeObject*>Node).tp_traverse
(<PyTypeObject*>Node).tp_traverse = traverse


def note_stacks(bint enabled) -> None:
    """Have each new node remember the Python stack that made it."""
    global noting_stacks
    noting_stacks = enabled


cdef Node new_node(Rule rule, Py_ssize_t edge_count, Py_ssize_t saved_count):
    global nodes_made, spare_count
    cdef Node node
    cdef void* slots
    cdef int i
    if spare_count:
        spare_count -= 1
        node = <Node>steal(spare[spare_count])
        node.keeps_grad, node.base_sequence, node.claim = False, 0, 0
        for i in range(INLINE_SLOTS):
            node.local[i] = NULL
    else:
        node = Node.__new__(Node)
        node.tracked = False
        PyObject_GC_UnTrack(<void*>node)
    if edge_count + saved_count > INLINE_SLOTS:
        slots = PyMem_Calloc(edge_count + saved_count, sizeof(PyObject*))
        if slots == NULL:
            raise MemoryError
        node.slots = <PyObject**>slots
    nodes_made += 1
    node.rule, node.sequence = rule, nodes_made
    node.edge_count, node.slot_count = edge_count, edge_count + saved_count
    if noting_stacks:
        from traceback import extract_stack
        notes_of(node)["stack"] = extract_stack()
    return node


cdef void track_node(Node node) noexcept:
    if not node.tracked:
        node.tracked = True
        PyObject_GC_Track(<void*>node)


cdef dict notes_of(Node node):
    if node.notes is None:
        node.notes = {}
        track_node(node)
    return node.notes


cdef void set_edge(Node node, Py_ssize_t index, Node edge) noexcept:
    global nodes_made
    if edge is None:
        return
    Py_INCREF(edge)
    node.slots[index] = <PyObject*>edge
    if edge.sequence > node.sequence:  # a view's node is made when it is first needed
        nodes_made += 1
        node.sequence = nodes_made
    if edge.tracked:
        track_node(node)


cdef void set_saved(Node node, Py_ssize_t index, value) noexcept:
    Py_INCREF(value)
    node.slots[node.edge_count + index] = <PyObject*>value
    if packer is not None:  # What a hook made may lead back to the node.
        track_node(node)


cdef int describe(Node node, TensorImpl impl) except -1:
    node.dtype, node.dense_id = impl.dtype, impl.dense_id
    return assign(&node.sizes, sizes_ref(impl))


cdef int attach(Node node, Tensor tensor) except -1:
    cdef TensorImpl impl = tensor.impl
    describe(node, impl)
    if impl.base is not None:
        if type(impl.base.autograd) is Node:
            node.base_sequence = (<Node>impl.base.autograd).sequence
        elif base_has_history(impl):
            node.base_sequence = node_of(impl.base).sequence
        else:
            leave_base(impl)  # a view of an op's own temporary: its history starts here
    if impl.autograd is None:
        impl.autograd = node
    else:
        set_node(impl, node)
    if node.tracked:
        track(tensor)
    return 0


@cython.final
cdef class Tracking:
    """What autograd keeps for a tensor, where a node alone does not do."""


cdef object slot_for(Node node, dict tangents, bint is_unrecorded_view):
    if tangents is None and not is_unrecorded_view:
        return node
    cdef Tracking tracking = Tracking.__new__(Tracking)
    tracking.node, tracking.tangents = node, tangents
    tracking.is_unrecorded_view = is_unrecorded_view
    return tracking


cdef object UNRECORDED_VIEW = slot_for(None, None, True)


cdef int set_node(TensorImpl impl, Node node) except -1:
    impl.autograd = slot_for(node, own_tangents(impl), False)
    return 0


cdef int set_tangents(TensorImpl impl, dict tangents) except -1:
    impl.autograd = slot_for(node_of(impl), tangents, is_unrecorded_view(impl))
    return 0


cdef int mark_unrecorded_view(TensorImpl impl) except -1:
    if impl.autograd is None:
        impl.autograd = UNRECORDED_VIEW
    else:
        impl.autograd = slot_for(None, own_tangents(impl), True)
    return 0


cdef inline dict all_tangents(TensorImpl impl):
    if impl.base is None or own_tangents(impl.base) is None:
        return own_tangents(impl)
    return own_tangents(impl.base) | (own_tangents(impl) or {})


cdef int leave_base(TensorImpl impl) except -1:
    impl.autograd = slot_for(node_of(impl), all_tangents(impl), False)
    impl.base = None
    return 0


cdef dict shown_tangents(TensorImpl impl):
    cdef dict tangents = all_tangents(impl)
    if tangents is None:
        return None
    return {level: tangent for level, tangent in tangents.items() if level.is_shown()} or None


cdef int add_to_saved_result(TensorImpl result, level, tangent) except -1:
    cdef Node node = node_of(result)
    if node is None:
        return 0
    cdef Py_ssize_t origin = FIRST_RESULT - result_index(node)
    node = <Node>node.slots[0] if type(node.rule) is Output else node
    for i in range(node.slot_count - node.edge_count):
        value = saved_at(node, i)
        for item in value if type(value) is list else (value,):
            if type(item) is Saved and (<Saved>item).origin == origin:
                alias = (<Saved>item).impl
                set_tangents(alias, (own_tangents(alias) or {}) | {level: tangent})
    return 0


cdef Node output_node(Node node, Py_ssize_t index):
    cdef size_t address = 0 if node.grad is None else node.grad[index]
    if address:
        return <Node><PyObject*>address
    cdef Output rule = Output.__new__(Output)
    rule.name, rule.index = node.rule.name, index
    cdef Node output = new_node(rule, 1, 0)
    set_edge(output, 0, node)
    if node.grad is not None:
        node.grad[index] = <size_t><PyObject*>output
    return output


cdef int attach_all(Node node, tuple results) except -1:
    cdef TensorImpl impl, previous = None
    cdef list described = []
    for slot in range(node.edge_count, node.slot_count):
        if node.slots[slot] != NULL and saves_a_result(<object>node.slots[slot]):
            node.grad = [0] * len(results)
    for index, result in enumerate(results):
        if not (isinstance(result, Tensor) and is_differentiable((<Tensor>result).impl.dtype)):
            described.append(None)
            continue
        impl = (<Tensor>result).impl
        if previous is None or impl.type_id != previous.type_id or not (
            impl.dtype == previous.dtype and same_sizes(impl, previous)
        ):
            description = shape_of(impl), dtype_of(impl.dtype), backend_of(impl).device
        described.append(description)
        previous = impl
        if node_of(impl) is None:
            attach(output_node(node, index), <Tensor>result)
    node.results = tuple(described)
    return 0


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Saved:
    """A tensor as it was when an op used it."""


cdef Saved save(Tensor tensor, Py_ssize_t origin):
    cdef TensorImpl impl = tensor.impl
    if impl.inference or is_lent(impl):
        impl = fit_to_save(impl)
    cdef Saved saved = Saved.__new__(Saved)
    cdef PyObject* slot = <PyObject*>impl.autograd
    saved.version, saved.origin = version_of(impl), origin
    # Only a leaf is saved as itself. A write could give another tensor a history that leads here.
    if type_of(slot) == <PyTypeObject*>Node and (<Node>slot).rule is LEAF:
        saved.impl = impl
    else:
        saved.impl = same_window(impl)
        if type_of(slot) == <PyTypeObject*>Tracking or (
            impl.base is not None and type(impl.base.autograd) is Tracking
        ):
            set_tangents(saved.impl, shown_tangents(impl))
    if packer is not None:
        offer_to_hooks(saved, tensor, impl)
    return saved


# Note [Packed tensors]
# Under saved-tensor hooks, a Saved holds what the pack hook made, in an object with the methods
# `unpack` and `forget`. Its impl then has no memory, and only carries the autograd slot. The
# version is not checked, as the hook may have kept a copy.

def set_packer(function) -> None:
    """Have `function(tensor)` pack each tensor that is saved, or return None to leave it."""
    global packer
    packer = function


cdef bint is_packing() noexcept:
    return packer is not None


cdef int offer_to_hooks(Saved saved, Tensor tensor, TensorImpl impl) except -1:
    if saved.impl is not tensor.impl:  # The hook gets an alias, to which no later history comes.
        tensor = wrap(same_window(impl))
        tensor.impl.autograd = node_of(impl)
    keep_packed(saved, packer(tensor))
    return 0


cdef object keep_packed(Saved saved, packed):
    global has_packed
    cdef TensorImpl shell
    if packed is not None and saved.impl is not None:
        shell = TensorImpl.__new__(TensorImpl)
        shell.autograd = saved.impl.autograd
        saved.impl, saved.packed, has_packed = shell, packed, True


cdef int forget_unpacked(Node node) except -1:
    for i in range(node.slot_count - node.edge_count if has_packed else 0):
        value = saved_at(node, i)
        for item in value if type(value) is list else (value,):
            if type(item) is Saved and (<Saved>item).packed is not None:
                (<Saved>item).packed.forget()
    return 0


cdef TensorImpl fit_to_save(TensorImpl impl):
    if impl.inference and not saves_inference_tensors():
        raise RuntimeError(
            "autograd: expected a normal tensor to save for backward, got an inference tensor; "
            "clone() it outside inference mode"
        )
    if is_lent(impl) and not is_tracked(impl):
        return (<Tensor>ops.clone(wrap(impl))).impl
    return impl


cdef object restore(Node node, value, bint with_history):
    if type(value) is Saved:
        return unpack(node, <Saved>value, with_history)
    if type(value) is list:  # only saved sequences of tensors are lists
        return tuple([restore(node, item, with_history) for item in <list>value])
    return value


cdef Tensor unpack(Node node, Saved saved, bint with_history):
    cdef TensorImpl impl = saved.impl
    cdef Node history
    if impl is None:
        raise RuntimeError(
            f"{node.rule.name}: expected its saved tensors, "
            "but an earlier backward pass freed them; "
            "pass retain_graph=True to go through a graph a second time"
        )
    slot = impl.autograd
    if saved.packed is not None:
        impl = same_window(defined_impl(<Tensor?>saved.packed.unpack(), "unpack"))
        impl.autograd = slot
    elif version_of(impl) != saved.version:
        raise RuntimeError(
            f"{node.rule.name}: a tensor of shape {shape_of(impl)} that its gradient needs has "
            f"been modified by an inplace operation: expected version {saved.version}, "
            f"got {version_of(impl)}"
        )
    if not with_history or saved.origin == NO_HISTORY or node_of(impl) is not None:
        return wrap(impl)
    impl = same_window(impl)
    impl.autograd = slot
    if saved.origin >= 0:
        if node.slots[saved.origin] != NULL:
            set_node(impl, <Node>node.slots[saved.origin])
    elif is_differentiable(impl.dtype):
        history = node if node.results is None else output_node(node, FIRST_RESULT - saved.origin)
        describe(history, impl)
        set_node(impl, history)
    return wrap(impl)


cdef void release(value) noexcept:
    if type(value) is Saved:
        (<Saved>value).impl = (<Saved>value).packed = None
    elif type(value) is list:
        for item in <list>value:
            release(item)


cdef void release_saved(Node node) noexcept:
    for i in range(node.edge_count, node.slot_count):
        if node.slots[i] != NULL:
            release(<object>node.slots[i])
