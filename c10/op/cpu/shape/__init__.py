"""CPU kernels of the ops in `c10.op.shape`, in files of the same names."""
