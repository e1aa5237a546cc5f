"""What a program allows its devices to trade for speed."""

from __future__ import annotations

from types import SimpleNamespace

from c10.backend import Backend
from c10.op.registry import all_backends

_PRECISIONS = ("highest", "high", "medium")
_chosen = SimpleNamespace(deterministic=False, winograd=True)

# Backends read this when they launch a product.
matmul = SimpleNamespace(allow_tf32=False, precision="highest", fp32_precision="ieee")


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", large float32 products on "cuda" round their operands to TF32."""
    if precision not in _PRECISIONS:
        raise ValueError(
            f"set_float32_matmul_precision: expected one of {_PRECISIONS}, got {precision!r}"
        )
    matmul.precision, matmul.allow_tf32 = precision, precision != "highest"


def get_float32_matmul_precision() -> str:
    """The setting of `set_float32_matmul_precision`."""
    if not matmul.allow_tf32:
        return "highest"
    return "high" if matmul.precision == "highest" else matmul.precision


def set_winograd_enabled(enabled: bool) -> None:
    """With False, every convolution on the CPU uses the direct method, which rounds less."""
    _chosen.winograd = bool(enabled)


def is_winograd_enabled() -> bool:
    """The setting of `set_winograd_enabled`, which is True at first."""
    return _chosen.winograd


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make every run give the same bits. Only a GPU's indexed writes don't, and they get slower."""
    _chosen.deterministic = bool(mode)
    for backend in all_backends():
        if isinstance(backend, Backend):
            backend.set_deterministic(bool(mode))


def are_deterministic_algorithms_enabled() -> bool:
    """The setting of `use_deterministic_algorithms`."""
    return _chosen.deterministic
