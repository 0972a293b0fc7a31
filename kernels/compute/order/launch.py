"""Sorting on a device.

Each key becomes *fields*: unsigned integers in the key's order, with only as many bits as its
values need. Text becomes its rank. The fields are packed into words, and a radix sort takes the
words from the last to the first.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn, numeric_column
from tailrace.kernels.columns.types import is_bytes, storage_type
from tailrace.kernels.compute import views
from tailrace.kernels.compute.order import radix, text
from tailrace.kernels.compute.order.key import SortKey
from tailrace.kernels.errors import DataError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.launch import DEFAULT_BLOCK, Kernel

MAX_ROWS = 2**31 - 1
# Up to here, comparing all pairs in one launch is quicker than the launches of a radix sort. A GPU
# with many multiprocessors takes more, and still more where text would have to be ranked.
FEW_ROWS = 64
_MULTIPROCESSORS_PER_FEW, _MORE_WITH_TEXT = 4, 3
# These name the parts of a key that are not one of its words: whether it is null; a wide decimal's
# low word, as a signed number; and whether that word leaves anything out.
_IS_NULL, _LOW_WORD, _IS_WIDE = 8, 9, 10
_MEASURING_BLOCKS, _ROWS_PER_MEASURING_BLOCK = 2048, 16 * DEFAULT_BLOCK
# The bound of `first_rows` is looser where two wanted rows share a group, so it makes many groups.
_GROUPS_PER_WANTED_ROW = 4
# A sample of rows that are closer together would read nearly all of a column's memory.
_LEAST_SAMPLE_STEP = 8
_ALL_BITS = 2**64 - 1


class _Field(NamedTuple):
    """A `Field` of fields.cu. Measuring fills in `origin`, `dropped` and `bits`."""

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
    if keys and 1 < rows <= _few(device, keys):
        order, compared = device.empty(rows, np.uint32), _compared(device, keys)
        _kernel(device, "place_by_counting").launch(
            *compared, np.uint32(rows), order, elements=32 * rows
        )
    elif keys and rows > 1:
        # Ranking text takes many launches, and is not needed if the keys before it decide.
        leading = list(itertools.takewhile(lambda key: not _is_text(key), keys))
        order = _by_radix(device, leading, rows) if leading else None
        if len(leading) < len(keys) and (order is None or _has_tie(device, leading, order)):
            order = _by_radix(device, keys, rows)
    if order is None:
        order = device.empty(rows, np.uint32)
        _kernel(device, "count_up").launch(order, np.uint64(rows), elements=rows)
    return order


def first_rows(device: Device, keys: Sequence[SortKey], rows: int, count: int) -> DeviceArray:
    """Finds a *bound*, a row that no wanted row comes after, and sorts only the rows up to it.

    A sample of the rows is dealt into groups. Each group has a row that sorts first, and the bound
    is the `count`th of those, so at least `count` rows are within it.
    """
    _require_few_enough(rows)
    keys = _decoded(keys)
    few = _few(device, keys)
    groups = max(few, _GROUPS_PER_WANTED_ROW * count)
    if rows < 2 * groups:  # finding a bound would cost about as much as sorting all the rows
        return argsort(device, keys, rows)[:count]
    # The sample is every `step`th row, which leaves about `count * step` rows within the bound.
    # The aim is half of `few`, so that one launch sorts them.
    step = min(max(few // (2 * count), _LEAST_SAMPLE_STEP), rows // groups)
    compared, firsts = _compared(device, keys), device.empty(groups, np.uint32)
    _kernel(device, "first_of_each_group").launch(
        *compared, np.uint64(rows), np.uint64(step), np.uint32(groups), firsts, elements=32 * groups
    )
    last = _argsort_of(device, keys, take.Rows(groups, firsts))[count - 1 :]
    is_within = bitmaps.allocate(device, rows)
    _kernel(device, "mark_up_to").launch(
        *compared, np.uint64(rows), firsts, last, is_within, elements=rows
    )
    within = take.select(device, is_within, rows).rows
    numbers = DeviceColumn(device, pa.uint32(), within.length, [None, within.listed])
    return take.take(numbers, take.Rows(count, _argsort_of(device, keys, within))).tensor()


def places_in(device: Device, order: DeviceArray, rows: int) -> DeviceArray:
    """Returns each row's place in an order of all the rows."""
    places = device.empty(rows, np.uint32)
    _kernel(device, "invert_order").launch(order, np.uint64(rows), places, elements=rows)
    return places


def extent(device: Device, integers: DeviceColumn) -> tuple[int, int] | None:
    """Returns the least and greatest of a column of up to 64 bits, or None if it has no value."""
    field = _Field(integers, 0, False)
    ((most, complement, *_),) = _extents(device, [field], len(integers))
    bias = 0 if pa.types.is_unsigned_integer(integers.type) else 2**63
    least = complement ^ _ALL_BITS
    return (least - bias, most - bias) if least <= most else None


def _few(device: Device, keys: Sequence[SortKey]) -> int:
    shares = max(device.multiprocessors // _MULTIPROCESSORS_PER_FEW, 1)
    return FEW_ROWS * shares * (_MORE_WITH_TEXT if any(map(_is_text, keys)) else 1)


def _is_text(key: SortKey) -> bool:
    kind = storage_type(key.column.type)
    return is_bytes(kind) or kind.id == pa.binary(1).id


def _by_radix(device: Device, keys: Sequence[SortKey], rows: int) -> DeviceArray | None:
    """Returns the rows' order by a radix sort, or None if they all tie."""
    order = None
    for word in _words(_measured_fields(device, keys, rows)):
        order = _sorted_by(device, word, order, rows)
    return order


def _has_tie(device: Device, keys: Sequence[SortKey], order: DeviceArray) -> bool:
    found, rows = device.zeros(1, np.uint32), len(order)
    _kernel(device, "find_tie").launch(
        *_compared(device, keys), order, np.uint64(rows), found, elements=rows
    )
    return bool(device.download(found)[0])


def _ranks(device: Device, texts: DeviceColumn) -> DeviceColumn:
    """Replaces texts by their ranks. Only the distinct ones are sorted, which are often few."""
    from tailrace.kernels.compute.keys import keys_of  # which sorts its groups by this module

    size, (distinct,), of_rows = keys_of(device, [texts], len(texts)).group()
    if size <= _few(device, keys := [SortKey(distinct)]):
        places = places_in(device, argsort(device, keys, size), size)
    else:
        places = text.ranks(device, cast(DeviceColumn, distinct))
    column = cast(DeviceColumn, numeric_column(device, places))
    return take.take(column, take.Rows(len(texts), of_rows)).with_validity(texts.validity)


def _argsort_of(device: Device, keys: Sequence[SortKey], rows: take.Rows) -> DeviceArray:
    """Sorts only those rows, and returns positions among them."""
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
    """Uploads the `SortKey` structs of fields.cu, and returns them with their number."""
    words = [[*views.view_words(cast(DeviceColumn, key.column)), *key[1:]] for key in keys]
    return device.upload(np.array(words, np.uint64)), np.uint32(len(keys))


def _measured_fields(device: Device, keys: Sequence[SortKey], rows: int) -> list[_Field]:
    """Returns the fields that tell any rows apart, the most significant first."""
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
    if column.validity is not None:
        yield _Field(column, _IS_NULL, key.nulls_first)
    if _is_text(key):
        yield _Field(_ranks(device, column), 0, key.descending)
    elif storage_type(column.type).bit_width > 64:
        yield _Field(column, _IS_WIDE, False)
        yield _Field(column, _LOW_WORD, key.descending)
    else:
        yield _Field(column, 0, key.descending)


def _measured(device: Device, fields: Sequence[_Field], rows: int) -> list[_Field]:
    found = _extents(device, fields, rows)
    return [_narrowed(field, *extent) for field, extent in zip(fields, found, strict=True)]


def _extents(device: Device, fields: Sequence[_Field], rows: int) -> list[list[int]]:
    """Runs `measure_fields`, and returns its four words for each field."""
    table = device.upload(np.array([field.words() for field in fields], np.uint64))
    extents = device.zeros(4 * len(fields), np.uint64)
    blocks = min(rows // _ROWS_PER_MEASURING_BLOCK + 1, _MEASURING_BLOCKS)
    _kernel(device, "measure_fields").launch(
        *(table, np.uint32(len(fields)), np.uint64(rows), extents),
        grid=blocks * len(fields),
        block=DEFAULT_BLOCK,
    )
    return cast(list[list[int]], device.download(extents).reshape(-1, 4).tolist())


def _narrowed(field: _Field, most: int, complement: int, ones: int, zeros: int) -> _Field:
    least, varying = complement ^ _ALL_BITS, ones & zeros
    if not varying:
        return field._replace(origin=most, bits=0)
    dropped = (varying & -varying).bit_length() - 1
    bits = (most - least >> dropped).bit_length()
    return field._replace(origin=most if field.is_reversed else least, dropped=dropped, bits=bits)


def _words(fields: Sequence[_Field]) -> list[list[_Field]]:
    """Deals fields into words of 64 bits. Words and their fields go from the least significant."""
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
