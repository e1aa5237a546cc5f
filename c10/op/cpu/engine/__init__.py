"""Drivers that run the inner loops over tensors of any layout and dtype, on several threads."""
