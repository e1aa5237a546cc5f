"""The Op object and the dispatcher."""

from cpython.object cimport Py_TYPE, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport defined_impl
from c10.guts.dtype cimport DTYPE_COUNT, DTYPES, DType, dtype as dtype_object, is_basic
from c10.guts.hold cimport Hold, add_to_hold, close_hold, open_hold
from c10.guts.cpython cimport items_of, type_of, vectorcall
from c10.guts.overriding cimport call_handlers, is_mode_on, is_overridden, overrides, plain_subclass
from c10.guts.tensor_impl cimport TensorImpl
from c10.guts.type_id cimport strided_ids, type_ids
from c10.op.binding cimport (
    MAX_PARAMETERS, TAKES_FACTORY_KEYWORDS, TAKES_OUT, Bound, ParameterKind, are_ready,
    is_ready_for, unbind,
)
from c10.op.registry cimport (
    BackendBase, backend_of, backends, find_backend, is_intercepted, off_fast_path,
)
from c10.op.state cimport Mode, ThreadState, call_mode, open_modes, thread_state
from c10.op.writing cimport begin_write, deliver_in_place, deliver_out

from importlib import import_module
from types import FunctionType, MethodType

from c10.guts.naming import borrowed
from c10.op.contracts import check_kernel, describe_missing_kernel
from c10.op.table import describe_signature, publish, result_type_named
from c10.op.transforms import AS_IS, DEFINITION

cdef extern from "Python.h":
    """
    /* Calls skip the argument tuple, and `t.op(...)` skips the bound method. */
    #define c10_enable_vectorcall(cls, offset) ( \\
        (cls)->tp_vectorcall_offset = (offset), (cls)->tp_call = PyVectorcall_Call, \\
        (cls)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR)
    """
    void enable_vectorcall "c10_enable_vectorcall"(PyTypeObject* cls, Py_ssize_t offset)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    bint PyComplex_CheckExact(object)

cdef object UNRESOLVED = object()
recorder = Recorder()
# The type ids whose kernels some call may have used. No plan depends on the kernels of another.
cdef set ids_in_use = set()
# Open modes that have put off reading some tensors. Each hears of the ops of every thread.
cdef list readers = []
deferred_readers = readers
cdef unsigned int BASIC_DTYPES = sum([is_basic(code) << code for code in range(<int>DTYPE_COUNT)])
cdef unsigned int COMPLEX_DTYPES = 1U << DType.COMPLEX64 | 1U << DType.COMPLEX128
cdef object divert = None  # `c10.op.diversion.divert`, once it is needed


cdef class Op:
    """An operation, declared once. docs/declaring-ops.md describes the keywords."""

    compiled_kernel_type = ()  # the class of the family's Cython kernels, if it has one
    older_form = None  # `older_form(op, *args, **kwargs)` takes calls with too many arguments

    def __cinit__(self, *args, **kwargs):
        self.vectorcall, self.most = <void*>call_op, -1
        enable_vectorcall(Py_TYPE(self), <char*>&self.vectorcall - <char*><void*>self)

    def __init__(
        self, body, *, str name=None, str doc=None, int forms=FUNCTION | METHOD, derivative=None,
        aliases=(), operator=None, returns=None, mutates=(), random=False, dynamic=False,
        holds=True, sample=None, group="core", casts_out=True, into=None, role=None, raises=False,
        built_in=False, str kernel_parameters=None, tangent=None, batch=None, autocast=None,
        complex=None, holomorphic=False, any_dtype=False,
    ):
        if self.signature is not None:
            raise RuntimeError(f"{self.name}: an op is declared once")
        self.signature = Signature(body) if self.functional is None else self.functional.signature
        self.name = self.__name__ = self.__qualname__ = name or body.__name__
        self.__doc__, self.__module__ = doc or body.__doc__, "c10"
        if forms & (FUNCTION | NN) == NN:
            self.__module__ = "c10.nn.functional"
        self.body, self.forms, self.derivative, self.holds = body, forms, derivative, holds
        self.kernels, self.resolved, self.recent_id = {}, {}, -1
        self.aliases, self.operator = aliases, operator
        self.returns, self.mutates = returns, mutates
        self.random, self.dynamic, self.sample, self.group = random, dynamic, sample, group
        self.casts_out, self.into, self.role, self.raises = casts_out, into, role, raises
        self.is_built_in, self.stated_kernel_parameters = built_in, kernel_parameters
        self.autocast = autocast
        self.tangent, self.batch, self.replaceable_kernels = tangent, batch, ()
        find_plain_counts(self)
        for parameter in mutates:
            self.written |= 1U << <int>self.signature.names.index(parameter)
        if type(self) is Op:
            self.definition = body
            self.transparent = derivative is None and not (mutates or random or dynamic)
        self.admitted = ~0U if any_dtype else BASIC_DTYPES | COMPLEX_DTYPES * (complex is AS_IS)
        self.may_divert = self.transparent and complex is not None
        self.complex = complex or (AS_IS if any_dtype else DEFINITION if self.transparent else None)
        self.holomorphic = holomorphic
        if self.functional is None:
            publish(self)

    def define(self, definition):
        """Decorator: the op in terms of other ops, for backends that have no kernel for it."""
        if self.definition is not None:
            self.is_built_in = False
        self.definition = definition
        self.forget_kernels()
        return definition

    def differentiate(self, derivative):
        """Decorator: a derivative that is too long for the declaration."""
        self.derivative, self.formula = derivative, None
        self.transparent = False
        return derivative

    def overload(self, front=None, *, always=False):
        """Decorator: a wider public signature, whose function returns `(op, *its arguments)`.

        A call that gives exactly this op's own parameters by position skips it, unless `always`.
        """
        if front is None:
            return lambda front: self.overload(front, always=always)
        self.front, self.front_signature, self.always_front = front, Signature(front), always
        find_plain_counts(self)
        if self.in_place_form is not None:
            find_plain_counts(self.in_place_form)
        return front

    def register(self, type_id, kernel, *, replaceable=False):
        """Use `kernel` for tensors of a type id, and of those that descend from it.

        If it is `replaceable`, a plan may do the op's work by its role and not call the kernel.
        """
        check_kernel(self, kernel, type(self) is Op and self.signature.keyword_names or ())
        if type(earlier := self.kernels.get(int(type_id))) is str:
            import_module(earlier)  # now, so that its kernel does not replace this one later
        is_first = type(self.kernels.get(int(type_id))) is str
        if replaceable:
            self.replaceable_kernels += (kernel,)
        self.kernels[int(type_id)] = kernel
        self.forget_kernels(int(type_id) in ids_in_use and not is_first)
        self.transparent = False
        return kernel

    def announce_kernel(self, type_id, str module not None) -> None:
        """Import `module`, which registers the kernel for a type id, when that is first needed."""
        self.kernels.setdefault(int(type_id), module)
        self.forget_kernels(False)
        self.transparent = False

    def forget_kernels(self, bint outdates_plans=True) -> None:
        """Look kernels up afresh, after a change to `kernels` or to a backend's fallback."""
        global kernel_epoch
        kernel_epoch += outdates_plans and (self.is_built_in or len(self.resolved) > 0)
        self.resolved, self.recent_id, self.admitted_on_host = {}, -1, 0

    def kernel(self, int type_id):
        """The kernel that tensors of a type id use, or None if they use the definition."""
        return kernel_for(self, checked_id(self, type_id))

    def is_replaceable(self, int type_id) -> bool:
        """Whether no kernel is registered that a plan must call for tensors of a type id."""
        cdef Op op = self.functional or self
        ids = type_id, strided_ids[checked_id(self, type_id)]
        kernels = [registered_kernel(op, type_ids[id]) for id in ids]
        return all([kernel is None or kernel in op.replaceable_kernels for kernel in kernels])

    def may_raise(self, args) -> bool:
        """Whether data can make a call raise. The tensors in `args` need only have a `dtype`."""
        if self.raises != "integers":
            return self.raises
        dtypes = [arg.dtype for arg in args if hasattr(arg, "dtype")]
        return not any([dtype.is_differentiable for dtype in dtypes])

    def apply(self, tuple args not None):
        """Call the op with one value for each parameter, the keyword-only ones included."""
        return apply_op(self, items_of(<PyObject*>args), len(args), NULL)

    def apply_definition(self, tuple args not None):
        """As `apply`, but through the definition, so that the ops inside it are dispatched."""
        cdef PyObject** items = items_of(<PyObject*>args)
        if not self.signature.matches(items, len(args)) or self.definition is None and not (
            (dtypes_of_tensors(self, items) | dtypes_named(self, items)) & COMPLEX_DTYPES
        ):
            raise TypeError(f"{self.name}: expected an op with a definition and bound arguments")
        return self.decompose(items)

    def admit(self, *dtypes, bint on_host=False) -> None:
        """Let calls with these dtypes reach its kernels: on any device, or only on the host."""
        cdef unsigned int bits = sum([1 << (<dtype_object?>dtype).code for dtype in dtypes])
        self.admitted_on_host |= bits
        self.admitted |= 0 if on_host else bits
        if self.in_place_form is not None:
            self.in_place_form.admitted = self.admitted

    def named_results(self, results):
        """A tuple of results as the op's named tuple, if it has one. Anything else as it is."""
        return self.name_results(results)

    def complex_definition(self):
        """The function that stands for its definition where the operands are complex."""
        if self.complex is AS_IS or self.complex is DEFINITION:
            return self.definition
        return import_module("c10.op.diversion").find_definition(self)

    @property
    def in_place(self) -> Op:
        """The form that writes its result to its first argument."""
        return in_place_of(self)

    @property
    def changes_geometry(self) -> bool:
        """Whether it gives its first argument another shape or storage, as `resize_` does."""
        return self.written != 0 and not self.holds

    @property
    def is_primitive(self) -> bool:
        """Whether a backend must give it a kernel."""
        return self.definition is None and self.functional is None and not self.is_view

    @property
    def definition_calls_ops(self) -> bool:
        """Whether its definition is known to do nothing but call ops, so that it can be inlined."""
        return self.is_built_in and type(self.definition) is FunctionType

    @property
    def kernel_parameters(self) -> tuple:
        """The names of what a kernel is given by position."""
        stated = self.stated_kernel_parameters
        return tuple(stated.split()) if stated else self.usual_kernel_parameters()

    def usual_kernel_parameters(self) -> tuple:
        """Those of an op of this family whose declaration states none."""
        return self.signature.names[:self.signature.positional]

    @property
    def public_signature(self) -> Signature:
        cdef Op op = self.functional or self
        return op.front_signature or op.signature

    @property
    def __signature__(self):
        return describe_signature(self)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __repr__(self):
        return f"<op {self.name}>"

    def __reduce__(self):
        if self.forms & (FUNCTION | NN):
            if borrowed and self.__module__.startswith("c10"):  # so that PyTorch can unpickle it
                self.__module__ = "torch" + self.__module__.removeprefix("c10")
            return self.name  # pickled as a global, so that `safe_globals` can allow it
        from c10.op.table import find_op
        return find_op, (self.name,)

    cdef object run(self, PyObject** args):
        if self.written and self.holds:
            begin_writes(self, args)
        results = try_kernel(self, args) if len(self.kernels) else call_body(self, args)
        return self.name_results(results) if type(results) is tuple else results

    cdef object run_into(self, PyObject** args, Tensor out):
        if self.into is not None and self.signature.call(MethodType(self.into, out), args):
            return out
        return self.run(args)

    cdef object decompose(self, PyObject** args):
        return self.name_results(self.signature.call(self.definition, args))

    cdef object name_results(self, results):
        if type(results) is not tuple or self.returns is None:
            return results
        if self.result_type is None:
            self.result_type = result_type_named(self.name, self.returns)
        return tuple.__new__(self.result_type, results)


cdef inline object call_body(Op op, PyObject** args):
    return op.signature.call_own(op.body, args)


cdef object try_kernel(Op op, PyObject** args):
    """A composite's result from its kernel, or from its body if it has none or that declines."""
    cdef IterArgs walk = tensors_in(op, args)
    kernel = None
    if next_arg(&walk):
        kernel = kernel_for(op, (<Tensor>walk.current).impl.type_id)
    elif "device" in op.signature.names:
        device = <object>args[<Py_ssize_t>op.signature.names.index("device")]
        kernel = kernel_for(op, find_backend(device).dense_id)
    results = NotImplemented if kernel is None else op.signature.call(kernel, args)
    return call_body(op, args) if results is NotImplemented else results


cdef int checked_id(Op op, int type_id) except -1:
    if not 0 < type_id < len(type_ids):
        raise ValueError(f"{op.name}: expected a type id, got {type_id}")
    return type_id


cdef void find_plain_counts(Op op) noexcept:
    cdef Op declared = op if op.functional is None else op.functional
    cdef Signature signature = op.signature
    op.fewest = signature.required if declared.front is None else signature.count
    op.most = -1 if declared.always_front else signature.positional
    if signature.variadic and signature.kinds[signature.positional - 1] == ParameterKind.ANY:
        op.most -= 1  # a lone value there must go through binding, to be wrapped in a tuple


cdef object find_kernel(Op op, int type_id):
    kernel = op.resolved.get(type_id, UNRESOLVED)
    if kernel is UNRESOLVED:
        kernel = op.resolved[type_id] = resolve_kernel(op, type_ids[type_id])
        ancestor = type_ids[type_id]
        while ancestor is not None:
            ids_in_use.add(int(ancestor))
            ancestor = ancestor.parent
    op.recent_id, op.recent_kernel = type_id, kernel
    return kernel


cdef object registered_kernel(Op op, type_id):
    """The kernel registered for the type id or else its nearest ancestor, or None."""
    while type_id is not None and type_id not in op.kernels:
        type_id = type_id.parent
    if type(module := op.kernels.get(type_id)) is str:
        import_module(module)
    return op.kernels.get(type_id)


cdef object resolve_kernel(Op op, type_id):
    if (kernel := registered_kernel(op, type_id)) is not None:
        return kernel
    backend = None
    while backend is None and type_id is not None:
        backend, type_id = backends[type_id] if type_id < len(backends) else None, type_id.parent
    if backend is None:
        raise RuntimeError(f"{op.name}: expected a defined tensor, got an undefined one")
    kernel = None if type(op) is Op else backend.fallback(op)
    if kernel is None and op.definition is None:
        raise NotImplementedError(describe_missing_kernel(op, backend.name))
    return kernel


cdef class InPlace(Op):
    """The form of an op that writes the result to its first argument."""

    def __init__(self, Op functional not None):
        self.functional = functional
        Op.__init__(
            self,
            functional.body,
            name=functional.name + "_",
            doc=f"`{functional.name}`, in place.",
            forms=functional.forms & ~(OUT | INPLACE),
            mutates=functional.signature.names[:1],
            random=functional.random,
            holds=functional.holds,
            group=functional.group,
            raises=functional.raises,
            built_in=functional.is_built_in,
        )
        self.admitted = functional.admitted

    cdef object run(self, PyObject** args):
        cdef Tensor target = <Tensor>args[0]
        result = self.functional.run_into(args, target)
        return target if result is target else deliver_in_place(result, target, self.name)


cdef inline Op in_place_of(Op op):
    if op.in_place_form is None:
        op.in_place_form = InPlace(op)
    return op.in_place_form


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
    cdef Py_ssize_t i
    for i in range(count):
        usual = (<Signature>signature).usual[i]
        if type_of(args[i]) == usual or (
            type_of(args[i]) == plain_subclass and usual == <PyTypeObject*>Tensor
        ):
            continue
        if overrides(args[i]) or not is_ready_for(<Signature>signature, i, args[i]):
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


cdef unsigned int dtypes_named(Op op, PyObject** args) noexcept:
    """A bit for each dtype among the arguments. A complex number counts as complex64."""
    cdef unsigned int found = 0
    cdef int i
    for i in range(op.signature.count):
        if type(<object>args[i]) is dtype_object:
            found |= 1U << (<dtype_object>args[i]).code
        elif PyComplex_CheckExact(<object>args[i]):
            found |= 1U << DType.COMPLEX64
    return found


cdef inline unsigned int dtypes_of_tensors(Op op, PyObject** args) noexcept:
    cdef IterArgs walk = tensors_in(op, args)
    cdef unsigned int found = 0
    while next_arg(&walk):
        found |= 1U << (<Tensor>walk.current).impl.dtype
    return found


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
    cdef unsigned int held = 0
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
    return divert(op, args_tuple(args, op.signature.count))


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


cdef int begin_writes(Op op, PyObject** args) except -1:
    cdef IterArgs walk = tensors_in(op, args)
    while next_arg(&walk):
        if op.written >> walk.position & 1:
            begin_write((<Tensor>walk.current).impl, op.name)
    return 0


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


cdef tuple args_tuple(PyObject** args, Py_ssize_t count):
    cdef tuple values = PyTuple_New(count)
    for i in range(count):
        Py_INCREF(<object>args[i])
        PyTuple_SET_ITEM(values, i, <object>args[i])
    return values
