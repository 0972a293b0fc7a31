"""A signal stops the command cleanly, even at the instructions where an exception does harm."""

import os
import signal

import pytest
from support.jobs import Job, finished, plain_job, started, wait_until

STOPPED = "Stopped by a signal\nThe finished work is kept for --resume\n"
# Runs the command, and calls its handler at one event of one function, once a part is recorded.
INTERRUPTING = """
import signal, sys
from tailrace.pipeline.cli import main

place, has_a_part = sys.argv.pop(1), False

def watch(frame, event, _):
    global has_a_part
    module, name = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    has_a_part |= (name, event) == ("FolderSink.commit", "return")
    if has_a_part and f"{module}:{name}:{event}" == place:
        sys.setprofile(None)
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, frame)

sys.setprofile(watch)
main()
"""


@pytest.mark.parametrize(
    "place",
    [
        pytest.param("distributed.client:Future.__init__:call", id="half an object"),
        pytest.param("distributed.client:Future.__del__:call", id="a finalizer"),
        pytest.param("concurrent.futures._base:Future.__init__:call", id="an unused coroutine"),
        pytest.param("concurrent.futures._base:_AcquireFutures.__exit__:call", id="a held lock"),
        pytest.param("threading:Condition._acquire_restore:call", id="a second error"),
    ],
)
def test_a_signal_inside_a_library_stops_the_run_quietly(tmp_path, place):
    job = plain_job(tmp_path, 200)
    with started("-c", INTERRUPTING, place, "run", job.path) as process:
        result = finished(process)
    assert result.returncode == 128 + signal.SIGTERM
    assert result.stderr.endswith(STOPPED)
    assert "Traceback" not in result.stderr
    assert not (job.out / "_report.json").exists()


def job_that_waits(folder, on_signal):
    """Its function runs that statement if an exception interrupts it."""
    job = Job(folder, 1)
    (folder / "hook.py").write_text(f"""
import pathlib, time

def hook(table):
    try:
        pathlib.Path({str(folder / "waiting")!r}).touch()
        time.sleep(600)
    except BaseException:
        {on_signal}
    time.sleep(600)
""")
    return job


def test_a_function_cannot_swallow_the_signal(tmp_path):
    with job_that_waits(tmp_path, "pass").started("--local") as process:
        wait_until((tmp_path / "waiting").exists)
        os.kill(process.pid, signal.SIGINT)
        result = finished(process)
    assert result.returncode == 128 + signal.SIGINT
    assert result.stderr.endswith("Stopped by a signal\n")


def test_cleaning_up_is_interrupted_only_by_a_second_signal(tmp_path):
    cleaned = tmp_path / "cleaned"
    cleaning = f"time.sleep(0.5); open({str(cleaned)!r}, 'w'); time.sleep(600)"
    with job_that_waits(tmp_path, cleaning).started("--local") as process:
        wait_until((tmp_path / "waiting").exists)
        os.kill(process.pid, signal.SIGINT)
        wait_until(cleaned.exists)
        os.kill(process.pid, signal.SIGTERM)
        assert finished(process).returncode == -signal.SIGTERM
