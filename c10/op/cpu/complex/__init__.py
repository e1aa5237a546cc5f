"""CPU kernels for complex tensors."""
