"""CPU kernels of the ops in `c10.op.elementwise`, in files of the same names."""
