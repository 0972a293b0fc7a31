"""Runs one of the fuzzing scripts beside this in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

CHECKS = "address,alignment,bounds"


def fuzz(script, backend, rounds, environment=None):
    command = [sys.executable, Path(__file__).with_name(script), "--backend", backend]
    command += ["--rounds", str(rounds)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-4000:]
    refused, read = map(int, result.stdout.split()[-4::2])
    assert refused + read == rounds
    assert min(refused, read) > rounds / 10


def with_address_sanitizer():
    # Without the second, the sanitizer ends the process at PyArrow's first C++ exception.
    found = (["g++", f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so"))
    runtime = " ".join(subprocess.check_output(command, text=True).strip() for command in found)
    return os.environ | {
        "CXX": "g++",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        # Optimising takes longer than it saves, and would remove loads that are to be checked.
        "TAILRACE_EMULATE_FLAGS": f"-O0 -fsanitize={CHECKS} -fno-sanitize-recover=all",
    }
