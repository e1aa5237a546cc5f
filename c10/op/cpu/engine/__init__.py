"""What runs the inner loops over tensors of any layout and dtype, on several threads."""
