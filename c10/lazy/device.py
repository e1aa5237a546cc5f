"""Importing this module adds the device "lazy"."""

import os

from c10.lazy.deferring import LazyBackend

backend = LazyBackend()
os.register_at_fork(after_in_child=backend.queue.replace_lock)
