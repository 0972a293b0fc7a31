"""CUDA C++ to a shared library for the `emulate` backend, with the host's C++ compiler."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from tailrace.kernels.errors import CompileError, DeviceError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.modules import split_options, with_symbols

_FLAGS = (
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-pipe", "-w", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions", "-fno-rtti"),
)
_BOUNDS = re.compile(r"__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL_OR_SCOPE = re.compile(
    r"(template\s*<[^;{]*>\s*)?(?:static\s+|void\s+)*\b__global__\s+(?:static\s+|void\s+)*(\w+)\s*\("
    r"|\bnamespace\s+([\w:]+)\s*\{|([{}])"
)
_HIDES_KERNELS = re.compile(r"#\s*if|#\s*define(.|\\\n)*__global__")
_HEADER = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"]+)[>"].*$', re.MULTILINE)
# What the prelude has, and what it lacks.
_BUILT_IN = {
    "cuda.h",
    "cuda_runtime.h",
    "cooperative_groups.h",
    "math.h",
    "cmath",
    "assert.h",
    "cassert",
}
_UNSUPPORTED = {
    r'#\s*include\s*[<"]((?:cuda|cub|thrust|mma|cooperative_groups/)[^>"]*)': "the header {}",
    r"\b(asm|__asm__)\b": "inline PTX ({})",
}
_DYNAMIC_SHARED = re.compile(
    r"extern\s+(volatile\s+)?__shared__\s+(?:__align__\s*\([^()]*\)\s*)?"
    r"([\w\s:]+?)\s+(\w+)\s*\[\s*\]((?:\s*\[[^][]+\])*)\s*;"
)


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
        self.version = subprocess.run(
            [*program, "--version"], capture_output=True, text=True
        ).stdout
        self.identity = f"{self.version} {platform.machine()} {self._command}"

    def compile(self, source: str, options: tuple[str, ...]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
            library = Path(folder) / "kernel.so"
            command = [*self._command, *options, "-x", "c++", "-", "-o", str(library)]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                raise CompileError(f"{command[0]} failed:\n{result.stderr}")
            return library.read_bytes()

    def preprocess(self, source: str, options: tuple[str, ...]) -> str:
        """As far as it gets. Compiling will say what is wrong."""
        command = [*self._command, *options, "-E", "-P", "-x", "c++", "-"]
        return subprocess.run(command, input=source, capture_output=True, text=True).stdout


class EmulatingCompiler:
    """CUDA C++: puts the language's built-ins before the source and an entry per kernel after."""

    def __init__(self, host: HostCompiler) -> None:
        self._host = host
        self._prelude = sources.load("runtime/emulator/builtins.h")
        self._groups = sources.load("runtime/emulator/cooperative_groups.h")
        self.identity = (
            f"{host.identity} {Path(__file__).read_text()} {self._prelude}{self._groups}"
        )

    def compile(self, source: str, options: tuple[str, ...]) -> bytes:
        instances, flags = split_options(options)
        body = _HEADER.sub(lambda found: "" if found[1] in _BUILT_IN else found[0], source)
        body = _DYNAMIC_SHARED.sub(r"\1\2 (*\3)\4 = (\1\2 (*)\4)emulator::dynamic_shared();", body)
        body = re.sub(r"\bstatic\s+(?=__shared__)", "", body)
        prelude = self._prelude + self._groups * ("cooperative_groups.h" in source)
        # Only macros mean the same to both compilers.
        macros = tuple(flag for flag in flags if flag.startswith(("-D", "-U")))
        try:
            plain = self._host.preprocess(body, macros) if _HIDES_KERNELS.search(body) else body
            names = _kernel_names(plain) | {name: name for name in instances}
            entries = "".join(f"EMULATOR_ENTRY({entry_name(k)}, {names[k]})\n" for k in names)
            binary = self._host.compile(f'{prelude}#line 1 "kernel.cu"\n{body}\n{entries}', macros)
        except CompileError as error:
            for pattern, what in _UNSUPPORTED.items():
                if found := re.search(pattern, sources.without_comments(body)):
                    refusal = f"the emulate backend does not support {what.format(found[1])}"
                    raise CompileError(f"{refusal}\n{error}") from None
            raise
        return with_symbols(binary, {name: entry_name(name) for name in instances})


def entry_name(name: str) -> str:
    return re.sub(r"\W", lambda found: f"_{ord(found[0]):x}_", name)


def _kernel_names(source: str) -> dict[str, str]:
    """Of those that are no templates: in full, by itself and by any last part that is unique."""
    names, scopes = set(), list[str]()
    plain = re.sub(r""""(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])'""", "", sources.without_comments(source))
    for template, name, namespace, brace in _KERNEL_OR_SCOPE.findall(_BOUNDS.sub(" ", plain)):
        if brace == "}":
            del scopes[-1:]
        elif not name:
            scopes.append(namespace)
        elif not template:
            names.add("::".join([*filter(None, scopes), name]))
    lasts = [(name.rpartition(":")[2], name) for name in sorted(names)]
    counts = Counter(last for last, _ in lasts)
    return {last: name for last, name in lasts if counts[last] == 1} | {n: n for _, n in lasts}
