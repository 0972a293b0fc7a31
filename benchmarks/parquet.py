"""Reading Parquet as its usual writers make it, beside the floor and cuDF, and queries on it."""

import contextlib
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import checksums
import cudf_peer
import parquet_files
import pyarrow as pa
import pyarrow.parquet as pq
from figures import FAILED, Figure, milliseconds
from isolation import Isolated
from jobs import Jobs
from reads import FLOOR, OURS, extra_memory, in_turns, upload_only

import tailrace
from tailrace.kernels.parquet.file import forget_footers
from tailrace.pipeline.cluster.launch import local_client

SLOW_MILLISECONDS = 1000  # a read that takes longer is timed once
CUDF_REPEATS = 5
STRINGS = {pa.string(), pa.large_string(), pa.string_view()}
# The format of its input, the column that is checked, and how often it is timed.
QUERIES = {"q6": ("Parquet", "revenue", 7), "q1": ("Arrow", "sum_charge", 3)}


def measure(device, tables):
    files, started = parquet_files.ParquetFiles(tables.folder, tables.scale), time.perf_counter()
    names = parquet_files.chosen(tables.patterns)
    with contextlib.ExitStack() as stack:
        # Both processes start while the files are written.
        ours, cudf = stack.enter_context(Isolated(__name__)), None
        if cudf_peer.is_installed(tables.cudf_python):
            cudf = stack.enter_context(cudf_peer.Server(tables.cudf_python))
        errors = files.write(names)
        yield Figure("Parquet files", "written", time.perf_counter() - started, "s")
        for name, error in errors.items():
            yield Figure(name, FAILED, 0, "", f"not written: {error!r}")
        for name in names:
            if name not in errors and name not in QUERIES:
                yield from beside_cudf(ours.figures(reading, files, name), cudf, files, name)
        if queries := [name for name in names if name in QUERIES]:
            yield from ours.figures(querying, files, queries)


def beside_cudf(figures, cudf, files, name):
    work, path, times = files.title(name), files.path(name), {}
    for figure in figures:
        times[figure.by] = figure.value
        yield figure._replace(work=work)
    if cudf:
        try:
            theirs, rows = cudf.timed(CUDF_REPEATS, "read", path)
            assert int(rows) == pq.read_metadata(path).num_rows
        except Exception as error:
            yield Figure(work, FAILED, 0, "", f"cuDF: {error!r}")
            return
        ratio = f"Tailrace takes {times[OURS] / theirs:.2f} of it" if OURS in times else ""
        yield Figure(work, "cuDF", theirs, "ms", ratio)


def reading(files, name):
    device, work, path = tailrace.device("cuda"), files.title(name), files.path(name)
    warnings.simplefilter("ignore")  # of fallbacks, which are counted

    def read():
        forget_footers()  # so that opening is in the time, as it is in cuDF's
        return tailrace.read(path, backend="cuda")

    table, gigabytes = read(), path.stat().st_size / 1e9
    check_types(table, pq.read_schema(path))
    if name in parquet_files.WRITERS:  # bringing these to the host would take too long
        checksums.check(table, files.checksums)
    else:
        check_values(table, path)
    size, report = f"{len(table):,} rows, {table.nbytes / 1e6:,.0f} MB decoded", table.report
    yield Figure(work, "the Parquet file", 1000 * gigabytes, "MB", size)
    yield Figure(work, "launches", report.launches, "")
    yield Figure(
        work, "fallbacks", len(report.fallbacks), "", " ".join(map(str, report.fallbacks[:1]))
    )
    del table

    ours, upload = milliseconds(device, read, 1, 0), lambda: upload_only(device, path)
    if is_slow := ours > SLOW_MILLISECONDS:
        floor = milliseconds(device, upload, 3)
    else:
        ours, floor = in_turns(device, (read, upload), 3 if ours > 50 else 5, 2)
    note = f"{ours / floor:.2f} of the floor, {ours / gigabytes:,.0f} ms/GB"
    yield Figure(work, OURS, ours, "ms", note + ", timed once" * is_slow)
    yield Figure(work, FLOOR, floor, "ms", f"{1000 * gigabytes / floor:.1f} GB/s")
    device.release_memory()
    if not is_slow:
        yield Figure(work, "device memory beyond the output", extra_memory(path) / 2**20, "MiB")
        if name in parquet_files.WRITERS:
            extra = extra_memory(path, ["l_comment"])
            yield Figure(work, "the same for l_comment alone", extra / 2**20, "MiB")


def check_types(table, schema):
    assert table.column_names == schema.names
    for ours, theirs in zip(table.schema.types, schema.types, strict=True):
        assert ours == theirs or {ours, theirs} <= STRINGS, (ours, theirs)


def check_values(table, path):
    names = table.column_names

    def is_equal(name):
        found = pa.chunked_array([table[name].to_arrow()])
        return found.equals(expected.result()[name].cast(found.type))

    with ThreadPoolExecutor(1 + len(names)) as threads:
        expected = threads.submit(pq.read_table, path)
        equal = threads.map(is_equal, names)
        wrong = [name for name, is_same in zip(names, equal, strict=True) if not is_same]
    assert not wrong, f"not PyArrow's values: {wrong}"


def querying(files, names):
    parquet = files.path("q6")
    with local_client(True, 1) as client:
        jobs = Jobs(tailrace.device("cuda"), client, cudf_python=None)
        for name in names:
            kind, compared, repeats = QUERIES[name]
            try:
                yield from jobs.query(name, {kind: files.path(name)}, parquet, compared, repeats)
            except Exception as error:
                yield Figure(name, FAILED, 0, "", repr(error))
