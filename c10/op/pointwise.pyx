"""The pointwise family: broadcasting, promotion, layout and overlap, once for every backend."""

from cpython.object cimport PyTypeObject
from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport wrap
from c10.guts.array_ref cimport ArrayRef, array_ref, equals
from c10.guts.cpython cimport items_of, type_of
from c10.guts.dtype cimport (
    DTYPE_COUNT, DType, Element, Kind, arithmetic_dtype, complex_dtype, default_float, dtype_of,
    is_basic, is_complex, itemsize, kind_of, promote as promote_pair, real_dtype,
)
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.iter_args cimport IterArgs, is_instance, next_arg
from c10.guts.overlap cimport may_overlap, same_elements
from c10.guts.scalar cimport Scalar, kind_of_number, scalar_fits, store_scalar, unpack_scalar
from c10.guts.small_vector cimport as_array_ref
from c10.guts.tensor_impl cimport dim_of, shape_of, sizes_of, strides_of
from c10.op.dispatch cimport args_tuple, kernel_for, tensors_in
from c10.op.promotion cimport Promotion, add_operand, dtype_of_number, promoted, start_promotion
from c10.op.registry cimport (
    allocate, allocate_dense, allocate_strided, backend_of, backends, find_backend,
    set_strides_like,
)
from c10.op.shapes cimport broadcast_sizes
from c10.op.writing cimport begin_write, check_castable

from types import SimpleNamespace

from c10.op.table import ops

cdef extern from *:
    int trailing_zeros "__builtin_ctz"(unsigned int value)

# The .pxd's enums, for declarations in Python. `cpdef enum` would import the slow `enum` module.
PROMOTIONS = COMMON, TO_FLOAT, TO_BOOL, LOGICAL, FIRST, TO_NUMBER
KINDS = BOOLS, INTEGERS, FLOATS
Rules = SimpleNamespace(
    NO_BOOLS=NO_BOOLS, SAME_DTYPE=SAME_DTYPE, FITTING=FITTING, BOUNDS=BOUNDS,
    SINGLE_VALUE=SINGLE_VALUE, NUMBERS_ALONE=NUMBERS_ALONE, REAL_RESULT=REAL_RESULT,
    COMPLEX_RESULT=COMPLEX_RESULT,
)


# The dtypes, device and result shape of one call.
cdef struct PointwiseCall:
    int compute
    int result
    int dense_id
    bint mixes_devices
    bint contiguous  # whether every operand is contiguous
    int dim
    const int64_t* sizes  # of the result: an operand's own, or those of `geometry`
    Geometry geometry


cdef class PointwiseKernel:
    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        return False

    cdef Tensor run_plainly(self, Op op, PyObject** operands, Tensor out):
        return None


cdef class Pointwise(Op):
    """An op whose body, if it is not a primitive, is its definition.

    The definition gets its Tensor and Operand parameters as tensors of the dtype to compute in,
    and its other parameters, which are numbers that take no part in promotion, as they came.
    """

    compiled_kernel_type = PointwiseKernel

    def __init__(
        self, body, *, bint primitive=False, Promote promote=COMMON,
        int accepts=BOOLS | INTEGERS | FLOATS, refusal=NotImplementedError, int rules=0,
        **declaration,
    ):
        if promote in (TO_BOOL, LOGICAL):
            declaration.setdefault("derivative", {})
        Op.__init__(self, body, **declaration)
        self.definition = None if primitive else body
        self.promote, self.refusal = promote, refusal
        self.accepts = accepts if self.complex is None else accepts | COMPLEXES
        self.rules, self.by_value = rules, rules & BOUNDS or promote == TO_BOOL
        for i, annotation in enumerate(self.signature.annotations):
            if annotation not in ("Tensor", "Operand", "Mask", "Number", "float", "int", "bool"):
                raise TypeError(f"{self.name}: expected tensors and numbers, got {annotation}")
            self.masks |= (annotation == "Mask") << i
            self.promoting |= (annotation in ("Tensor", "Operand")) << i

    def usual_kernel_parameters(self) -> tuple:
        return ("out", *self.signature.names)

    def dtypes_for(self, tuple args not None) -> tuple:
        """The dtype that bound arguments are computed in, and that of the result."""
        cdef PointwiseCall call
        if not self.signature.matches(items_of(<PyObject*>args), len(args)):
            raise TypeError(f"{self.name}: expected bound arguments, got {args!r}")
        items = items_of(<PyObject*>args)
        choose_dtypes(self, items, &call, common_dtype(self, items), self.rules)
        return dtype_of(call.compute), dtype_of(call.result)

    cdef object run(self, PyObject** args):
        result = try_plainly(self, args, None)
        return run_resolved(self, args, None) if result is None else result

    cdef object run_into(self, PyObject** args, Tensor out):
        result = try_plainly(self, args, out)
        return run_resolved(self, args, out) if result is None else result

    cdef object decompose(self, PyObject** args):
        cdef PointwiseCall call
        resolve(self, args, &call)
        return run_definition(self, args, &call)


cdef inline bint is_compiled(PyObject* kernel) noexcept:
    # One step up the bases finds nearly every kernel's class without a search.
    return type_of(kernel).tp_base == <PyTypeObject*>PointwiseKernel


cdef inline object try_plainly(Pointwise op, PyObject** args, Tensor out):
    kernel = op.recent_kernel
    if not is_compiled(<PyObject*>kernel):
        return None
    return (<PointwiseKernel>kernel).run_plainly(op, args, out)


cdef object run_resolved(Pointwise op, PyObject** args, Tensor out):
    cdef PointwiseCall call
    resolve(op, args, &call)
    if out is None or not can_write(op, args, &call, out):
        return compute_fresh(op, args, &call)
    kernel = kernel_for(op, out.impl.type_id)
    if kernel is not None:
        begin_write(out.impl, op.name)
        if run_kernel(op, kernel, out, args, &call):
            return out
    # The caller copies the result to `out`, so it need not be a copy of an operand already.
    return run_definition(op, args, &call, <PyObject*>out == args[0])


# Every small op passes through here, so impls are read through raw pointers, with no refcounting.

cdef inline PyObject* impl_in(PyObject* arg) noexcept:
    """NULL for a number."""
    return <PyObject*>(<Tensor>arg).impl if is_instance(arg, <PyTypeObject*>Tensor) else NULL


cdef inline ArrayRef sizes_in(PyObject* impl) noexcept:
    return as_array_ref(&(<TensorImpl>impl).sizes)


cdef inline bint has_sizes(PyObject* impl, const PointwiseCall* call) noexcept:
    return equals(sizes_in(impl), array_ref(call.sizes, call.dim))


cdef inline void own_sizes(PointwiseCall* call) noexcept:
    cdef int i
    for i in range(call.dim):
        call.geometry.sizes[i] = call.sizes[i]
    call.sizes, call.geometry.dim = call.geometry.sizes, call.dim


cdef int broadcast_operands(
    Pointwise op, PyObject** args, PyObject* first, PointwiseCall* call
) except -1:
    cdef PyObject* impl
    cdef Py_ssize_t i
    own_sizes(call)
    for i in range(op.signature.count):
        impl = impl_in(args[i])
        if impl != NULL and impl != first:
            broadcast_sizes(&call.geometry, sizes_in(impl).data, sizes_in(impl).size, op.name)
    call.dim = call.geometry.dim
    return 0


cdef inline int resolve(Pointwise op, PyObject** args, PointwiseCall* call) except -1:
    cdef PyObject* impl
    cdef PyObject* first = NULL
    cdef Py_ssize_t i
    cdef unsigned int promoting = op.promoting
    cdef unsigned int dtypes = 0, kinds = 0  # bits for the tensors and the numbers that promote
    cdef unsigned int devices = 0
    cdef bint contiguous = True, alike = True
    for i in range(op.signature.count):
        impl = impl_in(args[i])
        if impl == NULL:
            kinds |= (promoting >> i & 1) << kind_of_number(<object>args[i])
            continue
        contiguous &= (<TensorImpl>impl).contiguous
        if promoting >> i & 1:
            dtypes |= 1U << (<TensorImpl>impl).dtype
        elif (<TensorImpl>impl).dtype != DType.BOOL:
            refuse_mask(op, i, (<TensorImpl>impl).dtype)
        if first == NULL:
            first = impl
            continue
        devices |= (<TensorImpl>impl).dense_id ^ (<TensorImpl>first).dense_id
        if (<TensorImpl>impl).sizes.size:
            alike &= equals(sizes_in(impl), sizes_in(first))
    call.contiguous, call.mixes_devices = contiguous, devices != 0
    if first == NULL:
        resolve_for_numbers(op, call)
    else:
        call.dense_id = common_device(op, args) if devices else (<TensorImpl>first).dense_id
        call.sizes, call.dim = sizes_in(first).data, sizes_in(first).size
        if not alike:
            broadcast_operands(op, args, first, call)
    # Usually the tensors have one numeric dtype, and the numbers are of no higher kind, nor bools.
    cdef int dtype = trailing_zeros(dtypes | 1U << DTYPE_COUNT)
    if dtypes == 1U << dtype and dtype != DType.BOOL and not kinds & ~(
        (2U << kind_of(dtype)) - 2
    ):
        return choose_dtypes(op, args, call, dtype, op.rules & ~(NO_BOOLS | SAME_DTYPE))
    return choose_mixed_dtypes(op, args, call)


cdef int resolve_for_numbers(Pointwise op, PointwiseCall* call) except -1:
    if not op.rules & NUMBERS_ALONE:
        raise TypeError(f"{op.name}: expected at least one Tensor, got only numbers")
    call.dense_id, call.sizes, call.dim = find_backend(None).dense_id, call.geometry.sizes, 0
    return 0


cdef int choose_mixed_dtypes(Pointwise op, PyObject** args, PointwiseCall* call) except -1:
    return choose_dtypes(op, args, call, common_dtype(op, args), op.rules)


cdef int refuse_mask(Pointwise op, int index, int dtype) except -1:
    return refuse(op, index, "to be of c10.bool", dtype_of(dtype))


cdef int common_device(Pointwise op, PyObject** args) except -1:
    cdef IterArgs walk = tensors_in(op, args)
    cdef TensorImpl impl
    cdef BackendBase backend, found = None
    while next_arg(&walk):
        impl = (<Tensor>walk.current).impl
        backend = backend_of(impl)
        if backend is None:
            raise RuntimeError(f"{op.name}: expected a defined tensor, got an undefined one")
        if dim_of(impl) or not backend.is_host:
            # A level of vmap is a backend of its own, on the device of the tensors beneath it.
            if found is not None and found is not backend and found.device != backend.device:
                raise RuntimeError(
                    f"{op.name}: expected tensors on one device, "
                    f"got {found.device} and {backend.device}"
                )
            found = backend
    return found.dense_id


cdef int common_dtype(Pointwise op, PyObject** args) noexcept:
    cdef Promotion promotion = start_promotion()
    cdef int i
    for i in range(op.signature.count):
        if op.promoting >> i & 1:
            add_operand(&promotion, <object>args[i])
            if op.promote == FIRST:
                break
    return max(promoted(&promotion), 0)


cdef inline int choose_dtypes(
    Pointwise op, PyObject** args, PointwiseCall* call, int common, int rules
) except -1:
    if not op.accepts >> kind_of(common) & 1:
        refuse_kind(op, common)
    if op.promote == TO_FLOAT and kind_of(common) < Kind.FLOATING:
        common = default_float
    elif op.promote == TO_NUMBER and common == DType.BOOL:
        common = DType.INT64
    call.compute = DType.BOOL if op.promote == LOGICAL else common
    call.result = DType.BOOL if op.promote == TO_BOOL else call.compute
    if op.by_value and kind_of(common) == Kind.INTEGRAL and common != DType.INT64:
        call.compute = dtype_keeping_values(op, args, common)
    if rules & (REAL_RESULT | COMPLEX_RESULT):
        call.result = real_dtype(common) if rules & REAL_RESULT else complex_dtype(common)
    if rules & ~(NUMBERS_ALONE | REAL_RESULT | COMPLEX_RESULT):
        check_rules(op, args, call.result)
    return 0


cdef int refuse_kind(Pointwise op, int dtype) except -1:
    names = "bool", "integer", "floating", "complex"
    kinds = [name for i, name in enumerate(names) if op.accepts >> i & 1]
    raise op.refusal(f"{op.name}: expected {' or '.join(kinds)} operands, got {dtype_of(dtype)}")


cdef int check_rules(Pointwise op, PyObject** args, int result) except -1:
    cdef PyObject* impl
    cdef int i, dtype, first = -1
    for i in range(op.signature.count):
        if not op.promoting >> i & 1:
            continue
        impl = impl_in(args[i])
        if impl == NULL:
            dtype = dtype_of_number(<object>args[i])
            if op.rules & (FITTING | BOUNDS):
                check_number(op, i, <object>args[i], result)
        else:
            dtype = (<TensorImpl>impl).dtype
            if (<TensorImpl>impl).sizes.size:
                if op.rules & SAME_DTYPE and first >= 0 and dtype != first:
                    refuse(op, i, f"to be of {dtype_of(first)}", dtype_of(dtype))
                if op.rules & SINGLE_VALUE and i == op.signature.count - 1:
                    refuse(op, i, "to have no dimensions", f"shape {shape_of(<TensorImpl>impl)}")
                first = dtype
        if op.rules & NO_BOOLS and dtype == DType.BOOL:
            refuse(op, i, "to be numeric", "a bool; for masks use `~` or `^`")
    return 0


cdef inline int check_number(Pointwise op, int index, number, int dtype) except -1:
    cdef Scalar scalar
    unpack_scalar(number, &scalar)
    if scalar_fits(scalar, dtype):
        return 0
    if op.rules & BOUNDS:
        if op.signature.names[index].startswith("min" if scalar.real < 0 else "max"):
            return 0
    elif dtype == DType.UINT8 and scalar.kind == Kind.INTEGRAL and -255 <= scalar.integer < 0:
        return 0  # As in PyTorch, this wraps.
    return refuse(op, index, f"to be a value that {dtype_of(dtype)} can hold", number)


cdef int refuse(Pointwise op, int index, str expected, got) except -1:
    raise RuntimeError(f"{op.name}: expected '{op.signature.names[index]}' {expected}, got {got}")


cdef int dtype_keeping_values(Pointwise op, PyObject** args, int dtype) except -1:
    cdef Scalar scalar
    cdef int i
    for i in range(op.signature.count):
        if not op.promoting >> i & 1:
            continue
        if isinstance(<object>args[i], Tensor):
            dtype = promote_pair(dtype, (<Tensor>args[i]).impl.dtype)
        else:
            unpack_scalar(<object>args[i], &scalar)
            if not scalar_fits(scalar, dtype):
                return DType.INT64
    return dtype


cdef bint overlaps_an_operand(PyObject** args, int count, TensorImpl out) noexcept:
    cdef PyObject* impl
    cdef int i
    for i in range(count):
        impl = impl_in(args[i])
        if impl != NULL and impl != <PyObject*>out and may_overlap(<TensorImpl>impl, out):
            if not same_elements(<TensorImpl>impl, out):
                return True
    return False


cdef bint converts_bools(Pointwise op, Tensor out) except -1:
    """Whether the kernel can store a result of bools as the numbers that `out` holds."""
    return is_basic(out.impl.dtype) and hasattr(kernel_for(op, out.impl.type_id), "converts_bools")


cdef bint can_write(Pointwise op, PyObject** args, PointwiseCall* call, Tensor out) except -1:
    check_castable(call.result, out.impl, op.name)
    return (
        (out.impl.dtype == call.result or call.result == DType.BOOL and converts_bools(op, out))
        and out.impl.dense_id == call.dense_id
        and has_sizes(<PyObject*>out.impl, call)
        and not overlaps_an_operand(args, op.signature.count, out.impl)
    )


cdef inline object compute_fresh(Pointwise op, PyObject** args, PointwiseCall* call):
    cdef PyObject* backend = items_of(<PyObject*>backends)[call.dense_id]
    cdef PyObject* model = NULL if call.contiguous else layout_to_follow(op, args, call)
    cdef Tensor out
    if model == NULL:
        out = allocate_dense(<BackendBase>backend, call.result, call.sizes, call.dim, op.name)
    else:
        out = allocate_following(op, <TensorImpl>model, call)
    kernel = kernel_for(op, out.impl.type_id)
    if kernel is not None and run_kernel(op, kernel, out, args, call):
        return out
    out = None
    return run_definition(op, args, call)


cdef Tensor allocate_following(Pointwise op, TensorImpl model, PointwiseCall* call):
    own_sizes(call)
    set_strides_like(&call.geometry, model)
    return wrap(
        allocate_strided(backends[call.dense_id], call.result, &call.geometry, False, op.name)
    )


cdef PyObject* layout_to_follow(Pointwise op, PyObject** args, const PointwiseCall* call) noexcept:
    """The operand whose stride order the result copies, or NULL for a contiguous result."""
    cdef PyObject* impl
    cdef int i
    if op.rules & SINGLE_VALUE:
        return NULL  # PyTorch's masked_fill gives a dense result, and programs go on to view it
    for i in range(op.signature.count):
        impl = impl_in(args[i])
        if impl != NULL and has_sizes(impl, call) and not is_expanded(<TensorImpl>impl):
            return NULL if (<TensorImpl>impl).contiguous else impl
    return NULL


cdef inline bint is_expanded(TensorImpl impl) noexcept:
    cdef int i
    for i in range(dim_of(impl)):
        if strides_of(impl)[i] == 0 and sizes_of(impl)[i] > 1:
            return True
    return False


cdef inline bint run_kernel(
    Pointwise op, kernel, Tensor out, PyObject** args, PointwiseCall* call
) except -1:
    if not (is_compiled(<PyObject*>kernel) or isinstance(kernel, PointwiseKernel)):
        return launch_on_tensors(op, kernel, out, args, call)
    if call.mixes_devices:
        return launch_after_moving(op, <PointwiseKernel>kernel, out, args, call)
    return (<PointwiseKernel>kernel).launch(out.impl, args, op.signature.count, call.compute)


cdef bint launch_after_moving(
    Pointwise op, PointwiseKernel kernel, Tensor out, PyObject** args, PointwiseCall* call
) except -1:
    """A 0-d operand on the host goes as a number, which needs no copy to the device."""
    cdef tuple given = args_tuple(args, op.signature.count)
    cdef tuple moved = tuple([
        arg if not isinstance(arg, Tensor) or (<Tensor>arg).impl.dense_id == out.impl.dense_id
        else arg.to(out.device) if op.masks >> i & 1 else arg.item()
        for i, arg in enumerate(given)
    ])
    return kernel.launch(out.impl, items_of(<PyObject*>moved), len(moved), call.compute)


cdef bint launch_on_tensors(
    Pointwise op, kernel, Tensor out, PyObject** args, PointwiseCall* call
) except -1:
    shape = shape_of(out.impl)
    operands = [
        as_operand(op, args, i, call.compute, call).expand(shape) for i in range(op.signature.count)
    ]
    if op.promote == TO_BOOL or op.rules & (REAL_RESULT | COMPLEX_RESULT) or (
        call.compute == call.result
    ):
        return kernel(out, *operands) is not NotImplemented
    wide = out.new_empty(shape, dtype=dtype_of(call.compute))
    if kernel(wide, *operands) is NotImplemented:
        return False
    out.copy_(wide)
    return True


cdef Tensor as_operand(Pointwise op, PyObject** args, int index, int dtype, PointwiseCall* call):
    cdef BackendBase backend = backends[call.dense_id]
    arg = <object>args[index]
    if not isinstance(arg, Tensor):
        return arg_as_tensor(arg, dtype, backend)
    if op.masks >> index & 1:
        dtype = DType.BOOL
    if (<Tensor>arg).impl.dtype == dtype and not call.mixes_devices:
        return arg
    return arg.to(backend.device, dtype_of(dtype))


cdef Tensor arg_as_tensor(number, int dtype, BackendBase backend):
    # Through an op, so that a tracer that sees the definition sees this too.
    return ops.scalar_tensor(number, dtype=dtype_of(dtype), device=backend.device)


cdef object run_definition(Pointwise op, PyObject** args, PointwiseCall* call, bint fresh=True):
    # A chain of ops would round a 16-bit float at every step, where a kernel rounds once.
    cdef int i, dtype = call.compute
    cdef BackendBase backend = backends[call.dense_id]
    definition = op.complex_definition() if is_complex(dtype) else op.definition
    if definition is None:
        raise NotImplementedError(f"{op.name}: there is no kernel for {dtype_of(call.compute)}")
    own_sizes(call)  # `decompose` may come here without a hold on the operands
    if op.promote != TO_BOOL and backend.dtypes_mask >> arithmetic_dtype(dtype) & 1:
        dtype = arithmetic_dtype(dtype)
    operands = tuple([
        as_operand(op, args, i, dtype, call) if (op.promoting | op.masks) >> i & 1
        else <object>args[i]
        for i in range(op.signature.count)
    ])
    cdef Tensor result = <Tensor?>op.signature.call(definition, items_of(<PyObject*>operands))
    if not has_sizes(<PyObject*>result.impl, call):
        result = result.expand(int_tuple(call.sizes, call.dim)).contiguous()
    cdef bint shared = False
    cdef IterArgs walk = tensors_in(op, args)
    while fresh and next_arg(&walk):
        shared |= (<Tensor>walk.current).impl.storage is result.impl.storage
    return result.to(dtype_of(call.result), copy=shared)


cdef Tensor number_tensor(number, int dtype, BackendBase backend):
    cdef Geometry geometry
    cdef Scalar scalar
    cdef Element element
    geometry.dim = 0
    unpack_scalar(number, &scalar)
    store_scalar(&element, dtype, scalar)
    cdef Tensor tensor = allocate(backend, dtype, &geometry, "scalar_tensor")
    tensor.impl.storage.write(0, &element, itemsize(dtype))
    return tensor
