"""Gradient descent that keeps the average of its iterates: Polyak and Juditsky, 1992."""

from __future__ import annotations

from c10.optim.first_order import FirstOrder, with_gradients
from c10.optim.optimizer import Group, ParamsT


class ASGD(FirstOrder):
    """SGD with a decaying rate. `state[param]["ax"]` is the parameter's mean since step `t0`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_update(self, group: Group) -> None:
        lr, lambd = group["lr"], group["lambd"]
        for param, grad, state in with_gradients(group, self.state, "ax"):
            mean = state["ax"]
            if "eta" not in state:
                state.update(eta=mean.new_full((), lr), mu=mean.new_ones(()))
            slope = (-grad if group["maximize"] else grad).to(mean.dtype)
            param.sub_(slope.add(param, alpha=group["weight_decay"] + lambd).mul_(state["eta"]))
            mean.lerp_(param.to(mean.dtype), state["mu"])
            step = state["step"].add_(1).to(mean.dtype)
            state["eta"].copy_(lr / (1 + lambd * lr * step) ** group["alpha"])
            state["mu"].copy_(1 / (step - group["t0"]).clamp(min=1))
