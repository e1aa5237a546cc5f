"""Builds the graph as ops run."""

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

cimport c10.guts.inlining  # no-cython-lint
cimport c10.op.dispatch
from c10._tensor cimport Tensor
from c10.autograd.formula cimport Formula, formula_of
from c10.autograd.history cimport history_of, prepare_write, replace_history, rewrite_history
from c10.autograd.node cimport (
    Node, attach, attach_all, base_has_history, has_history, mark_unrecorded_view, node_of,
)
from c10.guts.dtype cimport is_differentiable
from c10.guts.iter_args cimport IterArgs, items_of, iter_args, next_arg
from c10.op.dispatch cimport args_tuple, dispatch, dispatch_below_autograd, tensors_in
from c10.op.registry cimport backend_of, is_intercepted
from c10.op.state cimport ThreadState, open_modes, thread_state
from c10.op.structured cimport Structured
from c10.op.writing cimport deliver_in_place

from c10.op.table import ops

cdef Op copy_op = ops.copy_


cdef class Autograd(Recorder):
    cdef object record(self, Op op, PyObject** args):
        cdef ThreadState* state = thread_state()
        if state.no_grad or state.inference:
            return unrecorded(op, args)
        if op.functional is not None:
            return record_in_place(op, args, state)
        if op is copy_op:
            return record_copy(args, state)
        if can_decompose(op) and needs_recording(tensors_in(op, args), op.written):
            return decompose(op, args)
        if op.written:
            check_writes(op, args)
        return record_formula(op, args, state)

    cdef bint sees_out(self, Op op, PyObject** args, PyObject* out) except -1:
        if not (thread_state().no_grad or thread_state().inference) and (
            needs_recording(tensors_in(op, args), 0)
            or needs_recording(iter_args(&out, 1, Tensor), 1)
        ):
            raise RuntimeError(f"{op.name}: out= has no gradient, but an argument requires one")
        return False


c10.op.dispatch.recorder = Autograd()


cpdef bint forward_mode_is_on() noexcept:
    return type(c10.op.dispatch.recorder) is not Autograd


cdef bint needs_recording(IterArgs walk, unsigned int written) noexcept:
    """Whether a tensor requires grad, or one that is written to is a view of one that does."""
    cdef TensorImpl impl
    while next_arg(&walk):
        impl = (<Tensor>walk.current).impl
        if has_history(impl) or written >> walk.position & 1 and base_has_history(impl):
            return True
    return False


cdef object decompose(Op op, PyObject** args):
    cdef IterArgs walk = tensors_in(op, args)
    cdef tuple values
    while next_arg(&walk):
        if is_intercepted((<Tensor>walk.current).impl):
            backend = backend_of((<Tensor>walk.current).impl)
            if hasattr(backend, "ready_for_definition"):  # a level of vmap
                values = backend.ready_for_definition(op, args_tuple(args, op.signature.count))
                return op.decompose(items_of(<PyObject*>values))
    return op.decompose(args)


cdef inline object below(Op op, PyObject** args, ThreadState* state):
    state.below_autograd = True
    try:
        return dispatch_below_autograd(op, args)
    finally:
        state.below_autograd = False


cdef inline object unrecorded(Op op, PyObject** args):
    result = dispatch_below_autograd(op, args)
    return kept_from_history(result) if op.is_view else result


cdef object kept_from_history(views):
    """Unmarked, a view would share its base's history. See Note [Views and writes]."""
    cdef PyObject* results = <PyObject*>views
    cdef IterArgs walk = iter_args(&results, 1, Tensor)
    while next_arg(&walk):
        if base_has_history((<Tensor>walk.current).impl):
            mark_unrecorded_view((<Tensor>walk.current).impl)
    return views


cdef int check_writes(Op op, PyObject** args) except -1:
    cdef IterArgs walk = tensors_in(op, args)
    while next_arg(&walk):
        if op.written >> walk.position & 1 and needs_recording(
            iter_args(&walk.current, 1, Tensor), 1
        ):
            raise RuntimeError(
                f"{op.name}: expected a tensor that does not require grad, as this write has no "
                "derivative; use no_grad() or detach()"
            )
    return 0


cdef inline object record_formula(Op op, PyObject** args, ThreadState* state):
    cdef Formula formula = formula_of(op)
    cdef uint64_t needed
    cdef Node node = None if op.written and op.derivative is None else formula.begin(args, &needed)
    if node is None:
        return kept_from_history(below(op, args, state)) if op.is_view else below(op, args, state)
    if needed:
        formula.save_arguments(node, args, needed)
    result = below(op, args, state)
    if isinstance(result, Tensor):
        if is_differentiable((<Tensor>result).impl.dtype) and not is_argument(op, args, result):
            if needed:
                formula.save_result(node, result, needed)
            attach(node, <Tensor>result)
    elif isinstance(result, (tuple, list)):
        formula.save_result(node, result, needed)
        attach_all(node, tuple([
            None if isinstance(item, Tensor) and is_argument(op, args, item) else item
            for item in result
        ]))
    return result


cdef inline bint is_argument(Op op, PyObject** args, Tensor result) noexcept:
    cdef IterArgs walk = tensors_in(op, args)
    while next_arg(&walk):
        if (<Tensor>walk.current).impl is result.impl:
            return True
    return False


cdef object record_copy(PyObject** args, ThreadState* state):
    cdef Tensor target = <Tensor>args[0]
    source = <object>args[1]
    if not is_differentiable(target.impl.dtype):
        return below(copy_op, args, state)
    prepare_write(target.impl, "copy_")
    cdef Node node = history_of((<Tensor>source).impl) if isinstance(source, Tensor) else None
    below(copy_op, args, state)
    if node is not None or has_history(target.impl):
        rewrite_history(target, node, False)
    return target


cdef object record_in_place(Op op, PyObject** args, ThreadState* state):
    """Record the plain op, then write its result. So no op has a derivative for this form."""
    cdef Op functional = op.functional
    cdef Tensor result, target = <Tensor>args[0]
    if functional.is_view and not has_history(target.impl):
        return below(op, args, state)
    prepare_write(target.impl, op.name)
    if functional.is_view:
        result = dispatch(functional, args)
        below(op, args, state)
        if node_of(result.impl) is not None:
            replace_history(target, node_of(result.impl))
        return target

    if updates_a_part(functional, args):
        return record_update(op, args, state)
    cdef tuple spared = spare_from_write(functional, args, target.impl)
    result = dispatch(functional, items_of(<PyObject*>spared))
    cdef Node source = history_of(result.impl)
    state.below_autograd = True
    try:
        deliver_in_place(result, target, op.name)
    finally:
        state.below_autograd = False
    if is_differentiable(target.impl.dtype) and (source is not None or has_history(target.impl)):
        # A definition may hand back an argument, whose node is not the target's to take over.
        fresh = source is not None and not is_argument(functional, args, result)
        rewrite_history(target, source, fresh and result.impl.dtype == target.impl.dtype)
    return target


cdef bint updates_a_part(Op op, PyObject** args) except -1:
    """Whether the op is like `index_put`, and its derivative needs nothing that it overwrites."""
    cdef TensorImpl target = (<Tensor>args[0]).impl
    if not (isinstance(op, Structured) and (<Structured>op).updates and op.derivative):
        return False
    if open_modes or target.base is not None:  # A mode may rely on the plain op and the copy.
        return False
    cdef Formula formula = formula_of(op)
    for i in range(formula.fact_count):
        if formula.facts[i].parameter < 0:
            return False
    cdef unsigned int saved = formula.saved_parameters(args)
    cdef IterArgs walk = tensors_in(op, args)
    while next_arg(&walk):
        if saved >> walk.position & 1 and shares_memory((<Tensor>walk.current).impl, target):
            return False
    return True


cdef object record_update(Op op, PyObject** args, ThreadState* state):
    """Write in place, so that the cost is that of the part and not of the whole tensor."""
    cdef Formula formula = formula_of(op.functional)
    cdef uint64_t needed
    cdef Node node = formula.begin(args, &needed)
    if node is not None:
        formula.save_arguments(node, args, needed)
    target = below(op, args, state)
    if node is not None and is_differentiable((<Tensor>args[0]).impl.dtype):
        replace_history(<Tensor>args[0], node)
    return target


cdef tuple spare_from_write(Op op, PyObject** args, TensorImpl target):
    """The arguments, with a copy of each that the derivative needs and the write would change."""
    cdef unsigned int saved = ~0U
    if op.derivative is not None:
        saved = formula_of(op).saved_parameters(args)
    cdef tuple values = args_tuple(args, op.signature.count)
    if not saved:
        return values
    return tuple([
        spared(values[i], target) if saved >> i & 1 else values[i] for i in range(len(values))
    ])


cdef object spared(value, TensorImpl target):
    if type(value) is tuple:
        return tuple([spared(item, target) for item in value])
    if isinstance(value, Tensor) and shares_memory((<Tensor>value).impl, target):
        return value.clone()
    return value
