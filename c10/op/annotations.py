"""The annotations that an op's parameters may carry. The binder reads them by name.

Besides these: `Tensor`, `int`, `float`, `bool`, `str` and `dtype`, and any of them `| None`. A
parameter with another annotation is passed on unchecked.
"""

from collections.abc import Sequence

from c10._tensor import Tensor
from c10.guts.dtype import dtype
from c10.op.registry import device

__all__ = [
    "Device", "Ints", "Launch", "Mask", "Number", "Operand", "Tensor", "Tensors", "VarInts",
    "VarTensors", "dtype",
]  # fmt: skip

# NumPy scalars and 0-d tensors arrive as Python numbers. An op that takes complex tensors may also
# be given a complex number.
Number = bool | int | float
TYPE_CHECKING = False
if TYPE_CHECKING:
    # A pointwise definition gets its operands as tensors, which a union would not let it use.
    from typing import Any as Operand
else:
    Operand = Tensor | Number  # arrays arrive as tensors
Mask = Tensor  # in a pointwise op, a bool tensor that takes no part in promotion
Tensors = Sequence[Tensor]  # arrives as a tuple
Ints = tuple[int, ...]  # the caller may give one int or any sequence of them
VarInts = Ints  # as the last positional parameter, may also be spread: `view(2, 3)`
VarTensors = Tensors
Device = device  # the caller may give its name
Launch = tuple  # what a structured op's rule returns: its kernel's arguments
