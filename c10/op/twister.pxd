# The state of PyTorch's CPU generator.
#
# Note [PyTorch's streams]
# PyTorch takes 32-bit words one after another from a Mersenne Twister (Matsumoto and Nishimura,
# 1998). To give its numbers, a sampler must use as many words as PyTorch's does, in the same order
# and by the same formula. So a sampler whose own way differs asks `follows_pytorch` first. A draw
# holds the GIL from its first word to its last, which keeps threads from sharing words.
# Other devices can't draw in sequence. They use Threefry with the same seed, and leave the Twister
# where it is, as PyTorch's GPU draws do.

from libc.stdint cimport uint32_t

cdef enum:
    TWISTER_WORDS = 624

cdef struct Twister:
    uint32_t words[<int>TWISTER_WORDS]
    int next  # the first word that has not been used
    int unused  # how many follow from there, before all must be made anew
    bint has_normal  # Box-Muller gives pairs, and the second waits for the next draw
    double normal
