"""What the device logic asks of a runtime."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any

from c10.codegen.expressions import BAD_INDEX, BAD_VALUE, DIVISION_BY_ZERO
from c10.codegen.printer import MAX_TICKETS
from c10.codegen.target import Target
from c10.gpu import cache
from c10.guts.dtype import dtype

# Launches that may run side by side count their blocks in different sets of counters.
TICKET_SETS = 64

_ERRORS = {
    BAD_INDEX: (IndexError, "expected indices in range, got one outside it"),
    DIVISION_BY_ZERO: (RuntimeError, "ZeroDivisionError: an integer was divided by 0"),
    BAD_VALUE: (RuntimeError, "expected valid probabilities, weights or deviations, got others"),
}


class Runtime:
    """One device of a driver. Its work runs in order. A subclass also derives from Launcher.

    A block has an `address`, and the `handle` that `allocate` gave with it.
    """

    name: str
    properties: dict[str, Any]
    is_gpu = True
    dlpack_type: Any = None  # if its memory can be shared: then it has `stream` and `order`
    capacity: int  # bytes
    target: Target
    compiler: str  # all that a binary depends on, beside its source
    blocks: Any

    def __init__(self) -> None:
        self.loaded: dict[str, Any] = {}
        self.compiles = 0
        os.register_at_fork(after_in_child=lambda: setattr(self.blocks, "is_forked", True))
        self.tickets = self.allocate_zeros(TICKET_SETS * MAX_TICKETS * 4)

    def allocate(self, nbytes: int) -> tuple[int, Any] | None:
        """The address and handle of new memory, or None if there is too little."""
        raise NotImplementedError

    def allocate_zeros(self, nbytes: int) -> int:
        """The address of memory that is never freed."""
        raise NotImplementedError

    def free(self, address: int, handle: Any) -> None:
        raise NotImplementedError

    def upload(self, block: Any, start: int, data: memoryview) -> None:
        """Returns once `data` may change."""
        raise NotImplementedError

    def download(self, block: Any, start: int, into: memoryview) -> None:
        raise NotImplementedError

    def copy(self, target: Any, source: Any, nbytes: int) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Return when all work so far is done."""
        raise NotImplementedError

    def wait_for_others(self) -> None:
        """As `wait`, for the work of other libraries on the device too."""
        raise NotImplementedError

    def take_error(self) -> int:
        """Read and clear the error word, when no work is pending."""
        raise NotImplementedError

    def compile(self, source: str) -> bytes:
        raise NotImplementedError

    def load(self, binary: bytes) -> Any:
        """What a launch needs of the kernel `run`."""
        raise NotImplementedError

    def load_library(self, kind: dtype) -> int:
        """Get the BLAS ready, if the target ever prefers it, and return its code for a dtype."""
        raise NotImplementedError

    def raise_reported_error(self) -> None:
        if code := self.take_error():
            kind, text = _ERRORS[code]
            error: Any = kind(f"{self.name}: {text} in an earlier op, whose result is wrong there")
            error.deferred = True  # Running the op that met it again would not raise it again.
            raise error

    def functions(self, sources: Iterable[str]) -> dict[str, Any]:
        """A dict with the loaded kernel of each source. Several are compiled side by side."""
        new = [source for source in dict.fromkeys(sources) if source not in self.loaded]
        if len(new) > 1 and threading.main_thread().is_alive():  # or no thread can be started
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                binaries = list(pool.map(self._binary, new))
        else:
            binaries = [self._binary(source) for source in new]
        self.loaded.update(zip(new, map(self.load, binaries), strict=True))
        return self.loaded

    def _binary(self, source: str) -> bytes:
        source = self.target.dialect.prelude + source
        if (binary := cache.read(self.compiler + source)) is None:
            self.compiles += 1
            cache.write(self.compiler + source, binary := self.compile(source))
        return binary
