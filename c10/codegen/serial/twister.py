"""The kernel that takes numbers from a Mersenne Twister. See Note [PyTorch's streams].

A "twist" stage has one buffer, which starts with a copy of an earlier Twister. It moves that copy
on, and stores the numbers after it. So each stage writes one buffer, as all others do.
"""

from __future__ import annotations

import struct

from c10.codegen.printer import stored_type
from c10.codegen.serial.printer import Call, LoopPrinter
from c10.codegen.target import Target
from c10.codegen.terms import Stage

WORDS = 624
# After the words: the next one's position, how many are unused, whether a normal number waits,
# padding, and that number as a double.
STATE_WORDS = WORDS + 6
# For each law: an element, from the Twister and the term's other argument.
_ELEMENTS = {
    "short fraction": "(float)(i32)(twisted_u32({0}) & 0xffffff) * 0x1p-24f",
    "fraction": "twisted_fraction_double({0})",
    "fraction if": "{1} ? twisted_fraction_double({0}) : 0",
    "paired normal": "twisted_normal_double({0})",
    "integer": "twisted_below_u64({0}, {1})",
    "one word": "twisted_u32({0})",
}
# These follow c10/op/cpu/loops/twister.pyx.
FUNCTIONS = {
    "renew": """
FUNCTION void renew_u32(u32* w) {
    for (int i = 0; i < 624; i++) {
        u32 next = w[i < 623 ? i + 1 : 0], far = w[i < 227 ? i + 397 : i - 227];
        w[i] = far ^ ((w[i] & 0x80000000u) | (next & 0x7fffffffu)) >> 1 ^ (next & 1) * 0x9908b0dfu;
    }
    w[624] = 0, w[625] = 624;
}""",
    "twisted": """
INLINE u32 twisted_u32(u32* w) {
    if (!w[625]) renew_u32(w);
    u32 word = w[w[624]++];
    w[625]--;
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}""",
    "twisted_pair": """
INLINE u64 twisted_pair_u64(u32* w) {
    u64 high = twisted_u32(w);
    return high << 32 | twisted_u32(w);
}""",
    "twisted_fraction": """
INLINE T twisted_fraction_T(u32* w) {
    return (T)(i64)(twisted_pair_u64(w) & 0x1fffffffffffffu) * 0x1p-53;
}""",
    "twisted_below": """
/* A span of 0 stands for 2**64. */
INLINE u64 twisted_below_u64(u32* w, u64 span) {
    if (span && span < 1ul << 28) return twisted_u32(w) % (u32)span;
    return span ? twisted_pair_u64(w) % span : twisted_pair_u64(w);
}""",
    "twisted_normal": """
/* Box-Muller gives a pair, whose second number waits in the state. */
FUNCTION T twisted_normal_T(u32* w) {
    T waiting;
    if (!(w[626] = !w[626])) return memcpy(&waiting, w + 628, 8), waiting;
    T angle = 6.283185307179586 * twisted_fraction_T(w);
    T radius = sqrt(-2 * log(1 - twisted_fraction_T(w)));
    waiting = radius * sin(angle);
    memcpy(w + 628, &waiting, 8);
    return radius * cos(angle);
}""",
    "twisted_order": """
FUNCTION void twisted_order_T(u32* w, T* out, u32 count) {
    for (u32 i = 0; i < count; i++) out[i] = i;
    for (u32 i = 0; i + 1 < count; i++) {
        u32 j = i + twisted_u32(w) % (count - i);
        T first = out[i];
        out[i] = out[j], out[j] = first;
    }
}""",
}
SEEDING = """\
static void seed_twister(u32* w, u64 seed) {
    memset(w, 0, 2520);
    w[0] = (u32)seed;
    for (u32 i = 1; i < 624; i++) w[i] = 1812433253u * (w[i - 1] ^ w[i - 1] >> 30) + i;
}
"""


def state_words(state: bytes) -> list[int]:
    """A Twister's STATE_WORDS, from the bytes of its generator's `get_state`."""
    _, left, _, position, *words, _, low, high, _, waits = struct.unpack_from(
        f"<QiiQ{WORDS}QQIIQi", state
    )
    return [*words, position, left - 1, waits, 0, low, high]


def twist_call(stage: Stage, target: Target) -> Call:
    """The term's op is a law, and its first argument loads the earlier Twister."""
    printer, (law,), place = LoopPrinter(target, [stage]), stage.terms, stage.target.data
    earlier = printer.pointer(law.args[0].data.buffer, "u32")
    twister = printer.pointer(place.buffer, "u32")
    out = printer.pointer(place.buffer, stored_type(place.dtype), place.offset)
    printer.written.add(place.buffer)
    printer.stored |= {twister, out}
    printer.line(f"memcpy({twister}, {earlier}, {4 * STATE_WORDS});")
    if law.op == "permutation":
        printer.line(f"twisted_order_i64({twister}, {out}, {stage.count});")
        return printer.call("draw")
    with printer.loops(range(len(stage.sizes)), is_vector=False):
        element = _ELEMENTS[law.op].format(twister, *map(printer.value, law.args[1:]))
        printer.line(f"{out}[{printer.offset(place.strides)}] = {element};")
    return printer.call("draw")
