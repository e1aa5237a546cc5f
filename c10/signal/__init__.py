"""Signal processing, under the names that `torch.signal` has."""

from c10.signal import windows

__all__ = ["windows"]
