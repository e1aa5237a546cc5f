"""CPU kernels of gathers and scatters. See Note [Indexed copies]."""

from c10._tensor cimport Tensor
from c10.guts.dtype cimport Element
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.engine.indexed cimport (
    add_axis, add_index, begin, finish, read_few_rows, step_at, summable,
)
from c10.op.cpu.engine.staging cimport copy_elements
from c10.op.cpu.loops.indexed cimport IndexedCopy
from c10.op.cpu.loops.moves cimport Action
from c10.op.index.advanced cimport size_at

from c10.op.cpu.backend import kernel


class OutOfRange(IndexError, RuntimeError):
    """For ops in which PyTorch raises one or the other, depending on the layout."""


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


cdef int by_slices(
    Action action, TensorImpl target, int dim, TensorImpl index, TensorImpl plain, error, str op
) except -1:
    """Read or write whole slices. `plain` has the dimensions of `index` in place of `dim`."""
    cdef TensorImpl indexed = summable(target, action, op)
    cdef IndexedCopy job
    cdef int d, k
    plain = summable(plain, action, op)
    begin(&job, action, indexed, data_of(plain))
    add_index(&job, index, indexed, dim, False)
    for d in range(max(dim_of(indexed), 1)):
        if d != dim:
            add_axis(&job, size_at(indexed, d), step_at(plain, job.dim), step_at(indexed, d), 0)
            continue
        for k in range(dim_of(index)):
            add_axis(&job, sizes_of(index)[k], step_at(plain, job.dim), 0, step_at(index, k))
        if not dim_of(index) and dim_of(plain) == dim_of(indexed):
            add_axis(&job, 1, 0, 0, 0)
    finish(&job, error, op)
    return copy_elements(target, indexed)


@kernel("index_select", takes_complex=True)
def index_select(Tensor out not None, Tensor input not None, int dim, Tensor index not None):
    if dim or not read_few_rows(out.impl, input.impl, index.impl, False):
        by_slices(Action.READ, input.impl, dim, index.impl, out.impl, OutOfRange, "index_select")


@kernel("embedding", takes_complex=True)
def embedding(Tensor out not None, Tensor input not None, Tensor weight not None):
    if not read_few_rows(out.impl, weight.impl, input.impl, False):
        by_slices(Action.READ, weight.impl, 0, input.impl, out.impl, IndexError, "embedding")


@kernel("index_add", takes_complex=True)
def index_add(Tensor input not None, int dim, Tensor index not None, Tensor source not None):
    by_slices(Action.ADD, input.impl, dim, index.impl, source.impl, OutOfRange, "index_add")


@kernel("index_copy", takes_complex=True)
def index_copy(Tensor input not None, int dim, Tensor index not None, Tensor source not None):
    by_slices(Action.WRITE, input.impl, dim, index.impl, source.impl, IndexError, "index_copy")
