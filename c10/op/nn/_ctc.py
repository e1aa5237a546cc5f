"""Connectionist temporal classification: Graves, Fernandez, Gomez and Schmidhuber, 2006."""

from __future__ import annotations

from math import inf

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.declare import NN, deferred, ops
from c10.op.nn.loss import chosen_reduction, reduced
from c10.op.reduce.scaling import widened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

INT64 = dtypes["int64"]
# Stands for log(0). With -inf, the derivatives of an unreachable state would be NaN.
NEVER = -1e30


def _lengths(given: Any, name: str, most: int, log_probs: Tensor) -> Tensor:
    is_listed = type(given) in (tuple, list) and len(given) == log_probs.shape[1]
    if is_listed and all(type(length) is int and 0 <= length <= most for length in given):
        return ops.tensor(given, device=log_probs.device)
    lengths = ops.as_tensor(given, device=log_probs.device).reshape(-1)
    check(
        not lengths.dtype.is_differentiable and len(lengths) == log_probs.shape[1],
        "ctc_loss: expected {} integers as {}, got {} of {}",
        log_probs.shape[1], name, len(lengths), lengths.dtype,
    )  # fmt: skip
    return ops.check_range(lengths.float(), 0, most, f"ctc_loss ({name})").long()


def _as_rows(targets: Tensor, lengths: Tensor) -> Tensor:
    """Targets that lie end to end, as padded rows. The width depends on the data."""
    listed = lengths.tolist()
    message = "ctc_loss: expected as many targets as their lengths add up to, {}, got {}"
    check(sum(listed) == len(targets), message, sum(listed), len(targets))
    starts = (lengths.cumsum(0) - lengths).unsqueeze(1)
    places = starts + ops.arange(max(listed), device=targets.device)
    return targets[places.clamp(max=len(targets) - 1)]


def _recursion(
    scores: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The forward recursion. Its states are the labels, with a blank before and after each.

    Returns the states, the log-probability of ending in each, and for each frame those of the
    three routes into each state: by staying, from the state before, and from the one before that.
    """
    places = ops.arange(labels.shape[1], device=labels.device)
    labels = ops.where(places < lengths.unsqueeze(1), labels, blank)
    states = ops.stack([ops.full_like(labels, blank), labels], 2).flatten(1)
    states = ops.constant_pad_nd(states, (0, 1), blank)
    emitted = scores.gather(2, states.expand(len(scores), -1, -1)).clamp(min=NEVER)
    emitted = emitted.masked_fill(_is_padding(scores, frames), NEVER)
    # A path may skip the blank between two labels only if they differ.
    repeats = states == ops.constant_pad_nd(states, (2, 0), blank)[:, :-2]
    skip = scores.new_zeros(states.shape).masked_fill(repeats, NEVER)
    history = [ops.constant_pad_nd(skip.new_zeros((len(skip), 1)), (0, skip.shape[1] - 1), NEVER)]
    routes = []
    for emission in emitted.unbind(0):
        before = ops.constant_pad_nd(history[-1], (2, 0), NEVER)
        routes.append(ops.stack([history[-1], before[:, 1:-1], before[:, :-2] + skip]))
        history.append(routes[-1].logsumexp(0) + emission)
    last = ops.stack(history).gather(0, frames.view(1, -1, 1).expand(1, *states.shape))[0]
    short_of_end = 2 * lengths.unsqueeze(1) - ops.arange(states.shape[1], device=states.device)
    return states, last.masked_fill((short_of_end < 0) | (short_of_end > 1), NEVER), routes


def _is_padding(scores: Tensor, frames: Tensor) -> Tensor:
    return ops.arange(len(scores), device=scores.device).view(-1, 1, 1) >= frames.unsqueeze(1)


def _alignments(make: Any, n: int) -> tuple:
    labels = make(2, 2, low=1, high=3, dtype=INT64)
    return make(n, 2, n, high=0), labels, labels.new_tensor([n, n - 1]), labels.new_tensor([2, 1])


@deferred(
    forms=0, raises=True, sample=lambda make, n: (*_alignments(make, n), 0),
    derivative=lambda grad, scores, labels, frames, lengths, blank: (
        ctc_loss_backward(scores, labels, frames, lengths, blank) * grad.unsqueeze(1)
    ),
)  # fmt: skip
def ctc_loss_forward(
    scores: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """The loss of each padded row of labels, for float32 or float64 scores (T, N, C)."""
    likelihood = _recursion(scores, labels, frames, lengths, blank)[1].logsumexp(1)
    return ops.where(likelihood < NEVER / 2, inf, -likelihood)


@deferred(forms=0, raises=True, sample=ctc_loss_forward.sample)
def ctc_loss_backward(
    scores: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """Each class's probability, less the probability that an alignment emits it in that frame."""
    states, last, routes = _recursion(scores, labels, frames, lengths, blank)
    ending, occupied, history = last.softmax(1), ops.zeros_like(last), []
    for frame in reversed(range(len(routes))):
        history.append(ops.where(frames.unsqueeze(1) == frame + 1, ending, occupied))
        stay, step, skip = ops.constant_pad_nd(routes[frame].softmax(0) * history[-1], (0, 2))
        occupied = stay[:, :-2] + step[:, 1:-1] + skip[:, 2:]
    is_unused = _is_padding(scores, frames) | (last.logsumexp(1, True) < NEVER / 2)
    found = scores.masked_fill(is_unused, NEVER).exp()
    found = found.scatter_add(2, states.expand(len(scores), -1, -1), -ops.stack(history[::-1]))
    return found.masked_fill(is_unused, 0)


@deferred(
    forms=NN,
    sample=lambda make, n: (
        make(n, 2, n, high=0), make(2, 2, low=1, high=3, dtype=INT64), (n, n - 1), (2, 1),
    ),
    autocast="float32",
)  # fmt: skip
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of each target, summed over its alignments with (T, N, C) frames.

    `targets` has a padded row for each of the N, or all of them end to end. The mean divides each
    loss by its target's length first. As in PyTorch, the gradient is that of the scores before a
    `log_softmax`, which is right wherever `log_probs` comes from one.
    """
    reduction = chosen_reduction("ctc_loss", None, None, reduction)
    check(
        log_probs.ndim in (2, 3) and log_probs.numel() and log_probs.is_floating_point()
        and targets.ndim in (1, 2),
        "ctc_loss: expected non-empty floating log_probs (T, N, C) or (T, C), and targets of 1 or "
        "2 dimensions, got {} of {} and {}",
        tuple(log_probs.shape), log_probs.dtype, tuple(targets.shape),
    )  # fmt: skip
    scores = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    steps, batch, classes = scores.shape
    check(0 <= blank < classes, "ctc_loss: expected a blank below {}, got {}", classes, blank)
    frames = _lengths(input_lengths, "input_lengths", steps, scores)
    lengths = _lengths(target_lengths, "target_lengths", targets.shape[-1], scores)
    labels = targets.to(scores.device, INT64)
    labels = _as_rows(labels, lengths) if labels.ndim == 1 else labels
    check(len(labels) == batch, "ctc_loss: expected {} targets, got {}", batch, len(labels))
    losses = ctc_loss_forward(scores, labels, frames, lengths, blank)
    if zero_infinity:
        losses = losses.masked_fill(losses == inf, 0)
    if reduction == "mean":
        losses = losses / lengths.clamp(min=1)
    return reduced(losses if log_probs.ndim == 3 else losses[0], reduction).to(log_probs.dtype)
