"""What `torch.cuda` has beyond `c10.cuda`, the accelerators that c10 lacks, and their flags."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import c10.accelerator
import c10.cuda
import c10.random
from c10.backend.settings import matmul


def answering(answer: Any) -> Callable[..., Any]:
    """A function that takes any arguments and always gives `answer`."""
    return lambda *args, **kwargs: answer


def for_all(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


absent = SimpleNamespace(
    is_current_stream_capturing=answering(False),
    **for_all("is_available is_initialized is_bf16_supported is_built", answering(False)),
    _is_in_bad_fork=answering(False),
    **for_all("manual_seed manual_seed_all seed seed_all empty_cache", answering(None)),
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
    **for_all("manual_seed manual_seed_all", _seed),
    **for_all("seed seed_all", answering(None)),
    **for_all("current_stream default_stream", Stream),
    **for_all("init _lazy_init ipc_collect set_stream", answering(None)),
    **for_all("is_current_stream_capturing _is_in_bad_fork is_tf32_supported", answering(False)),
    Stream=Stream,
    StreamContext=contextlib.nullcontext,
    get_arch_list=list,
    default_generators=(),
    initial_seed=c10.random.initial_seed,
    reset_max_memory_allocated=c10.cuda.reset_peak_memory_stats,
    stream=contextlib.nullcontext,
    get_rng_state=lambda device=None: c10.random.get_rng_state(),
    set_rng_state=lambda new_state, device=None: c10.random.set_rng_state(new_state),
    get_rng_state_all=lambda: [c10.random.get_rng_state()] * c10.cuda.device_count(),
    set_rng_state_all=_set_states,
)
nvtx = SimpleNamespace(
    **for_all("range_push range_pop mark", answering(None)),
    range=contextlib.contextmanager(lambda *args, **kwargs: (yield)),
)
cpu = SimpleNamespace(
    **for_all("current_stream Stream", Stream),
    stream=contextlib.nullcontext,
    set_device=answering(None),
    is_initialized=answering(True),
    is_available=answering(True),
    device_count=answering(1),
    current_device=answering("cpu"),
    synchronize=answering(None),
)

absent_library = SimpleNamespace(
    **for_all("is_available is_built", answering(False)),
    flags=answering(contextlib.nullcontext()),
    enabled=False,
    is_macos_or_newer=answering(False),
)


@contextlib.contextmanager
def _fast_convolutions(enabled: bool | None = False, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A program turns PyTorch's libraries off to get plain convolutions, so Winograd's goes too."""
    before = c10.is_winograd_enabled()
    c10.set_winograd_enabled(before if enabled is None else enabled)
    try:
        yield
    finally:
        c10.set_winograd_enabled(before)


convolution_library = SimpleNamespace(**vars(absent_library) | {"flags": _fast_convolutions})
cudnn = SimpleNamespace(
    **vars(absent_library),
    version=answering(None),
    benchmark=False,
    deterministic=False,
    allow_tf32=False,
    conv=SimpleNamespace(fp32_precision="ieee"),
)
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
cuda_flags = SimpleNamespace(
    **{f"enable_{kind}_sdp": answering(None) for kind in _ATTENTION_KERNELS},
    **{f"{kind}_sdp_enabled": answering(kind == "math") for kind in _ATTENTION_KERNELS},
    is_built=lambda: c10.cuda.is_available(),
    sdp_kernel=answering(contextlib.nullcontext()),
    matmul=matmul,
)
attention_flags = SimpleNamespace(
    get_fastpath_enabled=answering(False), set_fastpath_enabled=answering(None)
)
cpu_flags = SimpleNamespace(get_cpu_capability=answering("DEFAULT"))
quantized = SimpleNamespace(engine="none", supported_engines=["none"])
backends = SimpleNamespace(fp32_precision="none", flags_frozen=answering(False))
# No device has a generator of its own, beside the default one.
checkpointing = SimpleNamespace(
    get_device_states=lambda *args: ([], []), set_device_states=answering(None)
)
