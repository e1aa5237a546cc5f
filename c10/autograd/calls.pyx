"""One node for a call that is not an op, such as a custom Function."""

from cpython.object cimport PyObject

from c10._tensor cimport Tensor
from c10.autograd.history cimport history_of, prepare_write, rewrite_history
from c10.autograd.node cimport (
    FIRST_RESULT, NO_HISTORY, Flow, Node, Rule, Saved, attach_all, base_has_history, has_history,
    new_node, notes_of, restore, save, saved_at, set_edge, set_node, set_saved,
)
from c10.guts.geometry cimport int_tuple
from c10.guts.iter_args cimport IterArgs, items_of, iter_args, next_arg
from c10.guts.overlap cimport may_overlap, overlaps_itself
from c10.guts.small_vector cimport elements
from c10.guts.tensor_impl cimport TensorImpl, bump_version
from c10.op.state cimport Mode

from c10.op.shapes import broadcast_shapes
from c10.op.state import announce
from c10.op.table import ops


cdef class FunctionCall(Rule):
    cdef object backward
    cdef bint materialize

    cdef int apply(self, Node node, grad, Flow flow) except -1:
        grads = [
            ops.zeros(result[0], dtype=result[1], device=result[2])
            if given is None and result is not None and self.materialize else given
            for given, result in zip(grad, node.results)
        ]
        needs = tuple([flow.wants(node.slots[i]) for i in range(node.edge_count)])
        found = self.backward(tuple(grads), needs, SavedTensors(node))
        del grads
        for i in range(node.edge_count):
            if node.slots[i] != NULL and found[i] is not None:
                check_shape(found[i], <Node>node.slots[i], self.name, i)
                flow.give(node.slots[i], found[i], node)
        return 0


cdef class SavedTensors:
    """A callable that returns the tensors which a node saved, or a range of them."""

    cdef Node node

    def __cinit__(self, Node node not None):
        self.node = node

    def __call__(self, start=None, stop=None) -> tuple:
        if not isinstance(self.node.rule, FunctionCall):
            raise TypeError("SavedTensors: expected the node of a recorded call")
        return restore(self.node, saved_at(self.node, 0)[start:stop], True)


def keep_tensors(tuple tensors not None):
    """Save tensors as an op would. Returns a function that gives them back, with their history."""
    cdef Node node = new_node(FunctionCall("keep_tensors"), len(tensors), 1)
    for i, tensor in enumerate(tensors):
        set_edge(node, i, history_of((<Tensor?>tensor).impl))
    set_saved(node, 0, [save(<Tensor>tensor, i) for i, tensor in enumerate(tensors)])
    return lambda: node.saved(0)


cdef int check_shape(grad, Node edge, str name, Py_ssize_t index) except -1:
    shape = int_tuple(elements(&edge.sizes), edge.sizes.size)
    if not isinstance(grad, Tensor):
        raise TypeError(
            f"{name}: expected gradient {index} to be a Tensor, got {type(grad).__name__}"
        )
    if grad.shape != shape:
        try:
            fits = broadcast_shapes(grad.shape, shape) == grad.shape
        except RuntimeError:
            fits = False
        if not fits:
            raise RuntimeError(
                f"{name}: expected gradient {index} to have shape {shape}, got {tuple(grad.shape)}"
            )
    return 0


cdef Py_ssize_t position_of(Tensor tensor, tuple values) noexcept:
    for i in range(len(values)):
        if isinstance(values[i], Tensor) and (<Tensor>values[i]).impl is tensor.impl:
            return i
    return -1


cdef Saved save_for_call(Tensor tensor, tuple inputs, tuple outputs, tuple dirty, tuple constant):
    if position_of(tensor, dirty) < 0 <= position_of(tensor, inputs):
        return save(tensor, position_of(tensor, inputs))
    if position_of(tensor, constant) < 0 <= position_of(tensor, outputs):
        return save(tensor, FIRST_RESULT - position_of(tensor, outputs))
    # Other tensors keep their history, since `backward` may run a nested pass through them.
    cdef Saved saved = save(tensor, NO_HISTORY)
    set_node(saved.impl, history_of(tensor.impl))
    return saved


cdef inline list neighbours(dict groups, TensorImpl impl):
    """The group of the tensor's storage. Borrowed storages are one group, as they may overlap."""
    return groups.setdefault(None if impl.storage.borrowed else id(impl.storage), [])


def set_apart(tuple outputs not None, tuple inputs not None, tuple exempt not None) -> tuple:
    """The outputs, with a copy of each that shares memory with an input or an earlier output.

    A write to one would change the other, unseen by autograd. Outputs among `exempt` stay.
    """
    cdef list results = list(outputs)
    cdef dict taken = {}
    cdef TensorImpl impl, other
    for input in inputs:
        if isinstance(input, Tensor):
            neighbours(taken, (<Tensor>input).impl).append((<Tensor>input).impl)
    for i, output in enumerate(outputs):
        if not isinstance(output, Tensor) or position_of(output, exempt) >= 0 or (
            not output.dtype.is_differentiable
        ):
            continue
        impl = (<Tensor>output).impl
        shares = has_history(impl) or base_has_history(impl) or overlaps_itself(impl)
        for other in neighbours(taken, impl):
            shares = shares or impl is other or may_overlap(impl, other)
        if shares:
            results[i] = output.clone()
        else:
            neighbours(taken, impl).append(impl)
    return tuple(results)


def has_attributes(value) -> bool:
    """Whether a program has set any on a tensor. Unlike `vars`, this makes no dict."""
    return isinstance(value, Tensor) and (<Tensor>value).attributes != NULL and bool(vars(value))


def pass_attributes(given, tuple outputs not None, tuple inputs not None) -> None:
    """Give each output the attributes of the tensor that forward returned in its place."""
    for i in range(len(outputs)):
        old = given[i] if isinstance(given, tuple) else given
        if old is not outputs[i] and has_attributes(old) and position_of(old, inputs) < 0:
            vars(outputs[i]).update(vars(old))


cdef class RoundTrips(Mode):
    """Notices a backward that takes differentiated values out to NumPy, and brings others back."""

    cdef list detached
    cdef list exported
    cdef bint has_returned

    def __cinit__(self):
        self.detached, self.exported = [], []

    def dispatch(self, op, args):
        if op is ops.detach or op is ops.variable_data:
            if args[0]._is_differentiated:
                self.detached.append(args[0])
        elif op is ops.expose:
            self.exported += self.detached  # or something computed from them
            self.detached = []
        elif self.exported:
            self.has_returned |= has_foreign_memory(args)
        return op.apply(args)

    def lost_sources(self, tuple results not None) -> tuple:
        """The tensors that the results may depend on outside the graph."""
        return tuple(self.exported) if self.has_returned or has_foreign_memory(results) else ()


cdef bint has_foreign_memory(tuple values) noexcept:
    cdef IterArgs walk = iter_args(items_of(<PyObject*>values), len(values), Tensor)
    while next_arg(&walk):
        if (<Tensor>walk.current).impl.storage.borrowed:
            return True
    return False


def record_call(
    str name not None, backward, tuple inputs not None, tuple outputs not None, *, saved=(),
    tuple dirty not None=(), tuple constant not None=(), bint materialize=True,
    alias=ops.detach,
) -> tuple:
    """Give `outputs`, computed from `inputs` without recording, one node. Returns the new outputs.

    `backward(grads, needs, saved_tensors)` gets a gradient for each output, a flag for each input
    and a function that returns `saved`, and gives a gradient or None for each input. `dirty` are
    inputs that were written to and returned, and `constant` outputs that have no gradient.
    `alias` gives another tensor, with no history, on an output's memory.
    """
    announce("record_call")
    cdef FunctionCall rule = FunctionCall(name)
    cdef Py_ssize_t i
    rule.backward, rule.materialize = backward, materialize
    cdef Node node = new_node(rule, len(inputs), 1)
    notes_of(node)["backward"] = backward  # which may lead back to the outputs
    for tensor in dirty:
        prepare_write((<Tensor?>tensor).impl, name)
        if position_of(tensor, outputs) < 0:
            raise RuntimeError(f"{name}: expected each tensor marked dirty among the outputs")
        # The write may have gone through NumPy or C, which count no versions.
        bump_version((<Tensor>tensor).impl)
    for i in range(len(inputs)):
        if isinstance(inputs[i], Tensor):
            set_edge(node, i, history_of((<Tensor>inputs[i]).impl))

    set_saved(node, 0, [
        None if tensor is None else save_for_call(<Tensor?>tensor, inputs, outputs, dirty, constant)
        for tensor in saved
    ])

    # An output may be an input, or a tensor that outlives the call, so the node goes on an alias.
    results = [alias(output) if isinstance(output, Tensor) else output for output in outputs]
    attach_all(node, tuple([
        None if isinstance(output, Tensor) and position_of(output, constant) >= 0 else results[i]
        for i, output in enumerate(outputs)
    ]))
    for i, output in enumerate(outputs):
        if isinstance(output, Tensor) and position_of(output, dirty) >= 0:
            if results[i].requires_grad:
                rewrite_history(output, history_of((<Tensor>results[i]).impl), True)
            results[i] = output
    return tuple(results)
