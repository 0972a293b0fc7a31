"""Writing a Parquet file with PyArrow, on all cores.

PyArrow uses only one core for a file. So blocks of columns and rows are written in parallel as
files of their own, and their chunks are put under one footer.
"""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.errors import DataError
from tailrace.kernels.parquet.spec import MAGIC
from tailrace.kernels.parquet.thrift import Wire
from tailrace.kernels.parquet.write import compact, schema
from tailrace.kernels.parquet.write.compact import Spelt
from tailrace.kernels.parquet.write.layout import GROUP_ROWS
from tailrace.kernels.runtime.cores import usable_cores

# Below this, moving a chunk's metadata takes longer than another core saves.
_LEAST_COLUMN_BYTES = 256 << 10
_BLOCKS_PER_CORE = 4
# The ids of fields: in FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_FILE_ROWS, _GROUPS = 3, 4
_CHUNKS, _TOTAL_BYTES, _NUM_ROWS = 1, 2, 3
_CHUNK_METADATA = 3
_PAGE_OFFSETS = (9, 11)


def write_on_host(table: pa.Table, compression: str) -> list[bytes | pa.Buffer]:
    """Returns the file in pieces. Its bytes do not depend on the number of cores."""
    width, cores = table.num_columns, usable_cores()
    if table.get_total_buffer_size() < _LEAST_COLUMN_BYTES * width or not (width and len(table)):
        return [_file(table, compression)]
    groups = [table.slice(start, GROUP_ROWS) for start in range(0, len(table), GROUP_ROWS)]
    step = -(-width // (cores * _BLOCKS_PER_CORE))
    starts = range(0, width, step)
    blocks = [group.select(range(k, min(k + step, width))) for group in groups for k in starts]
    with ThreadPoolExecutor(cores) as threads:
        files = threads.map(_file, blocks, itertools.repeat(compression))
    pieces: list[bytes | pa.Buffer] = [MAGIC]
    spelt_groups, shift = list[bytes | None](), 0
    for group in groups:
        chunks, nbytes = [], 0
        for body, footer in map(schema.split_file, itertools.islice(files, len(starts))):
            (written,) = compact.structs_in(footer[_GROUPS])
            chunks += [_moved(chunk, shift) for chunk in compact.structs_in(written[_CHUNKS])]
            nbytes += compact.number_of(written[_TOTAL_BYTES])
            pieces.append(body)
            shift += len(body)
        fields = {_CHUNKS: compact.lists(Spelt(Wire.STRUCT, chunks))}
        fields |= {_TOTAL_BYTES: compact.i64(nbytes), _NUM_ROWS: compact.i64(len(group))}
        spelt_groups += compact.structs(fields).items
    own = {_FILE_ROWS: compact.i64(len(table))}
    own[_GROUPS] = compact.lists(Spelt(Wire.STRUCT, spelt_groups))
    return [*pieces, schema.ending(schema.stored_schema(table.schema).footer | own)]


def _file(table: pa.Table, compression: str) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(table, sink, GROUP_ROWS, compression=compression, write_page_index=False)
    except pa.ArrowInvalid as error:
        for k in range(table.num_columns if table.num_columns > 1 else 0):
            _file(table.select([k]), compression)  # PyArrow does not say which column it is
        raise DataError(f"Parquet cannot hold column {table.field(0).name!r}: {error}") from None
    return sink.getvalue()


def _moved(chunk: dict[int, Spelt], shift: int) -> bytes | None:
    (metadata,) = compact.structs_in(chunk[_CHUNK_METADATA])
    for field_id in metadata.keys() & _PAGE_OFFSETS:
        metadata[field_id] = compact.i64(compact.number_of(metadata[field_id]) + shift)
    return compact.structs(chunk | {_CHUNK_METADATA: compact.structs(metadata)}).items[0]
