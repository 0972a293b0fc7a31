"""Jobs whose partitions can be made to wait, raise or crash, and the processes that run them."""

import contextlib
import gc
import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import vortex

PARTITION_ROWS = 100
HOOK = '''
import ctypes, os, pathlib, resource, subprocess, time, uuid
import numpy, tailrace

HERE = pathlib.Path(__file__).parent

def hook(table):
    """Does what a file named after the partition's number says."""
    number = table["n"].to_arrow()[0].as_py() // 100
    (HERE / "calls" / f"{number}-{os.getpid()}-{uuid.uuid4().hex}").touch()
    order = HERE / f"order-{number}"
    action, _, once = (order.read_text() if order.exists() else "").partition(" ")
    if once:
        order.unlink()
    while action == "wait" and order.exists():
        time.sleep(0.02)
    if action == "hog":  # it keeps the interpreter's lock
        ctypes.PyDLL(None).sleep(600)
    if action == "spawn":
        subprocess.run(["sleep", "600"])
    if action == "raise":
        raise RuntimeError("a bad value")
    if action == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if action == "fill":
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
    if action == "poison":
        fault = "*nowhere = 1" if table.backend == "cuda" else "__trap()"
        source = 'extern "C" __global__ void ruin(int* nowhere) { %s; }' % fault
        kernel = tailrace.device(table.backend).compile(source).kernel("ruin")
        kernel.launch(numpy.uint64(8), grid=1, block=1)
    return table
'''
SUMS = {"aggregate": {"by": ["k"], "values": {"x": "sum(x)", "rows": "count(*)"}}}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        if gc.isenabled():  # the tests collect seldom, and a new cycle may hold what is awaited
            gc.collect(1)
        time.sleep(0.02)
    return found


def wait_until_idle(client):
    """Until the tasks that a failed run has dropped have ended. Some may still be on their way."""
    client.gather([client.submit(int, workers=[name], pure=False) for name in client.nthreads()])
    wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))


class Job:
    def __init__(self, folder, partitions=12, aggregates=False, backend="cpu"):
        self.folder, self.out, self.path = folder, folder / "out", folder / "job.yaml"
        n = np.arange(partitions * PARTITION_ROWS)
        self.table, self.aggregates = pa.table({"n": n, "k": n % 7, "x": n / 4}), aggregates
        (folder / "calls").mkdir(parents=True)
        (folder / "hook.py").write_text(HOOK)
        vortex.io.write(self.table, str(folder / "in.vortex"))
        settings = {
            "input": {"path": "in.vortex", "partition_rows": PARTITION_ROWS},
            "steps": [{"map": "hook:hook"}, *[SUMS] * aggregates],
            "output": {"path": "out"},
            "cluster": {"backend": backend, "workers": 1, "dashboard_address": "127.0.0.1:0"},
        }
        self.path.write_text(json.dumps(settings))

    def order(self, number, action):
        path = self.folder / f"order-{number}"
        path.write_text(action) if action else path.unlink()

    def calls(self):
        """The partition and the process of each."""
        names = os.listdir(self.folder / "calls")
        return sorted(tuple(map(int, name.split("-")[:2])) for name in names)

    def forget_calls(self):
        for path in (self.folder / "calls").iterdir():
            path.unlink()

    def worker_at(self, number):
        return wait_until(lambda: dict(self.calls()).get(number))

    def recorded(self):
        """The partitions that the journal has."""
        journal = self.out / "_resume/done.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return {number for line in lines if line for number in json.loads(line)["partitions"]}

    def expected(self, without=()):
        rows = self.table.filter(~np.isin(self.table["n"].to_numpy() // PARTITION_ROWS, without))
        if self.aggregates:
            sums = rows.group_by("k").aggregate([("x", "sum"), ("x", "count")]).sort_by("k")
            rows = sums.rename_columns({"x_sum": "x", "x_count": "rows"})
        return rows.to_pydict()

    def written(self):
        return pq.read_table(self.out).to_pydict()

    def report(self):
        return json.loads((self.out / "_report.json").read_text())

    @contextlib.contextmanager
    def started(self, *arguments):
        with started("-m", "tailrace", "run", self.path, *arguments) as process:
            yield process

    def run(self, *arguments):
        with self.started(*arguments) as process:
            return finished(process)


def plain_job(folder, partitions, steps=(), backend="cpu"):
    """One without the map step, so that the command takes its short cuts."""
    job = Job(folder, partitions, SUMS in steps, backend)
    job.path.write_text(json.dumps(json.loads(job.path.read_text()) | {"steps": steps}))
    return job


@contextlib.contextmanager
def started(*arguments, **options):
    """Python, in a process group of its own, as a shell starts it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, start_new_session=True, **pipes | options) as process:
        try:
            yield process
        finally:
            for member in group_of(process):
                with contextlib.suppress(psutil.Error):
                    member.kill()


def finished(process):
    """Once it has ended, and left no process behind."""
    stdout, stderr = process.communicate(timeout=300)
    wait_until(lambda: not group_of(process), 30)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def group_of(leader):
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members
