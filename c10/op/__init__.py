"""Ops and their dispatcher. Names no backend.

The modules here are the mechanism. Each topic's folder declares ops, which importing this package
publishes.
"""

from c10.op.table import FUNCTION, LATE_FILES, LINALG, NN, declared, exported, import_topics, ops

__all__ = ["FUNCTION", "LINALG", "NN", "declared", "exported", "ops"]

import_topics(__name__, but=LATE_FILES)
for _op in vars(ops).values():
    _op.is_built_in = True
