# The parts of CPython's C API that Cython's own declarations lack, on borrowed pointers.

from cpython.object cimport PyObject, PyTypeObject

cdef extern from "Python.h":
    """
    #define c10_new_object(cls) PyObject_New(PyObject, cls)
    #define c10_new_untracked(cls) PyObject_GC_New(PyObject, cls)
    #define c10_revive(object, cls) (Py_SET_TYPE(object, cls), Py_SET_REFCNT(object, 1))
    #define c10_set_dealloc(cls, function) ((cls)->tp_dealloc = (function))
    #define c10_dict_offset(cls) ((cls)->tp_dictoffset)
    #define c10_set_dict_offset(cls, offset) ((cls)->tp_dictoffset = (offset))
    #define c10_type_dict(cls) Py_NewRef((cls)->tp_dict)
    #define c10_is_sequence(object) \\
        PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS)

    /* PyObject_Vectorcall, without the call into libpython and its checks. */
    static inline PyObject* c10_vectorcall(PyObject* f, PyObject** args, size_t n, PyObject* names)
    {
        vectorcallfunc call = !PyType_HasFeature(Py_TYPE(f), Py_TPFLAGS_HAVE_VECTORCALL) ? NULL
            : *(vectorcallfunc*)((char*)f + Py_TYPE(f)->tp_vectorcall_offset);
        return call ? call(f, args, n, names) : PyObject_Vectorcall(f, args, n, names);
    }

    /* A sanitizer must see every object freed. */
    #ifdef __SANITIZE_ADDRESS__
    #define C10_RECYCLES 0
    #else
    #define C10_RECYCLES 1
    #endif
    """
    const bint RECYCLES "C10_RECYCLES"

    PyObject* new_object "c10_new_object"(PyTypeObject* cls) except NULL
    PyObject* new_untracked "c10_new_untracked"(PyTypeObject* cls) except NULL
    # Reinitialise the header of an object of a static type that was kept on a free list.
    void revive "c10_revive"(PyObject* object, PyTypeObject* cls)
    # Take over a reference.
    object steal "(PyObject*)"(PyObject* reference)
    Py_ssize_t references "Py_REFCNT"(PyObject* object)
    void set_references "Py_SET_REFCNT"(PyObject* object, Py_ssize_t count)
    PyTypeObject* type_of "Py_TYPE"(PyObject* object)

    void set_dealloc "c10_set_dealloc"(PyTypeObject* cls, void (*function)(PyObject*) noexcept)
    Py_ssize_t dict_offset "c10_dict_offset"(PyTypeObject* cls)
    void set_dict_offset "c10_set_dict_offset"(PyTypeObject* cls, Py_ssize_t offset)
    dict type_dict "c10_type_dict"(PyTypeObject* cls)
    bint is_subtype "PyType_IsSubtype"(PyTypeObject* cls, PyTypeObject* base)

    # Tuples and lists.
    bint is_sequence "c10_is_sequence"(PyObject* object)
    Py_ssize_t length_of "PySequence_Fast_GET_SIZE"(PyObject* sequence)
    PyObject** items_of "PySequence_Fast_ITEMS"(PyObject* sequence)

    object vectorcall "c10_vectorcall"(object function, PyObject** args, size_t n, PyObject* names)

    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_Track(void*)
    void PyObject_GC_UnTrack(void*)
