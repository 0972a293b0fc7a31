"""Parquet files, which are decoded on the device, or by PyArrow where there is none."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.compute.widen import widened
from tailrace.kernels.decode.node import starts_of
from tailrace.kernels.errors import FileError
from tailrace.kernels.parquet.file import ParquetFile, open_pinned
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.parquet.host import HostColumns, HostReader, Pace
from tailrace.kernels.parquet.int96 import Reach, reach_of
from tailrace.kernels.parquet.pruning import pruned
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.parquet.statistics import of_row_groups, testable_leaves
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.cursor import BlockReader
from tailrace.pipeline.inputs.file import (
    FOR_JOBS,
    PIECE_BYTES,
    Decoding,
    Survey,
    fixed_width,
    next_piece_rows,
    with_dictionaries,
)
from tailrace.pipeline.inputs.host_file import HostFile, uploaded
from tailrace.pipeline.inputs.parallel import on_all_cores

# Text that cannot decode to this size is not worth sampling.
_HARMLESS_BYTES = 256 << 20
_PACE = Pace(PIECE_BYTES, next_piece_rows)


class ColumnSizes(NamedTuple):
    """A Parquet file's sizes in bytes. Each array is indexed by row group and column."""

    stored: Ints
    decoded: Ints  # an estimate
    at_worst: NDArray[np.float64]  # an upper bound for text whose decoded size is not stated

    @classmethod
    def of(cls, footer: Footer) -> ColumnSizes:
        # At worst, all of a chunk is one value, which every row has.
        values, plain = footer.numbers("values"), footer.numbers("plain_bytes")
        at_worst = (footer.is_unbounded * values).astype(float) * plain
        by_leaf = footer.numbers("stored_bytes"), footer.decoded_bytes, at_worst
        return cls(*(_by_column(footer, sizes) for sizes in by_leaf))

    def of_groups(self, start: int, stop: int) -> ColumnSizes:
        return ColumnSizes(
            self.stored[start:stop], self.decoded[start:stop], self.at_worst[start:stop]
        )

    def by_file(
        self, columns: Sequence[int], first_groups: Sequence[int] | Ints
    ) -> tuple[Ints, NDArray[np.bool_]]:
        """Returns each file's decoded sizes of those columns, and which of them need a sample."""
        decoded, at_worst = (np.add.reduceat(x[:, columns], first_groups) for x in self[1:])
        return decoded, at_worst > _HARMLESS_BYTES


class ParquetInput(HostFile):
    """A Parquet file, whose blocks are row groups.

    It is sent to workers without its footer, which each process reads and keeps for a while.
    """

    has_statistics = True
    int96_unit = "ns"  # what timestamps of the old INT96 type are read in
    _unreadable: Mapping[str, str] = {}  # for each column that cannot be read, the cause

    @classmethod
    def described(
        cls, location: Location, schema: pa.Schema, rows: int, block_rows: Ints, sizes: ColumnSizes
    ) -> Self:
        """Makes the object for a file that was opened in a batch, without reading it again."""
        file = object.__new__(cls)
        file.location, file.schema = location, schema
        file.num_rows, file.block_rows, file.sizes = rows, block_rows, sizes
        return file

    def _describe(self) -> None:
        with open_pinned(self.location, afresh=True) as file:
            footer = file.footer
        self.schema, self.block_rows = file.schema, footer.rows
        self.sizes = ColumnSizes.of(footer)
        is_int96, names = footer.numbers("physical_type") == Physical.INT96, self.schema.names
        has_int96 = _by_column(footer, is_int96).any(axis=0)
        self.int96_columns = {names[k] for k in np.flatnonzero(has_int96).tolist()}
        self._unreadable = {names[k]: cause for k, cause in footer.unreadable().items()}

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        for name in filter(self._unreadable.__contains__, schema.names):
            raise FileError(f"{self.location}: column {name!r}: {self._unreadable[name]}")
        return super().survey(schema, conditions)

    def load(
        self,
        device: Device | None,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding = FOR_JOBS,
    ) -> Table:
        if not schema.names:
            return Table(device, [], [], sum(map(len, ranges)))
        with self._open() as file:
            if device or how.dictionaries:
                # The kernels' modules are slow to import.
                from tailrace.kernels.parquet.read.decode import Request
                from tailrace.kernels.parquet.table import read_table

                columns = self._columns(schema.names)
                request = Request(file, columns, ranges, how.dictionaries, self.int96_unit)
                on_host = functools.partial(self._on_host, file.footer, how)
                table = read_table(device, request, how.dispatch, on_host)
                return widened(table, with_dictionaries(schema, table))
            return uploaded(None, *self._on_host(file.footer, how, schema, ranges))

    def statistics(self, name: str) -> Statistics | None:
        footer = self._footer()
        leaf = testable_leaves(footer, [name]).get(name)
        return None if leaf is None else of_row_groups(footer, leaf)

    def stripe_starts(self) -> Ints:
        """Only row groups count, since finding pages takes longer than decoding them all."""
        return starts_of(self.block_rows[self.block_rows > 0])

    def in_microseconds(self) -> ParquetInput:
        if not self.int96_columns or self.int96_unit == "us":
            return self
        file = copy.copy(self)
        file.schema, file.int96_unit = plain_schema(self._footer().schema_in("us")), "us"
        return file

    def int96_reaches(self, name: str, ranges: Sequence[range]) -> list[Reach]:
        """Returns the extremes of a column's INT96 values, for each bundle of those row groups."""

        def reach(bundle: list[int]) -> Reach:
            with contextlib.closing(HostReader(wanted, [bundle], _PACE)) as reader:
                return reach_of(array for group in bundle for array in reader.int96_arrays(group))

        with self._open() as file, storage_errors(self.location.path):
            wanted = self._host_columns(file.footer, [name])._replace(int96_unit="us")
            return on_all_cores(reach, wanted.bundles(self._blocks(ranges)))

    def _pruned(
        self, schema: pa.Schema, rows: range, conditions: Sequence[Program]
    ) -> tuple[Sequence[range], int]:
        if not any({*program.columns} & {*schema.names} for program in conditions):
            return super()._pruned(schema, rows, conditions)
        with self._open() as file:
            return pruned(file, self._columns(schema.names), rows, conditions)

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        stored: Ints = self.sizes.stored[:, self._columns(schema.names)].sum(axis=1)
        return stored

    def _row_bytes(self, schema: pa.Schema, first_row: int) -> float:
        columns = self._columns(schema.names)
        (decoded,), (is_unsure,) = self.sizes.by_file(columns, [0])
        unsure = pa.schema(map(self.schema.field, itertools.compress(columns, is_unsure)))
        sampled = self._sampled_row_bytes(unsure, first_row) if unsure.names else 0
        stated = decoded / self.num_rows
        return float(stated[~is_unsure].sum() + max(stated[is_unsure].sum(), sampled))

    def _joinable_rows(self, schema: pa.Schema, row_bytes: float) -> int:
        """Returns the most rows whose widest column of strings or lists fits 32-bit offsets."""
        columns = self._columns(schema.names)
        stated = self.sizes.decoded[:, columns].sum(axis=0) / max(self.num_rows, 1)
        varies = [fixed_width(self.schema.field(k).type) is None for k in columns]
        unstated = max(row_bytes - stated.sum(), 0)  # a sample found it, in any of the columns
        widest = stated[varies].max(initial=0) + unstated
        return int(min(MAX_SMALL_OFFSET / max(widest, 1e-9), self.num_rows))

    def _reader(self, schema: pa.Schema) -> AbstractContextManager[BlockReader]:
        wanted = self._host_columns(self._footer(), schema.names)
        return _reading(wanted, wanted.bundles(np.flatnonzero(self.block_rows)))

    def _on_host(
        self, footer: Footer, how: Decoding, schema: pa.Schema, ranges: Sequence[range]
    ) -> tuple[pa.Table, int]:
        """Returns the table and the bytes that were read. Row groups are decoded in parallel."""
        wanted = self._host_columns(footer, schema.names)
        table = self._side_by_side(
            schema, ranges, how, wanted.bundles, lambda bundle: _reading(wanted, [bundle])
        )
        return table, self._stored_bytes(schema, ranges)

    @contextlib.contextmanager
    def _open(self) -> Iterator[ParquetFile]:
        with open_pinned(self.location) as file, self._named():
            yield file

    def _footer(self) -> Footer:
        with self._open() as file:
            return file.footer

    def _host_columns(self, footer: Footer, names: Sequence[str]) -> HostColumns:
        return HostColumns(self.location, footer, self._columns(names), self.int96_unit)

    def _columns(self, names: Sequence[str]) -> list[int]:
        """Returns the places of those columns in the file."""
        places = Names(self.schema.names).places
        return [places[name] for name in names]


@contextlib.contextmanager
def _reading(wanted: HostColumns, bundles: Sequence[Sequence[int]]) -> Iterator[BlockReader]:
    with contextlib.closing(HostReader(wanted, bundles, _PACE)) as reader:
        yield reader.pieces


def _by_column(footer: Footer, by_leaf: NDArray[Any]) -> NDArray[Any]:
    """Sums over each column's leaves, for each row group."""
    return np.add.reduceat(by_leaf, footer.first_leaves[:-1], axis=1)
