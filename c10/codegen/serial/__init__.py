"""Kernels as C99 functions for one thread, with every size fixed.

They come from the stages, fusion and expressions that GPUs use. `nests` lays out the operands of
products, `loops` and `tiles` print a group, and `dialect` has the prelude.

Note [Lanes]
The source has no vector types. Its innermost loops, marked LANES where their length is that of a
vector, have no branch and no dependence between steps, so compilers vectorise them without leave
to reorder sums. A sum along such a loop keeps one total for each lane, in a small array.
"""
