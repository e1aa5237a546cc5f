"""The typed constructors of early PyTorch, such as `LongTensor`, and their methods."""

from __future__ import annotations

from c10._tensor import Tensor, install
from c10.guts.dtype import dtype, dtypes
from c10.op.create.from_data import construct


class TensorType(type):
    """A type such as `LongTensor`: it constructs tensors of its dtype, and passes `isinstance`."""

    dtype: dtype

    def __call__(cls, *args: object, device: object = None) -> Tensor:
        return construct(cls.dtype, *args, device=device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


WORDS = {
    dtypes[name]: word
    for name, word in {
        "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int",
        "int64": "Long", "float16": "Half", "bfloat16": "BFloat16", "float32": "Float",
        "float64": "Double", "complex64": "ComplexFloat", "complex128": "ComplexDouble",
    }.items()
}  # fmt: skip
tensor_types = {
    f"{word}Tensor": TensorType(f"{word}Tensor", (), {"dtype": of, "__module__": "c10"})
    for of, word in WORDS.items()
    if not of.is_complex
}


def _type(self: Tensor, dtype: object = None, non_blocking: bool = False) -> Tensor | str:
    """The name of the tensor's type. Given a dtype, a tensor type or its name, convert to it."""
    if dtype is None:
        word = WORDS.get(self.dtype) or self.dtype.name.capitalize().replace("Uint", "UInt")
        return f"torch.{word}Tensor"  # programs compare it with PyTorch's strings
    if isinstance(dtype, str):
        if dtype.rpartition(".")[2] not in tensor_types:
            raise ValueError(f"type: expected a name such as 'torch.FloatTensor', got {dtype!r}")
        dtype = tensor_types[dtype.rpartition(".")[2]]
    if dtype is Tensor:
        return self.to(Tensor(0).dtype)
    return self.to(dtype.dtype if isinstance(dtype, TensorType) else dtype)


def _new(self: Tensor, *args: object, device: object = None) -> Tensor:
    """A tensor with this one's dtype and device, from sizes or from data."""
    return construct(self.dtype, *args, device=device or self.device)


install("type", _type)
install("new", _new)
