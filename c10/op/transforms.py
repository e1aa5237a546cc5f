"""Values for an op's keywords `tangent=`, `complex=` and `batch=`. See docs/declaring-ops.md.

A batching rule is `rule(level, op, args)`, where `level` is a `c10.autograd.batching.level.Level`.
It returns what the op would for one example, as batched tensors, or NotImplemented.
"""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.formats import contiguous_format
from c10.op.registry import backend_of_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from c10.op.dispatch import Op

    Args = tuple[Any, ...]

# The op is linear in all the parameters that its derivative names, taken together.
LINEAR = "linear"

# How an op takes complex tensors where it has no kernel for them.
AS_IS = "as is"  # All its kernels take them, on every device.
ON_HOST = "on host"  # As AS_IS on the host, to which tensors of other devices are moved.
DEFINITION = "definition"  # Its usual definition serves.
# The modules that hold a definition under the op's name, and load when one is needed.
ELEMENTARY = "c10.op.complex._elementary"
GENERAL = "c10.op.complex._general"


# How an op takes uint16, uint32 and uint64, if not by its definition. See Note [Unsigned integers].
MODULAR = "modular"  # It only moves, adds and multiplies, so signed integers give the same bits.
ORDERED = "ordered"  # It only compares and picks values.
POSITIONS = "positions"  # The same, but it returns no values.
COUNTS = "counts"  # Its integers are indices or counts, to be taken as int64.
BY_FUNCTION = "by function"  # `c10.op.unsigned` has a function of its name.


class Partwise:
    """The op is linear in these parameters, and runs on their real and imaginary parts in turn."""

    def __init__(self, *names: str) -> None:
        self.names = names


PARTWISE = Partwise("input")


class Bilinear:
    """The op is a product of two parameters, plus any others that its derivative names."""

    def __init__(self, left: str, right: str) -> None:
        self.factors = left, right


def readable(value: Tensor) -> Tensor:
    """Under vmap, the values of all examples; otherwise the tensor itself."""
    while hasattr(backend := backend_of_tensor(value), "physical"):
        value = backend.physical(value)
    return value


def leading(level: Any, op: Op, args: Args) -> Any:
    """For an op that already treats the leading dimensions of its tensors as a batch."""
    return level.batched(op.apply(level.whole(args)))


def along(*dims: str, adds: int = 0) -> Callable[..., Any]:
    """For an op that only works along the dimensions that these parameters give.

    They count among the dimensions of its tensors, and as many more as it `adds`.
    """

    def rule(level: Any, op: Op, args: Args) -> Any:
        tensors = args[0] if type(args[0]) is tuple else [a for a in args if isinstance(a, Tensor)]
        count = tensors[0].ndim + adds
        if not count or any(tensor.ndim != tensors[0].ndim for tensor in tensors):
            return NotImplemented
        if op.is_view:
            return level.view(op, args, lambda _: op.apply(level.past_batch(op, args, dims, count)))
        return level.batched(op.apply(level.past_batch(op, args, dims, count)))

    return rule


def same_order(level: Any, op: Op, args: Args) -> Any:
    """For a view that leaves the elements in their order."""
    return level.view(op, args, lambda view: level.physical(args[0]).view(level.size, *view.shape))


def like_input(level: Any, op: Op, args: Args) -> Any:
    """For an op that makes a tensor of its input's shape, and takes a memory format last."""
    # The batch goes outermost, so that the examples have the strides that they would alone.
    return level.batched(op.apply((level.physical(args[0]), *args[1:-1], contiguous_format)))


def on_input_alone(level: Any, op: Op, args: Args) -> Any:
    """As `leading`, where only the first argument has such dimensions and the others are shared."""
    if any(map(level.has, args[1:])):
        return NotImplemented
    return level.batched(op.apply((level.physical(args[0]), *args[1:])))
