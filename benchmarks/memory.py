"""Peak memory of a job as its input grows, and the time to plan very many files.

Every job runs on a new cluster of one worker. The peer reads the same input in one piece.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import vortex
from figures import Figure

from tailrace.kernels.moments.inputs import CELL_COLUMNS
from tailrace.pipeline.cli.example_data import typical_cells
from tailrace.pipeline.job.loading import load_job
from tailrace.pipeline.runner import prepare

CELLS_PER_FILE = 8_000_000
SMALL_FILES = 10_000
LIMIT = "1GiB"

# It prints the most that the device's pool held, which only the process with the pool knows.
PRELUDE = """
import sys, tailrace
folder, name, limit = sys.argv[1:]
def pooled():
    return __import__("cupy").get_default_memory_pool().total_bytes()
"""
JOB = """
from tailrace.pipeline.cluster.launch import local_client
def watch():
    import builtins, threading, time
    builtins.peak = 0
    def sample():
        while True:
            builtins.peak = max(builtins.peak, pooled())
            time.sleep(0.001)
    threading.Thread(target=sample, daemon=True).start()
sums = {"aggregate": {"by": "subject", "values": {"m9": "sum(m9)"}}}
steps = ["moments", sums if name == "sum" else {"select": ["m0", "status"]}]
cluster = {"backend": "cuda", "device_memory_limit": limit or None}
output = {"path": f"{folder}-out"}
job = {"input": {"path": folder}, "steps": steps, "output": output, "cluster": cluster}
with local_client(True, 1, "127.0.0.1:0") as client:
    client.run(watch)
    tailrace.run(job, client, overwrite=True)
    print(max(client.run(lambda: __import__("builtins").peak).values()))
"""
WHOLE = """
import pathlib
tables = [tailrace.read(path, backend="cuda") for path in pathlib.Path(folder).iterdir()]
moments = [tailrace.moments(table, backend="cuda") for table in tables]
print(pooled())
"""


def peaks(script, *arguments):
    """MiB on the host, over all its processes, and on the device."""
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    host = 0
    while process.poll() is None:
        time.sleep(0.02)
        try:
            host = max(host, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        except psutil.NoSuchProcess:
            continue
    return {"host": host >> 20, "device": int(process.communicate()[0]) >> 20}


def copies(table, folder, count):
    folder.mkdir()
    vortex.io.write(table, str(folder / "0.vortex"))
    for number in range(1, count):
        shutil.copy(folder / "0.vortex", folder / f"{number}.vortex")
    return folder


def measure(device, tables):
    cells = typical_cells(np.random.default_rng(0), CELLS_PER_FILE)
    subjects = np.arange(len(cells)) % 1000
    table = pa.table({"subject": subjects, **dict(zip(CELL_COLUMNS, cells.T, strict=True))})
    with tempfile.TemporaryDirectory() as temporary:
        yield from growing(table, Path(temporary))
        yield from many_files(copies(table[:100], Path(temporary, "small"), SMALL_FILES))


def growing(table, parent):
    folders = {count: copies(table, parent / str(count), count) for count in (2, 20)}
    for work, script, *options in (
        ("moments, written", JOB, "write", ""),
        ("moments, summed", JOB, "sum", ""),
        (f"moments, written, limit {LIMIT}", JOB, "write", LIMIT),
        ("all at once, without a cluster", WHOLE, "", ""),
    ):
        for count, folder in folders.items():
            for where, peak in peaks(script, folder, *options).items():
                yield Figure(work, f"{where}, {count * table.nbytes >> 20:,} MiB in", peak, "MiB")


def many_files(folder):
    sums = {"aggregate": {"values": {"rows": "count(*)", "c0": "sum(c0)"}}}
    job = {"input": {"path": folder}, "steps": [sums], "cluster": {"backend": "cuda"}}
    start, work = time.perf_counter(), f"{SMALL_FILES:,} files of 100 rows"
    prepared = prepare(*load_job(job))
    yield Figure(work, "planned", time.perf_counter() - start, "s")
    result = prepared.execute()
    assert result.to_arrow()["rows"][0].as_py() == SMALL_FILES * 100
    yield Figure(work, "summed", result.report["seconds"], "s", f"{result.report['tasks']} tasks")
