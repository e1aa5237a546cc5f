"""Whether this thread records gradients."""

from cpython.contextvars cimport PyContextVar_New
from cpython.object cimport PyObject

from c10.op.state cimport thread_state

from c10.op.state import set_inference

cdef enum:
    CO_GENERATOR = 0x20

cdef object inference_suspended = PyContextVar_New("inference_suspended", <PyObject*><object>False)


def is_grad_enabled() -> bool:
    """Whether ops on tensors that require grad are recorded."""
    return not (thread_state().no_grad or thread_state().inference)


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`."""
    return thread_state().inference


cdef class GradMode:
    """Sets the mode inside a `with` block, or inside a function or generator that it decorates."""

    cdef bint enabled
    cdef int inference  # what to set it to, or -1 to leave it
    cdef list outer

    def __cinit__(self, *args, **kwargs):
        self.inference, self.outer = -1, []

    def __enter__(self):
        self.outer.append(enter(self))

    def __exit__(self, *exception):
        leave(self.outer.pop())

    def __reduce__(self):
        return _rebuilt, (type(self), self.enabled, self.inference)

    def clone(self):
        """The same mode, not yet entered."""
        return _rebuilt(type(self), self.enabled, self.inference)

    def __call__(self, function):
        from functools import wraps

        def call(*args, **kwargs):
            outer = enter(self)
            try:
                return function(*args, **kwargs)
            finally:
                leave(outer)

        def generate(*args, **kwargs):
            # The mode holds while the generator runs, and not while it is suspended.
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                outer = enter(self)
                try:
                    item = resume(value)
                except StopIteration as stop:
                    return stop.value
                finally:
                    leave(outer)
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        code = getattr(function, "__code__", None)
        return wraps(function)(generate if code and code.co_flags & CO_GENERATOR else call)


def _rebuilt(cls, bint enabled, int inference):
    cdef GradMode mode = GradMode.__new__(cls)
    mode.enabled, mode.inference = enabled, inference
    return mode


cdef int enter(GradMode mode) except -1:
    cdef int outer = thread_state().no_grad | thread_state().inference << 1
    thread_state().no_grad = not mode.enabled
    if mode.inference >= 0:
        set_inference(mode.inference)
    return outer


cdef int leave(int outer) except -1:
    thread_state().no_grad = outer & 1
    if thread_state().inference != outer >> 1:
        set_inference(outer >> 1)
    return 0


class no_grad(GradMode):
    """Stop recording."""

    def __new__(cls, function=None):
        mode = GradMode.__new__(cls)
        return mode if function is None else mode(function)


class enable_grad(GradMode):
    """Record again, inside `no_grad`."""

    def __new__(cls, function=None):
        cdef GradMode mode = GradMode.__new__(cls)
        mode.enabled = True
        return mode if function is None else mode(function)


class inference_mode(GradMode):
    """Stop recording, and make tensors that can never be saved for backward."""

    def __new__(cls, mode=True):
        cdef GradMode made = GradMode.__new__(cls)
        made.enabled, made.inference = not mode, bool(mode)
        return made(mode) if callable(mode) else made


class set_grad_enabled(GradMode):
    """Record or not, from now on, or for a block or a function."""

    def __init__(self, mode):
        (<GradMode?>self).enabled = mode
        GradMode.__enter__(self)

    def __enter__(self):
        if not (<GradMode?>self).outer:
            GradMode.__enter__(self)

    def __call__(self, function):
        self.__exit__()
        return GradMode.__call__(self, function)


cdef GradMode RECORDING = _rebuilt(GradMode, True, 0)


cdef class always_record:
    """Record inside a `with` block, even under `inference_mode`, as a transform has to."""

    cdef int outer
    cdef object token

    def __enter__(self):
        self.token = inference_suspended.set(True) if thread_state().inference else None
        self.outer = enter(RECORDING)

    def __exit__(self, *exception):
        leave(self.outer)
        if self.token is not None:
            inference_suspended.reset(self.token)


def saves_inference_tensors() -> bool:
    """Whether `always_record` has suspended inference mode, whose tensors may then be saved."""
    return inference_suspended.get()
