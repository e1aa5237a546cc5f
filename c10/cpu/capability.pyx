"""Which build of the inner loops this processor can run."""

import os

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    static int x86_level(void) {
        if (!(HAS("avx2") && HAS("fma") && HAS("bmi2"))) return 2;
        return HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq") ? 4 : 3;
    }
    #else
    static int x86_level(void) { return 0; }
    #endif
    """
    int x86_level()


def capabilities() -> list[str]:
    """The instruction-set variants that this processor runs, the widest last."""
    return [f"v{level}" for level in range(2, x86_level() + 1)] or ["default"]


def capability() -> str:
    """The variant in use: the widest, unless C10_CPU_CAPABILITY names another."""
    available = capabilities()
    chosen = os.environ.get("C10_CPU_CAPABILITY") or max(available)
    chosen = chosen.lower().removeprefix("x86-64-")
    chosen = {"avx2": "v3", "avx512": "v4", "default": available[0]}.get(chosen, chosen)
    if chosen not in available:
        raise RuntimeError(f"C10_CPU_CAPABILITY: expected one of {available}, got {chosen!r}")
    return chosen
