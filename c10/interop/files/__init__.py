"""Tensors in files: PyTorch's zip format, and safetensors."""
