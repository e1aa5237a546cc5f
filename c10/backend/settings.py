"""What a program allows its devices to trade for speed."""

from __future__ import annotations

from types import SimpleNamespace

_PRECISIONS = ("highest", "high", "medium")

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
