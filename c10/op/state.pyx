"""The dispatcher's state for each thread, and the modes that are part of it."""

from cpython.ref cimport Py_DECREF, Py_INCREF

from c10.guts import overriding

cdef extern from *:
    """
    static _Thread_local struct { void* words[4]; } c10_thread_state;
    """
    char storage "c10_thread_state"


# Threads borrow their autocast settings, of which there are only a few.
cdef dict kept_settings = {}


cdef ThreadState* thread_state() noexcept nogil:
    return <ThreadState*>&storage


cdef object swap_modes(modes):
    cdef ThreadState* state = thread_state()
    previous = None
    if state.modes != NULL:
        previous = <object>state.modes
        Py_DECREF(previous)
    state.modes = NULL
    if modes is not None:
        Py_INCREF(modes)
        state.modes = <PyObject*>modes
    return previous


cdef object call_mode(op, tuple args):
    modes = <tuple>thread_state().modes
    swap_modes(modes[1])
    try:
        return modes[0].dispatch(op, args)
    finally:
        swap_modes(modes)


cdef class Mode:
    """Inside `with mode:`, this thread's ops go to `dispatch`, after autograd has seen them."""

    def dispatch(self, op, args: tuple):
        """Return the result of `op` on `args`, which hold one value for each parameter."""
        return op.apply(args)

    def notice(self, event: str, *details) -> None:
        """Called for an event that is not an op, such as a backward pass. See `announce`."""

    cdef bint ignores(self, op, PyObject** args) noexcept:
        return False

    def __enter__(self):
        global open_modes
        swap_modes((self, swap_modes(None)))
        open_modes += 1
        return self

    def __exit__(self, *exception):
        global open_modes
        modes = thread_state().modes
        if modes == NULL or (<tuple>modes)[0] is not self:
            raise RuntimeError("Mode: expected to leave this thread's innermost mode, got another")
        swap_modes((<tuple>modes)[1])
        open_modes -= 1


def active_modes() -> list:
    """This thread's modes, from the innermost."""
    found = []
    modes = <object>thread_state().modes if thread_state().modes != NULL else None
    while modes is not None:
        mode, modes = modes
        found.append(mode)
    return found


def announce(event: str, *details) -> None:
    """Tell this thread's modes of a change that no op shows, so that a tracer can't miss it."""
    if open_modes:
        for mode in active_modes():
            mode.notice(event, *details)


overriding.listener = announce


def autocast_settings():
    """This thread's settings, or None. See Note [Autocast]."""
    return None if thread_state().autocast == NULL else <object>thread_state().autocast


def swap_autocast_settings(settings):
    """Set this thread's settings, and return what they were."""
    global open_modes
    kept_settings[id(settings)] = settings
    previous = autocast_settings()
    thread_state().autocast = NULL if settings is None else <PyObject*>settings
    open_modes += (settings is not None) - (previous is not None)
    return previous


def set_inference(bint enabled) -> bool:
    """Turn this thread's inference mode on or off, and return what it was."""
    global open_inference_scopes
    cdef bint previous = thread_state().inference
    thread_state().inference = enabled
    open_inference_scopes += enabled - previous
    return previous
