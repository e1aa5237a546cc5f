"""The private modules of PyTorch's that packages call: `_C`, `_utils` and their like."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.devices import answering


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """The device, dtype, non_blocking and memory format in the arguments of `Tensor.to`."""
    if args and isinstance(args[0], Tensor):
        args = args[0].device, args[0].dtype, *args[1:]
    elif args and isinstance(args[0], c10.dtype | type):
        args = None, *args
    given = dict(zip(["device", "dtype", "non_blocking"], args, strict=False)) | kwargs
    if (like := given.pop("tensor", None)) is not None:
        given |= {"device": like.device, "dtype": like.dtype}
    device, dtype = given.pop("device", None), given.pop("dtype", None)
    rest = given.pop("non_blocking", False), given.pop("memory_format", None)
    if given or len(args) > 3:
        raise TypeError(f"to: expected a device, dtype or tensor, got {args} and {[*given]}")
    if isinstance(device, int):
        device = f"cuda:{device}"
    if isinstance(dtype, type):
        dtype = c10.empty(0).to(dtype).dtype
    return None if device is None else c10.device(device), dtype, *rest


def _accelerator() -> c10.device:
    return c10.accelerator.current_accelerator() or c10.device("cpu")


def get_device_module(device: Any = None) -> Any:
    return import_module(f"torch.{(_accelerator() if device is None else c10.device(device)).type}")


class _Extension(SimpleNamespace):
    """`torch._C`."""

    def __getattr__(self, name: str) -> Any:
        if name == "_LinAlgError":
            return c10.linalg.LinAlgError
        if name in ("Generator", "Size", "default_generator", "device", "dtype", "layout"):
            return getattr(c10, name)
        if name.startswith(("_jit_set_", "_jit_override_", "_jit_can_", "_set_graph_executor")):
            return answering(False)  # These choose among TorchScript's optimisers.
        raise AttributeError(name)


extension = _Extension(
    TensorBase=Tensor,
    _TensorBase=Tensor,
    _TensorMeta=type(Tensor),
    _VariableFunctions=c10,
    _VariableFunctionsClass=c10,
    Generator=c10.Generator,
    # c10's tracer guards branches and sizes, so a program has nothing to avoid while it runs.
    _get_tracing_state=answering(None),
    _log_api_usage_once=answering(None),
    _get_accelerator=_accelerator,
    _get_default_device=lambda: c10.get_default_device().type,
    _get_privateuse1_backend_name=answering("privateuseone"),
    _get_cudnn_enabled=answering(False),
    _get_mkldnn_enabled=answering(False),
    _set_cudnn_enabled=answering(None),
    _set_mkldnn_enabled=answering(None),
    _cuda_isInBadFork=answering(False),
    _len_torch_dispatch_stack=answering(0),
)
extension_nn = SimpleNamespace(_parse_to=_parse_to)


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return tuple(piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True))


private_tools = SimpleNamespace(
    _element_size=lambda dtype: dtype.itemsize,
    _flatten_dense_tensors=lambda tensors: c10.cat([tensor.reshape(-1) for tensor in tensors]),
    _unflatten_dense_tensors=_unflatten_dense_tensors,
    _get_available_device_type=lambda: "cuda" if c10.cuda.is_available() else None,
    _get_device_module=get_device_module,
    is_compiling=answering(False),
)
configuration = SimpleNamespace(
    show=answering(f"c10 {c10.__version__}, standing in for PyTorch\n"),
    parallel_info=lambda: f"threads: {c10.get_num_threads()}\n",
)
future_flags = SimpleNamespace(
    get_swap_module_params_on_conversion=answering(False),
    get_overwrite_module_params_on_conversion=answering(False),
)


def _group_tensors_by_device_and_dtype(lists: Any, with_indices: bool = False) -> dict[Any, Any]:
    """For each device and dtype in the first list, every list's items there, and their places."""
    groups: dict[Any, list[int]] = {}
    for place, tensor in enumerate(lists[0]):
        groups.setdefault((tensor.device, tensor.dtype), []).append(place)
    return {
        key: ([[row[at] for at in places if row] for row in lists], places * with_indices)
        for key, places in groups.items()
    }


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange all that two tensors hold: data, history, class and attributes."""
    t1.__class__, t2.__class__ = type(t2), type(t1)
    Tensor.swap(t1, t2)
    first, second = dict(vars(t1)), dict(vars(t2))
    for tensor, attributes in (t1, second), (t2, first):
        vars(tensor).clear()
        vars(tensor).update(attributes)


class _DecoratorContextManager(contextlib.ContextDecorator):
    """A context manager that also decorates, with a fresh copy of itself for each call."""

    def clone(self) -> Any:
        return type(self)()

    def _recreate_cm(self) -> Any:
        return self.clone()


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    """Holds its keys weakly and compares them by identity, as tensors need."""

    def __init__(self, dict: Any = ()) -> None:
        self._entries: Any = {}
        self.update(dict)

    def __setitem__(self, key: Any, value: Any) -> None:
        entries, number = self._entries, id(key)
        entries[number] = weakref.ref(key, lambda _: entries.pop(number, None)), value

    def __getitem__(self, key: Any) -> Any:
        return self._entries[id(key)][1]

    def __delitem__(self, key: Any) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter([reference() for reference, _ in list(self._entries.values())])

    def __len__(self) -> int:
        return len(self._entries)


WeakTensorKeyDictionary = WeakIdKeyDictionary
tools = SimpleNamespace(swap_tensors=swap_tensors)
