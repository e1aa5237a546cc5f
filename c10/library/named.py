"""Custom ops in PyTorch's form: named "namespace::name", with kernels that return their results."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Any

import c10
from c10._tensor import Tensor
from c10.autograd import Function
from c10.autograd.batching.calls import apply_vmap_rule
from c10.autograd.batching.level import requires_grad_anywhere
from c10.guts.overriding import has_torch_function, run_handlers
from c10.guts.tree import leaves_of, map_tree, with_leaves
from c10.library.rules import Body
from c10.library.schemas import parse_schema, written_by
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.state import autocast_settings
from c10.op.table import ops
from c10.op.tensor.storage import storage_key

Kernel = Callable[..., Any]
# By "namespace::name" or "namespace::name.overload". An op may get kernels before it is defined.
registry: dict[str, CustomOpDef] = {}
_ANY_DEVICE = ("default", "compositeexplicitautograd", "compositeexplicitautogradnonfunctional")


def find(op: Any) -> CustomOpDef:
    """The entry for a name, or for what `c10.ops` gave."""
    if isinstance(op, str):
        if op.count("::") != 1:
            raise ValueError(f"library: expected a name like 'namespace::name', got {op!r}")
        if (name := op.removesuffix(".default")).startswith("aten::"):
            raise NotImplementedError(f"library: expected a custom op, got the built-in {name}")
        return registry.get(name) or registry.setdefault(name, CustomOpDef(name))
    if not isinstance(found := getattr(op, "default", op), CustomOpDef):
        raise TypeError(f"library: expected a custom op or its name, got {op!r}")
    return found


class _Switch(Body):
    """The op's body, which calls the kernel for the device of its tensors."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        values = (*args, *map(keywords.get, self.keywords))
        return self.call(self.function, (), self.listed(values))

    def listed(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Binding makes tuples of sequences, and PyTorch's kernels get lists."""
        return tuple(list(value) if type(value) is tuple else value for value in values)


class CustomOpDef:
    """An op, with what has been registered for it. `c10.ops.namespace.name.default` is this too.

    Its calls go through `op`, which modes and graphs see as one op.
    """

    def __init__(self, name: str) -> None:
        self._name, self.namespace, self.__name__ = name, *name.split("::")
        self.undefine()

    def undefine(self) -> None:
        vars(ops).pop(self._name, None)
        self.op: Any = None
        self._kernels: dict[str, Kernel] = {}  # by device type or dispatch key, in lower case
        self._function: Any = None  # the Function that has its derivative
        self._vmap: Kernel | None = None
        self._is_opaque = False  # whether autograd is kept from the ops inside a kernel

    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<op {self._name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self._name,)

    # Declaring

    def define(self, signature: inspect.Signature, written: tuple[str, ...]) -> None:
        def run(*args: Any, **kwargs: Any) -> Any:
            return self._run_kernel(args, kwargs)

        def refuse() -> None:
            raise RuntimeError(f"{self._name}: it has no derivative; use register_autograd")

        vars(run)["__signature__"] = self._signature = signature
        # A trace watches what it finds on `self`, and does not look inside an op.
        self._body = body = _Switch(run, self._name, written)
        self.op = Op(
            body,
            forms=0,
            derivative={body.tensors: refuse} if self._is_opaque else None,
            mutates=written,
            dynamic=True,
            raises=True,
            batch=self._batch,
            group="custom",
            any_dtype=True,
        )

    def declarer(
        self, *, mutates_args: Any, device_types: Any = None, schema: Any = None, tags: Any = None
    ) -> Callable[[Kernel], CustomOpDef]:
        def declare(kernel: Kernel) -> CustomOpDef:
            signature = inspect.signature(kernel) if schema is None else parse_schema(schema)[0]
            if self.op is not None:  # A notebook declares an op again.
                self.undefine()
            self._is_opaque = True
            self.define(signature, written_by(signature, mutates_args))
            self.register_kernel(device_types, kernel)
            return update_wrapper(self, kernel, ["__doc__"], ())  # type: ignore[return-value]

        return declare

    def register_for_key(self, key: str, kernel: Kernel) -> None:
        key = key.lower() or "compositeimplicitautograd"
        self._kernels["default" if key in _ANY_DEVICE else key] = kernel

    def register_kernel(self, device_types: Any, fn: Kernel | None = None, /) -> Any:
        """Use `fn` on these types of device, or with None on any. Without `fn`, a decorator."""
        if fn is None:
            return partial(self.register_kernel, device_types)
        for key in [device_types] if isinstance(device_types, str) else device_types or ["default"]:
            self.register_for_key(key, fn)
        return fn

    def register_fake(self, fn: Kernel, /) -> Kernel:
        """Use `fn` for meta tensors. It returns results of the right shapes and dtypes."""
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Kernel, /, *, setup_context: Any = None) -> None:
        """Give it a derivative, with `backward` and `setup_context` as a Function has them."""
        if self.op is not None and self.op.mutates:
            raise RuntimeError(f"{self._name}: expected an op that writes to no argument")
        members = {"entry": self, "user_backward": backward, "user_setup": setup_context}
        self._function = type(self.__name__, (_Differentiated,), members)

    def register_vmap(self, func: Kernel | None = None) -> Any:
        """Batch it by `func(info, in_dims, *args)`, which returns `(output, out_dims)`."""
        self._vmap = func
        return func or self.register_vmap

    def register_autocast(self, device_type: str, cast_inputs: Any) -> None:
        """Under autocast, give it its floating tensors in this dtype."""

        def cast(value: Any) -> Any:
            is_cast = isinstance(value, Tensor) and autocast_settings().lower_dtype(value)
            return value.to(cast_inputs) if is_cast else value

        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = map_tree(cast, (args, kwargs))
            with c10.autocast(device_type, enabled=False):
                return self(*args, **kwargs)

        self.register_for_key(f"autocast{device_type}", run)

    # Calling

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, kernels = leaves_of((args, kwargs)), self._kernels
        if has_torch_function(leaves):
            return run_handlers(self, leaves, args, kwargs)
        if self.op is None:
            raise RuntimeError(f"{self._name}: expected an op that has been defined")
        device = _device_type(leaves)
        if f"autocast{device}" in kernels and c10.is_autocast_enabled(device):
            return kernels[f"autocast{device}"](*args, **kwargs)
        if c10.is_grad_enabled() and any(map(requires_grad_anywhere, leaves)):
            if self._function is not None:
                return self._function.record(self._bound(args, kwargs))
            if kernel := kernels.get(f"autograd{device}") or kernels.get("autograd"):
                return kernel(*args, **kwargs)
        elif self._function is not None and any(
            getattr(x, "_is_differentiated", 0) for x in leaves
        ):
            return self._function.record(self._bound(args, kwargs))  # for forward mode
        if "compositeimplicitautograd" in kernels and kernels.keys().isdisjoint(
            [device, "default"]
        ):
            values = self._bound(args, kwargs)
            return self._body.call(kernels["compositeimplicitautograd"], (), values)
        return self.op(*args, **kwargs)

    def fits(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the arguments suit its parameters, with tensors just where it takes them."""
        try:
            values = self._bound(args, kwargs)
        except TypeError:
            return False
        pairs = zip(values, self.op.signature.annotations, strict=True)
        return all(
            x is None or isinstance(x, Tensor) == (kind.split()[0] == "Tensor") for x, kind in pairs
        )

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _run_kernel(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves = leaves_of((args, kwargs))
        device = _device_type(leaves)
        serves_all = device != "meta" or not self._is_opaque
        kernel = self._kernels.get(device) or (serves_all and self._kernels.get("default"))
        if not kernel:
            remedy = "register_fake" if device == "meta" else "register_kernel"
            raise NotImplementedError(f"{self._name}: it has no kernel for {device}; use {remedy}")
        if not self._is_opaque:
            return kernel(*args, **kwargs)
        args = map_tensors(args, lambda tensor: tensor.detach() if tensor.requires_grad else tensor)
        with c10.no_grad():
            results = kernel(*args, **kwargs)
        taken = {storage_key(x) for x in leaves if isinstance(x, Tensor)}
        if any(isinstance(x, Tensor) and storage_key(x) in taken for x in leaves_of(results)):
            raise RuntimeError(
                f"{self._name}: expected new tensors from its kernel, got an input's memory"
            )
        return results

    def _batch(self, level: Any, op: Op, values: tuple[Any, ...]) -> Any:
        """The registered rule, or a call for each example."""
        body = op.body
        keywords = dict(zip(body.keywords, values[body.positional :], strict=True))
        rule = partial(self._vmap or self._for_each_example, **keywords)
        return apply_vmap_rule(level, rule, body.listed(values[: body.positional]))

    def _for_each_example(self, info: Any, in_dims: Any, /, *args: Any, **keywords: Any) -> Any:
        def example(index: int) -> Any:
            return map_tree(lambda x, dim: x if dim is None else x[index], args, in_dims)

        if not info.batch_size or self.op.mutates:
            raise NotImplementedError(f"vmap: {self._name}: expected a rule; use register_vmap")
        results = [self(*example(index), **keywords) for index in range(info.batch_size)]
        stacks = map(c10.stack, zip(*map(leaves_of, results), strict=True))
        return with_leaves(results[0], stacks), 0


def _device_type(leaves: list[Any]) -> str:
    """The first device type other than "cpu" among the tensors, or else the device arguments."""
    devices = [leaf.device for leaf in leaves if isinstance(leaf, Tensor)]
    devices = devices or [leaf for leaf in leaves if isinstance(leaf, c10.device)]
    return next((device.type for device in devices if device.type != "cpu"), "cpu")


class _Differentiated(Function):
    """Records a call of an op. A Function has flat arguments and results, and an op has lists."""

    entry: CustomOpDef
    user_backward: Any
    user_setup: Any

    @classmethod
    def record(cls, values: tuple[Any, ...]) -> Any:
        call = SimpleNamespace(values=map_tree(lambda _: None, values), results=None)
        results = cls.apply(call, *leaves_of(values))
        return with_leaves(call.results, results)

    @classmethod
    def forward(cls, ctx: Any, call: Any, *leaves: Any) -> Any:  # type: ignore[override]
        op, values = cls.entry.op, with_leaves(call.values, leaves)
        output = op.apply(values)
        call.results, ctx._call = map_tree(lambda _: None, output), call
        needs = with_leaves(call.values, ctx.needs_input_grad[1:])[: op.body.positional]
        ctx.needs_input_grad = tuple(
            need if any(leaves_of(need)) else False for need in op.body.listed(needs)
        )
        if cls.user_setup is not None:
            inputs = op.body.listed(values[: op.body.positional])
            keywords = dict(zip(op.body.keywords, values[op.body.positional :], strict=True))
            more = {"keyword_only_inputs": keywords} if keywords else {}
            cls.user_setup(ctx=ctx, inputs=inputs, output=output, **more)
        return tuple(leaves_of(output))

    @classmethod
    def backward(cls, ctx: Any, *grads: Any) -> Any:  # type: ignore[override]
        given, values = with_leaves(ctx._call.results, grads), ctx._call.values
        found = cls.user_backward(ctx, *(given if isinstance(given, tuple) else (given,)))
        found = found if isinstance(found, tuple) else (found,)
        if len(found) != (count := cls.entry.op.body.positional):
            raise RuntimeError(f"{cls.entry.name()}: expected {count} gradients, got {len(found)}")
        found += (None,) * (len(values) - count)
        return None, *leaves_of(map_tree(lambda _, grad: grad, values, found))
