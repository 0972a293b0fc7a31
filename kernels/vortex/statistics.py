"""Which chunks of a file a condition can be true in, by the file's statistics and its zone maps."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.ranges import flagged, intersection
from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.container.layouts import chunk_starts, locate
from tailrace.kernels.vortex.container.zones import read_zones
from tailrace.kernels.vortex.encodings import scalars

_MIN, _MAX, _NULL_COUNT, _NAN_COUNT = 0, 2, 8, 10  # slots of a file's statistics
# Some writers cut strings to about 64 bytes and still call them exact.
_LONGEST_TRUSTED_MAX = 56


def pruned(
    file: VortexFile,
    columns: Sequence[FileColumn],
    ranges: Sequence[range],
    conditions: Sequence[Program],
) -> tuple[Sequence[range], int]:
    """The parts of the ranges in which the conditions can hold, and the bytes that this saves."""
    names = {name for program in conditions for name in program.columns}
    tested = [column for column in columns if column.name in names and not column.dtype.is_nested]
    # The statistics of a nullable root's fields know nothing of the rows that are null as a whole.
    if not conditions or (file.dtype.kind is Kind.STRUCT and file.dtype.nullable):
        return ranges, 0
    statistics = of_file(file, tested)
    starts, is_possible = possible_zones(conditions, statistics)
    # In a file of one chunk, zones seldom rule out more, and reading them costs as much as it does.
    if is_possible.any() and (file.has_chunks or len(statistics) < len(tested)):
        zoned = {column.name: of_zones(file, column) for column in tested}
        statistics |= {name: found for name, found in zoned.items() if found}
        starts, is_possible = possible_zones(conditions, statistics)
    if is_possible.all():
        return ranges, 0
    # A chunk is read whole, so leaving out less than one saves nothing.
    everything = [range(file.num_rows)]
    stripes = np.union1d(chunk_starts([locate(file, c, everything) for c in columns])[0], [0])
    edges = np.union1d(starts, stripes)
    is_wanted = is_possible[np.searchsorted(starts, edges, "right") - 1]
    is_read = np.logical_or.reduceat(is_wanted, np.searchsorted(edges, stripes))
    kept = intersection(ranges, flagged(stripes, is_read, file.num_rows))
    before, after = (
        file.stored_bytes([locate(file, c, r).segments() for c in columns]) for r in (ranges, kept)
    )
    return kept, before - after


def of_file(file: VortexFile, columns: Sequence[FileColumn]) -> dict[str, Statistics]:
    """The statistics that the file has for those columns as a whole, by name."""
    found = {}
    with contextlib.suppress(Refused):  # the data itself may be sound
        tables = file.statistics()
        for column in columns if tables else ():
            table = tables[column.path[0] if column.path else 0]
            found[column.name] = of_tables([table], column, np.zeros(1, np.int64), file.num_rows)
    return found


def of_tables(
    tables: Sequence[FlatTable | None], column: FileColumn, starts: Ints, rows: int
) -> Statistics:
    """Statistics with one zone for each file. `starts` and `rows` count across all the files."""
    counts = (
        pa.array([_count(table, slot) for table in tables], pa.uint64())
        for slot in (_NULL_COUNT, _NAN_COUNT)
    )
    ends = (_scalars(tables, slot, column) for slot in (_MIN, _MAX))
    return _statistics(starts, rows, *ends, *counts)


def _count(table: FlatTable | None, slot: int) -> int | None:
    return table.integer(slot, 8) if table and table.has(slot) else None


def _scalars(tables: Sequence[FlatTable | None], slot: int, column: FileColumn) -> pa.Array:
    encoded = [(table and table.raw(slot)) or scalars.NULL_SCALAR for table in tables]
    value = scalars.to_arrow(encoded, column.dtype)
    is_bits = column.dtype.kind not in (Kind.NULL, Kind.BYTES)
    return value.view(storage_type(column.dtype.arrow)) if is_bits else value


def of_zones(file: VortexFile, column: FileColumn) -> Statistics | None:
    """The statistics of a column's zone table, or None if it has none that can be read."""
    try:
        zones = read_zones(file, column)
    except Refused:
        return None
    if zones is None:
        return None
    table = zones.table

    def field(name: str, kind: pa.DataType) -> pa.Array:
        has_it = name in table.column_names
        return table[name].combine_chunks() if has_it else pa.nulls(len(table), kind)

    high = field("max", column.dtype.arrow)
    if "bounded_max" in table.column_names:
        bound, is_unknown = table["bounded_max"].combine_chunks().flatten()
        high = _unless(is_unknown, bound)
    counts = (field(name, pa.uint64()) for name in ("null_count", "nan_count"))
    starts = np.arange(0, file.num_rows, zones.length)
    return _statistics(starts, file.num_rows, field("min", column.dtype.arrow), high, *counts)


def _statistics(starts: Any, rows: int, *found: pa.Array) -> Statistics:
    low, high, nulls, nans = (getattr(array, "storage", array) for array in found)
    if high.type in (pa.string(), pa.binary()):
        high = _unless(pc.greater(pc.binary_length(high), _LONGEST_TRUSTED_MAX), high)
    sizes, zero = pa.array(np.diff(starts, append=rows).astype(np.uint64)), pa.scalar(0, "uint64")
    tests = (nulls, zero), (nulls, sizes), (nans, zero)
    flags = (np.asarray(pc.not_equal(*pair).fill_null(True)) for pair in tests)
    return Statistics(starts, low, high, *flags)


def _unless(is_unknown: pa.Array, values: pa.Array) -> pa.Array:
    return values.take(
        pa.array(np.arange(len(values)), mask=np.asarray(is_unknown.fill_null(True)))
    )
