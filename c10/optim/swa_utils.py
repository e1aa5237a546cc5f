"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import c10
from c10 import Tensor
from c10.nn import Module
from c10.nn.normalization import BatchNorm
from c10.optim.lr_scheduler.base import (
    LRScheduler,
    attach,
    check,
    cosine,
    for_each_group,
    linear,
    set_in_groups,
)
from c10.optim.optimizer import Optimizer


def get_swa_avg_fn() -> Callable[..., Tensor]:
    """For `avg_fn`: every update counts the same."""
    return lambda average, latest, count: average + (latest - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """For `avg_fn`: each update keeps the share `decay` of the average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: expected a decay from 0 to 1, got {decay}")
    return lambda average, latest, count: average + (latest - average) * (1 - decay)


def _for_each(avg_fn: Callable[..., Tensor]) -> Callable[..., None]:
    def update(averages: Sequence[Tensor], latests: Sequence[Tensor], count: Any) -> None:
        for average, latest in zip(averages, latests, strict=True):
            average.copy_(avg_fn(average, latest, count))

    return update


def get_swa_multi_avg_fn() -> Callable[..., None]:
    """`get_swa_avg_fn` for `multi_avg_fn`, which updates a list of averages in place."""
    return _for_each(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """`get_ema_avg_fn` for `multi_avg_fn`."""
    return _for_each(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, into which `update_parameters` averages the model's weights.

    Buffers are copied, or with `use_buffers` averaged too.
    """

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Callable[..., Tensor] | None = None,
        multi_avg_fn: Callable[..., None] | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: expected avg_fn or multi_avg_fn, got both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", c10.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @c10.no_grad()
    def update_parameters(self, model: Module) -> None:
        ours = [*self.module.parameters(), *self.module.buffers()]
        pairs = zip(ours, [*model.parameters(), *model.buffers()], strict=True)
        theirs = [latest.to(average.device) for average, latest in pairs]
        averaged = len(ours) if self.use_buffers else len([*model.parameters()])
        if self.n_averaged:
            update = self.multi_avg_fn or _for_each(self.avg_fn or get_swa_avg_fn())
            update(ours[:averaged], theirs[:averaged], self.n_averaged)
        else:
            averaged = 0
        for average, latest in zip(ours[averaged:], theirs[averaged:], strict=True):
            average.copy_(latest)
        self.n_averaged += 1


@c10.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Measure the running statistics of each batch norm afresh, by one pass over `loader`."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, BatchNorm)}
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    try:
        model.train()
        for batch in loader if momenta else ():
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Goes from the rate that it finds to `swa_lr` over `anneal_epochs`, and stays there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        is_known = anneal_strategy in ("cos", "linear")
        check(is_known, self, "an anneal_strategy of 'cos' or 'linear'", anneal_strategy)
        is_count = anneal_epochs >= 0 and anneal_epochs % 1 == 0
        check(is_count, self, "a whole number of anneal_epochs", anneal_epochs)
        attach(self, optimizer)
        set_in_groups(self, "swa_lr", for_each_group(self, swa_lr))
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def __left(self, step: int) -> float:
        """The share of the change to `swa_lr` that remains after `step` steps."""
        fraction = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (cosine if self._anneal_strategy == "cos" else linear)(1, 0, fraction)

    def get_lr(self) -> list[float]:
        before, now = self.__left(self._step_count - 2), self.__left(self._step_count - 1)
        groups = self.optimizer.param_groups
        return [linear(g["swa_lr"], g["lr"], now and now / before) for g in groups]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.__setstate__(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "anneal_strategy" in state:  # saved by version 0.1
            self._anneal_strategy = vars(self).pop("anneal_strategy")
