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
from tailrace.pipeline.cluster import connection, internals, mailbox, summaries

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


def total(client):
    rows = tailrace.scan(pa.table({"n": range(5)}), client=client, backend="cpu")
    return rows.aggregate(total="sum(n)").to_arrow()["total"].to_pylist()


@pytest.fixture
def posted(monkeypatch):
    """The slots that have been given an address in the mailbox."""
    slots, address_for = [], mailbox.address_for
    monkeypatch.setattr(
        mailbox, "address_for", lambda slot: slots.append(slot) or address_for(slot)
    )
    return slots


def test_a_small_answer_from_this_machine_needs_no_event(cluster_clients, monkeypatch, posted):
    monkeypatch.setattr(summaries, "_slots", type("Deaf", (dict,), {"get": lambda *_: None})())
    assert total(cluster_clients(False)) == [10]
    (slot,) = posted
    slot.filled.result(timeout=30)
    assert slot.summary().outcomes[0].first_rows["total"].to_pylist() == [10]


def test_a_worker_that_cannot_reach_the_mailbox_answers_through_dask(cluster_clients, monkeypatch):
    elsewhere = mailbox.Address(b"\0tailrace-on-another-machine", bytes(16))
    monkeypatch.setattr(mailbox, "address_for", lambda slot: elsewhere)
    assert total(cluster_clients(False)) == [10]


def test_nothing_is_posted_beside_an_encrypted_cluster(cluster_clients, monkeypatch, posted):
    monkeypatch.setattr(internals, "is_encrypted", lambda client: True)
    assert total(cluster_clients(False)) == [10]
    assert not posted


def test_the_mailbox_drops_what_is_too_long_or_has_no_token():
    slot, last = summaries.Slot(), summaries.Slot()
    address = mailbox.address_for(slot)
    mailbox.post(address._replace(token=bytes(16)), b"a stranger's")
    mailbox.post(address._replace(token=b""), b"")
    mailbox.post(address, bytes(mailbox._MOST_BYTES + 1))
    mailbox.post(mailbox.address_for(last), longest := b"x" * mailbox._MOST_BYTES)
    last.filled.result(timeout=30)
    assert (slot.packed, last.packed) == (None, longest)


def test_our_own_client_uses_queues_but_gives_an_address_that_others_can_reach(cluster_clients):
    client = cluster_clients(False)
    assert client.scheduler_comm.comm.peer_address.startswith("inproc://")
    assert client.scheduler.address == client.cluster.scheduler_address
    assert client.scheduler.address.startswith("tcp://127.0.0.1:")
