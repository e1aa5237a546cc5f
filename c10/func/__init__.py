"""Transforms of functions: batching and derivatives, which nest freely."""

from c10.func.derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from c10.func.mapping import vmap
from c10.func.modules import functional_call, stack_module_state
