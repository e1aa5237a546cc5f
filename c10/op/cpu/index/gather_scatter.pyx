"""CPU kernels of gathers and scatters. See Note [Indexed copies]."""

from c10._tensor cimport Tensor
from c10.guts.dtype cimport Element
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.indexed cimport add_axis, add_index, begin, finish, step_at, summable
from c10.op.cpu.engine.staging cimport copy_elements
from c10.op.cpu.loops.indexed cimport IndexedCopy
from c10.op.cpu.loops.moves cimport Action

from c10.op.cpu.backend import kernel


cdef int by_elements(
    Action action, TensorImpl target, int dim, TensorImpl index, values, str op
) except -1:
    """Gather or scatter. `values` is a tensor, or a number when writing."""
    cdef TensorImpl indexed = summable(target, action, op), plain = None
    cdef IndexedCopy job
    cdef Scalar scalar
    cdef Element element
    cdef int d
    if not index.numel:
        return 0
    if isinstance(values, Tensor):
        plain = summable((<Tensor>values).impl, action, op)
    else:
        unpack_scalar(values, &scalar)
        store_scalar(&element, indexed.dtype, scalar)
    begin(&job, action, indexed, <char*>&element if plain is None else data_of(plain))
    add_index(&job, index, indexed, dim, False)
    for d in range(dim_of(index)):
        add_axis(
            &job, sizes_of(index)[d], 0 if plain is None else step_at(plain, d),
            0 if d == dim else step_at(indexed, d), step_at(index, d),
        )
    finish(&job, RuntimeError, op)
    return copy_elements(target, indexed)


@kernel("gather", takes_complex=True)
def gather(Tensor out not None, Tensor input not None, int dim, Tensor index not None):
    by_elements(Action.READ, input.impl, dim, index.impl, out, "gather")


@kernel("scatter", takes_complex=True)
def scatter(Tensor input not None, int dim, Tensor index not None, src):
    by_elements(Action.WRITE, input.impl, dim, index.impl, src, "scatter")


@kernel("scatter_add", takes_complex=True)
def scatter_add(Tensor input not None, int dim, Tensor index not None, src):
    by_elements(Action.ADD, input.impl, dim, index.impl, src, "scatter_add")


cdef dict ACTIONS = {"prod": Action.MULTIPLY, "amax": Action.MAXIMUM, "amin": Action.MINIMUM}


@kernel("scatter_reduce_forward")
def scatter_reduce_forward(Tensor input not None, int dim, Tensor index not None, src, reduce):
    by_elements(ACTIONS[reduce], input.impl, dim, index.impl, src, "scatter_reduce")
