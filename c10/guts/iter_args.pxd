# The one walker over a call's tensors, those inside lists and tuples included. It allocates
# nothing, and the caller exits early by not asking for more:
#
#     cdef IterArgs walk = iter_args(args, count, Tensor)
#     while next_arg(&walk):
#         use(<Tensor>walk.current)

from cpython.object cimport PyObject, PyTypeObject

from c10.guts.cpython cimport dict_offset, is_sequence, is_subtype, items_of, length_of, type_of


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


cdef inline bint is_instance(PyObject* value, PyTypeObject* wanted) noexcept:
    # A subclass has a dict if its base has, which rules out numbers and the like without a call.
    return type_of(value) == wanted or (
        (dict_offset(type_of(value)) or not dict_offset(wanted))
        and is_subtype(type_of(value), wanted)
    )


cdef inline Py_ssize_t find_item(
    PyObject* sequence, Py_ssize_t start, PyTypeObject* wanted
) noexcept:
    """One more than the index of the next instance in a tuple or list, or 0 if there is none."""
    while start < length_of(sequence):
        start += 1
        if is_instance(items_of(sequence)[start - 1], wanted):
            return start
    return 0


cdef inline bint next_arg(IterArgs* walk) noexcept:
    cdef PyObject* arg
    walk.position += not walk.inner
    while walk.position < walk.count:
        walk.current = arg = walk.args[walk.position]
        if is_instance(arg, walk.wanted):
            return True
        if is_sequence(arg):
            walk.inner = find_item(arg, walk.inner, walk.wanted)
            if walk.inner:
                walk.current = items_of(arg)[walk.inner - 1]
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
