"""Global switches of PyTorch's that are remembered, though c10 has nothing for them to change."""

from __future__ import annotations

from c10.as_torch.version import __version__ as __version__


def set_num_interop_threads(count: int) -> None:
    """Ops never run beside one another unless the program's own threads run them."""


def get_num_interop_threads() -> int:
    return 1


def set_flush_denormal(mode: bool) -> bool:
    """False, which means that flushing is not supported."""
    return False
