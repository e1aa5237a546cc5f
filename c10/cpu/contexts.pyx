"""The allocator and the shrinking policy that new storages take."""

cimport cython
from cpython.contextvars cimport PyContextVar_New, get_value
from cpython.number cimport PyNumber_Index

cdef CPUAllocator default_allocator = CPUAllocator()
# The innermost `with` of this thread, as (context, the entry around it).
cdef object scope = PyContextVar_New("c10.cpu.context", NULL)


@cython.no_gc_clear
cdef class CPUContext:
    """How CPU storages get their blocks, and whether they keep them when they shrink.

    `with CPUContext(...):` makes it this thread's. A storage remembers the one it was made under.
    """

    def __cinit__(self):
        self.source, self.keep_on_shrink, self.max_slack = default_allocator, True, -1

    def __init__(self, allocator=None, keep_on_shrink=True, max_keep_on_shrink_memory=None):
        self.allocator = allocator
        self.keep_on_shrink = keep_on_shrink
        self.max_keep_on_shrink_memory = max_keep_on_shrink_memory

    @property
    def allocator(self):
        """The source of new blocks. Assign None for the default one."""
        return self.source

    @allocator.setter
    def allocator(self, allocator):
        if not (allocator is None or isinstance(allocator, CPUAllocator)):
            raise TypeError(f"CPUContext: expected a CPUAllocator, got {type(allocator).__name__}")
        self.source = default_allocator if allocator is None else allocator

    @property
    def max_keep_on_shrink_memory(self):
        """The most unused bytes that a shrunk storage keeps, or None for no limit."""
        return None if self.max_slack < 0 else self.max_slack

    @max_keep_on_shrink_memory.setter
    def max_keep_on_shrink_memory(self, nbytes):
        if nbytes is not None and PyNumber_Index(nbytes) < 0:
            raise ValueError(f"CPUContext: expected a limit of zero or more bytes, got {nbytes}")
        self.max_slack = -1 if nbytes is None else min(PyNumber_Index(nbytes), 2**63 - 1)

    def __enter__(self):
        global ever_scoped
        ever_scoped = True
        scope.set((self, get_value(scope)))
        return self

    def __exit__(self, *exception):
        entry = get_value(scope)
        if entry is None or entry[0] is not self:
            raise RuntimeError("CPUContext: expected to leave this thread's innermost context")
        scope.set(entry[1])

    def __repr__(self):
        return (
            f"CPUContext(allocator={self.source!r}, keep_on_shrink={self.keep_on_shrink}, "
            f"max_keep_on_shrink_memory={self.max_keep_on_shrink_memory})"
        )


global_context = CPUContext()


cdef CPUContext current_context():
    if not ever_scoped:
        return global_context
    entry = get_value(scope)
    return global_context if entry is None else <CPUContext>(<tuple>entry)[0]


def context() -> CPUContext:
    """The context that this thread's new tensors take."""
    return current_context()
