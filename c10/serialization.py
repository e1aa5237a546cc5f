"""PyTorch's name for `c10.interop.serialization`."""

from c10.interop.serialization import *  # noqa: F403
