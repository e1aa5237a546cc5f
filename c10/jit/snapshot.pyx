"""Some Python state as it once was, in a form that is quick to check."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next, PyDict_Size
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from c10._tensor cimport Tensor
from c10.guts.cpython cimport items_of, length_of
from c10.jit.spec cimport ArgumentSpec, new_spec

from collections import namedtuple
from types import CellType, FunctionType, MemberDescriptorType

cdef extern from "Python.h":
    """
    #if PY_VERSION_HEX < 0x030c0000  /* From 3.12 on, a built-in class has no `tp_dict`. */
    #define PyType_GetDict(cls) Py_NewRef((cls)->tp_dict)
    #define c10_dict_version(dict) (((PyDictObject*)(dict))->ma_version_tag)
    #else
    #define c10_dict_version(dict) 0
    #endif
    """
    ctypedef struct VersionedType "PyTypeObject":
        unsigned int tp_version_tag  # 0, or a number that is dropped when the class is modified
        PyObject* tp_mro

    PyObject* PyCell_GET(object cell)
    PyObject* PyFunction_GET_CODE(object function)
    PyObject* PyFunction_GET_DEFAULTS(object function)
    PyObject* PyFunction_GET_KW_DEFAULTS(object function)
    object PyObject_GenericGetDict(object, void*)
    dict PyType_GetDict(PyTypeObject* cls)
    # A number that every change to the dict replaces (PEP 509); 0 where Python has dropped it.
    uint64_t dict_version "c10_dict_version" (PyObject* dict)

ABSENT = object()
cdef object absent = ABSENT

# One place that holds a value: an entry of a dict, an item of a list, or a cell, whose key is None.
# For a change that is not of one such place, the holder is None and the key describes it.
StateSlot = namedtuple("StateSlot", "holder key then now")


@cython.final
cdef class Variable:
    """Stands in a snapshot for any number of the class `kind`, which becomes `numbers[index]`."""

    cdef readonly Py_ssize_t index
    cdef readonly type kind

    def __cinit__(self, Py_ssize_t index, type kind not None):
        self.index, self.kind = index, kind


cdef inline bint is_same(PyObject* now, PyObject* then, list numbers) except -1:
    return now == then or (now != NULL and is_equal(<object>now, <object>then, numbers)) or (
        now == NULL and then == <PyObject*>absent
    )


cdef bint is_equal(now, then, list numbers) except -1:
    """Whether different objects are plain values that nothing can tell apart."""
    cdef double a, b
    if type(then) is Variable:
        if numbers is not None:
            numbers[(<Variable>then).index] = now
        return type(now) is (<Variable>then).kind
    if type(now) is not type(then):
        return False
    if type(now) is float:
        a, b = PyFloat_AS_DOUBLE(now), PyFloat_AS_DOUBLE(then)
        return memcmp(&a, &b, sizeof(double)) == 0
    if type(now) is tuple:
        return same_items(<PyObject*>now, <PyObject*>then, numbers)
    return (type(now) is int or type(now) is str or type(now) is bytes) and now == then


def are_alike(now, then) -> bool:
    """Whether two objects are the same, or plain values that nothing can tell apart."""
    return is_same(<PyObject*>now, <PyObject*>then, None)


cdef bint same_items(PyObject* now, PyObject* then, list numbers) except -1:
    cdef Py_ssize_t i
    if length_of(now) != length_of(then):
        return False
    for i in range(length_of(then)):
        if not is_same(items_of(now)[i], items_of(then)[i], numbers):
            return False
    return True


cdef bint are_same_items(list now, list then, list numbers) except -1:
    return now is not None and same_items(<PyObject*>now, <PyObject*>then, numbers)


cdef inline bint same_entries(object now, PyObject* then, list numbers) except -1:
    cdef Py_ssize_t position = 0
    cdef PyObject** item = items_of(then)
    cdef PyObject* key
    cdef PyObject* value
    if 2 * PyDict_Size(now) != length_of(then):
        return False
    while PyDict_Next(now, &position, &key, &value):
        if not (is_same(key, item[0], None) and is_same(value, item[1], numbers)):
            return False
        item += 2
    return True


cdef inline bint is_unchanged(PyObject* mapping, uint64_t version) noexcept:
    return version and dict_version(mapping) == version


cdef bint has_variable(PyObject* items) noexcept:
    cdef Py_ssize_t i
    for i in range(length_of(items)):
        item = <object>items_of(items)[i]
        if type(item) is Variable or type(item) is tuple and has_variable(<PyObject*>item):
            return True
    return False


cdef inline object or_absent(PyObject* value):
    return absent if value == NULL else <object>value


cdef tuple flat_items(mapping):
    return tuple([item for pair in dict.items(mapping) for item in pair])


cdef ArgumentSpec spec_of_tensor(Tensor tensor):
    cdef ArgumentSpec spec = new_spec()
    spec.sees_grad = True
    spec.add_tensor(tensor)
    return spec


def namespace_of(owner):
    """The dict that holds the attributes of an object or a class, or None. No Python code runs."""
    if issubclass(type(owner), type):
        return PyType_GetDict(<PyTypeObject*>owner)
    if issubclass(type(owner), Tensor):  # asking for its dict would make one
        return None if (<Tensor>owner).attributes == NULL else <object>(<Tensor>owner).attributes
    try:
        return PyObject_GenericGetDict(owner, NULL)
    except AttributeError:
        return None


cdef class Outline:
    """What an object is apart from the values of its attributes: its class, and their names."""

    cdef object owner
    cdef type kind
    cdef object namespace
    # A dict keeps its keys in the order of their insertion. So if it has as many as it had, and the
    # same last one, it has gained none.
    cdef Py_ssize_t size, last_position
    cdef object last_key
    cdef uint64_t checked  # the namespace's version when it last had these names

    def __cinit__(self, owner, namespace):
        cdef Py_ssize_t position = 0, before = 0
        cdef PyObject* key
        self.owner, self.kind, self.namespace = owner, type(owner), namespace
        if namespace is not None:
            self.size = dict.__len__(namespace)
            while PyDict_Next(namespace, &position, &key, NULL):
                self.last_key, self.last_position, before = <object>key, before, position

    cdef bint has_same_names(self) except -1:
        cdef Py_ssize_t position = self.last_position
        cdef PyObject* key
        if type(self.owner) is not self.kind:
            return False
        if self.namespace is None or is_unchanged(<PyObject*>self.namespace, self.checked):
            return True
        if PyDict_Size(self.namespace) != self.size or self.size and not (
            PyDict_Next(self.namespace, &position, &key, NULL)
            and key == <PyObject*>self.last_key
            and not PyDict_Next(self.namespace, &position, &key, NULL)
        ):
            return False
        self.checked = dict_version(<PyObject*>self.namespace)
        return True

    cdef bint holds(self) except -1:
        return self.has_same_names() and (
            self.namespace is None or PyObject_GenericGetDict(self.owner, NULL) is self.namespace
        )

    cdef list changes(self):
        gains = self.namespace is not None and PyDict_Size(self.namespace) > self.size
        name = f"the attributes of a {self.kind.__name__}"
        return [StateSlot(None, name, absent if gains else self.owner, self.owner)]

    cdef Outline retaken(self):
        return type(self)(self.owner, self.namespace)


@cython.final
cdef class FunctionOutline(Outline):
    """A function's code and defaults."""

    cdef tuple parts

    def __cinit__(self, owner, namespace):
        if type(owner) is not FunctionType:
            raise TypeError(f"Snapshot: expected a function, got {type(owner).__name__}")
        self.parts = (
            <object>PyFunction_GET_CODE(owner),
            or_absent(PyFunction_GET_DEFAULTS(owner)),
            or_absent(PyFunction_GET_KW_DEFAULTS(owner)),
        )

    cdef bint holds(self) except -1:
        cdef PyObject** then = items_of(<PyObject*>self.parts)
        return (
            PyFunction_GET_CODE(self.owner) == then[0]
            and is_same(PyFunction_GET_DEFAULTS(self.owner), then[1], None)
            and is_same(PyFunction_GET_KW_DEFAULTS(self.owner), then[2], None)
        )

    cdef list changes(self):
        return [StateSlot(None, f"the code or defaults of {self.owner.__name__}", self.parts, None)]


@cython.final
cdef class FieldOutline(Outline):
    """An attribute that a C class keeps outside any dict, such as a function's name."""

    cdef str name
    cdef object value

    cdef bint holds(self) except -1:
        now = getattr(self.owner, self.name)
        return is_same(<PyObject*>now, <PyObject*>self.value, None)

    cdef list changes(self):
        name = f"the {self.name} of a {self.kind.__name__}"
        return [StateSlot(None, name, self.value, self.owner)]

    cdef Outline retaken(self):
        return field_outline(self.owner, self.name)


cdef FieldOutline field_outline(owner, str name):
    cdef FieldOutline outline = FieldOutline(owner, None)
    outline.name, outline.value = name, getattr(owner, name)
    return outline


@cython.final
cdef class SlotOutline(Outline):
    """An attribute that `__slots__` made room for."""

    cdef object member, value

    cdef object read(self):
        try:
            return (<PyObject*>self.member).ob_type.tp_descr_get(self.member, self.owner, None)
        except (AttributeError, TypeError):  # It is unset, or the object has another class now.
            return absent

    cdef bint holds(self) except -1:
        now = self.read()
        return is_same(<PyObject*>now, <PyObject*>self.value, None)

    cdef list changes(self):
        return [StateSlot(None, f"a {self.kind.__name__}", (self.value,), self.owner)]

    cdef Outline retaken(self):
        return slot_outline(self.owner, self.member)


cdef SlotOutline slot_outline(owner, member):
    if type(member) is not MemberDescriptorType:
        raise TypeError(f"Snapshot: expected a slot's descriptor, got {type(member).__name__}")
    cdef SlotOutline outline = SlotOutline(owner, None)
    outline.member = member
    outline.value = outline.read()
    return outline


@cython.final
cdef class ClassOutline(Outline):
    """A class with its `members`, which need checking only after the class has been modified."""

    cdef Snapshot members
    cdef object bases
    cdef unsigned int version

    def __cinit__(self, owner, namespace):
        if not issubclass(type(owner), type):
            raise TypeError(f"Snapshot: expected a class, got {type(owner).__name__}")
        self.members, self.bases = Snapshot(), or_absent((<VersionedType*>owner).tp_mro)

    cdef bint has_same_outline(self) except -1:
        return self.has_same_names() and (
            (<VersionedType*>self.owner).tp_mro == <PyObject*>self.bases
        )

    cdef bint holds(self) except -1:
        if self.version and (<VersionedType*>self.owner).tp_version_tag == self.version:
            return True
        if not (self.has_same_outline() and self.members.holds()):
            return False
        type.__getattribute__(self.owner, "__init__")  # a lookup gives the class a new version
        self.version = (<VersionedType*>self.owner).tp_version_tag
        return True

    cdef list changes(self):
        name = f"the class {self.owner.__name__}"
        changes = [StateSlot(None, name, then, now) for _, _, then, now in self.members.changes()]
        return changes or [StateSlot(None, name, absent, self.owner)]

    cdef Outline retaken(self):
        cdef ClassOutline outline = ClassOutline(self.owner, self.namespace)
        outline.members = self.members.retaken()
        return outline


@cython.final
cdef class Snapshot:
    """Each `add_` method notes how something stands now. Most return what it holds."""

    def __cinit__(self):
        self.entries, self.dicts, self.lists, self.cells = [], [], [], []
        self.readings, self.tensors, self.outlines = [], [], []
        self.versions = bytearray()

    def add_entry(self, namespace, str key not None, value) -> None:
        """`value` is what the entry held, or ABSENT."""
        if not isinstance(namespace, dict):
            raise TypeError(f"Snapshot: expected a dict, got {type(namespace).__name__}")
        self.entries += (namespace, key, value)

    def add_dict(self, mapping) -> tuple:
        items = flat_items(mapping)
        self.versions += bytes(sizeof(uint64_t))
        self.dicts += (mapping, items)
        return items

    def add_list(self, items) -> tuple:
        then = tuple(list.copy(items))
        self.lists += (items, then)
        return then

    def add_cell(self, cell):
        if type(cell) is not CellType:
            raise TypeError(f"Snapshot: expected a cell, got {type(cell).__name__}")
        value = or_absent(PyCell_GET(cell))
        self.cells += (cell, value)
        return value

    def add_reading(self, read, str description not None, bint is_shared=True) -> tuple:
        """`read()` gives objects that must stay the same. If `is_shared`, all threads see them."""
        items = tuple(read())
        self.readings += (read, items, description, is_shared)
        return items

    def add_tensor(self, Tensor tensor not None) -> None:
        """All but its data."""
        self.tensors += (tensor, spec_of_tensor(tensor))

    def add_outline(self, owner, namespace) -> None:
        """An object's class and, if its `namespace` is given, the names of its attributes."""
        self.outlines.append(Outline(owner, namespace))

    def add_field(self, owner, str name not None):
        """An attribute that is always there, though in no dict."""
        cdef FieldOutline outline = field_outline(owner, name)
        self.outlines.append(outline)
        return outline.value

    def add_slot(self, owner, member):
        """What the descriptor of one of its `__slots__` gives, or ABSENT."""
        cdef SlotOutline outline = slot_outline(owner, member)
        self.outlines.append(outline)
        return outline.value

    def add_function(self, function) -> None:
        """Its code and defaults."""
        self.outlines.append(FunctionOutline(function, None))

    def add_class(self, cls) -> Snapshot:
        """Its bases and the names of its members. Returns the snapshot for their values."""
        cdef ClassOutline outline = ClassOutline(cls, namespace_of(cls))
        self.outlines.append(outline)
        return outline.members

    def drop_tensors(self, set ids not None) -> None:
        """Stop checking the tensors with these ids, which something else checks."""
        pairs = zip(self.tensors[::2], self.tensors[1::2])
        self.tensors = [item for pair in pairs if id(pair[0]) not in ids for item in pair]

    cpdef bint holds(self, list numbers=None, bint only_shared=False) except -1:
        cdef PyObject** at = items_of(<PyObject*>self.entries)
        cdef PyObject* now
        cdef Py_ssize_t i
        for i in range(0, len(self.entries), 3):
            now = PyDict_GetItemWithError(<object>at[i], <object>at[i + 1])
            if not is_same(now, at[i + 2], numbers):
                return False
        at = items_of(<PyObject*>self.cells)
        for i in range(0, len(self.cells), 2):
            if not is_same(PyCell_GET(<object>at[i]), at[i + 1], numbers):
                return False
        at = items_of(<PyObject*>self.dicts)
        cdef uint64_t* versions = <uint64_t*><char*>self.versions
        for i in range(0, len(self.dicts), 2):
            if is_unchanged(at[i], versions[i >> 1]):
                continue
            version = dict_version(at[i])
            if not same_entries(<object>at[i], at[i + 1], numbers):
                return False
            if version and not has_variable(at[i + 1]):  # A Variable's value is wanted each time.
                versions[i >> 1] = version
        at = items_of(<PyObject*>self.lists)
        for i in range(0, len(self.lists), 2):
            if not same_items(at[i], at[i + 1], numbers):
                return False
        for outline in self.outlines:
            if not (<Outline>outline).holds():
                return False
        for i in range(0, len(self.tensors), 2):
            if not spec_of_tensor(self.tensors[i]).equals(self.tensors[i + 1]):
                return False
        for i in range(0, len(self.readings), 4):
            if only_shared and not self.readings[i + 3]:
                continue
            items = tuple(self.readings[i]())
            if not same_items(<PyObject*>items, <PyObject*>self.readings[i + 1], None):
                return False
        return True

    # The rest is for calls that are not replayed.

    def slots(self) -> list:
        """Every place that holds one value, as a tuple of the fields of a StateSlot."""
        found = [
            (holder, key, then, dict.get(holder, key, absent))
            for holder, key, then in zip(self.entries[::3], self.entries[1::3], self.entries[2::3])
        ]
        for cell, then in zip(self.cells[::2], self.cells[1::2]):
            found.append((cell, None, then, or_absent(PyCell_GET(cell))))
        for holder, items in zip(self.dicts[::2], self.dicts[1::2]):
            for key, then in zip(items[::2], items[1::2]):
                found.append((holder, key, then, dict.get(holder, key, absent)))
        for holder, items in zip(self.lists[::2], self.lists[1::2]):
            found += [(holder, i, *pair) for i, pair in enumerate(zip(items, list.copy(holder)))]
        return found

    def changes(self) -> list:
        """A StateSlot for each thing that is not as it was."""
        found = [
            StateSlot(*slot) for slot in self.slots()
            if not is_same(<PyObject*>slot[3], <PyObject*>slot[2], None)
        ]
        for holder, items in zip(self.dicts[::2], self.dicts[1::2]):
            then, now = items[::2], tuple(dict.keys(holder))
            if not is_equal(now, then, None):
                gains = is_equal(now[:len(then)], then, None)
                found.append(StateSlot(None, "the keys of a dict", absent if gains else then, now))
        for holder, items in zip(self.lists[::2], self.lists[1::2]):
            if list.__len__(holder) != len(items):
                found.append(StateSlot(None, "the length of a list", items, holder))
        for outline in self.outlines:
            if not (<Outline>outline).holds():
                found += (<Outline>outline).changes()
        for tensor, spec in zip(self.tensors[::2], self.tensors[1::2]):
            if spec_of_tensor(tensor) != spec:
                found.append(StateSlot(None, "the shape or flags of a tensor", spec, tensor))
        for read, then, name in zip(self.readings[::4], self.readings[1::4], self.readings[2::4]):
            if not is_equal(tuple(read()), then, None):
                found.append(StateSlot(None, name, then, read))
        return found

    def retaken(self) -> Snapshot:
        """The same things, as they stand now."""
        cdef Snapshot other = Snapshot()
        for holder, key in zip(self.entries[::3], self.entries[1::3]):
            other.entries += (holder, key, dict.get(holder, key, absent))
        for cell in self.cells[::2]:
            other.add_cell(cell)
        for holder in self.dicts[::2]:
            other.add_dict(holder)
        for holder in self.lists[::2]:
            other.add_list(holder)
        for i in range(0, len(self.readings), 4):
            other.add_reading(self.readings[i], self.readings[i + 2], self.readings[i + 3])
        for tensor in self.tensors[::2]:
            other.add_tensor(tensor)
        other.outlines = [(<Outline>outline).retaken() for outline in self.outlines]
        return other

    def replace_values(self, change) -> None:
        """Expect `change(value)` in each slot, in place of the value that it had."""
        self.entries[2::3] = [change(value) for value in self.entries[2::3]]
        self.cells[1::2] = [change(value) for value in self.cells[1::2]]
        self.dicts[1::2] = [tuple(map(change, items)) for items in self.dicts[1::2]]
        self.versions = bytearray(len(self.versions))
        self.lists[1::2] = [tuple(map(change, items)) for items in self.lists[1::2]]
