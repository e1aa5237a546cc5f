/* c10's C API. Compile with c10.get_include() on the include path; there is nothing to link.
 *
 *     static const c10_api* c10;
 *     ...
 *     if ((c10 = c10_import()) == NULL) return NULL;    in the module's init function
 *
 * Functions need the GIL unless they say otherwise. One that fails sets a Python exception and
 * returns NULL or -1.
 */
#ifndef C10_H
#define C10_H

#include <Python.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A new minor version only adds to the end of the table. A new major one may change anything. */
#define C10_API_MAJOR 1
#define C10_API_MINOR 0
#define C10_API_CAPSULE "c10.interop.capi.table"

/* The body of a tensor, which any number of Python handles may share. */
typedef struct c10_tensor c10_tensor;

typedef enum c10_dtype {
    C10_BOOL,
    C10_UINT8,
    C10_INT8,
    C10_INT16,
    C10_INT32,
    C10_INT64,
    C10_FLOAT16,
    C10_BFLOAT16,
    C10_FLOAT32,
    C10_FLOAT64,
    C10_COMPLEX64, /* a real part and then an imaginary one */
    C10_COMPLEX128,
    C10_UINT16,
    C10_UINT32,
    C10_UINT64,
    C10_FLOAT8_E4M3FN,
    C10_FLOAT8_E5M2
} c10_dtype;

/* While pinned, `data` (the first element) stays valid whatever happens to the tensor. */
typedef struct c10_pin {
    void* data;
    void* owner;
} c10_pin;

/* Called once, with the GIL, when the last tensor on wrapped memory goes. */
typedef void (*c10_deleter)(void* data, void* context);

/* Gets what a Python kernel would, keywords last, and returns a new reference: None if it wrote
 * its result to the first argument. */
typedef PyObject* (*c10_kernel)(void* context, PyObject* const* args, Py_ssize_t count);

typedef struct c10_api {
    int major;
    int minor;

    /* The tensor in a c10.Tensor, borrowed: valid until Python code next runs, unless retained. */
    c10_tensor* (*from_python)(PyObject* object);
    /* A new reference to a new c10.Tensor on it. */
    PyObject* (*to_python)(c10_tensor* tensor);

    int (*retain)(c10_tensor* tensor);
    /* Any thread may call it, with or without the GIL. It fails if no retain is outstanding;
     * without the GIL, the error goes to sys.unraisablehook. */
    int (*release)(c10_tensor* tensor);

    /* Strides count elements and may be zero or negative. Both arrays are valid until Python code
     * next runs, so copy them before dropping the GIL. */
    int (*dim)(c10_tensor* tensor);
    const int64_t* (*sizes)(c10_tensor* tensor);
    const int64_t* (*strides)(c10_tensor* tensor);
    c10_dtype (*dtype)(c10_tensor* tensor);

    /* Get at a CPU tensor's memory. A writable pin counts as a write in place, and fails where one
     * would. Read the sizes and strides after it. */
    int (*pin)(c10_tensor* tensor, int writable, c10_pin* pin);
    /* Any thread may call it, with or without the GIL. A second call does nothing. */
    void (*unpin)(c10_pin* pin);

    /* A new c10.Tensor on memory of the caller's. NULL strides are dense ones. The deleter may be
     * NULL, and is not called if this fails. */
    PyObject* (*wrap)(void* data, c10_dtype dtype, int dim, const int64_t* sizes,
                      const int64_t* strides, int readonly, c10_deleter deleter, void* context);

    /* Call an op as Python would, gradients included. `keywords` is a dict or NULL. */
    PyObject* (*call)(const char* op, PyObject* const* args, Py_ssize_t count, PyObject* keywords);
    /* Give an op a kernel on a device. `context` must stay valid from then on. */
    int (*register_kernel)(const char* op, const char* device, c10_kernel kernel, void* context);
} c10_api;

/* The table, or NULL with an ImportError if the installed c10 can't serve this header. */
static inline const c10_api* c10_import(void) {
    PyObject* module = PyImport_ImportModule("c10.interop.capi");
    PyObject* capsule = module ? PyObject_GetAttrString(module, "table") : NULL;
    const c10_api* api =
        capsule ? (const c10_api*)PyCapsule_GetPointer(capsule, C10_API_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    if (api != NULL && (api->major != C10_API_MAJOR || api->minor < C10_API_MINOR)) {
        PyErr_Format(PyExc_ImportError,
                     "c10: expected version %d.%d of the C API, which this extension was built "
                     "for, got %d.%d; rebuild the extension",
                     C10_API_MAJOR, C10_API_MINOR, api->major, api->minor);
        return NULL;
    }
    return api;
}

#ifdef __cplusplus
}
#endif

#endif
