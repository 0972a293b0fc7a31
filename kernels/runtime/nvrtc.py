"""CUDA C++ to a cubin with NVRTC. Needs neither a GPU nor a toolkit.

CuPy's own compile path is avoided: it needs a driver and flushes float32 denormals to zero.
"""

from __future__ import annotations

from typing import Any

from cuda.bindings import nvrtc

from tailrace.kernels.errors import CompileError

# Without the second, some NVRTC versions take a generic lambda in a kernel for host code.
_FLAGS = ("--std=c++17", "--device-as-default-execution-space")


class Nvrtc:
    def __init__(self, architecture: str) -> None:
        self._architecture = architecture
        self.identity = f"nvrtc {version()} {architecture} {_FLAGS}"

    def compile(self, source: str, options: tuple[str, ...]) -> bytes:
        flags = [f"--gpu-architecture={self._architecture}", *_FLAGS, *options]
        (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
            if status:
                log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
                text = log.rstrip(b"\0").decode(errors="replace")
                raise CompileError(f"NVRTC failed for {self._architecture}:\n{text}")
            return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def version() -> str:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return f"{major}.{minor}"


def _fetch(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    (size,) = _checked(get_size(program))
    data = bytes(size)
    _checked(get_bytes(program, data))
    return data


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise CompileError(f"NVRTC failed: {result[0].name}")
    return result[1:]
