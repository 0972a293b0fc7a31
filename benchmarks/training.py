"""A shuffled epoch through `Dataset.loader`, beside one read and beside PyTorch's DataLoader."""

import importlib.util
import statistics
import time

import numpy as np
import pyarrow.parquet as pq
from figures import Figure, milliseconds
from isolation import Isolated
from reads import in_turns
from tables import with_vortex

import tailrace

BATCH_ROWS = 4096
PEER_GROUP_ROWS = 4 * BATCH_ROWS  # so that every worker of the peer has row groups of its own
FEATURES = ["l_orderkey", "l_partkey", "l_suppkey", "l_linenumber", "l_shipdate", "l_shipmode"]
KINDS = {None: "tables", "torch": "tensors"}


def measure(device, tables):
    has_torch = importlib.util.find_spec("torch") is not None
    embeddings, lineitem = tables.path("embeddings"), tables.path(tables.lineitem)
    parquet = embeddings.with_name("embeddings-in-small-groups.parquet")
    if not parquet.exists():
        table = pq.read_table(tables.path("embeddings", ".parquet"))
        pq.write_table(table, parquet, PEER_GROUP_ROWS, use_dictionary=False, compression="none")
    check(embeddings)
    for name, path, columns, kinds in (
        ("embeddings as Vortex", embeddings, None, KINDS),
        ("embeddings as Parquet", parquet, None, KINDS),
        ("six columns of lineitem", lineitem, FEATURES, KINDS),
        ("all of lineitem", lineitem, None, [None]),
    ):
        for tensors in (kind for kind in kinds if has_torch or not kind):
            yield from epochs(device, name, path, columns, tensors)
        device.release_memory()
    if has_torch:
        # The peer forks its workers, which is safer in a process without our threads.
        with Isolated(__name__) as peer:
            yield from peer.figures(data_loaders, parquet)


def check(path):
    expected, seen = with_vortex(path).combine_chunks(), []
    for batch in tailrace.scan(path, backend="cuda").loader(BATCH_ROWS):
        found = batch.to_arrow()
        assert found["embedding"].equals(expected["embedding"].take(found["id"]))
        seen.append(found["id"].to_numpy())
    assert np.array_equal(np.sort(np.concatenate(seen)), np.arange(len(expected)))


def epochs(device, name, path, columns, tensors):
    """Every epoch reads the file again. Making the loader is timed apart."""
    rows, by, waits = tailrace.scan(path, columns, backend="cuda"), KINDS[tensors], []
    loader = rows.loader(BATCH_ROWS, tensors=tensors)

    def epoch():
        loader.set_epoch(loader.epoch + 1)
        batches = iter(loader)
        next(batches)
        start = time.perf_counter()
        count = sum(1 for _ in batches)
        device.synchronize()
        waits.append((time.perf_counter() - start) / count)

    works = epoch, lambda: tailrace.read(path, columns, backend="cuda")
    ours, read = in_turns(device, works, *((5, 3) if len(loader) < 1000 else (2, 1)))
    note = f"{ours / read:.2f} times one read, of {read:.1f} ms"
    yield Figure(name, f"a shuffled epoch of {by}", ours, "ms", note)
    handing = 1e6 * statistics.median(waits)
    yield Figure(name, f"each of its {len(loader):,} batches after the first", handing, "µs")
    made = milliseconds(device, lambda: len(rows.loader(BATCH_ROWS, tensors=tensors)), 3)
    yield Figure(name, f"making a loader of {by}", made, "ms")


def data_loaders(path):
    """Its workers shuffle only within a row group, which is less work than ours."""
    import torch.utils.data

    class ArrowBatches(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker, file = torch.utils.data.get_worker_info(), pq.ParquetFile(path, memory_map=True)
            groups = np.random.default_rng(0).permutation(file.num_row_groups)
            for group in groups[worker.id :: worker.num_workers] if worker else groups:
                table = file.read_row_group(group, use_threads=not worker).combine_chunks()
                ids = table["id"].to_numpy()
                vectors = table["embedding"].chunk(0).values.to_numpy().reshape(len(ids), -1)
                order = np.random.permutation(len(ids))
                for start in range(0, len(ids), BATCH_ROWS):
                    rows = order[start : start + BATCH_ROWS]
                    yield torch.from_numpy(ids[rows]), torch.from_numpy(vectors[rows])

    for workers in (0, 8, 14):
        options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        loader = torch.utils.data.DataLoader(
            ArrowBatches(), batch_size=None, num_workers=workers, pin_memory=True, **options
        )

        def epoch(loader=loader):
            for batch in loader:
                for tensor in batch:
                    tensor.cuda(non_blocking=True)

        found = milliseconds(torch.cuda, epoch, 3 if workers else 1)
        yield Figure("embeddings as Parquet", f"DataLoader, {workers} workers", found, "ms")
        del loader, epoch
