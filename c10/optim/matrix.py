"""Optimisers that treat a weight as a matrix, and not element by element."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.optim.first_order import FirstOrder, State, add_multiple, with_gradients, zeros_for
from c10.optim.optimizer import Group, ParamsT, state_dtype


def _check_real(name: str, group: Group) -> None:
    if any(param.dtype.is_complex and param.grad is not None for param in group["params"]):
        raise RuntimeError(f"{name}: expected real parameters, got a complex one")


def _root_mean_square(values: Tensor) -> Tensor:
    return values.norm() / math.sqrt(max(values.numel(), 1))


class Adafactor(FirstOrder):
    """Steps in proportion to the weights, with one mean square for each row and each column.

    Shazeer and Stern, 2018.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(
                f"Adafactor: expected beta2_decay <= 0 and d >= 1, got {beta2_decay} and {d}"
            )
        super().__init__(params, locals())

    def __mean_square(self, grad: Tensor, state: State, share: Tensor, floor: float) -> Tensor:
        square = grad.square()
        now = {"variance": square}
        if grad.dim() > 1:
            now = {"row_var": square.mean(-1, True), "col_var": square.mean(-2, True)}
        for name, value in now.items():
            if name not in state:
                state[name] = c10.zeros_like(value)
            state[name].lerp_(value, share)
        if grad.dim() < 2:
            return state["variance"]
        rows = state["row_var"]
        return rows / rows.mean(-2, True).clamp(min=floor) * state["col_var"]

    def _first_order_update(self, group: Group) -> None:
        lr, (given_floor, least_scale) = group["lr"], group["eps"]
        _check_real("Adafactor", group)
        for param, grad, state in with_gradients(group, self.state):
            dtype = state_dtype(param)
            floor = c10.finfo(dtype).eps if given_floor is None else given_floor
            slope = (-grad if group["maximize"] else grad).to(dtype)
            step = state["step"].add_(1).to(dtype)
            spread = self.__mean_square(slope, state, step ** group["beta2_decay"], floor)
            update = slope * spread.clamp(min=floor * floor).rsqrt()
            scale = _root_mean_square(param.to(dtype)).clamp(min=least_scale)
            excess = (_root_mean_square(update) / group["d"]).clamp(min=1)
            update.mul_(scale * step.rsqrt().clamp(max=lr) / excess)
            param.sub_(add_multiple(update, param, lr * group["weight_decay"]))


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """Newton-Schulz iterations, which bring each singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T, group).T
    a, b, c = group["ns_coefficients"]
    x = matrix / matrix.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(FirstOrder):
    """Momentum, made nearly orthogonal before each step. It takes only matrices.

    The iterations run in float32 or wider, where PyTorch's run in bfloat16.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                f"Muon: expected adjust_lr_fn 'original' or 'match_rms_adamw', got {adjust_lr_fn!r}"
            )
        super().__init__(params, locals())

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        if shapes := [tuple(p.shape) for p in param_group["params"] if p.dim() != 2]:
            self.param_groups.pop()
            raise ValueError(f"Muon: expected matrices, got shapes {shapes}")

    def _first_order_update(self, group: Group) -> None:
        _check_real("Muon", group)
        for param in group["params"]:
            if param.grad is None or not param.numel():
                continue
            state, grad = self.state[param], param.grad.to(state_dtype(param))
            if not state:
                state["momentum_buffer"] = zeros_for(param)
            mean = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
            ahead = grad.lerp(mean, group["momentum"]) if group["nesterov"] else mean
            rows, columns = param.shape
            by_size = group["adjust_lr_fn"] == "match_rms_adamw"
            gain = math.sqrt(max(rows, columns) / (25 if by_size else columns))
            update = _orthogonalized(ahead, group).mul_(gain)
            add_multiple(param, update.add_(param, alpha=group["weight_decay"]), -group["lr"])
