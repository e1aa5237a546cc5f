"""Kernels as C-like source, generated from a graph of primitives.

`stages` turns each call into a loop nest, `fusion` gathers those into groups, and `rows`, `tiles`
and `lines` print a group as one kernel. Sizes, strides and numbers are a kernel's arguments, so its
source depends only on the structure of its group. `serial` prints the same groups as plain C, for
one thread.
"""
