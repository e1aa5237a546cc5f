"""Mixed precision. Autocast is off: every op runs in the dtype of its operands."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from functools import partialmethod
from types import SimpleNamespace
from typing import Any

import c10.amp
import c10.cuda
from c10.as_torch.devices import answering


class autocast(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """Changes nothing, and warns if PyTorch would have."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        super().__init__()
        if enabled and device_type == "cpu":
            warnings.warn("c10 has no autocast: ops keep their operands' dtypes", stacklevel=2)


class GradScaler(c10.amp.GradScaler):
    """Disabled for "cuda" when `torch.cuda` is not available."""

    def __init__(self, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        super().__init__(device, *args, **kwargs)
        self._enabled &= device != "cuda" or c10.cuda.is_available()


def _for_device(device: str) -> SimpleNamespace:
    """The older forms in `torch.cuda.amp` and `torch.cpu.amp`, which take no device."""

    class Scaler(GradScaler):
        __init__ = partialmethod(GradScaler.__init__, device)  # type: ignore[assignment]

    return SimpleNamespace(
        autocast=lambda enabled=True, *args, **kwargs: autocast(device, enabled=enabled),
        GradScaler=Scaler,
        custom_fwd=custom_fwd,
        custom_bwd=custom_bwd,
    )


def custom_fwd(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    return function or custom_fwd


custom_bwd = custom_fwd
is_autocast_available = answering(False)

top_level = SimpleNamespace(
    autocast=autocast, GradScaler=GradScaler, is_autocast_enabled=answering(False)
)
for_cuda, for_cpu = _for_device("cuda"), _for_device("cpu")
