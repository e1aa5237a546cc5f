"""The devices "cuda" and "opencl": one backend of generated kernels, over two thin runtimes."""
