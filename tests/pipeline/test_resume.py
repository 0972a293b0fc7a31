"""Runs that are stopped, and what a later run makes of their output."""

import os
import shutil
import signal
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import vortex
from support.jobs import Job, finished, wait_until, wait_until_idle

import tailrace
from tailrace.pipeline.cli.example_data import subject_cells
from tailrace.pipeline.plan.user_function import UserFunction

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def client(cluster_clients):
    return cluster_clients(False)


def stopped_job(folder, client, at=9, **options):
    """Without a client it is stopped on the local executor, which keeps all earlier partitions."""
    job = Job(folder, **options)
    job.order(at, "raise")
    with pytest.raises(tailrace.TailraceError, match="a bad value"):
        tailrace.run(job.path, client, overrides={} if client else {"cluster.executor": "local"})
    job.order(at, None)
    if client:
        wait_until_idle(client)
    return job


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def check_resuming(job, client, **options):
    done, parts = job.recorded(), {p: p.stat().st_ino for p in job.out.glob("part-*")}
    if not job.aggregates:  # a signal may have landed between a part's record and its name
        named = {int(path.stem.removeprefix("part-")) for path in parts}
        assert named <= done
        assert len(done - named) <= 1
        done = named
    assert not (job.out / "_report.json").exists()
    assert all(pq.read_table(path).num_rows == 100 for path in parts)
    job.forget_calls()
    result = tailrace.run(job.path, client, resume=True, **options)
    missing = [k for k in range(len(job.table) // 100) if k not in done]
    assert ([number for number, _ in job.calls()], bool(done)) == (missing, True)
    assert result.to_arrow().to_pydict() == job.written() == job.expected()
    assert {path: path.stat().st_ino for path in parts} == parts
    assert sorted(os.listdir(job.out)) == ["_report.json", *result.report["parts"]]
    assert result.report["resumed"]["partitions"] == len(done)


@pytest.mark.parametrize(
    ("number", "aggregates"),
    [
        (signal.SIGKILL, False),
        (signal.SIGKILL, True),
        (signal.SIGINT, True),
        (signal.SIGTERM, False),
    ],
)
def test_a_stopped_driver_leaves_no_process_and_can_be_resumed(
    tmp_path, client, number, aggregates
):
    job = Job(tmp_path, 15, aggregates)
    job.order(11, {signal.SIGKILL: "hog", signal.SIGINT: "spawn"}.get(number, "wait"))
    with job.started() as process:
        job.worker_at(11)
        wait_until(lambda: len(job.recorded()) >= 9)
        for options in ({}, {"resume": True}, {"overwrite": True}):
            with pytest.raises(tailrace.TailraceError, match="another run is writing"):
                tailrace.run(job.path, client, **options)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        result = finished(process)
    if number != signal.SIGKILL:
        assert result.returncode == 128 + number
        assert result.stderr.endswith("by a signal\nThe finished work is kept for --resume\n")
        assert "Traceback" not in result.stderr
        assert not list(job.out.rglob("*.tmp"))
    job.order(11, None)
    with pytest.raises(
        tailrace.TailraceError, match="unfinished output; continue it with --resume"
    ):
        tailrace.run(job.path, client)
    check_resuming(job, client)


def test_a_full_disk_stops_even_a_run_that_skips(tmp_path, client):
    job = Job(tmp_path)
    job.order(6, "fill once")
    result = job.run("--set", "on_error=skip")
    assert result.returncode == 1
    assert f"error: {job.out}: File too large" in result.stderr
    assert not list(job.out.rglob("*.tmp"))
    check_resuming(job, client)


@pytest.mark.parametrize("aggregates", [False, True])
def test_resuming_on_another_backend_gives_the_same(
    tmp_path, cluster_clients, kernel_backend, aggregates
):
    job = stopped_job(tmp_path, cluster_clients(False), 130, partitions=140, aggregates=aggregates)
    assert len(list(job.out.rglob("*.partial"))) < 16
    overrides = {"cluster.backend": kernel_backend}
    check_resuming(job, cluster_clients(kernel_backend == "cuda"), overrides=overrides)
    assert job.report()["resumed"]["backends"] == ["cpu"]


def test_a_change_is_refused_by_name(tmp_path, client):
    job = stopped_job(tmp_path, client, aggregates=True)
    before = contents(job.out)

    def refused(message, **overrides):
        with pytest.raises(tailrace.TailraceError, match=message):
            tailrace.run(job.path, client, overrides=overrides, resume=True)

    refused(
        r"steps\.1 has changed from .*sum\(x\).* to .*max",
        **{"steps.1.aggregate.values.x": "max(x)"},
    )
    refused("number of steps has changed from 2 to 1", steps=[{"map": "hook:hook"}])
    refused('output.format has changed from its default to "csv"', **{"output.format": "csv"})
    refused("input.partition_rows has changed from 100 to 50", **{"input.partition_rows": 50})
    shutil.copy(tmp_path / "in.vortex", tmp_path / "more.vortex")
    refused(r"in\.vortex is gone\n.*more\.vortex was added", **{"input.path": "more.vortex"})
    vortex.io.write(job.table[::-1], str(tmp_path / "in.vortex"))
    refused(f"the input {tmp_path}/in.vortex has changed")
    (tmp_path / "hook.py").write_text("def hook(table): return table")
    refused(r"the code of steps\.0\.map has changed")
    assert contents(job.out) == before
    tailrace.run(job.path, client, overwrite=True)
    assert job.written() == job.expected()


def test_damaged_state_costs_only_its_own_work(tmp_path, client):
    job = stopped_job(tmp_path / "first", None)
    (job.out / "part-00001.parquet").unlink()
    (job.out / "part-00002.parquet").write_text("cut short")
    with (job.out / "_resume/done.jsonl").open("a") as journal:
        journal.write('{"partitions": [9], "byt')
    moved = job.folder.rename(tmp_path / "moved")
    result = tailrace.run(moved / "job.yaml", client, resume=True)
    assert pq.read_table(moved / "out").to_pydict() == job.expected()
    assert result.report["resumed"]["partitions"] == 7


def test_a_damaged_partial_aggregate_is_made_again(tmp_path, client):
    job = stopped_job(tmp_path, client, aggregates=True)
    for path in job.out.rglob("*.partial"):
        path.write_bytes(path.read_bytes().replace((14).to_bytes(8, "little"), bytes(8)))
    assert tailrace.run(job.path, client, resume=True).to_arrow().to_pydict() == job.expected()


@pytest.mark.parametrize("form", ["callable", "module", "file"])
def test_a_change_in_what_a_function_imports_is_refused(tmp_path, monkeypatch, form):
    name = f"features_{form}"
    (tmp_path / "lib/tools").mkdir(parents=True)
    (tmp_path / f"lib/{name}.py").write_text("def f(table):\n    from tools.outer import K")
    (tmp_path / "lib/tools/outer.py").write_text("from .inner import K")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    forms = {"callable": __import__(name).f, "module": f"{name}:f", "file": f"../lib/{name}.py:f"}
    (tmp_path / "jobs").mkdir()
    digests = []
    for value in (1, 1, 2):
        (tmp_path / "lib/tools/inner.py").write_text(f"K = {value}")
        digests.append(UserFunction(forms[form], tmp_path / "jobs").digest())
    assert digests[0] == digests[1] != digests[2]


def test_a_renamed_hive_folder_of_links_is_a_change(write, tmp_path, client):
    (tmp_path / "in/day=2").mkdir(parents=True)
    (tmp_path / "in/day=2/a.vortex").symlink_to(write({"n": [1]}))
    tailrace.scan(tmp_path / "in", client=client, backend="cpu").write(tmp_path / "out")
    (tmp_path / "in/day=2").rename(tmp_path / "in/day=9")
    with pytest.raises(tailrace.TailraceError, match=r"table\.vortex has changed"):
        tailrace.scan(tmp_path / "in", client=client).write(tmp_path / "out", resume=True)


def test_resuming_a_complete_or_absent_output(tmp_path, client):
    job = Job(tmp_path, 2)
    first = tailrace.run(job.path, client, resume=True)
    before = contents(job.out)
    again = tailrace.run(job.path, client, resume=True)
    assert (again.report, again.to_arrow()) == (first.report, first.to_arrow())
    assert (len(job.calls()), contents(job.out)) == (2, before)
    with pytest.raises(tailrace.TailraceError, match="exclude each other"):
        tailrace.run(job.path, client, resume=True, overwrite=True)
    with pytest.raises(tailrace.TailraceError, match="only a job that reads files"):
        tailrace.scan(job.table, client=client).write(job.out, resume=True)


def test_work_left_beside_a_complete_report_is_removed(tmp_path, client):
    job = stopped_job(tmp_path, client)
    shutil.copytree(job.out / "_resume", tmp_path / "saved")
    report = tailrace.run(job.path, client, resume=True).report
    shutil.copytree(tmp_path / "saved", job.out / "_resume")  # as if it was killed at its very end
    job.forget_calls()
    assert tailrace.run(job.path, client, resume=True).report == report
    assert (job.calls(), job.written()) == ([], job.expected())
    assert not (job.out / "_resume").exists()


def test_statuses_are_counted_once_across_runs(write, tmp_path, client):
    cells = subject_cells(20).to_pydict()
    cells["left"][0], cells["c0"][399] = 99.0, None

    def stop(table):
        assert len(table) == 150 or (tmp_path / "go").exists()
        return table

    rows = tailrace.scan(write(cells), client=client, backend="cpu", partition_rows=150)
    rows = rows.moments(0).map(stop)
    with pytest.raises(tailrace.TailraceError):
        rows.write(tmp_path / "out")
    (tmp_path / "go").touch()
    counts = rows.write(tmp_path / "out", resume=True).report["status_counts"]
    assert counts == {"steps.0.moments": {"0": 398, "1": 1, "3": 1}}


def test_overwriting_removes_only_what_a_run_wrote(tmp_path, client):
    job = stopped_job(tmp_path, client)
    mine = [job.out / name for name in ("part-00000.csv", "notes.txt", "part-00077.parquet")]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(tailrace.TailraceError, match=r"did not write .*part-00077"):
        tailrace.run(job.path, client, overwrite=True)
    mine.pop().unlink()
    tailrace.run(job.path, client, overwrite=True, overrides={"output.format": "vortex"})
    assert not list(job.out.glob("*.parquet"))
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_an_output_that_a_glob_would_read_is_refused(tmp_path):
    job = Job(tmp_path)
    for pattern, place in ("*.vortex", "."), ("**/*.vortex", "out/deep"):
        overrides = {"input.path": pattern, "output": {"path": place, "format": "vortex"}}
        with pytest.raises(tailrace.TailraceError, match="the next run would read it"):
            tailrace.run(job.path, overrides=overrides)


def test_reading_an_unfinished_output_warns(tmp_path, client):
    job = stopped_job(tmp_path, client)
    with pytest.warns(UserWarning, match="unfinished output"):
        tailrace.scan(job.out / "**")


@pytest.mark.parametrize("name", ["parts", "sums"])
def test_state_of_format_1_resumes(tmp_path, client, name, executor):
    """The archives hold stopped jobs as they were stored. Never write them again."""
    with tarfile.open(STORED / "resume-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = Job(tmp_path / "fresh", aggregates=name == "sums").expected()
    options = {"overrides": {"cluster.executor": executor}, "resume": True}
    result = tailrace.run(
        tmp_path / name / "job.yaml", client if executor == "dask" else None, **options
    )
    assert result.to_arrow().to_pydict() == expected
    assert result.report["resumed"]["partitions"] >= 8


def test_an_output_of_format_1_opens_and_its_report_keeps_its_keys(tmp_path):
    with tarfile.open(STORED / "output-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    job, local = tmp_path / "job.yaml", {"cluster.executor": "local"}
    before = contents(tmp_path / "out")
    then = tailrace.run(job, overrides=local, resume=True)
    expected = {"n": [1, 2, 3], "s": ["a", None, "é"], "y": [2, 4, 6]}
    assert then.to_arrow().to_pydict() == expected
    assert (then.report["tailrace_version"], contents(tmp_path / "out")) == ("0.3.0", before)
    now = tailrace.run(job, overrides=local, overwrite=True)
    assert now.to_arrow().to_pydict() == expected
    assert then.report.keys() <= now.report.keys()
