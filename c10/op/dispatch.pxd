# The path that a call of an op takes:
#
#     overrides -> bind -> autograd -> an intercepting backend -> modes -> hold -> Op.run
#
# `args` is always one bound value for each parameter of the op's signature.
#
# Note [Diversion]
# Kernels, rules and derivatives are written for the basic dtypes. A call that has any other, in a
# tensor, a number or a `dtype` argument, leaves this path for `c10.op.diversion` unless the op
# admits that dtype. There it is computed from other ops, or refused.

from cpython.object cimport PyObject

from c10._tensor cimport Tensor
from c10.guts.iter_args cimport IterArgs, next_arg
from c10.guts.tensor_impl cimport is_tracked
# A family or a kernel needs both halves, and takes them from here.
from c10.op.base cimport *  # no-cython-lint


# The hook that autograd installs. It gets each op that has a tracked argument.
cdef class Recorder:
    cdef object record(self, Op op, PyObject** args)
    # Whether autograd must see a call with out= as the plain op and a copy. Raises to refuse out=.
    cdef bint sees_out(self, Op op, PyObject** args, PyObject* out) except -1

cdef Recorder recorder

cdef object dispatch(Op op, PyObject** args)
cdef object dispatch_below_autograd(Op op, PyObject** args)


cdef inline bint compute_requires_grad(IterArgs walk) noexcept:
    while next_arg(&walk):
        if is_tracked((<Tensor>walk.current).impl):
            return True
    return False
