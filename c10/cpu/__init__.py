"""CPU memory and threads."""

from c10.cpu.allocator import CPUAllocator
from c10.cpu.contexts import CPUContext, context
from c10.cpu.heap import OutOfMemoryError
from c10.cpu.memory import (
    TRACEMALLOC_DOMAIN,
    empty_cache,
    get_cache_limit,
    memory_stats,
    reset_peak_memory_stats,
    set_cache_limit,
)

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
