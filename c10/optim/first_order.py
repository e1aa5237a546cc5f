"""Optimisers that update each parameter from its own gradient.

They keep PyTorch's settings and names of state, so state dicts pass between the libraries.
`foreach`, `fused` and `capturable` choose among PyTorch's implementations and have no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.op.state import active_modes
from c10.op.table import ops
from c10.optim.optimizer import Group, Optimizer, ParamsT, state_dtype

State = dict[str, Any]

_NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "alpha", "rho", "lr_decay")


def zeros_for(param: Tensor) -> Tensor:
    return c10.zeros_like(param, dtype=state_dtype(param))


def as_real(value: Any) -> Any:
    """A complex tensor as a view of its parts, which an optimiser treats as separate numbers."""
    return ops.view_as_real(value) if isinstance(value, Tensor) and value.is_complex() else value


def add_multiple(target: Tensor, other: Tensor, factor: Any) -> Tensor:
    """`alpha=` would read a factor that is a tensor, and a graph would then hold for one value."""
    is_tensor = isinstance(factor, Tensor) and not factor.ndim
    return target.add_(other * factor) if is_tensor else target.add_(other, alpha=factor)


def _at_rate(update: Any, group: Group) -> Any:
    """For a tracer, a rate that is a tensor goes to the op's definition, which does not read it."""
    is_traced = isinstance(lr := group["lr"], Tensor) and not lr.ndim and active_modes()
    return update.definition if is_traced else update


def with_gradients(group: Group, states: dict[Tensor, State], *names: str) -> Any:
    """Each parameter that has a gradient, with it and its state, in which `names` start at zero.

    Complex tensors come as their parts.
    """
    for param in group["params"]:
        if (grad := param.grad) is not None:
            if not (state := states[param]):
                # All at once, so that running out of memory leaves no half-made state.
                zeros = {name: zeros_for(param) for name in names if name}
                state.update(step=c10.zeros((), dtype=c10.float32, device=param.device), **zeros)
            if not param.dtype.is_complex:
                yield param, grad, state
                continue
            parts = {name: as_real(value) for name, value in state.items()}
            yield as_real(param), as_real(grad), parts
            state.update({name: value for name, value in parts.items() if name not in state})


def _optional(state: State, name: str, param: Tensor) -> Tensor | None:
    """A state that only some settings need, or None for no name. Settings may change mid-run."""
    if name and name not in state:
        state[name] = zeros_for(param)
    return state.get(name)


class FirstOrder(Optimizer):
    _widens_state = True

    def __init__(self, params: ParamsT, arguments: dict[str, Any]) -> None:
        """`arguments` is the `locals()` of a subclass's constructor."""
        name = type(self).__name__
        defaults = {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}
        for setting in _NOT_NEGATIVE:
            value = defaults.get(setting, 0)  # Adafactor's eps is a pair, which may hold None.
            parts = value if isinstance(value, tuple | list) else [value]
            if not all(part is None or part >= 0 for part in parts):
                raise ValueError(f"{name}: expected {setting} >= 0, got {defaults[setting]}")
        if not all(0 <= beta < 1 for beta in defaults.get("betas", ())):
            raise ValueError(f"{name}: expected betas in [0, 1), got {defaults['betas']}")
        if defaults.get("differentiable"):
            raise NotImplementedError(f"{name}: expected differentiable=False, got True")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for param, saved in self.state.items():
            if not isinstance(param, Tensor):
                continue
            for name, value in saved.items():
                if name == "step":  # a number, in older checkpoints
                    saved[name] = c10.as_tensor(value).to(param.device, c10.float32)
                elif isinstance(value, Tensor) and value.dtype == param.dtype:
                    saved[name] = value.to(state_dtype(param))

    def _first_order_update(self, group: Group) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Returns what `closure` returned."""
        loss = None
        if closure is not None:
            with c10.enable_grad():
                loss = closure()
        with c10.no_grad():
            for group in self.param_groups:
                self._first_order_update(group)
        return loss


def _settings(group: Group, *names: str) -> list[Any]:
    return [group[name] for name in names]


class SGD(FirstOrder):
    """Gradient descent, with optional momentum."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError(
                f"SGD: nesterov expects momentum and no dampening, got {momentum} and {dampening}"
            )
        super().__init__(params, locals())

    def _first_order_update(self, group: Group) -> None:
        lr, momentum = group["lr"], group["momentum"]
        rest = _settings(group, "weight_decay", "nesterov", "maximize")
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            velocity, dampening = None, group["dampening"]
            if momentum and (velocity := self.state[param].get("momentum_buffer")) is None:
                # As in PyTorch, the first step sets the buffer to the gradient, without dampening.
                velocity = self.state[param]["momentum_buffer"] = zeros_for(param)
                dampening = 0
            if param.dtype.is_complex:
                param, grad, velocity = as_real(param), as_real(grad), as_real(velocity)
            _at_rate(ops.sgd_update_, group)(param, grad, velocity, lr, momentum, dampening, *rest)


class Adam(FirstOrder):
    """Steps of the gradient's running mean over its running root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_update(self, group: Group) -> None:
        lr, (beta1, beta2), eps = group["lr"], group["betas"], group["eps"]
        decay, decoupled = group["weight_decay"], group["decoupled_weight_decay"]
        peak = "max_exp_avg_sq" if group["amsgrad"] else ""
        for param, grad, state in with_gradients(group, self.state, "exp_avg", "exp_avg_sq", peak):
            largest = _optional(state, peak, param) if peak else None
            _at_rate(ops.adam_update_, group)(
                param, grad, state["exp_avg"], state["exp_avg_sq"], largest, state["step"],
                lr, beta1, beta2, eps, decay, decoupled, group["maximize"],
            )  # fmt: skip


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter directly, not through the gradient."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        FirstOrder.__init__(self, params, {**locals(), "decoupled_weight_decay": True})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(FirstOrder):
    """Steps of the gradient over its running root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_update(self, group: Group) -> None:
        settings = _settings(group, "lr", "alpha", "eps", "momentum", "weight_decay", "maximize")
        mean = "grad_avg" if group["centered"] else ""
        velocity = "momentum_buffer" if group["momentum"] else ""
        for param, grad, state in with_gradients(group, self.state, "square_avg", velocity, mean):
            optional = _optional(state, mean, param), _optional(state, velocity, param)
            averages = state["square_avg"], *optional
            _at_rate(ops.rmsprop_update_, group)(param, grad, *averages, state["step"], *settings)


class Adadelta(FirstOrder):
    """RMSprop whose steps are scaled by the running root mean square of earlier steps."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _first_order_update(self, group: Group) -> None:
        settings = _settings(group, "lr", "rho", "eps", "weight_decay", "maximize")
        for param, grad, state in with_gradients(group, self.state, "square_avg", "acc_delta"):
            averages = state["square_avg"], state["acc_delta"]
            _at_rate(ops.adadelta_update_, group)(param, grad, *averages, state["step"], *settings)
