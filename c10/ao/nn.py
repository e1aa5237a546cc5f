"""Layers whose weights are quantised. Pickles name this module."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any, Self

import c10
from c10 import Tensor
from c10.guts.checks import check
from c10.nn import Module
from c10.op.nn.quantized import (
    BLOCK,
    dequantize_rows,
    dequantize_weight,
    quantize_weight,
    quantized_linear,
    quantized_shapes,
)


class QuantizedType(Enum):
    """How a weight is stored. The value is its bits. No tensor has one of these as its dtype."""

    qint8 = 8
    quint4x2 = 4

    def __repr__(self) -> str:
        return f"c10.{self.name}"

    __str__ = __repr__


qint8, quint4x2 = QuantizedType


class _Quantized(Module):
    """Holds a matrix as the buffers `codes`, `scales` and `columns`.

    See Note [Quantised weights].
    """

    codes: Tensor
    scales: Tensor
    columns: Tensor

    def __init__(self, rows: int, columns: int, dtype: QuantizedType, device: Any) -> None:
        super().__init__()
        if not isinstance(dtype, QuantizedType):
            name = type(self).__name__
            raise TypeError(f"{name}: expected a dtype of qint8 or quint4x2, got {dtype!r}")
        self.dtype, self._shape = dtype, (rows, columns)
        codes, scales = quantized_shapes(rows, columns, dtype.value)
        self.register_buffer("codes", c10.zeros(codes, dtype=c10.uint8, device=device))
        self.register_buffer("scales", c10.zeros(scales, dtype=c10.bfloat16, device=device))
        self.register_buffer("columns", c10.ones(2, columns, dtype=c10.float32, device=device))

    def weight(self) -> Tensor:
        """A float32 copy of the weight. It is a method, as in PyTorch's quantised layers."""
        return dequantize_weight(self.codes, self.scales, self.columns, self._shape[0])

    def set_weight(self, weight: Tensor) -> None:
        """Quantise `weight` and use it from now on."""
        name, weight = type(self).__name__, weight.detach()
        message = "{}: expected a floating weight of shape {}, got {} of shape {}"
        is_suitable = weight.is_floating_point() and weight.shape == self._shape
        check(is_suitable, message, name, self._shape, weight.dtype, weight.shape)
        codes, scales, columns = quantize_weight(weight, self.dtype.value)
        check(scales.isfinite().all().item(), "{}: expected a finite weight, got inf or NaN", name)
        self.codes, self.scales, self.columns = codes, scales, columns

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Casts such as `half()` leave the scales and columns alone."""

        def convert(tensor: Tensor) -> Tensor:
            if tensor is not self.scales and tensor is not self.columns:
                return fn(tensor)
            bits = tensor.view(c10.int16)
            return tensor if (moved := fn(bits)) is bits else moved.view(tensor.dtype)

        return super()._apply(convert, recurse)


class QuantizedLinear(_Quantized):
    """A Linear that stores its weight in `dtype`, and rounds its input to 8 bits on each call."""

    addend: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        dtype: QuantizedType = qint8,
        device: Any = None,
    ) -> None:
        super().__init__(out_features, in_features, dtype, device)
        self.in_features, self.out_features = in_features, out_features
        self.register_buffer("addend", c10.zeros(out_features, device=device) if bias else None)

    @classmethod
    def from_weight(
        cls, weight: Tensor, bias: Tensor | None = None, dtype: QuantizedType = qint8
    ) -> Self:
        """The layer for `linear(input, weight, bias)`."""
        check(weight.ndim == 2, "QuantizedLinear: expected a matrix, got shape {}", weight.shape)
        layer = cls(weight.shape[1], weight.shape[0], False, dtype, "meta")
        layer.set_weight(weight)
        layer.addend = None if bias is None else bias.detach().clone()
        return layer

    def bias(self) -> Tensor | None:
        """The bias, which is not quantised."""
        return self.addend

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1:] != (self.in_features,):
            raise RuntimeError(
                f"QuantizedLinear: expected rows of {self.in_features}, got {tuple(input.shape)}"
            )
        return quantized_linear(
            input, self.codes, self.scales, self.columns, self.addend, self.out_features
        )

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, {self.dtype}"


class QuantizedEmbedding(_Quantized):
    """An Embedding that stores its table in `dtype`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        dtype: QuantizedType = qint8,
        device: Any = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, dtype, device)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        # Has the dtype of the results, and follows casts of the module.
        self.register_buffer("_like", c10.empty(0, device=device), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        # Looking up in a table of the true length raises for the indices that fall in the padding.
        valid = self.codes.new_zeros(()).expand(self.num_embeddings, 1)
        indices = (input + c10.nn.functional.embedding(input, valid)[..., 0]).flatten()
        blocks, within = indices // BLOCK, indices % BLOCK
        codes, scales = self.codes[blocks, :, :, within], self.scales[blocks, :, within]
        rows = dequantize_rows(codes, scales, self.columns)
        return rows.to(self._like.dtype).reshape(*input.shape, self.embedding_dim)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, {self.dtype}"
