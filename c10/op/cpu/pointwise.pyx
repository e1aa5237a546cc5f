"""The CPU kernel of every pointwise op that has an inner loop, and of `copy_`."""

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t
from libc.string cimport memchr

from c10._tensor cimport Tensor
from c10.cpu.pthread cimport atomic_store
from c10.guts.dtype cimport DTYPE_COUNT, DType, arithmetic_dtype, itemsize
from c10.guts.iter_args cimport is_instance
from c10.guts.scalar cimport Scalar, load_scalar, store_scalar, unpack_scalar
from c10.guts.small_vector cimport elements
from c10.guts.tensor_impl cimport TensorImpl, data_of
from c10.op.cpu.driver cimport READ, WRITE, Access, Job, add_operand, begin_job, run_job
from c10.op.cpu.loops.cast cimport convert, move_box
from c10.op.cpu.table cimport MAX_ARITY, Entry, find_loop, loop_names
from c10.op.pointwise cimport Pointwise, PointwiseKernel

from c10.op.cpu.backend import cpu
from c10.op.table import declared, ops

cdef enum:
    # Up to these sizes the driver would cost more than it saves.
    DIRECT_ELEMENTS = 2048
    SMALL_TILE = 256

cdef enum Lookup:
    PENDING
    FOUND
    ABSENT

# A tensor or a number in memory. One with no dimensions is a single value.
cdef struct Window:
    char* data
    int dtype
    int dim
    const int64_t* sizes
    const int64_t* strides
    int64_t numel
    bint contiguous
    int64_t value  # what `data` points to, for a number


cdef inline int read_impl(Window* window, PyObject* impl) except -1:
    # Through a pointer, since counting references would be much of a small op's time.
    window.data, window.dtype = data_of(<TensorImpl>impl), (<TensorImpl>impl).dtype
    window.numel, window.contiguous = (<TensorImpl>impl).numel, (<TensorImpl>impl).contiguous
    window.dim = 0 if window.numel == 1 else (<TensorImpl>impl).sizes.size
    window.sizes = elements(&(<TensorImpl>impl).sizes)
    window.strides = elements(&(<TensorImpl>impl).strides)
    return 0


cdef inline int read_input(Window* input, PyObject* operand, int dtype) except -1:
    """A number or a 0-d tensor may be of a wider dtype than the op's, and is brought to `dtype`."""
    cdef Scalar scalar
    if is_instance(operand, <PyTypeObject*>Tensor):
        read_impl(input, <PyObject*>(<Tensor>operand).impl)
        if input.dtype == dtype or input.dim:
            return 0
        scalar = load_scalar(input.data, input.dtype)
    else:
        unpack_scalar(<object>operand, &scalar)
    store_scalar(&input.value, dtype, scalar)
    input.data, input.dtype, input.dim, input.numel = <char*>&input.value, dtype, 0, 1
    return 0


cdef inline bint is_packed(const Window* window) noexcept:
    """Whether an output, whose elements are distinct, fills the memory from its first onwards."""
    cdef int64_t last = 0
    cdef int d
    if window.contiguous:
        return True
    for d in range(window.dim):
        if window.strides[d] < 0:
            return False
        last += (window.sizes[d] - 1) * window.strides[d]
    return last == window.numel - 1


cdef inline bint lies_like(const Window* input, const Window* out) noexcept:
    cdef int d
    if input.numel != out.numel or input.numel == 1:
        return input.numel == out.numel
    if input.contiguous or out.contiguous or input.dim != out.dim:
        return input.contiguous and out.contiguous
    for d in range(out.dim):
        if input.strides[d] != out.strides[d]:
            return False
    return True


cdef inline bint gather(char* into, int dtype, const Window* input, const Window* out) noexcept:
    """Lay the input out like a packed output, if that takes a single step."""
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


cdef inline bint run_directly(const Entry* entry, const Window* out, const Window* inputs) noexcept:
    cdef int64_t tiles[MAX_ARITY][SMALL_TILE]
    cdef char* data[MAX_ARITY + 1]
    cdef int i, dtype
    if out.numel > DIRECT_ELEMENTS or out.dtype != entry.dtypes[0] or not is_packed(out):
        return False
    data[0] = out.data
    for i in range(entry.arity):
        data[i + 1], dtype = inputs[i].data, entry.dtypes[i + 1]
        if inputs[i].dtype != dtype or not lies_like(&inputs[i], out):
            data[i + 1] = <char*>tiles[i]
            if out.numel > SMALL_TILE or not gather(data[i + 1], dtype, &inputs[i], out):
                return False
    entry.loop(data, out.numel, entry.aux)
    return True


cdef inline void add_window(Job* job, Access access, const Window* window, int dtype) noexcept:
    add_operand(
        job, access, window.data, window.dtype, dtype, window.sizes, window.strides, window.dim
    )


cdef void note_false(char** data, int64_t n, void* found) noexcept nogil:
    if memchr(data[0], 0, n) != NULL:
        atomic_store(<int64_t*>found, True)


cdef bint has_zero(const Window* input) noexcept:
    cdef int64_t found = False
    cdef Job job
    if input.dim == 0:
        return load_scalar(input.data, input.dtype).integer == 0
    begin_job(&job, note_false, &found, 0, input.sizes, input.dim)
    add_window(&job, READ, input, DType.BOOL)
    run_job(&job)
    return found


cdef void run_driver(const Entry* entry, const Window* out, const Window* inputs) noexcept:
    cdef Job job
    cdef int i
    begin_job(&job, entry.loop, entry.aux, entry.cost, out.sizes, out.dim)
    job.takes_strips = entry.takes_strips
    add_window(&job, WRITE, out, entry.dtypes[0])
    for i in range(entry.arity):
        add_window(&job, READ, &inputs[i], entry.dtypes[i + 1])
    run_job(&job)


cdef class LoopKernel(PointwiseKernel):
    cdef Pointwise op
    cdef Lookup lookups[<int>DTYPE_COUNT]
    cdef Entry entries[<int>DTYPE_COUNT]

    def __cinit__(self, Pointwise op not None):
        self.op = op

    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef Entry* entry = &self.entries[compute]
        cdef Window output
        cdef Window inputs[MAX_ARITY]
        cdef int i, dtype
        if self.lookups[compute] == PENDING:
            self.lookups[compute] = FOUND if find_loop(self.op.name, compute, entry) else ABSENT
        if self.lookups[compute] == ABSENT or count != entry.arity:
            return False
        if out.numel == 0:
            return True
        read_impl(&output, <PyObject*>out)
        for i in range(count):
            dtype = arithmetic_dtype(compute)
            if entry.rounds_numbers and self.op.promoting >> i & 1:
                dtype = compute
            elif entry.dtypes[i + 1] == DType.BOOL:
                dtype = DType.BOOL
            read_input(&inputs[i], operands[i], dtype)
        if entry.divides and has_zero(&inputs[1]):
            raise RuntimeError(
                f"{self.op.name}: expected integer divisors other than 0, got 0 (ZeroDivisionError)"
            )
        if not run_directly(entry, &output, inputs):
            run_driver(entry, &output, inputs)
        return True


cdef class CopyKernel(PointwiseKernel):
    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef Window output, input
        cdef Job job
        read_impl(&output, <PyObject*>out)
        read_input(&input, operands[0], out.dtype)
        if out.numel <= 8 * DIRECT_ELEMENTS and is_packed(&output):
            if gather(output.data, out.dtype, &input, &output):
                return True
        begin_job(&job, NULL, NULL, 0, output.sizes, output.dim)
        add_window(&job, WRITE, &output, out.dtype)
        add_window(&job, READ, &input, out.dtype)
        run_job(&job)
        return True


cdef int register_kernels() except -1:
    ops.copy_.register(cpu.type_id, CopyKernel())
    cdef set names = loop_names()
    for op in declared():
        if isinstance(op, Pointwise) and op.name in names:
            op.register(cpu.type_id, LoopKernel(op))
    return 0


register_kernels()
