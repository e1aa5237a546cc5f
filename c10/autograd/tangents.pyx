"""Forward mode: its levels, the tangents that tensors carry, and the recorder that pushes them on.

Note [Tangents]
A tensor keeps its type and device when it gets a tangent, which goes in its autograd slot. So a
plain buffer can take one by a write, and tensors without one stay on the fast path. A tensor may
have a tangent at each open level. While a level's tangents are computed, that level and those
inside it are hidden, and the outer ones differentiate the computation too.

Levels of forward mode and of vmap are ranked in one sequence. A level inside a vmap keeps its
tangents on the batched tensors, and one outside it keeps them on the physical tensors.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

cimport c10.op.dispatch
from c10._tensor cimport Tensor, defined_impl
from c10.autograd.history cimport prepare_write, window_of
from c10.autograd.node cimport (
    add_to_saved_result, has_history, own_tangents, set_tangents, shown_tangents,
)
from c10.autograd.recording cimport Autograd, can_decompose, decompose, shares_memory
from c10.guts.dtype cimport is_complex, is_differentiable
from c10.guts.iter_args cimport IterArgs, items_of, iter_args, next_arg
from c10.guts.overlap cimport overlaps_itself
from c10.guts.tensor_impl cimport TensorImpl, same_sizes
from c10.op.dispatch cimport Op, Recorder, args_tuple, tensors_in
from c10.op.pointwise cimport Pointwise
from c10.op.registry cimport BackendBase, backend_of, is_intercepted
from c10.op.state cimport thread_state
from c10.op.writing cimport deliver_in_place

from functools import partial

from c10.autograd.batching.level import batched_like, level_of, release_rank, take_rank
from c10.autograd.formula import differentiable_parameters, facts_for, pull_back
from c10.autograd.forward_rules import push_forward
from c10.autograd.grad_mode import always_record
from c10.autograd.tangent_memory import TangentMemory
from c10.op.binding import map_tensors
from c10.op.table import ops

cdef enum State:
    ACTIVE
    PAUSED  # ops push no tangents, but the tensors that they save for backward keep theirs
    HIDDEN

cdef Op copy_op = ops.copy_
cdef object ABSENT = object()
cdef list open_levels = []  # of all threads, from the outermost
cdef Recorder reverse_only = c10.op.dispatch.recorder


@cython.final
cdef class ForwardLevel:
    """One direction of differentiation, open inside a `with` block. Its tangents end with it.

    If it `records`, autograd records how its tangents are computed, whatever the grad mode.
    """

    cdef readonly int rank  # 0 unless it is open
    cdef readonly bint records
    cdef dict states  # by thread, for those in which it is not active
    cdef set addresses  # of its Tangents, which it must not keep alive

    def __cinit__(self, bint records=False):
        self.records, self.states, self.addresses = records, {}, set()

    def __enter__(self):
        if self.rank:
            raise RuntimeError("forward mode: expected a level that is not yet open")
        self.rank = take_rank()
        open_levels.append(self)
        c10.op.dispatch.recorder = FORWARD
        return self

    def __exit__(self, *exception):
        if not self.rank:
            raise RuntimeError("forward mode: expected an open level to close")
        open_levels.remove(self)
        if not open_levels:
            c10.op.dispatch.recorder = reverse_only
        self.rank = 0
        release_rank()
        while self.addresses:
            tangent = <Tangent><void*><size_t>self.addresses.pop()
            tangent.window = tangent.value = tangent.memory = None

    def is_shown(self) -> bool:
        """Whether an alias that this thread makes of a tensor shares its tangent at this level."""
        return self.rank != 0 and state_of(self) != HIDDEN


cdef inline State state_of(ForwardLevel level) noexcept:
    return level.states.get(PyThread_get_thread_ident(), ACTIVE) if level.states else ACTIVE


cdef list put_in(list levels, State state):
    """Put levels in a state, for this thread. Returns what `put_back` takes."""
    cdef ForwardLevel level
    cdef list before = [state_of(level) for level in levels]
    thread = PyThread_get_thread_ident()
    for level in levels:
        level.states[thread] = state
    return before


cdef int put_back(list levels, list before) except -1:
    cdef Py_ssize_t i
    thread = PyThread_get_thread_ident()
    for i in range(len(levels)):
        if before[i] == ACTIVE:  # An empty dict spares `state_of` its look-up.
            (<ForwardLevel>levels[i]).states.pop(thread, None)
        else:
            (<ForwardLevel>levels[i]).states[thread] = before[i]
    return 0


@cython.final
cdef class Hiding:
    """Hides levels from this thread, for a `with` block."""

    cdef list levels
    cdef list before

    def __cinit__(self, list levels):
        self.levels = levels

    def __enter__(self):
        self.before = put_in(self.levels, HIDDEN)

    def __exit__(self, *exception):
        put_back(self.levels, self.before)


def without_tangents() -> Hiding:
    """A `with` block in which this thread's ops ignore the tangents of every open level."""
    return Hiding(list(open_levels))


@cython.final
@cython.no_gc
cdef class Tangent:
    """What a tensor and all its views share at one level."""

    cdef ForwardLevel level
    cdef tuple window  # the tensor's, until the level closes
    cdef bint is_complex, is_handed_out
    cdef object value  # None for zeros
    # Most tangents are only read whole. For any other use, a TangentMemory takes the fields above.
    cdef object memory

    def __dealloc__(self):
        if self.level is not None:
            self.level.addresses.discard(<size_t><void*>self)


cdef Tangent new_tangent(ForwardLevel level, TensorImpl impl, value):
    cdef Tangent tangent = Tangent.__new__(Tangent)
    tangent.level, tangent.window, tangent.value = level, window_of(impl), value
    tangent.is_complex = is_complex(impl.dtype)
    level.addresses.add(<size_t><void*>tangent)
    return tangent


cdef object memory_of(Tangent tangent):
    if tangent.memory is None:
        made = TangentMemory(
            tangent.window, tangent.is_complex, tangent.value, tangent.is_handed_out
        )
        if tangent.memory is None:  # unless another thread got here meanwhile
            tangent.memory, tangent.value = made, None
    return tangent.memory


cdef Tangent tangent_at(TensorImpl impl, ForwardLevel level):
    """A view has its base's tangent, unless it has an entry of its own. That may be None."""
    cdef dict tangents = own_tangents(impl)
    found = ABSENT if tangents is None else tangents.get(level, ABSENT)
    if found is not ABSENT:
        return <Tangent>found
    tangents = None if impl.base is None else own_tangents(impl.base)
    return None if tangents is None else <Tangent>tangents.get(level)


cdef inline BackendBase vmap_inside(Tensor tensor, ForwardLevel level):
    cdef BackendBase backend = backend_of(defined_impl(tensor, "forward mode"))
    return backend if backend.intercept_rank > level.rank else None


cdef Tensor carrier(Tensor tensor, ForwardLevel level):
    """The tensor, or the physical one beneath it, on which the level keeps tangents."""
    while (vmap := vmap_inside(tensor, level)) is not None:
        tensor = vmap.physical(tensor)
    return tensor


cpdef object tangent_of(Tensor tensor, ForwardLevel level):
    """A tensor's tangent at a level, or None."""
    if (vmap := vmap_inside(<Tensor?>tensor, <ForwardLevel?>level)) is not None:
        return vmap.batched(tangent_of(vmap.physical(tensor), level))
    cdef Tangent tangent = tangent_at(tensor.impl, level)
    if tangent is None or tangent.window is None:
        return None
    window, has_pairs = window_of(tensor.impl), is_complex(tensor.impl.dtype)
    if tangent.memory is None and has_pairs == tangent.is_complex and window == tangent.window:
        return tangent.value
    return memory_of(tangent).read(window, has_pairs)


cdef inline Tensor converted(Tensor value, Tensor tensor):
    if value.impl.dtype != tensor.impl.dtype or (
        value.impl.dense_id != tensor.impl.dense_id and value.device != tensor.device
    ):
        value = value if is_complex(tensor.impl.dtype) else value.real
        return value.to(tensor.device, tensor.dtype)
    return value


cdef Tensor fitted(Tensor value, Tensor tensor):
    value = converted(value, tensor)
    return value if same_sizes(value.impl, tensor.impl) else value.expand(tensor.shape)


cdef int set_tangent(Tensor tensor, ForwardLevel level, Tensor value) except -1:
    """Give a tangent to a tensor that has no views yet."""
    value = fitted(value, tensor)
    while (vmap := vmap_inside(tensor, level)) is not None:
        tensor, value = vmap.physical(tensor), vmap.physical(value)
    cdef Tangent tangent = new_tangent(level, tensor.impl, value)
    cdef dict tangents = own_tangents(tensor.impl)
    set_tangents(tensor.impl, {level: tangent} if tangents is None else tangents | {level: tangent})
    return add_to_saved_result(tensor.impl, level, tangent)


cdef int write_tangent(Tensor target, ForwardLevel level, value) except -1:
    """After a write to a tensor, which may be a view, give it a new tangent, or zeros for None."""
    value = None if value is None else fitted(value, target)
    while (vmap := vmap_inside(target, level)) is not None:
        target, value = vmap.physical(target), vmap.whole(value)
    cdef TensorImpl owner, impl = target.impl
    cdef Tangent tangent = tangent_at(impl, level)
    if tangent is None:
        if value is None:
            return 0
        owner = impl if impl.base is None or level in (own_tangents(impl) or ()) else impl.base
        if own_tangents(owner) is None:
            set_tangents(owner, {})
        tangent = own_tangents(owner)[level] = new_tangent(level, owner, None)
    memory_of(tangent).write(window_of(impl), is_complex(impl.dtype), value)
    return 0


cdef list active_levels(IterArgs start, bint beneath_vmap):
    """The active levels at which any of the tensors has a tangent, from the outermost."""
    cdef IterArgs walk
    cdef ForwardLevel level
    cdef Tensor tensor
    cdef list found = []
    for level in tuple(open_levels):
        walk = start
        has_tangent = False
        while state_of(level) == ACTIVE and next_arg(&walk):
            tensor = <Tensor>walk.current
            if beneath_vmap:
                tensor = carrier(tensor, level)
            elif vmap_inside(tensor, level) is not None:
                break  # the vmap takes the op first, and the level gets it on the physical tensors
            has_tangent = has_tangent or tangent_at(tensor.impl, level) is not None
        else:
            if has_tangent:
                found.append(level)
    return found


def levels_among(tuple values not None) -> list:
    """The active levels at which any tensor among the values has a tangent, from the outermost."""
    return active_levels(iter_args(items_of(<PyObject*>values), len(values), Tensor), True)


cdef object tangents_in(value, ForwardLevel level):
    if isinstance(value, Tensor):
        return tangent_of(<Tensor>value, level)
    if not isinstance(value, (tuple, list)):
        return None
    found = [tangent_of(item, level) if isinstance(item, Tensor) else None for item in value]
    for item in found:
        if item is not None:
            return tuple(found)
    return None


def push_tangents(
    list levels not None, rule, tuple inputs not None, tuple outputs not None, tuple written=()
) -> None:
    """Give tangents to the outputs of a call. Those among `written` are inputs that it wrote to.

    `rule(level, inputs, tangents, outputs)` returns a tangent or None for each output. It gets one
    or None for each input, or for a sequence a tuple of them.
    """
    push_levels(levels, rule, inputs, outputs, written)


cdef int push_levels(list levels, rule, tuple inputs, tuple outputs, tuple written) except -1:
    """In place of a rule it takes an op, whose result is `outputs[0]`."""
    cdef ForwardLevel level
    cdef Py_ssize_t index
    for index in range(len(levels)):
        level, hidden = levels[index], levels[index:] if index else levels
        before = put_in(hidden, HIDDEN)
        try:
            if level.records and (thread_state().no_grad or thread_state().inference):
                given = map_tensors(inputs, without_history), map_tensors(outputs, without_history)
                with always_record():
                    push_level(level, rule, inputs, outputs, written, given[0], given[1])
            else:
                push_level(level, rule, inputs, outputs, written, inputs, outputs)
        finally:
            put_back(hidden, before)
    return 0


cdef int push_level(
    ForwardLevel level, rule, tuple inputs, tuple outputs, tuple written, tuple given_inputs,
    tuple given_outputs,
) except -1:
    cdef Py_ssize_t index
    cdef tuple found, tangents = tuple([tangents_in(value, level) for value in inputs])
    if isinstance(rule, Op):
        found = (tangent_by_op(<Op>rule, given_inputs, tangents, given_outputs[0]),)
    else:
        found = tuple(rule(level, given_inputs, tangents, given_outputs))
    for index in range(min(len(outputs), len(found))):
        output, value = outputs[index], found[index]
        if not (isinstance(output, Tensor) and is_differentiable((<Tensor>output).impl.dtype)):
            continue
        if is_among(<Tensor>output, written):
            write_tangent(<Tensor>output, level, value)
        elif value is not None and not is_among(<Tensor>output, inputs):
            set_tangent(<Tensor>output, level, <Tensor?>value)
    return 0


cdef bint is_among(Tensor tensor, tuple values) noexcept:
    cdef IterArgs walk = iter_args(items_of(<PyObject*>values), len(values), Tensor)
    while next_arg(&walk):
        if (<Tensor>walk.current).impl is tensor.impl:
            return True
    return False


cdef object pointwise_tangent(Op op, tuple args, tuple tangents, Tensor result):
    """The Jacobian is diagonal, so the derivative multiplies a tangent as it does a gradient."""
    cdef list varying = [at for at in differentiable_parameters(op) if tangents[at] is not None]
    if not (varying and is_differentiable(result.impl.dtype)):
        return None
    facts, total = facts_for(op, args, result, varying), None
    for at in varying:
        term = pull_back(op, facts, converted(tangents[at], result), (at,), True).get(at)
        total = term if total is None else total if term is None else total + term
    return total


cdef object tangent_by_op(Op op, tuple args, tuple tangents, Tensor result):
    if isinstance(op, Pointwise) and op.tangent is None:
        return pointwise_tangent(op, args, tangents, result)
    return push_forward(op, args, tangents, result)


cpdef object push_through_op(list levels, Op op, tuple args, result):
    """Give tangents to what an op returned."""
    if levels is None or op is None or args is None:
        raise TypeError("push_through_op: expected levels, an op and its arguments, got None")
    if isinstance(result, Tensor):
        push_levels(levels, op, args, (result,), ())
    else:
        push_levels(levels, partial(_of_several, op), args, tuple(result), ())


def _of_several(op, level, inputs, tangents, outputs):
    return push_forward(op, inputs, tangents, outputs) or ()


def _copied(level, inputs, tangents, outputs):
    source = tangents[1]
    while source is not None and source.ndim > inputs[0].ndim:
        source = source.squeeze(0)
    return (source,)


cdef class Forward(Autograd):
    """The recorder while a level is open. Tangents are computed by ops that it records too."""

    cdef object record(self, Op op, PyObject** args):
        if op.is_view:
            return shared_with_views(op, <Tensor>args[0], Autograd.record(self, op, args))
        cdef list levels = active_levels(tensors_in(op, args), False)
        if not levels or op.functional is not None and op.functional.is_view:
            return Autograd.record(self, op, args)
        cdef tuple values = args_tuple(args, op.signature.count)
        if op.functional is not None:
            return run_in_place(op, values)
        cdef bint has_rule = bool(op.derivative)
        if op is not copy_op and can_decompose(op):
            has_rule = op.tangent is not None and are_plain(tensors_in(op, args))
            if not has_rule:
                return decompose(op, args)
        elif op is not copy_op and (op.derivative is None or op.written):
            raise NotImplementedError(f"{op.name}: its forward derivative is not implemented")
        before = put_in(levels, PAUSED)
        try:
            result = Autograd.record(self, op, args)
            if isinstance(result, Tensor) and has_rule and repeats_elements(<Tensor>result):
                result = result if is_among(result, values) else result.clone()
        finally:
            put_back(levels, before)
        if op is copy_op:
            push_levels(levels, _copied, values, values[:1], values[:1])
        elif has_rule:
            push_through_op(levels, op, values, result)
        return result

    cdef bint sees_out(self, Op op, PyObject** args, PyObject* out) except -1:
        return Autograd.sees_out(self, op, args, out) or bool(
            active_levels(tensors_in(op, args), False)
            or active_levels(iter_args(&out, 1, Tensor), False)
        )


cdef Forward FORWARD = Forward()


cdef bint are_plain(IterArgs walk) noexcept:
    """Whether no definition will be recorded for backward. What that saves would need tangents."""
    while next_arg(&walk):
        if has_history((<Tensor>walk.current).impl) or is_intercepted((<Tensor>walk.current).impl):
            return False
    return True


cdef inline bint repeats_elements(Tensor tensor) except -1:
    """Such a tensor can't take a tangent, which may differ where its elements are one."""
    return not tensor.impl.contiguous and overlaps_itself(tensor.impl)


cdef object shared_with_views(Op op, Tensor input, views):
    cdef dict tangents = own_tangents(input.impl)
    cdef PyObject* results = <PyObject*>views
    cdef IterArgs walk = iter_args(&results, 1, Tensor)
    while tangents is not None and op.derivative and next_arg(&walk):
        set_tangents((<Tensor>walk.current).impl, tangents)
    return views


cdef object run_in_place(Op op, tuple args):
    """The plain op and then a copy, so that the forward rule sees the old values."""
    cdef Tensor target = args[0]
    if not (thread_state().no_grad or thread_state().inference):
        prepare_write(target.impl, op.name)

    def spared(Tensor tensor):
        # A backward pass through the result or its tangent may need the old values as well.
        return tensor.clone() if shares_memory(tensor.impl, target.impl) else tensor

    return deliver_in_place(op.functional.apply(map_tensors(args, spared)), target, op.name)


def make_dual(Tensor primal not None, Tensor tangent not None, ForwardLevel level not None):
    """A view of the primal that has the tangent."""
    if tangent_at(carrier(primal, level).impl, level) is not None:
        raise RuntimeError("make_dual: expected a primal that has no tangent at this level yet")
    if tangent_at(carrier(tangent, level).impl, level) is not None:
        raise RuntimeError("make_dual: expected a tangent that has none of its own at this level")
    if vmap_inside(tangent, level) is not None:
        primal = batched_like(primal, (tangent,))
    # Views of a batched tensor are made from the physical one that its storage began with.
    if vmap_inside(primal, level) is not None or repeats_elements(primal):
        dual = primal.clone()
    else:
        dual = primal.view_as(primal)
    set_tangent(dual, level, tangent)
    tangent_at(carrier(dual, level).impl, level).is_handed_out = True
    return dual


def tangent_for_user(Tensor tensor not None, ForwardLevel level not None):
    """As `tangent_of`, but never the tangent of another tensor too, as that of `x + 1` is."""
    cdef Tangent tangent = tangent_at(carrier(tensor, level).impl, level)
    if tangent is not None and tangent.window is not None:
        with always_record():
            memory_of(tangent).hand_out()
    return tangent_of(tensor, level)


def primal_of(Tensor dual not None, ForwardLevel level not None) -> Tensor:
    """A view of the tensor that has no tangent at this level."""
    if vmap_inside(dual, level) is not None:
        with Hiding([level]):
            return dual.clone()
    cdef Tensor primal = dual.view_as(dual)
    set_tangents(primal.impl, (own_tangents(primal.impl) or {}) | {level: None})
    return primal


def forget_closed_levels(Tensor tensor not None) -> Tensor:
    """Put a tensor back on the fast path, if its tangents have all ended."""
    cdef TensorImpl impl
    cdef ForwardLevel level
    for impl in tensor.impl, tensor.impl.base:
        if impl is not None and own_tangents(impl) is not None:
            if not any([level.rank for level in own_tangents(impl)]):
                set_tangents(impl, None)
    return tensor


def with_tangents_of(Tensor source not None, Tensor alias not None) -> Tensor:
    """Have a new tensor on the memory of another share its tangents."""
    set_tangents(alias.impl, shown_tangents(source.impl))
    return alias


def without_history(Tensor tensor not None) -> Tensor:
    """As `detach`, but only from the backward graph: tangents stay."""
    if (vmap := level_of(tensor)) is None:
        return with_tangents_of(tensor, tensor.detach())
    return with_tangents_of(tensor, vmap.batched(without_history(vmap.physical(tensor))))
