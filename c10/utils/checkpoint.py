"""Trade time for memory: run a function again in the backward pass, in place of saving."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import c10
from c10 import Tensor
from c10.autograd import Function
from c10.autograd.calls import keep_tensors
from c10.autograd.engine import running_pass
from c10.autograd.packing import saved_tensors_hooks
from c10.guts.overriding import no_handler, swap_state
from c10.op.state import autocast_settings, swap_autocast_settings
from c10.utils.selective import CheckpointPolicy as CheckpointPolicy
from c10.utils.selective import SelectiveCheckpointContext as SelectiveCheckpointContext
from c10.utils.selective import (
    create_selective_checkpoint_contexts as create_selective_checkpoint_contexts,
)

_stops_early: ContextVar[bool | None] = ContextVar("stops_early", default=None)


class CheckpointError(RuntimeError):
    """The second run of a function did not save what the first one did."""


class _Enough(Exception):
    """Ends a second run once it has saved every tensor."""


class _Settings:
    """The state of the thread and of the default generator, which a second run must have too."""

    def __init__(self, with_draws: bool) -> None:
        self.draws = c10.default_generator.__getstate__() if with_draws else None
        self.autocast, self.overrides = autocast_settings(), swap_state()
        self.device = c10.get_default_device()

    def apply(self) -> None:
        if self.draws is not None:
            c10.default_generator.__setstate__(self.draws)
        swap_autocast_settings(self.autocast)
        swap_state(self.overrides)

    @contextmanager
    def again(self) -> Iterator[None]:
        present = _Settings(self.draws is not None)
        self.apply()
        try:
            with c10.enable_grad(), nullcontext() if self.device == present.device else self.device:
                yield
        finally:
            present.apply()


def _of_class(cls: type[Tensor], attributes: dict[str, Any], tensor: Tensor) -> Tensor:
    if cls is not Tensor:
        tensor = Tensor.__new__(cls, tensor)
    if attributes:
        vars(tensor).update(attributes)
    return tensor


class _Call:
    """A call that can be made again. Its tensors are saved by autograd, which notices writes."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: Any, with_draws: bool) -> None:
        self.function, self.kwargs, self.settings = function, kwargs, _Settings(with_draws)
        self.args = [None if isinstance(arg, Tensor) else arg for arg in args]
        self.forms = {
            place: (type(arg), vars(arg))
            for place, arg in enumerate(args)
            if isinstance(arg, Tensor)
        }

    def run(self, tensors: Sequence[Tensor], context: AbstractContextManager[Any]) -> Any:
        args = list(self.args)
        for (place, form), tensor in zip(self.forms.items(), tensors, strict=True):
            args[place] = _of_class(*form, tensor)
        with self.settings.again(), context:
            return self.function(*args, **self.kwargs)


class _Listing(c10.DispatchMode):
    """For `debug=True`: lists the ops of the latest run, inside the caller's own context."""

    def __init__(self, context: Any) -> None:
        self.context, self.names = context, list[str]()

    def dispatch(self, op: Any, args: tuple[Any, ...]) -> Any:
        if op is not c10.detach:  # which saving calls
            self.names.append(op.name)
        return op.apply(args)

    def __enter__(self) -> None:
        self.names.clear()
        self.context.__enter__()
        super().__enter__()

    def __exit__(self, *exception: Any) -> Any:
        super().__exit__(*exception)
        return self.context.__exit__(*exception)


class _Placeholder(dict[int, tuple[Tensor, int]]):
    """Stands for one saved tensor, and holds its new value by the id of the pass that needs it."""

    def take(self, key: int) -> Tensor:
        """The version is checked only here: `topk` saves its values, which nothing may read."""
        tensor, version = self.pop(key)
        if tensor._version != version:
            raise CheckpointError(
                "checkpoint: a tensor that backward needs was modified by an inplace operation"
            )
        return tensor


class _Recomputation:
    """The hooks of one call without reentry. The graph is recorded, but holds only placeholders."""

    def __init__(self, call: _Call, inputs: Any, context: Any, checks: bool, early: bool) -> None:
        self.call, self.inputs, self.context = call, inputs, context
        self.checks, self.stops_early, self.is_complete = checks, early, False
        self.first_ops: list[str] | None = None  # with `debug`
        self.saved: list[tuple[weakref.ref[_Placeholder], Any]] = []

    def form_of(self, tensor: Tensor) -> Any:
        if self.checks:
            return no_handler(lambda: (tuple(tensor.shape), tensor.dtype, tensor.device), ())

    def pack(self, tensor: Tensor) -> _Placeholder:
        self.saved.append((weakref.ref(placeholder := _Placeholder()), self.form_of(tensor)))
        return placeholder

    def unpack(self, placeholder: _Placeholder) -> Tensor:
        run = running_pass()
        key = 0 if run is None else run.id
        if key in placeholder:
            return placeholder.take(key)
        try:
            self.recompute(key)
            return placeholder.take(key)
        except CheckpointError as error:
            if self.first_ops is not None:
                error.add_note(f"Ops of the first run: {', '.join(self.first_ops)}")
                error.add_note(f"Ops of the second run: {', '.join(self.context.names)}")
            raise
        finally:
            if run is None:
                self.discard(key)
            else:
                run.at_end(partial(self.discard, key))

    def discard(self, key: int) -> None:
        for reference, _ in self.saved:
            if placeholder := reference():
                placeholder.pop(key, None)

    def recompute(self, key: int) -> None:
        count, wanted = 0, len(self.saved)

        def refill(tensor: Tensor) -> Tensor:
            nonlocal count
            count, tensor = count + 1, Tensor(tensor).detach()
            if count <= wanted:
                reference, form = self.saved[count - 1]
                if self.form_of(tensor) != form:
                    raise CheckpointError(
                        f"checkpoint: expected the second run to save {form} as the first did, "
                        f"got {self.form_of(tensor)}"
                    )
                if (placeholder := reference()) is not None:
                    placeholder[key] = tensor, tensor._version
            if count == wanted and self.stops_early:
                raise _Enough
            return tensor

        inputs = self.inputs()
        with suppress(_Enough), saved_tensors_hooks(refill, lambda tensor: tensor):
            self.call.run(inputs, self.context)
        if count < wanted or (count > wanted and self.is_complete):
            raise CheckpointError(
                f"checkpoint: expected the second run to save {wanted} tensors as the first did, "
                f"got {count}"
            )


class CheckpointFunction(Function):
    """The reentrant form: one node, whose backward runs the function and a pass through it."""

    @staticmethod
    def forward(ctx: Any, function: Any, preserve_rng_state: bool, *args: Any) -> Any:
        check_backward_validity(args)
        ctx.call = _Call(function, args, {}, preserve_rng_state)
        ctx.save_for_backward(*(arg for arg in args if isinstance(arg, Tensor)))
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if (run := running_pass()) is not None and run.targets is not None:
            raise RuntimeError(
                "checkpoint: with use_reentrant=True, expected backward() without inputs=, "
                "got grad() or inputs=; pass use_reentrant=False"
            )
        leaves = detach_variable(tuple(map(Tensor, ctx.saved_tensors)))
        outputs = ctx.call.run(leaves, nullcontext())
        pairs = zip(outputs if isinstance(outputs, tuple) else (outputs,), grads, strict=True)
        live = [pair for pair in pairs if isinstance(pair[0], Tensor) and pair[0].requires_grad]
        if not live:
            raise RuntimeError("checkpoint: expected an output that requires grad, got none")
        c10.autograd.backward(*zip(*live, strict=True))
        found = dict(zip(ctx.call.forms, leaves, strict=True))
        return (
            None,
            None,
            *(found[at].grad if at in found else None for at in range(len(ctx.call.args))),
        )


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A new leaf for each tensor, which requires grad if that did."""
    return tuple(
        x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


def check_backward_validity(inputs: Sequence[Any]) -> None:
    if not any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
        warnings.warn(
            "checkpoint: None of the inputs have requires_grad=True. Gradients will be None",
            stacklevel=2,
        )


def noop_context_fn() -> tuple[Any, Any]:
    return nullcontext(), nullcontext()


@contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Override `early_stop` for the calls of `checkpoint` inside the block."""
    token = _stops_early.set(enable)
    try:
        yield
    finally:
        _stops_early.reset(token)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments for the backward pass.

    That pass runs the function again, with the same random draws and autocast settings, and by
    default only until it has what it needs. `context_fn()` gives a context manager for each run.
    With `debug`, the error for two runs that disagree lists the ops of both.

    Prefer `use_reentrant=False`. The reentrant form, which is the default as in PyTorch, takes no
    keywords, sees no tensors inside containers, and works with `backward()` alone.
    """
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant; False is recommended", stacklevel=2)
    if use_reentrant is None or use_reentrant:
        if kwargs or debug or context_fn is not noop_context_fn:
            raise ValueError(
                "checkpoint: expected use_reentrant=False with keywords, context_fn or debug"
            )
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"checkpoint: expected determinism_check 'default' or 'none', got {determinism_check!r}"
        )
    if not c10.is_grad_enabled():
        return function(*args, **kwargs)
    first, second = map(_Listing, context_fn()) if debug else context_fn()
    hooks = _Recomputation(
        _Call(function, args, kwargs, preserve_rng_state),
        keep_tensors(tuple(arg for arg in args if isinstance(arg, Tensor))),
        second,
        determinism_check == "default",
        early_stop if (forced := _stops_early.get()) is None else forced,
    )
    hooks.first_ops = first.names if debug else None
    with saved_tensors_hooks(hooks.pack, hooks.unpack), first:
        result = function(*args, **kwargs)
    hooks.is_complete = True
    return result


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """Apply functions in turn, in `segments` stretches. All but the last are checkpoints."""
    if unknown := kwargs.keys() - {"preserve_rng_state"}:
        raise ValueError(f"checkpoint_sequential: expected no keywords such as {sorted(unknown)}")
    functions = list(functions)
    if not 0 < segments <= len(functions):
        raise ValueError(
            f"checkpoint_sequential: expected 1 to {len(functions)} segments, got {segments}"
        )
    size = len(functions) // segments

    def run(stretch: list[Any], value: Any) -> Any:
        return reduce(lambda value, function: function(value), stretch, value)

    for start in range(0, size * (segments - 1), size):
        stretch = partial(run, functions[start : start + size])
        input = checkpoint(stretch, input, use_reentrant=use_reentrant, **kwargs)
    return run(functions[size * (segments - 1) :], input)
