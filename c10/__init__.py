"""A small, fast tensor core with PyTorch's API and gradients."""
