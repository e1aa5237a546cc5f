"""Automatic mixed precision: autocast and loss scaling. See docs/nn.md."""

from c10.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from c10.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
