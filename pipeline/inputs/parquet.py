"""Parquet files, by row group."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.runtime.device import Ints
from tailrace.pipeline.inputs.file import HostFile, Location, estimated_row_bytes

_BATCH_BYTES = 32 << 20
_BUFFER_BYTES = 4 << 20
# PyArrow gives these families' bounds without rounding.
_PRUNABLE = (Family.BOOL, Family.EXACT, Family.FLOAT, Family.INSTANT, Family.TEXT)


class ParquetInput(HostFile):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with location.open() as stream:
            file = pq.ParquetFile(stream)
            self.schema = plain_schema(file.schema_arrow)
            groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
            self.block_rows = np.array([group.num_rows for group in groups], np.int64)
            # A nested column has several leaves, one after another.
            self._first_leaves = np.cumsum([0, *map(_leaves, file.schema_arrow.types)])
            leaves = range(file.metadata.num_columns)
            sizes = [[group.column(k).total_compressed_size for k in leaves] for group in groups]
            self._leaf_bytes = np.array(sizes, np.int64).reshape(len(groups), len(leaves))

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        is_read = np.repeat(
            [n in schema.names for n in self.schema.names], np.diff(self._first_leaves)
        )
        stored: Ints = self._leaf_bytes[:, np.flatnonzero(is_read)].sum(axis=1)
        return stored

    def _blocks(self, schema: pa.Schema, wanted: Sequence[int]) -> Iterator[pa.Table]:
        stored = self._block_bytes(schema).sum() / self.block_rows.sum()
        batch_rows = max(int(_BATCH_BYTES / (estimated_row_bytes(schema, stored) + 1)), 1)
        with self.location.open() as stream:
            file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            if file.num_row_groups != len(self.block_rows):
                raise self.changed()
            for group in wanted:
                for batch in file.iter_batches(batch_rows, [group], schema.names):
                    yield pa.Table.from_batches([batch])

    def _statistics(self, names: set[str]) -> dict[str, Statistics]:
        (blocks,), found = np.nonzero(self.block_rows), {}
        with self.location.open() as stream:
            metadata = pq.ParquetFile(stream).metadata
            for field, leaf in zip(self.schema, self._first_leaves, strict=False):
                if field.name in names and kinds.family(field.type) in _PRUNABLE:
                    stated = [metadata.row_group(k).column(leaf).statistics for k in blocks]
                    found[field.name] = self._zones(blocks, stated, field.type)
        return found

    def _zones(self, blocks: Ints, stated: Sequence[Any], kind: pa.DataType) -> Statistics:
        nulls = np.array([s.null_count if s and s.has_null_count else -1 for s in stated])
        ends = map(functools.partial(_bounds, stated, kind), ("min", "max"))
        flags = nulls != 0, nulls != self.block_rows[blocks], np.ones(len(blocks), bool)
        return Statistics(self._block_starts[blocks], next(ends), next(ends), *flags)


def _leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(k).type) for k in range(kind.num_fields)) or 1


def _bounds(stated: Sequence[Any], kind: pa.DataType, end: str) -> pa.Array:
    try:
        if kinds.family(kind) is Family.TEXT:  # a shortened bound need not be valid UTF-8
            end, kind = f"{end}_raw", pa.binary()
        return pa.array([getattr(s, end) if s and s.has_min_max else None for s in stated], kind)
    except (ArithmeticError, pa.ArrowException, TypeError, ValueError):
        return pa.nulls(len(stated), kind)
