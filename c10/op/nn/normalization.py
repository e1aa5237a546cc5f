"""Layer, RMS, group, instance and batch normalisation."""

from __future__ import annotations

from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import FUNCTION, NN, composite, ops, structured
from c10.op.nn.shape_rules import allocate_result, check_parameters, layer_backward_rule, layer_rule
from c10.op.reduce.scaling import peak_of, range_factor, widened
from c10.op.roles import ChannelAffine, RowWise
from c10.op.transforms import GENERAL, on_input_alone


def _check_gradient(op: str, grad: Tensor, input: Tensor) -> None:
    if grad.shape != input.shape:
        raise RuntimeError(f"{op}: expected a gradient of {input.shape}, got {grad.shape}")


def _standardized(input: Tensor, dims: Ints, eps: float, centered: bool) -> tuple[Tensor, Tensor]:
    """The input at unit variance over `dims`, and the factor that brought it there."""
    x = widened(input)
    if centered and x.numel():  # Measured from one element, data far from zero loses no digits.
        first = x.detach()
        for dim in dims:
            first = first.narrow(dim, 0, 1)
        x = x - first
    factor = range_factor(peak_of(x, dims) + abs(eps) ** 0.5)  # See Note [Squares in range].
    x = x * factor
    if centered:
        x = x - x.mean(dims, True)
    scale = ((x * x).mean(dims, True) + eps * factor * factor).rsqrt()
    return x * scale, scale * factor


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _input_gradient(h: Tensor, y: Tensor, scale: Tensor, dims: Ints, centered: bool) -> Tensor:
    """The gradient of the input of `_standardized`, given the gradient `h` of its result `y`."""
    along = (h * y).mean(dims, True)
    return ((h - h.mean(dims, True) if centered else h) - y * along) * scale


def _layer_norm_gradients(
    grad: Tensor, input: Tensor, normalized_shape: Ints, weight: Tensor, eps: float, needs: tuple
) -> tuple:
    found = layer_norm_backward(grad, input, normalized_shape, weight, eps, True, any(needs[1:]))
    return found if len(found) == 3 else (*found, None, None)


def _layer_norm_tangent(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, eps: float,
    input_tangent: Tensor | None, weight_tangent: Tensor | None, bias_tangent: Tensor | None,
) -> Tensor | None:  # fmt: skip
    terms = [] if bias_tangent is None else [bias_tangent]
    if input_tangent is not None:  # The Jacobian of standardising is symmetric.
        (moved,) = layer_norm_backward(
            input_tangent, input, normalized_shape, None, eps, True, False
        )
        terms.append(_affine(moved, weight, None))
    if weight_tangent is not None:
        terms.append(layer_norm(input, normalized_shape, weight_tangent, None, eps))
    return sum(terms[1:], terms[0])


@structured(
    forms=FUNCTION | NN,
    derivative={("input", "weight", "bias"): _layer_norm_gradients},
    tangent=_layer_norm_tangent,
    batch=on_input_alone,
    sample=lambda make, n: (make(n, n), (n,), make(n), make(n)),
    role=RowWise(),
    autocast="float32 on gpu",
)
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Launch:
    """Zero mean and unit variance over the last dimensions, times `weight`, plus `bias`."""
    return layer_rule("layer_norm", input, normalized_shape, weight, bias, eps, True)


def _default_eps(input: Tensor, eps: float | None) -> float:
    if eps is None:  # The machine epsilon of the dtype that the arithmetic runs in.
        return 2.0**-52 if input.element_size() == 8 else 2.0**-23
    return eps


def _rms_norm_gradients(
    grad: Tensor, input: Tensor, normalized_shape: Ints, weight: Tensor, eps: float, needs: tuple
) -> tuple:
    eps = _default_eps(input, eps)
    found = layer_norm_backward(grad, input, normalized_shape, weight, eps, False, any(needs[1:]))
    return (*found, None)[:2]


@structured(
    forms=FUNCTION | NN,
    derivative={("input", "weight"): _rms_norm_gradients},
    batch=on_input_alone,
    sample=lambda make, n: (make(n, n), (n,), make(n)),
    role=RowWise(),
    group="nn",
    autocast="float32 on gpu",
    complex=GENERAL,
)
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Launch:
    """Unit root mean square over the last dimensions, times `weight`."""
    eps = _default_eps(input, eps)
    return layer_rule("rms_norm", input, normalized_shape, weight, None, eps, False)


@layer_norm.define
@rms_norm.define
def _(
    input: Tensor, dims: int, weight: Tensor | None, bias: Tensor | None, eps: float, centered: bool
) -> Tensor:
    y = _standardized(input, tuple(range(-dims, 0)), eps, centered)[0]
    return _affine(y, weight, bias).to(input.dtype)


@structured(
    forms=0, sample=lambda make, n: (make(n, n), make(n, n), (n,), make(n), 1e-5, True, True)
)
def layer_norm_backward(
    grad: Tensor,
    input: Tensor,
    shape: Ints,
    weight: Tensor | None,
    eps: float,
    centered: bool,
    of_parameters: bool,
) -> Launch:
    """The gradient of the input of a layer or RMS norm; and if asked, of its weight and bias."""
    return layer_backward_rule(grad, input, shape, weight, eps, centered, of_parameters)


@layer_norm_backward.define
def _(
    grad: Tensor,
    input: Tensor,
    dims: int,
    weight: Tensor | None,
    eps: float,
    centered: bool,
    of_parameters: bool,
) -> tuple:
    last, grad = tuple(range(-dims, 0)), widened(grad)
    y, scale = _standardized(input, last, eps, centered)
    of_input = _input_gradient(_affine(grad, weight, None), y, scale, last, centered)
    if not of_parameters:
        return (of_input.to(input.dtype),)
    shape, dtype = input.shape[-dims:], (input if weight is None else weight).dtype
    of_weight, of_bias = (grad * y).sum_to_size(shape), grad.sum_to_size(shape)
    return of_input.to(input.dtype), of_weight.to(dtype), of_bias.to(dtype, copy=True)


def _check_channels(op: str, input: Tensor, groups: int, *parameters: Tensor | None) -> None:
    if input.ndim < 2 or groups < 0 or input.shape[1] % (groups or 1):
        raise RuntimeError(
            f"{op}: expected a shape (N, C, ...) with C divisible by the number of groups, "
            f"got {tuple(input.shape)} and {groups}"
        )
    check_parameters(op, input, (input.shape[1],), parameters)


def _by_channel(vector: Tensor | None, input: Tensor) -> Tensor | None:
    if vector is None or input.ndim == 2:
        return vector
    return vector.view(input.shape[1], *[1] * (input.ndim - 2))


def _grouped(input: Tensor, groups: int) -> tuple[Tensor, Ints]:
    """The input reshaped to three dimensions, and the dimensions that one group spans."""
    return input.reshape(input.shape[0], groups or input.shape[1], -1), (2,) if groups else (0, 2)


def _channel_norm_gradients(
    grad: tuple, input: Tensor, weight: Tensor | None, groups: int, eps: float
) -> tuple:
    return channel_norm_backward(grad[0], input, weight, groups, eps)


def _channel_norm_tangent(
    input: Tensor, weight: Tensor | None, groups: int, eps: float,
    input_tangent: Tensor | None, weight_tangent: Tensor | None, bias_tangent: Tensor | None,
) -> tuple:  # fmt: skip
    moved = _by_channel(bias_tangent, input)
    if weight_tangent is not None:
        moved = channel_norm(input, weight_tangent, bias_tangent, groups, eps)[0]
    if input_tangent is not None:  # The Jacobian of standardising is symmetric.
        standard = channel_norm_backward(input_tangent, input, None, groups, eps)[0]
        moved = _affine(standard, _by_channel(weight, input), moved)
    return None if moved is None else moved.to(input.dtype).expand(input.shape), None, None


def _check_elements(op: str, input: Tensor) -> None:
    if not input.numel():
        raise RuntimeError(f"{op}: expected a tensor with elements, got {tuple(input.shape)}")


@structured(
    forms=0,
    derivative={("input", "weight", "bias"): _channel_norm_gradients},
    tangent=_channel_norm_tangent,
    sample=lambda make, n: (make(2, n, n), make(n), make(n), 0, 1e-5),
    group="nn",
)
def channel_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> Launch:
    """Normalise each sample's `groups` groups of channels, or with 0 each channel over the batch.

    Also returns each group's mean and biased variance, through which no gradient flows.
    """
    _check_channels("channel_norm", input, groups, weight, bias)
    _check_elements("channel_norm", input)
    shape = input.shape
    mean = widened(input.new_empty((shape[0], groups) if groups else shape[1]))
    results = allocate_result(input, shape), mean, mean.new_empty(mean.shape)
    return results, input, weight, bias, groups, eps


@channel_norm.define
def _(input: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float) -> tuple:
    x, dims = _grouped(widened(input), groups)
    y = _standardized(x, dims, eps, True)[0].view(input.shape)
    y = _affine(y, _by_channel(weight, input), _by_channel(bias, input))
    return y.to(input.dtype), x.mean(dims), x.var(dims, False)


@structured(
    forms=0, sample=lambda make, n: (make(2, n, n), make(2, n, n), make(n), 0, 1e-5), group="nn"
)
def channel_norm_backward(
    grad: Tensor, input: Tensor, weight: Tensor | None, groups: int, eps: float
) -> Launch:
    """The gradients of the input, the weight and the bias of `channel_norm`."""
    _check_channels("channel_norm_backward", input, groups, weight)
    _check_gradient("channel_norm_backward", grad, input)
    _check_elements("channel_norm_backward", input)
    like, channels = input if weight is None else weight, input.shape[1]
    results = allocate_result(input, input.shape), *map(like.new_empty, (channels, channels))
    return results, grad, input, weight, groups, eps


@channel_norm_backward.define
def _(grad: Tensor, input: Tensor, weight: Tensor | None, groups: int, eps: float) -> tuple:
    grad = widened(grad)
    h, dims = _grouped(_affine(grad, _by_channel(weight, input), None), groups)
    y, scale = _standardized(input.reshape(h.shape), dims, eps, True)
    of_input = _input_gradient(h, y, scale, dims, True).reshape(input.shape)
    others, dtype = (0, *range(2, input.ndim)), (input if weight is None else weight).dtype
    of_weight = (grad * y.reshape(input.shape)).sum(others)
    return of_input.to(input.dtype), of_weight.to(dtype), grad.sum(others).to(dtype)


def _rescaled(input: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    scale, shift = _by_channel(scale, input), _by_channel(shift, input)
    if scale is None or shift is None:
        return _affine(input, scale, shift).to(input.dtype, copy=True)
    return ops.addcmul(shift, input, scale).to(input.dtype)


@composite(
    forms=FUNCTION | NN, sample=lambda make, n: (make(2, n, n), 1, make(n), make(n)), group="nn",
    autocast="float32 on gpu",
)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Zero mean and unit variance in each group of a sample's channels, then an affine map."""
    _check_channels("group_norm", input, num_groups or -1, weight, bias)
    if not input.numel():
        return _rescaled(input, weight, bias)
    if input.ndim == 2 and input.numel() > 1024:  # Each element has a weight of its own.
        groups = widened(input).unflatten(1, (num_groups, -1))
        normal = ops.layer_norm(groups, groups.shape[2:], eps=eps).flatten(1)
        return _rescaled(normal, weight, bias).to(input.dtype)
    return channel_norm(input, weight, bias, num_groups, eps)[0]


@structured(
    forms=0,
    sample=lambda make, n: (make(2, n, n), make(n), make(n, low=1, high=2), make(n), None, 1e-5),
    group="nn",
    role=ChannelAffine(),
)
def batch_norm_inference(
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Launch:
    """Normalise each channel by a given mean and variance."""
    _check_channels("batch_norm", input, 0, mean, variance, weight, bias)
    return allocate_result(input, input.shape), input, mean, variance, weight, bias, eps


@batch_norm_inference.define
def _(
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    scale = _affine((widened(variance) + eps).rsqrt(), weight, None)
    return _rescaled(input, scale, _affine(-mean, scale, bias))


def _tracked_norm(
    op: str,
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    measures: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Batch or instance normalisation, by the input's statistics if `measures`, else running."""
    if input.shape == (0,):
        return input.clone()
    running_mean, running_var = running
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{op}: expected both running_mean and running_var or neither, got one")
    if not measures:
        if running_mean is None or running_var is None:
            raise RuntimeError(f"{op}: expected running statistics outside training, got None")
        return batch_norm_inference(input, running_mean, running_var, weight, bias, eps)
    _check_channels(op, input, 0, *running, weight, bias)
    shape, per_sample = input.shape, op == "instance_norm"
    if not input.numel():
        return _rescaled(input, weight, bias)
    count = input.numel() // shape[1] // (shape[0] if per_sample else 1)
    if count == 1:
        raise ValueError(f"{op}: expected more than 1 value to normalise over, got {tuple(shape)}")
    result, mean, variance = channel_norm(input, weight, bias, shape[1] * per_sample, eps)
    if running_mean is not None and running_var is not None:
        mean, variance = mean.detach(), variance.detach() * (count / (count - 1))
        if per_sample:
            mean, variance = mean.mean(0), variance.mean(0)
        running_mean.detach().lerp_(mean.to(running_mean.dtype), momentum)
        running_var.detach().lerp_(variance.to(running_var.dtype), momentum)
    return result


@composite(
    forms=NN,
    sample=lambda make, n: (make(2, n, n), None, None, make(n), make(n), True),
    group="nn",
)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel by the running statistics, or in training by the batch's own.

    In training the running statistics, if given, move towards the batch's by `momentum`.
    """
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: expected a positive eps, got {eps}")
    running = running_mean, running_var
    return _tracked_norm("batch_norm", input, running, weight, bias, training, momentum, eps)


@composite(forms=NN, sample=lambda make, n: (make(2, n, n),), group="wide")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `batch_norm`, but each sample has statistics of its own."""
    running, input = (running_mean, running_var), input.contiguous()  # and so is the result
    return _tracked_norm(
        "instance_norm", input, running, weight, bias, use_input_stats, momentum, eps
    )
