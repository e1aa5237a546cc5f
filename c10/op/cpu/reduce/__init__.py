"""CPU kernels of the ops in `c10.op.reduce`, in files of the same names."""
