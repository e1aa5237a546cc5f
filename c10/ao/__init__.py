"""Quantisation, under PyTorch's name for it."""

from c10.ao import nn, quantization
