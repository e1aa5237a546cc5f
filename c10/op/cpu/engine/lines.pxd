# Runs a kernel over every line, along one dimension, of up to three strided arrays.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport INT32, DType, arithmetic_dtype, promote
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.loops.batch cimport LineLoop

cdef enum:
    # Threads must not split a row shorter than this: each one's prefetcher would run on to the end
    # of the page and take the other's cache lines.
    SHARED_ROW = 2048

cdef struct LineOperand:
    char* data
    DType dtype
    DType loop_dtype
    const int64_t* strides
    int64_t length  # of a line; the other sizes are the same for all operands

cdef struct Lines:
    int dim
    const int64_t* sizes
    int axis
    int inputs
    int count  # of operands: the inputs, then outputs that overlap nothing
    LineOperand operands[3]
    LineLoop rows
    LineLoop columns  # or NULL
    int64_t min_columns  # with fewer columns, they are gathered into rows
    bint transposes  # always use `columns`, gathering if need be, as `rows` doesn't vectorise
    void* settings
    int64_t scratch_bytes
    int cost  # of an element, where 1 is about that of softmax
    int64_t max_chunks  # 0 for no limit

# Needs the GIL, and releases it for a long job. Returns the number of chunks.
cdef int64_t run_lines(Lines* lines) except -1


cdef inline void begin_lines(Lines* lines, TensorImpl first, int axis, int inputs) noexcept:
    """Take the shape from `first`. The caller then adds the operands and the loops."""
    lines.dim, lines.sizes, lines.axis = dim_of(first), sizes_of(first), axis
    lines.inputs, lines.count, lines.columns, lines.min_columns = inputs, 0, NULL, 8
    lines.scratch_bytes, lines.cost, lines.max_chunks, lines.transposes = 0, 1, 0, False


cdef inline int add_lines(Lines* lines, TensorImpl tensor, int loop_dtype) except -1:
    lines.operands[lines.count] = LineOperand(
        data_of(tensor), <DType>tensor.dtype, <DType>loop_dtype, strides_of(tensor),
        sizes_of(tensor)[lines.axis] if lines.dim else 1,
    )
    lines.count += 1
    return 0


cdef inline int add_reduced(
    Lines* lines, TensorImpl out, DType loop_dtype, int64_t* strides
) except -1:
    """Add a dense output with one element for each line, keeping its strides in `strides`."""
    cdef int64_t step = 1
    cdef int i
    for i in range(lines.dim - 1, -1, -1):
        strides[i] = step
        step *= 1 if i == lines.axis else lines.sizes[i]
    lines.operands[lines.count] = LineOperand(
        data_of(out), <DType>out.dtype, loop_dtype, strides, 1
    )
    lines.count += 1
    return 0


cdef inline DType sortable_dtype(TensorImpl input) noexcept:
    return INT32 if promote(input.dtype, INT32) == INT32 else arithmetic_dtype(input.dtype)
