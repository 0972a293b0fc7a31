"""Data sets in other processes: pickled, copied, and inherited through a fork."""

import copy
import itertools
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import write_deltalake
from distributed import Client, LocalCluster
from support.compare import assert_same
from support.files import WRITERS, saved

import tailrace
from tailrace.kernels.errors import ClusterError, DeviceError, FileError, UsageError
from tailrace.kernels.runtime import backends

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

STORED = Path(__file__).parent / "stored"
TABLE = pa.table({"n": np.arange(1000), "k": np.arange(1000) % 3})
PATIENCE_SECONDS = 120  # only a hang takes so long


def in_a_fork(function):
    """Calls the function in a daemonic fork, and returns its result or raises its error."""
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)

    def call():
        try:
            sending.send(function())
        except Exception as error:
            sending.send(error)

    child = context.Process(target=call, daemon=True)
    child.start()
    sending.close()
    try:
        assert receiving.poll(PATIENCE_SECONDS), "the fork hangs"
        found = receiving.recv()
    finally:
        child.kill()
        child.join()
    if isinstance(found, Exception):
        raise found
    return found


def pickled_again(rows):
    return pickle.loads(pickle.dumps(rows))


def process_ids(rows):
    """The processes that run the data set's tasks."""
    found = rows.map(lambda table: {"pid": [os.getpid()]}).to_arrow()
    return set(found["pid"].to_pylist())


@pytest.fixture
def path(tmp_path):
    return saved(TABLE, tmp_path / "table.parquet")


def test_every_kind_gives_its_rows_in_a_new_process_and_folder(tmp_path, monkeypatch, scan_on_cpu):
    monkeypatch.chdir(tmp_path)
    scan, n, k = scan_on_cpu, TABLE["n"], TABLE["k"]
    cases = {end: (scan(saved(TABLE, Path(f"t.{end}"))), TABLE) for end in WRITERS}
    for end in ("parquet", "vortex"):  # so many files are opened together
        for day in range(10):
            saved(TABLE[100 * day :][:100], Path(f"{end}/day={day}/part.{end}"))
        cases[f"{end} folders"] = scan(end), TABLE.append_column("day", pc.divide(n, 100))
    write_deltalake("delta", TABLE)
    Path("steps.py").write_text("def keys(table):\n    return table.select(['k'])\n")
    Path("twice.cu").write_text(
        'extern "C" __global__ void twice(const long long* n, long long* m, long long rows) {\n'
        "  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n"
        "  if (i < rows) m[i] = 2 * n[i];\n}\n"
    )
    files, offset = scan("t.parquet", partition_rows=300), 7
    emulated = tailrace.scan("t.arrow", backend="emulate", executor="local")
    names = pa.table({"k": [0, 1, 2], "name": ["a", "b", "c"]})
    named, held = TABLE.append_column("name", names["name"].take(k)), scan(names).persist()
    vectors = pa.list_(pa.field("item", pa.float32(), nullable=False), 2)
    nested = pa.table({"v": pa.array([[1, 2], [3, 4]], vectors), "l": [[1], [2, 3]]})
    query = "SELECT name FROM t JOIN h USING (k) WHERE n < $n UNION ALL SELECT name FROM h"
    cases |= {
        "delta": (scan("delta"), TABLE),
        "memory": (scan(nested), nested),
        "unnest": (scan(nested).drop("v").unnest("l"), pa.table({"l": [1, 2, 3]})),
        "columns": (
            files.filter("n < 3").derive(m="n + 1").rename(m="o").select("o"),
            pa.table({"o": [1, 2, 3]}),
        ),
        "reductions": (
            files.distinct("k").aggregate("k", s="max(n)").sort("s DESC").limit(2),
            pa.table({"k": [2, 1], "s": [2, 1]}),
        ),
        "lambda": (
            files.map(lambda table: {"m": table["n"].tensor() + offset}),
            pa.table({"m": pc.add(n, offset)}),
        ),
        "named function": (files.map("steps:keys"), TABLE.select(["k"])),
        "kernel": (
            emulated.kernel("twice.cu", "twice", "n", {"m": "int64"}),
            TABLE.append_column("m", pc.multiply(n, 2)),
        ),
        "join": (files.join(held, "k"), named),
        "sql": (
            tailrace.sql(f"{query} ORDER BY 1", {"t": files, "h": held}, params={"n": 2}),
            pa.table({"name": list("aabbc")}),
        ),
        "persisted": (emulated.persist(), TABLE),
        "persisted and empty": (files.filter("n < 0").persist(), TABLE[:0]),
        "persisted partitions": (
            files.persist().map(lambda table: {"rows": [len(table)]}),
            pa.table({"rows": [300, 300, 300, 100]}),
        ),
    }
    known = json.loads((STORED / "model-1-results.json").read_text())
    predicted = tailrace.load_model(STORED / "model-1.json").predict(scan(known["rows"]))
    everything = {name: rows for name, (rows, _) in cases.items()} | {"predict": predicted}
    for rows in everything.values():
        rows.to_arrow()  # this fills its caches
    script = """if True:
        import pickle, sys
        found = {name: rows.to_arrow() for name, rows in pickle.load(sys.stdin.buffer).items()}
        pickle.dump(found, sys.stdout.buffer)
    """
    command, sent = [sys.executable, "-c", script], pickle.dumps(everything)
    ended = subprocess.run(command, input=sent, stdout=subprocess.PIPE, cwd="delta", check=True)
    found = pickle.loads(ended.stdout)
    for name, (_, expected) in cases.items():
        assert found[name].to_pydict() == expected.to_pydict(), name
    assert found["memory"].schema == nested.schema
    np.testing.assert_allclose(found["predict"]["risk"], known["predicted"][0], rtol=1e-9)


@pytest.mark.parametrize("end", WRITERS)
def test_a_pickle_has_no_rows_of_files(tmp_path, scan_on_cpu, end):
    numbers = np.random.default_rng(0).integers(1 << 62, size=5000)
    rows = scan_on_cpu(saved(pa.table({"n": numbers}), tmp_path / f"t.{end}")).filter("n > 0")
    assert len(rows.to_arrow()) == len(numbers)
    assert len(pickle.dumps(rows)) < numbers.nbytes / 4


def test_a_pickle_has_only_its_slice_of_a_table(scan_on_cpu):
    whole = pa.table({"n": np.arange(100_000)})
    assert len(pickle.dumps(scan_on_cpu(whole[5:10]))) < whole.nbytes / 100


def test_a_changed_file_is_treated_as_without_pickling(tmp_path, path, scan_on_cpu):
    other = saved(TABLE, tmp_path / "table.vortex")
    refusing, following = scan_on_cpu(path), scan_on_cpu(other)
    sent = pickle.dumps((refusing, following))
    for changed in (path, other):
        saved(TABLE[:10], changed)
    for parquet, vortex in ((refusing, following), pickle.loads(sent)):
        with pytest.raises(FileError, match="has changed since it was opened"):
            parquet.to_arrow()
        assert_same(vortex, TABLE[:10])


def test_a_maps_function_is_sent_as_it_was_given(path, scan_on_cpu):
    state = {"offset": 1}
    rows = scan_on_cpu(path).map(lambda table: {"n": table["n"].tensor() + state["offset"]})
    state.update(offset=2, lock=threading.Lock())
    again = pickled_again(rows)
    assert again.to_arrow()["n"].to_pylist() == list(range(1, 1001))
    assert "<lambda>" in again.report["config"]["steps"][0]["map"]["function"]


def test_copies_share_the_client_and_persisted_rows(path, cluster_clients):
    held = tailrace.scan(path, client=cluster_clients(False), backend="cpu").persist()
    report = held.report
    for copied in (copy.copy(held), copy.deepcopy(held)):
        assert copied._source is held._source
        assert_same(copied.join(held, ["n", "k"]), TABLE)
        assert_same(copied, TABLE)
    assert held.report is report


def test_a_deep_copy_has_its_own_table(scan_on_cpu):
    numbers = np.arange(3)
    copied = copy.deepcopy(scan_on_cpu({"n": numbers}))
    numbers[:] = 0
    assert copied.to_arrow()["n"].to_pylist() == [0, 1, 2]


def test_a_given_cluster_is_reached_from_a_pickle_and_from_a_fork(path, cluster_clients):
    client = cluster_clients(False)
    workers = set(client.run(os.getpid).values())
    rows = tailrace.scan(path, client=client, backend="cpu")
    again = pickled_again(rows)
    assert process_ids(again) <= workers
    assert_same(pickled_again(rows).join(again.persist(), ["n", "k"]), TABLE)
    found = in_a_fork(lambda: process_ids(rows) | process_ids(again))
    assert found <= workers
    assert found


def test_no_other_cluster_stands_in_for_one_that_is_gone(path):
    options = {"n_workers": 0, "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        rows = tailrace.scan(path, client=client, backend="cpu")
        sent = pickle.dumps(rows)
    with pytest.raises(ClusterError, match="the client is closed"):
        pickle.dumps(rows)
    again = pickle.loads(sent)
    assert again.columns == ["n", "k"]
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "100ms"}),
        pytest.raises(ClusterError, match="given in another process: cannot connect"),
    ):
        again.to_arrow()


def test_a_fork_is_told_what_stays_with_its_parent(path, cluster_clients):
    rows = tailrace.scan(path, client=cluster_clients(False), backend="cpu", partition_rows=100)
    held, batches = rows.persist(), rows.iter_batches()
    first = next(batches)
    with pytest.raises(ClusterError, match=r"persisted these rows.*num_workers=0"):
        in_a_fork(held.to_arrow)
    with pytest.raises(ClusterError, match=r"had begun this run.*num_workers=0"):
        in_a_fork(lambda: list(batches))
    assert_same(pa.concat_tables(batch.to_arrow() for batch in (first, *batches)), TABLE)
    assert_same(in_a_fork(pickled_again(held).to_arrow), TABLE)


def test_a_daemonic_process_runs_without_a_cluster_and_says_so(path, capfd):
    rows = tailrace.scan(path, backend="cpu")
    job = {"input": {"path": str(path)}, "cluster": {"backend": "cpu"}}

    def act():
        is_here = process_ids(rows) == {os.getpid()}
        return is_here, rows.persist().to_arrow(), tailrace.run(job).to_arrow()

    assert in_a_fork(act) == (True, TABLE, TABLE)
    assert capfd.readouterr().err.count("cannot start a cluster, since it is daemonic") == 1


def test_a_child_sends_tables_and_columns_of_its_device(path):
    def read():
        table = tailrace.read(path, backend="emulate")
        return table, table["n"]

    table, column = in_a_fork(read)
    assert table.device is column.device is tailrace.device("emulate")
    assert_same(table, TABLE)
    assert column.to_arrow().to_pylist() == list(range(1000))


def test_a_fork_does_not_wait_for_its_parents_other_threads():
    with backends._devices_lock:  # as if another thread were building a device
        assert in_a_fork(lambda: tailrace.device("emulate").backend) == "emulate"


def test_a_fork_leaves_its_parents_open_file_alone(tmp_path, scan_on_cpu):
    table = pa.table({"n": np.random.default_rng(0).integers(1 << 62, size=3000)})
    rows = scan_on_cpu(saved(table, tmp_path / "t.arrows"), partition_rows=900)
    batches = rows.iter_batches(prefetch=0)
    next(batches)

    def rest():
        return pa.concat_tables(batch.to_arrow() for batch in batches)

    assert in_a_fork(rest) == rest() == table[900:]


def test_a_delta_table_is_opened_before_a_fork(tmp_path, scan_on_cpu):
    write_deltalake(tmp_path / "delta", TABLE)
    assert_same(in_a_fork(scan_on_cpu(tmp_path / "delta").to_arrow), TABLE)
    with pytest.raises(UsageError, match="Scan the table before the fork"):
        in_a_fork(lambda: scan_on_cpu(tmp_path / "delta"))


@pytest.mark.gpu
def test_a_fork_cannot_use_its_parents_gpu(path):
    rows = tailrace.scan(path, executor="local")
    assert rows.gather().backend == "cuda"
    with pytest.raises(DeviceError, match=r"had started CUDA.*num_workers=0"):
        in_a_fork(rows.to_arrow)
    assert_same(in_a_fork(tailrace.scan(path, backend="cpu").to_arrow), TABLE)


@pytest.mark.torch
def test_a_dataloader_with_workers_gets_every_batch(path):
    torch = pytest.importorskip("torch")
    rows = tailrace.scan(path, backend="emulate")

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            return itertools.islice(rows.iter_batches(100), worker.id, None, worker.num_workers)

    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": PATIENCE_SECONDS}
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, **options)
    assert_same(pa.concat_tables(batch.to_arrow() for batch in loader), TABLE)
