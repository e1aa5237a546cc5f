"""The CPU kernel of the orthogonal polynomials: one recurrence, in double."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.cpu.pthread cimport atomic_store
from c10.guts.dtype cimport FLOAT64, default_float, dtype as dtype_object, is_floating
from c10.guts.tensor_impl cimport TensorImpl, dim_of, same_sizes, sizes_of
from c10.op.cpu.engine.driver cimport READ, WRITE, LoopJob, add_operand, begin_job, run_job
from c10.op.cpu.engine.operands cimport add_tensor
from c10.op.cpu.loops.scans cimport Family, Line, recur
from c10.op.registry cimport allocate_like

from c10.op.cpu.backend import kernel
from c10.op.elementwise._polynomials import FAMILIES, MOST_STEPS
from c10.op.table import ops

cdef str OP = "polynomial"

cdef enum:
    FEW_STEPS = 64  # beyond which a Chebyshev polynomial is better found by doubling its degree

cdef struct Evaluation:
    Family family
    bint has_one_degree
    int64_t declined


cdef void evaluate(char** data, int64_t count, void* context) noexcept nogil:
    cdef Evaluation* job = <Evaluation*>context
    cdef double* out = <double*>data[0]
    cdef const double* inputs = <double*>data[1]
    cdef const double* degrees = <double*>data[2]
    cdef double degree
    cdef int64_t n
    while count:
        # A run of elements of one degree.
        degree, n = degrees[0], count if job.has_one_degree else 1
        while n < count and degrees[n] == degree:
            n += 1
        if not degree <= job.family.limit:
            atomic_store(&job.declined, True)
            return
        recur(&job.family, degree, inputs, out, n)
        out, inputs, degrees, count = out + n, inputs + n, degrees + n, count - n


cdef class PolynomialKernel:
    takes_unsigned = True
    cdef Family family

    def __init__(self, recurrence):
        cdef Line* lines = &self.family.a
        for i, (slope, offset) in enumerate(recurrence):
            lines[i] = Line(slope, offset)
        self.family.limit = MOST_STEPS if self.family.c.slope else FEW_STEPS

    def __call__(self, x, n):
        cdef Evaluation evaluation = Evaluation(self.family, not isinstance(n, Tensor), False)
        cdef int dtype = (<dtype_object>ops.result_type(x, n)).code
        cdef double degree
        cdef LoopJob job
        if not isinstance(x, Tensor):
            x = n.new_full((), x, dtype=ops.result_type(x, n))
        if isinstance(n, Tensor):
            if (<Tensor>n).impl.dense_id != (<Tensor>x).impl.dense_id:
                return NotImplemented
            if not same_sizes((<Tensor>x).impl, (<Tensor>n).impl):
                x, n = ops.broadcast_tensors(x, n)
        cdef TensorImpl input = (<Tensor>x).impl
        cdef Tensor out = allocate_like(input, dtype if is_floating(dtype) else default_float, OP)
        begin_job(&job, evaluate, &evaluation, 1000, sizes_of(input), dim_of(input))
        add_tensor(&job, WRITE, out.impl, FLOAT64)
        add_tensor(&job, READ, input, FLOAT64)
        if isinstance(n, Tensor):
            add_tensor(&job, READ, (<Tensor>n).impl, FLOAT64)
        else:
            degree = n
            add_operand(&job, READ, &degree, FLOAT64, FLOAT64, NULL, NULL, 0)
        run_job(&job)
        return NotImplemented if evaluation.declined or not input.numel else out


for name, recurrence in FAMILIES.items():
    kernel(f"special_{name}")(PolynomialKernel(recurrence))
