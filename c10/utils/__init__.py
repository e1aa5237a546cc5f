"""Tools around a model: `data`, `checkpoint` and `_pytree`. Each loads on first use."""

from typing import TYPE_CHECKING

from c10.op.table import on_first_use

if TYPE_CHECKING:
    from c10.utils import _pytree as _pytree
    from c10.utils import checkpoint as checkpoint
    from c10.utils import data as data

on_first_use(globals(), {name: f"c10.utils.{name}" for name in ("_pytree", "checkpoint", "data")})
