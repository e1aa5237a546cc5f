"""CPU kernels of the ops in `c10.op.nn`, in files of the same names."""
