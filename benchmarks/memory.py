"""Peak memory of a job as its input grows, and the time to plan very many files.

python benchmarks/memory.py [--backend cuda] [--cells 8000000] [--files 10000] [--only files]

Every job runs on a new cluster of one worker. The peer reads the same input in one piece.
"""

import argparse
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

from tailrace.kernels.moments.inputs import CELL_COLUMNS
from tailrace.pipeline.demo import typical_cells
from tailrace.pipeline.text import aligned

# It prints the most that the device's pool held, which only the process with the pool knows.
PRELUDE = """
import sys, tailrace
folder, backend, name, limit = sys.argv[1:]
def pooled():
    return __import__("cupy").get_default_memory_pool().total_bytes() if backend == "cuda" else 0
"""
JOB = """
from tailrace.pipeline.cluster import local_client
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
cluster = {"backend": backend, "device_memory_limit": limit or None}
output = {"path": f"{folder}-out"}
job = {"input": {"path": folder}, "steps": steps, "output": output, "cluster": cluster}
with local_client(backend == "cuda", 1, "127.0.0.1:0") as client:
    client.run(watch)
    tailrace.run(job, client, overwrite=True)
    print(max(client.run(lambda: __import__("builtins").peak).values()))
"""
WHOLE = """
import pathlib
tables = [tailrace.read(path, backend=backend) for path in pathlib.Path(folder).iterdir()]
moments = [tailrace.moments(table, backend=backend) for table in tables]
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
    return f"{host >> 20:,}", f"{int(process.communicate()[0]) >> 20:,}"


def copies(table, folder, count):
    folder.mkdir()
    vortex.io.write(table, str(folder / "0.vortex"))
    for number in range(1, count):
        shutil.copy(folder / "0.vortex", folder / f"{number}.vortex")
    return folder


def growing(table, parent, backend, limit):
    rows = [("work", "decoded input, MiB", "host, MiB", "device, MiB")]
    folders = {count: copies(table, parent / str(count), count) for count in (2, 20)}
    for work, script, *options in (
        ("moments, written", JOB, "write", ""),
        ("moments, summed", JOB, "sum", ""),
        (f"moments, written, limit {limit}", JOB, "write", limit),
        ("all at once, without a cluster", WHOLE, "", ""),
    ):
        for count, folder in folders.items():
            size = f"{count * table.nbytes >> 20:,}"
            rows.append((work, size, *peaks(script, folder, backend, *options)))
    print(aligned(rows, "<>>>"))


def many_files(table, folder, count, backend):
    from tailrace.pipeline.config import load_job
    from tailrace.pipeline.runner import prepare

    sums = {"aggregate": {"values": {"rows": "count(*)", "c0": "sum(c0)"}}}
    job = {"input": {"path": copies(table, folder, count)}, "steps": [sums]}
    start = time.perf_counter()
    prepared = prepare(*load_job(job | {"cluster": {"backend": backend}}))
    planned = time.perf_counter() - start
    result = prepared.execute()
    assert result.to_arrow()["rows"][0].as_py() == count * len(table)
    seconds, tasks = result.report["seconds"], result.report["tasks"]
    print(f"{count:,} files: planned in {planned:.1f} s, summed in {seconds:.1f} s, {tasks} tasks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--cells", type=int, default=8_000_000, help="in each file")
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--only", choices=["memory", "files"])
    parser.add_argument("--limit", default="1GiB")
    arguments = parser.parse_args()
    backend, cells = arguments.backend, typical_cells(np.random.default_rng(0), arguments.cells)
    subjects = np.arange(len(cells)) % 1000
    table = pa.table({"subject": subjects, **dict(zip(CELL_COLUMNS, cells.T, strict=True))})
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.only != "files":
            growing(table, Path(temporary), backend, arguments.limit)
        if arguments.only != "memory":
            many_files(table[:100], Path(temporary, "small"), arguments.files, backend)


if __name__ == "__main__":
    main()
