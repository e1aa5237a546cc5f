"""The CPU kernel of every pointwise op that has an inner loop, and of `copy_`."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memchr

from c10._tensor cimport Tensor
from c10.cpu.pthread cimport atomic_store
from c10.guts.dtype cimport DTYPE_COUNT, DType, arithmetic_dtype
from c10.guts.scalar cimport Scalar, load_scalar, store_scalar, unpack_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.driver cimport READ, WRITE, Job, add_operand, begin_job, run_job
from c10.op.cpu.loops.cast cimport convert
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

# An input in memory. One with no dimensions is a single value.
cdef struct Input:
    char* data
    int dtype
    int dim
    const int64_t* sizes
    const int64_t* strides
    int64_t value  # what `data` points to, for a number


cdef inline bint read_input(Input* input, operand, int dtype, int64_t numel) except -1:
    """Describe an operand, a single value as `dtype`. Return whether it has just one stride."""
    cdef TensorImpl impl
    cdef Scalar scalar
    if isinstance(operand, Tensor):
        impl = (<Tensor>operand).impl
        input.data, input.dtype, input.dim = data_of(impl), impl.dtype, dim_of(impl)
        if input.dim:
            input.sizes, input.strides = sizes_of(impl), strides_of(impl)
            if impl.numel == 1:
                input.dim = 0
            return impl.numel == 1 or (impl.contiguous and impl.numel == numel)
        if impl.dtype == dtype:
            return True
        scalar = load_scalar(input.data, impl.dtype)
    else:
        unpack_scalar(operand, &scalar)
    store_scalar(&input.value, dtype, scalar)
    input.data, input.dtype, input.dim = <char*>&input.value, dtype, 0
    return True


cdef inline void run_directly(
    const Entry* entry, char* out, const Input* inputs, int64_t numel
) noexcept:
    cdef int64_t tiles[MAX_ARITY][SMALL_TILE]
    cdef char* data[MAX_ARITY + 1]
    cdef const Input* input
    cdef int i
    data[0] = out
    for i in range(entry.arity):
        input = &inputs[i]
        data[i + 1] = input.data
        if input.dtype != entry.dtypes[i + 1] or (input.dim == 0 and numel > 1):
            data[i + 1] = <char*>tiles[i]
            convert(tiles[i], entry.dtypes[i + 1], 1, input.data, input.dtype, input.dim != 0, numel)
    entry.loop(data, numel, entry.aux)


cdef inline void add_input(Job* job, const Input* input, int dtype) noexcept:
    add_operand(job, READ, input.data, input.dtype, dtype, input.sizes, input.strides, input.dim)


cdef inline int add_output(Job* job, TensorImpl out, int dtype) except -1:
    add_operand(
        job, WRITE, data_of(out), out.dtype, dtype, sizes_of(out), strides_of(out), dim_of(out)
    )
    return 0


cdef void note_false(char** data, int64_t n, void* found) noexcept nogil:
    if memchr(data[0], 0, n) != NULL:
        atomic_store(<int64_t*>found, True)


cdef bint has_zero(const Input* input) noexcept:
    cdef int64_t found = False
    cdef Job job
    if input.dim == 0:
        return load_scalar(input.data, input.dtype).integer == 0
    begin_job(&job, note_false, &found, 0, input.sizes, input.dim)
    add_input(&job, input, DType.BOOL)
    run_job(&job)
    return found


cdef class LoopKernel(PointwiseKernel):
    cdef Pointwise op
    cdef Lookup lookups[<int>DTYPE_COUNT]
    cdef Entry entries[<int>DTYPE_COUNT]

    def __cinit__(self, Pointwise op not None):
        self.op = op

    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef Entry* entry = &self.entries[compute]
        if self.lookups[compute] == PENDING:
            self.lookups[compute] = FOUND if find_loop(self.op.name, compute, entry) else ABSENT
        if self.lookups[compute] == ABSENT or count != entry.arity:
            return False
        if out.numel == 0:
            return True

        cdef Input inputs[MAX_ARITY]
        cdef bint flat = out.contiguous and out.dtype == entry.dtypes[0], ready = True
        cdef int i, dtype
        for i in range(count):
            dtype = arithmetic_dtype(compute)
            if entry.rounds_numbers and self.op.promoting >> i & 1:
                dtype = compute
            elif self.op.masks >> i & 1:
                dtype = DType.BOOL
            flat &= read_input(&inputs[i], <object>operands[i], dtype, out.numel)
            ready &= inputs[i].dim != 0 and inputs[i].dtype == entry.dtypes[i + 1]
        if entry.divides and has_zero(&inputs[1]):
            raise RuntimeError(
                f"{self.op.name}: expected integer divisors other than 0, got 0 (ZeroDivisionError)"
            )
        if flat and out.numel <= (DIRECT_ELEMENTS if ready else SMALL_TILE):
            run_directly(entry, data_of(out), inputs, out.numel)
            return True

        cdef Job job
        begin_job(&job, entry.loop, entry.aux, entry.cost, sizes_of(out), dim_of(out))
        job.takes_strips = entry.takes_strips
        add_output(&job, out, entry.dtypes[0])
        for i in range(count):
            add_input(&job, &inputs[i], entry.dtypes[i + 1])
        run_job(&job)
        return True


cdef class CopyKernel(PointwiseKernel):
    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        cdef Input input
        cdef Job job
        cdef bint flat = read_input(&input, <object>operands[0], out.dtype, out.numel)
        if flat and out.contiguous and out.numel <= 8 * DIRECT_ELEMENTS:
            convert(data_of(out), out.dtype, 1, input.data, input.dtype, input.dim != 0, out.numel)
            return True
        begin_job(&job, NULL, NULL, 0, sizes_of(out), dim_of(out))
        add_output(&job, out, out.dtype)
        add_input(&job, &input, out.dtype)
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
