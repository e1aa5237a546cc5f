"""Linear algebra over batches of matrices, under the names that `torch.linalg` has."""

from c10._tensor import Tensor
from c10.op import LINALG, exported, ops
from c10.op.factorization import LinAlgError

_OPS = exported(LINALG) | {"matmul": ops.matmul, "matrix_exp": ops.matrix_exp}

__all__ = ["LinAlgError", "diagonal"]
__all__ += sorted(_OPS)

globals().update(_OPS)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)
