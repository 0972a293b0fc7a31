"""The command's short cuts for a job without a map step: forked workers, and a quick exit."""

import json
import os
import re
import signal
import urllib.request

import psutil
import pytest
from support.jobs import SUMS, Job, finished, group_of, started, wait_until


def plain_job(folder, partitions, steps=(), backend="cpu"):
    job = Job(folder, partitions, SUMS in steps, backend)
    job.path.write_text(json.dumps(json.loads(job.path.read_text()) | {"steps": steps}))
    return job


def frozen_worker(job, process):
    """Stops the worker part of the way through the job."""
    wait_until(job.recorded)
    children = psutil.Process(process.pid).children()
    (worker,) = (grandchild for child in children for grandchild in child.children())
    worker.suspend()
    assert not (job.out / "_report.json").exists()
    return worker


@pytest.mark.parametrize("flags", [(), ("--local",)])
def test_a_query_imports_nothing_slow_that_it_does_not_need(tmp_path, flags, kernel_backend):
    job = plain_job(tmp_path, 3, [{"filter": "n >= 0"}, SUMS], kernel_backend)
    for _ in range(2):  # the first may have to compile
        arguments = "-X", "importtime", "-m", "tailrace", "run", job.path, "--overwrite", *flags
        with started(*arguments) as process:
            result = finished(process)
    assert (result.returncode, job.written()) == (0, job.expected())
    imported = set(re.findall(r"\| +([\w.]+)\n", result.stderr))
    assert not imported & {"bokeh", "numba.np.linalg", "pandas.core", "rich.progress"}
    assert ("distributed" in imported) != bool(flags)
    assert "Warning" not in result.stderr


def test_a_forked_worker_is_replaced_and_the_dashboard_opens(tmp_path):
    job = plain_job(tmp_path, 800)
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working folder hid a library')")
    with started("-P", "-m", "tailrace", "run", job.path, cwd=tmp_path) as process:
        worker = frozen_worker(job, process)
        link = next(line for line in process.stderr if line.startswith("Dashboard")).split()[1]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for page in (link, link.removesuffix("status"), link.replace("status", "workers")):
            with opener.open(page) as answer:
                assert b"Dask" in answer.read()
        worker.kill()
        result = finished(process)
    assert (result.returncode, job.written()) == (0, job.expected())
    assert job.report()["retries"]["tasks"] > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_forked_workers_end_with_the_command(tmp_path, number):
    job = plain_job(tmp_path, 800)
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
    job = plain_job(tmp_path, 800)
    with job.started() as process:
        wait_until(lambda: len(group_of(process)) >= 3)
        os.killpg(process.pid, signal.SIGINT)
        result = finished(process)
    assert result.returncode == 128 + signal.SIGINT
    assert "Traceback" not in result.stderr


def test_a_function_of_the_users_gets_an_ordinary_exit(tmp_path):
    job = Job(tmp_path, 1)
    (tmp_path / "hook.py").write_text(
        f"import pandas\nlog = open({str(tmp_path / 'log')!r}, 'a')\n"
        "hook = lambda table: log.write('called') and table"
    )
    assert job.run("--local").returncode == 0
    assert (tmp_path / "log").read_text() == "called"
