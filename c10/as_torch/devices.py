"""What `torch.cuda` has beyond `c10.cuda`, the accelerators that c10 lacks, and their flags."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import c10.accelerator
import c10.cuda
import c10.random
from c10.backend.settings import matmul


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


class Stream:
    """A device's work runs in order, which is one of the orders that streams allow."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = device

    def synchronize(self) -> None:
        c10.accelerator.synchronize(self.device)

    def __enter__(self) -> Stream:
        return self

    wait_stream = wait_event = __exit__ = answering(None)


def _seed(seed: int) -> None:
    if c10.cuda.is_available():  # Otherwise it would disturb the CPU's draws for nothing.
        c10.random.manual_seed(seed)


def _set_states(states: Any) -> None:
    for state in states:
        c10.random.set_rng_state(state)


# One generator serves every device.
cuda = SimpleNamespace(
    **_all("manual_seed manual_seed_all", _seed),
    **_all("seed seed_all", answering(None)),
    **_all("current_stream default_stream", Stream),
    Stream=Stream,
    stream=contextlib.nullcontext,
    is_current_stream_capturing=answering(False),
    get_rng_state=lambda device=None: c10.random.get_rng_state(),
    set_rng_state=lambda new_state, device=None: c10.random.set_rng_state(new_state),
    get_rng_state_all=lambda: [c10.random.get_rng_state()] * c10.cuda.device_count(),
    set_rng_state_all=_set_states,
)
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
    is_built=lambda: c10.cuda.is_available(),
    sdp_kernel=answering(contextlib.nullcontext()),
    matmul=matmul,
)
