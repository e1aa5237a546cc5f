"""Ways to fill a tensor with starting weights. Each writes in place and records no gradient."""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.guts.overriding import Overridable
from c10.op.create.random import widest_float
from c10.op.elementwise.special import lower_tail_quantile
from c10.op.random import follows_pytorch

_TAIL = 3  # in standard deviations: beyond it, erf is too near 1 to tell the quantiles apart
_MOST_PROPOSALS = 1000

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid", "conv1d", "conv2d", "conv3d"], 1.0),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale that makes up for what `nonlinearity` does to the variance."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"calculate_gain: expected one of {known}, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _check_dims(name: str, tensor: Tensor, least: int, most: int = 64) -> None:
    if not least <= tensor.dim() <= most:
        wanted = f"{least} or more" if most == 64 else f"{least} to {most}"
        raise ValueError(f"{name}: expected {wanted} dimensions, got {tuple(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _check_dims("fan in and fan out", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"kaiming: expected mode 'fan_in' or 'fan_out', got {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


@Overridable
def constant_(tensor: Tensor, val: float) -> Tensor:
    with c10.no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return _fill(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return _fill(tensor, 1)


@Overridable
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    with c10.no_grad():
        return tensor.uniform_(a, b, generator=generator)


@Overridable
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    with c10.no_grad():
        return tensor.normal_(mean, std, generator=generator)


# Packages patch the public functions one by one, so none of those calls another by its name.
_fill, _uniform, _normal = constant_, uniform_, normal_


def _by_rejection(
    like: Tensor, mean: float, std: float, a: float, b: float, is_wide: bool, generator: Any
) -> Tensor:
    """A truncated normal as PyTorch draws it: from normal proposals, or else from uniform ones."""
    least, most = like.new_tensor([a, b]).tolist()
    peak = ((max(a, min(mean, b)) - mean) / std) ** 2
    result, pending = like, None
    while pending is None or pending.any():
        if is_wide:
            proposal = c10.empty_like(like).normal_(mean, std, generator=generator)
            rejected = (proposal < least) | (proposal > most)
        else:
            proposal = c10.empty_like(like).uniform_(a, b, generator=generator)
            height = c10.empty_like(like).uniform_(generator=generator)
            z = (proposal.double().clamp(a, b) - mean) / std
            rejected = height.log() > (peak - z.square()) / 2
        result = proposal if pending is None else c10.where(pending, proposal, result)
        pending = rejected if pending is None else pending & rejected
    return result


@c10.no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """A normal distribution restricted to [a, b]."""
    if not (a <= b and std > 0):
        raise ValueError(f"trunc_normal_: expected a <= b and std > 0, got {a}, {b} and {std}")
    low, high = (a - mean) / std, (b - mean) / std
    if follows_pytorch(generator, tensor.device):
        is_wide = math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.6
        # The product is about how many uniform proposals each element would take.
        if is_wide or (high - low) * max(low, -high, 1) < _MOST_PROPOSALS:
            return tensor.copy_(_by_rejection(tensor, mean, std, a, b, is_wide, generator))
    draws = c10.empty_like(tensor, dtype=widest_float(tensor))
    if low < _TAIL and high > -_TAIL:
        ends = (math.erf(end / math.sqrt(2)) for end in (low, high))
        z = draws.uniform_(*ends, generator=generator).erfinv() * math.sqrt(2)
    else:  # Work in the lower tail, with the logarithm of the CDF.
        sign = -1 if low > 0 else 1
        far, near = c10.special.log_ndtr(draws.new_tensor(sorted([sign * low, sign * high])))
        log_p = near + (draws.uniform_(generator=generator) * (far - near).expm1()).log1p()
        z = sign * lower_tail_quantile(log_p)
    return tensor.copy_((z * std + mean).clamp(a, b))


def _uniform_with_std(tensor: Tensor, std: float, generator: Any) -> Tensor:
    return _uniform(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform, with variance 2 gain^2 / (fan in + fan out)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal, with variance 2 gain^2 / (fan in + fan out)."""
    return _normal(tensor, 0.0, _xavier_std(tensor, gain), generator)


@Overridable
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Uniform, with variance gain^2 / fan. `a` is the slope of a leaky ReLU."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Normal, with variance gain^2 / fan. `a` is the slope of a leaky ReLU."""
    return _normal(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@c10.no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with later dimensions flattened."""
    _check_dims("orthogonal_", tensor, 2)
    if tensor.numel() == 0:
        return tensor
    rows, columns = tensor.flatten(1).shape
    wide = c10.promote_types(tensor.dtype, c10.float64)
    if follows_pytorch(generator, tensor.device):
        noise = tensor.new_empty(rows, columns).normal_(generator=generator).to(wide)
        tall = noise.T if rows < columns else noise
    else:
        size = max(rows, columns), min(rows, columns)
        tall = c10.randn(size, generator=generator, dtype=wide, device="cpu")
    q, r = c10.linalg.qr(tall)
    # QR's choice of signs is biased; undoing it makes every orthogonal matrix equally likely.
    q = q * r.diagonal().sgn() * gain
    return tensor.copy_((q.T if rows < columns else q).reshape(tensor.shape))


@c10.no_grad()
def eye_(tensor: Tensor) -> Tensor:
    _check_dims("eye_", tensor, 2, 2)
    return tensor.copy_(c10.eye(*tensor.shape))


@c10.no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes its input through."""
    _check_dims("dirac_", tensor, 3, 5)
    outputs, inputs, *window = tensor.shape
    if groups < 1 or outputs % groups:
        raise ValueError(f"dirac_: expected groups that divide {outputs}, got {groups}")
    weight = tensor.new_zeros(tensor.shape)
    centre = weight[(..., *(size // 2 for size in window))]
    centre.copy_(c10.eye(outputs // groups, inputs).repeat(groups, 1))
    return tensor.copy_(weight)


@c10.no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal, with the fraction `sparsity` of each column set to zero."""
    _check_dims("sparse_", tensor, 2, 2)
    count = math.ceil(sparsity * len(tensor))
    if follows_pytorch(generator, tensor.device):
        source = None if follows_pytorch() else generator  # PyTorch forgets to pass it on.
        for column in tensor.normal_(0, std, generator=generator).unbind(1):
            column[c10.randperm(len(tensor), generator=source)[:count]] = 0
        return tensor
    order = c10.empty_like(tensor, dtype=c10.float32).uniform_(generator=generator).argsort(0)
    zeros = order < count
    return tensor.normal_(0, std, generator=generator).masked_fill_(zeros, 0)
