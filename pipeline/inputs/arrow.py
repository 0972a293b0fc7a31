"""Arrow IPC files and streams, by record batch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.runtime.device import Ints
from tailrace.pipeline.inputs.file import HostFile, Location

FILE_MAGIC = b"ARROW1"


class ArrowInput(HostFile):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with location.open() as stream:
            self._is_file = stream.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC
        with self._reader(None) as reader:
            self.schema = plain_schema(reader.schema)
        # Only a batch says how many rows it has, so one of its columns has to be read.
        with self._reader([0] if self.schema.names else None) as reader:
            batches = (
                map(reader.get_batch, range(reader.num_record_batches)) if self._is_file else reader
            )
            self.block_rows = np.array([len(batch) for batch in batches], np.int64)

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        """An estimate: the file's size, shared evenly among rows and columns."""
        share = len(schema) / max(len(self.schema), 1) / max(self.block_rows.sum(), 1)
        return np.array(self.block_rows * (self._size * share), np.int64)

    def _blocks(self, schema: pa.Schema, wanted: Sequence[int]) -> Iterator[pa.Table]:
        fields = [k for k, name in enumerate(self.schema.names) if name in schema.names]
        with self._reader(fields) as reader:
            chosen = set(wanted)
            from_stream = () if self._is_file else (b for k, b in enumerate(reader) if k in chosen)
            for batch in map(reader.get_batch, wanted) if self._is_file else from_stream:
                batch.validate(full=True)  # nothing else has checked its offsets and indices
                yield pa.Table.from_batches([batch])

    @contextlib.contextmanager
    def _reader(self, fields: list[int] | None) -> Iterator[pa.RecordBatchReader]:
        with self.location.open() as stream:
            stream.seek(0)
            begin = pa.ipc.open_file if self._is_file else pa.ipc.open_stream
            yield begin(stream, options=pa.ipc.IpcReadOptions(included_fields=fields))
