"""Time and peak memory as an input grows tenfold in one direction, beside DuckDB. It needs no GPU.

Each job copies its input to Parquet in a process of its own; `convert` copies it to Vortex.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from figures import Figure

PARTITION_ROWS = 250_000
LIMIT_SECONDS = 300
LIMIT_MIB = 8192


def rows(count):
    rng = np.random.default_rng(0)
    words = pa.array([f"word number {k}" for k in range(1000)]).take(rng.integers(0, 1000, count))
    return pa.table({"n": np.arange(count), "x": rng.random(count), "word": words})


def wide(suffix):
    def write(folder, count):
        import vortex

        table = pa.table({f"c{k}": np.arange(100) + k for k in range(count)})
        writers = {"parquet": pq.write_table, "csv": pa.csv.write_csv, "vortex": vortex.io.write}
        writers[suffix](table, str(folder / f"t.{suffix}"))

    return write


def many_files(folder, count):
    table = rows(20_000)
    for k in range(count):
        pq.write_table(table, folder / f"{k}.parquet")


def one_row_group(folder, count):
    pq.write_table(rows(count), folder / "t.parquet", row_group_size=count)


def compressed_csv(folder, count):
    with gzip.open(folder / "t.csv.gz", "wb", compresslevel=1) as stream:
        pa.csv.write_csv(rows(count), stream)


# How to write each input, and the smaller of its two sizes.
INPUTS = {
    "columns of Parquet": (wide("parquet"), 2000),
    "columns of Vortex": (wide("vortex"), 2000),
    "columns of CSV": (wide("csv"), 2000),
    "files of 20,000 rows": (many_files, 200),
    "rows in one row group": (one_row_group, 4_000_000),
    "rows of gzipped CSV": (compressed_csv, 2_000_000),
}


def run_job(folder, out):
    import tailrace

    options = {"backend": "cpu", "executor": "local", "partition_rows": PARTITION_ROWS}
    tailrace.scan(folder, **options).write(out)


def run_convert(folder, out):
    from tailrace.pipeline.cli.convert import convert
    from tailrace.pipeline.job.config import Input

    convert(Input(path=folder), folder, out.with_suffix(".vortex"))


def run_duckdb(folder, out):
    import duckdb

    suffixes = "".join(next(folder.iterdir()).suffixes)
    duckdb.sql(f"copy (from '{folder}/*{suffixes}') to '{out}' (format parquet)")


CONTENDERS = {"tailrace, cpu": run_job, "tailrace convert": run_convert, "DuckDB": run_duckdb}


def in_this_process(by, tiny, folder, out):
    """A tiny input goes first, so that imports do not hide how the time grows."""
    CONTENDERS[by](Path(tiny), Path(out, "tiny"))
    start = time.perf_counter()
    CONTENDERS[by](Path(folder), Path(out, "timed"))
    seconds = time.perf_counter() - start
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps([seconds, int(peak) >> 10]))


def in_own_process(by, tiny, folder):
    """The seconds taken and a note. A job is stopped before it can use up the machine's memory."""
    with tempfile.TemporaryDirectory() as out:
        job = psutil.Popen(
            [sys.executable, __file__, by, tiny, folder, out], stdout=subprocess.PIPE
        )
        start = time.perf_counter()
        while job.poll() is None:
            seconds, held = time.perf_counter() - start, job.memory_info().rss >> 20
            if seconds > LIMIT_SECONDS or held > LIMIT_MIB:
                job.kill()
                job.communicate()
                return seconds, f"not finished: stopped at {held:,} MiB"
            time.sleep(0.05)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, job.args)
    seconds, peak = json.loads(job.communicate()[0].splitlines()[-1])
    return seconds, f"peak {peak:,} MiB"


def measure(device, tables):
    for name, (write, smaller) in INPUTS.items():
        for count in (smaller, 10 * smaller):
            with tempfile.TemporaryDirectory() as tiny, tempfile.TemporaryDirectory() as folder:
                write(Path(tiny), 2)
                write(Path(folder), count)
                for by in CONTENDERS:
                    if by != "DuckDB" or "Vortex" not in name:
                        seconds, note = in_own_process(by, tiny, folder)
                        yield Figure(f"{count:,} {name}", by, seconds, "s", note)


if __name__ == "__main__":
    in_this_process(*sys.argv[1:])
