"""Functions with hand-written derivatives."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

from c10._tensor import Tensor
from c10.autograd.batching.calls import forward_by_vmap_rule, recorder_for
from c10.autograd.batching.level import requires_grad_anywhere
from c10.autograd.calls import RoundTrips, has_attributes, pass_attributes, set_apart
from c10.autograd.engine import unexpanded
from c10.autograd.grad_mode import is_grad_enabled, no_grad
from c10.autograd.recording import forward_mode_is_on
from c10.op.state import announce
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Values = tuple[Any, ...]


def _checked(tensors: tuple[Any, ...], op: str) -> tuple[Any, ...]:
    for tensor in tensors:
        if not (tensor is None or isinstance(tensor, Tensor)):
            raise TypeError(f"{op}: expected Tensors or None, got {type(tensor).__name__}")
    return tensors


class FunctionCtx:
    """Carries what a Function's forward has to tell its backward. It takes any attribute."""

    needs_input_grad: tuple[bool, ...] = ()
    _to_save: tuple[Tensor | None, ...] = ()
    _for_forward: tuple[Tensor | None, ...] | None = None
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _classes: tuple[tuple[int, type[Tensor], Any], ...] = ()  # of saved tensors, with attributes
    _materialize = _materialize_non_diff_grads = True
    _restore: Callable[[], tuple[Tensor | None, ...]] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, where a later write to one is noticed."""
        self._to_save = _checked(tensors, "save_for_backward")

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors` in `jvp`, in place of those saved for backward."""
        self._for_forward = _checked(tensors, "save_for_forward")

    @property
    def saved_for_forward(self) -> Values:
        """In `jvp`, another name for `saved_tensors`."""
        return self.saved_tensors

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        """What `save_for_backward` was given."""
        return self._to_save if self._restore is None else self._with_classes(self._restore())

    @property
    def saved_variables(self) -> tuple[Tensor | None, ...]:
        """An older name for `saved_tensors`."""
        import warnings

        warnings.warn("saved_variables is deprecated; use saved_tensors", FutureWarning, 2)
        return self.saved_tensors

    def _with_classes(self, tensors: Values) -> Values:
        """A node gives back plain tensors."""
        if not self._classes:
            return tensors
        restored = list(tensors)
        for index, cls, attributes in self._classes:
            restored[index] = Tensor.__new__(cls, tensors[index])
            vars(restored[index]).update(attributes)
        return tuple(restored)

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

    For forward mode, `jvp(ctx, *tangents)` gets a tangent for each argument, and returns one for
    each output. Without it, the tangents come from differentiating `backward`.
    """

    generate_vmap_rule = False
    setup_context: Any = None
    vmap: Any = None
    jvp: Any = None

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
        elif "vjp" in vars(cls) and vars(cls)["vjp"] is not vars(cls)["backward"]:
            cls.backward = _refuse_two_rules  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"{type(self).__name__}: expected a call of the class's apply method")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run forward, and record backward as its derivative."""
        ctx = FunctionCtx()
        if cls.setup_context is not None:
            args, kwargs = _by_position(cls.forward, args, kwargs), {}
        inputs = (*args, *kwargs.values())
        ctx.needs_input_grad = tuple(map(requires_grad_anywhere, inputs))
        records = is_grad_enabled() and any(ctx.needs_input_grad)
        announce("enter_function", ctx)
        if forward_mode_is_on():
            output, outputs = _apply_with_tangents(cls, ctx, args, kwargs, records)
        else:
            output, outputs = _forward(cls, ctx, args, kwargs, records)
            outputs = _record(cls, ctx, inputs, outputs) if records else outputs
        ctx._for_forward = None
        pass_attributes(output, outputs, inputs)
        announce("exit_function", ctx, cls, args, kwargs, outputs)
        return outputs if isinstance(output, tuple) else outputs[0]


def _forward(
    function: type[Function], ctx: FunctionCtx, args: Values, kwargs: Any, differentiates: bool
) -> tuple[Any, Values]:
    """What forward returns, and its outputs as a tuple, none of which requires grad yet."""
    inputs = (*args, *kwargs.values())
    with no_grad():
        if function.setup_context is None:
            output = function.forward(ctx, *args, **kwargs)
        else:
            output = forward_by_vmap_rule(function, args)
            function.setup_context(ctx, args, output)
        outputs = tuple(output) if isinstance(output, tuple) else (output,)
        if not differentiates:
            return output, tuple(_without_history(item, ctx._dirty) for item in outputs)
        apart = set_apart(outputs, inputs, ctx._dirty + ctx._constant)
    ctx._to_save = _renewed(ctx._to_save, inputs, outputs, apart)
    if ctx._for_forward is not None:
        ctx._for_forward = _renewed(ctx._for_forward, inputs, outputs, apart)
    return output, apart


def _renewed(saved: Values, inputs: Values, old: Values, new: Values) -> Values:
    """Saved tensors, with each old output that is no input replaced by its new one."""
    replacements = {id(a): b for a, b in zip(old, new, strict=True) if a is not b}
    if not replacements:
        return saved
    replacements |= {id(input): input for input in inputs}
    return tuple(replacements.get(id(tensor), tensor) for tensor in saved)


def _apply_with_tangents(
    function: type[Function], ctx: FunctionCtx, args: Values, kwargs: Any, records: bool
) -> tuple[Any, Values]:
    from c10.autograd.function_tangents import push_through_function
    from c10.autograd.tangents import levels_among, without_tangents

    inputs = (*args, *kwargs.values())
    levels, needs = levels_among(inputs), ctx.needs_input_grad
    if levels and function.jvp is None:  # backward will serve, so forward must prepare for it
        ctx.needs_input_grad = tuple(
            need or bool(levels_among((input,))) for need, input in zip(needs, inputs, strict=True)
        )
    with without_tangents():
        output, plain = _forward(function, ctx, args, kwargs, records or bool(levels))
    dirty, constant = ctx._dirty, ctx._constant
    saved = ctx._to_save if function.jvp is None or ctx._for_forward is None else ctx._for_forward
    if records:
        outputs = _record(function, ctx, inputs, plain)
    else:  # An output may outlive the call, so the tangent goes on an alias.
        outputs = tuple(
            item.detach() if levels and _is_tensor_outside(item, dirty) else item for item in plain
        )
    varying = tuple(
        new if _is_tensor_outside(old, constant) else None
        for old, new in zip(plain, outputs, strict=True)
    )
    saved = _renewed(saved, inputs, plain, outputs)
    push_through_function(levels, function, ctx, inputs, outputs, varying, saved, dirty)
    ctx.needs_input_grad = needs
    return output, outputs


def _is_tensor_outside(value: Any, tensors: Values) -> bool:
    return isinstance(value, Tensor) and not (tensors and id(value) in map(id, tensors))


def _by_position(forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if not kwargs and not getattr(forward, "__defaults__", None):
        return args
    from inspect import signature

    bound = signature(forward).bind(*args, **kwargs)
    bound.apply_defaults()
    if dropped := kwargs.keys() & bound.kwargs.keys():
        raise NotImplementedError(
            f"Function: expected no keyword-only arguments with setup_context, got {dropped}"
        )
    return bound.args


def _without_history(output: Any, dirty: tuple[Tensor, ...]) -> Any:
    if _is_tensor_outside(output, dirty) and output.requires_grad:
        return output.view_as(output)  # unlike `detach`, a view lets autograd see later writes
    return output


class _Backward:
    """The rule of one recorded call. A long graph has many, so each is one small object."""

    __slots__ = ("constants", "ctx", "function", "others")

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, inputs: Values, outputs: Values
    ) -> None:
        self.function, self.ctx = function, ctx
        self.others: tuple[int, ...] = ()  # the places of inputs that are no tensors
        for index, item in enumerate(inputs):
            if not isinstance(item, Tensor):
                self.others += (index,)
        # The graph has no gradients for these, but backward gets zeros for every tensor.
        self.constants: Values = ()
        gives_zeros = ctx._materialize and ctx._materialize_non_diff_grads
        for index, item in enumerate(outputs) if gives_zeros else ():
            if isinstance(item, Tensor) and not (
                item.dtype.is_differentiable and _is_tensor_outside(item, ctx._constant)
            ):
                self.constants += ((index, item.shape, item.dtype, item.device),)

    def __call__(self, grads: Values, needs: tuple[bool, ...], restore: Any) -> Values:
        ctx = self.ctx
        for index, shape, dtype, device in self.constants:
            zeros = ops.zeros(shape, dtype=dtype, device=device)
            grads = (*grads[:index], zeros, *grads[index + 1 :])
        outer, ctx._restore = ctx._restore, restore
        try:
            found = _backward(self.function, ctx, tuple(map(unexpanded, grads)))
        finally:
            ctx._restore = outer  # avoids a cycle from the context to its node and back
        if len(found) < len(needs) or any(grad is not None for grad in found[len(needs) :]):
            self.refuse(f"{len(needs)} gradients, got {len(found)}")
        for index in self.others:
            if found[index] is not None:
                self.refuse(f"None for input {index}, which is no Tensor")
        return found

    def refuse(self, wanted: str) -> None:
        raise RuntimeError(f"{self.function.__name__}Backward: expected {wanted}")


def _record(function: type[Function], ctx: FunctionCtx, inputs: Values, outputs: Values) -> Values:
    backward = _Backward(function, ctx, inputs, outputs)
    saved, dirty, constant = ctx._to_save, ctx._dirty, ctx._constant
    ctx._to_save = ctx._dirty = ctx._constant = ()
    ctx._restore = _refuse_outside_backward
    for index, tensor in enumerate(saved):
        if tensor is not None and (type(tensor) is not Tensor or has_attributes(tensor)):
            ctx._classes += ((index, type(tensor), vars(tensor)),)
    return recorder_for(inputs)(
        f"{function.__name__}Backward",
        backward,
        inputs,
        outputs,
        saved=saved,
        dirty=dirty,
        constant=constant,
        materialize=ctx._materialize,
    )


def _refuse_two_rules(ctx: Any, *grad_outputs: Any) -> Any:
    raise RuntimeError("Function: expected the subclass to define backward or vjp, got both")


def _refuse_outside_backward() -> Values:
    raise RuntimeError(
        "saved_tensors: expected to be read in backward, or from the output's grad_fn"
    )


def _as_tuple(found: Any) -> Values:
    return tuple(found) if isinstance(found, tuple | list) else (found,)


def _backward(function: type[Function], ctx: FunctionCtx, grads: Values) -> Values:
    if not (is_grad_enabled() or forward_mode_is_on()):
        return _as_tuple(function.backward(ctx, *grads))
    with RoundTrips() as trips:
        found = _as_tuple(function.backward(ctx, *grads))
    message = f"{function.__name__}.backward: it computes outside ops, so it has no derivative"
    return _without_derivative(found, trips.lost_sources(found), message)


def _without_derivative(found: Values, sources: Values, message: str) -> Values:
    """Gradients for which any derivative in the sources is an error, and not a silent zero."""

    def refuse(*args: Any) -> Any:
        raise RuntimeError(message)

    if sources and forward_mode_is_on():
        from c10.autograd.tangents import levels_among

        if levels_among(sources):
            refuse()
    if not (is_grad_enabled() and any(map(requires_grad_anywhere, sources))):
        return found
    options = {"saved": (), "dirty": (), "constant": (), "materialize": False}
    return recorder_for(sources)("Error", refuse, sources, found, **options)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a backward that is not itself differentiable, so that trying is an error."""

    @wraps(backward)
    def call(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            found = backward(ctx, *grads)
        if not (is_grad_enabled() or forward_mode_is_on()):
            return found
        message = f"{backward.__qualname__}: it is marked as differentiable only once"
        guarded = _without_derivative(_as_tuple(found), (*grads, *ctx.saved_tensors), message)
        return guarded if isinstance(found, tuple | list) else guarded[0]

    return call
