"""Layers that PyTorch also has at its top level, with ATen's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import c10
from c10 import Tensor
from c10.guts.checks import check
from c10.nn import functional as F
from c10.op.table import ops


def _affine_first(name: str) -> Callable[..., Tensor]:
    def norm(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        op = getattr(ops, name)
        return op(input, running_mean, running_var, weight, bias, training, momentum, eps)

    norm.__name__ = norm.__qualname__ = name
    norm.__doc__ = f"`nn.functional.{name}`, with the weight and bias first."
    return norm


batch_norm, instance_norm = _affine_first("batch_norm"), _affine_first("instance_norm")


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding`, with the weight first. A `padding_idx` of -1 means none."""
    padding = None if padding_idx < 0 else padding_idx
    return ops.embedding(
        indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    )


def _named(op: str, number: int, *names: str) -> str:
    """ATen gives a choice by its number."""
    message = "{}: expected the number of one of {}, got {!r}"
    check(number in range(len(names)), message, op, names, number)
    return names[number]


def _numbered_reduction(name: str, parameters: str) -> Callable[..., Tensor]:
    def loss(*args: Any, **keywords: Any) -> Tensor:
        names = parameters.split()
        if len(args) > len(names) or keywords.keys() & names[: len(args)]:
            raise TypeError(f"{name}: expected each of {names} at most once")
        keywords.update(zip(names, args, strict=False))
        # PyTorch's stubs give the mean as the default, but its functions do not reduce.
        reduction = _named(name, keywords.pop("reduction", 0), "none", "mean", "sum")
        return getattr(F, name)(**keywords, reduction=reduction)

    loss.__name__ = loss.__qualname__ = name
    loss.__doc__ = f"`nn.functional.{name}`, with 0, 1 or 2 for no reduction, the mean or the sum."
    return loss


binary_cross_entropy_with_logits = _numbered_reduction(
    "binary_cross_entropy_with_logits", "input target weight pos_weight reduction"
)
cosine_embedding_loss = _numbered_reduction(
    "cosine_embedding_loss", "input1 input2 target margin reduction"
)
ctc_loss = _numbered_reduction(
    "ctc_loss", "log_probs targets input_lengths target_lengths blank reduction zero_infinity"
)
kl_div = _numbered_reduction("kl_div", "input target reduction")
margin_ranking_loss = _numbered_reduction(
    "margin_ranking_loss", "input1 input2 target margin reduction"
)
poisson_nll_loss = _numbered_reduction(
    "poisson_nll_loss", "input target log_input full eps reduction"
)
triplet_margin_loss = _numbered_reduction(
    "triplet_margin_loss", "anchor positive negative margin p eps swap reduction"
)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with its modes by number."""
    mode = _named("grid_sampler", interpolation_mode, "bilinear", "nearest", "bicubic")
    padding = _named("grid_sampler", padding_mode, "zeros", "border", "reflection")
    return ops.grid_sample(input, grid, mode, padding, align_corners)


grid_sampler_2d = grid_sampler_3d = grid_sampler


def convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any,
    transposed: bool, output_padding: Any, groups: int,
) -> Tensor:  # fmt: skip
    """The convolution, plain or transposed, with as many dimensions as the weight says."""
    dims = weight.dim() - 2
    check(1 <= dims <= 3, "convolution: expected a weight of 3 to 5 dimensions, got {}", dims + 2)
    if not transposed:
        return getattr(F, f"conv{dims}d")(input, weight, bias, stride, padding, dilation, groups)
    transpose = getattr(F, f"conv_transpose{dims}d")
    return transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)


def _dropouts(drop: Callable[..., Tensor]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return (
        lambda input, p, train: drop(input, p, train),
        lambda input, p, train: drop(input, p, train, True),
    )


def _drop_channels(input: Tensor, p: float, train: bool, inplace: bool = False) -> Tensor:
    kept = ops.dropout(input.new_ones(*input.shape[:2], *[1] * (input.dim() - 2)), p, train)
    return input.mul_(kept) if inplace else input * kept


dropout_ = _dropouts(ops.dropout)[1]
alpha_dropout, alpha_dropout_ = _dropouts(F.alpha_dropout)
feature_dropout, feature_dropout_ = _dropouts(_drop_channels)
feature_alpha_dropout, feature_alpha_dropout_ = _dropouts(F.feature_alpha_dropout)


def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """`dropout`, and which elements it kept."""
    kept = ops.dropout(c10.ones_like(input), p, train is not False)
    return input * kept, kept != 0


def _moments(input: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """The mean, and one over the standard deviation."""
    variance, mean = c10.var_mean(input.detach(), dims, correction=0, keepdim=True)
    return mean, (variance + eps).rsqrt()


def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    """`layer_norm`, with the means and the reciprocals of the standard deviations."""
    result = ops.layer_norm(input, normalized_shape, weight, bias, eps)
    return result, *_moments(input, tuple(range(-len(normalized_shape), 0)), eps)


def native_group_norm(
    input: Tensor, weight: Any, bias: Any, N: int, C: int, HxW: int, group: int, eps: float
) -> tuple[Tensor, ...]:
    """`group_norm`, with the means and the reciprocals of the standard deviations."""
    result = ops.group_norm(input.reshape(N, C, HxW), group, weight, bias, eps).view(input.shape)
    moments = _moments(input.reshape(N, group, C // group * HxW), (2,), eps)
    return result, *(moment.squeeze(2) for moment in moments)


def native_batch_norm(
    input: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, training: bool,
    momentum: float, eps: float,
) -> tuple[Tensor, ...]:  # fmt: skip
    """`batch_norm`, with in training the means and the reciprocals of the standard deviations."""
    result = ops.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    if not training:
        return result, input.new_empty(0), input.new_empty(0)
    return result, *(m.flatten() for m in _moments(input, (0, *range(2, input.dim())), eps))


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast; for -1, that of the whole."""
    if dim == -1:
        return v.norm(pow)
    slices = v.movedim(dim, 0).unsqueeze(-1)
    return slices.norm(pow, tuple(range(1, slices.dim())), True).squeeze(-1).movedim(0, dim)


def _run_with(module: c10.nn.Module, weights: Sequence[Any], *inputs: Any) -> Any:
    names = [name for name, _ in module.named_parameters()]
    message = "{}: expected {} weights and biases, got {}"
    check(len(names) == len(weights), message, type(module).__name__, len(names), len(weights))
    return c10.func.functional_call(module, dict(zip(names, weights, strict=True)), inputs)


def _recurrence(name: str, **kind: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The functions of a recurrent layer and of its cell. They run a module without weights."""

    def layer(input: Any, *args: Any) -> tuple[Tensor, ...]:
        if is_packed := not isinstance(args[2], bool):  # the batch sizes come first
            input, args = c10.nn.utils.rnn.PackedSequence(input, args[0]), (*args[1:], False)
        hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first = args
        widths = [state.shape[-1] for state in (hx if name == "LSTM" else [hx])]
        module = getattr(c10.nn, name)(
            params[0].shape[1], widths[-1], num_layers, bias=has_biases, batch_first=batch_first,
            dropout=dropout, bidirectional=bidirectional, device="meta",
            proj_size=widths[0] * (widths[0] != widths[-1]), **kind,
        )  # fmt: skip
        output, state = _run_with(module.train(train), params, input, hx)
        return output.data if is_packed else output, *(state if name == "LSTM" else [state])

    def cell(
        input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
    ) -> Any:
        module = getattr(c10.nn, f"{name}Cell")(w_ih.shape[1], w_hh.shape[1], device="meta", **kind)
        biases = [w_ih.new_zeros(len(w_ih)) if bias is None else bias for bias in (b_ih, b_hh)]
        return _run_with(module, [w_ih, w_hh, *biases], input, hx)

    return layer, cell


lstm, lstm_cell = _recurrence("LSTM")
gru, gru_cell = _recurrence("GRU")
rnn_tanh, rnn_tanh_cell = _recurrence("RNN", nonlinearity="tanh")
rnn_relu, rnn_relu_cell = _recurrence("RNN", nonlinearity="relu")
