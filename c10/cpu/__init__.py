"""CPU memory and threads."""

from c10.cpu.allocator import CPUAllocator
from c10.cpu.contexts import CPUContext, context
from c10.cpu.heap import OutOfMemoryError, empty_cache, get_cache_limit, set_cache_limit
from c10.cpu.storage import TRACEMALLOC_DOMAIN, memory_stats, reset_peak_memory_stats

__all__ = [
    "TRACEMALLOC_DOMAIN",
    "CPUAllocator",
    "CPUContext",
    "OutOfMemoryError",
    "context",
    "empty_cache",
    "get_cache_limit",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_cache_limit",
]
