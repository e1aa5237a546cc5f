"""`to_c`: a function as a C99 header and source file.

`lowering` turns its graph into calls of generated kernels, `layout` gives every buffer a place, and
`source` and `header` print the files.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from c10.export.capturing import capture
from c10.export.plain_c.header import check_name, header_text
from c10.export.plain_c.layout import Layout
from c10.export.plain_c.lowering import lowered
from c10.export.plain_c.source import source_text
from c10.interop.serialization import replacing


def to_c(
    fn: Callable[..., Any],
    example_inputs: Any,
    folder: str | os.PathLike[str],
    name: str = "model",
    *,
    strict: bool = True,
) -> tuple[Path, Path]:
    """Write `fn`, for inputs of these shapes and dtypes, as `NAME.h` and `NAME.c` in `folder`.

    `example_inputs` is a tuple of arguments, or a single one. Returns the paths of the two files.
    Unless `strict` is False, `fn` may reach nothing that would make a trace run eagerly.
    """
    check_name(name)
    paths = Path(folder, f"{name}.h"), Path(folder, f"{name}.c")
    args = example_inputs if type(example_inputs) in (tuple, list) else (example_inputs,)
    layout = Layout(lowered(capture(fn, args, caller="to_c", strict=strict)))
    texts = header_text(layout, name), source_text(layout, name)
    os.makedirs(folder, exist_ok=True)
    with replacing(str(paths[0])) as header, replacing(str(paths[1])) as source:
        for draft, text in zip((header, source), texts, strict=True):
            Path(draft).write_text(text, "ascii")
    return paths
