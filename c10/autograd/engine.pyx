"""The backward pass.

Nodes run from the newest to the oldest. Each is newer than all that it leads to, so by then every
gradient for it has arrived, and there is no need to count dependencies.

Leaves are the oldest nodes, so they would come last. One with hooks runs right after the oldest
node that uses it, so that a hook can apply and free its gradient before the others are computed.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.autograd.node cimport LEAF, Flow, Node, Output, forget_unpacked, has_history, release_saved
from c10.autograd.reach cimport nodes_leading_to, oldest_users_of_leaves, required_history
from c10.guts.array_ref cimport equals
from c10.guts.cpython cimport items_of, references
from c10.guts.dtype cimport dtype_of, is_complex
from c10.guts.geometry cimport int_tuple
from c10.guts.overlap cimport overlaps_itself
from c10.guts.small_vector cimport as_array_ref, elements
from c10.guts.tensor_impl cimport (
    TensorImpl, dim_of, is_tracked, same_sizes, shape_of, sizes_of, sizes_ref,
)
from c10.op.registry cimport BackendBase, backends, is_intercepted
from c10.op.state cimport ThreadState, open_modes, thread_state

from _thread import RLock
from os import register_at_fork

from c10.op.create.factories import full_like
from c10.op.formats import contiguous_format
from c10.op.shapes import broadcast_shapes
from c10.op.state import announce
from c10.op.table import ops

cdef extern from *:
    """
    static _Thread_local PyObject* c10_running_pass;
    """
    PyObject* running "c10_running_pass"  # this thread's innermost pass, or NULL

cdef uint64_t passes_begun = 0
cdef bint checking_nan = False
# Kernels drop the GIL. Without this lock, two threads adding to one `.grad` could lose a gradient.
cdef object grad_lock = RLock()


def _renew_lock() -> None:
    global grad_lock
    grad_lock = RLock()


register_at_fork(after_in_child=_renew_lock)


def check_for_nan(bint enabled) -> None:
    """Have backward passes raise at the first node that gives a NaN."""
    global checking_nan
    checking_nan = enabled


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Pending:
    """A node and the gradient that has reached it; a list of them if it has several results."""

    cdef uint64_t sequence  # the node's own, or for a leaf with hooks that of its oldest user
    cdef Node node
    cdef object grad


@cython.final
cdef class Pass(Flow):
    cdef readonly uint64_t id
    cdef readonly list roots
    cdef readonly list callbacks  # to call at the end, or None
    cdef PyObject* node  # the one that is running, or NULL
    cdef list heap  # of Pending, the newest node first
    cdef dict oldest_users  # see `oldest_users_of_leaves`; None until a leaf has hooks
    cdef set wanted  # the nodes that lead to a target; None if all do
    cdef readonly dict targets  # the gradient found for each node asked for; None if none is
    cdef readonly bint accumulate
    cdef readonly bint retain_graph
    cdef bint create_graph

    def at_end(self, callback) -> None:
        """Call `callback()` once the last node has run."""
        self.callbacks = self.callbacks or []
        self.callbacks.append(callback)

    def running_node(self):
        return None if self.node == NULL else <object>self.node

    def reaches(self, Node node not None) -> bool:
        """Whether the node lies on a path that this pass follows."""
        if self.wanted is not None and node not in self.wanted:
            return False
        return not nodes_leading_to({node: None}, self.roots).isdisjoint(self.roots)

    cdef bint wants(self, PyObject* node) except -1:
        return node != NULL and (self.wanted is None or <object>node in self.wanted)

    cdef int give(self, PyObject* node, grad, Node source) except -1:
        if grad is None or not self.wants(node):
            return 0
        if not isinstance(grad, Tensor):
            raise TypeError(f"{source.rule.name}: expected a gradient, got {type(grad).__name__}")
        if checking_nan and source is not None:
            check_nan(grad, source)
        cdef Pending pending = pending_for(self, <Node>node)
        grad = fitted(<Tensor>grad, <Node>node)
        if pending.grad is None:
            pending.grad = grad
        else:
            add_to(self, pending, grad)
        return 0

    cdef object lend(self, PyObject* node):
        if node == NULL or (<Node>node).claim != self.id:
            return None
        cdef Pending pending = <Pending>(<Node>node).pending
        if not may_change(self, <PyObject*>pending.grad):
            return None
        grad, pending.grad = pending.grad, None
        return grad


def running_pass():
    """This thread's innermost backward pass, or None."""
    return None if running == NULL else <object>running


@cython.final
cdef class Collector(Flow):
    """Holds back what one node gives to its edges, for its hooks to see."""

    cdef Pass run  # or None, if every edge wants a gradient
    cdef list grads

    cdef bint wants(self, PyObject* node) except -1:
        return node != NULL and (self.run is None or self.run.wants(node))

    cdef int give(self, PyObject* node, grad, Node source) except -1:
        for i in range(source.edge_count if grad is not None and self.wants(node) else 0):
            if source.slots[i] == node and self.grads[i] is None:
                self.grads[i] = unexpanded(fitted(<Tensor?>grad, <Node>node))
                break
        return 0


cpdef tuple apply_node(Node node, tuple grads, Pass run=None):
    """The gradient for each edge of an op's node, from one for each of its results."""
    cdef Collector collector = Collector.__new__(Collector)
    collector.run, collector.grads = run, [None] * (<Node?>node).edge_count
    if len(grads) != len(taken := node.results_taken()) or type(node.rule) is Output:
        raise TypeError(f"{node.rule.name}: expected {len(taken)} gradients, got {len(grads)}")
    if node.results is not None:
        node.rule.apply(node, list(grads), collector)
    elif grads[0] is not None:
        node.rule.apply(node, <Tensor?>grads[0], collector)
    forget_unpacked(node)
    return tuple(collector.grads)


# The queue

cdef inline PyObject* entry(list heap, Py_ssize_t index) noexcept:
    return items_of(<PyObject*>heap)[index]


cdef inline bint precedes(PyObject* a, PyObject* b) noexcept:
    if (<Pending>a).sequence != (<Pending>b).sequence:
        return (<Pending>a).sequence > (<Pending>b).sequence
    return (<Pending>a).node.sequence > (<Pending>b).node.sequence


cdef Pending pending_for(Pass run, Node node):
    # Another pass may take over a node's claim. This one then makes a second entry for the node,
    # and the two come off the heap together.
    if node.claim == run.id:
        return <Pending>node.pending
    cdef Pending pending = Pending.__new__(Pending)
    cdef Py_ssize_t parent, at = len(run.heap)
    pending.sequence, pending.node = node.sequence, node
    if node.notes is not None and node.rule is LEAF:
        if run.oldest_users is None:
            run.oldest_users = oldest_users_of_leaves(run.roots)
        pending.sequence = run.oldest_users.get(node, node.sequence)
    run.heap.append(pending)
    while at:
        parent = (at - 1) // 2
        if not precedes(<PyObject*>pending, entry(run.heap, parent)):
            break
        run.heap[at], at = run.heap[parent], parent
    run.heap[at] = pending
    node.claim, node.pending = run.id, <PyObject*>pending
    return pending


cdef Pending pop(Pass run):
    cdef list heap = run.heap
    cdef Pending newest = heap[0], last = heap.pop()
    cdef Py_ssize_t at = 0, child = 1, count = len(heap)
    while child < count:
        if child + 1 < count and precedes(entry(heap, child + 1), entry(heap, child)):
            child += 1
        if not precedes(entry(heap, child), <PyObject*>last):
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    if count:
        heap[at] = last
    if newest.node.claim == run.id:
        newest.node.claim = 0
    return newest


cdef Pending pop_merged(Pass run):
    cdef Pending other, pending = pop(run)
    while run.heap and (<Pending>run.heap[0]).node is pending.node:
        other = pop(run)
        if type(other.grad) is list:
            pending.grad = [summed(a, b) for a, b in zip(pending.grad, other.grad)]
        else:
            pending.grad = summed(pending.grad, other.grad)
    return pending


# Gradients

cdef inline object summed(a, b):
    return b if a is None else a if b is None else a + b


cdef inline bint is_unshared(PyObject* grad) except -1:
    """Whether the one reference to a tensor is the only way to each of its elements."""
    if not isinstance(<object>grad, Tensor) or references(grad) != 1:
        return False
    cdef PyObject* impl = <PyObject*>(<Tensor>grad).impl
    cdef PyObject* base = <PyObject*>(<TensorImpl>impl).base
    cdef bint is_view = base != <PyObject*>None
    return (
        references(impl) == 1
        and (not is_view or references(base) == 1)
        and references(<PyObject*>(<TensorImpl>impl).storage) == 1 + is_view
        and not ((<TensorImpl>impl).storage.borrowed or (<TensorImpl>impl).inference)
        and ((<TensorImpl>impl).contiguous or not overlaps_itself(<TensorImpl>impl))
    )


cdef inline bint may_change(Pass run, PyObject* grad) except -1:
    return not run.create_graph and is_unshared(grad) and not (
        is_tracked((<Tensor>grad).impl) or is_intercepted((<Tensor>grad).impl)
    )


cdef inline int add_to(Pass run, Pending pending, grad) except -1:
    if may_change(run, <PyObject*>pending.grad) and not is_intercepted((<Tensor>grad).impl):
        pending.grad += grad
    else:
        pending.grad = pending.grad + grad
    return 0


cdef inline Tensor fitted(Tensor grad, Node node):
    if not equals(sizes_ref(grad.impl), as_array_ref(&node.sizes)):
        grad = summed_to(grad, node)
    if grad.impl.dtype != node.dtype:
        if is_complex(grad.impl.dtype) and not is_complex(node.dtype):
            grad = grad.real
        grad = grad.to(dtype_of(node.dtype))
    if grad.impl.dense_id != node.dense_id:
        grad = grad.to((<BackendBase>backends[node.dense_id]).device)
    return grad


cdef Tensor summed_to(Tensor grad, Node node):
    """Undo broadcasting, which is why no derivative has to."""
    cdef int i, lead = dim_of(grad.impl) - node.sizes.size
    cdef int64_t size
    cdef bint too_small = lead < 0
    dims = []
    for i in range(dim_of(grad.impl)):
        size = sizes_of(grad.impl)[i]
        if i < lead or elements(&node.sizes)[i - lead] == 1 != size:
            dims.append(i)
        else:
            too_small |= elements(&node.sizes)[i - lead] != size
    if not too_small and (not lead or len(dims) == lead):
        return grad.sum(tuple(dims), not lead)
    shape = int_tuple(elements(&node.sizes), node.sizes.size)
    if not dims:
        return grad.expand(shape)
    return grad.expand(broadcast_shapes(grad.shape, shape)).sum_to_size(shape)


cdef int keep_grad(Pass run, Pending pending) except -1:
    """Add what has reached a node to its tensor's `.grad`."""
    lock = grad_lock
    lock.acquire()
    try:
        accumulate_grad(run, pending)
    finally:
        lock.release()
    if run.create_graph:
        from c10.autograd.cycles import expose_grad
        expose_grad(pending.node)
    if pending.node.notes is not None:
        for hook in tuple(pending.node.notes.get("after_accumulating", {}).values()):
            hook()
    return 0


cdef inline int accumulate_grad(Pass run, Pending pending) except -1:
    cdef Node node = pending.node
    cdef Tensor grad
    if node.grad is not None:
        if run.create_graph:
            node.grad = node.grad + pending.grad
        else:
            node.grad.add_(pending.grad)
    elif node.rule is LEAF and can_become_grad(<PyObject*>pending.grad, node):
        grad = pending.grad
        grad.impl.base, node.grad = None, grad
    elif node.strides is None:
        node.grad = pending.grad.clone(memory_format=contiguous_format)
    else:
        grad = pending.grad
        kept = ops.empty_strided(grad.shape, node.strides, dtype=grad.dtype, device=grad.device)
        node.grad = kept.copy_(grad)
    return 0


cdef inline bint can_become_grad(PyObject* grad, Node leaf) except -1:
    """Whether a tensor is free to be taken, with no copy, and is laid out as the leaf is."""
    return is_unshared(grad) and not is_tracked((<Tensor>grad).impl) and (
        (<Tensor>grad).impl.contiguous if leaf.strides is None
        else (<Tensor>grad).stride() == leaf.strides
    )


cpdef object unexpanded(grad):
    """A gradient that users' code can write to and view. Derivatives pass on expanded ones."""
    if grad is None or (<Tensor?>grad).impl.contiguous or 0 not in grad.stride():
        return grad
    return grad.contiguous()


cdef int run_hooks(Pending pending) except -1:
    for hook in tuple(pending.node.notes.get("hooks", {}).values()):
        pending.grad = unexpanded(pending.grad)
        grad = hook(pending.grad)
        if grad is None:
            continue
        if not isinstance(grad, Tensor):
            raise TypeError(f"hook: expected a Tensor or None from it, got {type(grad).__name__}")
        if (grad.shape, grad.dtype) != (pending.grad.shape, pending.grad.dtype):
            raise RuntimeError(
                f"hook: expected a gradient of {pending.grad.dtype} and shape "
                f"{tuple(pending.grad.shape)}, got {grad.dtype} and {tuple(grad.shape)}"
            )
        pending.grad = grad
    return 0


cdef str origin_of(Node node):
    """The lines that called the node's op, if anomaly mode noted them."""
    stack = (node.notes or {}).get("stack")
    if not stack:
        return ""
    from traceback import format_list
    return f"Its forward op was called at:\n{''.join(format_list(stack[-8:]))}"


cdef int check_nan(grad, Node source) except -1:
    if grad.isnan().any():
        message = f"Function '{source.rule.name}' returned nan values. {origin_of(source)}"
        raise RuntimeError(message.rstrip())
    return 0


# The pass

cdef int run_node(Pass run, Pending pending) except -1:
    cdef Node node = pending.node
    cdef Pending shared
    cdef Py_ssize_t i
    if pending.grad is None:
        return 0
    run.node = <PyObject*>node
    if node.notes is not None and node.results is None:
        run_hooks(pending)
    cdef bint is_target = run.targets is not None and node in run.targets
    if is_target and not run.accumulate:
        run.targets[node] = summed(run.targets[node], unexpanded(pending.grad))
    cdef bint is_hooked = node.notes is not None and "around" in node.notes
    if (is_target and run.accumulate) or (
        node.keeps_grad and (run.targets is None or node.rule is not LEAF)
    ):
        if is_hooked and node.rule is LEAF:
            return run_hooked(run, pending)
        keep_grad(run, pending)
    for i in range(node.edge_count):
        if run.wants(node.slots[i]):
            break
    else:
        return 0

    if type(node.rule) is Output:
        shared = pending_for(run, <Node>node.slots[0])
        if shared.grad is None:
            shared.grad = [None] * len(shared.node.results)
        i = (<Output>node.rule).index
        shared.grad[i] = summed(shared.grad[i], pending.grad)
        return 0
    if is_hooked:
        run_hooked(run, pending)
    else:
        if node.rule.changes_grad:
            run.owns_grad = may_change(run, <PyObject*>pending.grad)
        node.rule.apply(node, pending.grad, run)
    if run.retain_graph:
        return forget_unpacked(node)
    release_saved(node)
    return 0


cdef int run_hooked(Pass run, Pending pending) except -1:
    """Run a node between the hooks that its GradFn has been given."""
    cdef Node node = pending.node
    cdef tuple found = ()
    hooks = node.notes["around"]
    taken = pending.grad if type(pending.grad) is list else (pending.grad,)
    taken = hooks.run_before(tuple([unexpanded(grad) for grad in taken]))
    if node.rule is not LEAF:
        found = apply_node(node, taken, run)
    elif taken[0] is not None:
        pending.grad = fitted(<Tensor?>taken[0], node)
        keep_grad(run, pending)
    found = hooks.run_after(found, taken)
    for i in range(min(len(found), node.edge_count)):
        run.give(node.slots[i], found[i], node)
    return 0


def seeds_for(tuple outputs not None, tuple grads, str op) -> tuple:
    """The gradient to start from for each output: the one given, or 1 for a single element."""
    if grads is not None and len(grads) != len(outputs):
        raise RuntimeError(
            f"{op}: expected {len(outputs)} gradients to start from, got {len(grads)}"
        )
    return tuple([
        seed_for(outputs[i], None if grads is None else grads[i], op) for i in range(len(outputs))
    ])


cdef object seed_for(output, grad, str op):
    if type(output) is Node and (<Node>output).results is None:  # from a GradientEdge
        (shape, dtype, device), = output.results_taken()
        output = ops.empty((), dtype=dtype, device=device).requires_grad_().expand(shape)
    if not isinstance(output, Tensor) or not (grad is None or isinstance(grad, Tensor)):
        kinds = f"{type(output).__name__} and {type(grad).__name__}"
        raise TypeError(f"{op}: expected a Tensor and its gradient or None, got {kinds}")
    cdef TensorImpl impl = defined_impl(<Tensor>output, op)
    if grad is None:
        if impl.numel != 1 and has_history(impl):
            raise RuntimeError(
                f"{op}: grad can be implicitly created only for scalar outputs, "
                f"got shape {shape_of(impl)}"
            )
        if is_complex(impl.dtype):
            raise RuntimeError(
                f"{op}: grad can be implicitly created only for real outputs, got {output.dtype}"
            )
        return full_like(output, 1)
    if is_complex((<Tensor>grad).impl.dtype) and not is_complex(impl.dtype):
        raise RuntimeError(f"{op}: expected a real gradient for a real output, got {grad.dtype}")
    if not same_sizes(defined_impl(<Tensor>grad, op), impl):
        raise RuntimeError(
            f"{op}: expected a gradient of shape {shape_of(impl)}, got {tuple(grad.shape)}"
        )
    return grad


def run_backward(
    tuple outputs not None, tuple grads not None, inputs, bint retain_graph, bint create_graph,
    bint accumulate,
):
    """Send `grads` back from `outputs`: to `inputs`, or to every leaf if that is None.

    Adds to `.grad` if `accumulate`, and otherwise returns a gradient or None for each input.
    """
    global passes_begun, running
    cdef PyObject* outer = running
    cdef ThreadState* state = thread_state()
    cdef ThreadState before = state[0]
    cdef Pass run = Pass.__new__(Pass)
    passes_begun += 1
    run.id, run.heap = passes_begun, []
    run.accumulate, run.retain_graph, run.create_graph = accumulate, retain_graph, create_graph
    run.roots = roots = [required_history(tensor, "output", i) for i, tensor in enumerate(outputs)]
    if inputs is not None:
        targets = [required_history(tensor, "input", i) for i, tensor in enumerate(inputs)]
        run.targets = dict.fromkeys(targets)
        run.wanted = nodes_leading_to(run.targets, roots)

    if open_modes:
        announce("backward", outputs, inputs, accumulate)
    state.no_grad, state.below_autograd, state.autocast = not create_graph, False, NULL
    running = <PyObject*>run
    try:
        for root, grad in zip(roots, grads):
            run.give(<PyObject*>root, <Tensor?>grad, None)
        while run.heap:
            PyErr_CheckSignals()
            run_node(run, pop_merged(run))
            run.node = NULL
        if run.callbacks is not None:
            for callback in run.callbacks:  # which may add more
                callback()
    except Exception as error:
        where = "" if run.node == NULL else origin_of(<Node>run.node)
        if where and where.rstrip() not in str(error):
            error.add_note(f"Raised in {(<Node>run.node).rule.name}. {where}")
        raise
    finally:
        running, run.node = outer, NULL
        state.no_grad, state.below_autograd = before.no_grad, before.below_autograd
        state.autocast = before.autocast
    if not accumulate and inputs is not None:
        return tuple([run.targets[node] for node in targets])
