"""Which build of the inner loops this processor can run."""

import os

PLAIN = ",plain"  # as in C10_CPU_CAPABILITY=v3,plain: the level's own instructions and no others

cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>
    #define HAS(feature) __builtin_cpu_supports(feature)
    #define ALL(word, bits) (((word) & (bits)) == (bits))
    /* The highest level of which the processor has every feature. HAS also checks that the system
       saves the vector registers, but older compilers' HAS doesn't know the features read here. */
    static int x86_level(void) {
        unsigned a, b, d, basic = 0, extended = 0;
        __get_cpuid(1, &a, &b, &basic, &d);
        __get_cpuid(0x80000001, &a, &b, &extended, &d);
        if (!(HAS("sse3") && HAS("ssse3") && HAS("sse4.1") && HAS("sse4.2") && HAS("popcnt")
            && ALL(basic, bit_CMPXCHG16B) && ALL(extended, bit_LAHF_LM))) return 1;
        if (!(HAS("avx") && HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2")
            && ALL(basic, bit_F16C | bit_MOVBE | bit_XSAVE) && ALL(extended, bit_ABM))) return 2;
        return HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq")
            && HAS("avx512cd") ? 4 : 3;
    }
    /* Bits: AVX512_VNNI, AVX-VNNI and AVX512_BF16. */
    static int x86_extras(void) {
        unsigned a = 0, b, c = 0, d, first = 0;
        __get_cpuid_count(7, 0, &a, &b, &c, &d);
        if (a) __get_cpuid_count(7, 1, &first, &b, &a, &d);
        return (c >> 11 & 1) | (first >> 4 & 3) << 1;
    }
    #else
    static int x86_level(void) { return 0; }
    static int x86_extras(void) { return 0; }
    #endif
    """
    int x86_level()
    int x86_extras()


def capabilities() -> list[str]:
    """The instruction-set variants that this processor runs, the widest last."""
    cdef int highest = x86_level()
    if highest == 1:
        raise ImportError(
            "c10: expected a processor of level x86-64-v2 (SSE4.2 and POPCNT) or higher, got an "
            "older one; in a virtual machine, choose a newer CPU model, such as 'host'"
        )
    return [f"v{level}" for level in range(2, highest + 1)] or ["default"]


def capability() -> str:
    """The variant in use: the widest, unless C10_CPU_CAPABILITY names another."""
    available = capabilities()
    chosen = os.environ.get("C10_CPU_CAPABILITY") or max(available)
    chosen = chosen.lower().removeprefix("x86-64-").removesuffix(PLAIN)
    chosen = {"avx2": "v3", "avx512": "v4", "default": available[0]}.get(chosen, chosen)
    if chosen not in available:
        raise RuntimeError(f"C10_CPU_CAPABILITY: expected one of {available}, got {chosen!r}")
    return chosen


def is_plain() -> bool:
    return os.environ.get("C10_CPU_CAPABILITY", "").endswith(PLAIN)


def features() -> list[str]:
    """The processor's instructions for narrow products, unless C10_CPU_CAPABILITY forgoes them."""
    names = "avx512_vnni", "avx_vnni", "avx512_bf16"
    return [name for bit, name in enumerate(names) if x86_extras() >> bit & 1 and not is_plain()]
