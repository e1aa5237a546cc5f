"""CPU kernels that read or write whole slices. See Note [Indexed copies]."""

from c10._tensor cimport Tensor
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
