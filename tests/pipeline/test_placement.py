"""Persisted partitions on two workers. On `cuda`, the two share the GPU."""

import os
import signal
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
from distributed import get_worker
from support import handmade as hm
from support.jobs import wait_until

import tailrace
from tailrace.pipeline.cluster.launch import local_client
from tailrace.pipeline.execute import layout

PARTITIONS, ROWS = 24, 1024
VALUES = np.arange(PARTITIONS * ROWS)


@pytest.fixture
def where():
    def of_worker(table):
        return {"worker": [get_worker().address]}

    return of_worker


@pytest.fixture
def persist(tmp_path, kernel_backend, monkeypatch):
    """Each worker gets one table, of twelve partitions."""
    monkeypatch.setattr(layout, "partition_bytes", lambda *_, **__: 8 * ROWS)
    chunks = (hm.flat(hm.primitive(part, "i8"), ROWS) for part in np.split(VALUES, PARTITIONS))
    path = hm.write_column(tmp_path / "x.vortex", pa.int64(), hm.chunked(*chunks))

    def persisted(client):
        for _ in range(10):  # Dask may give both reads to one worker
            held = tailrace.scan(path, client=client, backend=kernel_backend).persist()
            if len({holder for (holder,) in holders(client, held)}) == 2:
                break
        assert (len(held.report["partitions"]), held.report["tasks"]) == (PARTITIONS, 2)
        return held

    return persisted


def holders(client, held):
    places = client.who_has(held._source.handles())
    return [sorted(places[future.key]) for future in held._source.handles()]


@pytest.mark.internals
def test_tasks_run_where_their_partitions_are(persist, cluster_clients, where):
    client = cluster_clients(False)
    held = persist(client)
    (first,), (second,) = before = holders(client, held)

    def slow_on_one(table):  # an idle worker would steal these
        time.sleep(0.1 * (where(table)["worker"] == [first]))
        return where(table)

    assert held.map(slow_on_one).to_arrow()["worker"].to_pylist() == [first] * 12 + [second] * 12
    assert held.aggregate(total="sum(x)").to_arrow()["total"][0].as_py() == VALUES.sum()
    doubled = held.derive(y="2 * x").persist()
    assert holders(client, doubled) == [[first]] * 12 + [[second]] * 12
    assert doubled.to_arrow()["y"].to_pylist() == (2 * VALUES).tolist()
    assert sum(map(len, held.filter("x >= 0").iter_batches())) == len(VALUES)
    assert holders(client, held) == before

    def received(dask_worker):
        return {key for item in dask_worker.transfer_incoming_log for key in item["keys"]}

    tables = {future.key for each in (held, doubled) for future in each._source.handles()}
    assert not tables & set().union(*client.run(received).values())


def test_the_second_worker_does_not_wait_for_the_first(persist, cluster_clients, tmp_path):
    def meet(table):
        number = table["x"].to_arrow()[0].as_py() // ROWS
        (tmp_path / str(number)).touch()
        deadline = time.monotonic() + 60
        while number == 0 and not (tmp_path / "23").exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return table

    assert len(persist(cluster_clients(False)).map(meet).to_arrow()) == len(VALUES)


@pytest.mark.internals
def test_batches_of_a_table_in_memory_are_used_where_they_were_sent(cluster_clients, where):
    client = cluster_clients(False)

    def transfers(dask_worker):
        return dask_worker.state.transfer_incoming_count_total

    before = client.run(transfers)
    rows = tailrace.scan({"x": VALUES}, client=client, backend="cpu", partition_rows=ROWS)
    assert len(set(rows.map(where).to_arrow()["worker"].to_pylist())) == 2
    assert client.run(transfers) == before


@pytest.mark.parametrize("is_replaced", [True, pytest.param(False, marks=pytest.mark.internals)])
def test_a_lost_workers_partitions_are_rebuilt(persist, tmp_path, is_replaced):
    def stall(table):
        if table["x"].to_arrow()[0].as_py() == 3 * ROWS and not (tmp_path / "pid").exists():
            (tmp_path / "draft").write_text(str(os.getpid()))
            (tmp_path / "draft").rename(tmp_path / "pid")
            time.sleep(600)
        return table

    def kill():
        pid = int(
            wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        )
        (nanny,) = (each for each in client.cluster.workers.values() if each.pid == pid)
        if not is_replaced:
            nanny.status = type(nanny.status).closing_gracefully  # so it starts no other
        os.kill(pid, signal.SIGKILL)

    with local_client(False, 2, "127.0.0.1:0") as client:
        # These were made by pinned tasks, which have to run elsewhere now.
        held = persist(client).derive(y="x + 1").persist()
        threading.Thread(target=kill).start()
        total = held.map(stall).aggregate(total="sum(y)")
        assert total.to_arrow()["total"][0].as_py() == (VALUES + 1).sum()
        assert total.report["retries"]["tasks"] > 0
        assert held.gather().to_arrow()["y"].to_pylist() == (VALUES + 1).tolist()


def test_a_paused_worker_does_not_hold_up_its_partitions(persist):
    def pause(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    with local_client(False, 2, "127.0.0.1:0") as client:
        held = persist(client)
        ((address,), _) = holders(client, held)
        client.run(pause, workers=[address])
        wait_until(lambda: client.cluster.scheduler.workers[address].status.name == "paused")
        assert held.aggregate(total="sum(x)").to_arrow()["total"][0].as_py() == VALUES.sum()
