"""Adds the device "lazy". Every op in the process pays a few nanoseconds for it from then on."""

import os

from c10.lazy.deferring import LazyBackend

backend = LazyBackend()
os.register_at_fork(after_in_child=backend.queue.replace_lock)
