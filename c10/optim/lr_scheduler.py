"""Schedules for the learning rate.

Where it can, a schedule changes the rate that it finds in the group, so that several schedules,
and changes made by hand, multiply together.
"""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from c10 import Tensor
from c10.optim.optimizer import Optimizer


def _check(holds: bool, scheduler: object, expected: str, got: object) -> None:
    if not holds:
        raise ValueError(f"{type(scheduler).__name__}: expected {expected}, got {got}")


def _cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def _linear(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


class LRScheduler:
    """Sets each group's rate at every `step()`. A subclass defines `get_lr`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"{type(self).__name__}: resuming needs 'initial_lr' in each group")
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}"
            )
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        self._step_count = 0
        self.step()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, setting: str, values: Iterable[Any]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            if isinstance(group.get(setting), Tensor):
                group[setting].fill_(value)
            elif setting == "momentum" and "betas" in group:
                group["betas"] = (value, *group["betas"][1:])
            else:
                group[setting] = value
        self._last_lr = self._rates()

    def _for_each_group(self, value: Any) -> list[Any]:
        groups = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * groups
        _check(len(values) == groups, self, f"a value for each of {groups} groups", value)
        return values

    def get_lr(self) -> list[float]:
        """The rate of each group at `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go on by one epoch, or jump to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        jump = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._set("lr", (jump or self.get_lr)())

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


_LRScheduler = LRScheduler


class _Curve(LRScheduler):
    """A schedule that is the initial rate times `_factor(epoch)`."""

    def _factor(self, epoch: float) -> float:
        raise NotImplementedError

    def _ratio(self) -> float:
        """What the rate is multiplied by on reaching this epoch."""
        before = self._factor(self.last_epoch - 1) if self.last_epoch else 1
        return self._factor(self.last_epoch) / before if before else math.inf

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]

    def get_lr(self) -> list[float]:
        if self._step_count == 1 and self.last_epoch > 0:  # resumed: the groups are up to date
            return self._rates()
        if (ratio := self._ratio()) == math.inf:
            return self._get_closed_form_lr()
        return [rate * ratio for rate in self._rates()]


class StepLR(_Curve):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _ratio(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Curve):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** sum(milestone <= epoch for milestone in self.milestones.elements())

    def _ratio(self) -> float:
        return self.gamma ** self.milestones[self.last_epoch]


class ConstantLR(_Curve):
    """Multiplies by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check(0 <= factor <= 1, self, "a factor from 0 to 1", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Curve):
    """Multiplies by a factor that goes from `start_factor` to `end_factor` in a line."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check(0 < start_factor <= 1, self, "a start_factor above 0, up to 1", start_factor)
        _check(0 <= end_factor <= 1, self, "an end_factor from 0 to 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        fraction = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return _linear(self.start_factor, self.end_factor, fraction)


class PolynomialLR(_Curve):
    """Multiplies by (1 - epoch / total_iters) ** power."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return max(1 - epoch / self.total_iters, 0) ** self.power


class CosineAnnealingLR(_Curve):
    """Follows half a cosine down to `eta_min` over `T_max` epochs, and then back up."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return _cosine(1, 0, epoch / self.T_max)

    def _get_closed_form_lr(self) -> list[float]:
        return [_linear(self.eta_min, lr, self._factor(self.last_epoch)) for lr in self.base_lrs]

    def get_lr(self) -> list[float]:
        if (ratio := self._ratio()) == math.inf or (self._step_count == 1 and self.last_epoch):
            return self._get_closed_form_lr()
        return [_linear(self.eta_min, rate, ratio) for rate in self._rates()]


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
        _check(T_0 >= 1 and T_mult >= 1, self, "T_0 and T_mult of 1 or more", (T_0, T_mult))
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_cur -= self.T_i
            self.T_i *= self.T_mult
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`. Only a callable object's state is saved."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group(lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[float]) -> list[float]:
        return [rate * f(self.last_epoch) for rate, f in zip(rates, self.lr_lambdas, strict=True)]

    def get_lr(self) -> list[float]:
        return self._scaled(self.base_lrs)

    def state_dict(self) -> dict[str, Any]:
        states = [dict(getattr(function, "__dict__", {})) or None for function in self.lr_lambdas]
        return {**super().state_dict(), "lr_lambdas": states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(function).update(state)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class MultiplicativeLR(LambdaLR):
    """Multiplies by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        return self._rates() if self._step_count == 1 else self._scaled(self._rates())


class _Cycle(LRScheduler):
    """Raises and lowers the rate, and moves the momentum (or Adam's first beta) the other way."""

    def _set_momentum_range(self, cycle: bool, base: Any, peak: Any) -> None:
        self.cycle_momentum = cycle
        has_momentum = {"momentum", "betas"} & self.optimizer.defaults.keys()
        _check(not cycle or bool(has_momentum), self, "an optimiser with momentum", "one without")
        self.base_momentums, self.max_momentums = map(self._for_each_group, (base, peak))

    def _cycle_momentum(self, height: float) -> None:
        if self.cycle_momentum:
            ranges = zip(self.max_momentums, self.base_momentums, strict=True)
            self._set("momentum", [_linear(peak, base, height) for peak, base in ranges])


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
        _check(mode in modes or scale_fn is not None, self, f"a mode in {modes}", mode)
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
        return [_linear(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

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
        _check(total > 0, self, "total_steps, or epochs and steps_per_epoch, above 0", total)
        _check(0 <= pct_start <= 1, self, "pct_start from 0 to 1", pct_start)
        _check(anneal_strategy in ("cos", "linear"), self, "'cos' or 'linear'", anneal_strategy)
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
        _check(now <= self.total_steps, self, f"at most {self.total_steps} steps", now)
        phase = sum(now > corner[0] for corner in self.corners[1:-1])
        (start, first, low), (end, last, high) = self.corners[phase : phase + 2]
        anneal = _cosine if self.anneal_strategy == "cos" else _linear
        fraction = (now - start) / (end - start) if end != start else 1
        self._cycle_momentum(anneal(low, high, fraction))
        return [anneal(g[first], g[last], fraction) for g in self.optimizer.param_groups]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` once the metric given to `step` has stopped improving."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        _check(factor < 1, self, "a factor below 1", factor)
        _check(mode in ("min", "max"), self, "mode 'min' or 'max'", mode)
        _check(threshold_mode in ("rel", "abs"), self, "'rel' or 'abs'", threshold_mode)
        self._attach(optimizer)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._for_each_group(min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any, epoch: Any = None) -> None:  # type: ignore[override]
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(float(metrics)):
            self.best, self.num_bad_epochs = float(metrics), 0
        if self.cooldown_counter:
            self.cooldown_counter -= 1
            self.num_bad_epochs = 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for place, floor in enumerate(self.min_lrs):
                lower = max(rates[place] * self.factor, floor)
                if rates[place] - lower > self.eps:
                    rates[place] = lower
        self._set("lr", rates)


class ChainedScheduler(LRScheduler):
    """Steps several schedulers of one optimiser together."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any = None) -> None:
        _check(len(schedulers) > 0, self, "a scheduler or more", "none")
        self._attach(optimizer or schedulers[0].optimizer)
        shared = all(scheduler.optimizer is self.optimizer for scheduler in schedulers)
        _check(shared, self, "schedulers of one optimiser", "several")
        self._schedulers = list(schedulers)

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler.last_epoch = -1
            scheduler._initial_step()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class SequentialLR(ChainedScheduler):
    """Runs schedulers one after another, changing over at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        wanted = len(schedulers) - 1
        _check(len(milestones) == wanted, self, f"{wanted} milestones", milestones)
        self._milestones = list(milestones)
        self.last_epoch = last_epoch
        self._initial_step()

    def _restart(self, scheduler: LRScheduler) -> None:
        # Each scheduler took its first step when it was made, on top of the others' first steps.
        self._set("lr", [group["initial_lr"] for group in self.optimizer.param_groups])
        scheduler.last_epoch = -1
        scheduler._initial_step()
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        self._restart(self._schedulers[0])

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            self._restart(scheduler)
        else:
            scheduler.step()
            self._last_lr = self._rates()
