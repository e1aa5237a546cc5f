"""Copies: between tensors, dtypes, layouts and devices."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport defined_impl, wrap
from c10.guts.dtype cimport (
    DType, Kind, dtype as dtype_object, dtype_of, is_complex, itemsize, real_dtype,
)
from c10.guts.geometry cimport Geometry, set_dense_strides
from c10.guts.overlap cimport may_overlap, overlaps_itself, same_elements
from c10.guts.scalar cimport Scalar, scalar_fits, unpack_scalar
from c10.guts.tensor_impl cimport (
    data_of, dim_of, is_tracked, load_geometry, new_alias, shape_of, sizes_of,
)
from c10.op.dispatch cimport FUNCTION, METHOD, Op, dispatch, kernel_for
from c10.op.pointwise cimport PointwiseKernel, number_tensor
from c10.op.promotion cimport Promotion, add_operand, dtype_of_number, promoted, start_promotion
from c10.op.registry cimport (
    allocate_dense, allocate_like, allocate_strided, backend_of, find_backend, is_intercepted,
    set_strides_like,
)
from c10.op.shapes cimport broadcasts_to
from c10.op.writing cimport begin_write

from c10.guts.dtype import dtypes
from c10.op.declare import composite, declarer, ops
from c10.op.formats import channels_last, channels_last_3d, contiguous_format, preserve_format
from c10.op.roles import Copy
from c10.op.transforms import LINEAR, like_input

# A self-overlapping tensor is filled one line at a time, and refused if it has more lines than
# this.
cdef int64_t MAX_FILLED_LINES = 4096


cdef inline int check_cast(int source, int target) except -1:
    if is_complex(source) and not is_complex(target) and target != DType.BOOL:
        from warnings import warn
        warn(f"Casting complex values to {dtype_of(target)} discards the imaginary part")
    return 0


cdef class CopyOp(Op):
    """The family of `copy_`, the one op that autograd differentiates as a write."""

    compiled_kernel_type = PointwiseKernel

    cdef object run(self, PyObject** args):
        cdef Tensor target = <Tensor>args[0]
        source = <object>args[1]
        if isinstance(source, Tensor):
            check_cast((<Tensor>source).impl.dtype, target.impl.dtype)
            source = ready_source(<Tensor>source, target.impl)
        else:
            check_fits(source, target.impl.dtype, "fill_")
        begin_write(target.impl, "copy_")
        if source is not None:
            copy_into(target, source)
        return target


def _batched_copy(level, op, args):
    target, source = args[:2]
    if isinstance(source, Tensor) and source.ndim > target.ndim:
        source = source.expand(target.shape)  # which says why it does not fit
    level.begin_write(target, op.name).copy_(level.aligned(source, target.ndim))
    return target


@declarer(CopyOp)(
    forms=METHOD, mutates=("input",), role=Copy("src"), kernel_parameters="out source",
    any_dtype=True, batch=_batched_copy, sample=lambda make, n: (make(n, n), make(n, n)),
)
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Copy `src` into this tensor, broadcasting it and converting its dtype and device.

    Its kernel converts from the dtype of `source` to that of `out`.
    """


cdef Op copy_op = copy_


cdef Tensor dispatch_copy(Tensor target, source):
    cdef PyObject* args[3]
    args[0], args[1], args[2] = <PyObject*>target, <PyObject*>source, <PyObject*><object>False
    return dispatch(copy_op, args)


cdef Tensor ready_source(Tensor source, TensorImpl target):
    """The source as `copy_into` needs it, or None if it is the target already."""
    if not broadcasts_to(source.impl, target):
        raise RuntimeError(
            f"copy_: expected a source that broadcasts to {shape_of(target)}, "
            f"got {shape_of(source.impl)}"
        )
    if source.impl.dense_id != target.dense_id:
        return transfer(source, backend_of(target), target.dtype)
    if not may_overlap(source.impl, target):
        return source
    return None if same_elements(source.impl, target) else dense_copy(source, source.impl.dtype)


cdef int copy_into(Tensor target, source) except -1:
    cdef PyObject* operand = <PyObject*>source
    if not target.impl.numel:
        return 0
    if not backend_of(target.impl).is_host and (
        is_complex(target.impl.dtype) or is_complex(dtype_of_source(source))
    ):
        return copy_parts(target, source)
    kernel = kernel_for(copy_op, target.impl.type_id)
    if isinstance(kernel, PointwiseKernel):
        return (<PointwiseKernel>kernel).launch(target.impl, &operand, 1, target.impl.dtype)
    return call_copy_kernel(kernel, target, source)


cdef inline int dtype_of_source(source) noexcept:
    return (<Tensor>source).impl.dtype if isinstance(source, Tensor) else dtype_of_number(source)


cdef Tensor part_of(Tensor tensor, int index):
    """A complex tensor's real or imaginary parts, as an alias that no dispatch mode sees made."""
    cdef Geometry geometry
    load_geometry(&geometry, tensor.impl)
    for i in range(geometry.dim):
        geometry.strides[i] *= 2 if geometry.sizes[i] > 1 else 0
    geometry.offset = 2 * geometry.offset + index
    return wrap(new_alias(tensor.impl, real_dtype(tensor.impl.dtype), &geometry, "copy_"))


cdef int copy_parts(Tensor target, source) except -1:
    """Only the host's kernel knows complex dtypes."""
    real, imag = source, 0
    if not isinstance(source, Tensor):
        real, imag = source.real, source.imag
    elif is_complex((<Tensor>source).impl.dtype):
        real, imag = part_of(source, 0), part_of(source, 1)
    if is_complex(target.impl.dtype):
        copy_into(part_of(target, 0), real)
        return copy_into(part_of(target, 1), imag)
    return copy_into(target, (real != 0) | (imag != 0) if target.impl.dtype == DType.BOOL else real)


cdef int call_copy_kernel(kernel, Tensor target, source) except -1:
    if not isinstance(source, Tensor):
        source = number_tensor(source, target.impl.dtype, backend_of(target.impl))
    if kernel(target, source.expand(shape_of(target.impl))) is NotImplemented:
        raise NotImplementedError("copy_: its kernel declined, and it has no definition")
    return 0


cdef int check_fits(number, int dtype, str op) except -1:
    cdef Scalar scalar
    unpack_scalar(number, &scalar)
    # As in PyTorch, a small negative integer may wrap into uint8.
    if dtype == DType.UINT8 and scalar.kind == Kind.INTEGRAL and -255 <= scalar.integer < 0:
        return 0
    if not scalar_fits(scalar, dtype):
        raise RuntimeError(f"{op}: expected a value that {dtype_of(dtype)} can hold, got {number}")
    return 0


cdef Tensor dense_copy(Tensor source, int dtype):
    cdef Tensor copy = allocate_like(source.impl, dtype, "copy_")
    copy_into(copy, source)
    return copy


cdef Tensor transfer(Tensor source, BackendBase backend, int spare_dtype):
    """A dense copy on another backend, in `spare_dtype` if it lacks the source's dtype."""
    cdef int dtype = source.impl.dtype
    if not backend.dtypes_mask >> dtype & 1:
        dtype = spare_dtype
    if dtype != source.impl.dtype or not source.impl.contiguous:
        source = dense_copy(source, dtype)
    cdef Tensor copy = allocate_in_format(source.impl, backend, dtype, contiguous_format, "to")
    cdef int64_t nbytes = copy.impl.numel * itemsize(dtype)
    cdef int64_t start = source.impl.offset * itemsize(dtype)
    cdef bytearray staged
    if not nbytes:
        return copy
    if backend_of(source.impl).is_host:
        copy.impl.storage.write(0, data_of(source.impl), nbytes)
    elif backend.is_host:
        source.impl.storage.read(start, data_of(copy.impl), nbytes)
    else:
        staged = bytearray(nbytes)
        source.impl.storage.read(start, <char*>staged, nbytes)
        copy.impl.storage.write(0, <char*>staged, nbytes)
    return copy


cdef inline int channels_last_dims(format):
    """The dimensions of a tensor in this format, or 0 unless it puts the channels last."""
    return 4 if format is channels_last else 5 if format is channels_last_3d else 0


cdef int set_format_strides(Geometry* geometry, TensorImpl model, format, str op) except -1:
    if format is None or format is preserve_format:
        set_strides_like(geometry, model)
    elif format is contiguous_format:
        set_dense_strides(geometry)
    elif not channels_last_dims(format):
        raise TypeError(f"{op}: expected a memory format, got {format!r}")
    elif geometry.dim != channels_last_dims(format):
        raise RuntimeError(
            f"{op}: expected {channels_last_dims(format)} dimensions for {format.name}, "
            f"got {geometry.dim}"
        )
    else:
        set_dense_strides(geometry)
        geometry.strides[1] = 1
        for i in range(2, geometry.dim):
            geometry.strides[i] *= geometry.sizes[1]
    return 0


cdef Tensor allocate_in_format(TensorImpl model, BackendBase backend, int dtype, format, str op):
    cdef Geometry geometry
    if format is contiguous_format or format is None and model.contiguous:
        return allocate_dense(backend, dtype, sizes_of(model), dim_of(model), op)
    load_geometry(&geometry, model)
    set_format_strides(&geometry, model, format, op)
    return wrap(allocate_strided(backend, dtype, &geometry, False, op))


cdef bint is_in_format(TensorImpl impl, format, str op) except -1:
    cdef Geometry actual, wanted
    if format is None or format is contiguous_format or format is preserve_format:
        return impl.contiguous
    if channels_last_dims(format) not in (0, dim_of(impl)):
        return False
    load_geometry(&actual, impl)
    load_geometry(&wanted, impl)
    set_format_strides(&wanted, impl, format, op)
    for i in range(actual.dim):
        if actual.sizes[i] > 1 and actual.strides[i] != wanted.strides[i]:
            return False
    return True


@composite(
    role=Copy("input"), derivative=lambda grad: grad, tangent=LINEAR, batch=like_input,
    any_dtype=True,
)
def clone(input: Tensor, *, memory_format=None) -> Tensor:
    """A copy of the tensor."""
    cdef TensorImpl impl = input.impl
    cdef Tensor copy = allocate_in_format(
        impl, backend_of(impl), impl.dtype, memory_format, "clone"
    )
    copy_into(copy, input)
    return copy


@composite(
    forms=0,
    role=Copy("input"),
    derivative=lambda grad, input_device: grad.to(input_device),
    tangent=LINEAR,
    batch=like_input,
    any_dtype=True,
    sample=lambda make, n: (make(n, n), dtype_of(DType.FLOAT64), None, None),
)
def to_copy(input: Tensor, dtype: dtype, device: Device | None, memory_format) -> Tensor:
    """A copy of the tensor with another dtype, device or layout."""
    cdef BackendBase backend = backend_of(input.impl) if device is None else find_backend(device)
    check_cast(input.impl.dtype, (<dtype_object?>dtype).code)
    if backend.dense_id != input.impl.dense_id:
        input = transfer(input, backend, (<dtype_object?>dtype).code)
        if input.impl.dtype == (<dtype_object?>dtype).code:
            if not channels_last_dims(memory_format):
                return input
    cdef Tensor copy = allocate_in_format(
        input.impl, backend, (<dtype_object?>dtype).code, memory_format, "to"
    )
    copy_into(copy, input)
    return copy


cdef Op to_copy_op = to_copy


cdef Tensor converted(Tensor input, dtype_object wanted, device, format, bint copy):
    cdef PyObject* args[4]
    defined_impl(input, "to")
    if device is not None and find_backend(device).device is backend_of(input.impl).device:
        device = None
    if not copy and device is None and wanted.code == input.impl.dtype:
        if format is None or format is preserve_format or is_in_format(input.impl, format, "to"):
            return input
        # As in PyTorch, any layout but channels-last counts as contiguous_format here.
        last = channels_last if dim_of(input.impl) == 4 else channels_last_3d
        if format is contiguous_format and not is_in_format(input.impl, last, "to"):
            return input
    args[0], args[1] = <PyObject*>input, <PyObject*>wanted
    if device is not None:
        device = find_backend(device).device
    args[2], args[3] = <PyObject*>device, <PyObject*>format
    return dispatch(to_copy_op, args)


@composite(forms=METHOD, sample=lambda make, n: (make(n, n), dtype_of(DType.FLOAT64)))
def to(
    input: Tensor, device=None, dtype=None, non_blocking=False, copy=False, *, memory_format=None
) -> Tensor:
    """The tensor with another dtype or device: `to(dtype)`, `to(device, dtype)` or `to(other)`.

    It is the tensor itself if nothing changes, unless `copy`.
    """
    if isinstance(device, Tensor) or is_dtype(device):
        if isinstance(dtype, bool):
            copy = copy or non_blocking  # these forms have one parameter fewer before `copy`
        elif dtype is not None:
            raise TypeError(f"to: expected one dtype, got {device!r} and {dtype!r}")
        device, dtype = (None, device) if is_dtype(device) else (device.device, device.dtype)
    if dtype is not None and not is_dtype(dtype):
        raise TypeError(f"to: expected a dtype, got {dtype!r}")
    wanted = dtype_of(input.impl.dtype) if dtype is None else PYTHON_TYPES.get(dtype, dtype)
    return converted(input, wanted, device, memory_format, copy)


cdef dict PYTHON_TYPES = {
    float: dtype_of(DType.FLOAT64), int: dtype_of(DType.INT64), bool: dtype_of(DType.BOOL),
    type(1j): dtype_of(DType.COMPLEX128),
}


cdef inline bint is_dtype(value) except -1:
    return isinstance(value, dtype_object) or (isinstance(value, type) and value in PYTHON_TYPES)


def _declare_cast(str name, dtype_object wanted):
    def cast(input: Tensor, *, memory_format=None) -> Tensor:
        return converted(input, wanted, None, memory_format, False)

    composite(cast, name=name, forms=METHOD, doc=f"The tensor as {wanted.name}.")


for _name, _dtype in dict(
    bool="bool", byte="uint8", char="int8", short="int16", int="int32", long="int64",
    half="float16", bfloat16="bfloat16", float="float32", double="float64", cfloat="complex64",
    cdouble="complex128",
).items():
    _declare_cast(_name, dtypes[_dtype])


@composite(forms=FUNCTION)
def result_type(tensor: Operand, other: Operand) -> dtype:
    """The dtype of arithmetic on the two operands."""
    cdef Promotion promotion = start_promotion()
    add_operand(&promotion, tensor)
    add_operand(&promotion, other)
    return dtype_of(promoted(&promotion))


@composite(forms=METHOD)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return to(input, other)


@composite(forms=METHOD)
def contiguous(input: Tensor, memory_format=None) -> Tensor:
    """The tensor itself if it is dense, else a dense copy."""
    if is_in_format(defined_impl(input, "contiguous"), memory_format, "contiguous"):
        return input
    return clone(input, memory_format=memory_format or contiguous_format)


@composite(forms=METHOD)
def is_contiguous(input: Tensor, memory_format=None) -> bool:
    """Whether the elements lie in memory in order and without gaps."""
    return is_in_format(defined_impl(input, "is_contiguous"), memory_format, "is_contiguous")


@composite(sample=lambda make, n: (make(n, n), 3))
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to a number or to a 0-d tensor."""
    if isinstance(value, Tensor) and dim_of((<Tensor>value).impl):
        raise RuntimeError(f"fill_: expected a 0-d value, got shape {tuple(value.shape)}")
    return fill_distinct(input, value)


cdef Tensor fill_distinct(Tensor target, value):
    """Fill a tensor that overlaps itself, which is safe because every write is the same value."""
    cdef Tensor part = target
    if not target.impl.contiguous and target.impl.numel:
        for dim, stride in enumerate(target.stride()):
            if stride == 0:
                part = part.narrow(dim, 0, 1)
    if not part.impl.contiguous and overlaps_itself(part.impl):
        sizes = part.squeeze().shape
        if part.impl.numel // max(sizes) <= MAX_FILLED_LINES:
            value = value.clone() if isinstance(value, Tensor) else value
            for index in range(min(sizes)):
                fill_distinct(part.squeeze().select(sizes.index(min(sizes)), index), value)
            return target
    dispatch_copy(part, value)
    return target


@composite(forms=FUNCTION, sample=lambda make, n: (make(n, n), 3))
def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input` with every element set to `value`."""
    # A clone keeps the input in the graph, where its gradient is zero.
    cdef bint may_be_tracked = is_tracked(input.impl) or is_intercepted(input.impl)
    return fill_(clone(input) if may_be_tracked else ops.empty_like(input), value)


@composite
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_distinct(input, 0)
