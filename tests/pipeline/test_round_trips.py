"""What a run need not ask its cluster, and what it leaves there."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from distributed import Client
from support.jobs import wait_until

import tailrace
from tailrace.kernels.runtime.backends import find_gpus
from tailrace.pipeline.cluster import connection, summaries

pytestmark = pytest.mark.internals


def persisted(client, rows):
    table = pa.table({"n": range(rows)})
    return tailrace.scan(table, client=client, backend="cpu", partition_rows=10).persist()


def test_clients_of_one_cluster_get_their_own_summaries(cluster_clients):
    first = cluster_clients(False)
    with Client(first.scheduler.address, set_as_default=False) as second:
        with ThreadPoolExecutor(4) as threads:
            held = list(threads.map(persisted, [first, second] * 2, [11, 23, 35, 47]))
        assert [dataset.report["rows"] for dataset in held] == [11, 23, 35, 47]
        del held
    wait_until(lambda: not summaries._slots)


def test_a_client_that_reconnects_listens_again(cluster_clients):
    def forget(dask_scheduler, name):  # as a scheduler that was started again has
        dask_scheduler.unsubscribe_topic(summaries._TOPIC, name)

    first = cluster_clients(False)
    with Client(first.scheduler.address, set_as_default=False) as client:
        persisted(client, 1)
        stream = client.scheduler_comm
        first.run_on_scheduler(forget, name=client.id)
        client.loop.add_callback(stream.comm.abort)
        wait_until(lambda: client.scheduler_comm is not stream and client.status == "running")
        assert persisted(client, 7).report["rows"] == 7


def test_only_new_workers_are_checked_again(cluster_clients, monkeypatch):
    client, asked, ask = cluster_clients(False), [], connection._started_workers
    persisted(client, 1)
    monkeypatch.setattr(connection, "_started_workers", lambda *a: asked.append(1) or ask(*a))
    persisted(client, 1)
    assert not asked
    old = min(client.nthreads())
    client.restart_workers([old])
    wait_until(
        lambda: len(known := client.cluster.scheduler_info["workers"]) == 2 and old not in known
    )
    persisted(client, 1)
    assert len(asked) == 1


@pytest.mark.skipif(find_gpus().visible, reason="there is a GPU")
def test_another_backend_is_checked_too(cluster_clients):
    persisted(cluster_clients(False), 1)
    with pytest.raises(tailrace.TailraceError, match="workers cannot run the job"):
        connection.connect(cluster_clients(False), "cuda")


def test_a_failed_run_lets_go_of_its_input_at_once(cluster_clients):
    def fail(table):
        raise ValueError("no")

    client = cluster_clients(False)
    gc.collect()
    before = set(client.futures)
    gc.disable()
    try:
        with contextlib.suppress(tailrace.TailraceError):
            persisted(client, 5).map(fail).persist()
        wait_until(lambda: set(client.futures) <= before)
    finally:
        gc.enable()


@pytest.mark.parametrize(("groups", "is_fetched"), [(3, False), (5000, True)])
def test_a_small_answer_comes_without_being_fetched(
    cluster_clients, monkeypatch, groups, is_fetched
):
    client, fetched = cluster_clients(False), []
    gather = client.gather
    monkeypatch.setattr(client, "gather", lambda *a, **k: fetched.append(1) or gather(*a, **k))
    rows = tailrace.scan(pa.table({"n": [*range(groups)] * 2}), client=client, backend="cpu")
    found = rows.aggregate(by="n", total="sum(n)").to_arrow().sort_by("n")
    assert found["total"].to_pylist() == list(range(0, 2 * groups, 2))
    assert bool(fetched) == is_fetched
