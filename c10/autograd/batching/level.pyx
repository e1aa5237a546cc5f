"""The tensors that a function sees inside vmap.

Each level of vmap is a backend that intercepts ops. Its tensors have the shape of one example and
stand for a *physical* tensor, which holds the whole batch along its first dimension. Autograd works
on both sides: above, for `vmap(grad(f))`, and on the physical tensors, for `grad(vmap(f))`.

A batched tensor's strides and offset are its physical tensor's, less the first dimension. So any
window on its storage has a physical counterpart, whatever made the window.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t

from c10._tensor cimport Tensor, defined_impl, wrap
from c10.autograd.node cimport has_history
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport dtype_of, is_complex, itemsize
from c10.guts.geometry cimport Geometry, insert_dim, int_tuple, remove_dim
from c10.guts.iter_args cimport IterArgs, iter_args, next_arg
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, new_impl
from c10.op.dispatch cimport Op
from c10.op.pointwise cimport Pointwise
from c10.op.registry cimport BackendBase, backend_of
from c10.op.shapes cimport check_dim_count, wrap_dim
from c10.op.state cimport Mode
from c10.op.writing cimport begin_write

from c10.guts.type_id import TypeId
from c10.op.binding import map_tensors
from c10.op.state import active_modes
from c10.op.table import ops

cdef Op draw_op = ops.draw
cdef list idle_levels = []
cdef int levels_made = 0
cdef int ranks_held = 0
cdef int last_rank = 0


@cython.final
@cython.no_gc
cdef class BatchedStorage(Storage):
    cdef Tensor physical  # of the tensor that it was made for; None until that is needed
    cdef int64_t opening  # of its level

    cdef int read(self, int64_t start, void* into, int64_t nbytes) except -1:
        raise RuntimeError("vmap: expected no read of a value, as there is one for each example")

    cdef int write(self, int64_t start, const void* source, int64_t nbytes) except -1:
        raise RuntimeError("vmap: expected no transfer between devices into a batched tensor")


@cython.final
@cython.no_gc
cdef class BatchedImpl(TensorImpl):
    cdef Tensor physical  # None until asked for, if it was made by other means than an op


@cython.final
cdef class Level(BackendBase):
    """One level of vmap. `open_level` gives one; leave it with `close`."""

    cdef readonly int64_t size
    cdef readonly str randomness
    cdef int64_t opening
    cdef readonly object run_op  # `run_op(level, op, args)` runs an op on the whole batch

    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        cdef BatchedStorage storage = BatchedStorage.__new__(BatchedStorage)
        storage.nbytes, storage.opening = nbytes, self.opening
        return storage

    def fallback(self, op):
        def refuse(*args):
            raise RuntimeError(
                f"{op.name}: expected a tensor inside its vmap, got one that escaped"
            )

        return refuse

    def intercept(self, Op op not None, tuple args not None):
        if isinstance(op, Pointwise):
            return batch_pointwise(self, <Pointwise>op, args)
        return self.run_op(self, op, args)

    def batched_like(self, value, tuple others not None):
        """The function `batched_like`, for a tensor or for each in a tuple."""
        return map_tensors((value,), lambda tensor: batched_like(tensor, others))[0]

    def ready_for_definition(self, Op op not None, tuple args not None) -> tuple:
        """A definition may make a buffer like its first argument, and write any other to it."""
        if isinstance(op, Pointwise) or op.written or not isinstance(args[0], Tensor):
            return args
        return (batched_like(args[0], args), *args[1:])

    def show(self, Tensor tensor not None) -> str:
        return f"batched(shape={tuple(tensor.shape)}, examples={whole_of(self, tensor)!r})"

    def close(self) -> None:
        if self.intercept_rank:
            self.set_intercept_rank(0)
            self.opening += 1
            release_rank()
            idle_levels.append(self)

    def has(self, value) -> bool:
        """Whether a value is a tensor that is batched at this level."""
        return is_batched(self, value)

    def batched(self, value):
        """The tensor, or tuple of them, that stands for a physical one."""
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [self.batched(item) for item in value])
        return batched(self, value) if isinstance(value, Tensor) else value

    def physical(self, Tensor tensor not None) -> Tensor:
        """A tensor's whole batch. One that is not batched is the same in every example."""
        return whole_of(self, tensor)

    def whole(self, value):
        """`physical` of a tensor, or of each in nested tuples."""
        return whole_of(self, value)

    def past_batch(self, Op op not None, tuple args not None, dims, int count) -> tuple:
        """Arguments for whole batches, from those for examples of `count` dimensions.

        `dims` names the parameters that give dimensions.
        """
        return tuple([
            shifted(arg, count, op.name) if name in dims else whole_of(self, arg)
            for name, arg in zip(op.signature.names, args)
        ])

    def aligned(self, value, int dim):
        """An operand as it broadcasts against physical tensors of `dim` + 1 dimensions."""
        return aligned(self, value, dim)

    def view(self, Op op not None, tuple args not None, rule):
        """Make the view on the batched storage, and give it `rule(view)` as its physical tensor."""
        views = run_unseen(op, args)
        found = rule(views)
        for view, whole in zip(views, found) if type(views) is tuple else ((views, found),):
            (<BatchedImpl?>(<Tensor?>view).impl).physical = <Tensor?>whole
        return views

    def reshape_in_place(self, Op op not None, tuple args not None) -> Tensor:
        cdef Tensor target = run_unseen(op, args)
        (<BatchedImpl?>target.impl).physical = None
        return target

    def begin_write(self, Tensor target not None, str op) -> Tensor:
        """Count a write, and return the physical tensor to make it to."""
        if not is_batched(self, target):
            raise RuntimeError(
                f"vmap: {op}: expected a batched tensor to write to, since what is written differs "
                "between examples; use the op's plain form, or make the tensor with new_zeros"
            )
        begin_write(target.impl, op)
        return physical(self, target)


def open_level(int64_t size, device, str randomness, run_op) -> Level:
    """A level inside all that are open."""
    global levels_made
    cdef Level level
    if idle_levels:
        level = idle_levels.pop()
    else:
        levels_made += 1
        level = Level(f"_vmap{levels_made}", TypeId(f"Batched{levels_made}"), impl_type=BatchedImpl)
    level.size, level.device, level.randomness, level.run_op = size, device, randomness, run_op
    level.set_intercept_rank(take_rank())
    return level


cpdef int take_rank() except -1:
    """A rank above that of every open level, of vmap or of forward mode."""
    global ranks_held, last_rank
    last_rank = last_rank + 1 if ranks_held else 2  # above the lazy device's
    ranks_held += 1
    return last_rank


cpdef release_rank():
    global ranks_held
    ranks_held -= 1


def transforms_are_active() -> bool:
    """Whether a level of vmap or of forward mode is open."""
    return ranks_held > 0


cpdef Level level_of(Tensor tensor):
    """The innermost level at which a tensor is batched, or None."""
    backend = backend_of(defined_impl(<Tensor?>tensor, "vmap"))
    return <Level>backend if type(backend) is Level else None


def requires_grad_anywhere(value) -> bool:
    """Whether a value is a tensor that requires grad, itself or beneath any level."""
    if not isinstance(value, Tensor):
        return False
    while not has_history((<Tensor>value).impl):
        if (level := level_of(value)) is None:
            return False
        value = physical(level, value)
    return True


cdef set levels_of(Tensor tensor):
    cdef set found = set()
    while (level := level_of(tensor)) is not None:
        found.add(level)
        tensor = physical(level, tensor)
    return found


cpdef Tensor batched_like(Tensor tensor, tuple others):
    """The tensor, or a copy, batched at every level that any tensor among `others` is.

    Values of theirs can be written to a buffer that is made like it.
    """
    cdef IterArgs walk = iter_args(items_of(<PyObject*>others), len(others), Tensor)
    while next_arg(&walk):
        other = <Tensor>walk.current
        if level_of(other) is not None and not levels_of(other) <= levels_of(tensor):
            tensor = tensor * other.new_ones((), dtype=tensor.dtype)
    return tensor


cpdef object shifted(dim, int count, str op):
    """A dimension of an example, or a tuple of them, as one of the batch."""
    if isinstance(dim, tuple):
        return tuple([wrap_dim(item, count, op) + 1 for item in dim])
    return wrap_dim(dim, count, op) + 1


cdef object whole_of(Level level, value):
    if is_batched(level, value):
        return physical(level, <Tensor>value)
    if isinstance(value, Tensor):
        return value.expand(level.size, *value.shape)
    return tuple([whole_of(level, item) for item in value]) if type(value) is tuple else value


cdef object run_unseen(Op op, tuple args):
    if not op.signature.matches(items_of(<PyObject*>args), len(args)):
        raise TypeError(f"{op.name}: expected bound arguments, got {args!r}")
    return op.run(items_of(<PyObject*>args))


cdef inline bint is_batched(Level level, value) noexcept:
    return isinstance(value, Tensor) and (<Tensor>value).impl.dense_id == level.dense_id


cdef Tensor batched(Level level, Tensor whole):
    cdef Geometry geometry
    load_geometry(&geometry, whole.impl)
    if not geometry.dim or geometry.sizes[0] != level.size:
        raise RuntimeError(
            f"vmap: expected a batch of {level.size}, got shape {tuple(whole.shape)}"
        )
    remove_dim(&geometry, 0)
    cdef BatchedStorage storage = level.new_storage(INT64_MAX, False)
    cdef BatchedImpl impl = new_impl(
        BatchedImpl, level.dense_id, whole.impl.dtype, storage, &geometry, "vmap"
    )
    storage.physical = impl.physical = whole
    return wrap(impl)


cdef Tensor physical(Level level, Tensor tensor):
    cdef BatchedImpl impl = <BatchedImpl>tensor.impl
    cdef BatchedStorage storage = <BatchedStorage>impl.storage
    if storage.opening != level.opening:
        raise RuntimeError("vmap: expected a tensor inside its vmap, got one that escaped")
    if impl.physical is None:
        if storage.physical is None:
            length = storage.nbytes // itemsize(impl.dtype)
            storage.physical = ops.empty(
                (level.size, length), dtype=dtype_of(impl.dtype), device=level.device
            )
        impl.physical = same_window_on(storage.physical, impl)
    return impl.physical


cdef Tensor same_window_on(Tensor whole, TensorImpl impl):
    cdef Geometry wanted, actual
    if is_complex(whole.impl.dtype) and not is_complex(impl.dtype):
        whole = ops.view_as_real(whole)
    elif is_complex(impl.dtype) and not is_complex(whole.impl.dtype):
        parts = run_unseen(ops.view_as_real, (wrap(impl),))
        return ops.view_as_complex(same_window_on(whole, (<Tensor>parts).impl))
    load_geometry(&wanted, impl)
    load_geometry(&actual, whole.impl)
    check_dim_count(wanted.dim + 1, "vmap")
    insert_dim(&wanted, 0, actual.sizes[0], actual.strides[0])
    sizes, strides = int_tuple(wanted.sizes, wanted.dim), int_tuple(wanted.strides, wanted.dim)
    if (sizes, strides, wanted.offset) == (whole.shape, whole.stride(), actual.offset):
        return whole
    return whole.as_strided(sizes, strides, wanted.offset)


cdef object aligned(Level level, value, int dim):
    if not is_batched(level, value):
        return value
    whole = physical(level, <Tensor>value)
    for _ in range(dim - dim_of((<Tensor>value).impl)):
        whole = whole.unsqueeze(1)
    return whole


cdef Tensor batch_pointwise(Level level, Pointwise op, tuple args):
    cdef IterArgs walk = iter_args(items_of(<PyObject*>args), len(args), Tensor)
    cdef TensorImpl impl
    cdef int dim = 0, dtype = -1
    cdef bint mixed = False
    while next_arg(&walk):
        impl = (<Tensor>walk.current).impl
        dim = max(dim, dim_of(impl))
        if op.promoting >> walk.position & 1:
            mixed |= dtype not in (-1, impl.dtype)
            dtype = impl.dtype
    operands = [aligned(level, arg, dim) for arg in args]
    if not mixed:
        return batched(level, op.apply(tuple(operands)))
    # A 0-d example counts for less in promotion than its batch would.
    compute, result = op.dtypes_for(args)
    for i, operand in enumerate(operands):
        if op.promoting >> <int>i & 1 and isinstance(operand, Tensor):
            operands[i] = operand.to(compute)
    return batched(level, op.apply(tuple(operands)).to(result))


@cython.final
cdef class Randomness(Mode):
    """Random draws have no tensor argument to intercept, so a mode watches for them."""

    cdef Level level
    cdef bint alone

    def __cinit__(self, Level level not None):
        self.level = level
        self.alone = all([type(mode) is Randomness for mode in active_modes()])

    cdef bint ignores(self, op, PyObject** args) noexcept:
        return self.alone and op is not draw_op

    def dispatch(self, op, args):
        if op is not draw_op or self.level.randomness == "same":
            return op.apply(args)
        if self.level.randomness == "error":
            raise RuntimeError(
                "vmap: expected randomness='different' or 'same' for a function that draws random "
                "numbers, got 'error'"
            )
        size, distribution, rest = args[0], args[1], args[2:]
        if distribution == "permutation":
            keys = (self.level.size, *size), "uniform", 0.0, 1.0, float, *rest[3:]
            return batched(self.level, (op.apply(keys).argsort(-1) + rest[0]).to(rest[2]))
        return batched(self.level, op.apply(((self.level.size, *size), distribution, *rest)))
