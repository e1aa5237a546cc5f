"""The mode that users derive from."""

from __future__ import annotations

from c10.op.dispatch import Op
from c10.op.state import Mode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class DispatchMode(Mode):
    """Inside `with mode:`, each op that this thread runs goes to `dispatch`, backward's included.

    Autograd has seen the op by then. The mode is off while its `dispatch` runs, and modes nest.
    """

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        """Return the op's result, usually `op.apply(args)`.

        `args` holds one checked value for each of `op.signature.names`, defaults filled in.
        """
        return op.apply(args)
