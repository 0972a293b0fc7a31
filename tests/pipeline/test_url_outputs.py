"""Outputs in an S3 server on this machine, and the lease that keeps two runs apart there."""

import json
import logging
import os
import subprocess
import tempfile
import threading
import uuid

import pytest
from support import watch
from support.jobs import Job
from support.outputs import Output, killed_at, new_output, numbered

import tailrace
from tailrace.pipeline.outputs import lease
from tailrace.pipeline.outputs.remote_place import RemotePlace

SECRET = "not-a-real-secret"


@pytest.fixture(scope="module")
def s3():
    """The storage options of a server with one bucket. All servers of a process share theirs."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    options = {
        "key": "tester",
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    Output("s3://outputs", **options).store.mkdir("outputs")
    yield options
    server.stop()


@pytest.fixture
def out(s3):
    return Output(f"s3://outputs/{uuid.uuid4().hex}", **s3)


@pytest.fixture
def rows(scan_on_cpu, tmp_path):
    return scan_on_cpu(numbered(tmp_path / "in.parquet", 0, 4), partition_rows=2)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.02)


@pytest.mark.parametrize(("aggregates", "executor"), [(False, "local"), (True, "dask")])
def test_a_failed_run_shows_nothing_and_is_resumed(
    tmp_path, s3, out, cluster_clients, aggregates, executor
):
    job, client = Job(tmp_path, 5, aggregates), cluster_clients(False) if aggregates else None
    output = {"path": out.path, "storage_options": s3}
    settings = {"output": output, "cluster.executor": executor}
    job.order(4, "raise")
    with pytest.raises(tailrace.TailraceError, match="a bad value"):
        tailrace.run(job.path, client, overrides=settings)
    assert out.contents() == {}
    assert not any(SECRET.encode() in data for data in out.saved().values())
    job.order(4, None)
    output["storage_options"] = s3 | {"key": "another"}  # credentials may change
    result = tailrace.run(job.path, client, overrides=settings, resume=True)
    assert result.to_arrow().to_pydict() == job.expected()
    assert result.report["resumed"]["partitions"] > 0
    assert (out.report(), SECRET in json.dumps(result.report)) == (result.report, False)
    assert aggregates or (out.numbers(), out.is_clean()) == (list(range(500)), True)


def test_keys_increments_and_overwrites_combine(tmp_path, s3, out, cluster_clients, executor):
    client = cluster_clients(False) if executor == "dask" else None
    options = {"client": client, "executor": executor, "backend": "cpu"}
    keys = "CASE WHEN k = 'even' THEN 'even/*' ELSE 'odd/*' END"

    def write(**flags):
        rows = tailrace.scan(tmp_path / "in", **options).derive(k=keys)
        return rows.write(out.path, partition_by="k", storage_options=s3, **flags)

    first = numbered(tmp_path / "in/a.parquet", 0, 2)
    write(incremental=True)
    numbered(tmp_path / "in/b.parquet", 2, 3)
    expected = {"n": [0, 1, 2], "k": ["even/*", "odd/*", "even/*"]}
    assert write(incremental=True).to_arrow().to_pydict() == expected
    read = tailrace.scan(out.path, storage_options=s3, backend="cpu", executor="local")
    assert read.to_arrow().sort_by("n").to_pydict() == expected
    first.unlink()
    write(incremental=True, overwrite=True)
    assert sorted(out.files()) == ["_report.json", "k=even%2F%2A/part-00000.parquet"]
    assert out.numbers() == [2]


def test_the_report_comes_last(s3, out, rows, tmp_path, monkeypatch):
    (tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spool"))
    with killed_at(lambda number, kind, name: (kind, name) == ("put", "_report.json")):
        rows.write(out.path, storage_options=s3)
    assert (out.numbers(), out.report()) == ([0, 1, 2, 3], None)
    with pytest.warns(UserWarning, match="unfinished output"):
        tailrace.scan(out.path, storage_options=s3)
    assert len(rows.write(out.path, storage_options=s3, resume=True).to_arrow()) == 4
    assert (out.is_clean(), os.listdir(tmp_path / "spool")) == (True, [])


def test_what_cannot_be_an_output_is_refused(s3, out, rows):
    with pytest.raises(tailrace.TailraceError, match="s3://absent/out: ") as caught:
        rows.write("s3://absent/out", storage_options=s3)
    assert (SECRET in str(caught.value), out.store.exists("absent")) == (False, False)
    with pytest.raises(tailrace.TailraceError, match="Protocol not known: nowhere"):
        rows.write("nowhere://out")
    rows.write(out.path, storage_options=s3)
    with pytest.raises(tailrace.TailraceError, match="already holds an output"):
        rows.write(f"{out.path}/", storage_options=s3)
    with pytest.raises(tailrace.TailraceError, match=r"_report\.json is a file"):
        rows.write(f"{out.path}/_report.json", storage_options=s3)
    for source, target, message in [
        ("", "/inner", "the next run would read it"),
        ("/part-00001.parquet", "", "would replace its own input"),
    ]:
        own = tailrace.scan(out.path.replace("s3:", "s3a:") + source, storage_options=s3)
        with pytest.raises(tailrace.TailraceError, match=message):
            own.write(out.path + target, storage_options=s3, overwrite=True)


def test_a_urls_password_stays_out_of_reports_and_messages(rows):
    url = f"memory://user:{SECRET}@host/{uuid.uuid4().hex}"
    assert SECRET not in json.dumps(rows.write(url).report)
    with pytest.raises(tailrace.TailraceError, match=r"memory://\*\*\*@host/\w+ already holds"):
        rows.write(url)


def test_a_second_run_is_refused_while_the_first_lives(s3, out, rows, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    with RemotePlace(out.path, s3).claimed():
        for flags in ({}, {"overwrite": True}):
            with pytest.raises(tailrace.TailraceError, match="another run is writing to s3://"):
                rows.write(out.path, storage_options=s3, **flags)
    assert out.files() == {}


def test_of_runs_that_start_together_at_most_one_writes(tmp_path, short_lease):
    url, start, inside, most = new_output("url", tmp_path).path, threading.Barrier(4), [], [0]

    def run():
        start.wait()
        try:
            with RemotePlace(url, None).claimed():
                inside.append(None)
                threading.Event().wait(0.1)
                most.append(len(inside))
                inside.pop()
        except tailrace.TailraceError as error:
            most.append(0 if "another run" in str(error) else error)

    threads = [threading.Thread(target=run) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (len(most), set(most) <= {0, 1}) == (5, True)


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_dead_runs_claim_lapses(tmp_path, rows, short_lease, monkeypatch, where):
    """On the same machine there is no need to wait for the lease's end."""
    out = new_output("url", tmp_path)
    with subprocess.Popen(["true"]) as ended:
        machine = lease._machine() if where == "here" else "0" * 32
    RemotePlace(out.path, None).add_claim(f"{machine}-{ended.pid}-run-7")
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1e6 if where == "here" else 0.3)
    rows.write(out.path, resume=True)
    assert (out.numbers(), out.is_clean()) == ([0, 1, 2, 3], True)


def test_a_run_that_was_held_up_and_taken_over_changes_nothing(tmp_path, rows, monkeypatch):
    out, taken_over = new_output("url", tmp_path), {}
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 1e6)  # as if its thread were frozen

    def rival():
        monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
        with RemotePlace(out.path, None).claimed():
            taken_over.update(item for item in out.saved().items() if "/claims/" not in item[0])

    watch.reset()
    watch.actions.append(rival)
    with pytest.raises(tailrace.TailraceError, match="another run has taken it over"):
        rows.map(watch.STEP).write(out.path)
    assert {
        name: data for name, data in out.saved().items() if "/drafts-" not in name
    } == taken_over


def test_a_store_with_folders_is_left_without_empty_ones(tmp_path, rows):
    out = new_output("renaming", tmp_path)
    rows.write(out.path, partition_by="k")
    with killed_at(lambda number, kind, name: name.startswith("_resume/drafts") and kind == "move"):
        rows.filter("k = 'odd'").write(out.path, partition_by="k", overwrite=True)
    rows.filter("k = 'odd'").write(out.path, partition_by="k", resume=True)
    assert (out.numbers(), sorted(os.listdir(out.root))) == ([1, 3], ["_report.json", "k=odd"])


def test_a_file_url_is_a_local_folder(tmp_path, rows):
    rows.write((tmp_path / "out put").as_uri())
    assert Output(tmp_path / "out put").numbers() == [0, 1, 2, 3]
