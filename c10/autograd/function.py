"""Functions with a hand-written backward."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

from c10._tensor import Tensor
from c10.autograd.calls import record_call
from c10.autograd.engine import unexpanded
from c10.autograd.grad_mode import is_grad_enabled, no_grad
from c10.op.registry import backend_of_tensor
from c10.op.state import announce
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class FunctionCtx:
    """Carries what a Function's forward has to tell its backward. It takes any attribute."""

    needs_input_grad: tuple[bool, ...] = ()
    _to_save: tuple[Tensor | None, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True
    _restore: Callable[[], tuple[Tensor | None, ...]] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, where a later write to one is noticed."""
        for tensor in tensors:
            if not (tensor is None or isinstance(tensor, Tensor)):
                raise TypeError(
                    f"save_for_backward: expected Tensors or None, got {type(tensor).__name__}"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Does nothing: these are for a `jvp`, and c10 gets that from backward."""

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        """What `save_for_backward` was given."""
        return self._to_save if self._restore is None else self._restore()

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare inputs that forward wrote to. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros, rather than None, for an output that was not used."""
        self._materialize = value


class Function:
    """Subclass it with static `forward` and `backward`, and call `apply`.

    `forward(ctx, *args)` runs without recording. Or define `forward(*args)` together with
    `setup_context(ctx, inputs, output)`. `backward(ctx, *grads)` gets a gradient for each output,
    and returns one, or None, for each argument. Under vmap, a `vmap(info, in_dims, *args)` that
    returns `(output, out_dims)` stands in for a forward that can't be batched.
    """

    generate_vmap_rule = False
    setup_context: Any = None
    vmap: Any = None

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("Function: expected the subclass to define forward")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("Function: expected the subclass to define backward")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "vjp" in vars(cls) and "backward" not in vars(cls):
            cls.backward = vars(cls)["vjp"]  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"{type(self).__name__}: expected a call of the class's apply method")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run forward, and record backward as its derivative."""
        ctx = FunctionCtx()
        if cls.setup_context is not None:
            args, kwargs = _by_position(cls.forward, args, kwargs), {}
        inputs = (*args, *kwargs.values())
        ctx.needs_input_grad = tuple(isinstance(a, Tensor) and _needs_grad(a) for a in inputs)
        announce("enter_function", ctx)
        with no_grad():
            if cls.setup_context is None:
                output = cls.forward(ctx, *args, **kwargs)
            else:
                output = cls.forward(*args) if cls.vmap is None else _batched_forward(cls, args)
                cls.setup_context(ctx, args, output)
        outputs = tuple(output) if isinstance(output, tuple) else (output,)
        if not (is_grad_enabled() and any(ctx.needs_input_grad)):
            outputs = tuple(_without_history(item, ctx._dirty) for item in outputs)
        else:
            outputs = _record(cls, ctx, inputs, outputs)
        announce("exit_function", ctx, cls, args, kwargs, outputs)
        return outputs if isinstance(output, tuple) else outputs[0]


def _needs_grad(tensor: Tensor) -> bool:
    backend = backend_of_tensor(tensor)
    return (
        backend.requires_grad(tensor) if hasattr(backend, "record_call") else tensor.requires_grad
    )


def _innermost_backend(inputs: tuple[Any, ...]) -> Any:
    backends = [backend_of_tensor(item) for item in inputs if isinstance(item, Tensor)]
    return max(backends, key=lambda backend: backend.intercept_rank, default=None)


def recorder_for(inputs: tuple[Any, ...]) -> Callable[..., Any]:
    """`record_call`, or that of a backend, such as vmap's, whose tensors stand for others."""
    return getattr(_innermost_backend(inputs), "record_call", record_call)


def _batched_forward(function: type[Function], args: tuple[Any, ...]) -> Any:
    run = getattr(_innermost_backend(args), "run_vmap_rule", None)
    return function.forward(*args) if run is None else run(function.vmap, args)


def _by_position(forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if not kwargs and not getattr(forward, "__defaults__", None):
        return args
    from inspect import signature

    bound = signature(forward).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args


def _without_history(output: Any, dirty: tuple[Tensor, ...]) -> Any:
    if isinstance(output, Tensor) and output.requires_grad and all(output is not t for t in dirty):
        return output.detach()
    return output


def _record(
    function: type[Function], ctx: FunctionCtx, inputs: tuple[Any, ...], outputs: tuple[Any, ...]
) -> tuple[Any, ...]:
    name = f"{function.__name__}Backward"
    is_tensor = [isinstance(item, Tensor) for item in inputs]
    # The graph has no gradients for these, but backward gets zeros for every tensor.
    constants = {
        index: (item.shape, item.dtype, item.device)
        for index, item in enumerate(outputs)
        if ctx._materialize
        and isinstance(item, Tensor)
        and (not item.is_floating_point() or any(item is other for other in ctx._constant))
    }

    def backward(grads: tuple[Any, ...], needs: tuple[bool, ...], restore: Any) -> tuple[Any, ...]:
        for index, (shape, dtype, device) in constants.items():
            zeros = ops.zeros(shape, dtype=dtype, device=device)
            grads = (*grads[:index], zeros, *grads[index + 1 :])
        outer, ctx._restore = ctx._restore, restore
        try:
            found = function.backward(ctx, *map(unexpanded, grads))
        finally:
            ctx._restore = outer  # it leads to the node, which leads here
        found = tuple(found) if isinstance(found, tuple | list) else (found,)
        if len(found) < len(needs) or any(grad is not None for grad in found[len(needs) :]):
            raise RuntimeError(f"{name}: expected {len(needs)} gradients, got {len(found)}")
        for index, takes_one in enumerate(is_tensor):
            if not takes_one and found[index] is not None:
                raise RuntimeError(f"{name}: expected None for input {index}, which is no Tensor")
        return found

    saved, dirty, constant = ctx._to_save, ctx._dirty, ctx._constant
    ctx._to_save = ctx._dirty = ctx._constant = ()
    return recorder_for(inputs)(
        name,
        backward,
        inputs,
        outputs,
        saved=saved,
        dirty=dirty,
        constant=constant,
        materialize=ctx._materialize,
    )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a backward that is not itself differentiable, so that trying is an error."""

    def refuse(*args: Any) -> Any:
        raise RuntimeError(f"{backward.__qualname__}: it is marked as differentiable only once")

    @wraps(backward)
    def call(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            found = backward(ctx, *grads)
        sources = (*grads, *ctx.saved_tensors) if is_grad_enabled() else ()
        if not any(isinstance(source, Tensor) and source.requires_grad for source in sources):
            return found
        return record_call(
            "Error", refuse, sources, found if isinstance(found, tuple) else (found,)
        )

    return call
