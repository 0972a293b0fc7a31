"""SQL queries as cudf-polars runs them, from Parquet files, and never on Polars' CPU engine.

It runs as a process of its own, in an interpreter that has the package. Its input is a request
as JSON, and it prints a line of JSON for each query: the times of its runs, or an error.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# For all runs of one query. A plan with a cross product might never end.
MOST_SECONDS = 30


def is_installed(python):
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('cudf_polars'))"
    return subprocess.run([python, "-c", probe]).returncode == 0


def timed(python, paths, texts, runs):
    """For each query, its name, and then its milliseconds and answer, or None and the cause."""
    import pyarrow.parquet as pq

    waiting = dict(texts)
    with tempfile.TemporaryDirectory() as folder:
        while waiting:
            request = {"paths": paths, "texts": waiting, "runs": runs, "folder": folder}
            process = subprocess.run(
                [python, __file__],
                input=json.dumps(request, default=str),
                stdout=subprocess.PIPE,
                text=True,
            )
            replies = [json.loads(line) for line in process.stdout.splitlines() if line[:1] == "["]
            for name, times, error in replies[1:]:
                del waiting[name]
                yield name, times, error or pq.read_table(Path(folder, name))
            # The query that ended the process is left out, or all of them if it did not start.
            for name in list(waiting)[: 1 if replies else None]:
                del waiting[name]
                yield name, None, f"its process ended with status {process.returncode}"


def main(paths, texts, runs, folder):
    os.environ.setdefault("KVIKIO_NTHREADS", str(len(os.sched_getaffinity(0))))
    import polars as pl

    # Its documentation has this executor as often the quicker, where the data fit on the device.
    engine = pl.GPUEngine(executor="in-memory", raise_on_fail=True)
    pl.LazyFrame({"n": [1]}).select(pl.col("n").sum()).collect(engine=engine)
    print("[]", flush=True)
    for name, text in texts.items():
        signal.alarm(MOST_SECONDS)
        times = []
        try:
            for _ in range(runs):
                start = time.perf_counter()
                frames = {table: pl.scan_parquet(path) for table, path in paths.items()}
                answer = pl.SQLContext(frames).execute(text).collect(engine=engine)
                times.append(1000 * (time.perf_counter() - start))
            answer.write_parquet(Path(folder, name))
            reply = [name, times, None]
        except Exception as error:
            reply = [name, None, f"{type(error).__name__}: {error}"]
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(**json.load(sys.stdin))
