# Runs a pointwise inner loop over operands of any layout and dtype, on the pool if that pays.
#
#     begin_job(&job, loop, aux, cost, sizes, dim)
#     add_operand(&job, WRITE, data, dtype, loop_dtype, sizes, strides, dim)    # and so on
#     run_job(&job)
#
# An output must not overlap itself, nor any other operand unless they have the same elements.

from libc.stdint cimport int64_t

from c10.op.cpu.engine.layout cimport MAX_OPERANDS, Layout, add_strides, begin_layout
from c10.op.cpu.loops.loop cimport Loop

cdef enum Access:
    READ = 1
    WRITE = 2
    UPDATE = 3

cdef struct LoopOperand:
    char* data
    Access access
    int dtype  # in memory
    int loop_dtype  # that the loop reads or writes

cdef struct LoopJob:
    Loop loop
    void* aux
    int cost  # rough picoseconds of arithmetic for an element; 0 if memory is the limit
    bint takes_strips  # the loop is a table; see Note [Strips]
    LoopOperand operands[MAX_OPERANDS]
    Layout layout

# Both overwrite the job. `run_job` releases the GIL for long work; the other never touches the GIL.
cdef void run_job(LoopJob* job) noexcept
cdef void run_job_nogil(LoopJob* job) noexcept nogil

# Copy with a cast. Strides count elements; those of the source may be 0. Never touches the GIL.
cdef void copy_strided(
    void* dst, int dst_dtype, const int64_t* dst_strides,
    const void* src, int src_dtype, const int64_t* src_strides, const int64_t* sizes, int dim,
) noexcept nogil


cdef inline void begin_job(
    LoopJob* job, Loop loop, void* aux, int cost, const int64_t* sizes, int dim
) noexcept nogil:
    """With no loop, the job copies its second operand to its first."""
    job.loop, job.aux, job.cost, job.takes_strips = loop, aux, cost, False
    begin_layout(&job.layout, sizes, dim)


cdef inline void add_operand(
    LoopJob* job, Access access, const void* data, int dtype, int loop_dtype,
    const int64_t* sizes, const int64_t* strides, int dim,
) noexcept nogil:
    """The operand's sizes must broadcast to the job's. Its strides count elements."""
    job.operands[job.layout.operands] = LoopOperand(<char*>data, access, dtype, loop_dtype)
    add_strides(&job.layout, sizes, strides, dim)
