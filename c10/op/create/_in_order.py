"""The draws that only PyTorch's streams need. See Note [PyTorch's streams]."""

from __future__ import annotations

from typing import Any

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Launch, Number, Tensor
from c10.op.create.rand import draw
from c10.op.declare import CONSTANT, ops, structured
from c10.op.random import Generator, journals, reserve
from c10.op.transforms import leading

INT64, FLOAT64 = dtypes["int64"], dtypes["float64"]
LAWS = ("normal", "log_gamma", "poisson", "binomial", "uniform", "remainder", "category")
_GROUP = 16  # `draw` makes fewer normal numbers than this pair by pair, too.


def _batch_given(level: Any, op: Any, args: tuple[Any, ...]) -> Any:
    message = "vmap: expected randomness='different' for {} draws with batched parameters, got {!r}"
    check(level.has(args[3]), message, args[0], level.randomness)
    return leading(level, op, args)


@structured(
    forms=0,
    group="wide",
    built_in=True,
    random=True,
    derivative=CONSTANT,
    batch=_batch_given,
    kernel_parameters="out law first second generator",
    sample=lambda make, n: ("normal", make(n, n), make(n, n, low=0), make(0), None),
)
def draw_given(law: str, first: Tensor, second: Tensor, marker: Tensor, generator: Any) -> Launch:
    """A float64 number for each pair of parameters, drawn one after another.

    The parameters are, for each law: "normal": the mean and the standard deviation. "log_gamma":
    the shape. "poisson": the rate. "binomial": the trials and the probability. "uniform": whether
    to draw. "remainder": what divides a word. For "category", `first` has rows of weights, and the
    result has int64 indices in the shape of `second`.

    `marker` is an empty result of `draw`, which vmap batches if examples are to differ.
    """
    check(law in LAWS, "draw_given: expected a law among {}, got {!r}", LAWS, law)
    if not (generator is None or isinstance(generator, Generator)):
        raise TypeError(f"{law}: expected a Generator, got {type(generator).__name__}")
    given, wanted, chooses = first.shape, second.shape, law == "category"
    fits = given == wanted
    if chooses:
        fits = bool(given and wanted and given[-1]) and given[:-1] == wanted[:-1]
    check(fits, "draw_given: expected parameters of one shape, got {} and {}", given, wanted)
    out = first.new_empty(wanted, dtype=INT64 if chooses else FLOAT64)
    return out, law, first, second, reserve(generator) if journals else generator


def in_memory_order(
    target: Tensor, distribution: str, first: Number, second: Number, kind: Any, generator: Any
) -> Tensor:
    """`draw` in the shape of `target`, visiting the elements in the order of their addresses.

    Normal numbers come pair by pair, as PyTorch makes them for a tensor that is not contiguous.
    """
    if kind.is_complex and distribution == "normal":  # The parts share the variance.
        parts = ops.view_as_real(ops.empty_like(target, dtype=kind))
        parts = in_memory_order(parts, "normal", first, second / 2**0.5, parts.dtype, generator)
        return ops.view_as_complex(parts)
    size: Any
    size, device, order = target.shape, target.device, None
    if not target.is_contiguous():
        order = sorted(range(len(size)), key=target.stride().__getitem__, reverse=True)
        size = [size[dim] for dim in order]
    if distribution == "remainder" or (distribution == "normal" and target.numel() >= _GROUP):
        checked = kind if distribution == "normal" else FLOAT64
        marker = draw((0,), "normal", first, second, checked, device, generator)
        a, b = (ops.full(size, each, dtype=FLOAT64, device=device) for each in (first, second))
        values = draw_given(distribution, a, b, marker, generator).to(kind)
    else:
        values = draw(size, distribution, first, second, kind, device, generator)
    return values.permute(sorted(range(len(size)), key=order.__getitem__)) if order else values
