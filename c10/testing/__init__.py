"""Tools for testing code that uses c10. `python -m c10.testing DEVICE` checks a backend."""

from c10.testing.comparison import assert_close
from c10.testing.creation import make_tensor

__all__ = ["assert_close", "make_tensor"]
