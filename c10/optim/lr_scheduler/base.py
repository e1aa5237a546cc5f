"""The base class of schedules, and the shapes that they share."""

from __future__ import annotations

import math
from collections.abc import Iterable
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


class LRScheduler:
    """Sets each group's rate at every `step()`. A subclass defines `get_lr`."""

    _get_lr_called_within_step = True  # subclasses written for PyTorch warn without it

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
        check(len(values) == groups, self, f"a value for each of {groups} groups", value)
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
