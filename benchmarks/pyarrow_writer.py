"""What `pyarrow.parquet.write_table` writes, on all cores where it takes one.

Row groups do not depend on each other, so each is written as a file, and their footers are joined.
"""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.parquet.thrift import Wire
from tailrace.kernels.parquet.write import compact
from tailrace.kernels.runtime.cores import usable_cores

GROUP_ROWS = 1 << 20  # PyArrow's default
MAGIC = b"PAR1"
# Fields of Parquet's footer, of a row group, of a chunk and of the chunk's metadata.
ROWS, GROUPS = 3, 4
CHUNKS, GROUP_START = 1, 5
METADATA = 3
PAGE_STARTS = 9, 11


def write_table(table, path, **options):
    """The options must not ask for page indexes or Bloom filters, which also hold positions."""

    def encode(start):
        sink = pa.BufferOutputStream()
        pq.write_table(table.slice(start, GROUP_ROWS), sink, **options)
        return memoryview(sink.getvalue())

    with ThreadPoolExecutor(usable_cores()) as threads, open(path, "wb") as file:
        groups = []
        file.write(MAGIC)
        for part in threads.map(encode, range(0, len(table), GROUP_ROWS)):
            end = len(part) - 8 - int.from_bytes(part[-8:-4], "little")
            footer = compact.fields_of(bytes(part[end:-8]))
            (group,) = compact.structs_in(footer[GROUPS])
            groups.append(moved(group, file.tell() - len(MAGIC)))
            file.write(part[len(MAGIC) : end])
        footer |= {ROWS: compact.i64([len(table)]), GROUPS: list_of(groups)}
        (spelt,) = compact.spellings(compact.structs(footer))
        file.write(spelt + len(spelt).to_bytes(4, "little") + MAGIC)


def moved(group, distance):
    def add(fields, ids):
        starts = {k: compact.number_of(fields[k]) for k in ids if k in fields}
        return fields | {k: compact.i64([start + distance]) for k, start in starts.items()}

    chunks = compact.structs_in(group[CHUNKS])
    for chunk in chunks:
        metadata = compact.structs_in(chunk[METADATA])[0]
        chunk[METADATA] = compact.structs(add(metadata, PAGE_STARTS))
    return add(group, [GROUP_START]) | {CHUNKS: list_of(chunks)}


def list_of(structs):
    items = [compact.structs(fields).items[0] for fields in structs]
    return compact.lists(compact.Spelt(Wire.STRUCT, items))
