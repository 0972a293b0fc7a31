"""Numbered rows in files, and what the ranks of a loader make of them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def numbered(start, stop):
    ids = np.arange(start, stop)
    return pa.table({"id": ids, "k": ids * 7919 % 13, "x": np.sin(ids)})


def write_parts(folder, lengths, row_group_size=100):
    folder.mkdir(exist_ok=True)
    edges = np.cumsum([0, *lengths])
    for k in range(len(lengths)):
        table = numbered(edges[k], edges[k + 1])
        pq.write_table(table, folder / f"part-{k:02}.parquet", row_group_size=row_group_size)
    return folder


def ids_of(loader):
    return [batch["id"].to_arrow().to_pylist() for batch in loader]


def steps_of(rows, step_rows, world_size, **options):
    """The sorted ids of each step on all ranks together. Every rank must have every step."""
    loaders = [
        rows.loader(step_rows // world_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    by_rank = list(map(ids_of, loaders))
    assert list(map(len, by_rank)) == list(map(len, loaders))
    return [sorted(id for batch in step for id in batch) for step in zip(*by_rank, strict=True)]
