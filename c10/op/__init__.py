"""Ops and their dispatcher. Names no backend.

The modules here are the mechanism. Each topic's folder declares ops, which importing this package
publishes.
"""

from c10.op.table import FUNCTION, LINALG, NN, declared, exported, import_modules, ops

__all__ = ["FUNCTION", "LINALG", "NN", "declared", "exported", "ops"]

TOPICS = ("tensor", "create", "shape", "index", "elementwise", "reduce", "linalg", "nn")

for _topic in TOPICS:
    import_modules(f"{__name__}.{_topic}")
for _op in vars(ops).values():
    _op.is_built_in = True
