"""Parquet files, by row group."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tailrace.kernels.columns.conform import leaf_arrays, plain_schema
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.parquet.footer import Footer, Physical
from tailrace.kernels.parquet.statistics import row_group_statistics
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import naming
from tailrace.pipeline.inputs.cursor import BlockReader
from tailrace.pipeline.inputs.file import PIECE_BYTES, next_piece_rows
from tailrace.pipeline.inputs.host_file import HostFile

_BUFFER_BYTES = 4 << 20
# Where text may decode to any size, a row group's first batch and its largest have so many rows.
_FIRST_ROWS, _MOST_ROWS = 64, 1 << 16
# Text that cannot come to this is not worth sampling.
_HARMLESS_BYTES = 256 << 20
# PyArrow takes over 10 KiB for each column that it has open, however short that is.
_OPEN_COLUMNS = 512


class ParquetInput(HostFile):
    int96_unit = "ns"  # what timestamps of the old INT96 type are read in

    def _describe(self) -> None:
        with self._open() as (_, footer):
            self.schema, self.block_rows = plain_schema(footer.schema), footer.rows
            stored, plain = footer.numbers("stored_bytes"), footer.numbers("plain_bytes")
            self._stored = _by_column(footer, stored)
            self._decoded_bytes = _by_column(footer, footer.decoded_bytes).sum(axis=0)
            # At worst, all of a chunk is one value, which every row has.
            at_worst = (footer.is_unbounded * footer.numbers("values")).astype(float) * plain
            self._may_be_vast = _by_column(footer, at_worst).sum(axis=0) > _HARMLESS_BYTES
            is_int96 = footer.numbers("physical_type") == Physical.INT96
            has_int96 = _by_column(footer, is_int96).any(axis=0)
            self.int96_columns = {
                self.schema.field(k).name for k in np.flatnonzero(has_int96).tolist()
            }

    def in_microseconds(self) -> ParquetInput:
        if not self.int96_columns or self.int96_unit == "us":
            return self
        file = copy.copy(self)
        with self._checked(), self.location.open() as stream:
            described = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            file.schema, file.int96_unit = plain_schema(described.schema_arrow), "us"
        return file

    def int96_counts(self, name: str, ranges: Sequence[range], unit: str) -> Iterator[pa.Array]:
        """A column's INT96 values as counts of that unit, wrapped around where they do not fit."""
        starts = np.cumsum(self.block_rows) - self.block_rows
        groups = [
            k for rows in ranges for k in range(*starts.searchsorted([rows.start, rows.stop]))
        ]
        with self._checked(), self._open() as (stream, footer):
            leaves = self._leaves(footer, [name])
            leaves = leaves[footer.physical_types[leaves] == Physical.INT96]
            reader = _pyarrow_reader(stream, footer, unit)
            for batch in reader.iter_batches(_MOST_ROWS, groups, leaves.tolist()):
                yield from (array.cast(pa.int64()) for array in leaf_arrays(batch.column(0)))

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        stored: Ints = self._stored[:, self._columns(schema.names)].sum(axis=1)
        return stored

    def _row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        columns = self._columns(schema.names)
        unsure = pa.schema(self.schema.field(k) for k in columns if self._may_be_vast[k])
        sampled = self._sampled_row_bytes(unsure, first_row) if unsure.names else 0
        stated = self._decoded_bytes[columns] / self.block_rows.sum()
        is_unsure = self._may_be_vast[columns]
        return float(stated[~is_unsure].sum() + max(stated[is_unsure].sum(), sampled))

    def _statistics(self, names: set[str]) -> dict[str, Statistics]:
        if not names:
            return {}
        with self._checked(), self._open() as (_, footer):
            return row_group_statistics(footer, names)

    @contextlib.contextmanager
    def _reader(self, schema: pa.Schema) -> Iterator[BlockReader]:
        def read_block(group: int) -> Iterator[pa.Table]:
            # Text that stays a dictionary can be measured before it is spelt out.
            is_coded = is_flat_text & footer.is_all_dictionary[group, leaves]
            reader = reader_with(tuple(leaves[is_coded].tolist()))
            nbytes = max(int(footer.decoded_bytes[group, leaves].sum()), 1)
            rows = most = max(int(footer.rows[group]) * PIECE_BYTES // nbytes, 1)
            if is_unsure := footer.repeats_text[group, leaves[~is_coded]].any():
                rows, most = min(most, _FIRST_ROWS), min(most, _MOST_ROWS)
            if len(schema) > _OPEN_COLUMNS and rows >= footer.rows[group]:
                yield _in_column_blocks(reader, group, leaves, footer.first_leaves)
                return
            for batch in reader.iter_batches(
                min(rows, footer.rows[group]), [group], leaves.tolist()
            ):
                yield pa.Table.from_batches([batch])
                if is_unsure:
                    rows = min(next_piece_rows(rows, batch.nbytes), most)
                    reader.set_batch_size(rows)

        with self._open() as (stream, footer):
            leaves = self._leaves(footer, schema.names)
            types = [self.schema.field(k).type for k in self._columns(schema.names)]
            texts = [is_bytes(kind) and kind != pa.json_() for kind in types]
            is_flat_text = np.repeat(
                texts, np.diff(footer.first_leaves)[self._columns(schema.names)]
            )
            with_coded = functools.partial(_pyarrow_reader, stream, footer, self.int96_unit)
            reader_with = functools.lru_cache(1)(with_coded)
            yield read_block

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, Footer]]:
        with self.location.open() as stream, naming(str(self.location)):
            yield stream, Footer(stream)

    def _columns(self, names: Sequence[str]) -> list[int]:
        """Their places in the file, ascending."""
        places = Names(self.schema.names).places
        return sorted(places[name] for name in names)

    def _leaves(self, footer: Footer, names: Sequence[str]) -> Ints:
        is_wanted = np.zeros(len(self.schema), bool)
        is_wanted[self._columns(names)] = True
        return np.flatnonzero(is_wanted.repeat(np.diff(footer.first_leaves)))


def _pyarrow_reader(
    stream: pa.NativeFile, footer: Footer, int96_unit: str, coded_leaves: Sequence[int] = ()
) -> pq.ParquetReader:
    """It takes leaves by number. A name with a dot could stand for a struct's field too."""
    return pq.ParquetFile(
        stream,
        metadata=footer.metadata,
        read_dictionary=coded_leaves,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
    ).reader


def _in_column_blocks(
    reader: pq.ParquetReader, group: int, leaves: Ints, first_leaves: Ints
) -> pa.Table:
    """A whole row group, with only some of its columns open at a time."""
    starts = np.flatnonzero(np.isin(leaves, first_leaves))
    blocks = np.split(leaves, starts[_OPEN_COLUMNS::_OPEN_COLUMNS])
    tables = [reader.read_row_group(group, block.tolist()) for block in blocks]
    schema = pa.schema(field for table in tables for field in table.schema)
    return pa.Table.from_arrays([c for table in tables for c in table.columns], schema=schema)


def _by_column(footer: Footer, by_leaf: NDArray[np.generic]) -> Ints:
    """Sums over each column's leaves, for each row group."""
    sums: Ints = np.add.reduceat(by_leaf, footer.first_leaves[:-1], axis=1)
    return sums
