# The test of whether a call goes to a `__torch_function__`. See Note [Overrides].

from cpython.object cimport PyObject, PyTypeObject

from c10.guts.cpython cimport is_sequence, items_of, length_of, type_of

cdef extern from "Python.h":
    """
    #define c10_is_of_python_class(value) PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE)
    #define c10_is_builtin_atom(value) !PyType_HasFeature( \\
        Py_TYPE(value), Py_TPFLAGS_HEAPTYPE | Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS)

    /* Calls skip the argument tuple, and `t.op(...)` skips the bound method. */
    #define c10_enable_vectorcall(cls, offset) ( \\
        (cls)->tp_vectorcall_offset = (offset), (cls)->tp_call = PyVectorcall_Call, \\
        (cls)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR)
    """
    void enable_vectorcall "c10_enable_vectorcall"(PyTypeObject* cls, Py_ssize_t offset)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    bint is_of_python_class "c10_is_of_python_class"(PyObject* value)
    bint is_builtin_atom "c10_is_builtin_atom"(PyObject* value)

# Parameter, once it is defined. It is too common to pay for a lookup.
cdef PyTypeObject* plain_subclass
# How many function modes are open in all threads together.
cdef Py_ssize_t open_function_modes

# Whether the value's class has a `__torch_function__`, other than the one that switches it off.
cdef bint has_handler(PyObject* value) noexcept
# As `has_handler`, and this thread has not switched the handlers of classes off.
cdef bint has_active_handler(PyObject* value) noexcept
cdef bint has_active_mode() noexcept
# Give a call to the handlers. Of the positional arguments, the first `relevant` may have one.
cdef object call_handlers(
    func, PyObject** args, Py_ssize_t count, PyObject* keywords, Py_ssize_t relevant
)


cdef inline bint is_mode_on() noexcept:
    return open_function_modes and has_active_mode()


cdef inline bint overrides_alone(PyObject* value) noexcept:
    return (
        is_of_python_class(value) and type_of(value) != plain_subclass and has_active_handler(value)
    )


cdef inline bint overrides(PyObject* value) noexcept:
    """Whether an argument, or an item of it if it is a tuple or a list, has an active handler."""
    cdef PyObject* item
    if is_builtin_atom(value):
        return False
    if is_sequence(value):
        for item in items_of(value)[:length_of(value)]:
            if overrides_alone(item):
                return True
    return overrides_alone(value)


cdef inline bint is_overridden(PyObject** args, Py_ssize_t count, PyObject* keywords) noexcept:
    """Whether a vectorcall goes to a handler."""
    cdef Py_ssize_t i
    for i in range(count if keywords == NULL else count + length_of(keywords)):
        if overrides(args[i]):
            return True
    return is_mode_on()
