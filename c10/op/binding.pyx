"""Binds a call's arguments to an op's parameters. See `c10.op.annotations` for their kinds."""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_FromDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_SIZE, PyTuple_GetSlice, PyTuple_New, PyTuple_SET_ITEM

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.cpython cimport items_of, length_of
from c10.guts.dtype cimport DType, Kind, dtype, dtype_of, is_basic, kind_of
from c10.guts.iter_args cimport is_instance
from c10.guts.tensor_impl cimport dim_of, is_tracked
from c10.op.lent cimport mark_lent
from c10.op.registry cimport BackendBase, as_device, device
from c10.op.state cimport open_modes

from c10.op.state import announce

cdef dict KINDS = {
    "Tensor": TENSOR, "Mask": TENSOR, "Operand": OPERAND, "Tensors": TENSORS, "VarTensors": TENSORS,
    "int": INT, "Ints": INTS, "VarInts": INTS, "float": FLOAT, "Number": NUMBER, "bool": BOOLEAN,
    "str": STRING, "dtype": DTYPE, "Device": DEVICE,
}
cdef dict USUAL_TYPES = {
    TENSOR: Tensor, OPERAND: Tensor, FLOAT: float, NUMBER: float, BOOLEAN: bool, STRING: str,
    DEVICE: device,
}
cdef tuple EXPECTED = (
    "anything", "a Tensor", "a Tensor or a number", "a sequence of Tensors", "an int",
    "an int or a sequence of ints", "a number", "a number", "a bool", "a str", "a dtype",
    "a device",
)
# Other names that PyTorch has for a parameter: NumPy's, and those of one of an op's forms.
cdef dict SYNONYMS = {
    "axis": "dim", "keepdims": "keepdim", "self": "input", "a": "input", "x": "input",
    "x1": "input", "x2": "other", "axis0": "dim0", "axis1": "dim1", "A": "input", "B": "b",
    "from": "from_", "train": "training", "other": "src", "element": "elements",
    "test_element": "test_elements", "indices": "indices_or_sections",
    "sections": "indices_or_sections", "tensor_indices_or_sections": "indices_or_sections",
}
cdef object MISSING = object()
# Ready-made tuples for one small int given in place of a sequence, as in `sum(0)`.
cdef enum:
    SINGLE_LIMIT = 8
cdef tuple SINGLES = tuple([(i,) for i in range(-<int>SINGLE_LIMIT, <int>SINGLE_LIMIT)])
cdef object array_reader = None
cdef object COMPLEX_TYPE = type(1j)


def set_array_reader(reader) -> None:
    """Have `reader(value)` turn arrays and buffers into tensors. It returns None for the rest."""
    global array_reader
    array_reader = reader


cdef object read_array(value):
    return None if array_reader is None else array_reader(value)


def map_tensors(args, change, kind=Tensor) -> tuple:
    """An op's arguments with `change` applied to each tensor, those in lists and tuples included.

    `kind` is the class of what stands for a tensor, such as a graph's Value.
    """
    changed = []
    for arg in args:
        if isinstance(arg, kind):
            arg = change(arg)
        elif isinstance(arg, (tuple, list)):
            items = [change(item) if isinstance(item, kind) else item for item in arg]
            arg = items if isinstance(arg, list) else tuple(items)
        changed.append(arg)
    return tuple(changed)


cdef object lent_array(value):
    tensor = read_array(value)
    if tensor is not None:
        mark_lent((<Tensor?>tensor).impl)
    return tensor


cdef inline bint is_int64(value) noexcept:
    cdef int overflow = 1
    if type(value) is int:
        PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow


cdef inline bint is_number(value) noexcept:
    return type(value) is float or value is True or value is False or is_int64(value)


cdef object as_number(value):
    if type(value) is float:
        return value
    if isinstance(value, float):
        plain = PyFloat_FromDouble(PyFloat_AS_DOUBLE(value))
        if open_modes:  # A tracer follows a number that changes through a subclass of float.
            announce("number", value, plain)
        return plain
    if isinstance(value, int):
        return value if isinstance(value, bool) else PyNumber_Index(value) + 0
    if isinstance(value, COMPLEX_TYPE):
        return COMPLEX_TYPE(value.real, value.imag)
    if isinstance(value, Tensor):
        # Reading it as a number would silently drop its gradient or its tangent.
        if dim_of((<Tensor>value).impl) or is_tracked((<Tensor>value).impl) and (
            value._is_differentiated
        ):
            return None
    elif getattr(value, "shape", None) != () or not hasattr(value, "item"):
        return None
    value = value.item()
    return value if isinstance(value, (int, float, COMPLEX_TYPE)) else None


cdef object as_int(value):
    if isinstance(value, Tensor):
        impl = (<Tensor>value).impl
        is_whole = impl.numel == 1 and kind_of(impl.dtype) <= Kind.INTEGRAL
        return int(value.item()) if is_whole else MISSING
    if not PyIndex_Check(value) or getattr(value, "ndim", 0):
        return MISSING
    return PyNumber_Index(value) + 0


cdef inline bint is_tensor(value) noexcept:
    return is_instance(<PyObject*>value, <PyTypeObject*>Tensor)


cdef bint all_match(ParameterKind kind, value) noexcept:
    cdef PyObject** items
    cdef Py_ssize_t i
    if type(value) is not tuple:
        return False
    items = items_of(<PyObject*>value)
    for i in range(length_of(<PyObject*>value)):
        if not (is_int64(<object>items[i]) if kind == INTS else is_tensor(<object>items[i])):
            return False
    return True


cdef inline bint is_ready(ParameterKind kind, value) noexcept:
    if kind == TENSOR:
        return is_tensor(value)
    elif kind == OPERAND:
        return is_number(value) or is_tensor(value)
    elif kind == INT:
        return is_int64(value)
    elif kind == INTS or kind == TENSORS:
        return all_match(kind, value)
    elif kind == BOOLEAN:
        return value is True or value is False
    elif kind == FLOAT:
        return type(value) is float
    elif kind == NUMBER:
        return is_number(value)
    elif kind == STRING:
        return type(value) is str
    elif kind == DTYPE:
        return type(value) is dtype and is_basic((<dtype>value).code)
    elif kind == DEVICE:
        return isinstance(value, (device, BackendBase))
    return True


cdef bint may_divert(ParameterKind kind, value) noexcept:
    """Whether the value is valid but not `is_ready`, so that the dispatcher gets to see it."""
    if kind == DTYPE:
        return type(value) is dtype
    if kind != OPERAND and kind != NUMBER:
        return False
    return type(value) is COMPLEX_TYPE or type(value) is int and value >> 63 == 1


cdef bint is_ready_for(Signature signature, Py_ssize_t index, PyObject* value) noexcept:
    if value == <PyObject*>None and signature.optional >> index & 1:
        return True
    return is_ready(signature.kinds[index], <object>value)


cdef inline tuple as_tuple(sequence):
    if isinstance(sequence, tuple):  # such as a Size, which need not be iterated over
        return PyTuple_GetSlice(sequence, 0, PyTuple_GET_SIZE(sequence))
    return tuple(sequence)


cdef object convert(ParameterKind kind, value):
    """The value in the form that `is_ready` accepts, if it has one."""
    if kind == INT:
        return as_int(value)
    if kind == INTS:
        if not isinstance(value, (tuple, list, range)):
            return (value if type(value) is int else as_int(value),)
        items = as_tuple(value)
        return items if all_match(INTS, items) else tuple([as_int(item) for item in items])
    if kind == TENSORS:
        return as_tuple(value) if isinstance(value, (tuple, list)) else MISSING
    if kind == DTYPE and isinstance(value, type):
        code = {
            float: DType.FLOAT64, int: DType.INT64, bool: DType.BOOL, COMPLEX_TYPE: DType.COMPLEX128
        }.get(value)
        return MISSING if code is None else dtype_of(code)
    if kind == DEVICE and isinstance(value, str):
        return as_device(value)
    if kind == STRING and isinstance(value, str):
        return "".join(value)
    if kind in (OPERAND, NUMBER, FLOAT, BOOLEAN):
        number = as_number(value)
        if number is None:
            return lent_array(value) if kind == OPERAND else MISSING
        if type(number) is COMPLEX_TYPE:
            return number
        if kind == BOOLEAN:
            return MISSING if isinstance(number, float) else bool(number)
        return float(number) if kind == FLOAT and type(number) is not float else number
    return MISSING


cdef str describe(value):
    if isinstance(value, (tuple, list)) and value:
        kinds = sorted({type(item).__name__ for item in value})
        return f"a {type(value).__name__} of {' and '.join(kinds)}"
    return type(value).__name__


cdef int refuse(ParameterKind kind, value, converted, str name, str op) except -1:
    for item in converted if type(converted) is tuple else (converted,):
        if type(item) is int and not is_int64(item):
            raise OverflowError(f"{op}: expected '{name}' to fit 64 bits, got a larger integer")
    raise TypeError(f"{op}: expected '{name}' to be {EXPECTED[<int>kind]}, got {describe(value)}")


cdef inline void own(Bound* bound, int index, value) noexcept:
    Py_INCREF(value)
    if bound.owned >> index & 1:
        Py_XDECREF(bound.args[index])
    bound.args[index] = <PyObject*>value
    bound.owned |= 1U << index


@cython.final
cdef class Signature:
    """The parameters of a function, read from its code and annotations."""

    def __cinit__(self, function):
        cdef int i
        code = function.__code__
        self.positional = code.co_argcount
        self.count = self.positional + code.co_kwonlyargcount
        if self.count > MAX_PARAMETERS or code.co_flags & 0xC:
            raise TypeError(
                f"{function.__name__}: an op has at most {MAX_PARAMETERS} parameters, "
                "and no *args or **kwargs"
            )
        self.names = code.co_varnames[:self.count]
        self.keyword_names = self.names[self.positional:] or None
        trailing = function.__defaults__ or ()
        self.defaults = dict(zip(self.names[self.positional - len(trailing):], trailing))
        self.defaults.update(function.__kwdefaults__ or ())

        written = function.__annotations__
        texts, values = [], []
        for i, name in enumerate(self.names):
            text, self.kinds[i], optional, variadic = read_annotation(written.get(name))
            texts.append(text)
            value = self.defaults.get(name, MISSING)
            if optional or value is None:
                self.optional |= 1U << i
            if i == self.positional - 1:
                self.variadic = variadic
            if value is not MISSING and value is not None and not is_ready(self.kinds[i], value):
                value = convert(self.kinds[i], value)
            values.append(value)
            if value is MISSING:
                self.required = i + 1
            if self.kinds[i] in (ANY, TENSOR, OPERAND, TENSORS):
                self.with_tensors = i + 1
            if usual := USUAL_TYPES.get(self.kinds[i]):
                self.usual[i] = <PyTypeObject*>usual
        self.annotations, self.default_values = tuple(texts), tuple(values)

    cdef bint matches(self, PyObject** args, Py_ssize_t count) noexcept:
        cdef Py_ssize_t i
        for i in range(count if count == self.count else 0):
            if type_of(args[i]) != self.usual[i] and not is_ready_for(self, i, args[i]):
                if not may_divert(self.kinds[i], <object>args[i]):
                    return False
        return count == self.count

    cdef int bind(
        self, Bound* bound, PyObject** args, Py_ssize_t count, PyObject* keywords, str op, int extra
    ) except -1:
        cdef Py_ssize_t i, total = self.count, last = self.positional - 1
        cdef Py_ssize_t given = min(count, last + 1)
        cdef PyObject** defaults = items_of(<PyObject*>self.default_values)
        cdef PyObject* value
        bound.owned, bound.out, bound.requires_grad = 0, NULL, False
        for i in range(total):
            bound.args[i] = args[i] if i < given else NULL
        if self.variadic and count > last:
            if count > given or not isinstance(<object>args[last], (tuple, list, range)):
                own(bound, last, spread(args + last, count - last))
        elif count > given:
            refuse_count(self, count, op)
        if keywords != NULL:
            for i in range(length_of(keywords)):
                bind_keyword(self, bound, <object>items_of(keywords)[i], args[count + i], op, extra)

        for i in range(total):
            value = bound.args[i]
            if value == NULL:
                bound.args[i] = defaults[i]
                if defaults[i] == <PyObject*>MISSING:
                    refuse_missing(self, i, op)
            elif type_of(value) != self.usual[i]:
                make_ready(self, bound, i, op)
        return 0


cdef int refuse_count(Signature signature, Py_ssize_t count, str op) except -1:
    raise TypeError(
        f"{op}: expected at most {signature.positional} positional arguments, got {count}"
    )


cdef int refuse_missing(Signature signature, int index, str op) except -1:
    raise TypeError(f"{op}: expected an argument '{signature.names[index]}', got none")


cdef inline int make_ready(Signature signature, Bound* bound, int index, str op) except -1:
    cdef PyObject* single = NULL
    if signature.kinds[index] == INTS:
        single = single_tuple(bound.args[index])
    if single != NULL:
        bound.args[index] = single
    elif not is_ready_for(signature, index, bound.args[index]):
        convert_in_place(signature, bound, index, op)
    return 0


cdef int convert_in_place(Signature signature, Bound* bound, int index, str op) except -1:
    cdef ParameterKind kind = signature.kinds[index]
    converted = <object>bound.args[index]
    if not may_divert(kind, converted):
        converted = convert(kind, converted)
    if not (is_ready(kind, converted) or may_divert(kind, converted)):
        refuse(kind, <object>bound.args[index], converted, signature.names[index], op)
    own(bound, index, converted)
    return 0


cdef inline PyObject* single_tuple(PyObject* value) noexcept:
    """`(value,)`, borrowed, if the value is a small int; else NULL."""
    cdef int overflow = 1
    cdef long long number = 0
    if type(<object>value) is int:
        number = PyLong_AsLongLongAndOverflow(<object>value, &overflow)
    if overflow or not -<int>SINGLE_LIMIT <= number < <int>SINGLE_LIMIT:
        return NULL
    return items_of(<PyObject*>SINGLES)[number + SINGLE_LIMIT]


cdef dict readings = {}  # hundreds of ops are declared at import, with a few dozen annotations


cdef tuple read_annotation(annotation):
    """Its text, its kind, and whether it takes None and may be spread."""
    if type(annotation) is str and annotation in readings:
        return readings[annotation]
    text = annotation_text(annotation)
    base = text.removesuffix(" | None")
    readings[text] = text, KINDS.get(base, ANY), base != text, base.startswith("Var")
    return readings[text]


cdef str annotation_text(annotation):
    if isinstance(annotation, str):
        return annotation.removeprefix("c10.")
    if annotation is None or isinstance(annotation, type):
        return getattr(annotation, "__name__", "object")
    text = str(annotation).replace("c10.", "")
    return {
        "Tensor | bool | int | float": "Operand", "bool | int | float": "Number",
    }.get(text, text)


cdef inline tuple spread(PyObject** args, Py_ssize_t count):
    cdef PyObject* single = single_tuple(args[0]) if count == 1 else NULL
    if single != NULL:
        return <tuple>single
    cdef tuple items = PyTuple_New(count)
    for i in range(count):
        Py_INCREF(<object>args[i])
        PyTuple_SET_ITEM(items, i, <object>args[i])
    return items


cdef inline int position_of(Signature signature, name) except -2:
    return signature.names.index(name) if name in signature.names else -1


cdef inline int bind_keyword(
    Signature signature, Bound* bound, name, PyObject* value, str op, int extra
) except -1:
    cdef int i
    for i in range(signature.count):  # names in source code are interned
        if items_of(<PyObject*>signature.names)[i] == <PyObject*>name and bound.args[i] == NULL:
            bound.args[i] = value
            return 0
    return bind_other_keyword(signature, bound, name, value, op, extra)


cdef int bind_other_keyword(
    Signature signature, Bound* bound, name, PyObject* value, str op, int extra
) except -1:
    if extra & TAKES_OUT and name == "out":
        bound.out = NULL if value == <PyObject*>None else value
        return 0
    cdef int index = position_of(signature, name)
    if index < 0:
        index = position_of(signature, SYNONYMS.get(name))
    if index >= 0:
        if bound.args[index] != NULL:
            raise TypeError(f"{op}: expected one value for '{name}', got two")
        bound.args[index] = value
    elif name == "_stacklevel":  # PyTorch's softmaxes take it, for a warning that c10 does not give
        pass
    elif not (extra & TAKES_FACTORY_KEYWORDS and name in ("requires_grad", "pin_memory", "layout")):
        raise TypeError(f"{op}: expected keywords among {signature.names}, got '{name}'")
    elif name == "requires_grad":
        bound.requires_grad = <object>value
    elif name == "layout" and getattr(<object>value, "name", "strided") != "strided":
        raise RuntimeError(f"{op}: expected the strided layout, got {<object>value}")
    return 0
