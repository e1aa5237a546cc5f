"""The names that packages read at import, and that c10 can't do.

Such a name can be imported, compared, annotated with and subclassed. Using it raises.
"""

from __future__ import annotations

import sys
from abc import ABCMeta
from functools import cache
from types import FrameType
from typing import Any, NoReturn

from c10.as_torch.missing import refuses

# Every name at any depth of these modules, apart from those that `paths.py` supplies.
_MODULES = """
    ao classes distributed export fx masked monitor mps mtia nested package quantization sparse xpu
    _custom_op _custom_ops _decomp _dispatch _dynamo _export _functorch _guards _higher_order_ops
    _inductor _jit_internal _library _logging _meta_registrations _ops _prims _prims_common _refs
    _subclasses _C._autograd _C._distributed_c10d _C._distributed_rpc _C._dynamo _C._functorch
    _C._onnx _C._profiler autograd.profiler_legacy autograd.profiler_util cuda.graphs cuda.jiterator
    cuda.nccl cuda.profiler jit._recursive jit._script jit._trace jit.frontend jit.mobile
    multiprocessing.reductions nn.attention.bias nn.attention.flex_attention nn.attention.varlen
    nn.intrinsic nn.parallel nn.qat nn.quantizable nn.quantized nn.utils._expanded_weights
    onnx testing._internal utils._device utils._python_dispatch
    utils._sympy utils.benchmark utils.collect_env utils.cpp_extension utils.data.datapipes
    utils.data.graph utils.data.graph_settings utils.mkldnn
    utils.mobile_optimizer
"""
_WHOLE = ("functorch.", *(f"torch.{name}." for name in _MODULES.split()))

_SINGLE = {
    "torch": """
        AcceleratorError DeviceObjType DispatchKey DispatchKeySet Event FloatType Future Graph
        IntType ListType Node PyTorchFileReader PyTorchFileWriter ScriptFunction ScriptMethod
        ScriptModule ScriptObject StorageBase SymBool SymFloat SymInt Tag TensorType Type Value
        bits8 bits16 chalf complex32 float4_e2m1fn_x2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu
        int1 int2 int3 int4 int5 int6 int7 uint1 uint2 uint3 uint4 uint5 uint6 uint7
        jagged sparse_bsc sparse_bsr sparse_coo sparse_csc sparse_csr
        per_channel_affine per_channel_symmetric per_tensor_affine per_tensor_symmetric qint32
        qscheme quantize_per_channel quantize_per_tensor quint2x4 quint8
        cond lobpcg smm sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor while_loop
    """,
    "torch._C": """
        DispatchKey DispatchKeySet Graph Node ScriptFunction ScriptMethod ScriptModule ScriptObject
        Value _DisableFuncTorch _ExcludeDispatchKeyGuard
    """,
    "torch.amp.grad_scaler": "OptState",
    "torch.autograd.profiler": "emit_itt emit_nvtx",
    "torch.cuda": """
        BFloat16Tensor BoolTensor ByteTensor CUDAGraph CharTensor DoubleTensor FloatTensor
        HalfTensor IntTensor LongTensor ShortTensor cudart graph graph_pool_handle
        make_graphed_callables mem_get_info memory_summary
    """,
    "torch.hub": "help list load",
    "torch.jit": "CompilationUnit ScriptFunction TracedModule",
    "torch.optim": "SparseAdam",
    "torch.profiler": "tensorboard_trace_handler",
    "torch.nn.functional": "ScalingType SwizzleType",
    "torch.types": "Storage SymBool SymFloat SymInt",
    "torch.utils.data": "DataChunk IterDataPipe MapDataPipe",
}


def _is_class(path: str) -> bool:
    return path.rpartition(".")[2].lstrip("_")[:1].isupper()


class Unsupported(ABCMeta):
    """The class of such names, and of their subclasses. ABCMeta lets those have abstract bases."""

    _path: str

    # These are much quicker than ABCMeta's, and packages test every tensor against DTensor.
    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__  # type: ignore[assignment]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if _is_kept_by_an_import(sys._getframe(1)):
            return _Refused(cls._path)
        raise refuses(cls._path)

    def __getattr__(cls, name: str) -> Unsupported:
        # typing, dataclasses and their like probe a class for private names.
        is_probe = name.startswith("_" if _is_class(cls.__name__) else "__")
        if is_probe or "_path" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return _stand_in(f"{cls._path}.{name}")

    def __getitem__(cls, parameters: Any) -> Unsupported:
        return cls

    def __iter__(cls) -> NoReturn:
        raise refuses(cls._path)

    def __repr__(cls) -> str:
        return vars(cls).get("_path") or super().__repr__()


def _is_kept_by_an_import(frame: FrameType) -> bool:
    """Whether a module that is being imported calls for the result, and not for its effect."""
    import dis

    if not getattr(frame.f_globals.get("__spec__"), "_initializing", False):
        return False
    later = (step for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti)
    return next(step.opname for step in later if not step.opname.startswith("CALL")) != "POP_TOP"


class _Refused:
    """The result of calling an unsupported name during an import. Using the result raises."""

    def __init__(self, path: str) -> None:
        self._path = path

    def _refuse(self, *args: Any) -> NoReturn:
        raise refuses(self._path)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self._refuse()

    def __bool__(self) -> bool:
        """An instance of a class is true. What a function would have answered is not known."""
        return _is_class(self._path) or self._refuse()

    __call__ = __or__ = __add__ = Unsupported.__call__
    __len__ = __getitem__ = __enter__ = __exit__ = __str__ = _refuse


@cache
def _stand_in(path: str) -> Unsupported:
    module, _, name = path.rpartition(".")
    is_error = name.endswith(("Error", "Exception"))
    base = Warning if name.endswith("Warning") else Exception if is_error else object
    return Unsupported(name, (base,), {"__module__": module, "_path": path})


def is_unsupported_module(path: str) -> bool:
    """Whether the path may be a module within the table."""
    return f"{path}.".startswith(_WHOLE) and not _is_class(path)


def is_unsupported_package(path: str) -> bool:
    return f"{path}." in _WHOLE


def unsupported(module: str, name: str) -> Unsupported | None:
    if f"{module}.".startswith(_WHOLE) or name in _SINGLE.get(module, "").split():
        return _stand_in(f"{module}.{name}")
    return None
