"""Schedules that scale the rate by a function of the epoch.

`get_lr` changes the rate that it finds. `_get_closed_form_lr` starts from the initial rate, and
serves a jump to some epoch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from c10.optim.lr_scheduler.base import (
    LRScheduler,
    attach,
    callable_state,
    check,
    cosine,
    for_each_group,
    linear,
    rates,
)
from c10.optim.optimizer import Optimizer


def _times(values: list[Any], factor: float) -> list[Any]:
    return [value * factor for value in values]


class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        check(step_size > 0, self, "a step_size above 0", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch and self.last_epoch % self.step_size == 0
        return _times(rates(self), self.gamma if due else 1)

    def _get_closed_form_lr(self) -> list[float]:
        return _times(self.base_lrs, self.gamma ** (self.last_epoch // self.step_size))


class ExponentialLR(LRScheduler):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return _times(rates(self), 1 if self._is_initial else self.gamma)

    def _get_closed_form_lr(self) -> list[float]:
        return _times(self.base_lrs, self.gamma**self.last_epoch)


class MultiStepLR(LRScheduler):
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

    def get_lr(self) -> list[float]:
        return _times(rates(self), self.gamma ** self.milestones.get(self.last_epoch, 0))

    def _get_closed_form_lr(self) -> list[float]:
        passed = sum(count for epoch, count in self.milestones.items() if epoch <= self.last_epoch)
        return _times(self.base_lrs, self.gamma**passed)


class ConstantLR(LRScheduler):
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

    def get_lr(self) -> list[float]:
        if not self.total_iters or self.last_epoch not in (0, self.total_iters):
            return rates(self)
        if self.last_epoch == 0:
            return _times(rates(self), self.factor)
        return _times(rates(self), 1 / self.factor) if self.factor else list(self.base_lrs)

    def _get_closed_form_lr(self) -> list[float]:
        return _times(self.base_lrs, self.factor if self.last_epoch < self.total_iters else 1)


class LinearLR(LRScheduler):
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

    def __factor(self, epoch: float) -> float:
        fraction = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return linear(self.start_factor, self.end_factor, fraction)

    def get_lr(self) -> list[float]:
        now = self.last_epoch
        if now == 0:
            return _times(rates(self), self.start_factor)
        if self._is_initial or now > self.total_iters:
            return rates(self)
        return _times(rates(self), self.__factor(now) / self.__factor(now - 1))

    def _get_closed_form_lr(self) -> list[float]:
        return _times(self.base_lrs, self.__factor(self.last_epoch))


class PolynomialLR(LRScheduler):
    """Multiplies by (1 - epoch / total_iters) ** power."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        left = self.total_iters - self.last_epoch
        if self._is_initial or left < 0:
            return rates(self)
        return _times(rates(self), (left / (left + 1)) ** self.power)

    def _get_closed_form_lr(self) -> list[float]:
        done = min(self.last_epoch / self.total_iters, 1) if self.total_iters else 0
        return _times(self.base_lrs, (1 - done) ** self.power)


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine down to `eta_min` over `T_max` epochs, and then back up."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def __height(self, epoch: float) -> float:
        return cosine(1, 0, epoch / self.T_max) if epoch else 1

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return rates(self)
        check(self.T_max != 0, self, "a T_max above 0", self.T_max)
        before, now = self.__height(self.last_epoch - 1), self.__height(self.last_epoch)
        if before:
            return [linear(self.eta_min, rate, now / before) for rate in rates(self)]
        # At the bottom of the curve the height is 0, so add the rise and don't scale.
        pairs = zip(rates(self), self.base_lrs, strict=True)
        return [rate + (base - self.eta_min) * now for rate, base in pairs]

    def _get_closed_form_lr(self) -> list[float]:
        return [linear(self.eta_min, lr, self.__height(self.last_epoch)) for lr in self.base_lrs]


class _ByFunction(LRScheduler):
    """A schedule given by `lr_lambda`: one function of the epoch, or one for each group."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        attach(self, optimizer)
        self.lr_lambdas = for_each_group(self, lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: expected functions, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "lr_lambdas": [*map(callable_state, self.lr_lambdas)]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(function).update(state)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


def _times_lambdas(scheduler: _ByFunction, values: list[Any]) -> list[Any]:
    pairs = zip(values, scheduler.lr_lambdas, strict=True)
    return [value * function(scheduler.last_epoch) for value, function in pairs]


class LambdaLR(_ByFunction):
    """The initial rate times `lr_lambda(epoch)`. Only a callable object's state is saved."""

    def get_lr(self) -> list[float]:
        return _times_lambdas(self, self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """Multiplies by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        return rates(self) if self._is_initial else _times_lambdas(self, rates(self))
