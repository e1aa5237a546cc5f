"""The CPU kernel of every pointwise op that has an inner loop, and of `copy_`."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t
from libc.string cimport memchr

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.cpu.pthread cimport atomic_store
from c10.guts.dtype cimport (
    DTYPE_COUNT, DType, Element, Kind, arithmetic_dtype, complex_dtype, dtype as dtype_object,
    dtype_of, itemsize, kind_of, real_dtype,
)
from c10.guts.iter_args cimport is_instance
from c10.guts.scalar cimport (
    Scalar, load_scalar, real_scalar, scalar_fits, store_scalar, unpack_scalar,
)
from c10.guts.small_vector cimport elements
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, same_sizes, sizes_of
from c10.op.cpu.engine.driver cimport READ, WRITE, Access, LoopJob, add_operand, begin_job, run_job
from c10.op.cpu.engine.table cimport MAX_ARITY, Entry, find_loop, find_row, is_fusable, loop_names
from c10.op.cpu.loops.cast cimport convert, move_box
from c10.op.cpu.loops.strips cimport STRIP, with_repeats
from c10.op.dispatch cimport Op
from c10.op.pointwise cimport (
    COMPLEX_RESULT, REAL_RESULT, SINGLE_VALUE, Pointwise, PointwiseKernel, Promote,
    overlaps_an_operand,
)
from c10.op.registry cimport BackendBase, allocate_dense
from c10.op.shapes cimport broadcasts_to
from c10.op.writing cimport begin_write

from c10.op.cpu.backend import cpu
from c10.op.table import loaded
from c10.op.transforms import MODULAR

cdef BackendBase CPU = cpu
cdef int CPU_ID = CPU.dense_id
cdef dict SIGNED_TWINS = {
    DType.UINT16: DType.INT16, DType.UINT32: DType.INT32, DType.UINT64: DType.INT64
}

cdef enum:
    # Up to these sizes the driver would cost more than it saves.
    DIRECT_ELEMENTS = 16384
    COSTLY_ELEMENTS = 2048
    DIRECT_COST = 20_000_000  # picoseconds
    SMALL_TILE = 256

cdef enum LoopState:
    PENDING
    FOUND
    PLAIN  # see `is_plain`
    ABSENT

# A tensor or a number, as raw memory. If `dim` is 0 it is a single value.
cdef struct RawOperand:
    char* data
    int dtype
    int dim
    const int64_t* sizes
    const int64_t* strides
    int64_t numel
    bint contiguous
    Element value  # what `data` points to, for a number


cdef inline int read_impl(RawOperand* raw, PyObject* impl) except -1:
    # Takes a borrowed pointer, since reference counting would be much of a small op's time.
    raw.data, raw.dtype = data_of(<TensorImpl>impl), (<TensorImpl>impl).dtype
    raw.numel, raw.contiguous = (<TensorImpl>impl).numel, (<TensorImpl>impl).contiguous
    raw.dim = 0 if raw.numel == 1 else (<TensorImpl>impl).sizes.size
    raw.sizes = elements(&(<TensorImpl>impl).sizes)
    raw.strides = elements(&(<TensorImpl>impl).strides)
    return 0


cdef inline int read_input(RawOperand* input, PyObject* operand, int dtype) except -1:
    """Describe an input. A number or a one-element tensor is converted to `dtype` here."""
    cdef Scalar scalar
    if is_instance(operand, <PyTypeObject*>Tensor):
        read_impl(input, <PyObject*>(<Tensor>operand).impl)
        if input.dtype == dtype or input.dim:
            return 0
        convert(&input.value, dtype, 1, input.data, input.dtype, 1, 1)
    else:
        unpack_scalar(<object>operand, &scalar)
        store_scalar(&input.value, dtype, scalar)
    input.data, input.dtype, input.dim, input.numel = <char*>&input.value, dtype, 0, 1
    return 0


cdef inline bint is_packed(const RawOperand* raw) noexcept:
    """Whether an output (which never overlaps itself) is dense in some order of its dimensions."""
    cdef int64_t last = 0
    cdef int d
    if raw.contiguous:
        return True
    for d in range(raw.dim):
        if raw.strides[d] < 0:
            return False
        last += (raw.sizes[d] - 1) * raw.strides[d]
    return last == raw.numel - 1


cdef inline bint lies_like(const RawOperand* input, const RawOperand* out) noexcept:
    cdef int d
    if input.numel != out.numel or input.numel == 1:
        return input.numel == out.numel
    if input.contiguous or out.contiguous or input.dim != out.dim:
        return input.contiguous and out.contiguous
    for d in range(out.dim):
        if input.strides[d] != out.strides[d]:
            return False
    return True


cdef inline bint gather(
    char* into, int dtype, const RawOperand* input, const RawOperand* out
) noexcept:
    """Copy the input into the layout of a packed output. False if that needs the driver."""
    cdef int64_t extents[3]
    cdef int64_t to[3]
    cdef int64_t steps[3]
    cdef int d, own
    if input.dim == 0 or lies_like(input, out):
        convert(into, dtype, 1, input.data, input.dtype, input.dim != 0, out.numel)
        return True
    if input.dtype != dtype or out.dim > 3 or out.numel > SMALL_TILE:
        return False
    for d in range(3):
        extents[d], to[d], steps[d], own = 1, 0, 0, input.dim - 1 - d
        if d < out.dim:
            extents[d], to[d] = out.sizes[out.dim - 1 - d], out.strides[out.dim - 1 - d]
        if own >= 0 and input.sizes[own] != 1:
            steps[d] = input.strides[own]
    move_box(into, to, input.data, steps, extents, itemsize(dtype))
    return True


cdef inline char* dense_data(PyObject* impl) noexcept:
    """NULL unless the tensor is dense and has its memory."""
    cdef char* data = (<TensorImpl>impl).storage.data
    if data == NULL or not (<TensorImpl>impl).contiguous:
        return NULL
    if (<TensorImpl>impl).offset:
        data += (<TensorImpl>impl).offset * itemsize((<TensorImpl>impl).dtype)
    return data


cdef inline void add_raw(LoopJob* job, Access access, const RawOperand* raw, int dtype) noexcept:
    add_operand(
        job, access, raw.data, raw.dtype, dtype, raw.sizes, raw.strides, raw.dim
    )


cdef void note_false(char** data, int64_t n, void* found) noexcept nogil:
    if memchr(data[0], 0, n) != NULL:
        atomic_store(<int64_t*>found, True)


cdef bint has_zero(const RawOperand* input) noexcept:
    cdef int64_t found = False
    cdef LoopJob job
    if input.dim == 0:
        return load_scalar(input.data, input.dtype).integer == 0
    begin_job(&job, note_false, &found, 0, input.sizes, input.dim)
    add_raw(&job, READ, input, DType.BOOL)
    run_job(&job)
    return found


cdef int check_divisor(const RawOperand* input, str op) except -1:
    if has_zero(input):
        raise RuntimeError(
            f"{op}: expected integer divisors other than 0, got 0 (ZeroDivisionError)"
        )
    return 0


@cython.final
cdef class LoopKernel(PointwiseKernel):
    converts_bools = True
    cdef Pointwise op
    cdef LoopState lookups[<int>DTYPE_COUNT]
    cdef Entry entries[<int>DTYPE_COUNT]

    def __cinit__(self, Pointwise op not None):
        self.op = op

    @property
    def takes_complex(self) -> bool:
        # Without a loop it declines, and the definition runs at less cost than by a diversion.
        is_safe = self.op.holomorphic or not self.op.derivative
        cdef Entry entry
        if is_safe and self.op.promote != Promote.FIRST:
            return True
        return find_row(self.op.name, DType.COMPLEX64, &entry)

    def scalar_dtypes(self, dtype_object compute not None) -> list:
        """For each operand, the dtype that it is rounded to if it is a number or a 0-d tensor."""
        count = self.op.signature.count if look_up(self, compute.code) else 0
        return [dtype_of(scalar_dtype(self, compute.code, index)) for index in range(count)]

    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef Entry* entry = &self.entries[compute]
        if not look_up(self, compute) or count != entry.arity:
            return False
        cdef char* data[MAX_ARITY + 1]
        if out.numel:
            run_loop(self, compute, out, operands, data, (1U << count) - 1)
        return True

    cdef Tensor run_plainly(self, Op op, PyObject** operands, Tensor out):
        # The fast path, for dense tensors of one dtype, the first of which has the result's shape,
        # and numbers that fit that dtype. Returns None for any other call.
        cdef char* data[MAX_ARITY + 1]
        cdef PyObject* impl
        cdef unsigned int unplaced = 0
        cdef Py_ssize_t i
        if op is not self.op or op.recent_id != CPU_ID:
            return None
        cdef PyObject* model = first_promoting(<Pointwise>op, operands)
        if model == NULL or not (<TensorImpl>model).numel:
            return None
        cdef int dtype = (<TensorImpl>model).dtype
        cdef Entry* entry = &self.entries[dtype]
        if self.lookups[dtype] != PLAIN:
            return None
        for i in range(entry.arity):
            if not is_instance(operands[i], <PyTypeObject*>Tensor):
                if not is_held_by(dtype, <object>operands[i]):
                    return None
                unplaced |= 1U << i
                continue
            impl = <PyObject*>(<Tensor>operands[i]).impl
            if not is_dense(impl, entry.dtypes[i + 1]):
                return None
            data[i + 1] = dense_data(impl)
            if impl != model and not same_sizes(<TensorImpl>impl, <TensorImpl>model):
                if not broadcasts_to(<TensorImpl>impl, <TensorImpl>model):
                    return None
                unplaced |= 1U << i
            elif data[i + 1] == NULL:
                return None
        if out is None:
            out = allocate_dense(
                CPU, entry.dtypes[0], sizes_of(<TensorImpl>model), dim_of(<TensorImpl>model),
                op.name,
            )
        elif not begin_plain_write(self.op, entry, out.impl, <TensorImpl>model, operands):
            return None
        run_loop(self, dtype, out.impl, operands, data, unplaced)
        return out


cdef inline bint look_up(LoopKernel kernel, int compute) except -1:
    cdef Entry* entry = &kernel.entries[compute]
    if kernel.lookups[compute] == PENDING:
        if not find_own_loop(kernel.op, compute, entry):
            kernel.lookups[compute] = ABSENT
        else:
            kernel.lookups[compute] = PLAIN if is_plain(kernel.op, entry, compute) else FOUND
    return kernel.lookups[compute] != ABSENT


cdef bint find_own_loop(Pointwise op, int compute, Entry* entry) except -1:
    """Where a signed loop gives the same bits, it takes unsigned operands unconverted."""
    cdef int i, twin = SIGNED_TWINS.get(compute, -1)
    if twin < 0 or op.uints is not MODULAR:
        return find_loop(op.name, compute, entry)
    if not find_loop(op.name, twin, entry):
        return False
    for i in range(entry.arity + 1):
        if entry.dtypes[i] == twin:
            entry.dtypes[i] = compute
    return True


cdef bint is_plain(Pointwise op, const Entry* entry, int compute) noexcept:
    """Whether the loop takes and gives the dtypes that the op does, for operands of `compute`."""
    cdef int i
    if entry.divides or op.rules & SINGLE_VALUE or not op.accepts >> kind_of(compute) & 1:
        return False
    for i in range(entry.arity):
        if entry.dtypes[i + 1] != (<int>DType.BOOL if op.masks >> i & 1 else compute):
            return False
    if op.rules & (REAL_RESULT | COMPLEX_RESULT):
        compute = real_dtype(compute) if op.rules & REAL_RESULT else complex_dtype(compute)
    return entry.arity == op.signature.count and entry.dtypes[0] == (
        <int>DType.BOOL if op.promote == Promote.TO_BOOL else compute
    )


cdef inline PyObject* first_promoting(Pointwise op, PyObject** operands) noexcept:
    cdef Py_ssize_t i
    for i in range(op.signature.count):
        if op.promoting >> i & 1 and is_instance(operands[i], <PyTypeObject*>Tensor):
            return <PyObject*>(<Tensor>operands[i]).impl
    return NULL


cdef inline bint is_dense(PyObject* impl, int dtype) noexcept:
    return (<TensorImpl>impl).type_id == CPU_ID and (<TensorImpl>impl).dtype == dtype


cdef inline bint is_held_by(int dtype, number) except -1:
    cdef Scalar scalar
    if type(number) is float and dtype == DType.FLOAT32:  # the usual case, for the compiler to fold
        return scalar_fits(real_scalar(number), DType.FLOAT32)
    unpack_scalar(number, &scalar)
    return Kind.BOOLEAN < scalar.kind <= kind_of(dtype) and scalar_fits(scalar, dtype)


cdef bint begin_plain_write(
    Pointwise op, const Entry* entry, TensorImpl out, TensorImpl model, PyObject** operands
) except -1:
    if not (is_dense(<PyObject*>out, entry.dtypes[0]) and same_sizes(out, model)):
        return False
    if overlaps_an_operand(operands, entry.arity, out):
        return False
    begin_write(out, op.name)
    return True


cdef inline int scalar_dtype(LoopKernel kernel, int compute, int index) noexcept:
    cdef Entry* entry = &kernel.entries[compute]
    if entry.rounds_numbers and kernel.op.promoting >> index & 1:
        return compute
    return DType.BOOL if entry.dtypes[index + 1] == DType.BOOL else arithmetic_dtype(compute)


cdef inline int read_operand(
    RawOperand* input, LoopKernel kernel, int compute, int index, PyObject* operand
) except -1:
    cdef Entry* entry = &kernel.entries[compute]
    read_input(input, operand, scalar_dtype(kernel, compute, index))
    if entry.reads_nothing:
        input.dim, input.numel = 0, 1
    if entry.divides and index == 1:
        check_divisor(input, kernel.op.name)
    return 0


cdef inline int run_loop(
    LoopKernel kernel, int compute, TensorImpl out, PyObject** operands, char** data,
    unsigned int unplaced,
) except -1:
    """Run the op. `data[1:]` has the inputs' addresses, but for those with a bit in `unplaced`.

    One call of the loop is enough if the unplaced inputs match the output's layout or fit in small
    tiles. Otherwise the driver takes over.
    """
    cdef Entry* entry = &kernel.entries[compute]
    if entry.changes_nothing and is_instance(operands[0], <PyTypeObject*>Tensor):
        if (<Tensor>operands[0]).impl is out:
            return 0
    data[0] = dense_data(<PyObject*>out)
    if data[0] == NULL:
        data[0] = packed_data(out)
    if data[0] == NULL or out.dtype != entry.dtypes[0] or (
        out.numel > (COSTLY_ELEMENTS if entry.cost else DIRECT_ELEMENTS)
        or out.numel * entry.cost > DIRECT_COST
    ):
        return run_driver(kernel, compute, out, operands)
    if unplaced:
        return run_staged(kernel, compute, out, operands, data, unplaced)
    entry.loop(data, out.numel, entry.aux)
    return 0


cdef int run_staged(
    LoopKernel kernel, int compute, TensorImpl out, PyObject** operands, char** data,
    unsigned int unplaced,
) except -1:
    cdef Entry* entry = &kernel.entries[compute]
    cdef Element tiles[MAX_ARITY][SMALL_TILE]
    cdef size_t repeats = 0
    cdef Py_ssize_t i
    for i in range(entry.arity):
        if unplaced >> i & 1:
            data[i + 1] = staged(kernel, compute, i, operands[i], out, <char*>tiles[i], &repeats)
            if data[i + 1] == NULL:
                return run_driver(kernel, compute, out, operands)
    entry.loop(data, out.numel, with_repeats(entry.aux, repeats))
    return 0


cdef char* packed_data(TensorImpl out) except? NULL:
    cdef RawOperand output
    read_impl(&output, <PyObject*>out)
    return output.data if is_packed(&output) else NULL


cdef inline char* staged(
    LoopKernel kernel, int compute, int index, PyObject* operand, TensorImpl out, char* tile,
    size_t* repeats,
) except? NULL:
    """The address for the loop to read an input at: in place or in `tile`; else NULL."""
    cdef Entry* entry = &kernel.entries[compute]
    cdef int dtype = entry.dtypes[index + 1]
    cdef RawOperand input, output
    read_operand(&input, kernel, compute, index, operand)
    if input.dim == 0 and (out.numel <= STRIP or entry.takes_strips):
        repeats[0] |= <size_t>(out.numel > STRIP) << index + 1
        convert(tile, dtype, 1, input.data, input.dtype, 0, min(out.numel, STRIP))
        return tile
    read_impl(&output, <PyObject*>out)
    if input.dtype == dtype and lies_like(&input, &output):
        return input.data
    return tile if out.numel <= SMALL_TILE and gather(tile, dtype, &input, &output) else NULL


cdef int run_driver(LoopKernel kernel, int compute, TensorImpl out, PyObject** operands) except -1:
    cdef Entry* entry = &kernel.entries[compute]
    cdef RawOperand output
    cdef RawOperand inputs[MAX_ARITY]
    cdef LoopJob job
    cdef int i
    read_impl(&output, <PyObject*>out)
    begin_job(&job, entry.loop, entry.aux, entry.cost, output.sizes, output.dim)
    job.takes_strips = entry.takes_strips
    add_raw(&job, WRITE, &output, entry.dtypes[0])
    for i in range(entry.arity):
        read_operand(&inputs[i], kernel, compute, i, operands[i])
        add_raw(&job, READ, &inputs[i], entry.dtypes[i + 1])
    run_job(&job)
    return 0


cdef class CopyKernel(PointwiseKernel):
    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef RawOperand output, input
        cdef LoopJob job
        read_impl(&output, <PyObject*>out)
        read_input(&input, operands[0], out.dtype)
        if out.numel <= DIRECT_ELEMENTS and is_packed(&output):
            if gather(output.data, out.dtype, &input, &output):
                return True
        begin_job(&job, NULL, NULL, 0, output.sizes, output.dim)
        add_raw(&job, WRITE, &output, out.dtype)
        add_raw(&job, READ, &input, out.dtype)
        run_job(&job)
        return True


def fusing_kernel(op):
    """A kernel for an op that has no loops or loads late, or None. See Note [Fused definitions]."""
    return LoopKernel(op) if is_fusable(op) else None


cdef int register_kernels() except -1:
    cdef set names = loop_names()
    for op in loaded():
        if isinstance(op, Pointwise) and op.name in names:
            op.register(cpu.type_id, LoopKernel(op), replaceable=True)
    return 0


register_kernels()
