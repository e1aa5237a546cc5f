"""Loss scaling, which keeps small gradients from underflowing in 16-bit arithmetic."""

from __future__ import annotations

from typing import Any

import c10
from c10 import Tensor


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it again before each step.

    A step whose gradients are not all finite is skipped, and the scale is multiplied by
    `backoff_factor`. After `growth_interval` good steps it is multiplied by `growth_factor`.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError(
                "GradScaler: expected a backoff_factor below 1 and a growth_factor above it, "
                f"got {backoff_factor} and {growth_factor}"
            )
        self._device, self._enabled, self._scale = device, enabled, float(init_scale)
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        # Since the last update, by id: whether each optimiser's gradients were finite, and which
        # optimisers have stepped.
        self._finite: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each tensor in nested lists and tuples, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):  # A float16 loss times 65,536 would overflow.
            return (outputs if outputs.itemsize >= 4 else outputs.float()) * self._scale
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled

    @c10.no_grad()
    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale now, to clip them for example, and not in `step`."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("GradScaler.unscale_: expected one call before each step, got more")
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype is c10.float16 for grad in grads):
            raise ValueError("GradScaler: expected float32 parameters, got float16 gradients")
        checks = [grad.mul_(1 / self._scale).isfinite().all().to(grads[0].device) for grad in grads]
        self._finite[id(optimizer)] = not checks or bool(c10.stack(checks).all())

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Call `optimizer.step` with the unscaled gradients, if they are all finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: expected gradients that are ready, got a closure")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler.step: expected update() between two steps")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if self._finite[id(optimizer)] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale by how the steps since the last update went, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._finite:
            raise AssertionError("GradScaler.update: expected a step since the last update")
        elif not all(self._finite.values()):
            self._scale = max(self._scale * self._backoff_factor, c10.finfo(c10.float32).tiny)
            self._growth_tracker = 0
        elif self._growth_tracker + 1 < self._growth_interval:
            self._growth_tracker += 1
        else:
            self._growth_tracker = 0
            if self._scale * self._growth_factor <= c10.finfo(c10.float32).max:
                self._scale *= self._growth_factor
        self._finite, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _STATE.items() if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled and state_dict:  # A disabled scaler saves nothing.
            vars(self).update({name: state_dict[key] for key, name in _STATE.items()})


# The attribute for each key of a state dict.
_STATE = {
    key: "_" + key.lstrip("_")
    for key in ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
}
