"""The CPU kernels of optimisers' updates. Unusual operands go to the op's definition."""

from libc.math cimport pow, sqrt

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, Kind, arithmetic_dtype, kind_of
from c10.guts.overlap cimport may_overlap
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, same_sizes, sizes_of, strides_of
from c10.op.cpu.engine.driver cimport Access, LoopJob, add_operand, begin_job, run_job
from c10.op.cpu.loops.update cimport Rule, Settings, update_loop

from c10.op.cpu.backend import kernel

cdef enum:
    ROOT_COST = 200  # picoseconds for a square root and a division


cdef bint are_usual(tuple operands, Tensor step) except -1:
    """Whether the operands are distinct floating tensors of one shape, and `step` a float32."""
    cdef TensorImpl param = (<Tensor?>operands[0]).impl, impl
    cdef Py_ssize_t i, j
    for i in range(len(operands)):
        if operands[i] is None:
            continue
        impl = (<Tensor>operands[i]).impl
        if impl.dense_id != param.dense_id or kind_of(impl.dtype) != Kind.FLOATING:
            return False
        if not same_sizes(impl, param):
            return False
        for j in range(i):
            if operands[j] is not None and may_overlap(impl, (<Tensor>operands[j]).impl):
                return False
    return step is None or (
        step.impl.dense_id == param.dense_id
        and step.impl.dtype == DType.FLOAT32
        and step.impl.numel == 1
    )


cdef double count(Tensor step) except? -1:
    cdef float* steps = <float*>data_of(step.impl)
    steps[0] += 1
    return steps[0]


cdef inline Settings common(double lr, double weight_decay, bint maximize) noexcept:
    return Settings(
        sign=-1 if maximize else 1, weight_decay=weight_decay, shrink=1, rate=lr, momentum=0,
        gain=1, decay=0, scale=1, eps=0, nesterov=False, has_velocity=False, has_extra=False,
    )


cdef object run(Rule rule, Settings* settings, tuple operands):
    cdef TensorImpl impl = (<Tensor>operands[0]).impl
    cdef int dtype = arithmetic_dtype(impl.dtype), cost = 0 if rule == Rule.SGD else ROOT_COST
    cdef Py_ssize_t i
    cdef LoopJob job
    if impl.numel:
        begin_job(&job, update_loop(rule, dtype), settings, cost, sizes_of(impl), dim_of(impl))
        for i in range(len(operands)):
            if operands[i] is not None:
                impl = (<Tensor>operands[i]).impl
                add_operand(
                    &job, Access.READ if i == 1 else Access.UPDATE, data_of(impl), impl.dtype,
                    dtype, sizes_of(impl), strides_of(impl), dim_of(impl),
                )
        run_job(&job)
    return operands[0]


@kernel("sgd_update_")
def sgd(*args):
    param, grad, velocity, lr, momentum, dampening, weight_decay, nesterov, maximize = args
    operands = param, grad, velocity
    if not are_usual(operands, None):
        return NotImplemented
    cdef Settings s = common(lr, weight_decay, maximize)
    s.momentum, s.gain, s.nesterov = momentum, 1 - <double>dampening, nesterov
    s.has_velocity = velocity is not None
    return run(Rule.SGD, &s, operands)


@kernel("adam_update_")
def adam(*args):
    cdef double lr, beta1, beta2, weight_decay, steps
    operands = args[:5]
    step, lr, beta1, beta2, eps, weight_decay, decoupled, maximize = args[5:]
    if not are_usual(operands, step):
        return NotImplemented
    steps = count(step)
    cdef Settings s = common(lr / (1 - pow(beta1, steps)), weight_decay, maximize)
    if decoupled:
        s.weight_decay, s.shrink = 0, 1 - lr * weight_decay
    s.gain, s.decay, s.scale, s.eps = 1 - beta1, beta2, 1 / sqrt(1 - pow(beta2, steps)), eps
    s.has_extra = operands[4] is not None
    return run(Rule.ADAM, &s, operands)


@kernel("rmsprop_update_")
def rmsprop(*args):
    operands = args[:5]
    step, lr, alpha, eps, momentum, weight_decay, maximize = args[5:]
    if not are_usual(operands, step):
        return NotImplemented
    count(step)
    cdef Settings s = common(lr, weight_decay, maximize)
    s.gain, s.decay, s.eps, s.momentum = 1 - <double>alpha, alpha, eps, momentum
    s.has_extra, s.has_velocity = operands[3] is not None, operands[4] is not None
    return run(Rule.RMSPROP, &s, operands)


@kernel("adadelta_update_")
def adadelta(*args):
    operands = args[:4]
    step, lr, rho, eps, weight_decay, maximize = args[4:]
    if not are_usual(operands, step):
        return NotImplemented
    count(step)
    cdef Settings s = common(lr, weight_decay, maximize)
    s.decay, s.eps = rho, eps
    return run(Rule.ADADELTA, &s, operands)
