"""Keeps a fork from catching another thread in the middle of one of c10's late imports.

Much of c10, and NumPy, loads on first use. A child forked meanwhile would inherit the module's
import lock without the thread that holds it, and hang at its own first use.
"""

import os
import sys
from _thread import get_ident

# Enough for any chain of imports, and a bound in case two threads wait for each other.
_MAX_ROUNDS = 100


def _finish_imports() -> None:
    # Python has no public list of the imports under way.
    machinery = sys.modules["_frozen_importlib"]
    for _ in range(_MAX_ROUNDS):
        busy = [
            name
            for name, lock in getattr(machinery, "_module_locks", {}).copy().items()
            if name.partition(".")[0] in ("c10", "numpy")
            and getattr(lock(), "owner", get_ident()) != get_ident()
        ]
        if not busy:
            return
        for name in busy:
            machinery._lock_unlock_module(name)


os.register_at_fork(before=_finish_imports)
