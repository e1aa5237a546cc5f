"""The two sources of queued ops: a backend for lazy tensors, and the mode of `c10.compile`."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl
from c10.backend.base cimport Backend
from c10.cpu.storage cimport CPUStorage
from c10.guts.cpython cimport references, type_of, vectorcall
from c10.guts.hold cimport Hold, add_to_hold, close_hold, open_hold
from c10.guts.iter_args cimport IterArgs, items_of, iter_args, next_arg
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.storage cimport Storage, is_exposed
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.lazy.queue cimport (
    REFUSED, Queue, fetch_data, is_own, is_pending, new_settled_storage, placeholders,
)
from c10.op.dispatch cimport Op, kernel_for, tensors_in
from c10.op.pointwise cimport Pointwise
from c10.op.registry cimport BackendBase, backend_of, device, find_backend
from c10.op.state cimport Mode, ThreadState, call_mode, thread_state

from types import MethodType
from weakref import getweakrefcount

from c10.op.dispatch import deferred_readers
from c10.op.modes import DispatchMode
from c10.op.registry import host_device
from c10.op.roles import Copy, Fold, Join
from c10.op.table import ops

cdef extern from "Python.h":
    ctypedef struct CallSlots "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        unsigned long tp_flags

    const unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    object PyVectorcall_Call(callable, args, kwargs)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)

cdef BackendBase host = find_backend(host_device())


cdef inline IterArgs tensors_among(Op op, tuple args) noexcept:
    return tensors_in(op, items_of(<PyObject*>args))


cdef bint runs_definition(Op op) except -1:
    """Whether the CPU would run a built-in definition in Python, which only calls ops."""
    return not op.written and op.definition_calls_ops and kernel_for(op, host.dense_id) is None


cdef class LazyBackend(Backend):
    """Its tensors lie in this process's memory, and inherit the CPU's kernels."""

    cdef readonly Queue queue
    cdef bint is_running  # an op is running unqueued, so the ops that it calls must too

    def __init__(self):
        Backend.__init__(self, "lazy", parent=host)
        self.queue = Queue(self, True)
        self.set_intercept_rank(1)

    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        return new_settled_storage(nbytes, defer)

    def intercept(self, Op op not None, tuple args not None):
        cdef ThreadState* state = thread_state()
        cdef ThreadState before = state[0]
        if not op.signature.matches(items_of(<PyObject*>args), len(args)):
            raise TypeError(f"{op.name}: expected bound arguments, got {args!r}")
        state.below_autograd = True
        try:
            if state.modes != NULL and isinstance(<object>items_of(state.modes)[0], DispatchMode):
                return call_mode(op, args)  # a user's mode sees the op before it is put off
            state.modes = NULL
            if op.is_view:
                return op.run(items_of(<PyObject*>args))
            with self.queue.lock:
                if not self.is_running and self.can_wait(op, args):
                    if runs_definition(op):
                        return op.decompose(items_of(<PyObject*>args))
                    result = self.queue.defer(op, args)
                    if result is not REFUSED:
                        return result
                return self.run_now(op, args)
        finally:
            state.modes, state.below_autograd = before.modes, before.below_autograd

    cdef bint can_wait(self, Op op, tuple args) except -1:
        cdef IterArgs walk = tensors_among(op, args)
        cdef TensorImpl impl
        if op.dynamic or op.random or not op.holds:
            return False
        for arg in args:
            if type(arg) is device and arg.type != self.name:
                return False
        while next_arg(&walk):
            impl = (<Tensor>walk.current).impl
            if is_exposed(impl.storage) or impl.dense_id != self.dense_id and (
                impl.dense_id != host.dense_id or op.written >> walk.position & 1
            ):
                return False
        return True

    cdef object run_now(self, Op op, tuple args):
        cdef IterArgs walk = tensors_among(op, args)
        cdef bint was_running = self.is_running
        if op.functional is None or not op.functional.is_view:
            flush_for(self.queue, op, args)
        cdef Hold* hold = open_hold()
        self.is_running = True
        try:
            while op.holds and next_arg(&walk):
                add_to_hold(hold, defined_impl(<Tensor>walk.current, op.name))
            return op.run(items_of(<PyObject*>args))
        finally:
            self.is_running = was_running
            close_hold(hold)


cdef bint may_change_source(Queue queue, Op op, tuple args) except -1:
    cdef IterArgs walk = tensors_among(op, args)
    while next_arg(&walk):
        if op.written >> walk.position & 1 or op is expose:
            if queue.reads((<Tensor>walk.current).impl):
                return True
    return False


cdef int flush_for(Queue queue, Op op, tuple args) except -1:
    """Run the queue if an op that is about to run needs its results, or may change its sources."""
    cdef IterArgs walk = tensors_among(op, args)
    while next_arg(&walk):
        if is_pending((<Tensor>walk.current).impl):
            fetch_data((<Tensor>walk.current).impl)
    return queue.flush() if queue is not None and may_change_source(queue, op, args) else 0

cdef Op expose = ops.expose


# Small ops on pending results wait too, as a row's statistics lie between two large ops; but only
# this many in a row, since queueing one costs more than running it.
cdef enum:
    MAX_SMALL_OPS = 8


@cython.final
cdef class Deferring(Mode):
    """Queues the large ops that fusion can help, for one call of a compiled function."""

    cdef int64_t min_elements
    cdef Queue queue  # None until it is needed
    cdef int small_ops

    cdef bint ignores(self, op, PyObject** args) noexcept:
        cdef IterArgs walk
        cdef bint is_waiting = self.queue is not None and len(self.queue.cells) > 0
        if (<Op>op).is_view:
            return True
        if is_waiting and ((<Op>op).written or op is expose):
            return False
        if is_waiting or placeholders:
            walk = tensors_in(<Op>op, args)
            while next_arg(&walk):
                if is_pending((<Tensor>walk.current).impl):
                    return False
        return not self.is_large(<Op>op, args)

    cdef bint is_large(self, Op op, PyObject** args) noexcept:
        cdef IterArgs walk = tensors_in(op, args)
        cdef double bound = 1
        while next_arg(&walk):
            if (<Tensor>walk.current).impl.numel >= self.min_elements:
                return True
            if (<Tensor>walk.current).impl.dense_id != host.dense_id:
                return True  # On another device it is the launch that costs, whatever the size.
            bound *= (<Tensor>walk.current).impl.numel
        return bound >= self.min_elements and isinstance(op, Pointwise) and (
            broadcast_count(tensors_in(op, args)) >= self.min_elements
        )

    def before_op(self, Op op not None, tuple args not None) -> None:
        """Some thread is about to run an op that will not come to `dispatch`."""
        if op.is_view or not op.signature.matches(items_of(<PyObject*>args), len(args)):
            return
        cdef Queue queue = self.queue
        cdef IterArgs walk = tensors_among(op, args)
        cdef bint is_needed = queue is not None and may_change_source(queue, op, args)
        while queue is not None and not is_needed and next_arg(&walk):
            is_needed = is_own(queue, (<Tensor>walk.current).impl)
        if is_needed:
            queue.flush()

    def dispatch(self, Op op not None, tuple args not None):
        if not op.signature.matches(items_of(<PyObject*>args), len(args)):
            raise TypeError(f"{op.name}: expected bound arguments, got {args!r}")
        self.small_ops = 0 if self.is_large(op, items_of(<PyObject*>args)) else self.small_ops + 1
        # Memory that others can write to must be read now, though the op may still end a chain.
        cdef bint may_change = False, any_pending = False
        cdef BackendBase backend = host
        cdef IterArgs walk = tensors_among(op, args)
        cdef TensorImpl impl
        while next_arg(&walk):
            impl = defined_impl(<Tensor>walk.current, op.name)
            may_change = may_change or may_change_unseen(impl.storage)
            any_pending |= is_pending(impl)
            backend = backend if impl.dense_id == host.dense_id else backend_of(impl)
        if self.small_ops <= MAX_SMALL_OPS and any_pending >= may_change:
            if can_wait(op, args, backend):
                if backend is host and runs_definition(op):
                    with self:
                        return op.decompose(items_of(<PyObject*>args))
                result = self.queue_for(backend).defer(op, args)
                if result is not REFUSED:
                    if may_change:
                        self.queue.flush()
                    return result
        if not op.is_view:
            flush_for(self.queue, op, args)
        return op.apply(args)

    cdef Queue queue_for(self, BackendBase backend):
        if self.queue is None:
            deferred_readers.append(self)
        elif self.queue.backend is backend:
            return self.queue
        else:
            self.queue.flush()
        self.queue = Queue(backend, backend is host)
        return self.queue


cdef bint may_change_unseen(Storage storage) except -1:
    if is_exposed(storage):
        return True
    if not storage.borrowed:
        return False
    # Nothing else can reach a NumPy array that owns its data if only this storage refers to it.
    owner = storage.lender if type(storage) is CPUStorage else None
    if references(<PyObject*>owner) > 2 or type(owner).__name__ != "ndarray":
        return True
    return not owner.flags.owndata or getweakrefcount(owner) > 0


cdef double broadcast_count(IterArgs walk) noexcept:
    cdef int64_t sizes[MAX_DIMS]
    cdef TensorImpl impl
    cdef double count = 1
    cdef int i, dim = 0
    while next_arg(&walk):
        impl = (<Tensor>walk.current).impl
        for i in range(dim_of(impl)):
            sizes[i] = max(sizes[i] if i < dim else 1, sizes_of(impl)[dim_of(impl) - 1 - i])
        dim = max(dim, dim_of(impl))
    for i in range(dim):
        count *= sizes[i]
    return count


cdef dict has_lowering = {}  # by backend


cdef bint is_worth_queueing(Op op, BackendBase backend) except -1:
    """On the host, if it can be fused. Elsewhere, if a plan can launch it with others."""
    if backend is host:
        return isinstance(op.role, (Copy, Join, Fold)) or isinstance(op.functional or op, Pointwise)
    if backend not in has_lowering:
        has_lowering[backend] = isinstance(backend, Backend) and backend.lowering() is not None
    return has_lowering[backend] and op.holds and op.is_built_in and not (op.dynamic or op.random)


cdef bint can_wait(Op op, tuple args, BackendBase backend) except -1:
    cdef IterArgs walk = tensors_among(op, args)
    cdef bint any_pending = False, any_tensor = False, copies = isinstance(op.role, (Copy, Join))
    cdef TensorImpl impl
    if op.is_view or not is_worth_queueing(op, backend):
        return False
    while next_arg(&walk):
        impl = (<Tensor>walk.current).impl
        if impl.dense_id != backend.dense_id:
            return False
        # Memory that others can read must be written now.
        if op.written >> walk.position & 1 and not is_pending(impl):
            return False
        any_tensor, any_pending = True, any_pending or is_pending(impl)
    for arg in args:
        if type(arg) is device:
            return False
    if copies and backend is host:
        return any_pending or op is ops.to_copy
    return any_tensor and not op.may_raise(args)  # an error must come at the call


cdef inline int64_t largest_among(PyObject** args, Py_ssize_t count) noexcept:
    cdef IterArgs walk = iter_args(args, count, Tensor)
    cdef int64_t largest = 0
    while next_arg(&walk):
        largest = max(largest, (<Tensor>walk.current).impl.numel)
    return largest


# Note [When queueing pays]
# A queued op costs a microsecond or two, which only a fusion of large tensors earns back, and a new
# plan costs much more. Running eagerly is always right. So after a call that lost time, calls with
# arguments of about its size run without the mode: twice as many each time.
cdef enum:
    # Rough costs and savings, in picoseconds.
    CALL_COST = 2_000_000
    PLANNING_COST = 40_000_000
    BYTE_SAVING = 10
    FREE_PLANS = 8  # calls in a row that may make plans, in the hope of using them again
    FIRST_IDLE_CALLS = 32
    MAX_IDLE_CALLS = 2048


@cython.final
cdef class Compiled:
    """A function whose large ops are queued, and run as fused plans."""

    cdef void* vectorcall
    cdef readonly object function
    cdef readonly int64_t min_elements
    cdef bint adapts  # See Note [When queueing pays].
    cdef int idle_calls, last_idle_calls, planning_calls
    cdef int64_t idle_size
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, function, int64_t min_elements, bint adapts):
        self.function, self.min_elements, self.adapts = function, min_elements, adapts
        self.vectorcall = <void*>call_compiled
        cdef CallSlots* slots = <CallSlots*>type_of(<PyObject*>self)
        slots.tp_vectorcall_offset = <char*>&self.vectorcall - <char*><void*>self
        slots.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    cdef void judge(self, Queue queue, int64_t largest) noexcept:
        cdef double profit = -1
        if queue is not None:
            self.planning_calls = self.planning_calls + 1 if queue.calls_planned else 0
            profit = <double>queue.bytes_saved * BYTE_SAVING - <double>queue.calls_run * CALL_COST
            if not queue.on_host:  # on a GPU, saved launches always pay for queueing
                profit = 0
            if self.planning_calls > FREE_PLANS:
                profit -= <double>queue.calls_planned * PLANNING_COST
        if profit >= 0:
            self.idle_calls = self.last_idle_calls = 0
            return
        self.idle_calls = min(max(2 * self.last_idle_calls, FIRST_IDLE_CALLS), MAX_IDLE_CALLS)
        self.last_idle_calls, self.idle_size = self.idle_calls, largest

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self):
        return Compiled, (self.function, self.min_elements, self.adapts)

    def __repr__(self):
        return f"<compiled {self.function!r}>"


cdef object call_compiled(Compiled self, PyObject** args, size_t flagged_count, PyObject* names):
    if thread_state().modes != NULL:  # A mode, perhaps an outer `compile`, must see the ops.
        return vectorcall(self.function, args, flagged_count, names)
    cdef Py_ssize_t keywords = 0 if names == NULL else len(<tuple>names)
    cdef int64_t largest = largest_among(args, PyVectorcall_NARGS(flagged_count) + keywords)
    if self.idle_calls and largest // 2 <= self.idle_size:
        self.idle_calls -= 1
        return vectorcall(self.function, args, flagged_count, names)
    cdef Deferring mode = Deferring.__new__(Deferring)
    mode.min_elements = self.min_elements
    try:
        with mode:
            return vectorcall(self.function, args, flagged_count, names)
    finally:
        if mode.queue is not None:
            try:
                mode.queue.flush()
            finally:
                deferred_readers.remove(mode)
        if self.adapts:
            self.judge(mode.queue, largest)
