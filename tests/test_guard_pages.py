"""No op reads or writes past the ends of its tensors, on a build without sanitizers.

Each tensor lies against a page that can't be touched, so an overrun kills the process that runs
the ops. Results must stay 64-byte aligned, so the bytes between them and the page are checked.
"""

import ctypes
import mmap
import os
import subprocess
import sys
from contextlib import suppress

import pytest

import c10
from c10.op import declared
from c10.testing.samples import forms_of, leaves, sample

PAGE = mmap.PAGESIZE
CANARY = b"\xa5"
CASES = [(5, "float32", "transposed"), (19, "float32", "dense")]
protect = ctypes.CDLL(None).mprotect
protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(nbytes: int, at_end: bool) -> memoryview:
    """Bytes that end, or begin, at a page that faults."""
    inside = -(-nbytes // PAGE) * PAGE
    pages = mmap.mmap(-1, inside + 2 * PAGE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    assert protect(address, PAGE, 0) == protect(address + PAGE + inside, PAGE, 0) == 0
    start = PAGE + (inside - nbytes) * at_end
    return memoryview(pages)[start : start + nbytes]


class Fencing(c10.cpu.CPUAllocator):
    def __init__(self, at_end):
        self.at_end, self.sizes, self.overruns = at_end, {}, 0

    def allocate(self, nbytes):
        block = fenced(nbytes + -nbytes % 64, self.at_end)
        block[nbytes:] = CANARY * (-nbytes % 64)
        self.sizes[id(block)] = nbytes
        return block

    def deallocate(self, block):
        self.overruns += bool(bytes(block[self.sizes.pop(id(block)) :]).strip(CANARY))


def against_a_page(value, at_end):
    if not isinstance(value, c10.Tensor) or not value.numel():
        return value
    count = value.capacity() // value.element_size()
    flat = c10.frombuffer(fenced(count * value.element_size(), at_end), dtype=value.dtype)
    flat.copy_(value.as_strided((count,), (1,), 0))
    moved = flat.as_strided(value.shape, value.stride(), value.storage_offset()).detach()
    return moved.requires_grad_(value.is_floating_point())


def run_forward_and_backward(op, call, at_end):
    with suppress(RuntimeError, IndexError, ValueError, TypeError):
        moved = call.map(lambda value: against_a_page(value, at_end))
        with c10.no_grad():
            moved.run(op)
        for result in leaves(moved.run(op)):
            if result.requires_grad:
                result.backward(against_a_page(c10.ones_like(result), at_end).detach())
                break
        return True
    return False


def run_every_op(cases, at_end):
    allocator, ran = Fencing(at_end), 0
    for op in filter(forms_of, declared()):
        for n, dtype, layout in cases:
            print(op.name, n, dtype, layout, flush=True)
            try:
                call = sample(op, n, dtype=getattr(c10, dtype), layout=layout)
            except (RuntimeError, ValueError, TypeError):
                continue
            with c10.cpu.CPUContext(allocator):
                ran += run_forward_and_backward(op, call, at_end)
            del call
            assert not allocator.overruns
    return ran


@pytest.mark.parametrize("side", ["start", "end"])
def test_no_op_touches_memory_beside_its_tensors(side):
    environment = os.environ | {"PYTHONPATH": os.path.dirname(c10.__path__[0])}
    command = [sys.executable, "-W", "ignore", __file__, side]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, f"at {done.stdout.splitlines()[-1:]}: {done.stderr}"


if __name__ == "__main__":
    assert run_every_op(CASES, sys.argv[1] == "end") > len(declared())
