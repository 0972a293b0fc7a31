"""Describes a flat column to the encoder as arrays, one for each chunk."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.take import Rows, address_of
from tailrace.kernels.columns.types import is_bytes, offset_width, storage_type
from tailrace.kernels.columns.upload import upload_column
from tailrace.kernels.decode.dtypes import TICKS_PER_SECOND, DType, Kind
from tailrace.kernels.encode.image import Unencodable
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.vortex.write import cascade
from tailrace.kernels.vortex.write.arrays import Arrays, Holds, Scheme
from tailrace.kernels.vortex.write.work import Work

CHUNK_VALUES = 1 << 18
_CHUNK_TEXT_BYTES = 1 << 20

# A `Later` gives a node for each chunk. It may be called only once the leaves have been encoded.
Later: TypeAlias = Callable[[], Ints]


class Leaves:
    """The flat arrays of all columns, which are collected so that they can be encoded together."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self._arrays: list[Arrays] = []
        self._count, self._nodes = 0, np.empty(0, np.int64)

    def add(self, arrays: Arrays) -> Later:
        start, stop = self._count, self._count + len(arrays)
        self._arrays.append(arrays)
        self._count = stop
        return lambda: self._nodes[start:stop]

    def encode(self) -> None:
        if self._arrays:
            self._nodes = cascade.encode(self.work, Arrays.joined(self._arrays))


def flat_array(column: DeviceColumn, dtype: DType) -> Arrays:
    """The whole column as one array. For a nested column, that array is its validity."""
    device, kind = column.device, storage_type(column.type)
    validity = address_of(device, column.validity)
    if dtype.is_nested:
        return Arrays.of(len(column), validity=validity, holds=Holds.MASK, schemes=Scheme.TRY_RUNS)
    values: DeviceArray = column.buffers[-1]
    data, has_offsets = address_of(device, values), is_bytes(kind)
    width = offset_width(kind) if has_offsets else kind.bit_width // 8
    holds = _HOLDS.get(dtype.kind, Holds.SIGNED if dtype.signed else Holds.UNSIGNED)
    return Arrays.of(
        len(column),
        data=data,
        data_end=data + values.nbytes,
        offsets=address_of(device, column.buffers[1]) if has_offsets else 0,
        validity=validity,
        width=width,
        holds=holds,
        nullable=dtype.nullable,
        stored=width if dtype.kind in (Kind.INTEGER, Kind.FLOAT) else 0,
        schemes=Scheme.OF_COLUMNS,
        ticks=_ticks(dtype),
    )


_HOLDS = {
    Kind.BOOL: Holds.BOOL,
    Kind.FLOAT: Holds.FLOAT,
    Kind.DECIMAL: Holds.DECIMAL,
    Kind.BYTES: Holds.TEXT,
}


def is_extension(dtype: DType) -> bool:
    return bool(pa.types.is_temporal(dtype.arrow)) or storage_type(dtype.arrow) is not dtype.arrow


def _ticks(dtype: DType) -> int:
    if pa.types.is_timestamp(dtype.arrow):
        return TICKS_PER_SECOND[dtype.arrow.unit]
    return cascade.IS_EXTENSION if is_extension(dtype) else 0


def legal_values(dtype: DType) -> range | None:
    """The integers that a decimal or a time may hold. Readers refuse a file with any other."""
    if dtype.kind is Kind.DECIMAL:
        return range(1 - 10**dtype.arrow.precision, 10**dtype.arrow.precision)
    return (
        range(86400 * TICKS_PER_SECOND[dtype.arrow.unit]) if pa.types.is_time(dtype.arrow) else None
    )


def out_of_range(name: str, dtype: DType) -> Unencodable:
    return Unencodable(name, f"a value does not fit {dtype.arrow}")


def chunk_bounds(rows: int, most: float) -> Ints:
    """The first row of each chunk, and then the end. A chunk's length is a power of two.

    It is at most about `most`.
    """
    step = 1 << max(int(min(most, CHUNK_VALUES)).bit_length() - 1, 0)
    return np.minimum(np.arange(0, rows + step, step), rows)


def text_bounds(rows: int, text_bytes: int) -> Ints:
    """As `chunk_bounds`, for text. Small chunks have narrow offsets, and symbols that suit them."""
    return chunk_bounds(rows, _CHUNK_TEXT_BYTES * rows / max(text_bytes, 1))


def in_chunks(whole: Arrays, bounds: Ints) -> Arrays:
    """Cuts one array, which must have no `rows`, into an array for each chunk."""
    chunks = Arrays(whole.words.repeat(len(bounds) - 1, axis=1))
    chunks.first[:], chunks.count[:] = bounds[:-1], bounds[1:] - bounds[:-1]
    return chunks


def without_dictionary(work: Work, column: DeviceColumn) -> DeviceColumn:
    """The values of a dictionary column, or any other column as it is."""
    values = column.dictionary
    if values is None:
        return column
    if not len(values):
        return upload_column(work.device, pa.chunked_array([pa.nulls(len(column), values.type)]))
    validity, indices = (address_of(work.device, buffer) for buffer in column.buffers)
    job = Arrays.of(
        len(column), data=indices, validity=validity, width=column.type.byte_width, stored=8
    )
    rows = Rows(len(column), work.derive_one(job.but(holds=Holds.UNSIGNED)), 8)
    taken = without_dictionary(work, take.take(values, rows))
    both = bitmaps.intersect(work.device, len(column), taken.validity, column.validity, 1)
    return taken.with_validity(both)
