"""Ops in which each element of the result depends on one element of each operand."""
