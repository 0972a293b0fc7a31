"""Workers that die, partitions that fail, and reads that need another try."""

import contextlib
import functools
import os
import re
import signal
import threading
import time

import dask.config
import numpy as np
import pyarrow as pa
import pytest
from support.files import saved
from support.jobs import HOOK, Job, finished, group_of, started, wait_until

import tailrace
from tailrace.pipeline.cluster.launch import local_client
from tailrace.pipeline.execute.dispatch import Dispatcher, Done, Killed, Task
from tailrace.pipeline.execute.executor import Interrupted, Submitted
from tailrace.pipeline.execute.tasks import Summary

SKIP = {"on_error": "skip"}
# With this after the hook, the first part is still being downloaded when the device is ruined.
SLOW_DOWNLOAD = """
from tailrace.kernels.errors import DeviceError
from tailrace.kernels.formats.format import Encoded

def fail_with_the_device(self, path):
    Encoded.write = write
    while not tailrace.device("emulate").fault():
        time.sleep(0.02)
    raise DeviceError("a copy failed")

write, obey = Encoded.write, hook

def hook(table):
    if table["n"].to_arrow()[0].as_py() == 0 and (HERE / "order-1").exists():
        Encoded.write = fail_with_the_device
    return obey(table)
"""


@pytest.fixture(scope="module")
def doomed_clients():
    """A cluster of each kind, as a run would start it, whose workers tests may kill."""
    # Dask often tries to fetch from a worker that has just died, by default for 30 s.
    patience = dask.config.set({"distributed.comm.timeouts.connect": "10s"})
    with patience, contextlib.ExitStack() as stack:

        @functools.cache
        def get(on_gpus):
            count = 1 if on_gpus else 2
            return stack.enter_context(
                local_client(on_gpus, count, "127.0.0.1:0", for_one_run=True)
            )

        yield get


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("aggregates", [False, True])
@pytest.mark.internals
def test_a_killed_worker_changes_nothing(tmp_path, doomed_clients, aggregates, backend):
    job, client = Job(tmp_path, 20, aggregates, backend), doomed_clients(backend == "cuda")
    job.order(10, "wait")

    def kill():
        os.kill(job.worker_at(10), signal.SIGKILL)
        job.order(10, None)

    threading.Thread(target=kill).start()
    report = tailrace.run(job.path, client).report
    assert job.written() == job.expected()
    assert sorted(os.listdir(job.out)) == ["_report.json", *report["parts"]]
    assert report["retries"]["tasks"] > 0
    assert (report["input_rows"], report["skipped"]) == (2000, [])


def test_partial_aggregates_and_batches_that_die_with_their_worker_are_made_again(
    tmp_path, doomed_clients
):
    job, client = Job(tmp_path, 20, aggregates=True), doomed_clients(False)
    client.wait_for_workers(2)
    job.order(15, "crash once")
    rows = tailrace.scan(job.table, client=client, backend="cpu", partition_rows=100)
    sums = rows.map(f"{tmp_path}/hook.py:hook").aggregate("k", x="sum(x)", rows="count(*)")
    assert sums.to_arrow().to_pydict() == job.expected()


def test_a_side_from_memory_is_made_again_when_its_workers_die(doomed_clients):
    client, table = doomed_clients(False), {"n": np.arange(800)}
    client.wait_for_workers(2)
    rows = tailrace.scan(table, client=client, backend="cpu", partition_rows=100)
    batches = rows.join({**table, "twice": 2 * table["n"]}, "n").iter_batches(prefetch=0)
    found = [next(batches).to_arrow() for _ in range(2)]
    for pid in client.run(os.getpid).values():
        os.kill(pid, signal.SIGKILL)
    found += [batch.to_arrow() for batch in batches]
    assert [n for part in found for n in part["twice"].to_pylist()] == list(range(0, 1600, 2))


@pytest.mark.internals
def test_a_side_that_was_meant_for_a_dead_worker_is_not_left_behind(doomed_clients, tmp_path):
    def tasks(dask_scheduler):
        return {str(key) for key in dask_scheduler.tasks}

    def kill_the_other(table):
        for pid in pids - {os.getpid()}:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.25)  # as a rule the scheduler then knows, and the driver does not yet
        return table

    client, path = doomed_clients(False), saved(pa.table({"n": range(8)}), tmp_path / "t.parquet")
    client.wait_for_workers(2)
    pids, before = set(client.run(os.getpid).values()), client.run_on_scheduler(tasks)
    scan = functools.partial(tailrace.scan, path, client=client, backend="cpu")
    rows = scan(partition_rows=2).join(scan().map(kill_the_other), "n")
    assert rows.to_arrow()["n"].to_pylist() == list(range(8))
    del rows
    wait_until(lambda: client.run_on_scheduler(tasks) <= before, 10)


@pytest.mark.internals
def test_a_worker_that_is_killed_as_it_starts_does_not_hang_the_end(tmp_path):
    job = Job(tmp_path, 3)
    job.order(1, "wait")
    with job.started() as process:
        first = job.worker_at(1)
        known = {member.pid for member in group_of(process)}
        os.kill(first, signal.SIGKILL)
        (second,) = wait_until(lambda: {member.pid for member in group_of(process)} - known)
        os.kill(second, signal.SIGKILL)
        job.order(1, None)
        result = finished(process)
    assert (result.returncode, job.written()) == (0, job.expected())
    assert "Traceback" not in result.stderr


def test_whatever_a_function_raises_is_its_partitions_fault(cluster_clients):
    def panic(table):
        raise KeyboardInterrupt

    rows = tailrace.scan({"n": [1]}, client=cluster_clients(False), backend="cpu")
    with pytest.raises(tailrace.TailraceError, match="KeyboardInterrupt"):
        rows.map(panic).to_arrow()


def test_a_bad_partition_fails_the_run_with_one_message(tmp_path):
    job = Job(tmp_path)
    job.order(5, "raise")
    result = job.run()
    assert result.returncode == 1
    assert f"raised an error: (in rows 500 to 600 of {tmp_path}/in.vortex)" in result.stderr
    assert result.stderr.count("RuntimeError: a bad value") == 1
    assert "distributed" not in result.stderr
    assert result.stderr.endswith("kept for --resume\n")
    assert not (job.out / "_report.json").exists()


def test_a_partition_that_kills_its_worker_is_named(tmp_path, doomed_clients):
    job = Job(tmp_path)
    job.order(5, "crash")
    with pytest.raises(tailrace.TailraceError, match=r"killed its worker.*rows 500 to 600 of .*in"):
        tailrace.run(job.path, doomed_clients(False))


def test_skipping_loses_only_the_guilty(tmp_path):
    job = Job(tmp_path, 40, aggregates=True)
    job.order(6, "crash")
    job.order(22, "raise")
    result = job.run("--set", "on_error=skip")
    assert result.returncode == 3, result.stderr
    assert "SKIPPED: 2 " in result.stderr
    assert job.written() == job.expected(without=[6, 22])
    crashed, raised = job.report()["skipped"]
    assert (crashed["start"], crashed["stop"], raised["start"]) == (600, 700, 2200)
    assert "killed its worker" in crashed["cause"]
    assert "a bad value" in raised["cause"]
    assert job.report()["input_rows"] == 3800


def test_skipped_partitions_and_files_are_listed_and_can_be_tried_again(tmp_path, cluster_clients):
    job, client = Job(tmp_path), cluster_clients(False)
    (tmp_path / "torn.vortex").write_bytes((tmp_path / "in.vortex").read_bytes()[:-9])
    overrides = {"input.path": "*.vortex", **SKIP}
    job.order(3, "raise")
    result = tailrace.run(job.path, client, overrides=overrides)
    assert result.to_arrow().to_pydict() == job.written() == job.expected(without=[3])
    torn, bad = result.report["skipped"]
    assert (torn["path"], torn["start"], bad["start"]) == (f"{tmp_path}/torn.vortex", None, 300)
    assert "truncated" in torn["cause"]
    job.order(3, None)
    job.forget_calls()
    assert tailrace.run(job.path, client, overrides=overrides, resume=True).report["skipped"] == [
        torn
    ]
    assert (job.written(), [number for number, _ in job.calls()]) == (job.expected(), [3])


@pytest.mark.parametrize("action", ["raise", "crash once"])
def test_a_fault_in_the_last_partition_of_a_kept_aggregate(tmp_path, doomed_clients, action):
    job = Job(tmp_path, 3, aggregates=True)
    job.order(2, action)
    result = tailrace.run(job.path, doomed_clients(False), overrides={"output": None, **SKIP})
    assert result.to_arrow().to_pydict() == job.expected(without=[2] * (action == "raise"))


def test_what_is_no_partitions_fault_is_not_skipped(tmp_path, cluster_clients):
    job, client = Job(tmp_path, 2, aggregates=True), cluster_clients(False)
    with pytest.raises(tailrace.TailraceError, match=r"^steps\.1\.aggregate: .*no column 'kk'"):
        tailrace.run(job.path, client, overrides={"steps.1.aggregate.by": "kk", **SKIP})
    job.order(0, "raise")
    job.order(1, "raise")
    with pytest.raises(tailrace.TailraceError, match="every partition failed"):
        tailrace.run(job.path, client, overrides=SKIP)
    assert not job.out.exists()


@pytest.mark.internals
def test_a_poisoned_context_restarts_its_worker(tmp_path, doomed_clients, kernel_backend):
    job, client = Job(tmp_path, 4, backend=kernel_backend), doomed_clients(kernel_backend == "cuda")
    job.order(1, "poison")
    with pytest.raises(tailrace.TailraceError, match=r"rows 100 to 200 .* device unusable"):
        tailrace.run(job.path, client)
    poisoned = {process for number, process in job.calls() if number == 1}
    assert len(poisoned) == 2
    job.order(1, None)
    tailrace.run(job.path, client, resume=True)
    assert job.written() == job.expected()
    assert not poisoned & set(client.run(os.getpid).values())


def test_a_part_whose_download_fails_with_the_device_is_not_blamed(tmp_path, executor):
    job = Job(tmp_path, 2, backend="emulate")
    (tmp_path / "hook.py").write_text(HOOK + SLOW_DOWNLOAD)
    job.order(1, "poison once")
    result = job.run("--set", f"cluster.executor={executor}")
    assert "a copy failed" not in result.stderr
    if executor == "local":
        assert re.search(r"rows 100 to 200 .* device unusable", result.stderr)
    else:
        assert (result.returncode, job.written()) == (0, job.expected())


def test_a_task_that_died_beside_a_shared_one_is_not_blamed_before_it_has_run_alone():
    class Cluster:
        """The shared task kills a worker that is writing the other's part, four times over."""

        worker_count, submit = 1, Submitted

        def first(self, running):
            return next(iter(running)), endings.pop(0)

    endings = [*[Interrupted("a worker died", 4)] * 2, Summary([], None)]
    innocent, shared = Task([0]), Task([1, 2])
    dispatcher = Dispatcher(Cluster(), lambda task: None, lambda *_: None)
    dispatcher.add(innocent)
    dispatcher.add(shared)
    events = [dispatcher.next(), dispatcher.next()]
    assert [(type(event), event.task) for event in events] == [(Killed, shared), (Done, innocent)]


@pytest.mark.internals
def test_a_cluster_without_workers_ends_the_run(tmp_path):
    job = Job(tmp_path)
    job.order(4, "wait")
    with local_client(False, 1, "127.0.0.1:0") as client:

        def retire():
            job.worker_at(4)
            client.cluster.scale(0)

        threading.Thread(target=retire).start()
        for message in ("has had no workers for 1 s", "after 1 s, the cluster has no workers"):
            with pytest.raises(tailrace.TailraceError, match=message):
                tailrace.run(job.path, client, overrides={"cluster.timeout": 1}, resume=True)


@pytest.mark.internals
def test_an_unguarded_script_survives_a_restart_and_the_loss_of_its_cluster(tmp_path):
    job = Job(tmp_path, 2)
    job.order(1, "crash once")
    (tmp_path / "script.py").write_text("""
import distributed, tailrace
print("begun", flush=True)
rows = tailrace.scan("in.vortex", backend="cpu", partition_rows=100).map("hook:hook")
print(len(rows.to_arrow()))
cluster = distributed.default_client().cluster
for nanny in list(cluster.workers.values()):
    cluster.sync(nanny.close)
print(len(rows.to_arrow()))
""")
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
    with started("script.py", cwd=tmp_path, **one_core) as process:
        result = finished(process)
    assert (result.returncode, result.stdout) == (0, "begun\n200\n200\n"), result.stderr


@pytest.mark.internals
def test_a_persisted_batch_that_is_gone_is_reported(doomed_clients):
    client = doomed_clients(False)
    held = tailrace.scan({"n": np.arange(5)}, client=client, backend="cpu").persist()
    wait_until(lambda: sum(map(len, client.has_what().values())) == 1)
    (holder,) = (address for address, keys in client.has_what().items() if keys)
    os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
    for action in (held.gather, held.filter("n > 0").to_arrow):
        with pytest.raises(tailrace.TailraceError, match="persisted partition was lost"):
            action()
