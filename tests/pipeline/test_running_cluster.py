"""Clusters that someone else started, TLS, and which GPUs are used."""

import contextlib
import json
import os
import socket
import subprocess
import threading

import pytest
from distributed import Client, LocalCluster, Security
from support.jobs import Job, finished, started, wait_until

import tailrace
from tailrace.kernels.runtime.backends import find_gpus
from tailrace.pipeline.cluster import internals

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
LOCAL = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"


@contextlib.contextmanager
def scheduler(folder):
    place = folder / "scheduler.json"
    arguments = "--port", 0, "--no-dashboard", "--scheduler-file", place
    with started("-m", "dask", "scheduler", *LOCAL, *arguments, **QUIET) as process:
        wait_until(lambda: place.exists() and place.read_text().endswith("}"))
        address = json.loads(place.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            yield address, client, process


def worker(address, on_gpu=False, preload=None):
    command = ("cuda", "worker") if on_gpu else ("worker", "--nthreads", 1)
    extra = ("--preload", preload) if preload else ()
    return started("-m", "dask", *command, address, *LOCAL, "--no-dashboard", *extra, **QUIET)


def state_of(client):
    def of_scheduler(dask_scheduler):
        return (
            sorted(dask_scheduler.tasks),
            sorted(dask_scheduler.plugins),
            len(dask_scheduler.clients),
            len(dask_scheduler._broker._topics["tailrace-summaries"].subscribers),
        )

    def of_worker(dask_worker):
        return os.getpid(), list(dask_worker.data), sorted(dask_worker.plugins)

    return client.run_on_scheduler(of_scheduler), client.run(of_worker)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.internals
def test_a_running_cluster_is_used_and_left_as_it_was(tmp_path, backend):
    job = Job(tmp_path, aggregates=True, backend=backend)
    with scheduler(tmp_path) as (address, client, process), worker(address, backend == "cuda"):
        client.wait_for_workers(1, 120)
        before, overrides = state_of(client), {"cluster.scheduler": address, "cluster.timeout": 5}
        result = tailrace.run(job.path, overrides=overrides | {"output": None})
        assert result.to_arrow().to_pydict() == job.expected()
        job.order(5, "raise")
        with pytest.raises(tailrace.TailraceError, match="a bad value"):
            tailrace.run(job.path, overrides=overrides)
        wait_until(lambda: state_of(client) == before)
        if backend == "cuda":
            pooled = client.run(lambda: __import__("cupy").get_default_memory_pool().total_bytes())
            assert max(pooled.values()) < 1 << 20

        job.order(5, "wait")
        job.forget_calls()
        threading.Thread(target=lambda: job.worker_at(5) and process.kill()).start()
        with pytest.raises(tailrace.TailraceError, match="connection to the scheduler was lost"):
            tailrace.run(job.path, overrides=overrides, resume=True)


def test_unfit_workers_are_reported_before_any_work(tmp_path):
    job = Job(tmp_path, backend="cuda")
    unfit = {
        "import sys; sys.modules['tailrace'] = None": "Tailrace is not installed there",
        "import tailrace; tailrace.__version__ = '9.9'": "it has Tailrace 9.9, and this",
        "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''": "the cuda backend is unavailable",
    }
    with scheduler(tmp_path) as (address, client, _), contextlib.ExitStack() as stack:
        for preload in unfit:
            stack.enter_context(worker(address, preload=preload + "\n"))
        with pytest.raises(tailrace.TailraceError, match="3 of 3 workers cannot run") as raised:
            tailrace.run(
                job.path,
                overrides={
                    "cluster.scheduler": address,
                    "cluster.workers": 3,
                    "cluster.timeout": 120,
                },
            )
        assert all(text in str(raised.value) for text in (*unfit.values(), *client.nthreads()))
    assert (job.calls(), job.out.exists()) == ([], False)


def test_an_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        job = Job(tmp_path)
        for end in (closed, mute):
            address = f"tcp://127.0.0.1:{end.getsockname()[1]}"
            with pytest.raises(tailrace.TailraceError, match=f"cannot connect to {address}"):
                tailrace.run(
                    job.path, overrides={"cluster.scheduler": address, "cluster.timeout": 0.5}
                )


@pytest.mark.internals
def test_a_client_with_tls_is_seen_to_be_encrypted(cluster_clients):
    pytest.importorskip("cryptography")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": True}
    with (
        LocalCluster(n_workers=0, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert internals.is_encrypted(client)
    assert not internals.is_encrypted(cluster_clients(False))


def test_dasks_tls_settings_apply(tmp_path):
    pytest.importorskip("cryptography")
    security, job = Security.temporary(), Job(tmp_path, 1)
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    pair = {"cert": f"{tmp_path}/cert.pem", "key": f"{tmp_path}/key.pem"}
    tls = {"ca-file": pair["cert"], **dict.fromkeys(("client", "scheduler", "worker"), pair)}
    settings = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    (tmp_path / "dask.json").write_text(json.dumps(settings))
    (tmp_path / "hook.py").write_text(
        "import distributed\nhook = lambda table: {'at': [distributed.get_worker().address]}"
    )
    environment = os.environ | {"DASK_CONFIG": str(tmp_path / "dask.json")}
    with started("-m", "tailrace", "run", job.path, env=environment) as process:
        assert finished(process).returncode == 0
    assert job.written()["at"][0].startswith("tls://127.0.0.1:")


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["number", "uuid", "short uuid"])
def test_visible_devices_are_honoured_and_only_gathering_makes_a_context(tmp_path, form):
    listing = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    last = find_gpus().visible - 1
    uuid = subprocess.check_output(listing, text=True).split()[last]
    visible = {"number": str(last), "uuid": uuid, "short uuid": uuid[:12]}[form]
    Job(tmp_path, 3, backend="cuda")
    script = """
import tailrace
from cuda.bindings import driver

def which(table):
    import uuid
    return {"gpu": [str(uuid.UUID(bytes=bytes(driver.cuDeviceGetUuid(0)[1].bytes)))]}

has_context = lambda: driver.cuDevicePrimaryCtxGetState(0)[2]
tailrace.run("job.yaml", overrides={"cluster.device_memory_limit": 0.5}).to_arrow()
rows = tailrace.scan("in.vortex", backend="cuda").map(which)
print(rows.to_arrow()["gpu"][0], has_context())
rows.select("gpu").gather()
print(has_context())
"""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    with started("-c", script, cwd=tmp_path, env=environment) as process:
        result = finished(process)
    assert result.stdout.split() == [uuid.removeprefix("GPU-"), "0", "1"], result.stderr
