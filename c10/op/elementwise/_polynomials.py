"""The classical orthogonal polynomials, by the recurrences of DLMF, section 18.9."""

from __future__ import annotations

from typing import Any, NamedTuple

from c10.guts.checks import check
from c10.op.annotations import Operand, Tensor
from c10.op.declare import OUT, deferred, ops
from c10.op.reduce.scaling import widened
from c10.op.transforms import readable

MOST_STEPS = 100_000
Line = tuple[float, float]  # a slope and an offset


class Recurrence(NamedTuple):
    """d p(k + 1) = (a x + b) p(k) - c p(k - 1), where a, b, c and d are linear in k."""

    a: Line
    b: Line
    c: Line
    d: Line = (0, 1)
    start: Line = (0, 0)  # p(-1), which is linear in x
    argument: Line = (1, 0)  # x, from the op's input


FAMILIES: dict[str, Recurrence] = {}


def _at(line: Line, x: Any) -> Any:
    return line[0] * x + line[1]


def _by_doubling(family: Recurrence, x: Tensor, n: Tensor, highest: int) -> Tensor:
    """For Chebyshev's. With s * s = x * x - 1, (x + s) ** n is T(n) + s U(n - 1)."""
    x = _at(family.argument, x)
    square, t, u = (x - 1) * (x + 1), ops.ones_like(x), ops.zeros_like(x)
    for bit in reversed(range(highest.bit_length())):
        t, u, is_set = t * t + square * u * u, 2 * t * u, n >> bit & 1 == 1
        t, u = ops.where(is_set, x * t + square * u, t), ops.where(is_set, t + x * u, u)
    return t if family.start[0] else t + (x - family.start[1]) * u


def _by_steps(family: Recurrence, x: Tensor, n: Tensor, highest: int) -> Tensor:
    before, found = ops.zeros_like(x), ops.ones_like(x)
    for k in range(highest):
        a, b, c, d = (_at(line, k) for line in family[:4])
        before, found = found, ops.where(n > k, ((a * x + b) * found - c * before) / d, found)
    return found


def _highest(n: Operand) -> float:
    """The highest degree. Under vmap, that of all examples."""
    if not isinstance(n, Tensor):
        return n
    return readable(n).max().item() if n.numel() and not n.is_meta else 0


def _declare(name: str, what: str, family: Recurrence) -> None:
    FAMILIES[name] = family
    evaluate, limit = (_by_steps, MOST_STEPS) if family.c[0] else (_by_doubling, 2**62)

    def polynomial(x: Operand, n: Operand) -> Tensor:
        like, kind = x if isinstance(x, Tensor) else n, ops.result_type(x, n)
        check(isinstance(like, Tensor), "{}: expected a Tensor, got numbers", name, error=TypeError)
        check(not kind.is_complex, "{}: expected real operands, got {}", name, kind)
        highest = _highest(n)
        check(highest <= limit, "{}: expected degrees up to {}, got {}", name, limit, highest)
        kind = ops.result_type(like.new_empty(1, dtype=kind), 1.0)
        check(kind.is_basic, "{}: expected floats of 16 bits or more, got {}", name, kind)
        if isinstance(x, Tensor) and not x.dtype.is_basic:  # unsigned, which no kernel takes
            return getattr(ops, f"special_{name}")(x.to(kind), n)
        x = x.to(kind) if isinstance(x, Tensor) else like.new_full((), x, dtype=kind)
        n = n.detach() if isinstance(n, Tensor) else ops.tensor(int(max(n, -1)), device=x.device)
        x, n = ops.broadcast_tensors(widened(x), n.long())
        found = evaluate(family, x, n, int(max(highest, 0)))
        found = ops.where(x.isinf(), (family.a[1] * x.detach()) ** n, found)
        return ops.where(n > 0, found, n == 0).to(kind)

    deferred(
        polynomial, name=f"special_{name}", forms=OUT, raises=True,
        sample=lambda make, n: (make(n, n), 5),
        doc=f"{what}, of degree `n` at `x`. It is 0 for a negative degree.",
    )  # fmt: skip


for _letter, _ordinal, _start in (
    ("t", "first", (1, 0)),
    ("u", "second", (0, 0)),
    ("v", "third", (0, 1)),
    ("w", "fourth", (0, -1)),
):
    _name, _what = f"chebyshev_polynomial_{_letter}", f"Chebyshev polynomial of the {_ordinal} kind"
    _family = Recurrence((0, 2), (0, 0), (0, 1), start=_start)
    _declare(_name, f"The {_what}", _family)
    _declare(f"shifted_{_name}", f"The {_what} on [0, 1]", _family._replace(argument=(2, -1)))

_declare(
    "hermite_polynomial_h", "The physicists' Hermite polynomial", Recurrence((0, 2), (0, 0), (2, 0))
)
_declare(
    "hermite_polynomial_he", "The probabilists' Hermite polynomial",
    Recurrence((0, 1), (0, 0), (1, 0)),
)  # fmt: skip
_declare(
    "laguerre_polynomial_l", "The Laguerre polynomial", Recurrence((0, -1), (2, 1), (1, 0), (1, 1))
)
_declare(
    "legendre_polynomial_p", "The Legendre polynomial", Recurrence((2, 1), (0, 0), (1, 0), (1, 1))
)
