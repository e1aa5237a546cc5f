"""Queues of ops, and the storages that wait for them. See Note [Pending storages]."""

cimport cython
from libc.string cimport memcpy

from c10._tensor cimport wrap
from c10.guts.dtype cimport UINT8, itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.iter_args cimport IterArgs, items_of, next_arg
from c10.guts.tensor_impl cimport (
    data_of, load_geometry, new_alias, new_impl, same_window, set_window, span_of,
)
from c10.guts.type_id cimport UNDEFINED_ID
from c10.ir.plan cimport Plan
from c10.jit.spec cimport new_spec
from c10.op.dispatch cimport kernel_epoch, tensors_in
from c10.op.pointwise cimport Pointwise
from c10.op.reduction cimport Reduction
from c10.op.registry cimport allocate_strided, device, find_backend
from c10.op.state cimport ThreadState, thread_state
from c10.op.writing cimport begin_write

from threading import RLock

from c10.ir.node import Number
from c10.ir.plan import tensors_of
from c10.lazy.programs import plan_for, run_one_by_one
from c10.op.registry import host_device
from c10.op.roles import Copy, Fill

# A queue runs at these sizes. Its sources, the tensors that it reads, stay alive till then.
cdef enum:
    MAX_CALLS = 4096
    MAX_SOURCE_BYTES = 1 << 28

REFUSED, placeholders = object(), {}
cdef BackendBase host = find_backend(host_device()), meta = find_backend("meta")


cdef TensorImpl new_block(int64_t nbytes):
    cdef Geometry geometry
    geometry.dim, geometry.offset, geometry.sizes[0], geometry.strides[0] = 1, 0, nbytes, 1
    return allocate_strided(host, UINT8, &geometry, False, "lazy")


@cython.final
@cython.no_gc
cdef class PendingStorage(Storage):
    """Memory of this process, whose contents may be still to come."""

    def __dealloc__(self):
        if self.cell is not None:
            self.cell.storage = NULL

    cdef int materialize(self) except -1:
        cdef Cell cell = self.cell
        if cell is not None and cell.queue is not None:
            cell.queue.flush()
        if self.cell is not None or self.failure is not None:
            reason = self.failure or "they are running now"
            raise RuntimeError(f"lazy: expected a tensor whose ops have run, but {reason}")
        if self.block is None:
            settle(self, new_block(self.nbytes))
        return 0

    cdef int free(self) except -1:
        self.materialize()
        self.data, self.deferred, self.block = NULL, True, None
        return 0

    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1:
        cdef TensorImpl block
        if self.block is not None or self.cell is not None:
            self.materialize()
            block = new_block(nbytes)
            if self.block is not None:
                memcpy(data_of(block), self.data, min(keep, nbytes, self.nbytes))
            settle(self, block)
        self.nbytes = nbytes
        return 0

    cdef bint keeps_slack(self, int64_t slack) except -1:
        return self.block is None or self.block.storage.keeps_slack(slack)


cdef inline void settle(PendingStorage storage, TensorImpl block) noexcept:
    storage.data, storage.deferred = block.storage.data, False
    storage.cell, storage.block = None, block


cdef inline void await_cell(PendingStorage storage, Cell cell) noexcept:
    storage.data, storage.deferred = NULL, True
    storage.cell, cell.storage = cell, <PyObject*>storage


cdef Storage new_settled_storage(int64_t nbytes, bint defer):
    cdef PendingStorage storage = PendingStorage.__new__(PendingStorage)
    storage.nbytes, storage.deferred = nbytes, True
    if not defer:
        settle(storage, new_block(nbytes))
    return storage


@cython.final
@cython.no_gc
cdef class Cell:
    pass


cdef inline object key_of(Storage storage):
    return <size_t><void*>storage


cdef inline TensorImpl holder_of(TensorImpl impl):
    """An impl on the storage that really holds the data."""
    if type(impl.storage) is PendingStorage:
        return (<PendingStorage>impl.storage).block
    return impl


cdef inline Tensor alias_like(TensorImpl model, TensorImpl other):
    cdef Geometry geometry
    load_geometry(&geometry, model)
    cdef TensorImpl alias = new_alias(other, model.dtype, &geometry, "lazy")
    alias.version_index = alias.inference = 0
    return wrap(alias)


@cython.final
cdef class Queue:
    def __cinit__(self, BackendBase backend not None, bint on_host):
        self.on_host = on_host
        self.lock, self.backend, self.being_read = RLock(), backend, {}
        clear(self)

    def __len__(self):
        return len(self.calls)

    def replace_lock(self) -> None:
        """For a forked child, in which the thread that held the lock may be gone."""
        self.lock = RLock()

    cdef bint reads(self, TensorImpl impl) except -1:
        cdef TensorImpl holder = holder_of(impl)
        if holder is None:
            return False
        key = key_of(holder.storage)
        return key in self.cells_by_source or key in self.being_read

    cdef object defer(self, Op op, tuple args):
        cdef ThreadState* state = thread_state()
        cdef ThreadState before = state[0]
        cdef IterArgs walk = tensors_in(op, items_of(<PyObject*>args))
        while next_arg(&walk):
            # Before the lock is taken, or two queues could wait for each other.
            if not is_own(self, (<Tensor>walk.current).impl):
                fetch_data((<Tensor>walk.current).impl)
        with self.lock:
            if not (self.on_host or writes_only_results(self, op, args)):
                return REFUSED  # Another thread has run the queue since the caller looked.
            if op.may_raise(args):  # See Note [When a queue fails].
                if op.written:
                    return REFUSED
                if self.writes_sources:
                    self.flush()
            state.modes, state.below_autograd = NULL, True
            try:
                result = enqueue(self, op, args)
            finally:
                state.modes, state.below_autograd = before.modes, before.below_autograd
            if len(self.calls) >= MAX_CALLS or self.source_bytes > MAX_SOURCE_BYTES:
                self.flush()
        return result

    cpdef int flush(self) except -1:
        """Run every op in the queue, as one plan."""
        cdef ThreadState* state = thread_state()
        cdef ThreadState before = state[0]
        with self.lock:
            state.modes, state.below_autograd = NULL, True
            try:
                run_queue(self)
            finally:
                state.modes, state.below_autograd = before.modes, before.below_autograd
        return 0


cdef bint writes_only_results(Queue queue, Op op, tuple args) except -1:
    cdef IterArgs walk = tensors_in(op, items_of(<PyObject*>args))
    while op.written and next_arg(&walk):
        if op.written >> walk.position & 1 and not is_own(queue, (<Tensor>walk.current).impl):
            return False
    return True


cdef int fetch_data(TensorImpl impl) except -1:
    cdef Cell cell = cell_awaited(impl)
    if cell is not None and cell.queue is not None:
        cell.queue.flush()
    return impl.storage.materialize() if impl.storage.deferred else 0


cdef int clear(Queue queue) except -1:
    queue.calls, queue.cells, queue.numbers = [], [], []
    queue.cells_by_sketch, queue.cells_by_source = {}, {}
    queue.program, queue.source_bytes, queue.writes_sources = new_spec(), 0, False
    return 0


cdef Cell add_cell(Queue queue, Tensor sketch, Tensor source):
    cdef Cell cell = Cell.__new__(Cell)
    cell.queue, cell.index, cell.sketch, cell.source = queue, len(queue.cells), sketch, source
    queue.cells.append(cell)
    queue.cells_by_sketch[key_of(sketch.impl.storage)] = cell
    queue.program.add_word(0 if source is None else source.impl.dense_id)
    queue.program.add_tensor(sketch)
    return cell


cdef Cell cell_of(Queue queue, TensorImpl impl):
    cdef Geometry geometry
    if is_own(queue, impl):
        return cell_awaited(impl)
    fetch_data(impl)
    cdef TensorImpl holder = holder_of(impl)
    cdef Cell cell = queue.cells_by_source.get(key_of(holder.storage))
    if cell is None:
        load_geometry(&geometry, impl)
        storage = meta.new_storage(impl.storage.nbytes, False)
        sketch = new_impl(meta.impl_type, meta.dense_id, impl.dtype, storage, &geometry, "lazy")
        cell = add_cell(queue, wrap(sketch), alias_like(impl, holder))
        queue.cells_by_source[key_of(holder.storage)] = cell
        queue.source_bytes += impl.numel * itemsize(impl.dtype)
    return cell


cdef object sketched(Queue queue, arg):
    cdef Tensor tensor
    if isinstance(arg, Tensor):
        tensor = <Tensor>arg
        if tensor.impl.dense_id != queue.backend.dense_id:
            return tensor  # a host tensor, which the op must see as being on another device
        return alias_like(tensor.impl, cell_of(queue, tensor.impl).sketch.impl)
    if type(arg) is tuple or type(arg) is list:
        return type(arg)([sketched(queue, item) for item in arg])
    return meta.device if type(arg) is device else arg


cdef object kept(Queue queue, Op op, int position, arg):
    """An argument as the plan is to get it. Adds it to the program, which is the plan's key."""
    cdef Cell cell
    cdef TensorImpl impl, root
    cdef ArgumentSpec program = queue.program
    if isinstance(arg, Tensor):
        if (<Tensor>arg).impl.dense_id != meta.dense_id:
            # Copy a tensor of another device, since the queue would not see later writes to it.
            impl = (<Tensor>arg.clone()).impl
            arg = alias_like(impl, cell_of(queue, impl).sketch.impl)
        impl = (<Tensor>arg).impl
        cell = queue.cells_by_sketch[key_of(impl.storage)]
        root = cell.sketch.impl
        program.add_tensor(<Tensor>arg)
        program.add_word(cell.index)
        program.add_word(impl.offset * itemsize(impl.dtype) - root.offset * itemsize(root.dtype))
        return arg
    if type(arg) is tuple or type(arg) is list:
        program.add_word(len(arg))
        return type(arg)([kept(queue, op, -1, item) for item in arg])
    if position >= 0 and is_variable(op, position, arg):
        program.add_word(-1 - (type(arg) is float))
        queue.numbers.append(arg)
        return Number(len(queue.numbers) - 1)
    program.add_tree(arg, [], 0)
    return host.device if type(arg) is device else arg


cdef inline bint is_variable(Op op, int position, arg) except -1:
    """Whether a number is an input of the plan, rather than part of its key."""
    if type(arg) is float:
        return not isinstance(op, Reduction)
    return type(arg) is int and (
        isinstance(op.functional or op, Pointwise) or isinstance(op.role, (Copy, Fill))
    )


cdef bint is_fresh(Queue queue, TensorImpl sketch) except -1:
    """Whether a result lies on the meta device, at the start of a new storage."""
    return (
        sketch.dense_id == meta.dense_id
        and key_of(sketch.storage) not in queue.cells_by_sketch
        and sketch.offset == 0
    )


cdef Tensor placeholder_like(Queue queue, Tensor sketch):
    """See Note [Placeholders]."""
    cdef Geometry geometry
    load_geometry(&geometry, sketch.impl)
    cdef TensorImpl impl = allocate_strided(
        queue.backend, sketch.impl.dtype, &geometry, True, "compile"
    )
    cdef Cell cell = add_cell(queue, sketch, None)
    cell.placeholder, placeholders[key_of(impl.storage)] = same_window(impl), cell
    return wrap(impl)


cdef list sharers_of(TensorImpl impl):
    """The other impls on its storage."""
    cdef PyObject* sharer = impl.next_sharer
    found = []
    while sharer != <PyObject*>impl:
        if sharer.ob_refcnt:
            found.append(<object>sharer)
        sharer = (<TensorImpl>sharer).next_sharer
    return found


cdef int leave_placeholder(TensorImpl placeholder, TensorImpl result) except -1:
    """Move the tensors that wait on a placeholder to the storage of its result."""
    cdef Geometry geometry
    cdef TensorImpl impl
    result.storage.versions = placeholder.storage.versions
    for impl in sharers_of(placeholder):
        base, version_index = impl.base, impl.version_index
        load_geometry(&geometry, impl)
        set_window(impl, result, &geometry, "compile")
        impl.base, impl.version_index = base, version_index
    return 0


cdef Tensor pending_like(Queue queue, Tensor sketch):
    cdef Geometry geometry
    if not queue.on_host:
        return placeholder_like(queue, sketch)
    cdef PendingStorage storage = PendingStorage.__new__(PendingStorage)
    cdef TensorImpl model = sketch.impl
    load_geometry(&geometry, model)
    storage.nbytes = span_of(model).high * itemsize(model.dtype) if model.numel else 0
    cdef TensorImpl impl = new_impl(
        queue.backend.impl_type, queue.backend.dense_id, model.dtype, storage, &geometry, "lazy"
    )
    impl.inference = thread_state().inference
    await_cell(storage, add_cell(queue, sketch, None))
    return wrap(impl)


cdef object enqueue(Queue queue, Op op, tuple args):
    cdef tuple sketches = tuple([sketched(queue, arg) for arg in args])
    cdef Op functional = op.functional or op
    cdef Tensor tensor
    cdef Cell cell
    cdef IterArgs walk
    try:
        result = op.apply(sketches)
    except Exception:
        return REFUSED  # On the real tensors the op either works, or gives a better message.
    cdef list made = [] if op.written else tensors_of(result)
    if op.written:
        if result is not None and result is not sketches[0]:
            return REFUSED
    elif not made or not (type(result) is Tensor or len(result) == len(made) and all_apart(made)):
        return REFUSED
    for tensor in made:
        if not is_fresh(queue, tensor.impl):
            return REFUSED

    walk = tensors_in(op, items_of(<PyObject*>args))
    while op.written and next_arg(&walk):
        if op.written >> walk.position & 1:
            begin_write((<Tensor>walk.current).impl, op.name)
    compute = functional.dtypes_for(sketches) if isinstance(functional, Pointwise) else None
    queue.program.add_word(<size_t><void*>op)
    queue.program.add_word(0 if compute is None else <size_t><void*>compute[0])
    call = op, tuple([kept(queue, op, i, sketches[i]) for i in range(len(args))]), made, compute
    results = [pending_like(queue, tensor) for tensor in made]
    queue.calls.append(call)
    if not op.written:
        return results[0] if type(result) is Tensor else op.name_results(tuple(results))
    walk = tensors_in(op, items_of(<PyObject*>args))
    while queue.on_host and next_arg(&walk):
        if op.written >> walk.position & 1:
            tensor = <Tensor>walk.current
            cell = cell_of(queue, tensor.impl)
            await_cell(<PendingStorage?>tensor.impl.storage, cell)
            queue.writes_sources |= cell.source is not None
    return None if result is None else args[0]


cdef bint all_apart(list tensors) except -1:
    return len({key_of((<Tensor>tensor).impl.storage) for tensor in tensors}) == len(tensors)


cdef int run_queue(Queue queue) except -1:
    """See Note [When a queue fails]."""
    cdef list calls = queue.calls, cells = queue.cells, waiting = [], wanted = [], sources = []
    cdef ArgumentSpec program = queue.program
    cdef bint interruptible = not queue.writes_sources
    cdef Cell cell
    if not cells:
        return 0
    numbers, being_read = tuple(queue.numbers), queue.being_read
    queue.being_read = queue.cells_by_source
    clear(queue)
    program.add_word(kernel_epoch)
    program.add_word(0 if queue.on_host else queue.backend.dense_id)
    for cell in cells:
        if cell.source is not None:
            sources.append(cell.source)
        if cell.storage != NULL or (cell.placeholder is not None and sharers_of(cell.placeholder)):
            waiting.append((cell, None if cell.storage == NULL else <object>cell.storage))
            if cell.source is None:
                wanted.append(cell)
                program.add_word(cell.index)
    place = host.device if queue.on_host else queue.backend.device
    versions = versions_of(sources)
    cdef dict outcomes = {}  # by cell: the tensor that is its root, or the error that stopped it
    try:
        if waiting:
            plan, bytes_saved, is_new = plan_for(program, place, calls, cells, wanted)
            queue.calls_run += len(calls) + 1
            queue.calls_planned += (len(calls) + 1) * is_new
            queue.bytes_saved += bytes_saved
            outcomes.update(zip(wanted, (<Plan>plan).run(sources, numbers, interruptible)))
    except BaseException as error:
        outcomes = {cell: error for cell, _ in waiting}
        if versions_of(sources) == versions:
            outcomes = run_one_by_one(place, calls, cells, list(outcomes), numbers)
        raise
    finally:
        for cell, storage in waiting:
            deliver(cell, storage, outcomes.get(cell))
        for cell in cells:
            cell.queue, cell.storage = None, NULL
            if cell.placeholder is not None:
                del placeholders[key_of(cell.placeholder.storage)]
        queue.being_read = being_read
    return 0


cdef int deliver(Cell cell, PendingStorage storage, outcome) except -1:
    if cell.placeholder is not None:
        if isinstance(outcome, Tensor):
            return leave_placeholder(cell.placeholder, (<Tensor>outcome).impl)
        # A placeholder can't raise when it is read, so its tensors become undefined.
        for impl in sharers_of(cell.placeholder):
            (<TensorImpl>impl).dense_id = (<TensorImpl>impl).type_id = UNDEFINED_ID
    elif isinstance(outcome, BaseException):
        storage.cell, storage.block = None, None
        storage.failure = f"they stopped with {outcome!r}"
    else:
        settle(storage, storage.block if cell.source is not None else (<Tensor?>outcome).impl)
    return 0


cdef list versions_of(list sources):
    return [(<Tensor>source).impl.storage.versions[0] for source in sources]
