"""`torch.utils.flop_counter`."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any, Self

import c10
from c10.nn import hooks
from c10.op.dispatch import Op
from c10.op.roles import Product


def _multiplications(op: Op, given: dict[str, Any], result: Any) -> int:
    if isinstance(op.role, Product):
        return result.numel() * given[op.role.factors[0]].shape[-1]
    if "groups" not in given or "dilation" not in given:
        return 0
    # A convolution or one of its gradients: each element of the response meets one filter.
    filters = given.get("weight", result)
    return given.get("response", result).numel() * math.prod(filters.shape[1:])


class FlopCounterMode(c10.DispatchMode):
    """Counts 2 for each multiplication in matrix products and convolutions, by module and op."""

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._names: dict[Any, str] = {}
        self._running = ["Global"]
        self._handles = (
            hooks.register_module_forward_pre_hook(self._enter_module),
            hooks.register_module_forward_hook(self._leave_module, always_call=True),
        )
        super().__enter__()
        return self

    def _enter_module(self, module: Any, args: Any) -> None:
        if module not in self._names:
            for name, inner in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(inner, name)
        self._running.append(self._names[module])

    def _leave_module(self, module: Any, args: Any, output: Any) -> None:
        self._running.pop()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for handle in self._handles:
            handle.remove()
        if self.display:
            print(self.get_table())

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        result = op.apply(args)
        if count := _multiplications(op, dict(zip(op.signature.names, args, strict=True)), result):
            for name in set(self._running):
                self.flop_counts[name][op.name] += 2 * count
        return result

    def get_total_flops(self) -> int:
        return self.flop_counts["Global"].total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        deepest = depth or self.depth
        shown = (name for name in sorted(self.flop_counts) if name.count(".") < deepest)
        return "\n".join(f"{name:40} {self.flop_counts[name].total():>20,}" for name in shown)
