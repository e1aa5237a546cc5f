"""The runtime of the device "opencl". See Note [Addresses]."""

from __future__ import annotations

import struct
import threading
import warnings
from itertools import count
from typing import Any

from c10.codegen.target import ADDRESS_BITS, MIDDLE, OPENCL, Target
from c10.gpu.device import GPU, needing_extra
from c10.gpu.program import Launch, Launcher
from c10.gpu.runtime import Runtime
from c10.guts.dtype import dtypes

with needing_extra("opencl"):
    import pyopencl as cl

_OUT_OF_MEMORY = (cl.MemoryError, MemoryError)


class OpenCL(Launcher, Runtime):
    name = "opencl"

    @staticmethod
    def devices() -> list[Any]:
        """The devices of every platform, the GPUs first."""
        try:
            found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        except cl.Error as error:
            raise RuntimeError(
                f"opencl: expected an OpenCL driver, a GPU's or PoCL, got none ({error})"
            ) from None
        return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)

    def __init__(self, device: Any) -> None:
        self.device, self.context = device, cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.properties, self.capacity = {"name": device.name}, device.global_mem_size
        self.buffers: dict[int, Any] = {}
        self.numbers = count()
        self.lock = threading.Lock()  # A kernel object holds its arguments until it is enqueued.
        self.is_gpu = is_gpu = bool(device.type & cl.device_type.GPU)
        self.target = Target(
            OPENCL,
            threads=256 if is_gpu and device.max_work_group_size >= 256 else 64,
            units=device.max_compute_units,
            unroll=4 if is_gpu else 2,
            argument_bytes=min(device.max_parameter_size, 4096),
            widest_float=dtypes["float64" if device.double_fp_config else "float32"],
        )
        rounds = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.options = "-w" + " -cl-fp32-correctly-rounded-divide-sqrt" * bool(rounds)
        self.compiler = (
            f"{device.platform.version} {device.name} {device.driver_version} {self.options}"
        )
        self.errors = self.allocate_zeros(4)
        Runtime.__init__(self)

    def allocate(self, nbytes: int) -> tuple[int, Any] | None:
        if nbytes > self.device.max_mem_alloc_size:
            return None
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            # Drivers put the allocation off until first use, where it could not be tried again.
            cl.enqueue_migrate_mem_objects(
                self.queue, [buffer], cl.mem_migration_flags.CONTENT_UNDEFINED
            )
        except _OUT_OF_MEMORY:
            return None
        while (number := next(self.numbers) % (1 << 63 - ADDRESS_BITS)) in self.buffers:
            pass
        self.buffers[number] = buffer
        return number << ADDRESS_BITS | MIDDLE, buffer

    def allocate_zeros(self, nbytes: int) -> int:
        if not (found := self.allocate(nbytes)):
            raise MemoryError("opencl: expected free memory to start with, got none")
        cl.enqueue_copy(self.queue, found[1], bytes(nbytes))
        return found[0]

    def free(self, address: int, handle: Any) -> None:
        del self.buffers[address >> ADDRESS_BITS]
        handle.release()  # The driver keeps it until the commands that use it are done.

    def upload(self, block: Any, start: int, data: memoryview) -> None:
        cl.enqueue_copy(self.queue, block.handle, data, dst_offset=start)

    def download(self, block: Any, start: int, into: memoryview) -> None:
        cl.enqueue_copy(self.queue, into, block.handle, src_offset=start)

    def copy(self, target: Any, source: Any, nbytes: int) -> None:
        cl.enqueue_copy(self.queue, target.handle, source.handle, byte_count=nbytes)

    def wait(self) -> None:
        self.queue.finish()

    def take_error(self) -> int:
        word, buffer = bytearray(4), self.buffers[self.errors >> ADDRESS_BITS]
        cl.enqueue_copy(self.queue, word, buffer)
        if any(word):
            cl.enqueue_copy(self.queue, buffer, bytes(4))
        return struct.unpack("I", word)[0]

    def compile(self, source: str) -> bytes:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self.context, source).build(self.options, cache_dir=False)  # type: ignore[arg-type]
        return bytes(program.binaries[0])

    def load(self, binary: bytes) -> Any:
        return cl.Kernel(
            cl.Program(self.context, [self.device], [binary]).build(self.options), "run"
        )

    def enqueue(self, launch: Launch, arguments: bytes) -> None:
        kernel, threads = launch.function, self.target.threads
        with self.lock:
            kernel.set_arg(0, arguments)
            for at, place in enumerate(launch.pointer_places, 1):
                (address,) = struct.unpack_from("Q", arguments, place)
                kernel.set_arg(at, self.buffers.get(address >> ADDRESS_BITS))
            cl.enqueue_nd_range_kernel(self.queue, kernel, (launch.blocks * threads,), (threads,))


GPU(OpenCL)
