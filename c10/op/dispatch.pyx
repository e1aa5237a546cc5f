"""The dispatcher: the path from a Python call to `Op.run`. dispatch.pxd has the map."""

from cpython.object cimport PyTypeObject

cimport c10.guts.inlining  # no-cython-lint
cimport c10.op.base
from c10._tensor cimport Tensor, defined_impl
from c10.guts.cpython cimport items_of, type_of, vectorcall
from c10.guts.dtype cimport DTYPE_COUNT, DTYPES, dtype as dtype_object, is_basic
from c10.guts.hold cimport Hold, add_to_hold, close_hold, open_hold
from c10.guts.iter_args cimport IterArgs, iter_args, next_arg
from c10.guts.overriding cimport (
    PyVectorcall_NARGS, call_handlers, is_mode_on, is_overridden, overrides, plain_subclass,
)
from c10.guts.tensor_impl cimport TensorImpl, is_tracked
from c10.op.base cimport COMPLEX_DTYPES, dtypes_named, dtypes_of_tensors, in_place_of
from c10.op.binding cimport (
    MAX_PARAMETERS, TAKES_FACTORY_KEYWORDS, TAKES_OUT, Bound, ParameterKind, Signature, are_ready,
    is_ready_for, unbind,
)
from c10.op.registry cimport BackendBase, backend_of, is_intercepted, off_fast_path
from c10.op.state cimport Mode, ThreadState, call_mode, open_modes, thread_state
from c10.op.writing cimport deliver_in_place, deliver_out

from importlib import import_module
from types import MethodType

cdef extern from "Python.h":
    bint PyComplex_CheckExact(object)

c10.op.base.call_slot, c10.op.base.apply_slot = <void*>call_op, apply_op
globals()["Op"] = Op
recorder = Recorder()
# Open modes that have put off reading some tensors. Each hears of the ops of every thread.
cdef list readers = []
deferred_readers = readers
cdef unsigned int BASIC_DTYPES = sum([is_basic(code) << code for code in range(<int>DTYPE_COUNT)])
cdef object divert = None  # `c10.op.diversion.divert`, once it is needed


cdef class Recorder:
    cdef object record(self, Op op, PyObject** args):
        return dispatch_below_autograd(op, args)

    cdef bint sees_out(self, Op op, PyObject** args, PyObject* out) except -1:
        return False


cdef object call_op(Op op, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t i, count = PyVectorcall_NARGS(flagged_count)
    cdef PyObject* completed[MAX_PARAMETERS]
    cdef PyObject** defaults
    if keywords == NULL and op.fewest <= count <= op.most and need_no_binding(op, args, count):
        if count < op.signature.count:
            defaults = items_of(<PyObject*>op.signature.default_values)
            for i in range(op.signature.count):
                completed[i] = args[i] if i < count else defaults[i]
            args = completed
        return finish_call(op, args, NULL)
    if is_overridden(args, count, keywords):
        return call_overridden(op, args, count, keywords)
    if keywords == NULL and op.front is not None and op.front_signature.matches(args, count):
        if count == op.front_signature.positional and not op.front_signature.variadic:
            return forward(op, op.front_signature.call(op.front, args), args[0], NULL)
    return bind_and_call(op, args, count, keywords)


cdef inline bint need_no_binding(Op op, PyObject** args, Py_ssize_t count) noexcept:
    """Whether the values need no converting, and the call goes to no handler."""
    cdef PyObject* signature = <PyObject*>op.signature  # borrowed, to spare the refcounting
    cdef PyTypeObject* usual
    cdef ParameterKind kind
    cdef Py_ssize_t i
    for i in range(count):
        usual = (<Signature>signature).usual[i]
        if type_of(args[i]) == usual:
            continue
        # The commonest of the other cases are settled here, which pays for the test of overrides.
        kind = (<Signature>signature).kinds[i]
        if type(<object>args[i]) is int:
            if kind == ParameterKind.INTS or not is_ready_for(<Signature>signature, i, args[i]):
                return False
        elif type(<object>args[i]) is float and kind == ParameterKind.OPERAND:
            continue
        elif type_of(args[i]) == plain_subclass and usual == <PyTypeObject*>Tensor:
            continue
        elif type(<object>args[i]) is list and kind != ParameterKind.ANY:
            return False
        elif not is_ready_for(<Signature>signature, i, args[i]) or overrides(args[i]):
            return False
    return not is_mode_on()


cdef object call_overridden(Op op, PyObject** args, Py_ssize_t count, PyObject* keywords):
    """See Note [Overrides]. What an op such as `tensor` takes as `data` is only read."""
    names = op.signature.names if getattr(op, "is_built_in", False) else ()
    relevant = names.index("data") if "data" in names else count
    return call_handlers(op, args, count, keywords, relevant)


cdef object bind_and_call(Op op, PyObject** args, Py_ssize_t count, PyObject* keywords):
    cdef Op declared = op if op.functional is None else op.functional
    cdef Signature signature = op.signature
    cdef PyObject* name = <PyObject*>op.name
    cdef Bound bound
    cdef int extra = 0
    if signature is None:
        raise TypeError("Op: expected a declared op, got one that was never initialised")
    cdef bint own_parameters = keywords == NULL and not declared.always_front
    own_parameters = declared.front is None or (
        own_parameters and signature.variadic and count and type(<object>args[count - 1]) is int
    )
    if keywords != NULL and count == signature.count and not declared.always_front:
        own_parameters |= is_only_out(<tuple>keywords) and are_ready(signature, args, count)
    if not own_parameters:
        signature = declared.front_signature
    if count > signature.positional and not signature.variadic and declared.older_form is not None:
        return call_older_form(op, declared.older_form, args, count, keywords)
    if op.forms & OUT:
        extra |= TAKES_OUT
    if op.forms & FACTORY:
        extra |= TAKES_FACTORY_KEYWORDS
    try:
        signature.bind(&bound, args, count, keywords, <str>name, extra)
        if op.forms & FACTORY and bound.out != NULL and isinstance(<object>bound.out, Tensor):
            default_to_dtype_of_out(&bound, signature)
        if own_parameters:
            result = finish_bound(op, &bound, bound.out)
        else:
            call = signature.call_own(declared.front, bound.args)
            result = forward(op, call, bound.args[0], bound.out)
    finally:
        unbind(&bound)
    return result.requires_grad_() if bound.requires_grad else result


cdef object call_older_form(Op op, form, PyObject** args, Py_ssize_t count, PyObject* keywords):
    return vectorcall(MethodType(form, op), args, count, keywords)


cdef inline bint is_only_out(tuple keywords) noexcept:
    return len(keywords) == 1 and keywords[0] == "out"


cdef int default_to_dtype_of_out(Bound* bound, Signature signature) except -1:
    cdef int i
    for i in range(signature.count):
        if signature.names[i] == "dtype" and bound.args[i] == <PyObject*>None:
            bound.args[i] = <PyObject*>DTYPES[(<Tensor>bound.out).impl.dtype]
    return 0


cdef object forward(Op op, tuple call, PyObject* first, PyObject* out):
    """Call the op that an overload chose: in place or with out=, if `op` was called so."""
    cdef Op chosen = <Op?>call[0]
    cdef PyObject** args = items_of(<PyObject*>call) + 1
    if chosen.functional is not None and out != NULL:
        raise TypeError(f"{op.name}: expected either out= or inplace=True, got both")
    if op.functional is None:
        return apply_op(chosen, args, len(call) - 1, out)
    if len(call) > 1 and args[0] == first:
        return apply_op(in_place_of(chosen), args, len(call) - 1, NULL)
    result = apply_op(chosen, args, len(call) - 1, NULL)
    return deliver_in_place(result, <Tensor?>first, op.name)


cdef object apply_op(Op op, PyObject** args, Py_ssize_t count, PyObject* out):
    cdef Signature signature = op.signature
    cdef Bound bound
    if count == signature.count and are_ready(signature, args, count):
        return finish_call(op, args, out)
    if count > signature.count:
        raise TypeError(f"{op.name}: expected at most {signature.count} values, got {count}")
    cdef Py_ssize_t positional = min(count, signature.positional)
    names = signature.names[positional:count]
    try:
        signature.bind(&bound, args, positional, <PyObject*>names, op.name, 0)
        return finish_bound(op, &bound, out)
    finally:
        unbind(&bound)


cdef inline object finish_bound(Op op, Bound* bound, PyObject* out):
    """Binding counts a complex number, or a dtype that is not basic, as converted."""
    if bound.owned and (op.may_divert or not op.transparent):
        if op.functional is not None and not isinstance(<object>bound.args[0], Tensor):
            refuse_target(op, <object>bound.args[0])
        result = try_diversion(op, bound.args, dtypes_named(op, bound.args))
        if result is not NotImplemented:
            return result if out == NULL else op.name_results(finish_out(op, result, <object>out))
    return finish_call(op, bound.args, out)


cdef inline object try_diversion(Op op, PyObject** args, unsigned int dtypes):
    """The result, or NotImplemented if the call is to go on as usual. See Note [Diversion]."""
    return diverted(op, args, dtypes) if dtypes & ~BASIC_DTYPES else NotImplemented


cdef bint only_operands_are_complex(Op op, PyObject** args, unsigned int held) noexcept:
    """Whether no `dtype` argument is complex, and no factor such as `alpha` for real tensors."""
    cdef int i
    for i in range(op.signature.count):
        if type(<object>args[i]) is dtype_object:
            return False
        if PyComplex_CheckExact(<object>args[i]) and not held & COMPLEX_DTYPES:
            if op.signature.kinds[i] != ParameterKind.OPERAND:
                return False
    return True


cdef object diverted(Op op, PyObject** args, unsigned int dtypes):
    global divert
    cdef Op declared = op if op.functional is None else op.functional
    cdef IterArgs walk = tensors_in(op, args)
    cdef unsigned int held = 0, named
    cdef bint on_host = True, tracked = False
    while next_arg(&walk):
        held |= 1U << (<Tensor>walk.current).impl.dtype
        tracked |= needs_grad(impl_in(walk.current))
        on_host &= backend_of(defined_impl(<Tensor>walk.current, op.name)).is_host
    dtypes = (dtypes | held) & ~declared.admitted
    if not dtypes or on_host and not dtypes & ~declared.admitted_on_host and (
        not dtypes & ~held or held and only_operands_are_complex(op, args, held)
    ):
        return NotImplemented
    if declared.holomorphic and tracked and held & COMPLEX_DTYPES and not dtypes & ~COMPLEX_DTYPES:
        if not thread_state().below_autograd:
            return NotImplemented  # Autograd records the op, and it comes here again below that.
    if divert is None:
        divert = import_module("c10.op.diversion").divert
    tensors, walk, named = [], tensors_in(op, args), dtypes_named(op, args) & ~BASIC_DTYPES
    while next_arg(&walk):
        tensors.append(<object>walk.current)
    is_emulated = ((held | named) & ~(BASIC_DTYPES | COMPLEX_DTYPES)) != 0
    return divert(op, args_tuple(args, op.signature.count), tensors, is_emulated, named != 0)


cdef inline object finish_call(Op op, PyObject** args, PyObject* out):
    if op.functional is not None and not isinstance(<object>args[0], Tensor):
        refuse_target(op, <object>args[0])
    return dispatch_here(op, args) if out == NULL else dispatch_out(op, args, out)


cdef int refuse_target(Op op, target) except -1:
    raise TypeError(f"{op.name}: expected a Tensor to write to, got {target!r}")


cdef object dispatch(Op op, PyObject** args):
    return dispatch_here(op, args)


cdef inline object dispatch_here(Op op, PyObject** args):
    if open_modes:
        return dispatch_autocast(op, args, True)
    if op.transparent:
        return dispatch_slowly(op, args) if op.may_divert else op.run(args)
    cdef IterArgs walk = tensors_in(op, args)
    cdef Hold* hold
    # The common case takes one walk: it holds each tensor, unless one needs more than a kernel.
    if op.holds:
        hold = open_hold()
        try:
            if hold_plain(hold, op, &walk, True):
                return op.run(args)
        finally:
            close_hold(hold)
    else:
        while next_arg(&walk):
            if needs_grad(impl_in(walk.current)) or is_off_fast_path(impl_in(walk.current)):
                break
            if not is_admitted(op, impl_in(walk.current)):
                break
        else:
            return op.run(args)
    return dispatch_slowly(op, args)


cdef object dispatch_autocast(Op op, PyObject** args, bint may_cast):
    """See Note [Autocast]."""
    cdef ThreadState* state = thread_state()
    cdef PyObject* settings = state.autocast
    if settings == NULL:
        return dispatch_slowly(op, args)
    state.autocast = NULL
    try:
        if not may_cast or state.below_autograd or op.autocast is None:
            return dispatch_slowly(op, args)
        return op.apply((<object>settings).cast(op, args_tuple(args, op.signature.count)))
    finally:
        state.autocast = settings


cdef object dispatch_slowly(Op op, PyObject** args):
    cdef IterArgs walk = tensors_in(op, args)
    cdef unsigned int dtypes = 0
    cdef bint tracked = False
    while (op.may_divert or not op.transparent) and next_arg(&walk):
        dtypes |= 1U << (<Tensor>walk.current).impl.dtype
        tracked |= needs_grad(impl_in(walk.current))
    if dtypes & ~BASIC_DTYPES and (result := diverted(op, args, dtypes)) is not NotImplemented:
        return result
    if op.transparent:
        return op.run(args)
    if not tracked:
        return dispatch_to_modes(op, args)
    if thread_state().below_autograd:
        return dispatch_below_autograd(op, args)
    return recorder.record(op, args)


cdef inline PyObject* impl_in(PyObject* tensor) noexcept:
    return <PyObject*>(<Tensor>tensor).impl


cdef inline bint needs_grad(PyObject* impl) noexcept:
    return is_tracked(<TensorImpl>impl)


cdef inline bint is_off_fast_path(PyObject* impl) noexcept:
    return off_fast_path[(<TensorImpl>impl).dense_id]


cdef inline bint is_admitted(Op op, PyObject* impl) noexcept:
    cdef int dtype = (<TensorImpl>impl).dtype
    if op.admitted >> dtype & 1:
        return True
    if op.functional is not None:
        op = op.functional
    return op.admitted_on_host >> dtype & 1 and backend_of(<TensorImpl>impl).is_host


cdef object dispatch_below_autograd(Op op, PyObject** args):
    cdef IterArgs walk = tensors_in(op, args)
    cdef Hold* hold
    if op.holds and not open_modes:
        hold = open_hold()
        try:
            if hold_plain(hold, op, &walk, False):
                return op.run(args)
        finally:
            close_hold(hold)
    if (op if op.functional is None else op.functional).holomorphic:
        if dtypes_of_tensors(op, args) & COMPLEX_DTYPES:
            return divert_below_autograd(op, args)
    return dispatch_to_modes(op, args)


cdef object divert_below_autograd(Op op, PyObject** args):
    cdef ThreadState* state = thread_state()
    cdef bint was_below = state.below_autograd
    state.below_autograd = True
    try:
        result = diverted(op, args, 0)
    finally:
        state.below_autograd = was_below
    return dispatch_to_modes(op, args) if result is NotImplemented else result


cdef int warn_readers(Op op, PyObject** args, bint skips_modes) except -1:
    """Tell each of `deferred_readers` of an op, unless it is the mode that will be given it."""
    cdef PyObject* modes = NULL if skips_modes else thread_state().modes
    for reader in tuple(readers):
        if modes == NULL or items_of(modes)[0] != <PyObject*>reader:
            reader.before_op(op, args_tuple(args, op.signature.count))
    return 0


cdef object dispatch_to_modes(Op op, PyObject** args):
    cdef BackendBase backend = interceptor_of(tensors_in(op, args))
    if open_modes and len(readers):
        warn_readers(op, args, backend is not None)
    if backend is not None:
        return intercept(backend, op, args)
    if open_modes and thread_state().modes != NULL:
        if not (<Mode>items_of(thread_state().modes)[0]).ignores(op, args):
            return call_mode(op, args_tuple(args, op.signature.count))
    if not op.holds:
        return op.run(args)
    cdef IterArgs walk = tensors_in(op, args)
    cdef Hold* hold = open_hold()
    try:
        while next_arg(&walk):
            add_to_hold(hold, defined_impl(<Tensor>walk.current, op.name))
        return op.run(args)
    finally:
        close_hold(hold)


cdef object dispatch_out(Op op, PyObject** args, PyObject* out):
    """`out=`. Autograd and modes see the plain op and then a copy."""
    if op.transparent and op.into is not None and not open_modes and type(<object>out) is Tensor:
        if not autograd_sees_out(op, args, out):  # The ops that `into` calls hold the tensors.
            if op.signature.call(MethodType(op.into, <object>out), args):
                return <object>out
    cdef bint is_direct = not (op.transparent or open_modes) and isinstance(<object>out, Tensor)
    cdef Hold* hold = open_hold()
    try:
        if not (is_direct and hold_with_out(hold, op, args, out, True)):
            is_direct &= not autograd_sees_out(op, args, out)
            is_direct = is_direct and hold_with_out(hold, op, args, out, False)
        if is_direct:
            result = op.run_into(args, <Tensor>out)
    finally:
        close_hold(hold)
    if not is_direct:
        return op.name_results(finish_out(op, dispatch_autocast(op, args, False), <object>out))
    return result if result is <object>out else finish_out(op, result, <object>out)


cdef object finish_out(Op op, result, out):
    if not op.casts_out and isinstance(out, Tensor) and isinstance(result, Tensor):
        if out.dtype is not result.dtype:
            raise RuntimeError(f"{op.name}: expected 'out' of {result.dtype}, got {out.dtype}")
    return deliver_out(result, out, op.name)


cdef bint autograd_sees_out(Op op, PyObject** args, PyObject* out) except -1:
    cdef IterArgs outputs = iter_args(&out, 1, Tensor)
    if not (compute_requires_grad(tensors_in(op, args)) or compute_requires_grad(outputs)):
        return False
    return not thread_state().below_autograd and recorder.sees_out(op, args, out)


cdef inline bint hold_with_out(
    Hold* hold, Op op, PyObject** args, PyObject* out, bint untracked
) except -1:
    cdef IterArgs inputs = tensors_in(op, args), outputs = iter_args(&out, 1, Tensor)
    return hold_plain(hold, op, &inputs, untracked) and hold_plain(hold, op, &outputs, untracked)


cdef inline bint hold_plain(Hold* hold, Op op, IterArgs* walk, bint untracked) except -1:
    """Hold the tensors. Fail at one that needs more than a kernel, or is tracked if `untracked`."""
    cdef PyObject* impl
    while next_arg(walk):
        impl = impl_in(walk.current)
        if untracked and needs_grad(impl) or is_off_fast_path(impl) or not is_admitted(op, impl):
            return False
        add_to_hold(hold, <TensorImpl>impl)
    return True


cdef inline BackendBase interceptor_of(IterArgs walk):
    cdef BackendBase backend, found = None
    while next_arg(&walk):
        if is_intercepted(<TensorImpl>impl_in(walk.current)):
            backend = backend_of((<Tensor>walk.current).impl)
            if found is None or backend.intercept_rank > found.intercept_rank:
                found = backend
    return found


cdef object intercept(BackendBase backend, Op op, PyObject** args):
    # Autograd must also see the ops that the interceptor runs on the tensors that it unwraps.
    cdef ThreadState* state = thread_state()
    cdef bint below_autograd = state.below_autograd
    state.below_autograd = False
    try:
        return backend.intercept(op, args_tuple(args, op.signature.count))
    finally:
        state.below_autograd = below_autograd
