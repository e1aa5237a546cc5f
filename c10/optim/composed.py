"""First-order optimisers whose update is several ordinary ops."""

from __future__ import annotations

import math
from typing import Any

from c10 import Tensor
from c10.optim.first_order import FirstOrder, State, add_multiple, with_gradients
from c10.optim.optimizer import Group, ParamsT, state_dtype


def _correction(beta: float, step: Tensor) -> Any:
    """1 - beta ** step, without the cancellation."""
    return -(step * math.log(beta)).expm1() if beta > 0 else 1.0


class _Composed(FirstOrder):
    """The step count stays a tensor throughout, so that a traced step can be replayed."""

    _state_names: tuple[str, ...]

    def _first_order_direction(
        self, grad: Tensor, state: State, step: Tensor, group: Group
    ) -> Tensor:
        """What to subtract from the parameter, before it is multiplied by the learning rate."""
        raise NotImplementedError

    def _first_order_update(self, group: Group) -> None:
        lr, decay = group["lr"], group["weight_decay"]
        for param, grad, state in with_gradients(group, self.state, *self._state_names):
            dtype = state_dtype(param)
            grad = -grad.to(dtype) if group["maximize"] else grad.to(dtype)
            decoupled = group.get("decoupled_weight_decay")
            if decay and not decoupled:
                grad = grad.add(param, alpha=decay)
            direction = self._first_order_direction(
                grad, state, state["step"].add_(1).to(dtype), group
            )
            if decay and decoupled:
                direction = direction.add(param, alpha=decay)
            add_multiple(param, direction, -lr)


class Adagrad(_Composed):
    """Steps of the gradient over the root of the sum of all its squares so far."""

    _state_names = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_direction(
        self, grad: Tensor, state: State, step: Tensor, group: Group
    ) -> Tensor:
        if start := group["initial_accumulator_value"]:
            state["sum"].masked_fill_(step == 1, start)
        spread = state["sum"].addcmul_(grad, grad).sqrt() + group["eps"]
        return grad / spread / (1 + (step - 1) * group["lr_decay"])


class Adamax(_Composed):
    """Adam with a decaying maximum in place of the root mean square."""

    _state_names = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_direction(
        self, grad: Tensor, state: State, step: Tensor, group: Group
    ) -> Tensor:
        beta1, beta2 = group["betas"]
        peak = state["exp_inf"].mul_(beta2).clamp_(min=grad.abs() + group["eps"])
        return state["exp_avg"].lerp_(grad, 1 - beta1) / peak / _correction(beta1, step)


class RAdam(_Composed):
    """Rectified Adam, which phases in the adaptive rate as its variance estimate improves."""

    _state_names = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_direction(
        self, grad: Tensor, state: State, step: Tensor, group: Group
    ) -> Tensor:
        beta1, beta2 = group["betas"]
        mean, correction = state["exp_avg"].lerp_(grad, 1 - beta1), _correction(beta1, step)
        square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2)
        limit = 2 / (1 - beta2) - 1
        if limit <= 5:
            return mean / correction
        now = _effective_length(beta2, step)
        trust = (now - 4) * (now - 2) / now * (limit / ((limit - 4) * (limit - 2)))
        scale = (trust * _correction(beta2, step)).clamp(min=0).sqrt() / correction
        return mean * (scale / square.sqrt().add_(group["eps"])).where(now > 5, 1 / correction)


def _effective_length(beta: float, step: Tensor) -> Tensor:
    """How many values an exponential average is worth after `step` of them.

    That is 2 / (1 - beta) - 1 - 2 step / expm1(x), where x = -step log(beta). Its terms nearly
    cancel at first, so 1 / x is taken out of 1 / expm1(x), and the rest is summed as a series.
    """
    rate = -math.log(beta)
    x = step * rate
    xx = x * x
    series = 1 / 2 - x * (1 / 12 - xx * (1 / 720 - xx * (1 / 30240 - xx / 1209600)))
    rest = series.where(x < 0.25, 1 / x - 1 / x.expm1())
    return 2 * step * rest + (2 / (1 - beta) - 1 - 2 / rate)


class NAdam(_Composed):
    """Adam with Nesterov's momentum, which rises towards the first beta."""

    _state_names = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_direction(
        self, grad: Tensor, state: State, step: Tensor, group: Group
    ) -> Tensor:
        (beta1, beta2), decay = group["betas"], group["momentum_decay"]
        now, following = (beta1 * (1 - 0.96 ** (t * decay) / 2) for t in (step, step + 1))
        if "mu_product" not in state:
            state["mu_product"] = grad.new_ones(())
        product = state["mu_product"].mul_(now)
        mean = state["exp_avg"].lerp_(grad, 1 - beta1) * (following / (1 - product * following))
        square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2) / _correction(beta2, step)
        return mean.addcmul_(grad, (1 - now) / (1 - product)) / (square.sqrt_() + group["eps"])
