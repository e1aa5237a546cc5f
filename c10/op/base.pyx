"""The Op object: what a declaration states, and the lookup of its kernels."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.type cimport PyType_Modified

cimport c10.guts.inlining  # no-cython-lint
from c10.guts.cpython cimport items_of, type_dict
from c10.guts.dtype cimport DTYPE_COUNT, dtype as dtype_object, is_basic
from c10.guts.overriding cimport enable_vectorcall
from c10.guts.type_id cimport strided_ids, type_ids
from c10.op.binding cimport ParameterKind
from c10.op.registry cimport backends, find_backend
from c10.op.writing cimport begin_write, deliver_in_place

from importlib import import_module
from types import FunctionType, MethodType

from c10.guts.naming import borrowed
from c10.op.contracts import check_kernel, describe_missing_kernel
from c10.op.roles import Fold, Product
from c10.op.table import describe_signature, publish, result_type_named
from c10.op.transforms import AS_IS, DEFINITION, MODULAR, ON_HOST, Partwise

cdef object UNRESOLVED = object()
# The type ids whose kernels some call may have used. No plan depends on the kernels of another.
cdef set ids_in_use = set()
cdef unsigned int BASIC_DTYPES = sum([is_basic(code) << code for code in range(<int>DTYPE_COUNT)])


cdef set families = set()  # the classes of the ops so far


cdef class Docstring:
    """The `__doc__` of a family's ops: `docstring`, and the long help if the op has any."""

    cdef object of_family

    def __init__(self, of_family):
        self.of_family = of_family

    def __get__(self, op, family):
        if op is None:
            return self.of_family
        if not op.is_built_in:
            return op.docstring
        return import_module("c10.guts.long_help").with_long_help(op.name, op.docstring)

    def __set__(self, op, text):
        op.docstring = text


cdef class Op:
    """An operation, declared once. docs/declaring-ops.md describes the keywords."""

    compiled_kernel_type = ()  # the class of the family's Cython kernels, if it has one
    found_complex = None  # what `complex_definition` has looked up
    older_form = None  # `older_form(op, *args, **kwargs)` takes calls with too many arguments

    def __cinit__(self, *args, **kwargs):
        self.vectorcall, self.most = call_slot, -1
        enable_vectorcall(Py_TYPE(self), <char*>&self.vectorcall - <char*><void*>self)

    def __init__(
        self, body, *, str name=None, str doc=None, int forms=FUNCTION | METHOD, derivative=None,
        aliases=(), operator=None, returns=None, mutates=(), random=False, dynamic=False,
        holds=True, sample=None, group="core", casts_out=True, into=None, role=None, raises=False,
        built_in=False, str kernel_parameters=None, tangent=None, batch=None, autocast=None,
        complex=None, holomorphic=False, any_dtype=False, uints=None,
    ):
        if self.signature is not None:
            raise RuntimeError(f"{self.name}: an op is declared once")
        self.signature = Signature(body) if self.functional is None else self.functional.signature
        self.name = self.__name__ = self.__qualname__ = name or body.__name__
        self.docstring, self.__module__ = doc or body.__doc__, "c10"
        if type(self) not in families:  # Each class has its own `__doc__`, which hides its base's.
            families.add(type(self))
            type_dict(Py_TYPE(self))["__doc__"] = Docstring(type(self).__doc__)
            PyType_Modified(type(self))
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
        is_linear = isinstance(complex, Partwise) or isinstance(role, Product)
        self.uints = uints or (MODULAR if is_linear and not isinstance(role, Fold) else None)
        if self.functional is None:
            publish(self)

    def define(self, definition):
        """Decorator: the op in terms of other ops, for backends that have no kernel for it."""
        replaces = self.definition is not None
        if replaces:
            self.is_built_in = False
        self.definition = definition
        self.forget_kernels(replaces or len(self.resolved) > 0)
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
        return apply_slot(self, items_of(<PyObject*>args), len(args), NULL)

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
        if self.complex in (AS_IS, ON_HOST, DEFINITION):
            return self.definition
        if self.found_complex is None:
            self.found_complex = import_module("c10.op.diversion").find_definition(self)
        return self.found_complex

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


cdef Op in_place_of(Op op):
    if op.in_place_form is None:
        op.in_place_form = InPlace(op)
    return op.in_place_form


cdef unsigned int dtypes_named(Op op, PyObject** args) noexcept:
    """A bit for each dtype among the arguments. A complex number counts as complex64."""
    cdef unsigned int found = 0
    cdef int i, overflow
    for i in range(op.signature.count):
        if type(<object>args[i]) is dtype_object:
            found |= 1U << (<dtype_object>args[i]).code
        elif type(<object>args[i]) is complex:
            found |= 1U << DType.COMPLEX64
        elif type(<object>args[i]) is int:
            PyLong_AsLongLongAndOverflow(<object>args[i], &overflow)
            found |= <unsigned int>(overflow > 0) << DTYPE_COUNT  # admitted only with any dtype
    return found


cdef int begin_writes(Op op, PyObject** args) except -1:
    cdef IterArgs walk = tensors_in(op, args)
    while next_arg(&walk):
        if op.written >> walk.position & 1:
            begin_write((<Tensor>walk.current).impl, op.name)
    return 0


cdef tuple args_tuple(PyObject** args, Py_ssize_t count):
    cdef tuple values = PyTuple_New(count)
    for i in range(count):
        Py_INCREF(<object>args[i])
        PyTuple_SET_ITEM(values, i, <object>args[i])
    return values
