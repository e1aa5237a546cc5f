"""Storages on the memory of files and of other storages.

Note [Unaligned elements]
Many published files hold their tensors at odd offsets, and copying those would take far longer than
mapping them. So a storage may start at any address, and a kernel must not use an instruction that
needs its operand aligned to an element. On x86-64 and arm64 a compiler emits one only after peeling
a loop for alignment, which setup.py turns off.
"""

from __future__ import annotations

import operator
import os
from typing import Any

from c10.guts.dtype import dtypes
from c10.interop.borrowing import frombuffer
from c10.interop.files.mapping import FileMap, lend_again
from c10.op.tensor.storage import UntypedStorage

uint8 = dtypes["uint8"]


def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
    """The first `nbytes` of a file, mapped into memory.

    With `shared`, writes reach the file, which is made or lengthened if need be.
    """
    if (nbytes := operator.index(nbytes)) < 0:
        raise RuntimeError(f"from_file: expected nbytes of zero or more, got {nbytes}")
    try:
        descriptor = os.open(filename, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o600)
    except OSError as error:
        raise RuntimeError(f"from_file: cannot open {filename!r}: {error.strerror}") from error
    try:
        if (size := os.fstat(descriptor).st_size) < nbytes:
            if not shared:
                raise RuntimeError(f"from_file: expected a file of {nbytes} bytes, got {size}")
            os.ftruncate(descriptor, nbytes)
        if not nbytes:
            return UntypedStorage(device="cpu")
        data = FileMap(descriptor, nbytes, shared).lend(0, nbytes)
    finally:
        os.close(descriptor)
    return UntypedStorage._of(data)


def sliced(storage: UntypedStorage, part: slice) -> UntypedStorage:
    """Some of a storage's bytes, which keep the rest where they are."""
    if part.step not in (None, 1) or storage.device.type != "cpu":
        raise RuntimeError(
            f"storage: expected a slice of step 1 on the CPU, got {part} on {storage.device}"
        )
    data = storage._bytes()[part]
    lent = lend_again(data)  # A plan can keep what it prepares from such a part.
    return UntypedStorage._of(frombuffer(data, dtype=uint8) if lent is None else lent)
