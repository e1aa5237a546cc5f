"""Ways for a function to leave Python: as a saved graph, as plain C, or as ONNX."""

from c10.export.errors import ExportError as ExportError
from c10.op.table import on_first_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from c10.export.plain_c import to_c as to_c

on_first_use(globals(), {"to_c": "c10.export.plain_c:to_c"})
