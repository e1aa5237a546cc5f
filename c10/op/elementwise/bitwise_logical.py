"""Logic, bits and divisors."""

from __future__ import annotations

from c10.guts.dtype import dtypes
from c10.op.annotations import Operand, Tensor
from c10.op.declare import ALL_FORMS, BOOLS, CONSTANT, INTEGERS, LOGICAL, declarer, ops
from c10.op.pointwise import Pointwise
from c10.op.transforms import BY_FUNCTION, DEFINITION, MODULAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _integers(make: Callable[..., Tensor], n: int) -> tuple[Tensor, Tensor]:
    int64 = dtypes["int64"]
    return make(n, n, low=-99, high=99, dtype=int64), make(n, n, low=0, high=20, dtype=int64)


bitwise = declarer(
    Pointwise, forms=ALL_FORMS, accepts=BOOLS | INTEGERS, derivative=CONSTANT, sample=_integers
)
logical = declarer(Pointwise, forms=ALL_FORMS, promote=LOGICAL)


@bitwise(primitive=True, operator="and", uints=MODULAR)
def bitwise_and(input: Operand, other: Operand) -> None:
    """The bits that are set in both elements."""


@bitwise(primitive=True, operator="xor", uints=MODULAR)
def bitwise_xor(input: Operand, other: Operand) -> None:
    """The bits that are set in just one of the elements."""


@bitwise(operator="or", uints=MODULAR)
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """The bits that are set in either element."""
    return input ^ other ^ (input & other)


@bitwise(operator="invert", sample=lambda make, n: _integers(make, n)[:1], uints=MODULAR)
def bitwise_not(input: Tensor) -> Tensor:
    """Each element with its bits flipped."""
    return input ^ (True if input.dtype is dtypes["bool"] else -1)


@logical(complex=DEFINITION)
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both elements are nonzero."""
    return input & other


@logical(complex=DEFINITION)
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where either element is nonzero."""
    return input | other


@logical(group="wide", complex=DEFINITION)
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Where just one of the elements is nonzero."""
    return input ^ other


@logical(complex=DEFINITION)
def logical_not(input: Tensor) -> Tensor:
    """Where the elements are zero."""
    return ~input


@bitwise(group="wide", operator="lshift", accepts=INTEGERS, uints=MODULAR)
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input * 2**other`, wrapping. A negative count shifts every bit out."""
    return input * 2**other


@bitwise(group="wide", operator="rshift", accepts=INTEGERS, uints=BY_FUNCTION)
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input // 2**other`. A negative count shifts every bit out."""
    last = 8 * other.dtype.itemsize - other.dtype.is_signed
    count = ops.where((other < 0) | (other > last), last, other)
    half = count // 2  # The whole divisor may not fit the dtype.
    return input // 2**half // 2 ** (count - half)


@bitwise(group="wide", primitive=True, accepts=INTEGERS, uints=BY_FUNCTION)
def gcd(input: Tensor, other: Tensor) -> None:
    """The greatest common divisor of each pair of elements."""


@bitwise(group="wide", accepts=INTEGERS)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of each pair of elements."""
    divisor = gcd(input, other)
    return input.abs() // divisor.masked_fill(divisor == 0, 1) * other.abs()
