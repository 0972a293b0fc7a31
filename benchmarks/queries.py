"""The 22 queries of TPC-H, from their text to their answers, beside DuckDB and cudf-polars.

Every run reads the files, and every answer is checked against DuckDB's. `--file` takes names and
patterns from the rows below, and narrows only the rows that it names:

    q01 to q22
    vortex, parquet
    local, cluster, cudf, two-workers

`two-workers` runs only when it is named. Its workers share the GPU, so it checks and does not time.
A first run compiles the kernels that no earlier run has, so the first series has most of that.
"""

import contextlib
import fnmatch
import functools
import statistics
import time
import traceback

import duckdb_peer
import polars_peer
from distributed import Client, LocalCluster
from figures import FAILED, Figure

import tailrace
from tailrace.pipeline.cli.example_data import TPCH_QUERIES as QUERIES
from tailrace.pipeline.cli.example_data import tpch_query
from tailrace.pipeline.cluster.launch import local_client

FORMATS = ("vortex", "parquet")
EXECUTORS = {"local": "local", "cluster": "through a cluster", "two-workers": "two workers"}
USUAL_RUNNERS = ("local", "cluster", "cudf")
SCALE, DUCKDB, CUDF = "TPC-H", "DuckDB, on Parquet", "cudf-polars, on Parquet"
WARM_RUNS = 3
# A query whose warm run takes longer than this is not run again.
SLOW_MILLISECONDS = 2000
# For the worker to hear that the last result was dropped.
PAUSE_SECONDS = 0.02


def measure(device, tables, backend="cuda"):
    names, formats, runners = chosen(tables.patterns)
    queries = Queries(tables, names, backend)
    yield Figure(SCALE, "scale factor", tables.scale, "")
    yield from queries.by_duckdb(0 if runners == ["two-workers"] else WARM_RUNS)
    for executor in filter(runners.__contains__, EXECUTORS):
        with started(executor, backend) as client:
            for kind in formats:
                yield from queries.by_tailrace(executor, kind, client)
        device.release_memory()
    if "cudf" in runners and tables.cudf_python and polars_peer.is_installed(tables.cudf_python):
        yield from queries.by_cudf()


def chosen(patterns):
    rows = QUERIES, FORMATS, (*USUAL_RUNNERS, "two-workers")
    for pattern in patterns:
        if not any(fnmatch.filter(row, pattern) for row in rows):
            raise SystemExit(f"--file {pattern} names nothing.\n{__doc__}")
    return [
        [name for name in row if any(fnmatch.fnmatch(name, p) for p in patterns)] or usual
        for row, usual in zip(rows, (QUERIES, FORMATS, USUAL_RUNNERS), strict=True)
    ]


def our_work(executor, kind):
    return f"Tailrace, {EXECUTORS[executor]}, on {kind.title()}"


@contextlib.contextmanager
def started(executor, backend):
    """The executor's client, whose workers have run a job."""
    with contextlib.ExitStack() as stack:
        client = None
        if executor == "cluster":
            client = stack.enter_context(local_client(backend == "cuda", 1))
        elif executor == "two-workers":
            options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
            cluster = stack.enter_context(LocalCluster(host="127.0.0.1", **options))
            client = stack.enter_context(Client(cluster))
        tailrace.scan({"n": [1]}, **placed(client, backend)).to_arrow()
        yield client


def placed(client, backend):
    return {"client": client, "backend": backend, "executor": "dask" if client else "local"}


class Queries:
    """Series of runs of the chosen queries. DuckDB's comes first, as the others refer to it."""

    def __init__(self, tables, names, backend):
        self._tables, self._backend = tables, backend
        self._queries = {name: tpch_query(name, tables.scale) for name in names}
        self._answers, self._duckdb_times = {}, {}

    def by_duckdb(self, warm_runs):
        with duckdb_peer.connect() as duckdb:
            for table, path in self._tables.tpch(".parquet").items():
                duckdb.read_parquet(str(path)).create_view(table)

            def run(text, params):
                return duckdb.sql(text, params=params or None).to_arrow_table()

            series = {}
            for name, query in self._queries.items():
                series[name], answers = timed(functools.partial(run, *query), warm_runs)
                self._answers[name] = answers[0]
                if warm_runs:
                    yield self._figure(DUCKDB, name, series[name])
        if warm_runs:
            yield from self._totals(DUCKDB, series)
            self._duckdb_times = {name: warm(times) for name, times in series.items()}

    def by_tailrace(self, executor, kind, client):
        work, paths, series = our_work(executor, kind), self._tables.tpch(f".{kind}"), {}
        warm_runs = 0 if executor == "two-workers" else WARM_RUNS

        def run(text, params):
            options = placed(client, self._backend)
            query = tailrace.sql(text, tables=paths, params=params, **options)
            answer = query.to_arrow()
            assert not query.report["fallbacks"], query.report["fallbacks"]
            return answer

        for name, (text, params) in self._queries.items():
            try:
                times, answers = timed(functools.partial(run, text, params), warm_runs)
            except Exception as error:
                traceback.print_exc()
                yield Figure(work, FAILED, 0, "", f"{name}: {brief(repr(error))}")
                continue
            expected = self._answers[name]
            faults = (duckdb_peer.difference(answer, expected, text) for answer in answers)
            if fault := next(filter(None, faults), None):
                yield Figure(work, FAILED, 0, "", f"{name}: not DuckDB's answer: {fault}")
            elif warm_runs:
                series[name] = times
                yield self._figure(work, name, times)
            else:
                yield Figure(work, name, len(expected), "rows", "equal to DuckDB's")
        yield from self._totals(work, series)

    def by_cudf(self):
        """Polars has other rules for decimals, so a different answer is only noted."""
        texts, series = {}, {}
        for name, (text, params) in self._queries.items():
            texts[name] = text.replace("$fraction", f"{params.get('fraction', 0):e}")
        python, paths = self._tables.cudf_python, self._tables.tpch(".parquet")
        for name, times, answer in polars_peer.timed(python, paths, texts, 1 + WARM_RUNS):
            if times is None:
                yield Figure(CUDF, name, 0, "runs", brief(answer))
                continue
            series[name], figure = times, self._figure(CUDF, name, times)
            if fault := duckdb_peer.difference(answer, self._answers[name], texts[name]):
                figure = figure._replace(note=f"{figure.note}; {fault}")
            yield figure
        yield from self._totals(CUDF, series)

    def _figure(self, work, name, times):
        notes = [f"first {times[0]:,.0f} ms", *self._share([name], warm(times))]
        return Figure(work, name, warm(times), "ms", "; ".join(notes))

    def _totals(self, work, series):
        if not series:
            return
        total = sum(map(warm, series.values()))
        notes = self._share(series, total)
        if self._duckdb_times:
            slower = [name for name in series if warm(series[name]) > self._duckdb_times[name]]
            notes.append(f"slower in {' '.join(slower) or 'none'}")
        yield Figure(work, f"{len(series)} queries", total, "ms", "; ".join(notes))
        yield Figure(work, "their first runs", sum(times[0] for times in series.values()), "ms")

    def _share(self, names, spent):
        if not self._duckdb_times:
            return []
        return [f"{spent / sum(map(self._duckdb_times.get, names)):.2f} of DuckDB's"]


def timed(run, warm_runs):
    """The milliseconds and the answers of a first run and of warm ones."""
    times, answers = [], []
    while len(times) <= warm_runs and (len(times) < 2 or times[-1] < SLOW_MILLISECONDS):
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        answers.append(run())
        times.append(1000 * (time.perf_counter() - start))
    return times, answers


def warm(times):
    return statistics.median(times[1:])


def brief(message):
    return " ".join(message.split())[:160]
