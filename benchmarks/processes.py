"""TPC-H query 6 as a whole process, from the interpreter's start to its exit."""

import statistics
import subprocess
import sys
import time

import cudf_peer
import duckdb_peer
from figures import Figure
from jobs import CONFIGS

ROUNDS = 5
CONTEXT = "a process that only makes a CuPy context"
DUCKDB = "import duckdb, sys; print(duckdb.execute(sys.argv[1], sys.argv[2:]).fetchone()[0])"


def measure(device, tables):
    vortex, parquet = tables.path(tables.lineitem), tables.path(tables.lineitem, ".parquet")
    ours = [sys.executable, "-m", "tailrace", "run", CONFIGS / "tpch_q6.yaml"]
    ours += ["--set", f"input.path={vortex}", "--set", "cluster.backend=cuda"]
    commands = {
        CONTEXT: [sys.executable, "-c", "import cupy; cupy.cuda.runtime.free(0)"],
        "tailrace run": ours,
        "tailrace run --local": [*ours, "--local"],
        "DuckDB": [sys.executable, "-c", DUCKDB, duckdb_peer.Q6, parquet],
    }
    if cudf_peer.is_installed(tables.cudf_python):
        commands["cuDF"] = cudf_peer.command(tables.cudf_python, 0, "q6", parquet)
    answer = run(commands["DuckDB"])[1].strip()
    times = {by: [] for by in commands}
    for _ in range(1 + ROUNDS):  # in turns, since the host's speed drifts
        for by, command in commands.items():
            seconds, printed = run(command)
            assert by == CONTEXT or answer in printed, (by, printed)
            times[by].append(seconds)
    medians = {by: statistics.median(found[1:]) for by, found in times.items()}
    for by, seconds in medians.items():
        note = f"{seconds / medians[CONTEXT]:.2f} times the context's"
        yield Figure("TPC-H Q6 as a process", by, seconds, "s", note)


def run(command):
    """The time runs until its output is closed, and so until all that it started has ended."""
    start = time.perf_counter()
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, printed
