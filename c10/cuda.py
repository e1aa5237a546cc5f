"""The "cuda" devices. docs/gpu.md lists the functions."""

from typing import Any as _Any

from c10.backend.accelerators import Accelerator as _Accelerator

_devices = _Accelerator("cuda")
globals().update(_devices.functions())
OutOfMemoryError = MemoryError


def get_device_capability(device: _Any = None) -> tuple[int, int]:
    """The major and minor number of the device's compute capability."""
    properties = _devices.get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Kernels compute bfloat16 in float32 on any GPU. From capability 8 on, products are fast."""
    return _devices.is_available() and (including_emulation or get_device_capability() >= (8, 0))
