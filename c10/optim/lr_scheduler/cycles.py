"""Schedules that raise the rate as well as lower it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from c10.optim.lr_scheduler.base import LRScheduler, check, cosine, linear
from c10.optim.optimizer import Optimizer


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half-cosines down to `eta_min`: the first takes `T_0` epochs, each next `T_mult` times more.

    `step` accepts a fractional epoch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        check(T_0 >= 1 and T_mult >= 1, self, "T_0 and T_mult of 1 or more", (T_0, T_mult))
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_cur -= self.T_i
            self.T_i *= self.T_mult
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]


class _Cycle(LRScheduler):
    """Raises and lowers the rate, and moves the momentum (or Adam's first beta) the other way."""

    def _set_momentum_range(self, cycle: bool, base: Any, peak: Any) -> None:
        self.cycle_momentum = cycle
        has_momentum = {"momentum", "betas"} & self.optimizer.defaults.keys()
        check(not cycle or bool(has_momentum), self, "an optimiser with momentum", "one without")
        self.base_momentums, self.max_momentums = map(self._for_each_group, (base, peak))

    def _cycle_momentum(self, height: float) -> None:
        if self.cycle_momentum:
            ranges = zip(self.max_momentums, self.base_momentums, strict=True)
            self._set("momentum", [linear(peak, base, height) for peak, base in ranges])


class CyclicLR(_Cycle):
    """Triangles between `base_lr` and `max_lr`, whose height may shrink."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float = 0.8,
        max_momentum: float = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = ("triangular", "triangular2", "exp_range")
        check(mode in modes or scale_fn is not None, self, f"a mode in {modes}", mode)
        self._attach(optimizer)
        self._set_momentum_range(cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            self._set("lr", self._for_each_group(base_lr))
        self.max_lrs = self._for_each_group(max_lr)
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        cycles, fraction = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = fraction / peak if fraction <= peak else (1 - fraction) / (1 - peak)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        self._cycle_momentum(height)
        return [linear(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "scale_fn"}


class OneCycleLR(_Cycle):
    """Up from max_lr / div_factor to `max_lr`, then far down, over a known number of steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        check(total > 0, self, "total_steps, or epochs and steps_per_epoch, above 0", total)
        check(0 <= pct_start <= 1, self, "pct_start from 0 to 1", pct_start)
        check(anneal_strategy in ("cos", "linear"), self, "'cos' or 'linear'", anneal_strategy)
        self._attach(optimizer)
        self._set_momentum_range(cycle_momentum, base_momentum, max_momentum)
        self.total_steps, self.anneal_strategy = total, anneal_strategy
        # The corners of the schedule: a step, the group's key for the rate there, and a height.
        self.corners = [(0.0, "initial_lr", 0), (pct_start * total - 1, "max_lr", 1)]
        if three_phase:
            self.corners.append((2 * pct_start * total - 2, "initial_lr", 0))
        self.corners.append((total - 1, "min_lr", 0))
        if last_epoch == -1:
            peaks = self._for_each_group(max_lr)
            self._set("max_lr", peaks)
            self._set("initial_lr", [peak / div_factor for peak in peaks])
            self._set("min_lr", [peak / div_factor / final_div_factor for peak in peaks])
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        now = self.last_epoch
        check(now <= self.total_steps, self, f"at most {self.total_steps} steps", now)
        phase = sum(now > corner[0] for corner in self.corners[1:-1])
        (start, first, low), (end, last, high) = self.corners[phase : phase + 2]
        anneal = cosine if self.anneal_strategy == "cos" else linear
        fraction = (now - start) / (end - start) if end != start else 1
        self._cycle_momentum(anneal(low, high, fraction))
        return [anneal(g[first], g[last], fraction) for g in self.optimizer.param_groups]
