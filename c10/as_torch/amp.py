"""Mixed precision, with PyTorch's older spellings. It is off for "cuda" where there is no GPU."""

from __future__ import annotations

from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

import c10.amp
import c10.cuda
from c10.amp import custom_bwd, custom_fwd, is_autocast_available
from c10.as_torch.devices import answering

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]


def _is_present(device: str) -> bool:
    return device != "cuda" or c10.cuda.is_available()


class autocast(c10.amp.autocast):
    """Disabled for an absent device, and, as in PyTorch, for a dtype of more than 16 bits."""

    def __init__(self, device_type: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(device_type, *args, **kwargs)
        self._enabled = self._enabled and _is_present(device_type) and self.fast_dtype.itemsize == 2


class GradScaler(c10.amp.GradScaler):
    """Disabled for an absent device."""

    def __init__(self, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        super().__init__(device, *args, **kwargs)
        self._enabled &= _is_present(device)


def _for_device(device: str) -> SimpleNamespace:
    """The older forms in `torch.cuda.amp` and `torch.cpu.amp`, which take no device."""

    class Autocast(autocast):
        def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: Any = True):
            super().__init__(device, dtype, enabled, cache_enabled)

    class Scaler(GradScaler):
        __init__ = partialmethod(GradScaler.__init__, device)  # type: ignore[assignment]

    return SimpleNamespace(
        autocast=Autocast,
        GradScaler=Scaler,
        custom_fwd=partial(custom_fwd, device_type=device),
        custom_bwd=partial(custom_bwd, device_type=device),
    )


top_level = SimpleNamespace(
    autocast=autocast,
    GradScaler=GradScaler,
    get_autocast_cpu_dtype=partial(c10.get_autocast_dtype, "cpu"),
    get_autocast_gpu_dtype=partial(c10.get_autocast_dtype, "cuda"),
    is_autocast_cpu_enabled=partial(c10.is_autocast_enabled, "cpu"),
    # c10 casts a weight afresh at each use.
    is_autocast_cache_enabled=answering(False),
    clear_autocast_cache=answering(None),
)
for_cuda, for_cpu = _for_device("cuda"), _for_device("cpu")
