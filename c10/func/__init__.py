"""Transforms of functions: batching and derivatives, which nest freely."""

import c10.utils._pytree  # which registers the standard library's containers
from c10.autograd.batching.mapping import vmap as vmap
from c10.func.derivatives import grad as grad
from c10.func.derivatives import grad_and_value as grad_and_value
from c10.func.derivatives import hessian as hessian
from c10.func.derivatives import jacfwd as jacfwd
from c10.func.derivatives import jacrev as jacrev
from c10.func.derivatives import jvp as jvp
from c10.func.derivatives import linearize as linearize
from c10.func.derivatives import vjp as vjp
from c10.func.modules import functional_call as functional_call
from c10.func.modules import stack_module_state as stack_module_state
