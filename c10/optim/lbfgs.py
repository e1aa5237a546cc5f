"""Limited-memory BFGS, after Nocedal and Wright, Numerical Optimization, chapters 3 and 7."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import c10
from c10 import Tensor
from c10.nn.utils import parameters_to_vector
from c10.optim.first_order import as_real
from c10.optim.optimizer import Optimizer, ParamsT

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_NARROWEST_BRACKET = 1e-9


class _Point(NamedTuple):
    """The loss and its derivative along the search direction, `t` steps from the start."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Where in [low, high] the cubic through two points, with their slopes, is least."""
    if a.t > b.t:
        a, b = b, a
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        d2 = math.sqrt(d1 * d1 - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def _strong_wolfe(
    probe: Callable[[float], _Point], start: _Point, t: float, scale: float, budget: int
) -> _Point:
    """A point that lowers the loss enough and flattens the slope, or the best within `budget`.

    `scale` is the largest element of the direction.
    """

    def too_high(point: _Point) -> bool:
        return not point.loss <= start.loss + _SUFFICIENT_DECREASE * point.t * start.slope

    def flat(point: _Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Step outwards until the minimum lies between two points.
    previous, point = start, probe(t)
    for tries in range(budget):
        if too_high(point) or (tries > 1 and point.loss >= previous.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.t + 0.01 * (point.t - previous.t)
        previous, point = point, probe(_cubic_minimum(previous, point, nearest, 10 * point.t))
    else:
        return point if point.loss < start.loss else start

    # Narrow that bracket. After two trials in a row near one end, force the next inwards.
    best, other = (point, previous) if point.loss < previous.loss else (previous, point)
    was_near_end = False
    for _ in range(budget - tries):
        low, high = sorted((best.t, other.t))
        if (high - low) * scale < _NARROWEST_BRACKET:
            break
        t, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        near_end = min(high - t, t - low) < margin
        if near_end and (was_near_end or t in (low, high)):
            t, near_end = min(max(t, low + margin), high - margin), False
        was_near_end = near_end
        point = probe(t)
        if too_high(point) or point.loss >= best.loss:
            other = point
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth, full-batch problems. `step` needs a closure.

    One step makes up to `max_iter` updates. All parameters must be in one group.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = dict(
            lr=lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )
        super().__init__(params, defaults)
        if not lr >= 0 or len(self.param_groups) != 1:
            raise ValueError(
                f"LBFGS: expected lr >= 0 and one group, got {lr} and {len(self.param_groups)}"
            )

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def __place(self, vector: Tensor) -> None:
        params = [as_real(param) for param in self._params]
        pieces = vector.split([param.numel() for param in params])
        for param, piece in zip(params, pieces, strict=True):
            param.copy_(piece.view_as(param))

    def __gradient(self) -> Tensor:
        return parameters_to_vector(
            as_real(c10.zeros_like(param) if param.grad is None else param.grad)
            for param in self._params
        )

    def __direction(self, state: dict[str, Any], grad: Tensor) -> Tensor:
        """Minus the estimated inverse Hessian times `grad`, having learnt from the last move."""
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
            return -grad
        history = state["old_dirs"], state["old_stps"], state["ro"]
        change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
        curvature = change.dot(move).item()
        if curvature > 1e-10:
            state["H_diag"] = curvature / change.dot(change).item()
            for kept, newest in zip(history, (change, move, 1 / curvature), strict=True):
                kept.append(newest)
                del kept[: -self.param_groups[0]["history_size"]]
        pairs = list(zip(*history, strict=True))
        direction = -grad
        weights = []
        for change, move, rho in reversed(pairs):
            weights.append(rho * move.dot(direction).item())
            direction.sub_(change, alpha=weights[-1])
        direction *= state["H_diag"]
        for change, move, rho in pairs:
            direction.add_(move, alpha=weights.pop() - rho * change.dot(direction).item())
        return direction

    @c10.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Returns the loss from before the step."""
        group = self.param_groups[0]
        search, tolerance = group["line_search_fn"], group["tolerance_change"]
        if search not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: expected 'strong_wolfe' or None, got {search!r}")
        state = self.state[self._params[0]]
        state.setdefault("n_iter", 0)
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]

        def evaluate() -> Any:
            state["func_evals"] += 1
            with c10.enable_grad():
                return closure()

        def probe(t: float) -> _Point:
            self.__place(origin.add(direction, alpha=t))
            loss, grad = float(evaluate()), self.__gradient()
            return _Point(t, loss, grad.dot(direction).item(), grad)

        first_loss = evaluate()
        loss, grad = float(first_loss), self.__gradient()
        for iteration in range(1, group["max_iter"] + 1):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction, t = self.__direction(state, grad), float(group["lr"])
            if state["n_iter"] == 1:
                t *= min(1.0, 1 / grad.abs().sum().item())
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            start = _Point(0.0, loss, grad.dot(direction).item(), grad)
            if start.slope > -tolerance:
                break
            origin = parameters_to_vector(map(as_real, self._params))
            scale = direction.abs().max().item()
            if search:
                budget = last_evaluation - state["func_evals"]
                t, loss, _, grad = _strong_wolfe(probe, start, t, scale, budget)
                state["t"] = t
            if search or iteration == group["max_iter"]:
                self.__place(origin.add(direction, alpha=t))
            else:
                _, loss, _, grad = probe(t)
            stalled = abs(t) * scale <= tolerance or abs(loss - start.loss) < tolerance
            if stalled or state["func_evals"] >= last_evaluation:
                break
        return first_loss
