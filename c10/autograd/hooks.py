"""The handle by which a hook is removed."""

from __future__ import annotations

from itertools import count

_ids = count()


class RemovableHandle:
    """Stands for an entry, under the key `id`, in a dict of hooks."""

    def __init__(self, hooks: dict[int, object]) -> None:
        self.hooks, self.id = hooks, next(_ids)

    def remove(self) -> None:
        """Take the hook away."""
        self.hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
