"""Whole jobs, warm, from the call to the answer, beside DuckDB, cuDF and vortex-data."""

import contextlib
import functools
import statistics
import time
from decimal import Decimal
from pathlib import Path

import cudf_peer
import duckdb_peer
import pyarrow.parquet as pq
from figures import Figure, milliseconds
from tables import check, with_vortex

import tailrace
from tailrace.pipeline.cluster.launch import local_client
from tailrace.pipeline.inputs import recent_parses

CONFIGS = Path(__file__).parents[1] / "configs"
CLUSTER, LOCAL = "Tailrace, through a cluster", "Tailrace, local"
RARE = "l_partkey = 777"
# For the worker to hear that the last result was dropped.
PAUSE_SECONDS = 0.02
# A job that takes longer than this is not repeated.
SLOW_MILLISECONDS = 2000


def measure(device, tables):
    vortex, parquet = tables.path(tables.lineitem), tables.path(tables.lineitem, ".parquet")
    many_vortex, many_parquet = tables.small_files()
    both = {"Vortex": vortex, "Parquet": parquet}
    with local_client(True, 1) as client:
        jobs = Jobs(device, client, tables.cudf_python)
        yield from jobs.reading("Vortex to the device", vortex)
        yield from jobs.query("q6", both, parquet, "revenue")
        yield from jobs.query("q1", both, parquet, "sum_charge")
        yield from jobs.reading_parquet(parquet)
        yield from jobs.rare_rows(both, parquet)
        yield from jobs.moments(tables.cell_files())
        yield from jobs.summing(many_vortex, many_parquet)
        yield from jobs.reading_compact(tables.compact())


class Jobs:
    def __init__(self, device, client, cudf_python):
        self._device, self._client, self._duckdb = device, client, duckdb_peer.connect()
        self._cudf = cudf_python if cudf_python and cudf_peer.is_installed(cudf_python) else None

    def reading(self, work, path):
        check(self._scan(path).gather(), path)
        yield self._timed(work, "tailrace.read", lambda: tailrace.read(path, backend="cuda"))
        self._device.release_memory()
        yield self._timed(work, CLUSTER, lambda: self._scan(path).persist())
        yield self._timed(work, "vortex-data, to the host", lambda: with_vortex(path), 3)
        task = lambda: self._client.submit(time.time, pure=False).result()  # noqa: E731
        yield self._timed(work, "an empty Dask task", task)

    def query(self, name, paths, parquet, compared, repeats=15):
        work, text = f"TPC-H {name.upper()}", getattr(duckdb_peer, name.upper())
        theirs = functools.partial(duckdb_peer.query, self._duckdb, text, parquet)
        expected = theirs()[compared].to_pylist()

        def run(path, executor):
            overrides = {"input.path": path, "cluster": {"backend": "cuda", "executor": executor}}
            client = self._client if executor == "dask" else None
            answer = tailrace.run(CONFIGS / f"tpch_{name}.yaml", client, overrides=overrides)
            assert answer.to_arrow()[compared].to_pylist() == expected

        for kind, path in paths.items():
            for executor, by in (("dask", CLUSTER), ("local", LOCAL)):
                ours = functools.partial(run, path, executor)
                yield self._timed(work, f"{by}, on {kind}", ours, repeats)
        yield self._timed(work, "DuckDB", theirs, min(repeats, 7))
        yield from self._by_cudf(work, expected[0], 5, name, parquet)

    def reading_parquet(self, path):
        work, rows = "Parquet to the device", pq.read_metadata(path).num_rows
        yield self._timed(work, CLUSTER, lambda: self._scan(path).persist())
        yield from self._by_cudf(work, rows, 5, "read", path)

    def rare_rows(self, paths, parquet):
        """Of a key that statistics cannot find. Without `prune`, every column is read whole."""
        work, order = "The rows of one part, sorted", ["l_orderkey", "l_linenumber"]
        text = f"FROM '{parquet}' WHERE {RARE} ORDER BY {', '.join(order)}"
        expected = self._duckdb.sql(text).to_arrow_table()

        def ours(path, prune):
            options = {"backend": "cuda", "executor": "local", "prune": prune}
            found = tailrace.scan(path, filter=RARE, **options).sort(order).to_arrow()
            assert found.equals(expected.cast(found.schema))

        for kind, path in paths.items():
            for prune, note in ((True, ""), (False, ", without pruning")):
                action = functools.partial(ours, path, prune)
                yield self._timed(work, f"{LOCAL}, on {kind}{note}", action, 5)
        yield self._timed(work, "DuckDB", lambda: self._duckdb.sql(text).to_arrow_table(), 5)

    def moments(self, folder):
        def moments():
            return self._scan(folder).moments(9)

        def summed():
            return moments().aggregate(**{f"m{k}": f"sum(m{k})" for k in range(10)}).to_arrow()

        work = f"Moments of {moments().aggregate(n='count(*)').to_arrow()['n'][0].as_py():,} cells"
        yield self._timed(work, "summed", summed, 5)

    def summing(self, vortex, parquet):
        work = f"A sum over {len(list(vortex.iterdir()))} files"

        def theirs(connection=self._duckdb):
            return duckdb_peer.query(connection, duckdb_peer.SUM, parquet / "*")["total"][0].as_py()

        def ours(scan, folder):
            found = scan(folder).aggregate(total="sum(l_quantity)").to_arrow()
            assert found["total"][0].as_py() == expected

        expected = theirs()
        here = functools.partial(tailrace.scan, backend="cuda", executor="local")

        def figures(work, connection):
            for kind, folder in (("Vortex", vortex), ("Parquet", parquet)):
                for by, scan in ((CLUSTER, self._scan), (LOCAL, here)):
                    action = functools.partial(ours, scan, folder)
                    yield self._timed(work, f"{by}, on {kind}", action)
            yield self._timed(work, "DuckDB", functools.partial(theirs, connection))

        yield from figures(work, self._duckdb)
        forgetful = duckdb_peer.connect()
        forgetful.execute("SET parquet_metadata_cache = false")
        with self._remembering_no_metadata():
            yield from figures(f"{work}, with no metadata remembered", forgetful)
        yield from self._by_cudf(work, expected, 5, "total", parquet)

    def reading_compact(self, path):
        work = "Compact Vortex to the device"
        check(tailrace.read(path, backend="cuda"), path)
        yield self._timed(work, "tailrace.read", lambda: tailrace.read(path, backend="cuda"))
        yield self._timed(work, "vortex-data, to the host", lambda: with_vortex(path), 3)

    def _scan(self, path):
        return tailrace.scan(path, client=self._client, backend="cuda")

    @contextlib.contextmanager
    def _remembering_no_metadata(self):
        def allow(nbytes):
            recent_parses.MOST_BYTES = nbytes
            recent_parses.forget_parses()

        usual = recent_parses.MOST_BYTES
        try:
            allow(0)
            self._client.run(allow, 0)
            yield
        finally:
            allow(usual)
            self._client.run(allow, usual)

    def _timed(self, work, by, action, repeats=15):
        times = [milliseconds(self._device, action, 1, 0)]
        if times[0] > 5 * SLOW_MILLISECONDS:  # compiling is no great part of that
            return Figure(work, by, times[0], "ms", "timed once")
        while len(times) <= repeats and (len(times) == 1 or times[-1] < SLOW_MILLISECONDS):
            time.sleep(PAUSE_SECONDS)
            times.append(milliseconds(self._device, action, 1, 0))
        return Figure(
            work, by, statistics.median(times[1:]), "ms", "timed once" * (len(times) == 2)
        )

    def _by_cudf(self, work, expected, *arguments):
        if self._cudf:
            found, answer = cudf_peer.timed(self._cudf, *arguments)
            assert Decimal(answer) == expected, (answer, expected)
            yield Figure(work, "cuDF", found, "ms")
