"""The base class of schedules, and the functions that they share.

Attributes have PyTorch's names, because they are the state dict. Shared code is in functions and
not in methods, so that no attribute of a user's subclass can hide it.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from c10 import Tensor
from c10.optim.optimizer import Optimizer


def check(holds: bool, scheduler: object, expected: str, got: object) -> None:
    if not holds:
        raise ValueError(f"{type(scheduler).__name__}: expected {expected}, got {got}")


def cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def linear(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


def attach(scheduler: LRScheduler, optimizer: Optimizer) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"{type(scheduler).__name__}: expected an Optimizer, got {type(optimizer).__name__}"
        )
    scheduler.optimizer = optimizer


def for_each_group(scheduler: LRScheduler, value: Any) -> list[Any]:
    """`value` for each parameter group, unless it is a list or tuple with one for each."""
    groups = len(scheduler.optimizer.param_groups)
    values = list(value) if isinstance(value, (list, tuple)) else [value] * groups
    check(len(values) == groups, scheduler, f"a value for each of {groups} groups", value)
    return values


def rates(scheduler: LRScheduler, key: str = "lr") -> list[Any]:
    """Each group's rate. A rate that is a tensor is copied, since steps change it in place."""
    values = [group[key] for group in scheduler.optimizer.param_groups]
    return [value.clone() if isinstance(value, Tensor) else value for value in values]


def set_in_groups(scheduler: LRScheduler, key: str, values: Iterable[Any]) -> None:
    """Set `key` in each group. For Adam and its kin, "momentum" means the first beta."""
    for group, value in zip(scheduler.optimizer.param_groups, values, strict=True):
        if key == "momentum" and "betas" in scheduler.optimizer.defaults:
            group["betas"] = (value, *group["betas"][1:])
        elif key == "lr" and isinstance(group[key], Tensor):
            group[key].fill_(value.reshape(()) if isinstance(value, Tensor) else value)
        else:
            group[key] = value


def set_rates(scheduler: LRScheduler, values: Iterable[Any]) -> None:
    set_in_groups(scheduler, "lr", values)
    scheduler._last_lr = rates(scheduler)


def callable_state(function: Any) -> dict[str, Any] | None:
    """What a state dict keeps of a callable: an object's attributes, and nothing of a function."""
    is_object = hasattr(function, "__dict__") and not isinstance(function, FunctionType)
    return dict(vars(function)) if is_object else None


class LRScheduler:
    """Sets each group's rate at every `step()`. A subclass defines `get_lr`."""

    optimizer: Optimizer
    _last_lr: list[Any]
    _get_lr_called_within_step = True  # subclasses written for PyTorch warn without it
    _is_initial = False  # true during the step that the constructor takes

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        attach(self, optimizer)
        for group, rate in zip(optimizer.param_groups, rates(self), strict=True):
            if last_epoch == -1:
                group.setdefault("initial_lr", rate)
            elif "initial_lr" not in group:
                raise KeyError(f"{type(self).__name__}: resuming needs 'initial_lr' in each group")
        self.base_lrs = rates(self, "initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """The rate of each group at `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go on by one epoch, or jump to `epoch`."""
        if self._step_count == 1 and not self.optimizer._opt_called:
            warnings.warn(
                "`lr_scheduler.step()` before `optimizer.step()` skips the schedule's first rate; "
                "step the optimiser first",
                stacklevel=2,
            )
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        jump = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        set_rates(self, (jump or self.get_lr)())

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
