"""The handle by which a hook is removed."""

from __future__ import annotations

from itertools import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ids = count()


class RemovableHandle:
    """Stands for an entry, under the key `id`, in a dict of hooks."""

    extra: Any = ()  # other dicts that may have an entry under that key

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        self.hooks, self.id = hooks_dict, next(_ids)
        if extra_dict is not None:
            self.extra = [extra_dict] if isinstance(extra_dict, dict) else extra_dict

    def hooks_dict_ref(self) -> dict[int, Any]:
        return self.hooks

    def remove(self) -> None:
        """Take the hook away."""
        for table in (self.hooks, *self.extra):
            table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    table: dict[int, Any], hook: Any, prepend: bool = False, *extra: Any
) -> RemovableHandle:
    """Enter a hook, last or first, and mark its key in each of the `extra` dicts."""
    # An unpickled table may hold keys that this process has not given out yet.
    while (handle := RemovableHandle(table, extra_dict=extra or None)).id in table:
        pass
    table[handle.id] = hook
    for marks in extra:
        marks[handle.id] = True
    for key in list(table)[:-1] if prepend else ():
        table[key] = table.pop(key)
    return handle
