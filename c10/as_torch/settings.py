"""Global switches of PyTorch's that are remembered, though c10 has nothing for them to change."""

from __future__ import annotations

import c10
from c10.as_torch.version import __version__ as __version__

_warn_only = False


def set_num_interop_threads(count: int) -> None:
    """Ops never run beside one another unless the program's own threads run them."""


def get_num_interop_threads() -> int:
    return 1


def set_flush_denormal(mode: bool) -> bool:
    """False, which means that flushing is not supported."""
    return False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    global _warn_only
    c10.use_deterministic_algorithms(mode)
    _warn_only = warn_only


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _warn_only


def get_deterministic_debug_mode() -> int:
    return c10.are_deterministic_algorithms_enabled() * (2 - _warn_only)


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    names = "default", "warn", "error"
    if debug_mode not in (0, 1, 2, *names):
        raise RuntimeError(f"expected a debug mode from 0 to 2 or in {names}, got {debug_mode!r}")
    level = names.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


def set_warn_always(b: bool) -> None:
    """c10 never limits a warning to once. Python's filters still apply."""
