"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from c10.optim.lr_scheduler.base import LRScheduler, check
from c10.optim.optimizer import Optimizer


class ChainedScheduler(LRScheduler):
    """Steps several schedulers of one optimiser together."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any = None) -> None:
        check(len(schedulers) > 0, self, "a scheduler or more", "none")
        self._attach(optimizer or schedulers[0].optimizer)
        shared = all(scheduler.optimizer is self.optimizer for scheduler in schedulers)
        check(shared, self, "schedulers of one optimiser", "several")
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
        check(len(milestones) == wanted, self, f"{wanted} milestones", milestones)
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
