"""What an op does, in terms that passes, lowerings and checks can act on: its `role=` keyword.

A role names the op's parameters. `args` is always one value for each parameter.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from c10.op.dispatch import Op


def _argument(op: Op, args: tuple[Any, ...], parameter: Any) -> Any:
    """The value of the parameter with this name. Anything but a name stands for itself."""
    return args[op.signature.names.index(parameter)] if type(parameter) is str else parameter


class _FromSource:
    def __init__(self, source: str | int) -> None:
        self._source = source

    def source(self, op: Op, args: tuple[Any, ...]) -> Any:
        return _argument(op, args, self._source)


class Copy(_FromSource):
    """The result, or the tensor written to, becomes `source`, broadcast and converted."""


class Fill(_FromSource):
    """A factory that sets every element to `source`: a parameter's name, or the number itself."""


class Empty:
    """A factory that leaves the elements uninitialised."""


class Join:
    """`op(tensors, dim)` lays the tensors end to end; if it `stacks`, along a new dimension."""

    def __init__(self, *, stacks: bool = False) -> None:
        self.stacks = stacks


class Product:
    """`alpha * left @ right + beta * addend`, with `right.mT` for `right` if it `transposes`."""

    def __init__(
        self,
        left: str,
        right: str,
        addend: str | None = None,
        beta: str | int = 1,
        alpha: str | int = 1,
        *,
        transposes: bool = False,
    ) -> None:
        self._operands, self.transposes = (left, right, addend, beta, alpha), transposes
        self.factors = left, right

    def operands(self, op: Op, args: tuple[Any, ...]) -> list[Any]:
        """`left`, `right`, `addend` (or None), `beta` and `alpha`."""
        return [_argument(op, args, parameter) for parameter in self._operands]


class ChannelAffine:
    """`op(input, mean, variance, weight, bias, eps)` is batch norm with given statistics."""


class IndexedWrite:
    """Changes only the elements that the op `reader` gives for its input and the parameters
    `where`. The op `writer` takes those arguments and such elements, and puts them back."""

    def __init__(self, reader: str, writer: str, *where: str) -> None:
        self.reader, self.writer, self._where = reader, writer, where

    def where(self, op: Op, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([_argument(op, args, parameter) for parameter in self._where])


class Fold:
    """Reduces dimensions of its input to one result. Each such Reduction has this role."""


class Convolution:
    """Its first operand and its result may each have the channels last, and no bit changes."""


class Pool:
    """Treats each channel by itself, and gives the same bits if the channels are last."""


class RowWise:
    """Works on whole rows of its input, and gives the same bits however the input is laid out."""


class Neutral:
    """`op(x, value)` is `x`, bit for bit, and so is `op(value, x)` if the op `commutes`."""

    def __init__(self, value: int, *, commutes: bool = False) -> None:
        self.value, self.commutes = value, commutes


class Involution:
    """`op(op(x))` is `x`, bit for bit."""


class Reinterpret:
    """A view that depends on where its input lies in the storage, as `as_strided` does."""


class Decomposition:
    """Gives vectors whose signs are a matter of choice, so two devices may differ in them."""


class Grow:
    """Changes a tensor's size in place, and leaves any new elements uninitialised."""


class Memory:
    """Reports or frees a tensor's memory, so the outcome depends on the device's allocator."""
