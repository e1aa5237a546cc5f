"""The runtime of the device "cuda": NVIDIA's driver, NVRTC and cuBLAS."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from c10.codegen.target import CUDA, Target
from c10.gpu import nvrtc
from c10.gpu.cuda_launcher import CudaLauncher, Replay
from c10.gpu.device import GPU, needing_extra
from c10.gpu.program import Launch
from c10.gpu.runtime import Runtime
from c10.guts.dtype import dtype, dtypes

with needing_extra("cuda"):
    from cuda import pathfinder
    from cuda.bindings import driver as cu

DRIVER_API = 13000
WORKSPACE_BYTES = 32 << 20
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType
_FULL_PRECISION_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_BLAS_OUT_OF_MEMORY = 3
_FUNCTIONS = {
    "launch_kernel": b"cuLaunchKernel",
    "launch_graph": b"cuGraphLaunch",
    "set_node": b"cuGraphExecKernelNodeSetParams",
    "get_context": b"cuCtxGetCurrent",
    "push_context": b"cuCtxPushCurrent",
    "pop_context": b"cuCtxPopCurrent",
}


def checked(returned: tuple[Any, ...]) -> Any:
    """The result of a call of the driver, which comes after its status."""
    status, *values = returned
    if status:
        kind = MemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise kind(f"cuda: expected the driver to succeed, got {cu.CUresult(status).name}")
    return values[0] if len(values) == 1 else values


def prefers_cublas(kind: dtype, batch: int, m: int, n: int, k: int) -> bool:
    """A generated kernel starts sooner, and does the work after a product in the same launch.
    cuBLAS multiplies faster, and far faster where it has tensor cores for the dtype."""
    least = 1 << 28 if kind is dtypes["float32"] else 1 << 24
    return kind.name in _DATA_TYPES and min(m, n, k) >= 16 and batch * m * n * k >= least


class Cuda(CudaLauncher, Runtime):
    name = "cuda"
    dlpack_type = 2
    blas: int

    @staticmethod
    def devices() -> list[Any]:
        try:
            checked(cu.cuInit(0))
            if (version := checked(cu.cuDriverGetVersion())) < DRIVER_API:
                raise RuntimeError(f"it is for CUDA {version // 1000}")
            return [checked(cu.cuDeviceGet(at)) for at in range(checked(cu.cuDeviceGetCount()))]
        except RuntimeError as error:
            raise RuntimeError(
                f"cuda: expected an NVIDIA GPU with a driver for CUDA 13, got none ({error})"
            ) from None

    def __init__(self, device: Any) -> None:
        def attribute(name: str) -> int:
            which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return checked(cu.cuDeviceGetAttribute(which, device))

        self.context = int(checked(cu.cuDevicePrimaryCtxRetain(device)))
        self.capacity = checked(cu.cuDeviceTotalMem(device))
        self.capability = (
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        name = checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        self.properties = {"name": name, "major": self.capability[0], "minor": self.capability[1]}
        self.compiler = " ".join(nvrtc.options(self.capability))
        units = attribute("MULTIPROCESSOR_COUNT")
        self.target = Target(CUDA, 256, units, 4, 4096, dtypes["float64"], prefers_cublas)
        self.threads = self.target.threads
        for field, symbol in _FUNCTIONS.items():
            setattr(self, field, int(checked(cu.cuGetProcAddress(symbol, DRIVER_API, 0))[0]))
        self.lock = threading.RLock()  # over the capturing stream, and the loading of cuBLAS
        with self.current():
            flags = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
            self.stream, self.capturing = (int(checked(cu.cuStreamCreate(flags))) for _ in range(2))
            # In host memory, so that looking at it takes no copy.
            word = checked(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP))
            self.errors = int(checked(cu.cuMemHostGetDevicePointer(word, 0)))
        self.error_word = ctypes.c_uint.from_address(int(word))
        self.error_word.value = self.capturing_blas = 0
        Runtime.__init__(self)

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(cu.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def call(self, function: Any, *args: Any) -> Any:
        with self.current():
            returned = function(*args)
            if returned[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                self.blocks.empty_cache()
                returned = function(*args)
            return checked(returned)

    def check(self, status: int) -> None:
        checked((status,))

    def check_blas(self, status: int) -> None:
        if status:
            kind = MemoryError if status == _BLAS_OUT_OF_MEMORY else RuntimeError
            raise kind(f"cuda: expected cuBLAS to succeed, got status {status}")

    # Memory

    def allocate(self, nbytes: int) -> tuple[int, None] | None:
        try:
            return int(self.call(cu.cuMemAlloc, nbytes)), None
        except MemoryError:
            return None

    def allocate_zeros(self, nbytes: int) -> int:
        address = int(self.call(cu.cuMemAlloc, nbytes))
        self.call(cu.cuMemsetD8Async, address, 0, nbytes, self.stream)
        return address

    def free(self, address: int, handle: None) -> None:
        self.wait()
        self.call(cu.cuMemFree, address)

    def upload(self, block: Any, start: int, data: memoryview) -> None:
        # Memory that is not pinned has been read when this returns, but the caller's may be pinned.
        staged = bytes(data) if data.nbytes <= 1 << 16 else data
        self.call(cu.cuMemcpyHtoDAsync, block.address + start, staged, data.nbytes, self.stream)
        if staged is data:
            self.wait()

    def download(self, block: Any, start: int, into: memoryview) -> None:
        with self.current():
            checked(cu.cuMemcpyDtoHAsync(into, block.address + start, into.nbytes, self.stream))
            checked(cu.cuStreamSynchronize(self.stream))

    def copy(self, target: Any, source: Any, nbytes: int) -> None:
        self.call(cu.cuMemcpyDtoDAsync, target.address, source.address, nbytes, self.stream)

    def wait(self) -> None:
        self.call(cu.cuStreamSynchronize, self.stream)

    def wait_for_others(self) -> None:
        self.call(cu.cuCtxSynchronize)

    def take_error(self) -> int:
        if self.error_word.value:
            self.wait()  # Another thread's kernel may still be reporting it.
        code, self.error_word.value = self.error_word.value, 0
        return code

    def order(self, first: int | None, second: int | None) -> None:
        """Make the later work on one stream wait for all so far on another. None is the legacy
        default stream, which the driver and DLPack both number 1."""
        with self.current():
            event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                checked(cu.cuEventRecord(event, first or 1))
                checked(cu.cuStreamWaitEvent(second or 1, event, 0))
            finally:
                cu.cuEventDestroy(event)

    # Kernels

    def compile(self, source: str) -> bytes:
        return nvrtc.compile(source, self.capability)

    def load(self, binary: bytes) -> int:
        return int(
            self.call(cu.cuModuleGetFunction, self.call(cu.cuModuleLoadData, binary), b"run")
        )

    def load_library(self, kind: dtype) -> int:
        with self.lock, self.current():
            if not self.blas:
                with needing_extra("cuda"):
                    blas = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
                self.gemm = ctypes.cast(blas.cublasGemmStridedBatchedEx, ctypes.c_void_p).value
                workspace = ctypes.c_void_p(self.allocate_zeros(WORKSPACE_BYTES))
                self.capturing_blas = self._blas_on(blas, self.capturing, workspace)
                self.blas = self._blas_on(blas, self.stream, workspace)
        return _DATA_TYPES[kind.name]

    def _blas_on(self, blas: Any, stream: int, workspace: ctypes.c_void_p) -> int:
        handle = ctypes.c_void_p()
        self.check_blas(blas.cublasCreate_v2(ctypes.byref(handle)))
        self.check_blas(blas.cublasSetMathMode(handle, _FULL_PRECISION_SUMS))
        # Setting the stream resets the workspace, without which a product can't be captured.
        self.check_blas(blas.cublasSetStream_v2(handle, ctypes.c_void_p(stream)))
        size = ctypes.c_size_t(WORKSPACE_BYTES)
        self.check_blas(blas.cublasSetWorkspace_v2(handle, workspace, size))
        return handle.value or 0

    def capture(self, launches: Sequence[Launch], arguments: list[bytearray]) -> Replay:
        """A graph in which each launch waits only for those that it depends on."""
        stream, ends = self.capturing, list[list[Any]]()
        replace = cu.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        with self.lock:
            relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            checked(cu.cuStreamBeginCapture(stream, relaxed))
            try:
                for launch, filled in zip(launches, arguments, strict=True):
                    before = [node for at in launch.after for node in ends[at]]
                    checked(
                        cu.cuStreamUpdateCaptureDependencies(
                            stream, before, None, len(before), replace
                        )
                    )
                    self.start(launch, filled, stream, self.capturing_blas)
                    ends.append(checked(cu.cuStreamGetCaptureInfo(stream))[3])
            finally:
                ended = cu.cuStreamEndCapture(stream)
        graph = _Graph(self, checked(ended))
        return Replay(int(graph.instance), [int(nodes[0]) for nodes in ends], arguments, graph)


class _Graph:
    def __init__(self, runtime: Cuda, template: Any) -> None:
        self.runtime, self.template, self.instance = runtime, template, 0
        self.instance = runtime.call(cu.cuGraphInstantiate, template, 0)

    def __del__(self, driver: Any = cu) -> None:
        if not self.runtime.blocks.is_forked:
            driver.cuGraphExecDestroy(self.instance)
            driver.cuGraphDestroy(self.template)


GPU(Cuda)
