"""Arrow IPC files and streams, by record batch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.runtime.device import Ints
from tailrace.pipeline.inputs.cursor import BlockReader
from tailrace.pipeline.inputs.host_file import HostFile

FILE_MAGIC = b"ARROW1"


class ArrowInput(HostFile):
    def _describe(self) -> None:
        with self.location.open() as stream:
            self._size = stream.size()
            self._is_file = stream.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC
        with self._open(None) as reader:
            self.schema = plain_schema(reader.schema)
            self._coded = {f.name for f in reader.schema if pa.types.is_dictionary(f.type)}
        # Only a batch says how many rows it has, so one of its columns has to be read.
        with self._open([0] if self.schema.names else None) as reader:
            batches = (
                map(reader.get_batch, range(reader.num_record_batches)) if self._is_file else reader
            )
            self.block_rows = np.array([len(batch) for batch in batches], np.int64)

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        """An estimate: the file's size, shared evenly among rows and columns."""
        share = len(schema) / max(len(self.schema), 1) / max(self.block_rows.sum(), 1)
        return np.array(self.block_rows * (self._size * share), np.int64)

    def _row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        coded = pa.schema(field for field in schema if field.name in self._coded)
        sampled = self._sampled_row_bytes(coded, first_row) if coded.names else 0
        return super()._row_bytes(schema, first_row) + sampled

    @contextlib.contextmanager
    def _reader(self, schema: pa.Schema) -> Iterator[BlockReader]:
        def read_block(block: int) -> Iterator[pa.Table]:
            found = (
                [reader.get_batch(block)]
                if self._is_file
                else (b for k, b in streamed if k == block)
            )
            for batch in found:
                batch.validate(full=True)  # nothing else has checked its offsets and indices
                yield pa.Table.from_batches([batch])
                break

        wanted = set(schema.names)
        with self._open(
            [k for k, name in enumerate(self.schema.names) if name in wanted]
        ) as reader:
            streamed = enumerate(() if self._is_file else reader)
            yield read_block

    @contextlib.contextmanager
    def _open(self, fields: list[int] | None) -> Iterator[pa.RecordBatchReader]:
        with self.location.open() as stream:
            stream.seek(0)
            begin = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
            yield begin(stream, options=pa.ipc.IpcReadOptions(included_fields=fields))
