"""Taking columns apart into Parquet's leaves: flat values without nulls, and their levels."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, offsets
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.take import Rows, address_of, select, take
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.encode.image import Unencodable
from tailrace.kernels.encode.values import Values, bools_as_bytes, upload_structs
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints, struct

SOURCE = "parquet/write/leaves.cu"
_MOST_ENTRIES = 2**31 - 1
_MOST_LEVELS = 255
_DAY_MILLISECONDS = 86_400_000


class Kind(enum.IntEnum):
    """How a leaf's values are stored and ordered. This mirrors `Kind` in `leaf.cuh`."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2
    DECIMAL = 3
    BYTES = 4


class Entries(NamedTuple):
    """A column, as far down as it has been taken apart. `leaf.cuh` says what an entry is."""

    length: int
    definition: int = 0  # the level of an entry that has not ended
    repetition: int = 0  # the number of lists above
    places: DeviceArray | None = None  # None if entry k is simply row k
    repetitions: DeviceArray | None = None
    row_starts: DeviceArray | None = None


class Leaf(NamedTuple):
    """A flat column that is ready to be encoded: its values without nulls, and its entries."""

    name: str  # of the table's column
    values: DeviceColumn
    entries: Entries
    mask: DeviceArray | None = None  # the entries that are values, unless all are
    before: DeviceArray | None = None  # the values before each word of the mask

    @property
    def kind(self) -> Kind:
        kind = storage_type(self.values.type)
        if pa.types.is_decimal(kind):
            return Kind.DECIMAL
        if not pa.types.is_primitive(kind):
            return Kind.BYTES
        if pa.types.is_floating(kind):
            return Kind.FLOAT
        return Kind.UNSIGNED if pa.types.is_unsigned_integer(kind) else Kind.SIGNED


def leaves_of(field: pa.Field, column: DeviceColumn) -> list[Leaf]:
    column.wait()
    return list(_Shredder(column.device, field.name).leaves(field, column, Entries(len(column))))


def locate_rows(device: Device, leaves: Sequence[Leaf], which: Ints, rows: Ints) -> Ints:
    """Counts the entries and the values before each of `rows`, in the leaf that `which` names."""
    arrays = [(leaf.entries.row_starts, leaf.mask, leaf.before) for leaf in leaves]
    addresses = np.array([[address_of(device, array) for array in three] for three in arrays])
    if not addresses.any():
        return np.array([rows, rows])
    queries, found = (
        upload_structs(device, rows, addresses[which]),
        device.empty(2 * len(rows), int),
    )
    _launch(device, "locate_rows", len(rows), queries, np.uint64(len(rows)), found)
    return device.download(found).reshape(-1, 2).T


class _Shredder:
    """Takes one column apart."""

    def __init__(self, device: Device, name: str) -> None:
        self._device, self._name = device, name

    def leaves(self, field: pa.Field, column: DeviceColumn, entries: Entries) -> Iterator[Leaf]:
        self._require(max(len(column), entries.length) <= _MOST_ENTRIES, "it has too many items")
        self._require(entries.definition < _MOST_LEVELS - 1, "it is nested too deep")
        kind, entries = storage_type(column.type), self._past_nulls(field, column, entries)
        if not kind.num_fields:
            yield self._leaf(column, entries)
            return
        if not pa.types.is_struct(kind):
            entries = self._into_lists(column, entries)
        for number, child in enumerate(column.children):
            yield from self.leaves(kind.field(number), child, entries)

    def _past_nulls(self, field: pa.Field, column: DeviceColumn, entries: Entries) -> Entries:
        device, below = (
            self._device,
            entries._replace(definition=entries.definition + field.nullable),
        )
        if column.validity is None and not pa.types.is_null(storage_type(column.type)):
            return below
        places = device.empty(entries.length, np.uint32)
        has_ended = None if field.nullable else device.zeros(1, np.uint32)
        arguments = column.validity, np.uint32(entries.definition), places, has_ended
        self._for_entries("end_at_nulls", entries, *arguments)
        if has_ended is not None:
            self._require(not device.download(has_ended)[0], "it has a null where none is allowed")
        return below._replace(places=places)

    def _into_lists(self, column: DeviceColumn, entries: Entries) -> Entries:
        device, width = self._device, offset_width(column.type)
        bounds = address_of(device, column.buffers[1]) if width else 0
        lists = struct(*Values(0, bounds, 0, width or storage_type(column.type).list_size))
        lengths = device.empty(entries.length, np.uint32)
        self._for_entries("count_entries", entries, lists, lengths)
        starts, _, total = offsets.from_lengths(device, lengths, entries.length)
        self._require(total <= _MOST_ENTRIES, "it has too many items")
        places, repetitions = device.empty(total, np.uint32), device.empty(total)
        old = entries.places, entries.repetitions, np.uint32(entries.length), starts
        levels = np.uint32(entries.definition), np.uint32(entries.repetition + 1)
        _launch(device, "enter_lists", total, *old, lists, *levels, places, repetitions)
        if entries.row_starts is not None:
            starts = self._looked_up(entries.row_starts, starts)
        return Entries(
            total, entries.definition + 1, entries.repetition + 1, places, repetitions, starts
        )

    def _leaf(self, column: DeviceColumn, entries: Entries) -> Leaf:
        device, mask, before = self._device, None, None
        if pa.types.is_null(storage_type(column.type)):
            column = DeviceColumn(device, pa.int32(), 0, [None, device.empty(0)])
        elif column.validity is not None:
            column = column.with_validity(None)
        if entries.places is not None:
            mask = bitmaps.allocate(device, entries.length)
            self._for_entries("mark_values", entries, mask)
            found = select(device, mask, entries.length)
            count, before = found.rows.length, found.before.buffer
            if count != len(column):  # places ascend, so as many as there are rows are all of them
                listed = self._looked_up(found.rows.listed, entries.places)
                column = take(column, Rows(count, listed))
        if pa.types.is_boolean(storage_type(column.type)):
            column = bools_as_bytes(column)
        return Leaf(self._name, self._in_stored_unit(column), entries, mask, before)

    def _in_stored_unit(self, column: DeviceColumn) -> DeviceColumn:
        device, kind = self._device, storage_type(column.type)
        if pa.types.is_date64(kind):
            times, divisor, width = 1, _DAY_MILLISECONDS, 4
        elif (pa.types.is_timestamp(kind) or pa.types.is_time(kind)) and kind.unit == "s":
            times, divisor, width = 1000, 1, kind.byte_width
        else:
            return column
        count, largest = len(column), (2 ** (8 * width - 1) - 1) // times
        out, has_overflowed = device.empty(count * width), device.zeros(1, np.uint32)
        given = (
            struct(*Values.of(column)),
            np.uint64(count),
            *map(np.int64, (times, divisor, largest)),
        )
        _launch(device, "change_unit", count, *given, np.uint32(width), out, has_overflowed)
        self._require(not device.download(has_overflowed)[0], "a value is out of Parquet's range")
        return DeviceColumn(device, pa.int64() if width == 8 else pa.int32(), count, [None, out])

    def _looked_up(self, entries: DeviceArray, table: DeviceArray) -> DeviceArray:
        count, out = entries.nbytes // 4, self._device.empty(entries.nbytes)
        _launch(self._device, "look_up_entries", count, entries, np.uint64(count), table, out)
        return out

    def _for_entries(self, kernel: str, entries: Entries, *arguments: object) -> None:
        count = entries.length
        _launch(self._device, kernel, count, entries.places, np.uint64(count), *arguments)

    def _require(self, condition: bool, reason: str) -> None:
        if not condition:
            raise Unencodable(self._name, reason)


def _launch(device: Device, name: str, threads: int, *arguments: object) -> None:
    device.resident(sources.load(SOURCE)).kernel(name).launch(*arguments, elements=threads)
