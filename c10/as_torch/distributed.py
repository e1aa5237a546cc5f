"""`torch.distributed` for a group of one process, in which a collective is a copy or nothing."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from enum import Enum
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.devices import answering
from c10.as_torch.missing import refuses

ReduceOp = Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX BAND BOR BXOR", start=0, module=__name__)
ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]
group = GroupMember = SimpleNamespace(WORLD=None, NON_GROUP_MEMBER=-100)
default_pg_timeout = timedelta(minutes=30)

is_available = is_gloo_available = answering(True)
is_nccl_available = is_mpi_available = is_ucc_available = is_xccl_available = answering(False)


class Backend(str):
    GLOO, NCCL, MPI, UCC, XCCL, UNDEFINED = "gloo", "nccl", "mpi", "ucc", "xccl", "undefined"


class ProcessGroup:
    def __init__(self, backend: str) -> None:
        self.backend = backend

    rank, size = answering(0), answering(1)


class Work:
    """What a collective returns with `async_op`. It has finished already."""

    wait = is_completed = answering(True)


def is_initialized() -> bool:
    return group.WORLD is not None


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def init_process_group(
    backend: str | None = None, init_method: Any = None, timeout: Any = None, world_size: int = -1,
    rank: int = -1, *how_to_meet: Any, **more: Any,
) -> None:  # fmt: skip
    if is_initialized():
        raise ValueError("init_process_group: the default group exists already")
    if world_size < 0 and "WORLD_SIZE" not in os.environ:
        raise ValueError("init_process_group: expected world_size, or WORLD_SIZE to be set")
    size = int(os.environ["WORLD_SIZE"]) if world_size < 0 else world_size
    if size != 1 or rank > 0:
        raise refuses(f"process groups of more than one process, such as this one of {size}")
    group.WORLD = ProcessGroup(backend or Backend.GLOO)


def _get_default_group() -> ProcessGroup:
    if group.WORLD is None:
        raise ValueError("Default process group has not been initialized: call init_process_group")
    return group.WORLD


def destroy_process_group(group: Any = None) -> None:
    if _get_default_group() is group or group is None:
        GroupMember.WORLD = None


def new_group(ranks: Any = None, timeout: Any = None, backend: Any = None, **more: Any) -> Any:
    if ranks is not None and list(ranks) != [0]:
        raise ValueError(f"new_group: expected the ranks [0], got {ranks}")
    return ProcessGroup(backend or _get_default_group().backend)


def get_rank(group: Any = None) -> int:
    return _get_default_group().rank()


def get_world_size(group: Any = None) -> int:
    return _get_default_group().size()


def get_backend(group: Any = None) -> str:
    return (group or _get_default_group()).backend


get_global_rank = get_group_rank = answering(0)


def get_process_group_ranks(group: Any) -> list[int]:
    return [0]


def _collective(parameters: str, move: Callable[[Any, Any], object] | None = None) -> Any:
    """`move` is given the values of the first two parameters."""

    def run(*args: Any, **kwargs: Any) -> Work | None:
        _get_default_group()
        names = [*parameters.split(), "group", "async_op"]
        given = dict(zip(names, args, strict=False)) | kwargs
        if peer := given.get("src") or given.get("dst"):
            raise ValueError(f"expected rank 0, the only one in the group, got {peer}")
        if move:
            with c10.no_grad():
                move(given[names[0]], given[names[1]])
        return Work() if given.get("async_op") else None

    return run


def _only(values: list[Any]) -> Any:
    if len(values) != 1:
        raise ValueError(f"expected a list of 1, the size of the group, got {len(values)}")
    return values[0]


def _copy(output: Any, input: Any) -> None:
    output, input = (x if isinstance(x, Tensor) else _only(x) for x in (output, input))
    output.copy_(input.reshape(output.shape))


def _put(values: list[Any], value: Any) -> None:
    import pickle

    _only(values)
    values[0] = pickle.loads(pickle.dumps(value))


barrier = monitored_barrier = _collective("")
all_reduce, reduce = _collective("tensor op"), _collective("tensor dst op")
broadcast, broadcast_object_list = _collective("tensor src"), _collective("object_list src")
all_gather = _collective("tensor_list tensor", _copy)
all_gather_into_tensor = _collective("output_tensor input_tensor", _copy)
all_to_all = _collective("output_tensor_list input_tensor_list", _copy)
all_to_all_single = _collective("output input output_split_sizes input_split_sizes", _copy)
reduce_scatter = _collective("output input_list op", _copy)
reduce_scatter_tensor = _collective("output input op", _copy)
scatter = _collective("tensor scatter_list src", _copy)
gather = _collective("tensor gather_list dst", lambda tensor, into: _copy(into, tensor))
all_gather_object = _collective("object_list obj", _put)
gather_object = _collective("obj object_gather_list dst", lambda obj, into: _put(into, obj))

# `torch.distributed.nn`, whose collectives have gradients.
differentiable = SimpleNamespace(
    all_gather=lambda tensor, group=None: (tensor.clone(),),
    all_reduce=lambda tensor, op=None, group=None: tensor.clone(),
)
absent = SimpleNamespace(is_available=answering(False))
