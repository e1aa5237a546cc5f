"""Unsigned ops that no signed one gives directly. Each function has the name of its op."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.guts.checks import check
from c10.guts.dtype import dtype
from c10.op.emulation import INT64, UINT64, signed, unsigned
from c10.op.table import ops


def _bits(*operands: Any) -> list[Tensor]:
    """Tensors and numbers as int64 tensors, with the bits that they have as uint64."""
    like = next(x for x in operands if isinstance(x, Tensor))
    found = [signed(x, UINT64) for x in operands]
    return [x if isinstance(x, Tensor) else like.new_tensor(x, dtype=INT64) for x in found]


def _halved(bits: Tensor) -> Tensor:
    return bits >> 1 & 2**63 - 1


def _quotient(op: str, *operands: Any) -> tuple[Tensor, Tensor]:
    """The bits of the quotient and of the remainder. From Warren's Hacker's Delight, 9-3."""
    is_negative = any(type(x) is int and x < 0 for x in operands)
    check(not is_negative, "{}: expected a number that uint64 can hold, got a negative one", op)
    a, b = _bits(*operands)
    # Half of the dividend fits int64. Twice that quotient is the true one, or one less.
    quotient = (_halved(a) // b * 2).masked_fill(b < 0, 0)
    is_short = (a - quotient * b) ^ -(2**63) >= b ^ -(2**63)
    return quotient + is_short, a - (quotient + is_short) * b


def floor_divide(input: Any, other: Any) -> Tensor:
    return unsigned(_quotient("floor_divide", input, other)[0], UINT64)


def remainder(input: Any, other: Any) -> Tensor:
    return unsigned(_quotient("remainder", input, other)[1], UINT64)


def bitwise_right_shift(input: Any, other: Any) -> Tensor:
    bits, count = _bits(input, other)
    return unsigned(ops.where(count == 0, bits, _halved(bits) >> count - 1), UINT64)


def pow(input: Any, exponent: Any) -> Tensor:
    is_negative = type(exponent) is int and exponent < 0
    check(not is_negative, "pow: expected an exponent of 0 or more for integers, got {}", exponent)
    base, count = _bits(input, exponent)
    # Modulo 2**64, an odd base's powers repeat after 2**62, and an even one's high powers are 0.
    return unsigned(base ** ops.where(count < 0, count & 2**62 - 1 | 2**62, count), UINT64)


def gcd(input: Tensor, other: Tensor) -> Tensor:
    # A remainder is under half of its dividend, so after these steps of Euclid's both fit int64.
    a, b = ops.broadcast_tensors(*(x.view(UINT64) for x in _bits(input, other)))
    for _ in range(4):
        is_done = b == 0
        a, b = ops.where(is_done, a, b), a % b.masked_fill(is_done, 1)
    return ops.where(b == 0, a, unsigned(ops.gcd(*_bits(a, b)), UINT64))


def arange(start: Any, end: Any, step: Any, dtype: dtype, device: Any) -> Tensor:
    start, end = (0, start) if end is None else (start or 0, end)
    if all(isinstance(bound, int) for bound in (start, end, step)):
        is_towards = step and (end - start) * step >= 0
        check(is_towards, "arange: expected a step from {} towards {}, got {}", start, end, step)
        count = -((start - end) // step)
    else:
        count = len(ops.arange(start, end, step, device="meta"))
    steps = ops.arange(count, device=device)
    return (steps * signed(step, UINT64) + signed(start, UINT64)).to(dtype)


def draw(
    size: Any, distribution: str, first: Any, second: Any, dtype: dtype, device: Any, generator: Any
) -> Tensor:
    if distribution not in ("integers", "permutation", "bernoulli"):
        raise NotImplementedError(f"{distribution}: expected a floating dtype, got {dtype}")
    check(
        distribution == "bernoulli" or (first >= 0 and second < 256**dtype.itemsize),
        "{}: expected values that {} can hold, got {} to {}", distribution, dtype, first, second,
    )  # fmt: skip
    if flips := distribution == "integers" and second >= 2**63:
        first, second = first - 2**63, second - 2**63
    found = ops.draw(size, distribution, first, second, INT64, device, generator)
    return unsigned(found, UINT64, True) if flips else found.to(dtype)
