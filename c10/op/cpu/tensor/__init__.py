"""CPU kernels of the ops in `c10.op.tensor`, in files of the same names."""
