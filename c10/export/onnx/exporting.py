"""From a function and its examples to the bytes of an ONNX model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import onnx

from c10._tensor import Tensor
from c10.autograd import no_grad
from c10.export.capturing import capture, tensors_in
from c10.export.errors import ExportError
from c10.export.gathering import gathering
from c10.export.onnx import layers, layout, matrices, pointwise, reductions  # noqa: F401
from c10.export.onnx.hollow import hollow, outline
from c10.export.onnx.merging import Merged, aligned
from c10.export.onnx.probing import Point, Prober
from c10.export.onnx.program import Program, Unsupported, Wire
from c10.export.onnx.sizes import Uses
from c10.export.onnx.translation import Translator
from c10.export.onnx.watching import watched
from c10.guts.tree import leaves_of, map_tree
from c10.jit.draws import Rehearsal
from c10.jit.wrapping import is_module
from c10.op import ops
from c10.op.random import Generator
from c10.op.state import swap_autocast_settings

CALLER = "onnx.export"
_HOLDERS = (dict, list, OrderedDict)
OPSET = 23  # the first with Attention
OPSET_WITH_DRAWS = 21  # ONNX Runtime has no kernels for later versions of the random ops.


class Export:
    def __init__(
        self, function: Any, args: Any, kwargs: Any, opset: int | None, strict: bool
    ) -> None:
        self.owner, self.call = getattr(function, "__self__", function), (args, kwargs)
        self.opset, self.strict = opset or OPSET, strict
        self.chooses_opset = opset is None
        self.definitions: dict[Any, Any] = {}
        captured = partial(capture, caller=CALLER, watches_python=False, inlines=False)
        # Where a gradient is needed, some whole ops, such as batch_norm, run their definitions.
        try:
            self.function: Any = partial(_without_grad, function)
            self.captured = captured(self.function, args, kwargs)
        except RuntimeError:  # It may compute a gradient itself.
            self.function, self.captured = function, captured(function, args, kwargs)
        self.dynamic: dict[tuple[int, int], str] = {}  # by the input's position, and the axis
        self.axis_names: list[str] = []
        made = [value.numel for node in self.captured.graph.nodes for value in node.outputs]
        self.most_computed = max(1 << 22, 8 * max(made, default=0))  # elements, as of a mask

    def model(self, input_names: Any, output_names: Any, dynamic_axes: Any) -> onnx.ModelProto:
        self.is_static = not dynamic_axes
        try:
            example = self._translated(self.captured)
            if self.chooses_opset and any(s.kind.startswith("Random") for s in example.steps):
                self.opset = OPSET_WITH_DRAWS
                example = self._translated(self.captured)
            inputs = _names(input_names, len(example.inputs), "input")
            outputs = _names(output_names, len(example.outputs), "output")
            if len({*inputs, *outputs}) < len(inputs) + len(outputs):
                raise ValueError(f"{CALLER}: expected distinct names, got {inputs} and {outputs}")
            ranks = [len(wire.shape) for wire in (*example.inputs, *example.outputs)]
            axes = _axes(dynamic_axes or {}, inputs + outputs, ranks)
            self.dynamic = {place: name for place, name in axes.items() if place[0] < len(inputs)}
            if axes and not self.dynamic:
                raise ValueError(
                    f"{CALLER}: expected dynamic_axes to give an axis of one of {inputs}, got only "
                    "axes of outputs, which would stay fixed"
                )
            if not self.dynamic:
                return self._written(Merged([example]), inputs + outputs, axes)
        except Unsupported as reason:
            raise ExportError(
                f"{CALLER}: expected a function that ONNX can express, but {reason}"
            ) from None
        try:
            return self._dynamic_model(example, inputs + outputs, axes)
        except Unsupported as reason:
            raise ExportError(
                f"{CALLER}: expected a function that does the same for all sizes of "
                f"{self.axis_names}, but {reason}"
            ) from reason.__cause__

    def _translated(self, captured: Any) -> Translator:
        outer = swap_autocast_settings(None)  # Its casts are in the graph.
        try:
            return Translator(captured, self.opset, self.definitions, self.is_static)
        finally:
            swap_autocast_settings(outer)

    def _written(self, program: Merged, names: list[str], axes: Any) -> onnx.ModelProto:
        ends = [*program.inputs, *program.outputs]
        known, shapes = dict[Any, Any](), {}
        for at, wire in enumerate(ends):
            shapes[wire] = [
                (axes.get((at, axis)) or known.get(series) or f"{names[at]}_{axis}")
                if len(set(series)) > 1
                else series[0]
                for axis, series in enumerate(program.shapes[wire])
            ]
            known = dict(zip(program.shapes[wire], shapes[wire], strict=True)) | known
        named: dict[Wire, str] = dict(zip(ends, names, strict=True))
        if is_module(self.owner):
            members = [*self.owner.named_parameters(), *self.owner.named_buffers()]
            own = {id(tensor): name for name, tensor in members if name not in names}
            named |= {w: own.pop(id(w.data)) for w in program.constants() if id(w.data) in own}
        return program.model(named, shapes)

    # See Note [Dynamic axes].

    def _dynamic_model(self, example: Program, names: list[str], axes: Any) -> onnx.ModelProto:
        sizes: dict[str, int] = {}
        for (at, axis), name in self.dynamic.items():
            if sizes.setdefault(name, size := example.inputs[at].shape[axis]) != size or not size:
                raise ValueError(
                    f"{CALLER}: expected the axes named {name!r} to have one size above 0 in the "
                    f"examples, got {sizes[name]} and {size}"
                )
        self.axis_names, point = list(sizes), tuple(sizes.values())
        prober = Prober(self.axis_names, point, self._probe, self.strict)
        model = self._written(prober.merged(), names, axes)
        try:
            aligned([prober.probe(point).program or example, example])
        except Unsupported:  # It tells hollow tensors from real ones, as by `is_allocated`.
            prober.special[point] = None
        for special in prober.special:
            if not self._gives_same_results(model, special):
                raise Unsupported(f"at {prober.text(special)} it gives other results")
        return model

    def _call_at(self, point: Point, make: Callable[[Tensor, list[int]], Tensor]) -> Any:
        sizes, examples = (
            dict(zip(self.axis_names, point, strict=True)),
            enumerate(self.captured.arguments),
        )

        def resized(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            at, example = next(examples)
            names = [self.dynamic.get((at, axis), "") for axis in range(example.ndim)]
            shape = [sizes.get(name, size) for name, size in zip(names, example.shape, strict=True)]
            return make(example.detach(), shape).requires_grad_(example.requires_grad)

        return map_tree(resized, self.call)

    def _probe(self, point: Point, uses: Uses | None) -> Program:
        function = self.function if uses is None else partial(watched, self.function, uses)
        args, kwargs = self._call_at(
            point, lambda like, shape: hollow(shape, like.dtype, like.device)
        )
        with _attributes_restored(self.owner), gathering(self.captured.gathers):
            captured = outline(function, args, kwargs, self.most_computed)
        try:
            return self._translated(captured)
        except (IndexError, RuntimeError, TypeError, ValueError) as error:  # not the function's
            raise Unsupported(f"it can't be translated ({error})") from error

    def _gives_same_results(self, model: onnx.ModelProto, point: Point) -> bool:
        """On the examples' own values, and with random numbers in place of their floats."""
        from onnx.reference import ReferenceEvaluator

        evaluator, generator = ReferenceEvaluator(model), Generator().manual_seed(0)

        def repeated(example: Tensor, shape: list[int]) -> Tensor:
            for axis, size in enumerate(shape):
                places = ops.arange(size, device=example.device) % max(example.shape[axis], 1)
                example = example.index_select(axis, places)
            return example.clone()

        def drawn(example: Tensor, shape: list[int]) -> Tensor:
            if not example.is_floating_point():
                return repeated(example, shape)
            return ops.randn(shape, generator=generator).to(example.device, example.dtype)

        for make in (repeated, drawn):
            args, kwargs = self._call_at(point, make)
            arrays = map(_array, tensors_in((args, kwargs)))
            feeds = {
                given.name: array for given, array in zip(model.graph.input, arrays, strict=True)
            }
            try:
                with _attributes_restored(self.owner), Rehearsal():
                    result = self.function(*args, **kwargs)
            except Exception:  # It does not take this size, or these values.
                continue
            wanted = [_array(ops.as_tensor(leaf)) for leaf in leaves_of(result) if leaf is not None]
            try:
                with np.errstate(all="ignore"):
                    found: Any = evaluator.run(None, feeds)
            except Exception:
                return False
            if len(found) != len(wanted) or not all(map(_are_close, found, wanted)):
                return False
        return True


def _without_grad(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with no_grad():
        return function(*args, **kwargs)


def _array(tensor: Tensor) -> Any:
    tensor = tensor.detach().to("cpu", copy=True)
    if tensor.dtype.name != "bfloat16":
        return tensor.numpy()
    return (
        tensor.float()
        .numpy()
        .astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    )


def _are_close(found: Any, wanted: Any) -> bool:
    tolerance = 0 if wanted.dtype.kind in "biu" else 1e-4 if wanted.itemsize > 2 else 3e-2
    found, wanted = np.asarray(found, np.float64), wanted.astype(np.float64)
    scale = abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return found.shape == wanted.shape and np.allclose(found, wanted, 0, tolerance * scale, True)


@contextmanager
def _attributes_restored(owner: Any) -> Iterator[None]:
    """So that a model keeps no hollow tensor, and no table that it made for a huge size."""
    holders: list[Any] = [vars(module) for module in owner.modules()] if is_module(owner) else []
    holders += [item for names in holders for item in names.values() if type(item) in _HOLDERS]
    copies = list(map(copy, holders))
    try:
        yield
    finally:
        for holder, before in zip(holders, copies, strict=True):
            if _identities(holder) != _identities(before):
                holder.clear()
                (holder.extend if type(holder) is list else holder.update)(before)


def _identities(holder: Any) -> list[int]:
    return list(map(id, holder if type(holder) is list else [*holder, *holder.values()]))


def _names(given: Sequence[str] | None, count: int, kind: str) -> list[str]:
    names = list(given or ())
    if isinstance(given, str) or not all(name and isinstance(name, str) for name in names):
        raise TypeError(f"{CALLER}: expected a list of names for {kind}_names, got {given!r}")
    if len(names) > count:
        raise ValueError(f"{CALLER}: expected at most {count} {kind} names, got {names}")
    return names + [f"{kind}_{at}" for at in range(len(names), count)]


def _axes(dynamic_axes: Mapping[str, Any], names: list[str], ranks: list[int]) -> dict[Any, str]:
    if not isinstance(dynamic_axes, Mapping) or not all(
        isinstance(axes, Iterable) for axes in dynamic_axes.values()
    ):
        raise TypeError(
            f"{CALLER}: expected dynamic_axes like {{'x': {{0: 'batch'}}}}, got {dynamic_axes!r}"
        )
    found = {}
    for name, axes in dynamic_axes.items():
        if name not in names:
            raise ValueError(
                f"{CALLER}: expected dynamic_axes to name some of {names}, got {name!r}"
            )
        rank = ranks[at := names.index(name)]
        for axis in axes:
            if type(axis) is not int or not -rank <= axis < rank:
                raise ValueError(
                    f"{CALLER}: expected one of the {rank} axes of {name!r}, got {axis!r}"
                )
            label = axes[axis] if isinstance(axes, Mapping) else None
            found[at, axis % rank] = str(label or f"{name}_{axis % rank}")
    return found
