"""Linear algebra over batches of matrices, under the names that `torch.linalg` has."""

from c10._tensor import Tensor
from c10.op import LINALG, exported, ops
from c10.op.linalg.batches import LinAlgError as LinAlgError
from c10.op.table import on_first_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from c10._linalg import *  # noqa: F403
    from c10.op.linalg.matrix_functions import matrix_exp as matrix_exp

globals().update(exported(LINALG))
on_first_use(globals(), {"matrix_exp": "c10.op.linalg.matrix_functions:matrix_exp"}, LINALG)
matmul = ops.matmul


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)
