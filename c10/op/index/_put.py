"""Writing at indices into a flattened tensor."""

from __future__ import annotations

from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, INPLACE, METHOD, deferred

INT64 = dtypes["int64"]


def _as_index_put(
    input: Tensor, index: Tensor, source: Tensor
) -> tuple[Tensor, tuple[Tensor, ...], Tensor]:
    """A view of the input, with the indices into it and the values."""
    if index.dtype is not INT64 or source.dtype is not input.dtype:
        raise RuntimeError(
            f"put: expected int64 indices and a source of {input.dtype}, got {index.dtype} and "
            f"{source.dtype}"
        )
    if index.numel() != source.numel():
        raise IndexError(
            f"put: expected a value for each of {index.numel()} indices, got {source.numel()}"
        )
    rest, source = index.flatten(), source.flatten()
    if input.is_contiguous() or input.ndim < 2:
        return input.flatten(), (rest,), source
    coordinates = []
    for size in input.shape[:0:-1]:
        coordinates.append(rest % size)
        rest = rest // size  # An index that is out of range leaves the first coordinate so.
    return input, (rest, *coordinates[::-1]), source


def _put_into(out: Tensor, input: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> bool:
    view, indices, values = _as_index_put(input, index, source)
    view.index_put_(indices, values, accumulate)
    return True


@deferred(
    forms=FUNCTION | METHOD | INPLACE,
    into=_put_into,  # With no `out=`, this is only the in-place form.
    any_dtype=True,
    sample=lambda make, n: (make(n, n), make(n, low=0, high=n, dtype=INT64), make(n), True),
)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at indices into the flattened input."""
    view, indices, values = _as_index_put(input, index, source)
    written = view.index_put(indices, values, accumulate)
    return written if view is input else written.view(input.shape)
