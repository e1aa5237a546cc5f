"""Results that are kept while the tensors they come from are unchanged."""

cimport cython
from posix.unistd cimport _SC_PAGESIZE, sysconf

from c10._tensor cimport Tensor
from c10.cpu.allocator cimport CPUAllocator
from c10.cpu.storage cimport CPUStorage
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport Span
from c10.guts.hold cimport Hold, holds
from c10.guts.storage cimport is_exposed
from c10.guts.tensor_impl cimport TensorImpl, span_of

from weakref import WeakValueDictionary

cdef extern from * nogil:
    void atomic_or "__sync_fetch_and_or" (char* address, char bits)

cdef enum:
    PATIENCE = 3  # Weights that change within so many calls would not repay preparing.

cdef dict watches = {}  # by storage
cdef object preparations = WeakValueDictionary()


@cython.final
cdef class Watch:
    cdef Storage storage
    cdef uint64_t unseen_writes
    cdef Py_ssize_t users


cpdef int note_unseen_write(Storage storage) except -1:
    cdef Watch watch = watches.get(storage) if watches else None
    if watch is not None:
        watch.unseen_writes += 1
    return 0


cdef Watch watch_of(Storage storage):
    cdef Watch watch = Watch()
    watch.storage = storage
    watch = watches.setdefault(storage, watch)
    watch.users += 1
    return watch


cdef class Lender:
    pass


cdef inline bint shows_writes(Storage storage) except -1:
    if is_exposed(storage) or type(storage) is not CPUStorage:
        return False
    if storage.borrowed:
        lender = storage.lender
        return isinstance(lender, Lender) and not (<Lender>lender).rivals
    return type((<CPUStorage>storage).context.source) is CPUAllocator


cdef void copy_pages(char* start, int64_t nbytes) noexcept nogil:
    cdef size_t page = sysconf(_SC_PAGESIZE), at = <size_t>start
    while at < <size_t>start + nbytes:
        atomic_or(<char*>at, 0)
        at = (at + page) & -page


cdef void part_from_file(TensorImpl impl) noexcept:
    cdef CPUStorage storage = <CPUStorage>impl.storage
    cdef Span span = span_of(impl)
    cdef int64_t size = itemsize(impl.dtype)
    if impl.numel and (storage.borrowed or unmapper and storage.deleter == unmapper):
        copy_pages(storage.data + span.low * size, (span.high - span.low) * size)


cdef bint is_in_other_use(Storage storage) noexcept:
    """Whether an op runs on it besides the caller. A write is counted before it is done."""
    cdef Hold* hold = holds
    cdef Py_ssize_t i, users = 0
    while hold != NULL:
        for i in range(hold.count):
            if (<TensorImpl>hold.impls[i]).storage is storage:
                users += 1
                break
        hold = hold.next
    return users > 1


# The collector must not clear `watches` before `__dealloc__` has read it, and can't empty a tuple.
@cython.no_gc_clear
@cython.final
cdef class Preparation:
    def __cinit__(self, tuple args not None):
        self.offsets = [(<Tensor>a).impl.offset if isinstance(a, Tensor) else None for a in args]
        if args and isinstance(args[0], Tensor):
            self.start = (<Tensor>args[0]).impl.offset * itemsize((<Tensor>args[0]).impl.dtype)
        self.watches = tuple(
            [watch_of((<Tensor>a).impl.storage) if isinstance(a, Tensor) else a for a in args]
        )

    def __dealloc__(self):
        for watch in self.watches or ():
            if type(watch) is Watch:
                (<Watch>watch).users -= 1
                if not (<Watch>watch).users:
                    del watches[(<Watch>watch).storage]

    cdef bint is_of(self, tuple args) except -1:
        cdef TensorImpl impl
        if len(args) != len(self.watches):
            return False
        for i in range(len(args)):
            arg, watch = args[i], self.watches[i]
            if type(watch) is Watch and isinstance(arg, Tensor):
                impl = (<Tensor>arg).impl
                if (<Watch>watch).storage is not impl.storage or self.offsets[i] != impl.offset:
                    return False
            elif isinstance(arg, Tensor) or arg != watch:
                return False
        return True

    cdef uint64_t count_writes(self) noexcept:
        """An undone replay lowers the versions, so an unseen write outweighs them."""
        cdef uint64_t count = 0
        for watch in self.watches:
            if type(watch) is Watch:
                count += (<Watch>watch).unseen_writes << 36
                count += (<Watch>watch).storage.versions[0]
                count += (<Watch>watch).storage.versions[1]
        return count


cdef object described(arg):
    if not isinstance(arg, Tensor):
        return arg
    return id((<Tensor>arg).impl.storage), arg.storage_offset(), arg.dtype, arg.shape, arg.stride()


cdef Preparation shared(function, tuple args):
    key = function, *[described(arg) for arg in args]
    return preparations.get(key) or preparations.setdefault(key, Preparation(args))


@cython.final
cdef class Kept:
    """See Note [Prepared weights]. In a graph it can stand for an op that gives one tensor."""

    def __cinit__(self, function):
        self.function = function

    @property
    def name(self) -> str:
        return "prepared"

    def apply(self, tuple args not None):
        result = self.get(args)
        return self.function(*args) if result is None else result

    cdef object ready_for(self, const char* data):
        cdef Preparation found = self.current
        if found is None or found.writes != found.count_writes():
            return None
        cdef Storage storage = (<Watch?>found.watches[0]).storage
        if storage.data + found.start == data and shows_writes(storage):
            return found.result

    cdef object get(self, tuple args):
        cdef Preparation found = self.current
        for arg in args:
            if isinstance(arg, Tensor) and not shows_writes((<Tensor>arg).impl.storage):
                self.current = None
                return None
        if found is None or not found.is_of(args):
            self.wait = 0 if found is None else PATIENCE
            found = self.current = shared(self.function, args)
            self.seen = found.count_writes()
        cdef uint64_t writes = found.count_writes()
        if found.result is not None and found.writes == writes:
            return found.result
        found.result = None
        if writes != self.seen:
            self.seen, self.wait = writes, PATIENCE
        if self.wait:
            self.wait -= 1
            return None
        for arg in args:
            if isinstance(arg, Tensor) and is_in_other_use((<Tensor>arg).impl.storage):
                return None
        for arg in args:
            if isinstance(arg, Tensor):
                part_from_file((<Tensor>arg).impl)
        try:
            result = self.function(*args)
        except MemoryError:
            return None
        found.writes, found.result = writes, result
        return result
