"""PyTorch's functions about accelerators, for the devices of any one name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from c10.op.registry import device as Device
from c10.op.registry import find_backend, loaded_backends, set_current_device

_SHIPPED = ("cuda", "opencl")


@cache
def _loads(name: str) -> bool:
    try:
        return find_backend(name) is not None
    except RuntimeError:
        return False


def _is_present(name: str) -> bool:
    return name in loaded_backends() or _loads(name)


class Accelerator:
    """The devices called `name`; for None, those of the first backend that is an accelerator.

    Wherever a function takes a `device`, that is an index, a device, or None for the current one.
    """

    def __init__(self, name: str | None) -> None:
        self._name = name

    def _available(self) -> str | None:
        if self._name:
            return self._name if _is_present(self._name) else None
        names = (name for name in (*loaded_backends(), *_SHIPPED) if _is_present(name))
        return next((name for name in names if find_backend(name).is_accelerator), None)

    def _backend(self, device: Any = None) -> Any:
        if not (device is None or isinstance(device, int)):
            if self._name and Device(device).type != self._name:
                raise ValueError(f"{self._name}: expected a {self._name} device, got {device}")
            return find_backend(device)
        if not (name := self._name or self._available()):
            raise RuntimeError("accelerator: expected one to be available, got none")
        return find_backend(Device(name, device))

    def is_available(self) -> bool:
        """Whether there is such a device, with its driver and packages."""
        return self._available() is not None

    def is_initialized(self) -> bool:
        """Whether such a device has been used."""
        return any(
            name == self._name if self._name else backend.is_accelerator
            for name, backend in loaded_backends().items()
        )

    def device_count(self) -> int:
        """How many devices there are."""
        return self._backend().device_count() if self.is_available() else 0

    def current_accelerator(self, check_available: bool = False) -> Device | None:
        """The device without its index, or None if there is none."""
        return Device(name) if (name := self._available()) else None

    def current_device(self) -> int:
        """The index of the device that the bare name stands for."""
        return self._backend().device.index or 0

    def set_device(self, device: Any) -> None:
        """Make the bare name stand for this device, in all threads. -1 does nothing."""
        if not (isinstance(device, int) and device < 0):
            set_current_device(self._backend(device))

    current_device_index, set_device_index = current_device, set_device

    @contextmanager
    def device(self, device: Any) -> Iterator[None]:
        """`set_device`, for a `with` block."""
        before = self.current_device()
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(before)

    def synchronize(self, device: Any = None) -> None:
        """Wait for the device's work, and raise any error that it found in its data."""
        self._backend(device).synchronize()

    def get_device_properties(self, device: Any = None) -> SimpleNamespace:
        """Its `name`, its `total_memory`, and whatever else its backend tells."""
        return SimpleNamespace(**self._backend(device).properties())

    def get_device_name(self, device: Any = None) -> str:
        """What the hardware calls itself."""
        return self.get_device_properties(device).name

    def memory_stats(self, device: Any = None) -> dict[str, int]:
        """The bytes that tensors hold and that c10 has reserved, now and at their peaks."""
        return self._backend(device).memory_stats() if self.is_initialized() else {}

    def memory_allocated(self, device: Any = None) -> int:
        """The bytes that tensors hold."""
        return self.memory_stats(device).get("allocated_bytes.all.current", 0)

    def max_memory_allocated(self, device: Any = None) -> int:
        """The peak of `memory_allocated`."""
        return self.memory_stats(device).get("allocated_bytes.all.peak", 0)

    def memory_reserved(self, device: Any = None) -> int:
        """The bytes that tensors hold, and those that are cached for later ones."""
        return self.memory_stats(device).get("reserved_bytes.all.current", 0)

    def max_memory_reserved(self, device: Any = None) -> int:
        """The peak of `memory_reserved`."""
        return self.memory_stats(device).get("reserved_bytes.all.peak", 0)

    def reset_peak_memory_stats(self, device: Any = None) -> None:
        """Start the peaks again from the present."""
        if self.is_initialized():
            self._backend(device).reset_peak_memory_stats()

    def empty_cache(self) -> None:
        """Give the current device's cached memory back to its driver."""
        if self.is_initialized():
            self._backend().empty_cache()

    def functions(self) -> dict[str, Any]:
        """The contents of a module such as `c10.cuda`."""
        names = [name for name in vars(Accelerator) if name[0] != "_" and name != "functions"]
        event = type("Event", (_Event,), {"_wait": staticmethod(self.synchronize)})
        return {name: getattr(self, name) for name in names} | {"Event": event}


class _Event:
    """A moment in a device's work. Recording one that is timed waits for the work so far."""

    _wait: Any

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._is_timed, self._time = enable_timing, 0.0

    def record(self, stream: Any = None) -> None:
        if self._is_timed:
            self._wait()
            self._time = perf_counter()

    def wait(self, stream: Any = None) -> None:
        """A device's work runs in order, so there is nothing to wait for."""

    def synchronize(self) -> None:
        self._wait()

    def query(self) -> bool:
        self._wait()
        return True

    def elapsed_time(self, end_event: _Event) -> float:
        """In milliseconds."""
        if not (self._time and end_event._time):
            raise RuntimeError("elapsed_time: expected recorded events with enable_timing=True")
        return (end_event._time - self._time) * 1e3
