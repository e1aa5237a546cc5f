"""Tensor, the public handle. Later layers install its methods and fill its slots."""

cimport cython
from cpython.object cimport PyObject_GenericSetAttr, PyTypeObject, visitproc
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF
from cpython.type cimport PyType_Modified

cimport c10.guts.inlining  # no-cython-lint
from c10.guts.cpython cimport (
    RECYCLES, PyObject_GC_IsTracked, PyObject_GC_Track, PyObject_GC_UnTrack, items_of,
    new_untracked, references, revive, set_dealloc, set_dict_offset, steal, type_dict, type_of,
    vectorcall,
)
from c10.guts.dtype cimport dtype_of, is_floating, itemsize
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.hold cimport check_not_held
from c10.guts.overriding cimport has_handler, is_mode_on, overrides, overrides_alone
from c10.guts.size cimport new_size
from c10.guts.tensor_impl cimport UNDEFINED, dim_of, load_geometry, sizes_of, version_of
from c10.guts.type_id cimport UNDEFINED_ID, type_ids

from types import FunctionType

from c10.guts.overriding import Overridable, OverridableProperty, run_handlers

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object, void*)
    int PyObject_GenericSetDict(object, object, void*) except -1
    int generic_set "PyObject_GenericSetAttr"(object, object, PyObject*) except -1
    void PyObject_ClearWeakRefs(PyObject*)

cdef enum:
    # The binary operators, in the order of SLOT_NAMES. An in-place form's slot is IN_PLACE higher.
    ADD, SUB, MUL, TRUEDIV, FLOORDIV, MOD, POW, MATMUL, AND, OR, XOR, LSHIFT, RSHIFT
    IN_PLACE

cdef enum:
    LT = 2 * IN_PLACE
    LE, EQ, NE, GT, GE, NEG, POS, ABS, INVERT, BOOL, INT, FLOAT, INDEX
    GETITEM, SETITEM, CONTAINS, ITER, REPR, NEW

cdef list BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
cdef list SLOT_NAMES = [
    *BINARY,
    *["i" + name for name in BINARY],
    *"lt le eq ne gt ge neg pos abs invert bool int float index".split(),
    *"getitem setitem contains iter repr new".split(),
]
cdef list slots = [None] * len(SLOT_NAMES)
cdef PyObject** slot_items = items_of(<PyObject*>slots)  # the list never changes its length
cdef bint bare_tensor_is_empty = False


def fill_slot(name: str, function) -> None:
    """Make `function` what Tensor's `__name__` calls. Binary ones serve the reflected form too."""
    slots[SLOT_NAMES.index(name)] = function


def make_bare_tensor_empty() -> None:
    """From now on `Tensor()` has no elements, as in PyTorch, where it would be undefined."""
    global bare_tensor_is_empty
    bare_tensor_is_empty = True


def install(name: str, attribute, *, overridable: bool = True) -> None:
    """Give Tensor a named method or property. If it is not private, see Note [Overrides]."""
    if overridable and (name[0] != "_" or name.endswith("__")):
        if type(attribute) is FunctionType or type(attribute) is type(install):
            attribute = Overridable(attribute, name)
            attribute.__module__ = "c10"
        elif type(attribute) is property:
            attribute = OverridableProperty(attribute, name)
    type_dict(<PyTypeObject*>Tensor)[name] = attribute
    PyType_Modified(Tensor)


cdef inline object call(int slot, first, second):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>first, <PyObject*>second
    return vectorcall(<object>slot_items[slot], args, 2, NULL)


cdef inline bint is_operand(value) except -1:
    return type(value) is Tensor or type(value) is float or is_other_operand(value)


cdef bint is_other_operand(value) except -1:
    return isinstance(value, (int, Tensor, float, complex)) or hasattr(value, "__array_interface__")


cdef inline object as_factor(Tensor tensor, other):
    # `matmul` takes only tensors, but `@` takes arrays as the other operators do.
    if isinstance(other, Tensor) or not hasattr(other, "__array_interface__"):
        return other
    return tensor.__array_wrap__(other)


cdef inline object binary(int slot, Tensor tensor, other):
    return call(slot, tensor, other) if is_operand(other) else offer(slot, tensor, other, other)


cdef inline object reflected(int slot, Tensor tensor, other):
    return call(slot, other, tensor) if is_operand(other) else offer(slot, other, tensor, other)


cdef object offer(int slot, first, second, other):
    """An operator on a value that is no operand. Python asks the value if its handler declines."""
    if has_handler(<PyObject*>other):
        try:
            return call(slot, first, second)
        except TypeError:
            pass
    return NotImplemented


cdef inline bint is_handled(Tensor tensor) noexcept:
    """Whether a method that only reads this tensor goes to a handler. See Note [Overrides]."""
    return overrides_alone(<PyObject*>tensor) or is_mode_on()


cdef object handled(str name, tuple args):
    member = type_dict(<PyTypeObject*>Tensor)[name]
    relevant = [*args, *args[1]] if len(args) > 1 and type(args[1]) in (tuple, list) else args
    return run_handlers(member if callable(member) else member.__get__, relevant, args, {})


cdef object unary(int slot, Tensor tensor):
    if is_handled(tensor):
        return handled(f"__{SLOT_NAMES[slot]}__", (tensor,))
    return slots[slot](tensor)


cdef class Tensor:
    """A multi-dimensional array of one dtype.

    `Tensor()` is undefined, `Tensor(t)` is a second handle on the impl of `t`, and `Tensor(data)`
    and `Tensor(*sizes)` make a tensor of the default dtype.
    """

    def __cinit__(self, *args, **kwargs):
        self.impl = UNDEFINED
        if len(args) == 1 and isinstance(args[0], Tensor):
            self.impl = (<Tensor>args[0]).impl
        elif len(args) == 1 and isinstance(args[0], TensorImpl):
            self.impl = checked_impl(args[0], "Tensor")
        elif args or bare_tensor_is_empty:
            self.impl = (<Tensor?>slots[NEW](*args, **kwargs)).impl

    def __init__(self, *args, **kwargs):
        pass

    # The handle

    def defined(self) -> bool:
        """Whether this handle holds a tensor."""
        return self.impl is not UNDEFINED

    def use_count(self) -> int:
        """The number of references to the impl. Views share only the storage, and don't count."""
        cdef PyObject* impl = <PyObject*>self.impl
        cdef PyObject* sharer = defined_impl(self, "use_count").next_sharer
        cdef Py_ssize_t views = 0
        while sharer != impl:
            views += <PyObject*>(<TensorImpl>sharer).base == impl
            sharer = (<TensorImpl>sharer).next_sharer
        return references(impl) - views

    def get_impl(self) -> TensorImpl:
        """The impl that this handle holds."""
        return self.impl

    def release_impl(self) -> TensorImpl:
        """Hand the impl over and leave this handle undefined."""
        return replace_impl(self, UNDEFINED, "release_impl")

    def reset(self, impl=None) -> None:
        """Point this handle at `impl`, or make it undefined."""
        replace_impl(self, UNDEFINED if impl is None else checked_impl(impl, "reset"), "reset")

    def swap(self, Tensor other not None) -> None:
        """Exchange impls with another handle."""
        check_not_held(other.impl, "swap")
        other.impl = replace_impl(self, other.impl, "swap")

    def retain(self) -> None:
        """Take a reference to the impl by hand."""
        self.impl.retain()

    def release(self) -> None:
        """Give back a reference that `retain()` took."""
        self.impl.release()

    # Metadata

    @property
    def type_id(self):
        """The id that this tensor's kernels are looked up by."""
        return type_ids[self.impl.type_id]

    @property
    def dtype(self):
        """The type of the elements."""
        if is_handled(self):
            return handled("dtype", (self,))
        return dtype_of(defined_impl(self, "dtype").dtype)

    @property
    def shape(self):
        """The size of each dimension."""
        if is_handled(self):
            return handled("shape", (self,))
        cdef Geometry geometry
        load_geometry(&geometry, defined_impl(self, "shape"))
        return new_size(geometry.sizes, geometry.dim)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return handled("ndim", (self,)) if is_handled(self) else dim_of(defined_impl(self, "ndim"))

    @property
    def _version(self) -> int:
        return version_of(defined_impl(self, "_version"))

    def size(self, dim=None):
        """The shape, or the size of one dimension."""
        if is_handled(self):
            return handled("size", (self,) if dim is None else (self, dim))
        cdef Geometry geometry
        load_geometry(&geometry, defined_impl(self, "size"))
        if dim is None:
            return new_size(geometry.sizes, geometry.dim)
        return geometry.sizes[existing_dim(dim, geometry.dim, "size")]

    def stride(self, dim=None):
        """The step, in elements, along each dimension or along one."""
        if is_handled(self):
            return handled("stride", (self,) if dim is None else (self, dim))
        cdef Geometry geometry
        load_geometry(&geometry, defined_impl(self, "stride"))
        if dim is None:
            return int_tuple(geometry.strides, geometry.dim)
        return geometry.strides[existing_dim(dim, geometry.dim, "stride")]

    def dim(self) -> int:
        """The number of dimensions."""
        return handled("dim", (self,)) if is_handled(self) else dim_of(defined_impl(self, "dim"))

    @cython.annotation_typing(False)  # A handler may give an object that stands for an int.
    def numel(self) -> int:
        """The number of elements."""
        if is_handled(self):
            return handled("numel", (self,))
        return defined_impl(self, "numel").numel

    @cython.annotation_typing(False)
    def storage_offset(self) -> int:
        """Where the first element lies in the storage, in elements."""
        if is_handled(self):
            return handled("storage_offset", (self,))
        return defined_impl(self, "storage_offset").offset

    def element_size(self) -> int:
        """The bytes in one element."""
        return itemsize(defined_impl(self, "element_size").dtype)

    def is_floating_point(self) -> bool:
        """Whether the dtype is a floating one."""
        if is_handled(self):
            return handled("is_floating_point", (self,))
        return is_floating(defined_impl(self, "is_floating_point").dtype)

    # Slots

    def __len__(self):
        if is_handled(self):
            return handled("__len__", (self,))
        if not dim_of(defined_impl(self, "len")):
            raise TypeError("len: expected at least one dimension, got a 0-d tensor")
        return sizes_of(self.impl)[0]

    def __hash__(self):
        return <Py_ssize_t><void*>self >> 4

    def __setattr__(self, name, value):
        PyObject_GenericSetAttr(self, name, value)
        if self.attributes != NULL:
            track(self)

    def __delattr__(self, name):
        generic_set(self, name, NULL)

    def __richcmp__(self, other, int comparison):
        # CPython numbers the comparisons in the order of their slots here.
        return binary(LT + comparison, self, other)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        get_buffer(self, buffer, flags)

    def __releasebuffer__(self, Py_buffer* buffer):
        release_buffer(buffer)

    def __getitem__(self, key):
        if is_handled(self) or overrides(<PyObject*>key):
            return handled("__getitem__", (self, key))
        return call(GETITEM, self, key)

    def __setitem__(self, key, value):
        if is_handled(self) or overrides(<PyObject*>key) or overrides_alone(<PyObject*>value):
            handled("__setitem__", (self, key, value))
        else:
            slots[SETITEM](self, key, value)

    def __contains__(self, value):
        if is_handled(self) or overrides_alone(<PyObject*>value):
            return handled("__contains__", (self, value))
        return call(CONTAINS, self, value)

    def __iter__(self):
        return iter(self.unbind(0)) if is_handled(self) and self.dim() else slots[ITER](self)

    def __repr__(self): return unary(REPR, self)
    def __neg__(self): return slots[NEG](self)
    def __pos__(self): return slots[POS](self)
    def __abs__(self): return slots[ABS](self)
    def __invert__(self): return slots[INVERT](self)
    def __bool__(self): return unary(BOOL, self)
    def __int__(self): return unary(INT, self)
    def __float__(self): return unary(FLOAT, self)
    def __index__(self): return unary(INDEX, self)

    def __add__(self, other): return binary(ADD, self, other)
    def __radd__(self, other): return reflected(ADD, self, other)
    def __iadd__(self, other): return binary(IN_PLACE + ADD, self, other)
    def __sub__(self, other): return binary(SUB, self, other)
    def __rsub__(self, other): return reflected(SUB, self, other)
    def __isub__(self, other): return binary(IN_PLACE + SUB, self, other)
    def __mul__(self, other): return binary(MUL, self, other)
    def __rmul__(self, other): return reflected(MUL, self, other)
    def __imul__(self, other): return binary(IN_PLACE + MUL, self, other)
    def __truediv__(self, other): return binary(TRUEDIV, self, other)
    def __rtruediv__(self, other): return reflected(TRUEDIV, self, other)
    def __itruediv__(self, other): return binary(IN_PLACE + TRUEDIV, self, other)
    def __floordiv__(self, other): return binary(FLOORDIV, self, other)
    def __rfloordiv__(self, other): return reflected(FLOORDIV, self, other)
    def __ifloordiv__(self, other): return binary(IN_PLACE + FLOORDIV, self, other)
    def __mod__(self, other): return binary(MOD, self, other)
    def __rmod__(self, other): return reflected(MOD, self, other)
    def __imod__(self, other): return binary(IN_PLACE + MOD, self, other)
    def __matmul__(self, other): return binary(MATMUL, self, as_factor(self, other))
    def __rmatmul__(self, other): return reflected(MATMUL, self, as_factor(self, other))
    def __and__(self, other): return binary(AND, self, other)
    def __rand__(self, other): return reflected(AND, self, other)
    def __iand__(self, other): return binary(IN_PLACE + AND, self, other)
    def __or__(self, other): return binary(OR, self, other)
    def __ror__(self, other): return reflected(OR, self, other)
    def __ior__(self, other): return binary(IN_PLACE + OR, self, other)
    def __xor__(self, other): return binary(XOR, self, other)
    def __rxor__(self, other): return reflected(XOR, self, other)
    def __ixor__(self, other): return binary(IN_PLACE + XOR, self, other)
    def __lshift__(self, other): return binary(LSHIFT, self, other)
    def __rlshift__(self, other): return reflected(LSHIFT, self, other)
    def __ilshift__(self, other): return binary(IN_PLACE + LSHIFT, self, other)
    def __rshift__(self, other): return binary(RSHIFT, self, other)
    def __rrshift__(self, other): return reflected(RSHIFT, self, other)
    def __irshift__(self, other): return binary(IN_PLACE + RSHIFT, self, other)
    def __pow__(self, other, modulo): return binary(POW, self, other)
    def __rpow__(self, other, modulo): return reflected(POW, self, other)
    def __ipow__(self, other): return binary(IN_PLACE + POW, self, other)


cdef int existing_dim(Py_ssize_t dim, int count, str op) except -1:
    if not -count <= dim < count:
        raise IndexError(f"{op}: expected one of the tensor's {count} dimensions, got {dim}")
    return dim + count if dim < 0 else dim


cdef TensorImpl checked_impl(impl, str op):
    if not isinstance(impl, TensorImpl) or (<TensorImpl>impl).storage is None:
        raise TypeError(f"{op}: expected the impl of a tensor, got {type(impl).__name__}")
    return <TensorImpl>impl


cdef TensorImpl replace_impl(Tensor tensor, TensorImpl impl, str op):
    check_not_held(tensor.impl, op)
    tensor.impl, impl = impl, tensor.impl
    return impl


cdef TensorImpl defined_impl(Tensor tensor, str op):
    if tensor.impl.dense_id == UNDEFINED_ID:
        raise RuntimeError(f"{op}: expected a defined tensor, got an undefined one")
    return tensor.impl


# Note [Handles and the cycle collector]
# A fresh handle can't be in a cycle, so it starts untracked, and impls and storages are never
# tracked. A handle joins the collector when it gets attributes or its graph reaches user objects.
# While a handle is its impl's only owner, its `traverse` visits the impl's autograd object too.

cdef struct Handle:  # a Tensor, with its fields as plain pointers
    PyObject head
    PyObject* impl
    PyObject* attributes
    PyObject* weak_references

cdef enum:
    MAX_SPARE = 256

cdef PyObject* spare[MAX_SPARE]
cdef int spare_count = 0


cdef Tensor wrap(TensorImpl impl):
    global spare_count
    cdef PyObject* made
    if spare_count:
        spare_count -= 1
        made = spare[spare_count]
        revive(made, <PyTypeObject*>Tensor)
    else:
        made = new_untracked(<PyTypeObject*>Tensor)
        (<Handle*>made).attributes = (<Handle*>made).weak_references = NULL
    Py_INCREF(impl)
    (<Handle*>made).impl = <PyObject*>impl
    return <Tensor>steal(made)


cdef void dispose(PyObject* dead) noexcept:
    global spare_count
    cdef Handle* handle = <Handle*>dead
    PyObject_GC_UnTrack(dead)
    if handle.weak_references != NULL:
        PyObject_ClearWeakRefs(dead)
    Py_CLEAR(handle.attributes)
    cdef PyObject* impl = handle.impl
    if RECYCLES and spare_count < MAX_SPARE and type_of(dead) == <PyTypeObject*>Tensor:
        spare[spare_count] = dead
        spare_count += 1
    else:
        type_of(dead).tp_free(dead)
    Py_XDECREF(impl)


cdef void track(Tensor tensor) noexcept:
    if not PyObject_GC_IsTracked(tensor):
        PyObject_GC_Track(<void*>tensor)


cdef int traverse(PyObject* handle, visitproc visit, void* state) except -1:
    cdef PyObject* attributes = (<Tensor>handle).attributes
    cdef PyObject* impl = <PyObject*>(<Tensor>handle).impl
    cdef int stop = visit(attributes, state) if attributes != NULL else 0
    if stop or impl == NULL or impl == <PyObject*>None or references(impl) != 1:
        return stop
    return visit(<PyObject*>(<TensorImpl>impl).autograd, state)


cdef int clear(handle) except -1:
    Py_CLEAR((<Tensor>handle).attributes)
    return 0


def _set_attributes(Tensor tensor not None, attributes) -> None:
    PyObject_GenericSetDict(tensor, attributes, NULL)
    track(tensor)


def _attributes(Tensor tensor not None) -> dict:
    track(tensor)
    return PyObject_GenericGetDict(tensor, NULL)


def _reflected_method(int slot):
    def method(Tensor self not None, other, **unexpected):
        # As in PyTorch, an operator declines a call that it has no form for.
        return NotImplemented if unexpected else reflected(slot, self, other)

    return method


cdef int finish_type() except -1:
    cdef Tensor sample = Tensor()
    cdef PyTypeObject* cls = <PyTypeObject*>Tensor
    set_dict_offset(cls, <char*>&sample.attributes - <char*><void*>sample)
    cls.tp_traverse, cls.tp_clear = traverse, clear
    set_dealloc(cls, dispose)
    cls.tp_name = "c10.Tensor"
    install("__dict__", property(_attributes, _set_attributes), overridable=False)
    for name in ("storage_offset", "element_size"):
        install(name, getattr(Tensor, name))
    for slot, name in enumerate(BINARY):
        install(f"__r{name}__", _reflected_method(slot), overridable=False)
    install("__rdiv__", _reflected_method(TRUEDIV), overridable=False)
    return 0


finish_type()
