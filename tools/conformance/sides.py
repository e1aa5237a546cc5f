"""One library running a sample: eagerly, traced or exported, and with its derivatives."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from conformance.comparing import (
    FIRST_RESULT_ONLY,
    IGNORE_OUT,
    UNORDERED,
    UP_TO_SIGN,
    Mismatch,
    spectrum,
)
from conformance.exports import EXPORTS, exported
from conformance.trees import leaves, mapped

# OpInfo names that stand for an in-place Tensor method.
METHODS = {"exponential": "exponential_", "fill": "fill_", "uniform": "uniform_"}
METHODS |= {name: f"{name}_" for name in ("cauchy", "geometric", "log_normal")}
PROPERTIES = {"T", "mT", "H", "mH"}
# OpInfo gives these their arguments in another order than the public function takes.
ARGUMENT_ORDER: dict[str, Callable[..., tuple[Any, ...]]] = {
    "einsum": lambda tensors, equation: (equation, *tensors),
    "nn.functional.embedding": lambda weight, indices: (indices, weight),
    "where": lambda chosen, condition, other: (condition, chosen, other),
}


class OutOfScope(Exception):
    """The sample needs something that c10 does not claim."""


def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


class Side:
    """One library under test, or the oracle: both are driven by the same code."""

    def __init__(self, lib: Any, device: str = "cpu", via: str = "eager") -> None:
        self.lib, self.device, self.via = lib, device, via

    def convert(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if isinstance(value, torch.dtype):
            if value is torch.complex32:
                raise OutOfScope
            return getattr(self.lib, dtype_name(value))
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return self.device
        if value is torch.contiguous_format or value is torch.preserve_format:
            return getattr(self.lib, dtype_name(value))
        if isinstance(value, torch.nn.LinearCrossEntropyOptions):
            return self.lib.nn.LinearCrossEntropyOptions(**mapped(vars(value), self.convert))
        if isinstance(value, (torch.memory_format, torch.layout)) or callable(value):
            raise OutOfScope
        return value

    def tensor(self, source: torch.Tensor, halved: bool = False) -> Any:
        """A private copy with the same strides and offset."""
        if source.layout != torch.strided:
            raise OutOfScope
        dtype, source = self.convert(source.dtype), source.resolve_conj().resolve_neg()
        flat = torch.empty(0, dtype=source.dtype).set_(source.untyped_storage())
        flat = flat * 0.5 if halved and flat.is_floating_point() else flat
        wide = flat.float() if flat.dtype == torch.bfloat16 else flat
        copy = self.lib.from_numpy(wide.numpy()).to(dtype).clone()
        geometry = tuple(source.shape), source.stride(), source.storage_offset()
        result = copy.to(self.device).as_strided(*geometry)
        return result.detach().requires_grad_() if source.requires_grad else result

    def function(self, name: str, form: str) -> Callable[..., Any]:
        if name in PROPERTIES:
            return lambda tensor: getattr(tensor, name)
        if form in ("function", "out") and name not in METHODS:
            if "." in name:
                module, _, last = name.rpartition(".")
                return getattr(importlib.import_module(f"{self.lib.__name__}.{module}"), last)
            if not name.startswith("__") and callable(getattr(torch, name, None)):
                return getattr(self.lib, name)
        method = METHODS.get(name, name) + ("_" if form == "in-place" else "")
        return lambda first, *args, **kwargs: getattr(first, method)(*args, **kwargs)

    def call(
        self, name: str, form: str, sample: Any, prepare: Callable[[Any], Any] = lambda value: value
    ) -> tuple[list[Any], Any]:
        """Run one sample, each argument after `prepare`. Returns the inputs and the result."""
        given = (sample.input, *sample.args)
        if name in ARGUMENT_ORDER and form in ("function", "out"):
            given = ARGUMENT_ORDER[name](*given)
        call = mapped(mapped((given, sample.kwargs), self.convert), prepare)
        inputs = list(leaves(call, self.lib.Tensor))
        function, slot = self.function(name, form), object()
        # A trace records again if an argument is also in the function's closure.
        template = mapped(call, lambda v: slot if isinstance(v, self.lib.Tensor) else v)

        def run(*tensors: Any) -> Any:
            supply = iter(tensors)
            args, kwargs = mapped(template, lambda v: next(supply) if v is slot else v)
            result = function(*args, **kwargs)
            if form == "out":
                out = mapped(result, lambda t: t.new_empty(0))
                function(*args, **kwargs, out=out)
                return result if self.lib is torch and name in IGNORE_OUT else out
            return result

        def fresh(halved: bool) -> tuple[Any, ...]:
            sources = leaves((given, sample.kwargs), torch.Tensor)
            return tuple(self.tensor(t, halved) for t in sources)

        if self.via == "eager":
            return inputs, run(*inputs)
        if self.via in EXPORTS:
            return inputs, exported(self.lib, EXPORTS[self.via], run, fresh, inputs)
        # Record on other values than are checked, so that a baked-in result shows.
        if self.via == "trace":
            staged = self.lib.jit.trace(run, fresh(halved=True))
        else:
            staged = self.lib.compile(run, min_elements=0)
        staged(*fresh(halved=True))
        for _ in range(2):  # A float that `item` gives is recorded again only once it recurs.
            staged(*fresh(halved=False))
        hits = staged.stats["hits"] if self.via == "trace" else None
        result = staged(*inputs)
        if hits is not None and staged.stats["hits"] == hits:
            raise Mismatch(f"a repeated call ran the Python function: {staged.stats}")
        return inputs, result

    def describe(self, value: Any) -> Any:
        if isinstance(value, self.lib.Tensor):
            data = np.array(value.tolist()).reshape(tuple(value.shape))
            return {"dtype": dtype_name(value.dtype), "data": data}
        if isinstance(value, (list, tuple)):
            return [self.describe(item) for item in value]
        return {"dtype": type(value).__name__, "data": np.array(value)}

    def forward(self, name: str, form: str, sample: Any) -> tuple[Any, bool | None]:
        """The result, and whether it shares memory with the first input."""
        inputs, result = self.call(name, form, sample)
        aliases = None
        if inputs and isinstance(result, self.lib.Tensor) and result.numel():
            eager = self.device == "cpu" and self.via == "eager"
            # c10 conjugates at once, where PyTorch gives a view that does so when it is read.
            deferred = self.lib is torch and (result.is_conj() or result.is_neg())
            aliases = result.data_ptr() == inputs[0].data_ptr() if eager and not deferred else None
        if name in FIRST_RESULT_ONLY and isinstance(result, tuple):
            result = result[0]
        return self.describe(spectrum(result) if name in UNORDERED else result), aliases

    def comparable_outputs(self, name: str, result: Any) -> list[Any]:
        """The floating results, in a form whose derivatives both libraries must agree on."""
        if name == "linalg.lstsq":
            result = result[0]
        tensors = leaves(spectrum(result) if name in UNORDERED else result, self.lib.Tensor)
        outputs = [t for t in tensors if t.is_floating_point() or t.is_complex()]
        return [(t * t.conj()).real for t in outputs] if name in UP_TO_SIGN else outputs

    def tangents(self, name: str, sample: Any) -> Any:
        """Forward mode, along a seeded direction for each input that requires grad."""
        forward_ad, random = self.lib.autograd.forward_ad, np.random.default_rng(0)

        def with_tangent(value: Any) -> Any:
            if not (isinstance(value, self.lib.Tensor) and value.requires_grad):
                return value
            tangent = self.tensor(torch.tensor(random.normal(size=tuple(value.shape))))
            return forward_ad.make_dual(value.detach(), tangent.to(value.dtype))

        with forward_ad.dual_level():
            result = self.call(name, "function", sample, with_tangent)[1]
            found = map(forward_ad.unpack_dual, self.comparable_outputs(name, result))
            return self.describe([self.lib.zeros_like(p) if t is None else t for p, t in found])

    def derivatives(self, name: str, sample: Any, check: str) -> Any:
        if check == "tangent":
            return self.tangents(name, sample)
        inputs, result = self.call(name, "function", sample)
        wrt, order = [t for t in inputs if t.requires_grad], 1 if check == "grad" else 2
        outputs = self.comparable_outputs(name, result)
        weights = np.random.default_rng(0)
        for step in range(order):
            # Squaring makes the incoming gradient depend on the inputs, as it does in a model.
            loss = sum(
                ((t + t * t) * self.tensor(torch.tensor(weights.normal(size=tuple(t.shape))))).sum()
                for output in outputs
                for t in ((output.real, output.imag) if output.is_complex() else (output,))
            )
            found: Any = [None] * len(wrt)
            if getattr(loss, "requires_grad", False):
                found = self.lib.autograd.grad(
                    loss, wrt, allow_unused=True, create_graph=step + 1 < order
                )
            outputs = [
                self.lib.zeros_like(t) if g is None else g for t, g in zip(wrt, found, strict=True)
            ]
        return self.describe(outputs)
