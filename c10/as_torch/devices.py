"""Truthful answers to a program that looks for accelerators, and flags that it may set.

CUDA is reported absent even if a c10 backend is named "cuda", since `torch.cuda` promises
streams, events and memory statistics that a backend need not have.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn


def answering(answer: Any) -> Callable[..., Any]:
    """A function that takes any arguments and always gives `answer`."""
    return lambda *args, **kwargs: answer


def refusing(error: type[Exception], message: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise error(message)

    return refuse


def _all(names: str, function: Callable[..., Any]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), function)


absent = SimpleNamespace(
    **_all("is_available is_initialized is_bf16_supported is_built", answering(False)),
    **_all("manual_seed manual_seed_all seed seed_all empty_cache", answering(None)),
    device_count=answering(0),
)
cuda = SimpleNamespace(
    **vars(absent),
    **_all("memory_allocated max_memory_allocated", answering(0)),
    **_all("memory_reserved max_memory_reserved", answering(0)),
    is_current_stream_capturing=answering(False),
    **_all(
        "current_device set_device synchronize get_device_name get_device_properties "
        "get_device_capability get_rng_state set_rng_state current_stream",
        refusing(AssertionError, "torch.cuda: c10 has no CUDA runtime"),
    ),
    get_rng_state_all=list,
    set_rng_state_all=answering(None),
    OutOfMemoryError=MemoryError,
)
accelerator = SimpleNamespace(**vars(absent), current_accelerator=answering(None))
cpu = SimpleNamespace(
    is_available=answering(True),
    device_count=answering(1),
    current_device=answering("cpu"),
    synchronize=answering(None),
)
distributed = SimpleNamespace(
    **_all(
        "is_available is_initialized is_nccl_available is_gloo_available is_mpi_available "
        "is_torchelastic_launched",
        answering(False),
    ),
    **_all(
        "init_process_group destroy_process_group get_rank get_world_size barrier broadcast "
        "all_reduce all_gather",
        refusing(RuntimeError, "torch.distributed: c10 has no process groups"),
    ),
)

absent_library = SimpleNamespace(
    **_all("is_available is_built", answering(False)),
    flags=answering(contextlib.nullcontext()),
    enabled=False,
)
cudnn = SimpleNamespace(
    **vars(absent_library),
    version=answering(None),
    benchmark=False,
    deterministic=False,
    allow_tf32=False,
    conv=SimpleNamespace(fp32_precision="ieee"),
)
cuda_flags = SimpleNamespace(
    **_all("enable_flash_sdp enable_mem_efficient_sdp enable_math_sdp", answering(None)),
    is_built=answering(False),
    sdp_kernel=answering(contextlib.nullcontext()),
    matmul=SimpleNamespace(allow_tf32=False, fp32_precision="ieee"),
)
