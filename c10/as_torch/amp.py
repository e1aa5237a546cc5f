"""Mixed precision, switched off: every op runs in the dtype of its operands."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from c10.as_torch.devices import answering


class autocast(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """Changes nothing, and warns if PyTorch would have."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        super().__init__()
        if enabled and device_type == "cpu":
            warnings.warn("c10 has no autocast: ops keep their operands' dtypes", stacklevel=2)


class GradScaler:
    """A scaler that is disabled, as PyTorch's is without CUDA."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def scale(self, outputs: Any) -> Any:
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        return {}

    unscale_ = update = load_state_dict = answering(None)
    is_enabled = answering(False)
    get_scale = answering(1.0)


def custom_fwd(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    return function or custom_fwd


custom_bwd = custom_fwd
is_autocast_available = answering(False)

top_level = SimpleNamespace(
    autocast=autocast, GradScaler=GradScaler, is_autocast_enabled=answering(False)
)
per_device = SimpleNamespace(
    autocast=lambda enabled=True, *args, **kwargs: autocast("cuda", enabled=enabled),
    GradScaler=GradScaler,
    custom_fwd=custom_fwd,
    custom_bwd=custom_bwd,
)
