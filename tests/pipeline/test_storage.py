"""Inputs that change while they are read, and stores that fail or lack something."""

import functools
import hashlib
import http.server
import os
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.files import converted, saved

import tailrace
from tailrace.kernels.storage import transient
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.cli import convert

ROWS = 40_000
SUFFIXES = ["vortex", "parquet", "arrow", "csv"]


def version(number):
    """All versions have about the same size, and no value in common."""
    return pa.table({"n": np.random.default_rng(0).integers(2**40, 2**41, ROWS) * 4 + number})


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.on_request(self)
        data = (server.folder / self.path[1:]).read_bytes()
        status, headers = 200, {"ETag": hashlib.sha1(data).hexdigest()}
        headers["Last-Modified"] = "Mon, 01 Jan 2024 00:00:00 GMT"
        if "Range" in self.headers and "Range" not in server.lacks:
            first, _, last = self.headers["Range"][6:].partition("-")
            status, data = 206, data[int(first) : int(last or len(data)) + 1]
        if server.failures:
            server.failures, status, data = server.failures - 1, 503, b""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            if name not in server.lacks:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path` without the headers that it `lacks`, and first gives `failures` 503s."""
    pytest.importorskip("aiohttp")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as started:
        started.folder, started.url = tmp_path, f"http://127.0.0.1:{started.server_port}"
        started.failures, started.lacks, started.on_request = 0, (), lambda request: None
        started.handle_error = lambda *_: None  # a client may hang up early
        threading.Thread(target=started.serve_forever, args=[0.01], daemon=True).start()
        yield started
        started.shutdown()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_file_that_is_replaced_during_a_run_is_named(scan_here, tmp_path, suffix, in_place):
    path, newer = (saved(version(k), tmp_path / f"{k}.{suffix}") for k in (0, 1))
    before = path.stat()

    def replace(table):
        if newer.exists():
            path.write_bytes(newer.read_bytes()) if in_place else os.replace(newer, path)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` and rsync do
            newer.unlink(missing_ok=True)
        return table

    with pytest.raises(tailrace.TailraceError, match=rf"0\.{suffix}: it has changed"):
        scan_here(path, partition_rows=ROWS // 40).map(replace).to_arrow()


def test_workers_notice_a_file_that_was_replaced_after_planning(client, backend, tmp_path):
    path = saved(version(0), tmp_path / "t.vortex")
    prepared = tailrace.scan(path, client=client, backend=backend)._prepare()
    saved(version(1), path)
    with pytest.raises(tailrace.TailraceError, match=r"t\.vortex: it has changed"):
        prepared.execute(client)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_convert_notices_a_replaced_file(tmp_path, suffix, monkeypatch):
    def write_stream(self, schema, tables, path):
        next(tables)
        saved(version(1), tmp_path / f"t.{suffix}")
        list(tables)

    monkeypatch.setattr(convert.Vortex, "write_stream", write_stream)
    with pytest.raises(tailrace.TailraceError, match=rf"t\.{suffix}: it has changed"):
        converted(saved(version(0), tmp_path / f"t.{suffix}"), tmp_path)


@pytest.mark.parametrize("lacks", [(), ("ETag",), ("ETag", "Last-Modified")], ids=str)
@pytest.mark.parametrize("reader", ["read", *SUFFIXES])
def test_a_url_replaced_before_any_request_gives_one_version_or_an_error(
    scan_on_cpu, server, tmp_path, reader, lacks
):
    name = "t.vortex" if reader == "read" else f"t.{reader}"
    tables = [version(k)[: ROWS if name == "t.vortex" else 900] for k in (0, 1)]
    contents = [saved(table, tmp_path / name).read_bytes() for table in tables]
    read = functools.partial(tailrace.read, backend="cpu") if reader == "read" else scan_on_cpu
    requests, errors, lock = [], [], threading.Lock()

    def serve(replaced_at, request):
        with lock:
            requests.append(request)
            (tmp_path / "next").write_bytes(contents[len(requests) > replaced_at])
            os.replace(tmp_path / "next", tmp_path / name)

    def attempt(replaced_at):
        requests.clear()
        server.on_request = functools.partial(serve, int(replaced_at))
        return read(f"{server.url}/{name}").to_arrow()["n"]

    server.lacks = lacks
    assert attempt(10**6) == tables[0]["n"]
    for replaced_at in np.unique(np.linspace(1, len(requests), 16, dtype=int)):
        try:
            assert attempt(replaced_at) in [table["n"] for table in tables]
        except tailrace.TailraceError as error:
            errors.append(str(error))
    assert errors
    assert all(f"{name}: it has changed" in error for error in errors), errors


@pytest.mark.parametrize("suffix", ["vortex", "parquet"])
@pytest.mark.parametrize(
    ("lacks", "cause"),
    [
        ("Content-Length", r"does not give its size \(Content-Length\); download"),
        ("Range", "ignores requests for a range of bytes; download"),
    ],
)
def test_what_a_server_lacks_is_named(scan_on_cpu, server, tmp_path, suffix, lacks, cause):
    saved(version(0), tmp_path / f"t.{suffix}")
    server.lacks = [lacks]
    with pytest.raises(tailrace.TailraceError, match=rf"t\.{suffix}: the server {cause}"):
        scan_on_cpu(f"{server.url}/t.{suffix}").to_arrow()


@pytest.mark.parametrize("attribute", ["status", "status_code", "code"])
@pytest.mark.parametrize(("status", "tries"), [(429, 4), (503, 4), (403, 1)])
def test_each_stores_spelling_of_a_status_is_retried(monkeypatch, attribute, status, tries):
    """aiohttp, Azure's client and gcsfs each have their own name for it."""
    monkeypatch.setattr(transient, "PAUSES", (0, 0, 0))
    calls = []

    def read():
        calls.append(None)
        with storage_errors("gs://bucket/t.parquet"):
            raise type("HttpError", (Exception,), {attribute: status})(status)

    with pytest.raises(tailrace.TailraceError, match=f"t.parquet: {status}"):
        transient.with_retries(read)
    assert len(calls) == tries


@pytest.mark.parametrize("name", ["table.vortex", "table.parquet"])
def test_a_passing_read_error_is_retried(
    server, write, tmp_path, cluster_clients, name, monkeypatch
):
    monkeypatch.setattr(transient, "PAUSES", (0, 0, 0))
    table = pa.table({"n": np.arange(500)})
    write(table)
    pq.write_table(table, tmp_path / "table.parquet")
    scan = functools.partial(tailrace.scan, client=cluster_clients(False), backend="cpu")
    server.failures = 4
    prepared = scan(f"{server.url}/{name}")._prepare()
    server.failures = 2
    result = prepared.execute(cluster_clients(False))
    assert result.to_arrow()["n"] == table["n"]
    assert result.report["retries"]["reads"] > 0
    server.failures = 1000
    with pytest.raises(tailrace.TailraceError, match=rf"{name}: 503.*\(tried 4 times\)"):
        scan(f"{server.url}/{name}")


def test_parquet_is_fetched_in_few_requests_at_once(backend, server, tmp_path):
    rng = np.random.default_rng(0)
    sizes = {"a": 4000, "narrow": 40_000, "b": 4000, "wide": 600_000, "c": 4000, "end": 600_000}
    table = pa.table({name: [rng.bytes(size) for _ in range(3)] for name, size in sizes.items()})
    pq.write_table(table, tmp_path / "t.parquet", 1, compression="none", write_statistics=False)
    asked, pair, end = [], threading.Barrier(2), (tmp_path / "t.parquet").stat().st_size

    def note(request):
        first, last = map(int, request.headers.get("Range", f"bytes=0-{end}")[6:].split("-"))
        if last < end - 1:  # neither the footer nor a look at the file's size
            asked.append(last - first)
            pair.wait(10)  # a request on its own would fail here

    server.on_request = note
    found = tailrace.read(
        f"{server.url}/t.parquet", ["a", "b", "c"], backend=backend, format="parquet"
    )
    assert_same(found, table.select(["a", "b", "c"]))
    assert len(asked) == 6
    assert sum(asked) < end / 5
