"""Schedules that raise the rate as well as lower it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from c10.optim.lr_scheduler.base import (
    LRScheduler,
    attach,
    callable_state,
    check,
    cosine,
    for_each_group,
    linear,
    set_in_groups,
    set_rates,
)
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
        self.T_i: float = T_0  # the length of this half-cosine
        self.T_cur: float = last_epoch  # the epochs since it began
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        check(epoch is None or epoch >= 0, self, "an epoch of 0 or more", epoch)
        if epoch is None and self.last_epoch >= 0 and not self._is_initial:
            self.T_cur, self.last_epoch = self.T_cur + 1, self.last_epoch + 1
        else:
            epoch = self.last_epoch + 1 if epoch is None else epoch
            self.T_cur, self.T_i, self.last_epoch = epoch, self.T_0, math.floor(epoch)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur -= self.T_i
            self.T_i *= self.T_mult
        set_rates(self, self.get_lr())


class _Cycle(LRScheduler):
    """Raises and lowers the rate, and moves the momentum (or Adam's first beta) the other way."""

    cycle_momentum: bool
    use_beta1: bool
    base_momentums: list[float]
    max_momentums: list[float]


def _set_momentum_range(scheduler: _Cycle, cycle: bool, base: Any, peak: Any, fresh: bool) -> None:
    scheduler.cycle_momentum = cycle
    if not cycle:
        return
    settings = scheduler.optimizer.defaults
    scheduler.use_beta1 = "betas" in settings
    has_momentum = scheduler.use_beta1 or "momentum" in settings
    check(has_momentum, scheduler, "an optimiser with momentum", "one without")
    scheduler.base_momentums = for_each_group(scheduler, base)
    scheduler.max_momentums = for_each_group(scheduler, peak)
    if fresh:
        set_in_groups(scheduler, "base_momentum", scheduler.base_momentums)
        set_in_groups(scheduler, "max_momentum", scheduler.max_momentums)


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
        down = step_size_up if step_size_down is None else step_size_down
        check(step_size_up > 0 <= down, self, "a step_size_up above 0", (step_size_up, down))
        attach(self, optimizer)
        base_lrs, self.max_lrs = for_each_group(self, base_lr), for_each_group(self, max_lr)
        _set_momentum_range(self, cycle_momentum, base_momentum, max_momentum, last_epoch == -1)
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        if scale_fn is None:
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fn_custom = scale_fn
        if last_epoch == -1:
            set_rates(self, base_lrs)
        super().__init__(optimizer, last_epoch)
        if self.base_lrs != base_lrs:  # an earlier scheduler has set "initial_lr"
            self.base_lrs = base_lrs
            set_rates(self, self.get_lr())

    def scale_fn(self, x: float) -> float:
        """The height of a triangle, given the cycle's number or the epoch, by `scale_mode`."""
        return (self._scale_fn_ref if self._scale_fn_custom is None else self._scale_fn_custom)(x)

    # PyTorch's pickles name these four.

    @staticmethod
    def _triangular_scale_fn(x: float) -> float:
        return 1.0

    @staticmethod
    def _triangular2_scale_fn(x: float) -> float:
        return 0.5 ** (x - 1)

    @staticmethod
    def _exp_range_scale_fn(gamma: float, x: float) -> float:
        return gamma**x

    @property
    def _scale_fn_ref(self) -> Any:
        function = getattr(self, f"_{self.mode}_scale_fn", None)
        return partial(function, self.gamma) if function and self.mode == "exp_range" else function

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scale_fn_ref": self._scale_fn_ref}

    def get_lr(self) -> list[float]:
        cycles, fraction = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = fraction / peak if fraction <= peak else (1 - fraction) / (1 - peak)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            ranges = zip(self.max_momentums, self.base_momentums, strict=True)
            set_in_groups(self, "momentum", [linear(top, base, height) for top, base in ranges])
        return [linear(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": callable_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state)
        self.__setstate__({**state_dict, "_scale_fn_custom": self._scale_fn_custom})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_scale_fn_ref", None)
        # Version 0.1 kept the function as "scale_fn", and the default scale_mode without one.
        vars(self).setdefault("_scale_fn_custom", vars(self).pop("scale_fn", None))
        if self._scale_fn_custom is None:
            self.scale_mode = "iterations" if self.mode == "exp_range" else "cycle"


# For each rate at which a phase of OneCycleLR starts or ends, the momentum there.
_MOMENTUM_AT = {"initial_lr": "max_momentum", "max_lr": "base_momentum", "min_lr": "max_momentum"}


def _phases(corners: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """The phases between corners. A corner is a step, and the group's key for the rate there."""
    return [
        {
            "end_step": end[0],
            "start_lr": start[1],
            "end_lr": end[1],
            "start_momentum": _MOMENTUM_AT[start[1]],
            "end_momentum": _MOMENTUM_AT[end[1]],
        }
        for start, end in itertools.pairwise(corners)
    ]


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
        is_known = anneal_strategy in ("cos", "linear")
        check(is_known, self, "an anneal_strategy of 'cos' or 'linear'", anneal_strategy)
        attach(self, optimizer)
        peaks = for_each_group(self, max_lr)
        _set_momentum_range(self, cycle_momentum, base_momentum, max_momentum, last_epoch == -1)
        self.total_steps, self._anneal_func_type = total, anneal_strategy
        corners = [(0.0, "initial_lr"), (pct_start * total - 1, "max_lr")]
        if three_phase:
            corners.append((2 * pct_start * total - 2, "initial_lr"))
        self._schedule_phases = _phases([*corners, (total - 1, "min_lr")])
        if last_epoch == -1:
            set_in_groups(self, "max_lr", peaks)
            set_in_groups(self, "initial_lr", [peak / div_factor for peak in peaks])
            set_in_groups(self, "min_lr", [peak / div_factor / final_div_factor for peak in peaks])
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        now, groups = self.last_epoch, self.optimizer.param_groups
        check(now <= self.total_steps, self, f"at most {self.total_steps} steps", now)
        start, (phase, *later) = 0.0, self._schedule_phases
        while later and now > phase["end_step"]:
            start, phase = phase["end_step"], later.pop(0)
        length = phase["end_step"] - start
        fraction = (now - start) / length if length else 1
        anneal = cosine if self._anneal_func_type == "cos" else linear

        def annealed(name: str) -> list[float]:
            first, last = phase[f"start_{name}"], phase[f"end_{name}"]
            return [anneal(group[first], group[last], fraction) for group in groups]

        if self.cycle_momentum:
            if "max_momentum" not in groups[0]:  # version 0.1 kept the range in the scheduler only
                set_in_groups(self, "base_momentum", self.base_momentums)
                set_in_groups(self, "max_momentum", self.max_momentums)
            set_in_groups(self, "momentum", annealed("momentum"))
        return annealed("lr")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.__setstate__(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "corners" in state:  # saved by version 0.1
            self._schedule_phases = _phases(vars(self).pop("corners"))
            self._anneal_func_type = vars(self).pop("anneal_strategy")
