"""CPU kernels, which importing this package registers.

The kernels of the ops that `c10/op/TOPIC/FILE` declares are in `c10/op/cpu/TOPIC/FILE`.
"""

from c10.op import TOPICS
from c10.op.table import import_modules

for _topic in TOPICS:
    import_modules(f"{__name__}.{_topic}")
