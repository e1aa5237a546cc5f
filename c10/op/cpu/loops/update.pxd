# The inner loops of optimisers. Their operands are the op's tensors in order, without those that
# are None and without the step count. `aux` points to a Settings.

from c10.op.cpu.loops.loop cimport Loop

cdef enum Rule:
    SGD
    ADAM
    RMSPROP
    ADADELTA

cdef struct Settings:
    double sign  # of the gradient
    double weight_decay
    double shrink  # what the parameter is multiplied by
    double rate
    double momentum  # how much of a velocity is kept
    double gain  # how much of the gradient enters a velocity or a mean
    double decay  # how much of a mean square is kept
    double scale  # multiplies the root of the mean square
    double eps
    bint nesterov
    bint has_velocity
    bint has_extra  # AMSGrad's running maximum, or centered RMSprop's mean

cdef Loop update_loop(Rule rule, int dtype) noexcept nogil
