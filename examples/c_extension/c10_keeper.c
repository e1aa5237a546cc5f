/* A tour of the C API: keep a tensor alive by hand, lend memory, call an op, give one a kernel. */

#include <c10/c10.h>

#include <stdlib.h>

static const c10_api* c10;
static c10_tensor* kept;
static long blocks_alive;

static PyObject* drop(PyObject* module, PyObject* unused) {
    c10_tensor* tensor = kept;
    kept = NULL;
    if (tensor != NULL) {
        Py_BEGIN_ALLOW_THREADS  /* as a worker thread would, when it is done with the tensor */
        c10->release(tensor);
        Py_END_ALLOW_THREADS
    }
    Py_RETURN_NONE;
}

static PyObject* keep(PyObject* module, PyObject* object) {
    c10_tensor* tensor = c10->from_python(object);
    if (tensor == NULL || c10->retain(tensor) < 0) return NULL;
    c10_tensor* previous = kept;
    kept = tensor;
    if (previous != NULL && c10->release(previous) < 0) return NULL;
    Py_RETURN_NONE;
}

static PyObject* fetch(PyObject* module, PyObject* unused) {
    return kept == NULL ? Py_NewRef(Py_None) : c10->to_python(kept);
}

static PyObject* dim(PyObject* module, PyObject* object) {
    c10_tensor* tensor = c10->from_python(object);
    return tensor == NULL ? NULL : PyLong_FromLong(c10->dim(tensor));
}

/* A pinned 1-d float64 tensor. */
typedef struct {
    c10_pin pin;
    int64_t size, stride;
} Vector;

static int open_vector(PyObject* object, int writable, Vector* vector) {
    c10_tensor* tensor = c10->from_python(object);
    if (tensor == NULL || c10->retain(tensor) < 0) return -1;
    int status = c10->pin(tensor, writable, &vector->pin);
    if (status == 0 && (c10->dim(tensor) != 1 || c10->dtype(tensor) != C10_FLOAT64)) {
        c10->unpin(&vector->pin);
        PyErr_SetString(PyExc_TypeError, "expected a 1-d tensor of float64");
        status = -1;
    } else if (status == 0) {
        vector->size = c10->sizes(tensor)[0];
        vector->stride = c10->strides(tensor)[0];
    }
    c10->release(tensor);
    return status;
}

/* kernel(out, input): the running maximum. */
static PyObject* peak_kernel(void* context, PyObject* const* args, Py_ssize_t count) {
    Vector out, input;
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected an op of one tensor");
    if (open_vector(args[1], 0, &input) < 0) return NULL;
    if (open_vector(args[0], 1, &out) < 0) {
        c10->unpin(&input.pin);
        return NULL;
    }
    Py_BEGIN_ALLOW_THREADS
    double peak = -HUGE_VAL;
    for (int64_t i = 0; i < input.size && i < out.size; i++) {
        peak = fmax(peak, ((const double*)input.pin.data)[i * input.stride]);
        ((double*)out.pin.data)[i * out.stride] = peak;
    }
    c10->unpin(&input.pin);
    c10->unpin(&out.pin);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject* register_peak(PyObject* module, PyObject* name) {
    const char* op = PyUnicode_AsUTF8(name);
    if (op == NULL || c10->register_kernel(op, "cpu", peak_kernel, NULL) < 0) return NULL;
    Py_RETURN_NONE;
}

static void free_block(void* data, void* context) {
    free(data);
    *(long*)context -= 1;
}

static PyObject* squares(PyObject* module, PyObject* argument) {
    int64_t size = PyLong_AsLongLong(argument);
    if (size == -1 && PyErr_Occurred()) return NULL;
    double* data = calloc(size > 0 ? size : 1, sizeof(double));
    if (data == NULL) return PyErr_NoMemory();
    for (int64_t i = 0; i < size; i++) data[i] = (double)i * i;
    PyObject* tensor = c10->wrap(data, C10_FLOAT64, 1, &size, NULL, 0, free_block, &blocks_alive);
    if (tensor == NULL) {
        free(data);
        return NULL;
    }
    blocks_alive += 1;
    return tensor;
}

static PyObject* count_blocks(PyObject* module, PyObject* unused) {
    return PyLong_FromLong(blocks_alive);
}

static PyObject* call(PyObject* module, PyObject* args, PyObject* keywords) {
    PyObject* name = PyTuple_GetItem(args, 0);
    const char* op = name == NULL ? NULL : PyUnicode_AsUTF8(name);
    if (op == NULL) return NULL;
    return c10->call(op, PySequence_Fast_ITEMS(args) + 1, PyTuple_GET_SIZE(args) - 1, keywords);
}

static PyMethodDef methods[] = {
    {"keep", keep, METH_O, "Keep a tensor alive, in place of the last one."},
    {"fetch", fetch, METH_NOARGS, "The tensor that is kept, or None."},
    {"drop", drop, METH_NOARGS, "Let the kept tensor go."},
    {"dim", dim, METH_O, "A tensor's number of dimensions."},
    {"squares", squares, METH_O, "The first n squares, in memory from calloc."},
    {"count_blocks", count_blocks, METH_NOARGS, "How many blocks from squares() are alive."},
    {"call", (PyCFunction)(void (*)(void))call, METH_VARARGS | METH_KEYWORDS, "Call a named op."},
    {"register_peak", register_peak, METH_O, "Make the op of this name a running maximum."},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "c10_keeper", NULL, -1, methods};

PyMODINIT_FUNC PyInit_c10_keeper(void) {
    c10 = c10_import();
    return c10 == NULL ? NULL : PyModule_Create(&definition);
}
