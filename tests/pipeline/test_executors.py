"""What both executors promise alike. The tests of test_scan.py run on both too."""

import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.jobs import Job, finished, wait_until_idle

import tailrace
from tailrace.pipeline.job import config

OTHER = {"dask": "local", "local": "dask"}
# These keys of a report tell how a run went, and not what it made.
OF_THE_RUN = {"config", "seconds", "stage_seconds", "kernels", "devices", "tasks", "backend_reason"}


@pytest.fixture
def run(cluster_clients):
    def run_on(executor, job, backend="cpu", **options):
        chosen = {"cluster.executor": executor, "cluster.backend": backend, "cluster.workers": 2}
        client = cluster_clients(backend == "cuda") if executor == "dask" else None
        overrides = chosen | options.pop("overrides", {})
        return tailrace.run(job, client, overrides=overrides, **options)

    return run_on


@pytest.mark.parametrize("aggregates", [False, True])
def test_outputs_and_reports_are_the_same(tmp_path, run, aggregates, backend):
    job, found = Job(tmp_path, 20, aggregates), []
    for executor in OTHER:
        report = run(executor, job.path, backend, overwrite=True).report
        assert job.written() == job.expected()
        assert report["config"]["cluster"]["executor"] == executor
        parts = {name: (job.out / name).read_bytes() for name in report["parts"]}
        found.append((list(report), parts, {k: report[k] for k in report.keys() - OF_THE_RUN}))
    assert found[0] == found[1]


def test_partitions_are_cut_alike_by_default(write, run):
    job = {"input": {"path": write({"n": np.arange(300_000)})}}
    on_dask, local = (run(executor, job).report["partitions"] for executor in OTHER)
    assert on_dask == local
    assert len(local) > 1


@pytest.mark.parametrize("aggregates", [False, True])
def test_one_resumes_what_the_other_began(tmp_path, run, executor, aggregates, cluster_clients):
    job = Job(tmp_path, 20, aggregates)
    job.order(13, "raise")
    with pytest.raises(tailrace.TailraceError, match=r"rows 1,300 to 1,400 of(?s:.*)a bad value"):
        run(executor, job.path)
    job.order(13, None)
    wait_until_idle(cluster_clients(False))
    done = job.recorded()
    job.forget_calls()
    report = run(OTHER[executor], job.path, resume=True).report
    assert job.written() == job.expected()
    assert [number for number, _ in job.calls()] == sorted(set(range(20)) - done)
    # On Dask, the others that were in flight with the failed task may have been dropped.
    dropped = 0 if executor == "local" else 3 if aggregates else 5
    assert report["resumed"]["partitions"] == len(done) >= 13 - dropped


@pytest.mark.parametrize("output", [{"path": "out"}, None])
@pytest.mark.parametrize("aggregates", [False, True])
def test_a_bad_partition_can_be_skipped(tmp_path, run, executor, aggregates, output):
    job = Job(tmp_path, 5, aggregates)
    job.order(3, "raise")
    result = run(executor, job.path, overrides={"on_error": "skip", "output": output})
    assert result.to_arrow().to_pydict() == job.expected(without=[3])
    assert [item["start"] for item in result.report["skipped"]] == [300]


def test_a_gathered_table_is_a_copy(executor, cluster_clients, kernel_backend):
    client = cluster_clients(kernel_backend == "cuda") if executor == "dask" else None
    rows = tailrace.scan(
        {"n": [1, 2]}, None, None, client, backend=kernel_backend, executor=executor
    )
    held = rows.persist()
    held.gather()["n"].tensor()[:] = 0
    assert held.to_arrow()["n"].to_pylist() == [1, 2]


def test_what_is_persisted_does_not_change_with_its_source(executor, executor_client, backend):
    values = np.arange(3.0)
    rows = tailrace.scan(
        pa.table({"x": values}), None, None, executor_client, backend=backend, executor=executor
    )
    held, fetched = rows.persist(), rows.to_arrow()
    values[0] = -1
    assert held.to_arrow()["x"].to_pylist() == fetched["x"].to_pylist() == [0, 1, 2]


def test_a_local_run_imports_no_dask(tmp_path):
    job = Job(tmp_path, 3, aggregates=True)
    script = """
import sys, tailrace
tailrace.run("job.yaml", overrides={"cluster": {"executor": "local", "device_memory_limit": "1GB"}})
held = tailrace.scan("in.vortex", backend="emulate", executor="local").persist()
print(len(held.gather()), len(next(held.iter_batches())), {"dask", "distributed"} & {*sys.modules})
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert (output, job.written()) == ("300 300 set()\n", job.expected())


def test_the_flag_runs_the_job_in_the_commands_own_process(tmp_path):
    job = Job(tmp_path, 3)
    with job.started("--local") as process:
        result = finished(process)
    assert (result.returncode, job.written()) == (0, job.expected())
    assert {pid for _, pid in job.calls()} == {process.pid}
    assert "The local executor does not use cluster.dashboard_address" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_a_function_stops_a_local_run_that_skips(tmp_path, number):
    job = Job(tmp_path)
    job.order(4, "wait")
    with job.started("--local", "--set", "on_error=skip") as process:
        os.kill(job.worker_at(4), number)
        result = finished(process)
    assert result.returncode == 128 + number
    # Up to two parts were still being written when the fifth partition was begun.
    assert job.recorded() <= {0, 1, 2, 3}
    assert len(job.recorded()) >= 2
    assert result.stderr.endswith("by a signal\nThe finished work is kept for --resume\n")


def test_a_device_fault_ends_a_local_run_that_skips(tmp_path, kernel_backend):
    job = Job(tmp_path, 4, backend=kernel_backend)
    job.order(1, "poison once")
    result = job.run("--local", "--set", "on_error=skip")
    assert result.returncode == 1
    assert "left the device unusable" in result.stderr
    assert "Only a new process" in result.stderr
    assert job.run("--local", "--resume").returncode == 0
    assert pq.read_table(job.out).to_pydict() == job.expected()


def test_the_local_executor_takes_no_client(cluster_clients, write):
    client, path = cluster_clients(False), write({"n": [1]})
    with pytest.raises(tailrace.TailraceError, match="takes no client"):
        tailrace.scan(path, client=client, executor="local")
    with pytest.raises(tailrace.TailraceError, match="takes no client"):
        tailrace.run({"input": {"path": path}, "cluster": {"executor": "local"}}, client)
    with pytest.raises(tailrace.TailraceError, match="executor: it should be 'dask' or 'local'"):
        tailrace.scan(path, executor="threads")


@pytest.mark.parametrize(
    "text", ["20GB", "1.5 GiB", "2g", "64Ki", "1e6", "1e3 kB", "MB", "70000b", "3 tb", "0.5"]
)
def test_sizes_mean_what_they_do_to_dask(text):
    from dask.utils import parse_bytes

    assert config.parse_bytes(text) == parse_bytes(text)
