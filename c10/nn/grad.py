"""The gradients of a convolution as functions, such as `conv2d_weight`."""

from __future__ import annotations

from typing import Any

import c10
from c10 import Tensor
from c10.nn import functional as F


def _gradient(name: str, of_weight: bool) -> Any:
    def gradient(first: Any, second: Any, grad_output: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The operand whose gradient is wanted is given as a size. `args` are the stride etc."""

        def convolve(unknown: Tensor) -> Tensor:
            operands = (first, unknown) if of_weight else (unknown, second)
            return getattr(F, name)(*operands, None, *args, **kwargs)

        zeros = grad_output.new_zeros(second if of_weight else first)
        return c10.func.vjp(convolve, zeros)[1](grad_output)[0]

    if of_weight:
        return lambda input, weight_size, *args, **kwargs: gradient(
            input, weight_size, *args, **kwargs
        )
    return lambda input_size, weight, *args, **kwargs: gradient(input_size, weight, *args, **kwargs)


conv1d_input, conv2d_input, conv3d_input = (_gradient(f"conv{n}d", False) for n in (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = (_gradient(f"conv{n}d", True) for n in (1, 2, 3))
