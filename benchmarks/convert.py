"""Peak memory of `tailrace convert` as its input grows, beside converting in one piece."""

import os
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


def peak_mebibytes(*arguments):
    process = subprocess.Popen([sys.executable, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss >> 10


def measure(device, tables):
    for scale in (1, 4):
        with tempfile.TemporaryDirectory() as folder:
            files = write_tpch(Path(folder), str(scale)), f"{folder}/lineitem.vortex"
            for by, program in {
                "tailrace convert": ("-m", "tailrace", "convert"),
                "in one piece": ("-c", WHOLE),
            }.items():
                yield Figure(f"SF{scale} lineitem", by, peak_mebibytes(*program, *files), "MiB")
