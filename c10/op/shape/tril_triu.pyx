"""The triangles of matrices, and their indices."""

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.op.dispatch cimport FUNCTION
from c10.op.registry cimport allocate_like

from c10.guts.dtype import dtypes
from c10.op.declare import ALL_FORMS, CONSTANT, FACTORY, composite, ops, structured
from c10.op.shape.repeat import repeated_positions
from c10.op.transforms import LINEAR, PARTWISE, leading

INT64 = dtypes["int64"]


def _declare_triangle(str name, str doc, bint lower):
    def rule(input: Tensor, diagonal: int = 0) -> Launch:
        cdef TensorImpl impl = input.impl
        if dim_of(impl) < 2:
            raise RuntimeError(f"{name}: expected 2 or more dimensions, got {dim_of(impl)}")
        rows, columns = sizes_of(impl)[dim_of(impl) - 2], sizes_of(impl)[dim_of(impl) - 1]
        return allocate_like(impl, impl.dtype, name), input, max(-rows, min(diagonal, columns))

    def definition(input, diagonal):
        rows = ops.arange(input.shape[input.ndim - 2], device=input.device)[:, None] + diagonal
        columns = ops.arange(input.shape[input.ndim - 1], device=input.device)
        return input.masked_fill(columns > rows if lower else columns < rows, 0)

    op = structured(
        rule, name=name, doc=doc, forms=ALL_FORMS, in_step=True,
        derivative=lambda grad, diagonal: op(grad, diagonal), tangent=LINEAR, batch=leading,
        complex=PARTWISE,
    )
    op.define(definition)


_declare_triangle("tril", "Each matrix with zeros above a diagonal.", True)
_declare_triangle("triu", "Each matrix with zeros below a diagonal.", False)


def _clamped_total(stop, most):
    """The sum of min(k, most) for k in range(stop)."""
    rising = max(min(stop, most), 0)
    return rising * (rising - 1) // 2 + max(stop - most, 0) * most


def _declare_triangle_indices(name: str) -> None:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: dtype = INT64, device: Device | None = None
    ) -> Tensor:
        if min(row, col) < 0:
            raise RuntimeError(f"{name}_indices: expected sizes of zero or more, got {(row, col)}")
        shift = max(-row, min(offset, col)) + (name == "tril")
        edges = (ops.arange(row, device=device) + shift).clamp(0, col)
        counts, ends = (edges, edges) if name == "tril" else (col - edges, col)
        below = _clamped_total(shift + row, col) - _clamped_total(shift, col)  # the sum of `edges`
        rows = repeated_positions(counts, below if name == "tril" else row * col - below)
        columns = ops.arange(len(rows), device=device) + (ends - counts.cumsum(0))[rows]
        return ops.stack((rows, columns)).to(dtype)

    composite(
        indices,
        name=f"{name}_indices",
        doc=f"The rows, and below them the columns, of the elements that `{name}` keeps.",
        forms=FUNCTION | FACTORY,
        derivative=CONSTANT,
        sample=lambda make, n: (n, n),
        group="wide",
    )


_declare_triangle_indices("tril")
_declare_triangle_indices("triu")
