"""Batches of sequences of different lengths, padded or packed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import c10
from c10 import Tensor


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The permutation that undoes this one, or None for None."""
    return None if permutation is None else permutation.argsort()


class PackedSequence(_PackedFields):
    """The elements of each time step in turn, longest sequence first, without padding.

    `batch_sizes` counts the sequences still going at each step. The two permutations lead from
    the caller's order to longest-first and back, and are None if those are the same.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        data = self.data.to(*args, **kwargs)
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self) -> PackedSequence:
        return self.to("cuda")

    @property
    def is_cuda(self) -> bool:
        return self.data.device.type == "cuda"

    def double(self) -> PackedSequence:
        return self.to(c10.float64)

    def float(self) -> PackedSequence:
        return self.to(c10.float32)

    def half(self) -> PackedSequence:
        return self.to(c10.float16)

    def long(self) -> PackedSequence:
        return self.to(c10.int64)

    def int(self) -> PackedSequence:
        return self.to(c10.int32)

    def short(self) -> PackedSequence:
        return self.to(c10.int16)

    def char(self) -> PackedSequence:
        return self.to(c10.int8)

    def byte(self) -> PackedSequence:
        return self.to(c10.uint8)


def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences, padding each to the length of the longest."""
    sequences = list(sequences)
    if not sequences or padding_side not in ("left", "right"):
        raise RuntimeError(
            "pad_sequence: expected some sequences and side 'left' or 'right', "
            f"got {len(sequences)} and {padding_side!r}"
        )
    longest = max(map(len, sequences))
    filler = sequences[0].new_full((longest, *sequences[0].shape[1:]), padding_value)
    order = 1 if padding_side == "right" else -1
    # The first sequence's dtype is kept, unless that would drop fractions or imaginary parts.
    dtype = filler.dtype
    rows = [row.to(dtype) if c10.can_cast(row.dtype, dtype) else row for row in sequences]
    rows = [c10.cat([row, filler[len(row) :]][::order]) for row in rows]
    return c10.stack(rows, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


def _present(counts: Tensor, device: Any) -> Tensor:
    """A mask whose row i starts with counts[i] true values. The first count is the largest."""
    return (c10.arange(int(counts[0]), device="cpu") < counts.unsqueeze(1)).to(device)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack a padded batch. With `enforce_sorted` the lengths must not increase."""
    lengths = c10.as_tensor(lengths, dtype=c10.int64, device="cpu")
    if batch_first:
        input = input.transpose(0, 1)
    steps, batch = input.shape[:2]
    if lengths.shape != (batch,) or not batch or lengths.min() < 1 or lengths.max() > steps:
        raise RuntimeError(
            f"pack_padded_sequence: expected {batch} lengths from 1 to {steps}, "
            f"got {lengths.tolist()}"
        )
    descending, order = lengths.sort(descending=True, stable=True)
    orders: tuple[Tensor, ...] = ()
    if not enforce_sorted:
        orders = (order.to(input.device), order.argsort().to(input.device))
        input = input.index_select(1, orders[0])
    elif not descending.equal(lengths):
        raise RuntimeError(
            "pack_padded_sequence: expected lengths in decreasing order, or enforce_sorted=False, "
            f"got {lengths.tolist()}"
        )
    present = _present(descending, "cpu").T
    data = input[: len(present)][present.to(input.device)]
    return PackedSequence(data, present.sum(1), *orders)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`. Returns the padded batch and the lengths."""
    data, batch_sizes, _, order = sequence
    missing = 0 if total_length is None else total_length - len(batch_sizes)
    if missing < 0:
        raise ValueError(
            f"pad_packed_sequence: expected a total_length of {len(batch_sizes)} or more, "
            f"got {total_length}"
        )
    present = _present(c10.cat([batch_sizes, batch_sizes.new_zeros(missing)]), data.device)
    padded = data.new_full((*present.shape, *data.shape[1:]), padding_value)
    padded[present] = data
    if order is not None:
        padded, present = padded.index_select(1, order), present.index_select(1, order)
    return padded.transpose(0, 1) if batch_first else padded, present.sum(0).cpu()


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
