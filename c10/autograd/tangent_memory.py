"""The tangent of a tensor and of all its views, which see one another's writes."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.autograd.batching.level import batched_like
from c10.op.formats import contiguous_format
from c10.op.shape.aliasing import Stretch, Window, is_dense, paired, window_of_parts
from c10.op.table import ops


class TangentMemory:
    """Tangents by position in the primal's storage, read and written through windows on it.

    Most tensors are only ever read whole, so `value` is kept as a rule returned it, and no op
    writes to it. The first view lays it out in `flat` as the primal is laid out. The first write
    to a part makes `flat` a private copy, which later ones change in place. None stands for zeros.

    Once it has had both a real and a complex window, it keeps the real parts.
    """

    __slots__ = ("flat", "is_complex", "is_handed_out", "is_private", "stretch", "value", "window")

    def __init__(
        self, window: Window, is_complex: bool, value: Tensor | None, is_handed_out: bool
    ) -> None:
        self.is_complex = is_complex
        self.window, self.value, self.is_private = window, value, False
        self.flat: Tensor | None = None
        self.is_handed_out = is_handed_out

    def hand_out(self) -> None:
        """Before a user gets `value`, to keep or to change: a rule may have returned its input."""
        if self.value is not None and not self.is_handed_out:
            self.value, self.flat, self.is_handed_out = self.value.clone(), None, True

    def read(self, window: Window, is_complex: bool) -> Tensor | None:
        if is_complex and not self.is_complex:
            parts = self.read(window_of_parts(window), False)
            return None if parts is None else paired(parts)
        if self.is_complex and not is_complex:
            self._keep_parts()
        if self.value is not None and window == self.window:
            return self.value
        if 0 in window[0] or (flat := self._covering(window)) is None:
            return None
        part = self.stretch.through(flat, window)
        return part.clone() if self.is_private else part

    def write(self, window: Window, is_complex: bool, value: Tensor | None) -> None:
        if is_complex and not self.is_complex:
            window = window_of_parts(window)
            value = None if value is None else ops.view_as_real(value)
        elif self.is_complex and not is_complex:
            self._keep_parts()
        if window == self.window:
            self.value, self.flat, self.is_private, self.is_handed_out = value, None, False, False
            return
        if 0 in window[0]:
            return
        flat = self._covering(window)
        if flat is None:
            if value is None:
                return
            self.stretch = Stretch(window, *[self.window] * (0 not in self.window[0]))
            flat = value.new_zeros(self.stretch.length)
        elif not self.is_private:
            flat = flat.clone(memory_format=contiguous_format)
        self.value, self.flat, self.is_private = None, batched_like(flat, (value,)), True
        self.stretch.through(self.flat, window).copy_(0 if value is None else value)

    def _keep_parts(self) -> None:
        self.window, self.is_complex = window_of_parts(self.window), False
        if self.value is not None:
            self.value = ops.view_as_real(self.value)
        if self.flat is not None:
            self.flat = ops.view_as_real(self.flat).view(-1)
            self.stretch = Stretch(((2 * self.stretch.length,), (1,), 2 * self.stretch.start))

    def _covering(self, window: Window) -> Tensor | None:
        """`flat`, with zeros added if `as_strided` has made a window that reaches beyond it."""
        if self.flat is None:
            if self.value is None or 0 in self.window[0]:
                return None
            self.stretch = Stretch(self.window)
            self.flat = self._laid_out(self.value)
        if not (old := self.stretch).holds(window):
            new = Stretch(window, ((old.length,), (1,), old.start))
            before = old.start - new.start
            self.flat = ops.constant_pad_nd(self.flat, (before, new.length - old.length - before))
            self.stretch = new
        return self.flat

    def _laid_out(self, value: Tensor) -> Tensor:
        sizes, strides, _ = self.window
        if value.is_contiguous() and value.stride() == strides:
            return value.view(-1)
        if not is_dense(self.window):
            return self.stretch.gathered(value, self.window)
        order = sorted(range(len(sizes)), key=lambda dim: -strides[dim])
        return value.permute(order).contiguous().view(-1)
