"""Old and private names of PyTorch's that programs and popular packages still use."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.devices import Stream
from c10.as_torch.internals import get_device_module
from c10.op.table import ops


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """Once a wrapper for tensors with gradients. Now every tensor counts as one."""

    _execution_engine = SimpleNamespace(
        queue_callback=lambda callback: c10.autograd.graph.queue_callback(callback)
    )

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


def set_default_tensor_type(tensor_type: Any) -> None:
    if isinstance(tensor_type, str):
        tensor_type = getattr(c10, tensor_type.removeprefix("torch."))
    c10.set_default_dtype(tensor_type().dtype)


def _for_each(method: str) -> Callable[..., Any]:
    """`_foreach_<method>`. An argument that is a list has an item for each tensor."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        count = len(next(arg for arg in args if isinstance(arg, (list, tuple))))
        scaled = method.startswith("addc") and len(args) == 4
        if scaled and isinstance(args[3], Tensor):
            args = (*args[:3], args[3].tolist())
        columns = [arg if isinstance(arg, (list, tuple)) else [arg] * count for arg in args]
        function: Any = _FOREACH_FUNCTIONS.get(method) or getattr(Tensor, method)
        return tuple(
            function(*row[:3], value=row[3]) if scaled else function(*row, **kwargs)
            for row in zip(*columns, strict=True)
        )

    return apply


_FOREACH_FUNCTIONS = {
    "pow": c10.pow,
    "norm": lambda *args, **kwargs: c10.linalg.vector_norm(*args, **kwargs),
}
# Unlike Tensor.maximum and minimum, the clamps accept numbers and have in-place forms.
_FOREACH_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}


class _TopLevel:
    set_default_tensor_type = staticmethod(set_default_tensor_type)
    set_anomaly_enabled = c10.autograd.set_detect_anomaly
    detach_, is_inference = staticmethod(Tensor.detach_), staticmethod(Tensor.is_inference)
    OutOfMemoryError = MemoryError
    legacy_contiguous_format = c10.contiguous_format
    has_cuda = has_mkl = has_openmp = False
    has_lapack = True
    get_device_module = staticmethod(get_device_module)
    get_device = staticmethod(vars(Tensor)["get_device"])
    Stream = Stream
    unsafe_split, unsafe_chunk = staticmethod(c10.split), staticmethod(c10.chunk)
    unsafe_split_with_sizes = staticmethod(c10.split_with_sizes)

    def __getattr__(self, name: str) -> Any:
        if name in ("sparse_coo_tensor", "sparse_csr_tensor", "sparse_csc_tensor", "dsmm", "spmm"):
            from c10.as_torch import sparse

            return getattr(sparse, name, sparse.mm)
        # `_foreach_add_(tensors, ...)` and the like, which others' optimisers call.
        method = name.removeprefix("_foreach_")
        for theirs, ours in _FOREACH_METHODS.items():
            method = method.replace(theirs, ours)
        if not name.startswith("_foreach_") or not hasattr(Tensor, method):
            raise AttributeError(name)
        return _for_each(method)

    @property
    def torch(self) -> Any:
        return sys.modules["torch"]

    @property
    def meshgrid(self) -> Any:
        """Packages look here for whether it takes `indexing`."""
        c10.meshgrid.__kwdefaults__ = {"indexing": None}  # type: ignore[attr-defined]
        return c10.meshgrid

    def typename(self, value: Any) -> str:
        return value.type() if isinstance(value, Tensor) else type(value).__qualname__

    def range(self, start: float, end: float, step: float = 1, **options: Any) -> Tensor:
        """`arange` with the end included."""
        count = math.floor((end - start) / step) + 1
        return c10.linspace(start, start + step * (count - 1), count, **options)

    def chain_matmul(self, *matrices: Tensor, out: Tensor | None = None) -> Tensor:
        if not matrices or any(matrix.dim() != 2 for matrix in matrices):
            raise RuntimeError(
                f"chain_matmul: expected matrices, got {[m.shape for m in matrices]}"
            )
        product = c10.linalg.multi_dot(matrices) if matrices[1:] else matrices[0].clone()
        return product if out is None else out.resize_(product.shape).copy_(product)

    def empty_permuted(self, size: Any, physical_layout: Any, **options: Any) -> Tensor:
        """`empty`, with the dimensions in memory in that order, from the outermost."""
        if sorted(physical_layout) != list(range(len(size))):
            raise RuntimeError(
                f"empty_permuted: expected an order of {len(size)} dims, got {physical_layout}"
            )
        strides, step = [0] * len(size), 1
        for dim in reversed(physical_layout):
            strides[dim], step = step, step * max(size[dim], 1)
        return c10.empty_strided(size, strides, **options)

    def embedding_bag(
        self,
        weight: Tensor,
        indices: Tensor,
        offsets: Tensor,
        scale_grad_by_freq: bool = False,
        mode: int = 0,
        sparse: bool = False,
        per_sample_weights: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> tuple[Tensor, ...]:
        """The bags, each index's bag, their sizes, and the maxima's rows or the sizes again."""
        kind = {0: "sum", 1: "mean", 2: "max"}.get(mode, str(mode))
        settings: Any = offsets, None, 2, scale_grad_by_freq, kind, sparse, per_sample_weights
        settings += include_last_offset, padding_idx
        bags = c10.nn.functional.embedding_bag(indices, weight, *settings)
        count, places = len(bags), c10.arange(len(indices), device=indices.device)
        owners = c10.searchsorted(offsets.long(), places, right=True) - 1
        # Padding, and what follows the last offset, go to one more bag, which is dropped.
        kept = owners
        if padding_idx is not None:
            kept = owners.masked_fill(indices == padding_idx % len(weight), count)
        sizes = rows = kept.bincount(minlength=count + 1)[:count]
        if kind == "max":
            maxima = c10.constant_pad_nd(bags.detach(), (0, 0, 0, 1))
            hits = c10.where(weight.detach()[indices] == maxima[kept], places[:, None], len(places))
            first = hits.new_full(maxima.shape, len(places))
            first = first.scatter_reduce(0, kept[:, None].expand_as(hits), hits, "amin")
            rows = c10.constant_pad_nd(indices, (0, 1))[first[:count]]
        return bags, *(each.to(indices.dtype) for each in (owners, sizes, rows))

    def _add_relu(self, input: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
        return input.add(other, alpha=alpha).relu()

    def _softmax(self, input: Tensor, dim: int, half_to_float: bool) -> Tensor:
        return input.softmax(dim, dtype=c10.float32 if half_to_float else None)

    def _log_softmax(self, input: Tensor, dim: int, half_to_float: bool) -> Tensor:
        return input.log_softmax(dim, dtype=c10.float32 if half_to_float else None)

    def _masked_softmax(
        self, input: Tensor, mask: Tensor, dim: int | None = None, mask_type: int | None = None
    ) -> Tensor:
        """True hides an element. A 2-d mask of type 1 is (batch, keys); others broadcast."""
        if mask_type == 1 and (mask.dim(), input.dim()) == (2, 4):
            mask = mask[:, None, None]
        return input.masked_fill(mask, -math.inf).softmax(-1 if dim is None else dim)

    def unique_dim(
        self, input: Tensor, dim: int | None, sorted: bool = True, return_inverse: bool = False,
        return_counts: bool = False,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        """Always all three results."""
        return tuple(c10.unique(input, sorted, True, True, dim))

    def _unique2(self, input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        return self.unique_dim(input, None, *args, **kwargs)

    def _unique(self, input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        return self._unique2(input, *args, **kwargs)[:2]

    def _has_compatible_shallow_copy_type(self, input: Tensor, other: Tensor) -> bool:
        return input.layout == other.layout

    def _convert_indices_from_coo_to_csr(
        self, input: Tensor, size: int, *, out_int32: bool = False
    ) -> Tensor:
        """Where each row starts, given each element's row in order."""
        rows = c10.arange(size + 1, dtype=input.dtype, device=input.device)
        return c10.searchsorted(input.contiguous(), rows, out_int32=out_int32)

    def _convert_indices_from_csr_to_coo(
        self, crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False,
        transpose: bool = False,
    ) -> Tensor:  # fmt: skip
        pair = [c10.repeat_interleave(crow_indices.diff().long()), col_indices.long()]
        return c10.stack(pair[:: -1 if transpose else 1]).to(c10.int32 if out_int32 else c10.int64)

    def _segment_reduce(self, *args: Any, **kwargs: Any) -> Tensor:
        return c10.segment_reduce(*args, **kwargs)

    def from_file(
        self, filename: Any, shared: bool | None = None, size: int = 0, *, dtype: Any = None
    ) -> Tensor:
        flat = c10.empty(0, dtype=dtype, device="cpu")
        storage = c10.UntypedStorage.from_file(filename, bool(shared), size * flat.itemsize)
        return flat.set_(storage)

    def _shape_as_tensor(self, input: Tensor) -> Tensor:
        return c10.tensor(input.shape, dtype=c10.int64)

    def _standard_gamma(self, input: Tensor, generator: Any = None) -> Tensor:
        return ops.standard_gamma(input, generator=generator)

    def _sample_dirichlet(self, input: Tensor) -> Tensor:
        return c10.distributions.Dirichlet(input, validate_args=False).sample()

    def _softmax_backward_data(self, grad: Tensor, output: Tensor, dim: int, dtype: Any) -> Tensor:
        return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(dtype)

    def is_storage(self, obj: Any) -> bool:
        return isinstance(obj, c10.UntypedStorage) or hasattr(obj, "_untyped_storage")


class _TensorStr:
    """`torch._tensor_str`."""

    @property
    def PRINT_OPTS(self) -> SimpleNamespace:
        return SimpleNamespace(**c10.get_printoptions())

    def _tensor_str(self, tensor: Tensor, indent: int) -> str:
        """The elements in their brackets, for a repr that has `indent` characters before them."""
        text = repr(Tensor(tensor.detach())).removeprefix("tensor(")[:-1]
        elements = re.split(r",\s+(?:dtype|device|size)=", text)[0]
        return elements.replace("\n" + " " * len("tensor("), "\n" + " " * indent)

    def _add_suffixes(self, text: str, suffixes: Any, indent: int, force_newline: bool) -> str:
        return ", ".join([text, *suffixes]) + ")"


top_level, tensor_str = _TopLevel(), _TensorStr()


class _FunctionNames:
    """Older names for a Function, whose module loads late."""

    InplaceFunction = property(lambda _: c10.autograd.Function)


autograd, function = SimpleNamespace(Variable=Variable), _FunctionNames()
types = SimpleNamespace(
    Number=int | float | bool,
    Device=c10.device | str | int | None,
    FileLike=str | os.PathLike,
    Tensor=Tensor,
    Size=c10.Size,
    _int=int,
    _float=float,
    _bool=bool,
    _layout=c10.layout,
    _size=Sequence[int],
    _dtype=c10.dtype,
    _device=c10.device,
)
serialization = SimpleNamespace(DEFAULT_PROTOCOL=2, MAP_LOCATION=Any, FILE_LIKE=types.FileLike)
