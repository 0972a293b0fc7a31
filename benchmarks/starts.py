"""The first read of a new process, from the interpreter's start to the finished table."""

import os
import subprocess
import sys
import tempfile
import time

from figures import Figure

SCRIPT = """
import sys, tailrace
table = tailrace.read(sys.argv[1], backend="cuda")
table.device.synchronize()
print(len(table), flush=True)
"""


def measure(device, tables):
    path, work = tables.path(tables.lineitem), f"{tables.lineitem}, first in a process"
    with tempfile.TemporaryDirectory() as folder:
        numba = {"NUMBA_CACHE_DIR": f"{folder}/numba"}
        for by, kernels in (
            ("nothing cached, as after installing", "first"),
            ("an empty kernel cache", "second"),
            ("kernels in the disk cache", "second"),
        ):
            caches = numba | {
                "TAILRACE_CACHE_DIR": f"{folder}/{kernels}",
                "CUDA_CACHE_DISABLE": "1",
            }
            yield Figure(work, by, seconds(path, os.environ | caches), "s")


def seconds(path, environment):
    start, command = time.perf_counter(), [sys.executable, "-c", SCRIPT, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert int(process.stdout.readline()) > 0
        return time.perf_counter() - start
