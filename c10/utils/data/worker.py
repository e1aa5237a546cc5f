"""Processes that fetch batches.

Each worker has a pipe of its own and answers in order, so no lock is shared that a dying worker
could leave held. A thread in the worker keeps reading requests, so the main process never blocks
on sending while the worker blocks on sending too.
"""

from __future__ import annotations

import contextlib
import copyreg
import io
import math
import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import c10
from c10.op.random import follows_pytorch
from c10.utils.data.fetch import Fetcher

_POLL_SECONDS = 0.2


class WorkerLost(RuntimeError):
    """A worker has died, or has not answered in time."""


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker, which one this is. Otherwise None."""
    return _info


def _listen(pipe: Any, requests: queue.SimpleQueue[Any]) -> None:
    """Queue requests until told to stop or orphaned, and then end the process, busy or not."""
    parent: Any = multiprocessing.parent_process()
    with contextlib.suppress(EOFError, OSError):
        while pipe in wait([pipe, parent.sentinel]) and (message := pipe.recv_bytes()):
            requests.put(message)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)


def _portable(error: Exception, worker: int) -> Exception:
    """An exception that survives pickling, and that shows where in the worker it was raised."""
    note = f"In DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    # Where tblib pickles tracebacks, rebuilding one would tie the reader's frames into a cycle.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    error.add_note(note)
    return error


def _pickled(answer: Any) -> bytes:
    """Tensors go in c10's own form, which takes fewer copies than the one that as_torch gives."""
    pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    reducers = {c10.Tensor: lambda tensor: tensor._reduce_for_c10(pickle.HIGHEST_PROTOCOL)}
    pickler.dispatch_table = copyreg.dispatch_table | reducers
    pickler.dump(answer)
    return file.getvalue()


def numpy_seed(base_seed: int, worker_id: int) -> list[int]:
    """The state that NumPy's generator starts from in a worker."""
    from numpy.random import SeedSequence

    words = [worker_id, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]
    entropy = words if follows_pytorch() else base_seed + worker_id
    return SeedSequence(entropy).generate_state(4).tolist()


def _work(pipe: Any, fetch: Fetcher, info: WorkerInfo, init: Callable[[int], Any] | None) -> None:
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides what Ctrl-C means
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    c10.set_num_threads(1)
    c10.manual_seed(info.seed)
    random.seed(info.seed)
    import numpy

    numpy.random.seed(numpy_seed(info.seed - info.id, info.id))
    while True:
        message = requests.get()
        try:
            restart, request = pickle.loads(message)
            if init is not None:
                init(info.id)
                init, restart = None, True  # The request that began the epoch may have failed here.
            if restart:
                fetch.start_epoch()
            answer = _pickled((fetch(request), None))
        except Exception as error:
            answer = pickle.dumps((None, _portable(error, info.id)))
        pipe.send_bytes(answer)


def _stop(process: Any, pipe: Any, owner: int) -> None:
    if os.getpid() != owner:  # a later worker inherited this one's handle
        return
    with contextlib.suppress(OSError):
        pipe.send_bytes(b"")
    process.join(1)
    process.kill()
    process.join()
    pipe.close()


class Worker:
    """The main process's handle on a worker. The worker ends when the handle is dropped.

    Ctrl-C in the middle of a transfer leaves part of a message in the pipe, or the counts wrong.
    So `in_transfer` is set for that time, and a worker that is found with it set is replaced.
    """

    def __init__(self, context: Any, fetch: Fetcher, info: WorkerInfo, init: Any) -> None:
        self.id = info.id
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_work, args=(far_end, fetch, info, init), daemon=True)
        with far_end:
            self.process.start()
        self.stop = weakref.finalize(self, _stop, self.process, self.pipe, os.getpid())
        self.epochs = self.unanswered = self.unwanted = 0
        self.restarting = self.in_transfer = False

    def is_usable(self) -> bool:
        return not self.in_transfer and self.stop.alive and self.process.is_alive()

    def start_epoch(self) -> None:
        self.epochs += 1
        self.unwanted, self.restarting = self.unanswered, True

    def request(self, request: Any) -> None:
        message = pickle.dumps((self.restarting, request))
        self.in_transfer = True
        with contextlib.suppress(OSError):  # `wait` reports a worker that has died
            self.pipe.send_bytes(message)
        self.unanswered += 1
        self.restarting = self.in_transfer = False

    def wait(self, timeout: float) -> None:
        """Wait for the next answer of this epoch, dropping those to an earlier epoch's requests."""
        while True:
            deadline = time.monotonic() + (timeout or math.inf)
            try:
                while not self.pipe.poll(_POLL_SECONDS):
                    if not self.process.is_alive() and not self.pipe.poll():
                        raise self._died()
                    if time.monotonic() > deadline:
                        raise WorkerLost(f"DataLoader timed out after {timeout} seconds")
            except OSError:
                raise self._died() from None
            if not self.unwanted:
                return
            self.receive()

    def receive(self) -> bytes:
        """A pickle of the next batch and None, or of None and the error that fetching it raised."""
        self.in_transfer = True
        try:
            message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._died() from None
        self.unanswered, self.unwanted = self.unanswered - 1, max(self.unwanted - 1, 0)
        self.in_transfer = False
        return message

    def _died(self) -> WorkerLost:
        self.stop()
        return WorkerLost(
            f"DataLoader worker {self.id} exited unexpectedly, with code {self.process.exitcode}"
        )
