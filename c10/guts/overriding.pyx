"""The `__torch_function__` protocol.

Note [Overrides]
A public function or method offers each call to this thread's innermost function mode, and then to
the *handler* (`__torch_function__`) of each class among its arguments. That comes before binding
and autograd. An Op makes the test itself, and any other callable is wrapped in an Overridable. Only
a class that is written in Python can have a handler, so the test of a plain tensor or of a number
is one flag of its type.
"""

cimport cython
from cpython.object cimport Py_TYPE
from cpython.ref cimport Py_INCREF, Py_XDECREF

from c10.guts.cpython cimport vectorcall

from types import MethodType

cdef extern from "Python.h":
    """
    static _Thread_local struct { int off, skips; PyObject* modes; } c10_overrides;
    """
    int switched_off "c10_overrides.off"
    bint skips_test "c10_overrides.skips"  # whether the next `has_torch_function` says no
    PyObject* modes "c10_overrides.modes"  # NULL, or a tuple with the innermost mode last
    PyObject* class_attribute "_PyType_Lookup"(PyTypeObject* cls, name)

cdef enum:  # the values of `switched_off`, after 0
    CLASSES = 1
    CLASSES_AND_MODES = 2

# Called as `listener("override", types, mode)` before any handler, so that a tracer hears of it.
listener = None


def swap_state(state=None) -> tuple:
    """Return this thread's pair of what is switched off and its modes, and set it if given one."""
    global switched_off, modes, open_function_modes
    previous = switched_off, () if modes == NULL else <tuple>modes
    if state is not None:
        off, stack = state
        switched_off, stack = off, tuple(stack)
        open_function_modes += len(stack) - len(previous[1])
        Py_XDECREF(modes)
        modes = NULL
        if stack:
            Py_INCREF(stack)
            modes = <PyObject*>stack
    return previous


def set_plain_subclass(cls) -> None:
    global plain_subclass
    if not isinstance(cls, type):
        raise TypeError(f"set_plain_subclass: expected a class, got {cls!r}")
    Py_INCREF(cls)
    plain_subclass = <PyTypeObject*>cls


@cython.binding(False)
def no_handler(func, types, args=(), kwargs=None):
    """As a class's `__torch_function__`, makes ops treat its instances as plain tensors."""
    global switched_off
    cdef int outer = switched_off
    switched_off = max(outer, CLASSES)
    try:
        return func(*args, **kwargs) if kwargs else func(*args)
    finally:
        switched_off = outer


cdef object NO_HANDLER = no_handler


cdef bint has_handler(PyObject* value) noexcept:
    cdef PyObject* handler = class_attribute(type_of(value), "__torch_function__")
    return is_of_python_class(value) and handler != NULL and handler != <PyObject*>NO_HANDLER


cdef bint has_active_handler(PyObject* value) noexcept:
    return has_handler(value) and not switched_off


cdef bint has_active_mode() noexcept:
    return modes != NULL and switched_off != CLASSES_AND_MODES


def is_overrider(value) -> bool:
    """Whether its class has a handler, active or not."""
    return has_handler(<PyObject*>value)


cpdef bint skip_next_test(bint skips) noexcept:
    """Set whether this thread's next `has_torch_function` gives False. Returns the old setting."""
    global skips_test
    skips, skips_test = skips_test, skips
    return skips


def has_torch_function(relevant_args) -> bool:
    """Whether a function mode, or the handler of one of these values, would take a call."""
    if skip_next_test(False):
        return False
    for value in relevant_args:
        if overrides_alone(<PyObject*>value):
            return True
    return is_mode_on()


cpdef list overriders_among(values):
    """One value of each class that has an active handler, a subclass before its base."""
    cdef list found = []
    for value in values:
        if overrides_alone(<PyObject*>value):
            bases = [type(other) for other in found if type(other) in type(value).__mro__]
            if type(value) not in bases:
                at = [type(other) for other in found].index(bases[0]) if bases else len(found)
                found.insert(at, value)
    return found


cpdef object run_handlers(func, relevant_args, tuple args, dict kwargs):
    """The first result from the mode, or from the handlers of `relevant_args`."""
    cdef list overriders = overriders_among(relevant_args)
    types = tuple([type(value) for value in overriders])
    mode = (<tuple>modes)[len(<tuple>modes) - 1] if has_active_mode() else None
    if mode is None and not types:
        return NO_HANDLER(func, types, args, kwargs)
    listener("override", types, mode)
    if mode is not None:
        state = swap_state((switched_off, (<tuple>modes)[:len(<tuple>modes) - 1]))
        try:
            result = mode.__torch_function__(func, types, args, kwargs)
        finally:
            swap_state(state)
        if result is not NotImplemented:
            return result
    for value in overriders:
        result = value.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(
        f"{getattr(func, '__name__', func)}: no implementation found in the __torch_function__ of "
        f"{[*types] if mode is None else [mode, *types]}"
    )


cdef object call_handlers(
    func, PyObject** args, Py_ssize_t count, PyObject* keywords, Py_ssize_t relevant
):
    cdef list given = [<object>args[i] for i in range(count)], candidates = []
    cdef dict kwargs = {}
    for i in range(0 if keywords == NULL else length_of(keywords)):
        kwargs[(<tuple>keywords)[i]] = <object>args[count + i]
    for value in given[:relevant] + list(kwargs.values()):
        candidates.append(value)
        if is_sequence(<PyObject*>value):
            candidates += value
    return run_handlers(func, candidates, tuple(given), kwargs)


cdef class Wrapper:
    cdef object wrapped
    cdef dict __dict__

    def __init__(self, wrapped, name=None):
        self.wrapped = self.__wrapped__ = wrapped
        self.__doc__ = wrapped.__doc__
        self.__module__ = getattr(wrapped, "__module__", None)
        if name is not None:
            self.__name__, self.__qualname__ = name, f"Tensor.{name}"

    def __getattr__(self, name):
        return getattr(self.wrapped, name)

    def __repr__(self):
        return repr(self.wrapped)

    def __reduce__(self):
        return self.__qualname__


cdef class Overridable(Wrapper):
    """A function that offers its calls to the handlers. Give `name` for a method of Tensor."""

    cdef void* vectorcall

    def __cinit__(self, *args, **kwargs):
        self.vectorcall = <void*>call_overridable
        enable_vectorcall(Py_TYPE(self), <char*>&self.vectorcall - <char*><void*>self)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)


cdef object call_overridable(Overridable self, PyObject** args, size_t flagged, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged)
    if is_overridden(args, count, keywords):
        return call_handlers(self, args, count, keywords, count)
    return vectorcall(self.wrapped, args, flagged, keywords)


cdef class OverridableProperty(Wrapper):
    """The same for a property. A handler's `func` is its `__get__`, `__set__` or `__delete__`."""

    cdef object getter

    def __init__(self, wrapped, name):
        Wrapper.__init__(self, wrapped, name)
        self.getter = wrapped.fget

    def __get__(self, instance, owner):
        cdef PyObject* arg = <PyObject*>instance
        if instance is None:
            return self
        if overrides_alone(arg) or is_mode_on():
            return run_handlers(self.__get__, (instance,), (instance,), {})
        return vectorcall(self.getter, &arg, 1, NULL)

    def __set__(self, instance, value):
        if overrides_alone(<PyObject*>instance) or is_mode_on():
            run_handlers(self.__set__, (instance,), (instance, value), {})
        elif (setter := self.wrapped.fset) is None:
            raise AttributeError(f"{self.__name__}: this attribute of a tensor can't be set")
        else:
            setter(instance, value)

    def __delete__(self, instance):
        if has_torch_function((instance,)):
            run_handlers(self.__delete__, (instance,), (instance,), {})
        else:
            self.wrapped.__delete__(instance)
