# For kernels that give whole tensors to the driver.

from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.driver cimport Access, LoopJob, add_operand


cdef inline int add_tensor(LoopJob* job, Access access, TensorImpl impl, int loop_dtype) except -1:
    add_operand(
        job, access, data_of(impl), impl.dtype, loop_dtype, sizes_of(impl), strides_of(impl),
        dim_of(impl),
    )
    return 0
