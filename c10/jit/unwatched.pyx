"""Running code with Python's trace and profile functions switched off in this thread."""

cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        int tracing  # not 0 while hooks are off, as they are inside one

    PyThreadState* PyThreadState_Get()
    void PyThreadState_EnterTracing(PyThreadState*)
    void PyThreadState_LeaveTracing(PyThreadState*)


def are_hooks_on() -> bool:
    """False inside a hook, and so at a debugger's prompt."""
    return PyThreadState_Get().tracing == 0


def unwatched(function, *args):
    PyThreadState_EnterTracing(PyThreadState_Get())
    try:
        return function(*args)
    finally:
        PyThreadState_LeaveTracing(PyThreadState_Get())
