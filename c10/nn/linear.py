"""Dense layers."""

from __future__ import annotations

import math
from typing import Any

from c10 import Tensor
from c10.nn import functional as F
from c10.nn import init
from c10.nn.layer import Layer


class Affine(Layer):
    """A layer with a weight, whose first dimension is not summed over, and perhaps a bias."""

    weight: Tensor

    def _register_affine(
        self, shape: tuple[int, ...], outputs: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        self._register_weight("weight", shape, device, dtype)
        self._register_weight("bias", (outputs,), device, dtype, wanted=bias)
        self.reset_parameters()

    def _affine_fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw weight and bias uniformly within 1 / sqrt(fan in) of zero."""
        bound = self._affine_fan_in() ** -0.5 if self._affine_fan_in() else 0.0
        if self._affine_fan_in() == math.prod(self.weight.shape[1:]):
            # This has the same bound, and is the function that packages patch.
            init.kaiming_uniform_(self.weight, math.sqrt(5))
        else:
            init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Linear(Affine):
    """input @ weight.T + bias."""

    in_features: int
    out_features: int

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features)
        self._register_affine((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Affine):
    """input1 @ weight[k] @ input2 + bias[k] for each output k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in1_features=in1_features, in2_features=in2_features, out_features=out_features
        )
        shape = (out_features, in1_features, in2_features)
        self._register_affine(shape, out_features, bias, device, dtype)

    def _affine_fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)
