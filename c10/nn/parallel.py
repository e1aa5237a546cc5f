"""The wrapper that many checkpoints were saved inside."""

from __future__ import annotations

from typing import Any

from c10.nn.module import Module


class DataParallel(Module):
    """Calls `module`, as PyTorch's does on a machine without GPUs."""

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
