"""CPU kernels of the ops in `c10.op.create`, in files of the same names."""
