"""Holds only `torch.py`, so that this folder can go on `sys.path`."""
