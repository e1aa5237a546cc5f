"""The backend of a GPU: its storage, and which kernel each op gets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from c10._tensor import Tensor
from c10.backend.settings import are_deterministic_algorithms_enabled
from c10.gpu.backend import StorageBackend
from c10.gpu.calls import FunctionPrograms, PointwisePrograms, Programs, ReductionPrograms
from c10.gpu.planner import Planner
from c10.guts.dtype import dtypes
from c10.op import ops
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.reduction import Reduction
from c10.op.structured import Structured
from c10.op.table import declared


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise RuntimeError(
            f"device {name!r}: expected the packages of c10's extra {name!r}, got none ({error}); "
            f'install them with `pip install ".[{name}]"` in a clone of c10'
        ) from None


class GPU(StorageBackend):
    """One device of a runtime. Each op is its definition, inlined, fused and compiled once."""

    takes_numbers = True

    def __init__(self, kind: Any, index: int = 0) -> None:
        self.kind, self.devices = kind, kind.devices()
        if not self.devices:
            raise RuntimeError(f"{kind.name}: expected a device, got none")
        self.runtime = runtime = kind(self.devices[index])
        widest = runtime.target.widest_float.itemsize
        basic = [d for d in dtypes.values() if d.is_basic]
        supported = [d for d in basic if not d.is_floating_point or d.itemsize <= widest]
        super().__init__(kind.name, runtime.blocks, dtypes=supported, index=index)
        self.is_accelerator = runtime.is_gpu
        self.planner = Planner(self, runtime)
        self.programs: dict[Op, Programs] = {}
        for op in declared():
            if (
                type(op) is Op
                and op.mutates
                and not op.changes_geometry
                and op.definition_calls_ops
            ):
                super().register(op, FunctionPrograms(self._programs(op)), replaceable=True)
        if are_deterministic_algorithms_enabled():
            self.set_deterministic(True)

    def _programs(self, op: Op) -> Programs:
        if op not in self.programs:
            self.programs[op] = Programs(op, self.planner, self.runtime.blocks)
        return self.programs[op]

    def fallback(self, op: Op) -> Any:
        if op is ops.nonzero:
            return self._nonzero
        if op.dynamic or not op.is_built_in or (op.is_primitive and not self.planner.keeps(op)):
            return self.on_cpu(op) if op.is_primitive else None
        if isinstance(op, Pointwise) or op is ops.copy_:
            return PointwisePrograms(self._programs(op))
        if isinstance(op, Reduction):
            return ReductionPrograms(self._programs(op))
        kernel = FunctionPrograms(self._programs(op)) if isinstance(op, Structured) else None
        if kernel is None or op is not ops.draw:
            return kernel
        shuffle = self.on_cpu(op)  # Fisher-Yates is one swap after another.
        return lambda *args: (shuffle if args[1] == "permutation" else kernel)(*args)

    def register(self, op: Any, kernel: Any = None, *, replaceable: bool = False) -> Any:
        found = super().register(op, kernel, replaceable=replaceable)
        for programs in list(self.programs.values()):  # They may have inlined the op.
            programs.clear()
        return found

    def _nonzero(self, out: Tensor, input: Tensor) -> Tensor:
        """Every step but the last has a size that is known beforehand."""
        total, chosen = input.numel(), (input != 0).reshape(-1)
        if not total or not input.ndim:
            return out.new_empty((int(chosen.sum()), input.ndim))
        ranks = chosen.cumsum(0)
        found = ops.zeros(total + 1, dtype=out.dtype, device=self.device)
        found[ops.where(chosen, ranks - 1, total)] = ops.arange(total, device=self.device)
        rest, columns = found[: int(ranks[-1])], []
        for size in reversed(input.shape[1:]):
            columns.append(rest % size)
            rest = rest // size
        return ops.stack([rest, *reversed(columns)], 1)

    def set_deterministic(self, enabled: bool) -> None:
        """Threads that write to one element do so in any order, so then the CPU does the writes."""
        op = ops.index_put
        kernel = self.on_cpu(op) if enabled else FunctionPrograms(self._programs(op))
        self.register(op, kernel, replaceable=not enabled)

    def lowering(self) -> Planner:
        return self.planner

    def device_count(self) -> int:
        return len(self.devices)

    def make_device(self, index: int) -> GPU:
        return type(self)(self.kind, index)

    def properties(self) -> dict[str, Any]:
        runtime = self.runtime
        sizes = {"total_memory": runtime.capacity, "multi_processor_count": runtime.target.units}
        return runtime.properties | sizes

    def synchronize(self) -> None:
        self.check_usable()
        self.runtime.wait()
        self.runtime.raise_reported_error()

    def address_of(self, tensor: Tensor) -> int:
        return getattr(self.buffer(tensor), "address", 0)

    def dlpack_device(self) -> tuple[int, int] | None:
        return self.runtime.dlpack_type and (self.runtime.dlpack_type, self.device.index)

    def lend(self, tensor: Tensor, stream: int | None) -> None:
        self.check_usable()
        super().lend(tensor, stream)
        if stream != -1:
            self.runtime.order(self.runtime.stream, stream)

    def borrow(self, address: int, nbytes: int, owner: Any, readonly: bool) -> Tensor:
        self.check_usable()
        self.runtime.order(None, self.runtime.stream)
        return super().borrow(address, nbytes, owner, readonly)

    def counts(self) -> dict[str, int]:
        runtime = self.runtime
        copies = {"uploads": runtime.blocks.uploads, "downloads": runtime.blocks.downloads}
        return {"launches": runtime.launches, **copies, "compiles": runtime.compiles}

    def memory_stats(self) -> dict[str, int]:
        return self.runtime.blocks.stats()

    def reset_peak_memory_stats(self) -> None:
        self.runtime.blocks.reset_peaks()

    def empty_cache(self) -> None:
        self.runtime.blocks.empty_cache()
