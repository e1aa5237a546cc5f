"""Schedules that scale the rate by a function of the epoch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from c10.optim.lr_scheduler.base import LRScheduler, check, cosine, linear
from c10.optim.optimizer import Optimizer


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
        check(0 <= factor <= 1, self, "a factor from 0 to 1", factor)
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
        check(0 < start_factor <= 1, self, "a start_factor above 0, up to 1", start_factor)
        check(0 <= end_factor <= 1, self, "an end_factor from 0 to 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        fraction = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return linear(self.start_factor, self.end_factor, fraction)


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
        return cosine(1, 0, epoch / self.T_max)

    def _get_closed_form_lr(self) -> list[float]:
        return [linear(self.eta_min, lr, self._factor(self.last_epoch)) for lr in self.base_lrs]

    def get_lr(self) -> list[float]:
        if (ratio := self._ratio()) == math.inf or (self._step_count == 1 and self.last_epoch):
            return self._get_closed_form_lr()
        return [linear(self.eta_min, rate, ratio) for rate in self._rates()]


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
