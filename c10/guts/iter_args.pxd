# The one walker over a call's tensors, those inside lists and tuples included. It allocates
# nothing, and the caller exits early by not asking for more:
#
#     cdef IterArgs walk = iter_args(args, count, Tensor)
#     while next_arg(&walk):
#         use(<Tensor>walk.current)

from cpython.object cimport PyObject, PyTypeObject

cdef extern from "Python.h":
    bint is_instance "PyObject_TypeCheck"(PyObject* value, PyTypeObject* type)
    bint is_tuple "PyTuple_Check"(PyObject* value)
    bint is_list "PyList_Check"(PyObject* value)
    Py_ssize_t length_of "PySequence_Fast_GET_SIZE"(PyObject* sequence)
    PyObject** items_of "PySequence_Fast_ITEMS"(PyObject* sequence)


cdef struct IterArgs:
    PyObject* current
    Py_ssize_t position  # of the argument that is, or holds, `current`
    Py_ssize_t inner  # how many items of that argument have been passed; 0 outside a sequence
    PyObject** args
    Py_ssize_t count
    PyTypeObject* wanted


cdef inline IterArgs iter_args(PyObject** args, Py_ssize_t count, type wanted) noexcept:
    cdef IterArgs walk
    walk.args, walk.count, walk.wanted = args, count, <PyTypeObject*>wanted
    walk.current, walk.position, walk.inner = NULL, -1, 0
    return walk


cdef inline bint next_arg(IterArgs* walk) noexcept:
    cdef PyObject* arg
    if not walk.inner:
        walk.position += 1
    while walk.position < walk.count:
        arg = walk.args[walk.position]
        if is_tuple(arg) or is_list(arg):
            while walk.inner < length_of(arg):
                walk.current = items_of(arg)[walk.inner]
                walk.inner += 1
                if is_instance(walk.current, walk.wanted):
                    return True
            walk.inner = 0
        elif is_instance(arg, walk.wanted):
            walk.current = arg
            return True
        walk.position += 1
    return False


cdef inline Py_ssize_t count_tensors(IterArgs walk) noexcept:
    cdef Py_ssize_t count = 0
    while next_arg(&walk):
        count += 1
    return count


cdef inline list flatten(IterArgs walk):
    cdef list found = []
    while next_arg(&walk):
        found.append(<object>walk.current)
    return found
