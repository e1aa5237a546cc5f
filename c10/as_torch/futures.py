"""`torch.futures`."""

from __future__ import annotations

import concurrent.futures
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Future(Generic[T]):
    """A value that another thread, or later code, will set."""

    def __init__(self, *, devices: Any = None) -> None:
        self._inner: concurrent.futures.Future[T] = concurrent.futures.Future()

    def done(self) -> bool:
        return self._inner.done()

    def wait(self) -> T:
        return self._inner.result()

    def value(self) -> T:
        if not self.done():
            raise RuntimeError("Future.value: expected a completed future; use wait()")
        return self.wait()

    def _check_pending(self) -> None:
        if self.done():
            raise RuntimeError("Future: expected to be completed once, got a second result")

    def set_result(self, result: T) -> None:
        self._check_pending()
        self._inner.set_result(result)

    def set_exception(self, result: Exception) -> None:
        self._check_pending()
        self._inner.set_exception(result)

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        self._inner.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Future[T]], Any]) -> Future[Any]:
        """The future of `callback(self)`, which is called once this one is complete."""
        following: Future[Any] = Future()

        def follow(future: Future[T]) -> None:
            try:
                following.set_result(callback(future))
            except Exception as error:
                following.set_exception(error)

        self.add_done_callback(follow)
        return following


def completed(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future of the list, which completes when all have, and raises the first one's error."""
    finished, futures = itertools.count(1), list(futures)
    last: Future[Any] = Future() if futures else completed(None)

    def count(_: Future[Any]) -> None:
        if next(finished) == len(futures):
            last.set_result(None)

    for future in futures:
        future.add_done_callback(count)

    def checked(_: Future[Any]) -> Sequence[Future[Any]]:
        wait_all(futures)
        return futures

    return last.then(checked)


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    return [future.wait() for future in futures]
