"""Sorting on a device.

Each key becomes *fields*: unsigned integers in the key's order, with only as many bits as its
values need. Text becomes its rank. The fields are packed into words, and a radix sort takes the
words from the last to the first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn, numeric_column
from tailrace.kernels.compute import views
from tailrace.kernels.compute.order import radix, text
from tailrace.kernels.compute.order.key import SortKey
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.launch import DEFAULT_BLOCK, Kernel

MAX_ROWS = 2**31 - 1
# Up to here, comparing all pairs in one launch is quicker than the launches of a radix sort.
FEW_ROWS = 256
# The parts of a key that are no word of it: whether it is null; a wide decimal's low word, as a
# signed number; and whether that leaves anything out.
_IS_NULL, _LOW_WORD, _IS_WIDE = 8, 9, 10
_MEASURING_BLOCKS, _ROWS_PER_MEASURING_BLOCK = 2048, 16 * DEFAULT_BLOCK
_ALL_BITS = 2**64 - 1


class _Field(NamedTuple):
    """A `Field` of fields.cu. Measuring gives it the last three."""

    column: DeviceColumn
    part: int
    is_reversed: bool
    origin: int = 0
    dropped: int = 0
    bits: int = 0

    def words(self, shift: int = 0) -> list[int]:
        own = self.part, self.is_reversed, self.origin, self.dropped, shift
        return [*views.view_words(self.column), *own]


def argsort(device: Device, keys: Sequence[SortKey], rows: int) -> DeviceArray:
    _require_few_enough(rows)
    keys, order = _decoded(keys), None
    if keys and 1 < rows <= FEW_ROWS:
        order, compared = device.empty(rows, np.uint32), _compared(device, keys)
        _kernel(device, "place_by_counting").launch(
            *compared, np.uint32(rows), order, elements=rows
        )
    elif keys and rows > 1:
        for word in _words(_measured_fields(device, keys, rows)):
            order = _sorted_by(device, word, order, rows)
    if order is None:
        order = device.empty(rows, np.uint32)
        _kernel(device, "count_up").launch(order, np.uint64(rows), elements=rows)
    return order


def first_rows(device: Device, keys: Sequence[SortKey], rows: int, count: int) -> DeviceArray:
    """The `count`th row of a sample is a bound, and one pass finds the few rows within it."""
    _require_few_enough(rows)
    keys, step = _decoded(keys), math.isqrt(rows // count)
    if step < 2 or rows <= FEW_ROWS:
        return argsort(device, keys, rows)[:count]
    last = _argsort_of(device, keys, take.Rows(rows // step, step=step))[count - 1 :]
    is_within = bitmaps.allocate(device, rows)
    _kernel(device, "mark_up_to").launch(
        *_compared(device, keys), np.uint64(rows), last, np.uint64(step), is_within, elements=rows
    )
    within = take.select(device, is_within, rows).rows
    numbers = DeviceColumn(device, pa.uint32(), within.length, [None, within.listed])
    return take.take(numbers, take.Rows(count, _argsort_of(device, keys, within))).tensor()


def _argsort_of(device: Device, keys: Sequence[SortKey], rows: take.Rows) -> DeviceArray:
    """Of those rows alone, by their places among them."""
    taken = [key._replace(column=take.take(cast(DeviceColumn, key.column), rows)) for key in keys]
    return argsort(device, taken, rows.length)


def _require_few_enough(rows: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(
            f"a GPU can sort {MAX_ROWS:,} rows at a time, and these are {rows:,}; run the job once "
            "for each range of the first key"
        )


def _decoded(keys: Sequence[SortKey]) -> list[SortKey]:
    return [
        key._replace(column=take.decoded_dictionary(cast(DeviceColumn, key.column)))
        for key in keys
        if not pa.types.is_null(key.column.type)
    ]


def _compared(device: Device, keys: Sequence[SortKey]) -> tuple[DeviceArray, np.uint32]:
    """The `SortKey`s of fields.cu, and their number."""
    words = [[*views.view_words(cast(DeviceColumn, key.column)), *key[1:]] for key in keys]
    return device.upload(np.array(words, np.uint64)), np.uint32(len(keys))


def _measured_fields(device: Device, keys: Sequence[SortKey], rows: int) -> list[_Field]:
    """Those that tell any rows apart, the most significant first."""
    guessed = [field for key in keys for field in _fields(device, key)]
    measured, fields = iter(_measured(device, guessed, rows)), []
    for field in measured:
        if field.part != _IS_WIDE:
            fields.append(field)
        elif field.origin or field.bits:
            low, words = next(measured), field.column.type.byte_width // 8
            whole = [low._replace(part=which) for which in reversed(range(words))]
            fields += _measured(device, whole, rows)
    return [field for field in fields if field.bits]


def _fields(device: Device, key: SortKey) -> Iterator[_Field]:
    column = cast(DeviceColumn, key.column)
    *_, kind, width = views.view_words(column)
    if column.validity is not None:
        yield _Field(column, _IS_NULL, key.nulls_first)
    if kind == ord("s"):
        ranks = cast(DeviceColumn, numeric_column(device, text.ranks(device, column)))
        yield _Field(ranks.with_validity(column.validity), 0, key.descending)
    elif width > 8:
        yield _Field(column, _IS_WIDE, False)
        yield _Field(column, _LOW_WORD, key.descending)
    else:
        yield _Field(column, 0, key.descending)


def _measured(device: Device, fields: Sequence[_Field], rows: int) -> list[_Field]:
    table = device.upload(np.array([field.words() for field in fields], np.uint64))
    extents = device.zeros(4 * len(fields), np.uint64)
    blocks = min(-(-rows // _ROWS_PER_MEASURING_BLOCK), _MEASURING_BLOCKS)
    _kernel(device, "measure_fields").launch(
        *(table, np.uint32(len(fields)), np.uint64(rows), extents),
        grid=blocks * len(fields),
        block=DEFAULT_BLOCK,
    )
    found = device.download(extents).reshape(-1, 4).tolist()
    return [_narrowed(field, *extent) for field, extent in zip(fields, found, strict=True)]


def _narrowed(field: _Field, most: int, complement: int, ones: int, zeros: int) -> _Field:
    least, varying = complement ^ _ALL_BITS, ones & zeros
    if not varying:
        return field._replace(origin=most, bits=0)
    dropped = (varying & -varying).bit_length() - 1
    bits = (most - least >> dropped).bit_length()
    return field._replace(origin=most if field.is_reversed else least, dropped=dropped, bits=bits)


def _words(fields: Sequence[_Field]) -> list[list[_Field]]:
    """The fields that share each word of 64 bits. Both go from the least significant."""
    words: list[list[_Field]] = []
    for field in reversed(fields):
        if not words or sum(other.bits for other in words[-1]) + field.bits > 64:
            words.append([])
        words[-1].append(field)
    return words


def _sorted_by(
    device: Device, word: Sequence[_Field], order: DeviceArray | None, rows: int
) -> DeviceArray:
    table, bits = [], 0
    for field in word:
        table.append(field.words(shift=bits))
        bits += field.bits
    keys = device.empty(rows, np.uint32 if bits <= 32 else np.uint64)
    _kernel(device, "pack_fields").launch(
        *(device.upload(np.array(table, np.uint64)), np.uint32(len(word))),
        *(np.uint64(0) if order is None else order, np.uint64(rows)),
        *(keys, np.uint32(keys.dtype.itemsize)),
        elements=rows,
    )
    return radix.sort_pairs(device, keys, order, bits)[1]


def _kernel(device: Device, name: str) -> Kernel:
    return device.resident(*program()).kernel(name)


@functools.cache
def program() -> tuple[str, tuple[str, ...]]:
    parts = f"-DIS_NULL={_IS_NULL}u", f"-DLOW_WORD={_LOW_WORD}u", f"-DIS_WIDE={_IS_WIDE}u"
    return sources.load("compute/order/fields.cu"), (*views.OPTIONS, *parts)
