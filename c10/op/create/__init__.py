"""Ops that make new tensors: from a shape, a range, data or random numbers."""
