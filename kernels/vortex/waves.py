"""The order in which a read's columns go to the device, a bounded part of the file at a time."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.vortex.container.dtypes import Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import Located, chunk_starts, locate
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.limits import naming

# Of the file's bytes: in a wave of several columns, in a column that goes whole, on the device, and
# waiting behind the wave that is being decoded.
WAVE_BYTES = 128 << 20
WHOLE_COLUMN_BYTES = 768 << 20
BYTES_AT_ONCE = 896 << 20
BYTES_AHEAD = 384 << 20
# Of a part of a larger column, once decoded. The growth of strings and lists is a guess.
PART_BYTES = 192 << 20
_GROWTH = 3


class Purpose(enum.Enum):
    KEEP = enum.auto()
    MEASURE = enum.auto()  # a column cannot be allocated until its strings and lists are counted
    JOIN = enum.auto()


class Part(NamedTuple):
    """Some rows of a column, or all that are wanted."""

    column: int
    ranges: Sequence[range]
    located: Located
    segments: Ints
    nbytes: int
    purpose: Purpose = Purpose.KEEP


def whole_columns(
    file: VortexFile, columns: Sequence[FileColumn], ranges: Sequence[range]
) -> list[Part]:
    return [_part(file, columns, index, ranges) for index in range(len(columns))]


def waves(
    file: VortexFile, columns: Sequence[FileColumn], wholes: Sequence[Part], dictionaries: bool
) -> Iterator[list[Part]]:
    """Strings and lists go first, and may borrow the room of the columns that are yet to come.

    Then the largest go first, so that the last bytes to arrive leave little to do.
    """
    fixed = [_decoded_bytes(part) for part in wholes]
    wave: list[Part] = []
    filled = 0
    for part in sorted(wholes, key=lambda part: (bool(fixed[part.column]), -part.nbytes)):
        size, is_bytes = fixed[part.column], part.located.dtype.kind is Kind.BYTES
        is_large = part.nbytes > WHOLE_COLUMN_BYTES + (0 if size else sum(fixed))
        is_split = is_large and not (dictionaries and is_bytes)
        if wave and (is_split or filled + part.nbytes > WAVE_BYTES):
            yield wave
            wave, filled = [], 0
        if not is_split:
            wave.append(part)
            filled += part.nbytes
            continue
        cuts = _cuts(part, max(size or _GROWTH * part.nbytes, part.nbytes))
        pieces = [_part(file, columns, part.column, part_of(part.ranges, *ends)) for ends in cuts]
        for purpose in (Purpose.JOIN,) if size else (Purpose.MEASURE, Purpose.JOIN):
            yield from ([piece._replace(purpose=purpose)] for piece in pieces)
    if wave:
        yield wave


def has_room(started: Sequence[Sequence[Part]]) -> bool:
    """For the last of these waves. There always is for one."""
    first, *behind = (sum(part.nbytes for part in wave) for wave in started)
    # Parts have a decoded copy beside them, and leave holes in the pool.
    ahead = BYTES_AHEAD if started[-1][0].purpose is Purpose.KEEP else BYTES_AHEAD // 2
    is_near = len(behind) == 1 or sum(behind) <= ahead
    return not behind or (is_near and first + sum(behind) <= BYTES_AT_ONCE)


def _part(
    file: VortexFile, columns: Sequence[FileColumn], index: int, ranges: Sequence[range]
) -> Part:
    with naming(file.path, columns[index].name):
        located = locate(file, columns[index], ranges)
    segments = located.segments()
    return Part(index, ranges, located, segments, sum(file.segment_lengths[segments].tolist()))


def _decoded_bytes(part: Part) -> int:
    """0 if that depends on the data."""
    bits = part.located.dtype.fixed_bits
    return 0 if bits is None else bits * part.located.length // 8 + 1


def _cuts(whole: Part, nbytes: int) -> Iterator[tuple[int, int]]:
    """Where chunks start, into parts that have about PART_BYTES of those bytes."""
    rows, (starts, _) = whole.located.length, chunk_starts([whole.located])
    wanted = np.linspace(0, rows, min(-(-nbytes // PART_BYTES), len(starts)) + 1)[1:-1]
    found = starts[starts.searchsorted(wanted, "right") - 1]
    return itertools.pairwise(sorted({0, *found.tolist(), rows}))
