"""The order in which a read's columns go to the device, a bounded part of the file at a time."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.decode.chunked_file import ChunkedFile, ColumnSlice
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.node import total
from tailrace.kernels.storage.refusals import naming

# These limits all count bytes as the file stores them.
WAVE_BYTES = 128 << 20  # a wave of several columns
WHOLE_COLUMN_BYTES = 768 << 20  # a column that is decoded whole
BYTES_AT_ONCE = 896 << 20  # all the waves on the device
BYTES_AHEAD = 384 << 20  # the waves behind the one that is being decoded
# A larger column is cut into slices that decode to about this size. Strings and lists are guessed
# to grow by the factor below.
SLICE_BYTES = 192 << 20
_GROWTH = 3


class Purpose(enum.Enum):
    """What a wave's columns are decoded for."""

    KEEP = enum.auto()  # they are whole columns of the result
    MEASURE = enum.auto()  # they are slices, decoded only to learn how much room their column needs
    JOIN = enum.auto()  # they are slices, to be copied into their column


class Stored(Protocol):
    """Some rows of a column, and the bytes that the file has for them."""

    @property
    def column(self) -> int: ...

    @property
    def nbytes(self) -> int: ...


Slice = TypeVar("Slice", bound=Stored)


class Wave(NamedTuple, Generic[Slice]):
    """Slices that are uploaded together, and then decoded together."""

    slices: Sequence[Slice]
    purpose: Purpose = Purpose.KEEP

    @property
    def nbytes(self) -> int:
        return sum([piece.nbytes for piece in self.slices])


def locate_slice(file: ChunkedFile, column: int, ranges: Sequence[range]) -> ColumnSlice:
    with naming(file.path, file.column_names[column]):
        chunks = file.locate(column, ranges)
    segments = chunks.segments()
    return ColumnSlice(column, ranges, chunks, segments, total(file.segment_lengths[segments]))


def waves(
    file: ChunkedFile, wholes: Sequence[ColumnSlice], dictionaries: bool
) -> Iterator[Wave[ColumnSlice]]:
    """Deals whole columns into waves, and cuts those that are too large into slices.

    Strings and lists go first, and may borrow the room of the columns that are yet to come. The
    rest go from the largest decoded size down, so that the last bytes to arrive leave little to do.
    """
    fixed = [_decoded_bytes(whole) for whole in wholes]
    together: list[ColumnSlice] = []
    filled, all_fixed = 0, sum(fixed)
    ranks = [(bool(size), -size, -whole.nbytes) for size, whole in zip(fixed, wholes, strict=True)]
    for whole in sorted(wholes, key=lambda whole: ranks[whole.column]):
        size, is_bytes = fixed[whole.column], whole.chunks.dtype.kind is Kind.BYTES
        is_large = whole.nbytes > WHOLE_COLUMN_BYTES + (0 if size else all_fixed)
        is_split = is_large and not (dictionaries and is_bytes)
        if together and (is_split or filled + whole.nbytes > WAVE_BYTES):
            yield Wave(together)
            together, filled = [], 0
        if not is_split:
            together.append(whole)
            filled += whole.nbytes
            continue
        cuts = _cuts(whole, max(size or _GROWTH * whole.nbytes, whole.nbytes))
        slices = [locate_slice(file, whole.column, part_of(whole.ranges, *ends)) for ends in cuts]
        for purpose in (Purpose.JOIN,) if size else (Purpose.MEASURE, Purpose.JOIN):
            yield from (Wave([piece], purpose) for piece in slices)
    if together:
        yield Wave(together)


def has_room(started: Sequence[Wave[Slice]]) -> bool:
    """Whether the last of these waves may be uploaded while the others are still on the device."""
    first, *behind = (wave.nbytes for wave in started)
    # Slices have a decoded copy beside them, and leave holes in the pool.
    ahead = BYTES_AHEAD if started[-1].purpose is Purpose.KEEP else BYTES_AHEAD // 2
    is_near = len(behind) == 1 or sum(behind) <= ahead
    return not behind or (is_near and first + sum(behind) <= BYTES_AT_ONCE)


def _decoded_bytes(whole: ColumnSlice) -> int:
    """The slice's size once decoded, or 0 if that depends on the data."""
    bits = whole.chunks.dtype.fixed_bits
    return 0 if bits is None else bits * whole.chunks.length // 8 + 1


def _cuts(whole: ColumnSlice, nbytes: int) -> Iterator[tuple[int, int]]:
    """The first and end rows of slices of about SLICE_BYTES each, cut where chunks start."""
    rows, starts = whole.chunks.length, whole.chunks.starts()
    wanted = np.linspace(0, rows, min(-(-nbytes // SLICE_BYTES), len(starts)) + 1)[1:-1]
    found = starts[starts.searchsorted(wanted, "right") - 1]
    return itertools.pairwise(sorted({0, *found.tolist(), rows}))
