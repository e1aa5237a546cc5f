# What the dispatcher keeps for each thread. All zero is the state that a thread starts in.

from cpython.object cimport PyObject


cdef struct ThreadState:
    bint no_grad
    bint inference
    bint below_autograd  # autograd has seen the op that is running, and ignores those inside it
    PyObject* modes  # NULL, or the pair (innermost mode, the pair for the rest or None)
    PyObject* autocast  # NULL, or the settings of Note [Autocast]

cdef ThreadState* thread_state() noexcept nogil

# How many modes and inference scopes are open in all threads together. While a count is zero, the
# hot path skips the lookup of thread-local state. A thread under autocast counts as one mode.
cdef Py_ssize_t open_modes
cdef Py_ssize_t open_inference_scopes


cdef class Mode:
    # Whether an op may skip this mode, which must then be the thread's only one.
    cdef bint ignores(self, op, PyObject** args) noexcept

# Give the op to the thread's innermost mode, which is switched off meanwhile.
cdef object call_mode(op, tuple args)
