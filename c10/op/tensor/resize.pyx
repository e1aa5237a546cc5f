"""Control of a tensor's storage: resizing, reserving, appending and freeing, on any backend.

Each op checks, then allocates, then commits, so one that raises has changed nothing. A tensor never
reaches past its memory block, even briefly: the block grows before the tensor does and shrinks
after it.
"""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.math cimport ceil
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl, wrap
from c10.guts.array_ref cimport array_ref, equals
from c10.guts.deferral cimport BLANK
from c10.guts.dtype cimport dtype as dtype_object, itemsize
from c10.guts.geometry cimport (
    Geometry, Span, add_overflows, count_elements, int_tuple, measure_span, mul_overflows,
    set_dense_strides,
)
from c10.guts.hold cimport check_not_held, is_held, is_pinned
from c10.guts.iter_args cimport items_of
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.storage cimport RESERVED, Storage
from c10.guts.tensor_impl cimport (
    TensorImpl, bump_version, dim_of, is_tracked, load_geometry, new_alias, set_window, shape_of,
    sizes_ref, span_of,
)
from c10.op.dispatch cimport METHOD, Op
from c10.op.registry cimport allocate_strided, backend_of, off_fast_path
from c10.op.shapes cimport load_sizes
from c10.op.state cimport open_modes, thread_state

from c10.op.declare import CONSTANT, composite, declarer, ops
from c10.op.formats import channels_last, channels_last_3d, preserve_format
from c10.op.roles import Grow, Memory

cdef extern from "Python.h":
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)


cdef inline int64_t bytes_seen(TensorImpl impl) noexcept:
    return span_of(impl).high * itemsize(impl.dtype) if impl.numel else 0


cdef int64_t bytes_others_see(TensorImpl impl) noexcept:
    cdef PyObject* sharer = impl.next_sharer
    cdef int64_t seen = 0
    while sharer != <PyObject*>impl:
        # A tensor that is being deallocated must not be revived, even by a brief reference.
        if sharer.ob_refcnt:
            seen = max(seen, bytes_seen(<TensorImpl>sharer))
        sharer = (<TensorImpl>sharer).next_sharer
    return seen


cdef inline int64_t bytes_needed(const Geometry* geometry, int dtype, str op) except -1:
    cdef int64_t numel = count_elements(geometry.sizes, geometry.dim), nbytes = 0
    cdef Span span
    if numel < 0 or geometry.offset < 0 or numel and (
        not measure_span(geometry.sizes, geometry.strides, geometry.dim, geometry.offset, &span)
        or span.low < 0
        or mul_overflows(span.high, itemsize(dtype), &nbytes)
    ):
        raise RuntimeError(
            f"{op}: expected sizes of zero or more whose bytes can be counted in 64 bits from the "
            f"start of the storage, got {int_tuple(geometry.sizes, geometry.dim)} at offset "
            f"{geometry.offset}"
        )
    return nbytes


cdef inline void make_dense(Geometry* geometry, TensorImpl impl) noexcept:
    set_dense_strides(geometry)
    geometry.offset = impl.offset


cdef inline TensorImpl steerable(Tensor tensor, str op):
    if is_tracked(defined_impl(tensor, op)) and tensor.requires_grad:
        raise RuntimeError(f"{op}: expected a tensor that does not require grad, got one that does")
    check_not_held(defined_impl(tensor, op), op)
    return tensor.impl


cdef int check_movable(Storage storage, str op) except -1:
    if storage.borrowed:
        raise RuntimeError(
            f"{op}: expected memory that c10 owns, got {storage.nbytes} borrowed bytes, which "
            "cannot grow or be freed; clone() the tensor first"
        )
    if is_pinned(storage):
        raise RuntimeError(
            f"{op}: expected memory that can move, got a block that is pinned by a NumPy array, a "
            "buffer, a DLPack capsule or a running op"
        )
    return 0


cdef int move(Storage storage, int64_t nbytes, int64_t keep, str op) except -1:
    check_movable(storage, op)
    storage.reallocate(nbytes, min(keep, nbytes))
    storage.marks &= ~RESERVED
    return 0


cdef inline int change_window(TensorImpl impl, const Geometry* geometry, str op) except -1:
    check_not_held(impl, op)  # again, as an allocator may have let another thread run
    set_window(impl, impl, geometry, op)
    bump_version(impl)
    return 0


cdef inline bint keeps_block(Storage storage, int64_t need) except -1:
    return (
        storage.marks & RESERVED
        or (storage.deferred != BLANK and storage.keeps_slack(storage.nbytes - need))
        or storage.borrowed
        or is_pinned(storage)
    )


cdef int shrink_and_trim(TensorImpl impl, const Geometry* geometry, bint keep_data) except -1:
    cdef Geometry before
    cdef Storage storage = impl.storage
    load_geometry(&before, impl)
    set_window(impl, impl, geometry, "resize_")
    cdef int64_t others = bytes_others_see(impl), nbytes = max(others, bytes_seen(impl))
    try:
        if nbytes < storage.nbytes:
            move(storage, nbytes, nbytes if keep_data else others, "resize_")
    except BaseException:
        if not is_held(impl):
            set_window(impl, impl, &before, "resize_")
        raise
    return 0


cdef int resize(TensorImpl impl, Geometry* geometry, bint keep_data) except -1:
    cdef bint same = equals(array_ref(geometry.sizes, geometry.dim), sizes_ref(impl))
    if same:
        load_geometry(geometry, impl)
    else:
        make_dense(geometry, impl)
    cdef int64_t need = bytes_needed(geometry, impl.dtype, "resize_")
    cdef Storage storage = impl.storage
    if need > storage.nbytes:
        move(storage, need, storage.nbytes if keep_data else bytes_others_see(impl), "resize_")
    elif need < storage.nbytes and not keeps_block(storage, need):
        check_not_held(impl, "resize_")
        shrink_and_trim(impl, geometry, keep_data or same)
        storage.versions[impl.version_index] += not same
        return 0
    return 0 if same else change_window(impl, geometry, "resize_")


cdef inline bint resize_within_block(TensorImpl impl, Geometry* geometry) except -1:
    """Fast path of `resize`, for a new shape that fits the present block."""
    cdef int64_t numel = count_elements(geometry.sizes, geometry.dim), need
    if (
        numel < 0
        or numel == impl.numel
        or add_overflows(impl.offset, numel, &need)
        or mul_overflows(need, itemsize(impl.dtype), &need)
        or need > impl.storage.nbytes
        or not keeps_block(impl.storage, need if numel else 0)
    ):
        return False
    make_dense(geometry, impl)
    set_window(impl, impl, geometry, "resize_")
    bump_version(impl)
    return True


ctypedef object (*Vectorcall)(Op op, PyObject** args, size_t flagged_count, PyObject* keywords)


cdef class Resize(Op):
    """`resize_`, with a fast path for loops that reuse a buffer."""

    cdef Vectorcall dispatched

    def __cinit__(self, *args, **kwargs):
        self.dispatched, self.vectorcall = <Vectorcall>self.vectorcall, <void*>call_resize


cdef inline bint is_unwatched(tensor) noexcept:
    """Whether ops on this tensor can bypass autograd, dispatch modes and the backend."""
    if open_modes or not isinstance(tensor, Tensor):
        return False
    cdef TensorImpl impl = (<Tensor>tensor).impl
    return not (off_fast_path[impl.dense_id] or is_tracked(impl))


cdef inline bint load_plain_sizes(Geometry* geometry, PyObject** sizes, Py_ssize_t count) noexcept:
    cdef int overflow = 0
    if count == 1 and isinstance(<object>sizes[0], tuple):
        count, sizes = len(<tuple>sizes[0]), items_of(sizes[0])
    if count > MAX_DIMS:
        return False
    geometry.dim = count
    for i in range(count):
        if type(<object>sizes[i]) is not int:
            return False
        geometry.sizes[i] = PyLong_AsLongLongAndOverflow(<object>sizes[i], &overflow)
        if overflow:
            return False
    return True


cdef object call_resize(Resize op, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef Geometry geometry
    if keywords != NULL or count < 2 or not (
        is_unwatched(<object>args[0]) and load_plain_sizes(&geometry, args + 1, count - 1)
    ):
        return op.dispatched(op, args, flagged_count, keywords)
    cdef TensorImpl impl = (<Tensor>args[0]).impl
    check_not_held(impl, "resize_")
    if not resize_within_block(impl, &geometry):
        resize(impl, &geometry, True)
    return <object>args[0]


cdef dict STEERING = {"forms": METHOD, "mutates": ("input",), "holds": False, "any_dtype": True}
steering = declarer(Op, **STEERING)
query = declarer(Op, forms=METHOD, derivative=CONSTANT, dynamic=True, any_dtype=True)


def _same_shape(make, n):
    return make(n, n), (n, n)


@declarer(Resize, sample=_same_shape, **STEERING, role=Grow())
def resize_(input: Tensor, size: VarInts, *, keep_data: bool = True, memory_format=None) -> Tensor:
    """Give the tensor a new shape, on the same block if that is big enough and worth keeping.

    The storage's bytes are kept, unless `keep_data` is off. New elements are uninitialised.
    """
    cdef Geometry geometry
    load_sizes(&geometry, size, "resize_")
    model = None if memory_format is None else ops.empty(
        size, device=input.device, memory_format=memory_format, defer=True
    )
    resize(steerable(input, "resize_"), &geometry, keep_data)
    if model is not None:
        load_window(&geometry, size, model.stride(), input.impl.offset, "resize_")
        change_window(steerable(input, "resize_"), &geometry, "resize_")
    return input


@composite(role=Grow())
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format=None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    if memory_format is preserve_format:
        last = channels_last if the_template.ndim == 4 else channels_last_3d
        is_last = the_template.is_contiguous(memory_format=last)
        memory_format = last if is_last and not the_template.is_contiguous() else None
    return input.resize_(the_template.shape, memory_format=memory_format)


@steering(sample=_same_shape)
def reserve_(input: Tensor, size: VarInts) -> Tensor:
    """Make room for a shape, keeping the present data and shape. Shrinking will keep the block."""
    cdef TensorImpl impl = defined_impl(input, "reserve_")
    cdef Storage storage = impl.storage
    cdef Geometry geometry
    load_sizes(&geometry, size, "reserve_")
    make_dense(&geometry, impl)
    cdef int64_t need = bytes_needed(&geometry, impl.dtype, "reserve_"), had = storage.nbytes
    if need > had:
        move(storage, need, had, "reserve_")
    try:
        if storage.deferred:
            storage.materialize()
    except BaseException:
        if storage.deferred:
            storage.reallocate(max(had, bytes_seen(impl), bytes_others_see(impl)), 0)
        raise
    storage.marks |= RESERVED
    return input


cdef inline TensorImpl with_rows(Tensor tensor, Geometry* geometry, str op):
    cdef TensorImpl impl = steerable(tensor, op)
    if not dim_of(impl):
        raise RuntimeError(f"{op}: expected at least one dimension, got a 0-d tensor")
    load_geometry(geometry, impl)
    return impl


cdef int make_room(TensorImpl impl, Geometry* geometry, double wanted_rows) except -1:
    cdef Storage storage = impl.storage
    cdef int64_t rows = geometry.sizes[0]
    geometry.sizes[0] = max(rows, <int64_t>min(wanted_rows, 2.0**62))
    move(storage, bytes_needed(geometry, impl.dtype, "extend_"), storage.nbytes, "extend_")
    geometry.sizes[0] = rows
    storage.marks |= RESERVED
    return 0


@steering(sample=lambda make, n: (make(n, n), 0), role=Grow())
def extend_(input: Tensor, rows: int, growth_pct: float = 50) -> Tensor:
    """Append `rows` uninitialised rows. A full block grows by at least `growth_pct` percent."""
    cdef Geometry geometry
    cdef TensorImpl impl = with_rows(input, &geometry, "extend_")
    cdef int64_t added = rows, had = geometry.sizes[0]
    if not impl.contiguous:
        raise RuntimeError("extend_: expected a contiguous tensor, got a strided one")
    if added < 0 or add_overflows(had, added, &geometry.sizes[0]):
        raise RuntimeError(f"extend_: expected zero or more rows that fit 64 bits, got {rows}")
    if not growth_pct >= 0:
        raise RuntimeError(f"extend_: expected a growth_pct of zero or more, got {growth_pct}")
    make_dense(&geometry, impl)
    if bytes_needed(&geometry, impl.dtype, "extend_") > impl.storage.nbytes:
        make_room(impl, &geometry, ceil(had * (100 + growth_pct) / 100) if had else 0)
    change_window(impl, &geometry, "extend_")
    return input


@steering(sample=lambda make, n: (make(n, n), n))
def shrink_(input: Tensor, rows: int) -> Tensor:
    """Keep only the first `rows` rows. The block stays as it is."""
    cdef Geometry geometry
    cdef TensorImpl impl = with_rows(input, &geometry, "shrink_")
    if not 0 <= rows <= geometry.sizes[0]:
        raise RuntimeError(f"shrink_: expected 0 to {geometry.sizes[0]} rows, got {rows}")
    geometry.sizes[0] = rows
    change_window(impl, &geometry, "shrink_")
    return input


cdef int change_storage(
    TensorImpl impl, TensorImpl source, const Geometry* geometry, str op
) except -1:
    cdef Storage old = impl.storage
    cdef int version_index = impl.version_index
    check_not_held(impl, op)
    set_window(impl, source, geometry, op)
    old.versions[version_index] += impl.storage is old
    return 0


@steering(role=Memory())
def free_memory_(input: Tensor) -> Tensor:
    """Give up the tensor's block, keeping its shape. The next use of its data allocates again.

    If other tensors share the block, they keep it and this one no longer shares with them.
    """
    cdef TensorImpl impl = steerable(input, "free_memory_")
    cdef Storage storage = impl.storage
    cdef Geometry geometry
    if storage.deferred == BLANK:
        return input
    check_movable(storage, "free_memory_")
    if bytes_others_see(impl):
        load_geometry(&geometry, impl)
        make_dense(&geometry, impl)
        geometry.offset = 0
        fresh = allocate_strided(backend_of(impl), impl.dtype, &geometry, True, "free_memory_")
        change_storage(impl, fresh, &geometry, "free_memory_")
        return input
    storage.free()
    storage.versions[impl.version_index] += 1
    storage.marks &= ~RESERVED
    if storage.deferred and not is_pinned(storage):
        storage.reallocate(max(bytes_seen(impl), bytes_others_see(impl)), 0)
    return input


@query(role=Memory())
def capacity(input: Tensor) -> int:
    """The bytes that the tensor's storage holds: none while its allocation is deferred."""
    return 0 if input.impl.storage.deferred == BLANK else input.impl.storage.nbytes


@query(role=Memory())
def is_allocated(input: Tensor) -> bool:
    """Whether the tensor's storage has its block."""
    return input.impl.storage.deferred != BLANK


cdef int load_window(Geometry* geometry, size, stride, int64_t offset, str op) except -1:
    load_sizes(geometry, tuple(size), op)
    set_dense_strides(geometry)
    if stride is not None:
        stride = tuple(stride)
        if len(stride) != geometry.dim:
            raise RuntimeError(f"{op}: expected a stride for each size in {size}, got {stride}")
        for i in range(geometry.dim):
            geometry.strides[i] = stride[i]
    geometry.offset = offset
    return 0


@steering(sample=lambda make, n: (make(n), make(n)))
def set_(
    input: Tensor, source=None, storage_offset: int = 0, size: Ints | None = None,
    stride: Ints | None = None,
) -> Tensor:
    """Put the tensor on the memory of `source`, a tensor or a storage, or on none.

    Without `size` it takes a tensor's shape, strides and offset, or spans a whole storage.
    """
    cdef TensorImpl impl = defined_impl(input, "set_"), owner
    if not (thread_state().no_grad and input.is_leaf):  # as when a parameter is given new memory
        steerable(input, "set_")
    check_not_held(impl, "set_")
    cdef Geometry geometry
    load_window(&geometry, (0,) if size is None else size, stride or None, storage_offset, "set_")
    if source is None:
        owner = allocate_strided(backend_of(impl), impl.dtype, &geometry, False, "set_")
    elif isinstance(source, Tensor):
        owner = defined_impl(source, "set_")
        if owner.dtype != impl.dtype:
            raise RuntimeError(f"set_: expected a source of {input.dtype}, got {source.dtype}")
        geometry.offset += owner.offset
        if size is None:
            load_geometry(&geometry, owner)
    elif isinstance(getattr(source, "_anchor", None), Tensor):
        owner = defined_impl(source._anchor, "set_")
        if size is None:
            geometry.sizes[0] = owner.storage.nbytes // itemsize(impl.dtype) - storage_offset
    else:
        raise TypeError(f"set_: expected a Tensor or a storage, got {type(source).__name__}")
    if owner.dense_id != impl.dense_id:
        raise RuntimeError(
            f"set_: expected a source on {backend_of(impl).name}, got {backend_of(owner).name}"
        )
    cdef Storage storage = owner.storage
    cdef int64_t need = bytes_needed(&geometry, impl.dtype, "set_")
    if need > storage.nbytes:
        move(storage, need, storage.nbytes, "set_")
    change_storage(impl, owner, &geometry, "set_")
    return input


@query
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether both have the same storage, shape, strides and offset."""
    return input.impl.storage is tensor.impl.storage and (
        (input.impl.offset, shape_of(input.impl), input.stride())
        == (tensor.impl.offset, shape_of(tensor.impl), tensor.stride())
    )


# For code that treats a storage as a whole, such as `save`. Neither autograd nor a mode sees these.

def storage_of(Tensor tensor not None) -> Storage:
    """The storage that a tensor is on."""
    return defined_impl(tensor, "storage").storage


def bytes_in_use(Tensor tensor not None) -> int:
    """The leading bytes of a tensor's storage that it or any other tensor covers."""
    return max(bytes_seen(defined_impl(tensor, "storage")), bytes_others_see(tensor.impl))


def window(Tensor source not None, dtype_object dtype not None, size, stride, int64_t offset):
    """A tensor on the storage of `source`, but not an autograd view. No `stride` means dense."""
    cdef Geometry geometry
    load_window(&geometry, size, stride, offset, "storage")
    return wrap(new_alias(source.impl, dtype.code, &geometry, "storage"))
