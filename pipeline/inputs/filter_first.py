"""Decoding a filter's columns first, and the others only where some row passes it.

Statistics cannot find a rare value in unsorted rows. This can, at the price of a second read.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn, numeric_column
from tailrace.kernels.columns.ranges import CountedRanges, flagged, intersection
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.launch import on_device
from tailrace.kernels.compute.expressions.parts import reaches_inside
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints
from tailrace.pipeline.inputs.file import FOR_JOBS, Decoding, row_bytes_rule
from tailrace.pipeline.inputs.partitions import Extent

if TYPE_CHECKING:
    from tailrace.pipeline.inputs.file_partition import FilePartition

# A read that stores less takes as long to plan as to upload, so leaving bytes out saves no time.
LEAST_STORED_BYTES = 384 << 20
# A chunk is planned once for each range that it has rows of, so the narrowest gaps are read too.
_MOST_RANGES = 32
_MOST_REMEMBERED = 1024

# These are the filters and partitions for which sifting has saved nothing. None is tried again.
_in_vain: dict[Hashable, None] = {}


class Sieve(NamedTuple):
    """A job's filters and the columns that they test, for finding the rows worth reading."""

    conditions: tuple[Program, ...]
    tested: pa.Schema
    least_rows: float = 0  # a read of fewer rows is not sifted

    @classmethod
    def of(cls, conditions: Sequence[Program], schema: pa.Schema) -> Sieve | None:
        """Returns None if the tested columns would be most of the read anyway."""
        usable = tuple(program for program in conditions if _can_run(program, schema))
        names = {name for program in usable for name in program.columns}
        tested = pa.schema(field for field in schema if field.name in names)
        others = pa.schema(field for field in schema if field.name not in names)
        first, rest = (row_bytes_rule(part)(0) for part in (tested, others))
        return cls(usable, tested) if names and rest >= first else None

    def for_rows_of(self, extent: Extent) -> Sieve | None:
        """Returns the sieve for one file's partitions, or None if the file is too small to gain."""
        if extent.rows * extent.stored_row_bytes < LEAST_STORED_BYTES:
            return None
        return self._replace(least_rows=LEAST_STORED_BYTES / extent.stored_row_bytes)

    def sift(self, device: Device, partition: FilePartition, how: Decoding = FOR_JOBS) -> Sifted:
        """Reads the tested columns, to find out which of the partition's rows are worth reading."""
        file, ranges = partition.file, partition.ranges
        whole = dataclasses.replace(partition, sieve=None)
        # Literals are part of the key, since one value can be rare and another common.
        items = (item for program in self.conditions for item in program.instructions)
        key = file.location, ranges[0].start, tuple((x.operation, repr(x.detail)) for x in items)
        if key in _in_vain or (starts := file.stripe_starts()) is None:
            return Sifted(whole)
        first, rows = whole.load(device, self.tested, whole.span, how), CountedRanges(ranges)
        try:
            counts = _counts(device, self._passing(device, first), rows, starts, file.num_rows)
            kept = intersection(ranges, _fewest(flagged(starts, counts > 0, file.num_rows)))
        except DataError:  # the filter's own step meets it too, if the row gets that far
            kept = list(ranges)
        if 2 * sum(map(len, kept)) <= rows.count:
            return Sifted(dataclasses.replace(whole, ranges=kept), first.report)
        _in_vain[key] = None
        if len(_in_vain) > _MOST_REMEMBERED:
            _in_vain.clear()
        return Sifted(whole, first.report, first)

    def _passing(self, device: Device, table: Table) -> DeviceArray:
        passing = None
        for program in self.conditions:
            (found,) = on_device(device, program, table, with_validity=False)
            bits = found.buffers[1]
            passing = bitmaps.intersect(device, len(table), bits, passing, 1)
        return passing


class Sifted:
    """The rows that a sieve has left: all that pass, and their neighbours.

    The filters still run.
    """

    def __init__(
        self, left: FilePartition, report: ReadReport | None = None, tested: Table | None = None
    ) -> None:
        """`report` is that of the sieve's read.

        `tested` is its table, kept if all rows are left.
        """
        self.left, self.report, self._tested = left, report or ReadReport(), tested

    def then(self, following: Sifted, most_rows: int) -> Sifted | None:
        """Joins this and the following partition, if one read should take both."""
        if self._tested is not None or following._tested is not None:
            return None
        if (both := self.left.then(following.left)) is None or both.rows > most_rows:
            return None
        return Sifted(both, ReadReport.total([self.report, following.report]))

    def load(
        self, device: Device | None, schema: pa.Schema, rows: range, how: Decoding = FOR_JOBS
    ) -> Table:
        tested, self._tested = self._tested, None  # a second try may be short of memory
        if tested is None or rows != self.left.span:
            table = self.left.load(device, schema, rows, how)
        else:
            others = pa.schema(field for field in schema if field.name not in tested.column_names)
            table = self.left.load(device, others, rows, how)
            table = table.with_columns(list(tested.schema), tested.columns).select(schema.names)
        reports = [table.report] if rows.start else [self.report, table.report]
        return table.with_report(ReadReport.total(reports))


def _can_run(program: Program, schema: pa.Schema) -> bool:
    """Whether a condition can be worked out from the columns as the file gives them.

    It cannot if a step makes one of them, or if INT96 values have changed one's unit. Nor can it
    reach into a nested column, since such a part goes by the name that any `rename` has given it.
    """
    types = {field.name: kinds.computed_type(field.type) for field in schema}
    inputs = (item for item in program.instructions if item.operation in ("column", "unknown"))
    are_stored = (x.operation == "column" and types.get(x.detail) == x.type for x in inputs)
    return all(are_stored) and not reaches_inside(program)


def _counts(device: Device, bits: DeviceArray, rows: CountedRanges, starts: Ints, end: int) -> Ints:
    """Counts each stripe's set bits. Those in a word that two stripes share count for both."""
    edges = rows.before(np.append(starts, end))
    before = take.count_before(device, bits, rows.count)
    words = np.concatenate([edges[:-1] // 32, -(-edges[1:] // 32)])
    column = numeric_column(device, before.buffer.view(f"i{before.width}"))
    assert isinstance(column, DeviceColumn)
    found = take.take(column, take.Rows(len(words), device.upload(words), 8))
    low, high = device.download(found.tensor()).reshape(2, -1)
    counts: Ints = (high - low) * (np.diff(edges) > 0)
    return counts


def _fewest(ranges: Sequence[range]) -> list[range]:
    """Reduces the number of ranges by closing all but their widest gaps."""
    if len(ranges) <= _MOST_RANGES:
        return list(ranges)
    starts, stops = np.array([(rows.start, rows.stop) for rows in ranges]).T
    gaps = np.sort((starts[1:] - stops[:-1]).argsort()[1 - _MOST_RANGES :])
    return list(map(range, starts[[0, *gaps + 1]].tolist(), stops[[*gaps, -1]].tolist()))
