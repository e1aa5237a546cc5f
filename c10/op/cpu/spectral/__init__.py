"""CPU kernels of the ops in `c10.op.spectral`, in files of the same names."""
