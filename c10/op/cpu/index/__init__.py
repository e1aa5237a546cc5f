"""CPU kernels of the ops in `c10.op.index`, in files of the same names."""
