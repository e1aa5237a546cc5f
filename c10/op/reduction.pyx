"""The families of ops that work along dimensions: `dim`, `keepdim` and `dtype`, checked once."""

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.array_ref cimport array_ref, equals
from c10.guts.dtype cimport (
    DType, arithmetic_dtype, default_float, dtype, dtype_of, is_complex, is_differentiable, promote,
    real_dtype,
)
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.iter_args cimport IterArgs, items_of, next_arg
from c10.guts.overlap cimport may_overlap
from c10.guts.tensor_impl cimport dim_of, same_sizes, shape_of, sizes_of, sizes_ref
from c10.op.dispatch cimport args_tuple, kernel_for, tensors_in
from c10.op.registry cimport allocate, backend_of, is_intercepted
from c10.op.shapes cimport check_dim_count, dim_mask, wrap_dim
from c10.op.writing cimport begin_write

from c10.op.declare import declarer
from c10.op.roles import Fold

cdef tuple CHECKED_HERE = ("dim", "keepdim", "dtype")


# What the family works out from the arguments of one call.
cdef struct ReductionSetup:
    ReductionCall call
    DType dtype  # that the input is to be taken as
    int result_dtypes[2]
    Geometry geometry  # of the results


cdef class ReductionKernel:
    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
    ) except -1:
        return False


cdef class Reduction(Op):
    """An op that reduces dimensions of its input. It may take `dim`, `keepdim` and `dtype`.

    Its body, unless it is a primitive, is its definition. That gets an input that has at least one
    dimension and the dtype to compute in, and a `dim` counted from the front: a tuple, or an int if
    the op takes a single one. It may keep the reduced dimensions or not.

    A kernel is `kernel(out, input, dim, *other_parameters)`, with the same `input` and `dim`. `out`
    is a tensor, or a tuple of them, that keeps the reduced dimensions.

    `if_empty` is the error, if any, for a reduction of a whole tensor that has no elements.
    """

    compiled_kernel_type = ReductionKernel

    def __init__(
        self, body, *, bint primitive=False, Takes takes=ANY_DTYPE, tuple gives=(VALUES,),
        refusal=NotImplementedError, if_empty=None, **declaration,
    ):
        if VALUES not in gives and SIZES not in gives:
            declaration.setdefault("derivative", {})
        if len(gives) == 1 and not self.linewise:
            declaration.setdefault("role", Fold())
        Op.__init__(self, body, **declaration)
        self.definition = None if primitive else body
        self.takes, self.refusal, self.if_empty = takes, refusal, if_empty
        if not 1 <= len(gives) <= 2 or self.signature.annotations[:1] != ("Tensor",):
            raise TypeError(f"{self.name}: expected a Tensor first, and one or two results")
        self.result_count = len(gives)
        self.gives[0], self.gives[1] = gives[0], gives[len(gives) - 1]
        self.dim_index = index_of(self, "dim", ("int", "int | None", "Ints", "Ints | None"))
        self.keepdim_index = index_of(self, "keepdim", ("bool",))
        self.dtype_index = index_of(self, "dtype", ("dtype | None",))
        self.k_index = index_of(self, "k", ("int",))
        self.other_index = index_of(self, "grad", ("Tensor",))
        self.one_dim = self.dim_index >= 0 and self.signature.annotations[self.dim_index][0] == "i"

    def usual_kernel_parameters(self) -> tuple:
        others = [name for name in self.signature.names[1:] if name not in CHECKED_HERE]
        return ("out", "input", "dim", *others)

    @property
    def takes_one_dim(self) -> bool:
        """Whether its `dim` is an int, and not a tuple of them."""
        return self.one_dim

    cdef object run(self, PyObject** args):
        return self.run_into(args, None)

    cdef object run_into(self, PyObject** args, Tensor out):
        cdef ReductionSetup setup
        cdef Tensor input = <Tensor>args[0], second = None
        set_up(self, args, &setup)
        kernel = kernel_for(self, input.impl.type_id)
        if kernel is None:
            return run_definition(self, &setup)
        if out is not None and can_write(self, &setup, out.impl):
            begin_write(out.impl, self.name)
        else:
            out = allocate_result(self, &setup, 0)
        if self.result_count == 2:
            second = allocate_result(self, &setup, 1)
        if out.impl.numel == 0:
            pass
        elif isinstance(kernel, ReductionKernel):
            if promote(input.impl.dtype, setup.dtype) != setup.dtype:
                input = input.to(dtype_of(setup.dtype))
            if not (<ReductionKernel>kernel).launch(
                out.impl, None if second is None else second.impl, input.impl, &setup.call
            ):
                return run_definition(self, &setup)
        elif launch_on_tensors(self, kernel, out, second, &setup) is NotImplemented:
            return run_definition(self, &setup)
        return out if second is None else self.name_results((out, second))

    cdef object decompose(self, PyObject** args):
        cdef ReductionSetup setup
        set_up(self, args, &setup)
        return run_definition(self, &setup)


cdef class Linewise(Reduction):
    """An op that maps each line along `dim` to a line of the same length, or of length `k`.

    Definitions and kernels are as for a Reduction. Where `dim` may be None, that is softmax's
    legacy choice: 0 for a tensor of 0, 1 or 3 dimensions, and otherwise 1.
    """

    def __init__(self, body, **declaration):
        self.linewise = True
        Reduction.__init__(self, body, **declaration)
        if not self.one_dim:
            raise TypeError(f"{self.name}: expected a parameter `dim: int`")


reduction = declarer(Reduction)
linewise = declarer(Linewise)
ANY, NUMERIC, WIDEN, FLOATING, TO_FLOATING = ANY_DTYPE, NUMBERS, WIDENED, FLOATS_ONLY, AS_FLOATS
VALUE, SIZE, INDEX, TRUTH = VALUES, SIZES, INDICES, TRUTHS


cdef int index_of(Reduction op, str name, tuple annotations) except -2:
    if name not in op.signature.names:
        return -1
    cdef int index = op.signature.names.index(name)
    if op.signature.annotations[index] not in annotations:
        raise TypeError(f"{op.name}: expected '{name}' to be annotated as one of {annotations}")
    return index


cdef inline int set_up(Reduction op, PyObject** args, ReductionSetup* setup) except -1:
    cdef TensorImpl input = (<Tensor>args[0]).impl
    cdef int i, count = dim_of(input)
    cdef bint keepdim = op.keepdim_index >= 0 and <object>args[op.keepdim_index] is True
    dim = None if op.dim_index < 0 else <object>args[op.dim_index]
    setup.call.args, setup.call.axis, setup.call.axes, setup.call.length = args, -1, ~<uint64_t>0, 1
    choose_dtypes(op, input, setup)
    if dim is None and op.linewise:
        dim = count not in (0, 1, 3)
    if dim is None:
        pass
    elif op.one_dim:
        setup.call.axis = wrap_dim(dim, count, op.name)
        setup.call.axes = <uint64_t>1 << setup.call.axis
    elif dim or op.gives[0] == TRUTHS:  # For all but `any` and `all`, () means every dimension.
        setup.call.axes = dim_mask(<tuple>dim, count, op.name)
    setup.geometry.dim = 0
    for i in range(count):
        setup.geometry.sizes[setup.geometry.dim] = sizes_of(input)[i]
        if setup.call.axes >> i & 1:
            setup.call.length *= sizes_of(input)[i]
            if not op.linewise:
                setup.geometry.sizes[setup.geometry.dim] = 1
                setup.geometry.dim -= not keepdim
        setup.geometry.dim += 1
    if setup.call.length == 0 and op.if_empty is not None:
        if dim is None or dim == ():
            raise op.if_empty(f"{op.name}: expected a tensor with elements, got {shape_of(input)}")
        raise IndexError(
            f"{op.name}: expected to reduce dimensions that have elements, "
            f"got dim={dim} of {shape_of(input)}"
        )
    if op.k_index >= 0 or op.other_index >= 0:
        check_extras(op, input, setup)
    return 0


cdef inline int choose_dtypes(Reduction op, TensorImpl input, ReductionSetup* setup) except -1:
    cdef int i, code = input.dtype
    if op.dtype_index >= 0 and setup.call.args[op.dtype_index] != <PyObject*>None:
        code = (<dtype>setup.call.args[op.dtype_index]).code
    elif not is_differentiable(code) and op.takes in (WIDENED, AS_FLOATS):
        if op.takes == AS_FLOATS:
            code = default_float
        elif code != DType.UINT64:
            code = DType.INT64
    if (op.takes == FLOATS_ONLY and not is_differentiable(code)) or (
        op.takes == NUMBERS and code == DType.BOOL
    ):
        wanted = "a floating" if op.takes == FLOATS_ONLY else "an integer or floating"
        raise op.refusal(f"{op.name}: expected {wanted} dtype, got {dtype_of(code)}")
    setup.dtype = <DType>code
    for i in range(2):
        setup.result_dtypes[i] = DType.INT64 if op.gives[i] == INDICES else code
        if op.gives[i] == SIZES:
            setup.result_dtypes[i] = real_dtype(code)
        elif op.gives[i] == TRUTHS and code != DType.UINT8:
            setup.result_dtypes[i] = DType.BOOL
    return 0


cdef int check_extras(Reduction op, TensorImpl input, ReductionSetup* setup) except -1:
    cdef TensorImpl other
    cdef int64_t k
    if op.k_index >= 0:
        k = <object>setup.call.args[op.k_index]
        if not (not op.linewise) <= k <= setup.call.length:
            raise RuntimeError(
                f"{op.name}: expected k from {int(not op.linewise)} to {setup.call.length}, got {k}"
            )
        if op.linewise and dim_of(input):
            setup.geometry.sizes[setup.call.axis] = k
    if op.other_index >= 0:
        other = (<Tensor>setup.call.args[op.other_index]).impl
        # Only the definition, never a kernel, meets a tensor of a backend that intercepts.
        intercepted = is_intercepted(other) or is_intercepted(input)
        if not (intercepted or other.dense_id == input.dense_id) or not same_sizes(other, input):
            raise RuntimeError(
                f"{op.name}: expected two tensors of one shape and device, "
                f"got {shape_of(input)} and {shape_of(other)}"
            )
    return 0


cdef inline Tensor allocate_result(Reduction op, ReductionSetup* setup, int index):
    backend = backend_of((<Tensor>setup.call.args[0]).impl)
    return allocate(backend, setup.result_dtypes[index], &setup.geometry, op.name)


cdef bint can_write(Reduction op, ReductionSetup* setup, TensorImpl out) except -1:
    cdef IterArgs walk = tensors_in(op, setup.call.args)
    while next_arg(&walk):
        if may_overlap((<Tensor>walk.current).impl, out):
            return False
    return (
        op.result_count == 1
        and out.contiguous
        and out.dtype == setup.result_dtypes[0]
        and out.dense_id == (<Tensor>setup.call.args[0]).impl.dense_id
        and equals(sizes_ref(out), array_ref(setup.geometry.sizes, setup.geometry.dim))
    )


cdef list plain_arguments(Reduction op, ReductionSetup* setup, int code):
    """The arguments as definitions and kernels get them."""
    cdef list values = list(args_tuple(setup.call.args, op.signature.count))
    cdef Tensor input = values[0]
    if input.impl.dtype != setup.dtype:
        input = input.to(dtype_of(setup.dtype))
    if code != <int>setup.dtype:
        input = input.to(dtype_of(code))
    if dim_of(input.impl) == 0 or (op.one_dim and setup.call.axis < 0):
        input = input.reshape(input.impl.numel)
    values[0] = input
    if op.one_dim:
        values[op.dim_index] = max(setup.call.axis, 0)
    elif op.dim_index >= 0:
        values[op.dim_index] = axes_of(setup.call.axes, dim_of(input.impl))
    if op.dtype_index >= 0:
        values[op.dtype_index] = None
    return values


cdef tuple axes_of(uint64_t axes, int count):
    return tuple([i for i in range(count) if axes >> i & 1])


cdef object launch_on_tensors(
    Reduction op, kernel, Tensor first, Tensor second, ReductionSetup* setup
):
    cdef list values = plain_arguments(op, setup, setup.dtype)
    cdef Tensor input = values[0]
    dim = values[op.dim_index] if op.dim_index >= 0 else axes_of(setup.call.axes, input.ndim)
    shape = first.shape or (1,) if op.linewise else kept_shape(input.shape, dim)
    out = first.view(shape) if second is None else (first.view(shape), second.view(shape))
    others = [values[i] for i in range(1, len(values)) if op.signature.names[i] not in CHECKED_HERE]
    return kernel(out, input, dim, *others)


cdef object run_definition(Reduction op, ReductionSetup* setup):
    # A chain of ops would round a 16-bit float at every step, where a kernel rounds once.
    cdef Tensor result, input = <Tensor>setup.call.args[0]
    cdef int i, code = arithmetic_dtype(setup.dtype)
    definition = op.complex_definition() if is_complex(code) else op.definition
    if definition is None:
        raise NotImplementedError(f"{op.name}: its kernel declined, and it has no definition")
    if not backend_of(input.impl).dtypes_mask >> code & 1:
        code = setup.dtype
    cdef tuple values = tuple(plain_arguments(op, setup, code))
    found = op.signature.call(definition, items_of(<PyObject*>values))
    results = []
    for i in range(op.result_count):
        result = <Tensor?>(found if op.result_count == 1 else found[i])
        if not equals(sizes_ref(result.impl), array_ref(setup.geometry.sizes, setup.geometry.dim)):
            result = result.reshape(int_tuple(setup.geometry.sizes, setup.geometry.dim))
        shared = result.impl.storage is input.impl.storage
        if shared or result.impl.dtype != setup.result_dtypes[i]:
            result = result.to(dtype_of(setup.result_dtypes[i]), copy=shared)
        results.append(result)
    return results[0] if op.result_count == 1 else op.name_results(tuple(results))


cdef uint64_t mask_of(dim, Py_ssize_t count) except? 0:
    check_dim_count(count, "reduction")
    if dim is None or (type(dim) is tuple and not dim):
        return ~<uint64_t>0
    return dim_mask(dim if type(dim) is tuple else (dim,), count, "reduction")


def kept_shape(shape, dim) -> tuple:
    """The shape of a reduction over `dim` with `keepdim=True`."""
    cdef uint64_t axes = mask_of(dim, len(shape))
    return tuple([1 if axes >> <int>i & 1 else size for i, size in enumerate(shape)])


def reduced_count(shape, dim) -> int:
    """How many elements are reduced into each result of a reduction over `dim`."""
    cdef uint64_t axes = mask_of(dim, len(shape))
    count = 1
    for i, size in enumerate(shape):
        if axes >> <int>i & 1:
            count *= size
    return count


def unreduce(Tensor result not None, shape, dim) -> Tensor:
    """A reduction's result, or its gradient, with the dimensions that line it up with `shape`."""
    cdef int count = dim_of(result.impl)
    if count == 0 or count == len(shape):
        return result
    return result.view(kept_shape(shape, dim))
