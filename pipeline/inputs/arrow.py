"""Reads Arrow IPC files and streams, whose blocks are record batches."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.pipeline.inputs.cursor import BlockReader
from tailrace.pipeline.inputs.file import FOR_JOBS, PIECE_BYTES, Decoding, fixed_width
from tailrace.pipeline.inputs.host_file import HostFile, uploaded
from tailrace.pipeline.inputs.parallel import on_all_cores

FILE_MAGIC = b"ARROW1"


class ArrowInput(HostFile):
    """An Arrow IPC file or stream, whose blocks are record batches."""

    def _describe(self) -> None:
        with self.location.open() as stream:
            self._size = stream.size()
            self._is_file = stream.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC
        with self._open(None) as reader:
            self.schema = plain_schema(reader.schema)
            self._coded = {f.name for f in reader.schema if pa.types.is_dictionary(f.type)}
            count = reader.num_record_batches if self._is_file else 0
        shares = _shared_out(np.arange(count), self._size) if self._is_file else [[]]
        rows = [rows for own in on_all_cores(self._count_rows, shares) for rows in own]
        self.block_rows = np.array(rows, np.int64)

    def load(
        self,
        device: Device | None,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding = FOR_JOBS,
    ) -> Table:
        # A stream has no index, and each thread would read a file's dictionaries again.
        if not (self._is_file and schema.names) or self._coded:
            return super().load(device, schema, ranges, how)
        nbytes = self._stored_bytes(schema, ranges)
        bundled = functools.partial(_shared_out, nbytes=nbytes)
        with self._checked():
            table = self._side_by_side(schema, ranges, how, bundled, lambda _: self._reader(schema))
        return uploaded(device, table, nbytes)

    def _count_rows(self, blocks: Sequence[int]) -> list[int]:
        """Only a batch says how many rows it has, so its narrowest column is read."""
        widths = [fixed_width(kind) or math.inf for kind in self.schema.types]
        with self._open([widths.index(min(widths))] if widths else None) as reader:
            return list(map(len, map(reader.get_batch, blocks) if self._is_file else reader))

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        """Estimates each block's size, by sharing the file's evenly among rows and columns."""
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


def _shared_out(blocks: Ints, nbytes: int) -> list[list[int]]:
    """Shares blocks among the cores, in shares that are worth opening the file for."""
    shares = np.array_split(blocks, min(nbytes // PIECE_BYTES + 1, usable_cores()))
    return [share.tolist() for share in shares if len(share)]
