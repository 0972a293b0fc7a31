"""Input files in each format, written by the format's own library."""

import functools
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import vortex
from support.compare import read_with_vortex

from tailrace.pipeline.cli.convert import convert
from tailrace.pipeline.job import config

FAULTS = Path(__file__).parents[1] / "data/faults"


def write_ipc(begin, table, path, **options):
    with begin(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 300)


def write_gzipped(table, path):
    with gzip.open(path, "wb") as file:
        pyarrow.csv.write_csv(table, file)


def write_json_lines(table, path):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()))


WRITERS = {
    "vortex": lambda table, path: vortex.io.write(table, str(path)),
    "parquet": functools.partial(pq.write_table, row_group_size=300),
    "arrow": functools.partial(write_ipc, pa.ipc.new_file, compression="zstd"),
    "arrows": functools.partial(write_ipc, pa.ipc.new_stream),
    "csv": pyarrow.csv.write_csv,
    "tsv": lambda table, path: pyarrow.csv.write_csv(
        table, path, pyarrow.csv.WriteOptions(delimiter="\t")
    ),
    "csv.gz": write_gzipped,
    "jsonl": write_json_lines,
}


def saved(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[path.name.partition(".")[2]](table, path)
    return path


def converted(path, folder, **settings):
    """The table that `tailrace convert` makes of an input, as vortex-data reads it."""
    out = folder / ".converted.vortex"
    convert(config.Input(path=path, **settings), folder, out, overwrite=True)
    return read_with_vortex(out)
