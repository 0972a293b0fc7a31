"""CUDA C++ to a cubin with NVRTC. Needs neither a GPU nor a toolkit.

CuPy's own compile path is avoided: it needs a driver and flushes float32 denormals to zero.
"""

from __future__ import annotations

import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from tailrace.kernels.errors import CompileError
from tailrace.kernels.runtime.modules import split_options, with_symbols

# Without the second, some NVRTC versions take a generic lambda in a kernel for host code.
_FLAGS = ("--std=c++17", "--device-as-default-execution-space")
_INCLUDE = re.compile(r"^\s*#\s*include\b", re.MULTILINE)
_STANDARD_HEADERS = (
    *(("cassert", "assert.h"), ("cfloat", "float.h"), ("climits", "limits.h"), ("cmath", "math.h")),
    *(("cstddef", "stddef.h"), ("cstdint", "stdint.h"), ("limits",), ("type_traits",)),
)
_AS_STD = "namespace cuda { namespace std {} }\nnamespace std { using namespace cuda::std; }\n"
_MATH_MACROS = "#ifndef M_PI\n#define M_PI 3.14159265358979323846\n#endif\n"
_TARGET = ("--gpu-architecture", "-arch")


class Nvrtc:
    def __init__(self, architecture: str) -> None:
        self._architecture = architecture
        self.identity = f"nvrtc {version()} {architecture} {_FLAGS}"

    def compile(self, source: str, options: tuple[str, ...]) -> bytes:
        instances, flags = split_options(options)
        if not any(flag.startswith(_TARGET) for flag in flags):
            flags.insert(0, f"--gpu-architecture={self._architecture}")
        flags, headers = [*_FLAGS, *flags], {}
        if _INCLUDE.search(source):
            flags, headers = [*flags, *(f"-I{path}" for path in _include_folders())], _stand_ins()
        texts, names = list(headers.values()), list(headers)
        created = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", len(names), texts, names)
        (program,) = _checked(created)
        try:
            for instance in instances:
                _checked(nvrtc.nvrtcAddNameExpression(program, instance.encode()))
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
            if status:
                log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
                text = log.rstrip(b"\0").decode(errors="replace")
                raise CompileError(f"NVRTC failed for {self._architecture}:\n{text}")
            symbols = {
                name: _checked(nvrtc.nvrtcGetLoweredName(program, name.encode()))[0].decode()
                for name in instances
            }
            cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
            if not cubin:
                raise CompileError("NVRTC made no cubin; the architecture must be a real one (sm_)")
            return with_symbols(cubin, symbols)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _include_folders() -> list[str]:
    """The toolkit's headers, and the copies of libcu++, CUB and Thrust that CuPy has."""
    from cuda.pathfinder import find_nvidia_header_directory

    spec = importlib.util.find_spec("cupy")
    own = Path(spec.origin).parent / "_core/include/cupy/_cccl" if spec and spec.origin else None
    bundled = [str(own / name) for name in ("libcudacxx", "cub", "thrust")] if own else []
    return [*bundled, *filter(None, [find_nvidia_header_directory("cudart")])]


@functools.cache
def _stand_ins() -> dict[bytes, bytes]:
    """NVRTC has no standard library, so libcu++ takes the place of the headers in common use."""
    texts = dict.fromkeys(("stdio.h", "cstdio", "stdlib.h", "cstdlib", "cuda.h"), "")
    for names in _STANDARD_HEADERS:
        text = f"#include <cuda/std/{names[0]}>\n{_AS_STD}"
        texts |= dict.fromkeys(names, text + _MATH_MACROS * (names[0] == "cmath"))
    return {name.encode(): text.encode() for name, text in texts.items()}


def version() -> str:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return f"{major}.{minor}"


def problem_with(name: str, major: int, minor: int) -> str:
    """Why this NVRTC cannot compile for a GPU of that compute capability, or nothing."""
    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    own, release = 10 * major + minor, version()
    if own in supported:
        return ""
    if own < min(supported):
        is_cured = int(release.partition(".")[0]) > 12
        cure = "install Tailrace's cuda12 extra in place of cuda13" if is_cured else "it is too old"
    else:
        cure = "install Tailrace's cuda13 extra, with the newest cuda-toolkit package"
    return f"NVRTC {release} cannot compile for the {name} (sm_{own}); {cure}"


def _fetch(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    (size,) = _checked(get_size(program))
    data = bytes(size)
    _checked(get_bytes(program, data))
    return data


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise CompileError(f"NVRTC failed: {result[0].name}")
    return result[1:]
