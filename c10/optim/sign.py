"""Resilient backpropagation: Riedmiller and Braun, 1993."""

from __future__ import annotations

from c10.optim.first_order import FirstOrder, with_gradients
from c10.optim.optimizer import Group, ParamsT


class Rprop(FirstOrder):
    """Each element has a step size, which grows while its gradient keeps its sign."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: expected 0 < etas[0] < 1 < etas[1], got {etas}")
        super().__init__(params, locals())

    def _first_order_update(self, group: Group) -> None:
        shrink, grow = group["etas"]
        for param, grad, state in with_gradients(group, self.state, "prev", "step_size"):
            slope = -grad if group["maximize"] else grad
            agreement = slope.sign() * state["prev"].sign()
            size = state["step_size"].masked_fill_(state["step"].add_(1) == 1, group["lr"])
            size.copy_(
                (size * grow).where(agreement > 0, (size * shrink).where(agreement < 0, size))
            )
            # An element whose gradient has just changed sign rests for a step.
            state["prev"].copy_(slope.masked_fill(agreement < 0, 0))
            param.sub_(state["prev"].sign() * size.clamp_(*group["step_sizes"]))
