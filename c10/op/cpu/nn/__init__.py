"""CPU kernels of the ops in `c10.op.nn`, in files of the same names."""

from c10.op.table import on_first_use

on_first_use(globals(), {"by_taps": f"{__name__}._by_taps", "volumes": f"{__name__}._volumes"})
