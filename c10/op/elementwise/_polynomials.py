"""The classical orthogonal polynomials, by the recurrences of DLMF, section 18.9."""

from __future__ import annotations

from collections.abc import Callable

from c10.guts.checks import check
from c10.op.annotations import Operand, Tensor
from c10.op.declare import OUT, deferred, ops
from c10.op.reduce.scaling import widened
from c10.op.transforms import readable

# Takes x, the degrees as int64, and the highest of them.
Evaluate = Callable[[Tensor, Tensor, int], Tensor]
MOST_STEPS = 100_000


def _chebyshev(share_of_u: Callable[[Tensor], Tensor] | None, shifted: bool) -> Evaluate:
    """T(n) + share U(n - 1). With s * s = x * x - 1, (x + s) ** n is T(n) + s U(n - 1)."""

    def evaluate(x: Tensor, n: Tensor, highest: int) -> Tensor:
        x = 2 * x - 1 if shifted else x
        square, t, u = (x - 1) * (x + 1), ops.ones_like(x), ops.zeros_like(x)
        for bit in reversed(range(highest.bit_length())):
            t, u, is_set = t * t + square * u * u, 2 * t * u, n >> bit & 1 == 1
            t, u = ops.where(is_set, x * t + square * u, t), ops.where(is_set, t + x * u, u)
        return t + share_of_u(x) * u if share_of_u else t

    return evaluate


def _by_steps(step: Callable[[Tensor, int, Tensor, Tensor], Tensor]) -> Evaluate:
    """`step(x, k, p, before)` is degree k + 1, from the degrees k and k - 1."""

    def evaluate(x: Tensor, n: Tensor, highest: int) -> Tensor:
        before, found = ops.zeros_like(x), ops.ones_like(x)
        for k in range(highest):
            before, found = found, ops.where(n > k, step(x, k, found, before), found)
        return found

    return evaluate


def _highest(n: Operand) -> float:
    """The highest degree. Under vmap, that of all examples."""
    if not isinstance(n, Tensor):
        return n
    return readable(n).max().item() if n.numel() and not n.is_meta else 0


def _declare(name: str, what: str, evaluate: Evaluate, limit: int, sign: int = 1) -> None:
    def polynomial(x: Operand, n: Operand) -> Tensor:
        like, kind = x if isinstance(x, Tensor) else n, ops.result_type(x, n)
        check(isinstance(like, Tensor), "{}: expected a Tensor, got numbers", name, error=TypeError)
        check(not kind.is_complex, "{}: expected real operands, got {}", name, kind)
        highest = _highest(n)
        check(highest <= limit, "{}: expected degrees up to {}, got {}", name, limit, highest)
        kind = ops.result_type(like.new_empty(1, dtype=kind), 1.0)
        x = x.to(kind) if isinstance(x, Tensor) else like.new_full((), x, dtype=kind)
        n = n.detach() if isinstance(n, Tensor) else ops.tensor(int(max(n, -1)), device=x.device)
        x, n = ops.broadcast_tensors(widened(x), n.long())
        found = evaluate(x, n, int(max(highest, 0)))
        found = ops.where(x.isinf(), (sign * x.detach()) ** n, found)
        return ops.where(n > 0, found, n == 0).to(kind)

    deferred(
        polynomial, name=f"special_{name}", forms=OUT, sample=lambda make, n: (make(n, n), 5),
        doc=f"{what}, of degree `n` at `x`. It is 0 for a negative degree.",
    )  # fmt: skip


for _letter, _ordinal, _share in (
    ("t", "first", None),
    ("u", "second", lambda x: x),
    ("v", "third", lambda x: x - 1),
    ("w", "fourth", lambda x: x + 1),
):
    _name, _what = f"chebyshev_polynomial_{_letter}", f"Chebyshev polynomial of the {_ordinal} kind"
    _declare(_name, f"The {_what}", _chebyshev(_share, False), 2**62)
    _declare(f"shifted_{_name}", f"The {_what} on [0, 1]", _chebyshev(_share, True), 2**62)

_declare(
    "hermite_polynomial_h", "The physicists' Hermite polynomial",
    _by_steps(lambda x, k, p, before: 2 * (x * p - k * before)), MOST_STEPS,
)  # fmt: skip
_declare(
    "hermite_polynomial_he", "The probabilists' Hermite polynomial",
    _by_steps(lambda x, k, p, before: x * p - k * before), MOST_STEPS,
)  # fmt: skip
_declare(
    "laguerre_polynomial_l", "The Laguerre polynomial",
    _by_steps(lambda x, k, p, before: ((2 * k + 1 - x) * p - k * before) / (k + 1)), MOST_STEPS, -1,
)  # fmt: skip
_declare(
    "legendre_polynomial_p", "The Legendre polynomial",
    _by_steps(lambda x, k, p, before: ((2 * k + 1) * x * p - k * before) / (k + 1)), MOST_STEPS,
)  # fmt: skip
