"""Whether a call is like one that was saved, and how to say what was expected."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.ir.node import Number
from c10.op import ops


class Slot:
    """A tensor among a saved call's arguments."""

    def __init__(
        self,
        position: int,
        dtype: Any,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        device: Any,
        offset: int | None,
        first: int,
    ) -> None:
        self.position, self.dtype, self.shape, self.device = position, dtype, shape, device
        self.strides = strides
        self.offset = offset  # None, unless the function depends on where the tensor lies
        self.first = first  # the position of the first argument that was this very tensor

    def laid_out(self, tensor: Tensor, is_written: bool, refusal: type[Exception]) -> Tensor:
        """The recorded views need their input's dimensions in the recorded order."""
        if self.offset is not None and tensor.storage_offset() != self.offset:
            raise refusal(f"its tensor {self.position} at offset {self.offset} in its storage")
        if tensor.stride() == self.strides or not tensor.numel():
            return tensor
        axes = zip(self.shape, self.strides, tensor.stride(), strict=True)
        if all(size == 1 or wanted == given for size, wanted, given in axes):
            return tensor
        if is_written or self.offset is not None:
            raise refusal(
                f"its tensor {self.position} with strides {self.strides}, got {tensor.stride()}"
            )
        order = sorted(range(len(self.shape)), key=lambda dim: -abs(self.strides[dim]))
        back = sorted(range(len(order)), key=order.__getitem__)
        return ops.contiguous(tensor.permute(order)).permute(back)


def match(saved: Any, given: Any, tensors: list[Any], numbers: list[float]) -> bool:
    """Fills in the tensors, and the floats that may differ from call to call."""
    kind = type(saved)
    if kind is Slot:
        tensors[saved.position] = given
        return (
            isinstance(given, Tensor)
            and given.dtype is saved.dtype
            and given.shape == saved.shape
            and given.device == saved.device
            and given is tensors[saved.first]
        )
    if kind is Number:
        numbers.append(given)
        return type(given) is float
    if kind is dict:
        return (
            isinstance(given, dict)
            and given.keys() == saved.keys()
            and all(match(item, given[key], tensors, numbers) for key, item in saved.items())
        )
    if isinstance(saved, (tuple, list)):
        if not isinstance(given, (tuple, list)) or len(given) != len(saved):
            return False
        for item, other in zip(saved, given, strict=True):
            if not match(item, other, tensors, numbers):
                return False
        return True
    is_inexact = kind is float or kind is complex
    return type(given) is kind and (repr(given) == repr(saved) if is_inexact else given == saved)


def described(args: Any, kwargs: dict[Any, Any]) -> str:
    parts = [*map(_text, args), *(f"{name}={_text(value)}" for name, value in kwargs.items())]
    return f"({', '.join(parts)})"


def _text(value: Any, depth: int = 0) -> str:
    if type(value) is Slot and value.first != value.position:
        return f"its tensor {value.first} again"
    if isinstance(value, (Slot, Tensor)):
        return f"{value.dtype.name}{list(value.shape)} on {value.device}"
    if isinstance(value, (dict, tuple, list)) and depth == 8:
        return "..."
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_text(v, depth + 1)}' for key, v in value.items())}}}"
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(_text(item, depth + 1) for item in value[:64])}]"
    return "any float" if type(value) is Number else repr(value)[:80]
