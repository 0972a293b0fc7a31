"""Whole jobs that write, warm and through a cluster of one worker, beside cuDF and DuckDB."""

import os
import shutil
import statistics
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cudf_peer
import duckdb_peer
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from figures import Figure, milliseconds

import tailrace
from tailrace.pipeline.cluster.launch import local_client

REPEATS, DISK_REPEATS = 5, 3
PLAIN_BLOCK_BYTES = 8 << 20
# It changes if any value does, though not if rows change places.
DIGEST = "SELECT count(*), sum(hash(t)) FROM read_parquet($1) t"


def measure(device, tables):
    vortex, parquet = tables.path(tables.lineitem), tables.path(tables.lineitem, ".parquet")
    out, cells = tables.folder / "out", tables.cell_files()
    with local_client(True, 1) as client:
        lineitem = tailrace.scan(vortex, client=client, backend="cuda")
        moments = tailrace.scan(cells, client=client, backend="cuda").moments(9)
        yield from to_parquet(lineitem, parquet, out, tables.cudf_python)
        yield from to_vortex(device, lineitem, vortex, out)
        yield ours("Moments to degree 9, to Parquet", moments, out)
        shutil.rmtree(out)
        with tempfile.TemporaryDirectory(dir=tables.disk) as disk:
            yield from to_disk(moments, Path(disk) / "out")


def to_parquet(lineitem, parquet, out, cudf_python):
    work, duckdb = "lineitem to Parquet", duckdb_peer.connect()
    expected = duckdb_peer.query(duckdb, DIGEST, parquet)
    for compression in ("none", "zstd", "snappy"):
        yield ours(work, lineitem, out, compression=compression)
        assert duckdb_peer.query(duckdb, DIGEST, out / "*.parquet") == expected
    first = min(out.glob("part-*"))
    sink = pa.MockOutputStream()
    pq.write_table(pq.read_table(first), sink)
    yield Figure(work, "our first part's size", first.stat().st_size / sink.size(), "of PyArrow's")
    seconds = timed(lambda: duckdb_peer.rewrite(duckdb, parquet, out), out, 1)
    yield Figure(work, "DuckDB", 1000 * seconds, "ms", size_of(out))
    jobs = {"rewrite": "one file", "rewrite_slices": "16 files", "rewrite_groups": "16 streams"}
    for job, way in jobs.items() if cudf_peer.is_installed(cudf_python) else ():
        found, rows = cudf_peer.timed(cudf_python, 2, job, parquet, out)
        assert int(rows) == expected[0][0].as_py()
        yield Figure(work, f"cuDF, {way}", found, "ms", size_of(out))


def to_vortex(device, lineitem, theirs, out):
    work = "lineitem to Vortex"
    yield ours(work, lineitem, out, format="vortex")
    parts = sorted(out.glob("part-*"))
    size = sum(part.stat().st_size for part in parts) / theirs.stat().st_size
    yield Figure(work, "our size", size, "of vortex-data's")
    rewritten = out / "whole.vortex"
    tailrace.read(theirs, backend="cuda").write(rewritten)
    for by, path in (("vortex-data's file", theirs), ("ours", rewritten)):
        found = milliseconds(device, lambda path=path: tailrace.read(path, backend="cuda"), 9, 2)
        yield Figure(work, f"reading {by} back", found, "ms")
    device.release_memory()


def to_disk(moments, out):
    """In turns, since a disk's speed drifts."""
    work, block = "The same onto a disk", np.random.default_rng(0).bytes(PLAIN_BLOCK_BYTES)
    nbytes = moments.write(out).report["bytes_written"]

    def plain(number, size):
        with (out / str(number)).open("wb") as file:
            for start in range(0, size, len(block)):
                file.write(block[: size - start])
            file.flush()
            os.fsync(file)

    def plainly(files):
        with ThreadPoolExecutor(files) as threads:
            list(threads.map(plain, range(files), [nbytes // files] * files))

    ways = {"Tailrace": lambda: moments.write(out)}
    ways |= {
        "a plain write and fsync": lambda: plainly(1),
        "the same to 16 files": lambda: plainly(16),
    }
    rounds = [[timed(way, out, 1) for way in ways.values()] for _ in range(DISK_REPEATS)]
    for by, times in zip(ways, zip(*rounds, strict=True), strict=True):
        yield Figure(work, by, 1000 * statistics.median(times), "ms", f"{nbytes / 1e6:,.0f} MB")


def ours(work, dataset, out, **options):
    def write():
        assert not dataset.write(out, **options).report["fallbacks"]

    timed(write, out, 1)  # it compiles the kernels, and fills the memory pool
    first, seconds = checksums(out), timed(write, out, REPEATS)
    assert checksums(out) == first, "two runs wrote different bytes"
    return Figure(
        work, ", ".join(["Tailrace", *options.values()]), 1000 * seconds, "ms", size_of(out)
    )


def checksums(out):
    with ThreadPoolExecutor() as threads:
        parts = sorted(out.glob("part-*"))
        return list(threads.map(lambda part: zlib.crc32(part.read_bytes()), parts))


def timed(write, out, repeats):
    """The median in seconds. Removing the earlier output is not counted, for any writer."""
    times = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        os.sync()
        start = time.perf_counter()
        write()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def size_of(out):
    sizes = [path.stat().st_size for path in out.glob("[!_]*")]
    return f"{sum(sizes) / 1e6:,.0f} MB in {len(sizes)} files"
