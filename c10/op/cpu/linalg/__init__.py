"""CPU kernels of the ops in `c10.op.linalg`, in files of the same names."""
