"""Making a module without drawing its weights."""

from __future__ import annotations

from typing import Any

from c10.nn.utils.parametrize import M


def skip_init(module_cls: type[M], *args: Any, device: Any = "cpu", **kwargs: Any) -> M:
    """A module whose parameters and buffers are uninitialised. Its class must take `device`."""
    make: Any = module_cls
    return make(*args, device="meta", **kwargs).to_empty(device=device)
