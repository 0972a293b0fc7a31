"""CUDA C++ to a shared library for the `emulate` backend, with the host's C++ compiler."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tailrace.kernels.errors import CompileError, DeviceError
from tailrace.kernels.runtime import sources

_FLAGS = (
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-pipe", "-w", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-fno-rtti"),
)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BOUNDS = r"(?:__launch_bounds__\s*\([^)]*\)\s*)?"
_KERNEL = re.compile(rf"(template\s*<[^;{{]*>\s*)?__global__\s+{_BOUNDS}void\s+{_BOUNDS}(\w+)\s*\(")
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w\s:]+?)\s+(\w+)\s*\[\s*\]\s*;")


class HostCompiler:
    """Plain C++. `CXX` names the compiler and `TAILRACE_EMULATE_FLAGS` adds to its flags."""

    def __init__(self) -> None:
        program = shlex.split(os.environ.get("CXX") or "c++")
        if shutil.which(program[0]) is None:
            raise DeviceError(
                f"the emulate backend needs a C++17 compiler, and {program[0]!r} was not found; "
                "install g++ or set CXX"
            )
        extra = shlex.split(os.environ.get("TAILRACE_EMULATE_FLAGS", ""))
        self._command = [*program, *_FLAGS, *extra]
        version = subprocess.run([*program, "--version"], capture_output=True, text=True).stdout
        self.identity = f"{version} {platform.machine()} {self._command}"

    def compile(self, source: str, options: tuple[str, ...]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
            library = Path(folder) / "kernel.so"
            command = [*self._command, *options, "-x", "c++", "-", "-o", str(library)]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                raise CompileError(f"{command[0]} failed:\n{result.stderr}")
            return library.read_bytes()


class EmulatingCompiler:
    """CUDA C++: puts the language's built-ins before the source and an entry per kernel after."""

    def __init__(self, host: HostCompiler) -> None:
        self._host = host
        self._prelude = sources.load("runtime/emulator/builtins.h")
        self.identity = f"{host.identity} {_KERNEL.pattern} {self._prelude}"

    def compile(self, source: str, options: tuple[str, ...]) -> bytes:
        declared = _KERNEL.findall(_COMMENT.sub("", source))
        names = sorted({name for template, name in declared if not template})
        body = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emulator::thread_state->shared;", source)
        entries = "".join(f"EMULATOR_ENTRY({name})\n" for name in names)
        # Only macros mean the same to both compilers.
        macros = tuple(option for option in options if option.startswith(("-D", "-U")))
        return self._host.compile(f'{self._prelude}#line 1 "kernel.cu"\n{body}\n{entries}', macros)
