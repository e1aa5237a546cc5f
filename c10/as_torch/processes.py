"""What `torch.multiprocessing` adds to Python's own."""

from __future__ import annotations

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

_STRATEGIES = ("file_descriptor", "file_system")
_strategy = _STRATEGIES[0]


def get_all_sharing_strategies() -> set[str]:
    return set(_STRATEGIES)


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Remembered only. A tensor travels as a copy, or by descriptor after `share_memory_`."""
    global _strategy
    if new_strategy not in _STRATEGIES:
        raise AssertionError(f"expected a strategy in {_STRATEGIES}, got {new_strategy!r}")
    _strategy = new_strategy


class ProcessException(Exception):
    """A process of `spawn` has failed."""


class ProcessRaisedException(ProcessException):
    pass


class ProcessExitedException(ProcessException):
    pass


def _run(fn: Callable[..., object], index: int, args: tuple[Any, ...], errors: Any) -> None:
    try:
        fn(index, *args)
    except Exception:
        errors.send(traceback.format_exc()[-8000:])  # A longer one could fill the pipe.
        raise SystemExit(1) from None


class ProcessContext:
    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes, self._errors = processes, errors

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one more process, and say if all have ended. A failure ends the others."""
        running = [process for process in self.processes if process.exitcode is None]
        if running and not any(process.exitcode for process in self.processes):
            ended = wait([process.sentinel for process in running], timeout)
            for process in running:
                process.join(None if process.sentinel in ended else 0)
        codes = [process.exitcode for process in self.processes]
        for index, code in enumerate(codes):
            if code:
                for process in self.processes:
                    process.kill()
                    process.join()
                if (errors := self._errors[index][0]).poll():
                    raise ProcessRaisedException(f"process {index} raised:\n{errors.recv()}")
                raise ProcessExitedException(f"process {index} ended with status {code}")
        return None not in codes


def start_processes(
    fn: Callable[..., object], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True,
    daemon: bool = False, start_method: str = "spawn",
) -> ProcessContext | None:  # fmt: skip
    """Run `fn(index, *args)` in each of `nprocs` processes."""
    way: Any = multiprocessing.get_context(start_method)
    pipes = [way.Pipe(duplex=False) for _ in range(nprocs)]
    processes = [
        way.Process(target=_run, args=(fn, index, args, pipe[1]), daemon=daemon)
        for index, pipe in enumerate(pipes)
    ]
    for process in processes:
        process.start()
    context = ProcessContext(processes, pipes)
    while join and not context.join():
        pass
    return None if join else context


spawn, SpawnContext = start_processes, ProcessContext
