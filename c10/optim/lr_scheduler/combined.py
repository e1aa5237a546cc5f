"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from c10.optim.lr_scheduler.base import LRScheduler, attach, check, rates, set_rates
from c10.optim.lr_scheduler.plateau import ReduceLROnPlateau
from c10.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any) -> None:
        check(len(schedulers) > 0, self, "a scheduler or more", "none")
        for part in schedulers:
            kind = type(part).__name__
            if not hasattr(part, "optimizer"):
                raise TypeError(f"{type(self).__name__}: expected schedulers, got {kind}")
            takes_metric = isinstance(part, ReduceLROnPlateau)
            check(not takes_metric, self, "schedulers that step without a metric", kind)
        attach(self, optimizer or schedulers[0].optimizer)
        shared = all(scheduler.optimizer is self.optimizer for scheduler in schedulers)
        check(shared, self, "schedulers of one optimiser", "several")
        self._schedulers = list(schedulers)
        self._last_lr = rates(self)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        states, count = state_dict["_schedulers"], len(self._schedulers)
        check(len(states) == count, self, f"the states of {count} schedulers", len(states))
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps several schedulers of one optimiser together."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any = None) -> None:
        super().__init__(schedulers, optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = rates(self)


class SequentialLR(_Combined):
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
        check(len(milestones) == wanted, self, f"{wanted} milestones", milestones)
        self._milestones = list(milestones)
        self.last_epoch = last_epoch + 1
        _start(self)

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch not in self._milestones:
            scheduler.step()
        elif isinstance(scheduler, _Combined):
            _start(scheduler)
        else:
            scheduler._update_lr(0)
        self._last_lr = rates(self)


def _start(combined: _Combined) -> None:
    """Go back to the initial rates, and take the first step from there.

    Every scheduler took its first step when it was made, each on top of the one before.
    """
    set_rates(combined, rates(combined, "initial_lr"))
    _repeat_first_step(combined)


def _repeat_first_step(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, SequentialLR):
        _repeat_first_step(scheduler._schedulers[bisect.bisect_right(scheduler._milestones, 0)])
    elif isinstance(scheduler, ChainedScheduler):
        for part in scheduler._schedulers:
            _repeat_first_step(part)
    else:
        scheduler.last_epoch -= 1
        scheduler._initial_step()
    scheduler._last_lr = rates(scheduler)
