"""Peak memory of `tailrace convert` as its input grows, beside converting in one piece."""

import subprocess
import sys
import tempfile
from pathlib import Path

from figures import Figure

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


def peak_mebibytes(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", PEAK, *arguments])) >> 10


def measure(device, tables):
    for scale in (1, 4):
        with tempfile.TemporaryDirectory() as folder:
            files = write_tpch(Path(folder), str(scale)), f"{folder}/lineitem.vortex"
            for by, program in {
                "tailrace convert": ("-m", "tailrace", "convert"),
                "in one piece": ("-c", WHOLE),
            }.items():
                yield Figure(f"SF{scale} lineitem", by, peak_mebibytes(*program, *files), "MiB")
