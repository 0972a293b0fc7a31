"""The command's short cuts for a job without a map step: forked workers, and a quick exit."""

import os
import re
import signal
import urllib.request

import psutil
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support.jobs import SUMS, Job, finished, group_of, plain_job, started, wait_until

# There are enough that the job still runs when a test has seen its first part.
PARTITIONS = 200


def frozen_worker(job, process):
    """Stops the worker part of the way through the job."""
    wait_until(job.recorded)
    children = psutil.Process(process.pid).children()
    (worker,) = (grandchild for child in children for grandchild in child.children())
    worker.suspend()
    assert not (job.out / "_report.json").exists()
    return worker


@pytest.mark.parametrize("flags", [(), ("--local",)])
@pytest.mark.internals
def test_a_query_imports_nothing_slow_that_it_does_not_need(tmp_path, flags, kernel_backend):
    job = plain_job(tmp_path, 3, [{"filter": "n >= 0"}, SUMS], kernel_backend)
    for _ in range(2):  # the first may have to compile
        arguments = "-X", "importtime", "-m", "tailrace", "run", job.path, "--overwrite", *flags
        with started(*arguments) as process:
            result = finished(process)
    assert (result.returncode, job.written()) == (0, job.expected())
    imported = set(re.findall(r"\| +([\w.]+)\n", result.stderr))
    assert not imported & {
        "bokeh",
        "numba.np.linalg",
        "pandas.core",
        "pyarrow._substrait",
        "rich.progress",
    }
    assert ("distributed" in imported) != bool(flags)
    assert "Warning" not in result.stderr


@pytest.mark.parametrize(
    "victim", [pytest.param("worker", marks=pytest.mark.internals), "fork server"]
)
def test_a_forked_worker_is_replaced_and_the_dashboard_opens(tmp_path, victim):
    job = plain_job(tmp_path, PARTITIONS)
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working folder hid a library')")
    with started("-P", "-m", "tailrace", "run", job.path, cwd=tmp_path) as process:
        worker = frozen_worker(job, process)
        link = next(line for line in process.stderr if line.startswith("Dashboard")).split()[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for page in (link, link.removesuffix("status"), link.replace("status", "workers")):
            with opener.open(page) as answer:
                assert b"Dask" in answer.read()
        (worker if victim == "worker" else worker.parent()).kill()
        result = finished(process)
    assert (result.returncode, job.written()) == (0, job.expected())
    assert job.report()["retries"]["tasks"] > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_forked_workers_end_with_the_command(tmp_path, number):
    job = plain_job(tmp_path, PARTITIONS)
    with job.started() as process:
        frozen_worker(job, process)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        result = finished(process)
    if number != signal.SIGKILL:
        assert result.returncode == 128 + number
        assert result.stderr.endswith("by a signal\nThe finished work is kept for --resume\n")
        assert "Traceback" not in result.stderr
    assert job.run("--resume", "--local").returncode == 0
    assert job.written() == job.expected()


def test_ctrl_c_during_the_start_is_quiet(tmp_path):
    job = plain_job(tmp_path, PARTITIONS)
    with job.started() as process:
        wait_until(lambda: len(group_of(process)) >= 3)
        os.killpg(process.pid, signal.SIGINT)
        result = finished(process)
    assert result.returncode == 128 + signal.SIGINT
    assert "Traceback" not in result.stderr


@pytest.mark.internals
def test_the_exit_does_not_overtake_a_thread_that_frees_a_semaphore(tmp_path):
    script = """
import atexit, multiprocessing.synchronize as module, threading, time
from tailrace.pipeline.cli import main

def unlink_slowly(name, unlink=module.sem_unlink):
    unlink(name)
    if threading.current_thread() is not threading.main_thread():
        time.sleep(600)

module.sem_unlink = unlink_slowly
atexit.register(time.sleep, 0.5)  # for the nanny to see that its worker has gone
main()
"""
    with started("-c", script, "run", plain_job(tmp_path, 1).path) as process:
        result = finished(process)
    assert result.returncode == 0
    assert "leaked" not in result.stderr


def test_a_function_of_the_users_gets_an_ordinary_exit(tmp_path):
    job = Job(tmp_path, 1)
    (tmp_path / "hook.py").write_text(
        f"import pandas\nlog = open({str(tmp_path / 'log')!r}, 'a')\n"
        "hook = lambda table: log.write('called') and table"
    )
    assert job.run("--local").returncode == 0
    assert (tmp_path / "log").read_text() == "called"


def test_a_preload_gets_all_libraries_and_its_teardown(tmp_path):
    job = plain_job(tmp_path, 1)
    (tmp_path / "mine.py").write_text(
        f"import pandas\ndef dask_teardown(worker): open({str(tmp_path / 'ended')!r}, 'w').close()"
    )
    environment = os.environ | {"DASK_DISTRIBUTED__WORKER__PRELOAD": f"['{tmp_path}/mine.py']"}
    with started("-m", "tailrace", "run", job.path, env=environment) as process:
        assert finished(process).returncode == 0
    assert (tmp_path / "ended").exists()


def test_a_long_temporary_folder_and_a_closed_output_do_no_harm(tmp_path):
    job, folder = plain_job(tmp_path, 1), tmp_path / ("long" * 30)
    folder.mkdir()
    options = {"env": os.environ | {"TMPDIR": str(folder)}, "preexec_fn": lambda: os.close(1)}
    with started("-m", "tailrace", "run", job.path, **options) as process:
        assert finished(process).returncode == 0
    assert job.written() == job.expected()


def test_nanoseconds_need_no_pandas(tmp_path):
    times = pa.array([1, 1_000_000_001], pa.timestamp("ns"))
    views = pa.ListViewArray.from_arrays([1, 0], [1, 1], times)
    columns = {
        "at": times,
        "took": times.cast("int64").cast(pa.duration("ns")),
        "list": pa.ListArray.from_arrays([0, 1, 2], times),
        "map": pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], views),
    }
    pyarrow.feather.write_feather(pa.table(columns), tmp_path / "in.arrow")
    (tmp_path / "job.yaml").write_text("{input: {path: in.arrow}, cluster: {backend: cpu}}")
    arguments = "-m", "tailrace", "run", "job.yaml", "--local"
    with started(*arguments, cwd=tmp_path) as process:
        first = finished(process).stdout.splitlines()[1].split("  ")
    moment = "1970-01-01 00:00:00.000000001"
    assert [cell.strip() for cell in first if cell][:3] == [moment, "1 ns", f"['{moment}']"]
    with started(*arguments, "--set", "output.path=out", cwd=tmp_path) as process:
        assert finished(process).returncode == 0
    items = pq.read_table(tmp_path / "out")["map"].chunk(0).items.flatten()
    assert items.cast("int64").to_pylist() == [1_000_000_001, 1]
