"""What users see and set of CPU memory."""

from cpython.number cimport PyNumber_Index

from c10._tensor cimport Tensor
from c10.cpu.heap cimport cache_limit, cached_bytes, limit_cache, release_cached, uncached
from c10.cpu.storage cimport DOMAIN, CPUStorage, account
from c10.cpu.tensor_impl cimport clear_shelves

TRACEMALLOC_DOMAIN = DOMAIN


def memory_stats() -> dict:
    """The bytes that storages hold now and held at most, the bytes cached, and blocks made."""
    return {
        "live_bytes": account.live_bytes,
        "peak_bytes": account.peak_bytes,
        "cached_bytes": cached_bytes(),
        "allocations": account.allocations,
    }


def reset_peak_memory_stats() -> None:
    """Start `peak_bytes` again from what is live now."""
    account.peak_bytes = account.live_bytes


def empty_cache() -> None:
    """Give every cached block back to the system."""
    clear_shelves()
    release_cached()


def bypass_cache(Tensor tensor not None) -> None:
    """Let the tensor's memory go back to the system when it is freed, as none will reuse it."""
    storage = tensor.impl.storage
    if isinstance(storage, CPUStorage):
        (<CPUStorage>storage).deleter = uncached((<CPUStorage>storage).deleter)


def get_cache_limit() -> int:
    """The most bytes of freed blocks that are kept for reuse."""
    return cache_limit()


def set_cache_limit(nbytes) -> None:
    """Keep at most `nbytes` of freed blocks for reuse. With 0, every block is a `malloc`."""
    if PyNumber_Index(nbytes) < 0:
        raise ValueError(f"set_cache_limit: expected zero or more bytes, got {nbytes}")
    limit_cache(min(PyNumber_Index(nbytes), 2**62))
    clear_shelves()
