"""Export to ONNX. See docs/deploy.md."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from threading import RLock, get_ident
from typing import Any

_lock = RLock()  # An export replaces `len` and a few other built-ins for a while.
_exporting: list[int] = []  # the thread that does so


class TrainingMode(Enum):
    EVAL, PRESERVE, TRAINING = range(3)


def is_in_onnx_export() -> bool:
    """Whether this thread is inside `export`."""
    if not _exporting:  # A trace can replay a function that gets no further than this.
        return False
    return get_ident() in _exporting


def export(
    model: Any,
    args: Any = (),
    path: Any = None,
    *,
    f: Any = None,
    kwargs: dict[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    opset_version: int | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    strict: bool = True,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = None,
    do_constant_folding: bool = True,
    dynamo: bool | None = None,
    external_data: bool = False,
    verbose: bool | None = None,
) -> None:
    """Write what a Module or function does with `args` to a path or a binary file, as ONNX.

    The tensors in `args` and `kwargs` are the inputs, and all else is fixed. `dynamic_axes` gives,
    by an input's name, the axes that may have any size. Unless `strict` is False, the function
    may use those sizes only in ways that hide no branch. A path is replaced atomically.
    `f` is PyTorch's name for `path`. The last four keywords change nothing in the results.
    """
    from c10.export.onnx.exporting import Export
    from c10.interop.serialization import path_of, replacing

    if not callable(model):
        raise TypeError(f"onnx.export: expected a function or a Module, got {type(model).__name__}")
    if (path is None) == (f is None):
        raise TypeError("onnx.export: expected one path or file to write to")
    target = f if path is None else path
    name = path_of(target, "write", "onnx.export")
    if opset_version not in (None, *range(13, 24)):
        raise ValueError(f"onnx.export: expected an opset from 13 to 23, got {opset_version}")
    if not export_params or keep_initializers_as_inputs:
        given = "keep_initializers_as_inputs=True" if export_params else "export_params=False"
        raise NotImplementedError(f"onnx.export: expected weights as constants, got {given}")
    args = args if type(args) is tuple else (args,)
    if kwargs is None and args and _are_keywords(args[-1], model):
        args, kwargs = args[:-1], dict(args[-1])
    with _export_mode(model, TrainingMode(training)):
        found = Export(model, args, kwargs or {}, opset_version, strict)
        data = found.model(input_names, output_names, dynamic_axes).SerializeToString()
    if name is None:
        target.write(data)
        return
    with replacing(name) as draft, open(draft, "wb") as file:
        file.write(data)


def _are_keywords(last: Any, model: Any) -> bool:
    """As in PyTorch, a dict that ends `args` may hold the keyword arguments."""
    from inspect import signature

    if not isinstance(last, Mapping):
        return False
    try:
        signature(getattr(model, "forward", model)).bind_partial(**last)
    except (TypeError, ValueError):
        return False
    return True


@contextmanager
def _export_mode(model: Any, training: TrainingMode) -> Iterator[None]:
    from c10.distributions import Distribution
    from c10.jit.wrapping import is_module

    modes = [(module, module.training) for module in model.modules()] if is_module(model) else []
    with _lock:
        validates = Distribution._validate_args  # which reads values, as an ONNX model can't
        _exporting.append(get_ident())
        try:
            Distribution.set_default_validate_args(False)
            if modes and training is not TrainingMode.PRESERVE:
                model.train(training is TrainingMode.TRAINING)
            yield
        finally:
            _exporting.pop()
            Distribution.set_default_validate_args(validates)
            for module, was_training in modes:
                module.training = was_training
