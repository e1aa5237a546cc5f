"""Where each buffer lies in the caller's block.

Note [Failed calls]
The block holds the tensors that last from call to call, and then scratch. Outputs, and arguments
that the function writes to, are computed in scratch and copied out once nothing can fail. A lasting
tensor that is written before the last check has a backup, from which a failed call restores it. A
function that can fail also clears its scratch, so a failed call changes no byte of the block.
"""

from __future__ import annotations

from c10.export.errors import ExportError
from c10.export.plain_c.lowering import Program
from c10.ir.node import Buffer
from c10.ir.passes.buffer_reuse import ALIGNMENT, share_memory

MAX_BYTES = (1 << 31) - ALIGNMENT  # of the block, and of the constants


def size_of(buffer: Buffer) -> int:
    low, high = buffer.root.span()
    return high - low


class Layout:
    def __init__(self, program: Program) -> None:
        self.program, calls = program, program.calls
        self.starts: dict[Buffer, int] = {}  # of the lowest byte of each
        self.size = 0
        for value in program.state:
            self.starts[value.buffer] = self._take(value.buffer)
        self.scratch = self.size
        checks = [at for at, call in enumerate(calls) if call.template.can_fail]
        self.can_fail = bool(checks)
        first_writes: dict[Buffer, int] = {}
        for at, call in enumerate(calls):
            for pointer in call.pointers:
                if pointer.is_written:
                    first_writes.setdefault(pointer.buffer, at)
        early = [b for b in self.starts if checks and first_writes.get(b, len(calls)) <= checks[-1]]
        self.backups = {buffer: self._take(buffer) for buffer in early}
        self.inputs = {value.buffer: at for at, value in enumerate(program.arguments)}
        self.updated = [buffer for buffer in self.inputs if buffer in first_writes]
        self.starts |= {buffer: self._take(buffer) for buffer in self.updated}

        spans: dict[Buffer, tuple[int, int]] = {}
        for at, users in enumerate([*(call.pointers for call in calls), program.outputs]):
            for buffer in (user.buffer for user in users):  # type: ignore[attr-defined]
                if not (buffer in self.starts or buffer in self.inputs) and buffer.constant is None:
                    spans[buffer] = spans.get(buffer, (at,))[0], at
        offsets, nbytes = share_memory(spans.items(), size_of)
        self.starts |= {buffer: self.size + offset for buffer, offset in offsets.items()}
        self.size = max(self.size + nbytes, ALIGNMENT)
        constants = {
            p.buffer for call in calls for p in call.pointers if p.buffer.constant is not None
        }
        largest = max(self.size, self.scratch + sum(map(size_of, constants)))
        if largest > MAX_BYTES:
            raise ExportError(
                f"to_c: expected a state and constants of under 2 GiB, got {largest} bytes"
            )

    def _take(self, buffer: Buffer) -> int:
        start = self.size
        self.size += size_of(buffer) + -size_of(buffer) % ALIGNMENT
        return start
