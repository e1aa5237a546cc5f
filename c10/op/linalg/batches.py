"""What the ops on batches of matrices share: their decorators, samples and error."""

from __future__ import annotations

from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, LINALG, METHOD, OUT, composite, declarer, ops
from c10.op.dispatch import Op
from c10.op.structured import Structured
from c10.op.transforms import leading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Gradients = tuple[Tensor | None, ...]


class LinAlgError(RuntimeError):
    """A matrix is singular, not positive-definite, or otherwise defeats a factorisation."""

    __module__ = "c10.linalg"


def invertible(make: Any, n: int) -> tuple:
    """A sample: a symmetric matrix with a heavy diagonal. Its size makes the work about n * n."""
    side = max(round(n**0.67), 4)
    a = make(side, side)
    return (a + a.T + 5 * side * ops.eye(side, dtype=a.dtype, device=a.device),)


def system(make: Any, n: int) -> tuple:
    """A sample: an invertible matrix and three columns."""
    (a,) = invertible(make, n)
    return a, make(len(a), 3)


# A primitive that works on each matrix of a batch independently.
factorization = declarer(
    Structured, forms=LINALG | OUT, group="wide", batch=leading, sample=invertible,
    autocast="float32",
)
linalg = declarer(Op, forms=LINALG | OUT, group="wide", sample=invertible)
toplevel = declarer(Op, forms=FUNCTION | METHOD | OUT, group="wide", sample=invertible)


def declare_older_name(name: str, op: Op) -> None:
    def older(input: Tensor) -> Any:
        return op(input)

    older.__module__ = op.body.__module__  # with which it loads
    composite(
        older,
        name=name,
        doc=op.docstring,
        autocast=op.autocast,
        forms=FUNCTION | METHOD | OUT,
        group="wide",
        sample=invertible,
    )


def identity(like: Tensor, rows: int | None = None, columns: int | None = None) -> Tensor:
    rows = like.shape[-1] if rows is None else rows
    return ops.eye(rows, columns, dtype=like.dtype, device=like.device)


def as_factors(values: Tensor) -> Tensor:
    """One number for each matrix, shaped (..., 1, 1) to broadcast against it."""
    return values[..., None, None]
