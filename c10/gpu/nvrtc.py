"""NVIDIA's run-time compiler, which needs no GPU."""

from __future__ import annotations

from c10.gpu.device import needing_extra
from c10.guts.checks import InternalError


def options(capability: tuple[int, int]) -> list[str]:
    """Multiplies and adds are not contracted, so that results don't depend on what is fused."""
    major, minor = capability
    return [f"--gpu-architecture=sm_{major}{minor}", "--fmad=false", "--minimal", "-w"]


def compile(source: str, capability: tuple[int, int]) -> bytes:
    """Machine code for GPUs of this compute capability."""
    with needing_extra("cuda"):
        from cuda.bindings import nvrtc

    flags = [option.encode() for option in options(capability)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
            nvrtc.nvrtcGetProgramLog(program, log)
            is_ours = status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION
            raise (InternalError if is_ours else RuntimeError)(
                f"cuda: expected NVRTC to compile a kernel, got {status.name}: {log.decode()}"
            )
        binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
        nvrtc.nvrtcGetCUBIN(program, binary)
        return binary
    finally:
        nvrtc.nvrtcDestroyProgram(program)
