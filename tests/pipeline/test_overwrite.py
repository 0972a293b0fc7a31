"""An output that is replaced: whole until the new one is, whenever the run fails or is killed."""

import asyncio
import contextlib
import errno
import itertools
import json
import os
import signal
import tarfile
from pathlib import Path

import duckdb
import pytest
from support import watch
from support.jobs import Job, finished, started
from support.outputs import Output, each_kill, killed_at, new_output, numbered

import tailrace
from tailrace.kernels.errors import WriteError
from tailrace.kernels.formats.format import Encoded

STORED = Path(__file__).parent / "stored"
OLD, NEW = list(range(100, 106)), list(range(4))
KILLED_IN_THE_SWAP = """
import os, signal, sys, time, tailrace
from tailrace.kernels.formats.format import Encoded
write, delays = Encoded.write, [0.5]
def slow_at_first(*arguments):  # so that the parts are not finished in their order
    time.sleep(delays.pop() if delays else 0)
    return write(*arguments)
Encoded.write = slow_at_first
replace = os.replace
def fatal(source, target):
    if str(target).endswith("part-00001.parquet"):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = fatal
tailrace.run(sys.argv[1], overrides={"cluster.executor": "local"}, overwrite=True)
"""


@pytest.fixture
def old(scan_on_cpu, tmp_path):
    return scan_on_cpu(numbered(tmp_path / "old.parquet", 100, 106), partition_rows=2)


@pytest.fixture
def new(scan_on_cpu, tmp_path):
    return scan_on_cpu(numbered(tmp_path / "new.parquet", 0, 4), partition_rows=2)


def in_the_swap(number, kind, name):
    return kind == "move"


def test_a_failed_overwrite_leaves_the_old_output_and_is_resumed(
    tmp_path, old, cluster_clients, executor
):
    job, options = Job(tmp_path, 4), {"overrides": {"cluster.executor": executor}}
    client, out = cluster_clients(False) if executor == "dask" else None, Output(job.out)
    earlier = old.write(job.out)
    before = out.contents()
    job.order(3, "raise")
    with pytest.raises(tailrace.TailraceError, match="a bad value"):
        tailrace.run(job.path, client, overwrite=True, **options)
    assert out.contents() == before
    assert out.numbers() == out.numbers_in_duckdb() == earlier.to_arrow()["n"].to_pylist() == OLD
    assert duckdb.sql(f"SELECT count(*) FROM '{job.out}/*.parquet'").fetchall() == [(6,)]
    for pattern in ("", "*.parquet", "**/*.parquet", "**"):
        found = tailrace.scan(job.out / pattern, backend="cpu", executor="local").to_arrow()
        assert found["n"].to_pylist() == OLD
    with pytest.raises(tailrace.TailraceError, match="unfinished output; continue it with"):
        tailrace.run(job.path, client, **options)
    done = job.recorded()
    job.order(3, None)
    result = tailrace.run(job.path, client, resume=True, **options)
    assert result.to_arrow().to_pydict() == job.written() == job.expected()
    assert result.report["resumed"]["partitions"] == len(done)
    assert sorted(os.listdir(job.out)) == ["_report.json", *result.report["parts"]]


@pytest.mark.parametrize(("kind", "keys"), [("local", None), ("local", "k"), ("url", "k")])
def test_a_kill_at_any_step_leaves_one_output_or_the_other(tmp_path, old, new, kind, keys):
    out, states = new_output(kind, tmp_path), []
    old.write(out.path, partition_by=keys)
    before = out.contents()
    for change in each_kill(out, lambda: new.write(out.path, partition_by=keys, overwrite=True)):
        seen = out.numbers()
        if report := out.report():
            assert out.contents() == before or (seen, report["rows"]) == (NEW, 4), change
        else:
            assert set(seen) <= set(OLD) or set(seen) <= set(NEW), change
        states.append(report and report["rows"])
        # Before its plan is saved, a run has left nothing to resume.
        flag = "overwrite" if len(states) == 1 else "resume"
        result = new.write(out.path, partition_by=keys, **{flag: True})
        assert sorted(result.to_arrow()["n"].to_pylist()) == out.numbers() == NEW
        assert out.is_clean()
    assert list(dict.fromkeys(states)) == [6, None, 4]


def test_a_real_kill_in_the_swap_is_finished_without_any_work(tmp_path, old):
    job = Job(tmp_path, 3)
    old.write(job.out)
    with started("-c", KILLED_IN_THE_SWAP, job.path) as process:
        assert finished(process).returncode == -signal.SIGKILL
    assert sorted(os.listdir(job.out)) == ["_resume", "part-00000.parquet"]
    with pytest.warns(UserWarning, match="unfinished output"):
        tailrace.scan(job.out)
    job.forget_calls()
    result = tailrace.run(job.path, resume=True)
    assert result.to_arrow().to_pydict() == job.written() == job.expected()
    assert (job.calls(), Output(job.out).is_clean()) == ([], True)


def test_a_full_disk_leaves_the_old_output(tmp_path, old, new, monkeypatch):
    """It is full from the first flush on, then from the second, and so on."""
    out, fsync = Output(tmp_path / "out"), os.fsync
    old.write(out.path)
    before = out.saved()
    for room in itertools.count():
        out.restore(before)
        flushes = itertools.count()

        def filling(descriptor, flushes=flushes, room=room):
            if next(flushes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with monkeypatch.context() as patch, contextlib.suppress(WriteError):
            patch.setattr(os, "fsync", filling)
            new.write(out.path, overwrite=True)
            break
        if out.contents() != before:
            new.write(out.path, resume=True)
            assert (out.numbers(), out.is_clean()) == (NEW, True)
    assert room > 8


def test_a_write_that_is_cancelled_ends_the_run(tmp_path, new, monkeypatch):
    def cancelled(*_):
        raise asyncio.CancelledError

    monkeypatch.setattr(Encoded, "write", cancelled)
    with pytest.raises(WriteError, match="stopped by CancelledError"):
        new.write(tmp_path / "out")


def test_the_next_overwrite_first_finishes_a_swap(tmp_path, old, new):
    out = Output(tmp_path / "out")
    watch.reset()
    old.write(out.path)
    with killed_at(in_the_swap):
        new.write(out.path, overwrite=True)
    with pytest.raises(tailrace.TailraceError, match="unfinished output; continue it with"):
        new.write(out.path)
    watch.failing.add(100)
    with pytest.raises(tailrace.TailraceError, match="a bad value"):
        old.map(watch.STEP).write(out.path, overwrite=True)
    assert (out.numbers(), out.report()["rows"]) == (NEW, 4)


def test_a_swap_that_has_lost_a_part_removes_nothing(tmp_path, old, new):
    out = Output(tmp_path / "out")
    old.write(out.path)
    before = out.contents()
    with killed_at(lambda number, kind, name: name == "_report.json"):
        new.write(out.path, overwrite=True)
    next((tmp_path / "out").rglob("*.tmp")).unlink()
    with pytest.raises(tailrace.TailraceError, match=r"its new part part-0000.\.parquet has been"):
        new.write(out.path, resume=True)
    assert out.contents() == before
    new.write(out.path, overwrite=True)
    assert (out.numbers(), out.is_clean()) == (NEW, True)


def test_a_swap_touches_only_parts_whatever_its_plan_says(tmp_path, old, new):
    old.write(tmp_path / "out")
    with killed_at(lambda number, kind, name: name == "_report.json"):
        new.write(tmp_path / "out", overwrite=True)
    plan = tmp_path / "out/_resume/plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"replaces": ["../old.parquet"]}))
    with pytest.raises(tailrace.TailraceError, match="it is damaged"):
        new.write(tmp_path / "out", resume=True)
    assert (tmp_path / "old.parquet").exists()


def test_a_folder_in_a_parts_way_stops_the_run_before_the_swap(tmp_path, old, new):
    out = Output(tmp_path / "out")
    old.write(out.path)
    (tmp_path / "out/k=odd").write_text("mine")
    before = out.contents()
    with pytest.raises(tailrace.TailraceError, match="folder k=odd: File exists"):
        new.write(out.path, partition_by="k", overwrite=True)
    assert out.contents() == before


@pytest.mark.parametrize("kind", ["local", "url"])
@pytest.mark.parametrize("aggregates", [False, True])
def test_what_an_overwrite_skipped_is_tried_again(tmp_path, old, kind, aggregates):
    job, out = Job(tmp_path, 10, aggregates), new_output(kind, tmp_path)
    old.write(out.path)
    settings = {"cluster.executor": "local", "output.path": out.path, "on_error": "skip"}
    job.order(2, "raise")
    result = tailrace.run(job.path, overrides=settings, overwrite=True)
    assert result.to_arrow().to_pydict() == job.expected(without=[2])
    job.order(2, None)
    job.forget_calls()
    result = tailrace.run(job.path, overrides=settings, resume=True)
    assert result.to_arrow().to_pydict() == job.expected()
    assert ([number for number, _ in job.calls()], out.is_clean()) == ([2], True)


def test_an_unfinished_output_of_format_1_is_overwritten(tmp_path, new):
    with tarfile.open(STORED / "resume-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for out in Output(tmp_path / "parts/out"), Output(tmp_path / "sums/out"):
        new.write(out.path, overwrite=True)
        assert (out.numbers(), out.is_clean()) == (NEW, True)


@pytest.mark.parametrize(("name", "done"), [("overwrite", 2), ("swap", 0), ("increment", 1)])
def test_state_of_format_2_resumes(tmp_path, name, done):
    """The archive holds stopped jobs as they were stored. Never write it again."""
    with tarfile.open(STORED / "resume-2.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = tailrace.run(tmp_path / name / "job.yaml", resume=True)
    rows = sorted(result.to_arrow().to_pylist(), key=lambda row: row["n"])
    assert rows == [{"n": n, "k": ("even", "odd")[n % 2]} for n in range(8)]
    assert result.report["resumed"]["partitions"] == done
    assert Output(tmp_path / name / "out").is_clean()
