"""First-order optimisers whose update is several ordinary ops."""

from __future__ import annotations

import c10
from c10 import Tensor
from c10.optim.first_order import FirstOrder, State, with_gradients
from c10.optim.optimizer import Group, ParamsT


class _Composed(FirstOrder):
    _state_names: tuple[str, ...]

    def _direction(self, grad: Tensor, state: State, step: float, group: Group) -> Tensor:
        """What to take from the parameter, in units of the learning rate."""
        raise NotImplementedError

    def _update(self, group: Group) -> None:
        lr, decay = group["lr"], group["weight_decay"]
        for param, grad, state in with_gradients(group, self.state, *self._state_names):
            grad = -grad if group["maximize"] else grad
            if group.get("decoupled_weight_decay"):
                param.mul_(1 - lr * decay)
            elif decay:
                grad = grad.add(param, alpha=decay)
            param.sub_(self._direction(grad, state, state["step"].add_(1).item(), group), alpha=lr)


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

    def _direction(self, grad: Tensor, state: State, step: float, group: Group) -> Tensor:
        if step == 1:
            state["sum"].fill_(group["initial_accumulator_value"])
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

    def _direction(self, grad: Tensor, state: State, step: float, group: Group) -> Tensor:
        beta1, beta2 = group["betas"]
        peak = state["exp_inf"].mul_(beta2).clamp_(min=grad.abs() + group["eps"])
        return state["exp_avg"].lerp_(grad, 1 - beta1) / peak / (1 - beta1**step)


class RAdam(_Composed):
    """Adam that trusts its mean square only as far as the number of steps so far allows."""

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

    def _direction(self, grad: Tensor, state: State, step: float, group: Group) -> Tensor:
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(grad, 1 - beta1) / (1 - beta1**step)
        square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2)
        # How many gradients the mean square is worth, in the limit and now.
        limit, correction = 2 / (1 - beta2) - 1, 1 - beta2**step
        now = limit - 2 * step * beta2**step / correction
        if now <= 5:
            return mean
        trust = (now - 4) * (now - 2) * limit / ((limit - 4) * (limit - 2) * now)
        return mean * (trust * correction) ** 0.5 / (square.sqrt() + group["eps"])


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

    def _direction(self, grad: Tensor, state: State, step: float, group: Group) -> Tensor:
        (beta1, beta2), decay = group["betas"], group["momentum_decay"]
        now, following = (beta1 * (1 - 0.96 ** (t * decay) / 2) for t in (step, step + 1))
        start = grad.new_ones((), dtype=c10.promote_types(grad.dtype, c10.float32))
        product = state.setdefault("mu_product", start).mul_(now).item()
        mean = state["exp_avg"].lerp_(grad, 1 - beta1) * (following / (1 - product * following))
        square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2) / (1 - beta2**step)
        return mean.add_(grad, alpha=(1 - now) / (1 - product)) / (square.sqrt_() + group["eps"])
