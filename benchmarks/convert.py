"""Peak memory and time of `tailrace convert` as its input grows, beside converting at once."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import Figure

from tailrace.kernels.runtime.backends import find_gpus
from tailrace.pipeline.cli.example_data import write_tpch

WHOLE = """
import sys, pyarrow.parquet, vortex
vortex.io.write(pyarrow.parquet.read_table(sys.argv[1]), sys.argv[2])
"""
# A child starts with its parent's peak as its own, so a small process stands in between.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_mebibytes(arguments):
    command = [sys.executable, "-c", PEAK, *arguments]
    return int(subprocess.check_output(command)) >> 10


def measure(device, tables):
    convert = "-m", "tailrace", "convert", "--overwrite"
    ways = {"tailrace convert": (*convert, "--backend", "cpu")}
    ways |= {"the same with a GPU": convert} if find_gpus().visible else {}
    ways |= {"in one piece": ("-c", WHOLE)}
    for scale in (1, 4):
        with tempfile.TemporaryDirectory() as folder:
            files = write_tpch(Path(folder), str(scale)), f"{folder}/lineitem.vortex"
            for by, program in ways.items():
                start = time.perf_counter()
                peak = peak_mebibytes([*program, *files])
                seconds = time.perf_counter() - start
                yield Figure(f"SF{scale} lineitem", by, peak, "MiB", f"{seconds:.1f} s")
