"""Sampling from distributions, in terms of `draw`."""

from __future__ import annotations

from math import inf, nan

from c10.guts.dtype import dtypes, get_default_dtype
from c10.guts.limits import finfo, iinfo
from c10.op.annotations import Device, Ints, Launch, Operand, Tensor, dtype
from c10.op.create.rand import draw, draw_into, draw_like, sampler
from c10.op.declare import CONSTANT, FACTORY, FUNCTION, METHOD, OUT, composite, ops, structured
from c10.op.random import Generator, follows_pytorch
from c10.op.registry import backend_of_tensor
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import leading

INT32, INT64 = dtypes["int32"], dtypes["int64"]
FLOAT32, FLOAT64 = dtypes["float32"], dtypes["float64"]


def widest_float(like: Tensor) -> dtype:
    """float64, or float32 on a device that lacks it."""
    return FLOAT64 if backend_of_tensor(like).supports(FLOAT64) else FLOAT32


def draw_each(
    law: str, first: Tensor, second: Tensor | None = None, generator: Generator | None = None
) -> Tensor:
    """One draw for each element of the parameters, as PyTorch makes them. See `draw_given`."""
    marker = draw((0,), "uniform", 0.0, 1.0, FLOAT32, first.device, generator)
    return ops.draw_given(law, first, first if second is None else second, marker, generator)


def _working_dtype(input: Tensor, op: str) -> dtype:
    if not input.is_floating_point():
        raise RuntimeError(f"{op}: expected a floating tensor, got one of {input.dtype}")
    return FLOAT64 if input.dtype is FLOAT64 else FLOAT32


@sampler(forms=METHOD, group="nn")
def uniform_(
    input: Tensor, from_: float = 0.0, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn uniformly from [from_, to)."""
    return draw_into(input, "uniform", from_, to, generator)


@sampler(forms=METHOD, group="nn")
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from a normal distribution."""
    return draw_into(input, "normal", mean, std, generator)


@sampler(forms=METHOD, group="wide")
def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from the exponential distribution of rate `lambd`."""
    return draw_into(input, "exponential", lambd, 0.0, generator)


def _last_counted(kind: dtype) -> int:
    """The largest integer up to which a dtype represents every integer exactly."""
    if kind.is_floating_point:
        return 2 * round(1 / finfo(kind).eps)
    return 1 if kind is dtypes["bool"] else iinfo(kind).max


_LAST_COUNTED = {kind: _last_counted(kind) for kind in dtypes.values() if not kind.is_complex}


@sampler(forms=METHOD, group="nn")
def random_(
    input: Tensor,
    from_: int | None = None,
    to: int | None = -1 << 63,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with integers drawn uniformly from [from_, to), or with one argument from [0, to).

    With no `to`, they go up to the largest of the dtype's consecutive integers.
    """
    is_whole = from_ is None and to == -1 << 63
    if is_whole and input.dtype is INT32 and follows_pytorch(generator, input.device):
        from c10.op.create._in_order import in_memory_order

        # Here PyTorch uses one word each, where a range that is given and as wide takes two.
        return input.copy_(in_memory_order(input, "remainder", 2**31, 0, INT32, generator))
    if to == -1 << 63:  # not given; unlike None, no range can end here
        from_, to = 0, from_
    last = _LAST_COUNTED.get(input.dtype, 0) if to is None else to - 1
    return draw_into(input, "integers", from_ or 0, last, generator)


@composite(
    forms=0,
    derivative=CONSTANT,
    batch=leading,
    sample=lambda make, n: (make(n, n, low=0), 0.0, 1e9, "op"),
    raises=True,
)
def check_range(input: Tensor, low: float, high: float, op: str) -> Tensor:
    """A detached copy. The CPU and the GPUs raise if a value is out of range."""
    return ops.assert_within(input, low, high) if input.is_floating_point() else input.clone()


def _trials(uniform: Tensor, p: Tensor) -> Tensor:
    p = check_range(p, 0.0, 1.0, "bernoulli")
    return uniform < (p if p.shape == uniform.shape else p.expand(uniform.shape))


@sampler(
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(n, n, low=0, high=1),), group="nn"
)
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, or with the probability `p`, and otherwise zeros."""
    if p is not None:
        return draw(input.shape, "bernoulli", p, 1, input.dtype, input.device, generator)
    kind = _working_dtype(input, "bernoulli")
    uniform = draw(input.shape, "uniform", 0.0, 1.0, kind, input.device, generator)
    return _trials(uniform, input).to(input.dtype)


@sampler(forms=METHOD, group="nn")
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability `p`, and otherwise with zeros."""
    if isinstance(p, Tensor):
        kind = _working_dtype(p, "bernoulli")
        uniform = draw_like(input, "uniform", 0.0, 1.0, generator, kind, p.device)
        return input.copy_(_trials(uniform, p))
    return draw_into(input, "bernoulli", p, 1, generator)


@sampler(
    forms=FUNCTION | OUT | FACTORY,
    sample=lambda make, n: (make(n, n), make(n, n, low=0)),
    group="nn",
)
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:
    """Numbers drawn from normal distributions. Two numbers need a `size`; tensors broadcast."""
    if size is not None:
        return draw(size, "normal", mean, std, dtype or get_default_dtype(), device, generator)
    if isinstance(std, Tensor):
        model = mean if isinstance(mean, Tensor) else std
        shape = tuple(broadcast_shapes(model.shape, std.shape))
        noise = draw(shape, "normal", 0.0, 1.0, model.dtype, model.device, generator)
        noise.mul_(check_range(std, 0.0, inf, "normal"))
    elif isinstance(mean, Tensor):
        noise = draw(mean.shape, "normal", 0.0, std, mean.dtype, mean.device, generator)
    else:
        raise TypeError("normal: expected a tensor or a size, got two numbers alone")
    return noise.add_(mean.detach() if isinstance(mean, Tensor) else mean)


@structured(
    forms=0,
    derivative=CONSTANT,
    sample=lambda make, n: (make(n, n, low=0.1), make(n, n, low=0, high=1)),
    raises=True,
)
def inverse_cdf(weights: Tensor, fractions: Tensor) -> Launch:
    """For each fraction, the first category whose cumulative probability exceeds it."""
    shape, wanted = weights.shape, fractions.shape
    if not (shape and wanted and shape[-1] and weights.is_floating_point()) or (
        shape[:-1] != wanted[:-1]
    ):
        raise RuntimeError(
            "multinomial: expected rows of floating weights, "
            f"got shape {tuple(shape)} and {weights.dtype}"
        )
    if not fractions.is_floating_point():
        raise RuntimeError(f"inverse_cdf: expected floating fractions, got {fractions.dtype}")
    return weights.new_empty(wanted, dtype=INT64), weights, fractions


@inverse_cdf.define
def _(weights: Tensor, fractions: Tensor) -> Tensor:
    totals = ops.assert_within(weights, 0.0, inf).cumsum(-1, dtype=fractions.dtype)
    return ops.searchsorted(totals / _positive(totals[..., -1:]), fractions, right=True)


def _positive(totals: Tensor) -> Tensor:
    limits = finfo(totals.dtype)
    return ops.assert_within(totals, limits.tiny * limits.eps, limits.max)


@sampler(
    forms=FUNCTION | METHOD | OUT, casts_out=False, sample=lambda make, n: (make(n, n, low=0.1), 2)
)
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """For each row of weights, the indices of `num_samples` categories drawn in proportion."""
    shape = input.shape
    if not 0 < len(shape) < 3:
        raise RuntimeError(f"multinomial: expected 1 or 2 dimensions, got {len(shape)}")
    if num_samples < 1 or (num_samples > shape[-1] and not replacement):
        raise RuntimeError(
            "multinomial: expected a positive number of samples, without replacement at most "
            f"{shape[-1]}, got {num_samples}"
        )
    size = (shape[0], num_samples) if len(shape) == 2 else (num_samples,)
    in_order = follows_pytorch(generator, input.device)
    if not in_order and (replacement or num_samples == 1):
        return inverse_cdf(
            input, draw(size, "uniform", 0.0, 1.0, widest_float(input), input.device, generator)
        )
    inverse_cdf(input, input[..., :0])  # checks the weights on the host
    if replacement and num_samples > 1:
        return draw_each("category", input, input.new_empty(size), generator)
    if not backend_of_tensor(input).is_host:
        input = ops.assert_within(input.detach(), 0.0, inf)
        input = input * (_positive(input.sum(-1, True, dtype=widest_float(input))) > 0)
    # Each category arrives after an exponential wait whose rate is its weight.
    kind = input.dtype if in_order else _working_dtype(input, "multinomial")
    speeds = input.detach() / draw_like(input, "exponential", 1.0, 0.0, generator, kind)
    return speeds.argmax(-1, True) if num_samples == 1 else speeds.topk(num_samples)[1]


def _gamma_by_rejection(d: Tensor, pending: Tensor, generator: Generator | None) -> Tensor:
    """Draws for concentrations of d + 1/3, which are 1 or more, where `pending`; elsewhere NaN."""
    values, c = ops.full_like(d, nan), (9 * d).rsqrt()
    while not pending.is_meta and pending.any():
        x = draw_like(d, "normal", 0.0, 1.0, generator)
        v = (1 + c * x) ** 3
        wait = draw_like(d, "exponential", 1.0, 0.0, generator)
        accepted = pending & (v > 0) & (-wait < x * x / 2 + d * (1 - v + v.log()))
        values, pending = ops.where(accepted, d * v, values), pending & ~accepted
        if d.numel() > 512:  # Under a twentieth are left, and only those are drawn again.
            left = pending.nonzero(as_tuple=True)
            return values.index_put_(left, _gamma_by_rejection(d[left], pending[left], generator))
    return values


@sampler(forms=0, sample=lambda make, n: (make(n, n, low=0.1),), group="wide")
def standard_gamma(
    concentration: Tensor, generator: Generator | None = None, logarithm: bool = False
) -> Tensor:
    """Numbers drawn from gamma distributions of rate 1. No gradient flows through them.

    With `logarithm` it gives their logarithms, which do not underflow for a small concentration.
    Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
    """
    alpha = concentration.detach().to(_working_dtype(concentration, "standard_gamma"))
    if follows_pytorch(generator, alpha.device):
        logs = draw_each("log_gamma", alpha, None, generator)
        values = (logs if logarithm else logs.exp()).to(concentration.dtype)
        return values if logarithm else values.clamp(min=finfo(values.dtype).tiny)
    small = alpha < 1
    values = _gamma_by_rejection(alpha + small - 1 / 3, (alpha >= 0) & (alpha < inf), generator)
    # A draw for alpha + 1, times u ** (1 / alpha), is one for alpha.
    log_shrink = ops.where(small, -draw_like(alpha, "exponential", 1.0, 0.0, generator) / alpha, 0)
    if logarithm:
        return (values.log() + log_shrink).to(concentration.dtype)
    values = (values * log_shrink.exp()).to(concentration.dtype)
    return values.clamp(min=finfo(values.dtype).tiny)
