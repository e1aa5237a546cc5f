# Turns a Python call into one checked, normalised value for each of an op's parameters.

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_XDECREF

from c10.guts.cpython cimport items_of, type_of, vectorcall

cdef enum:
    MAX_PARAMETERS = 24

cdef enum ParameterKind:
    ANY
    TENSOR
    OPERAND
    TENSORS
    INT
    INTS
    FLOAT
    NUMBER
    BOOLEAN
    STRING
    DTYPE
    DEVICE


cdef struct Bound:
    PyObject* args[MAX_PARAMETERS]
    unsigned int owned  # a bit for each value that was converted, and so has a reference to drop
    PyObject* out  # NULL unless `out=` was given
    bint requires_grad


@cython.final
cdef class Signature:
    cdef readonly tuple names
    cdef readonly tuple annotations
    cdef readonly dict defaults
    cdef readonly int count
    cdef readonly int positional
    cdef readonly bint variadic  # the last positional parameter takes *args too
    cdef int required  # the parameters after these have defaults
    cdef int with_tensors  # the parameters after these hold no tensor
    cdef tuple keyword_names  # of the keyword-only parameters, or None
    cdef tuple default_values
    cdef unsigned int optional  # a bit for each parameter that takes None
    cdef ParameterKind kinds[MAX_PARAMETERS]
    cdef PyTypeObject* usual[MAX_PARAMETERS]  # a type that never needs converting, or NULL

    # Whether the values are one for each parameter and need no conversion.
    cdef bint matches(self, PyObject** args, Py_ssize_t count) noexcept
    # Fill `bound`, which must be given to `unbind` afterwards, whether or not this raises.
    cdef int bind(
        self, Bound* bound, PyObject** args, Py_ssize_t count, PyObject* keywords, str op, int extra
    ) except -1

    cdef inline object call(self, function, PyObject** args):
        """Call a function that has this signature."""
        cdef PyObject* names = NULL if self.keyword_names is None else <PyObject*>self.keyword_names
        return vectorcall(function, args, self.positional, names)

    cdef inline object call_own(self, function, PyObject** args):
        """Call the op's own body. Keywords are slow, so omit them if all are None by default."""
        cdef PyObject* names = NULL
        cdef Py_ssize_t i
        for i in range(self.positional, self.count):
            if args[i] != <PyObject*>None or items_of(<PyObject*>self.default_values)[i] != args[i]:
                names = <PyObject*>self.keyword_names
        return vectorcall(function, args, self.positional, names)


cdef enum:  # the `extra` keywords that a call may have
    TAKES_OUT = 1
    TAKES_FACTORY_KEYWORDS = 2


# Whether the value needs no conversion for one of the parameters.
cdef bint is_ready_for(Signature signature, Py_ssize_t index, PyObject* value) noexcept


cdef inline bint are_ready(Signature signature, PyObject** args, Py_ssize_t count) noexcept:
    """Whether values for the first `count` parameters need no conversion."""
    cdef Py_ssize_t i
    for i in range(count):
        if type_of(args[i]) != signature.usual[i] and not is_ready_for(signature, i, args[i]):
            return False
    return True


cdef inline void unbind(Bound* bound) noexcept:
    cdef int i = 0
    while bound.owned >> i:
        if bound.owned >> i & 1:
            Py_XDECREF(bound.args[i])
        i += 1


# A Python bool, int, float or complex for anything that stands for one; otherwise None.
cdef object as_number(value)
# A tensor on the memory of an array or buffer, or on a copy if it can't be shared; otherwise None.
cdef object read_array(value)
