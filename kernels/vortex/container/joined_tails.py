"""The tails of many files, parsed and checked in one call of compiled code.

It accepts only the usual kind of file. Any other is opened by `VortexFile`, which says what is
wrong with it, if anything is.
"""

from __future__ import annotations

import contextlib

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.runtime.native_io import FILE_BITS
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.storage.source import Bytes
from tailrace.kernels.storage.tails import FileTails, TailRule
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.file import ENDING_BYTES, MAGIC, VERSION
from tailrace.kernels.vortex.container.trees import field_at, id_at, unsigned, vector_at
from tailrace.kernels.vortex.limits import MAX_ROWS

# A joined file numbers its layouts by this list, whatever each file's own numbers are.
LAYOUT_IDS = tuple(
    f"vortex.{name}" for name in ("flat", "chunked", "struct", "dict", "zoned", "stats")
)
FLAT, CHUNKED, STRUCT, DICT, ZONED, STATS = range(len(LAYOUT_IDS))
NAMES = np.array([list(name.encode().ljust(16, b"\0")) for name in LAYOUT_IDS])
# The tables of a tail are numbered by their slots in its postscript.
DTYPE, LAYOUT, STATISTICS, FOOTER, TABLES = range(5)
# These are the words that `parse_tails` finds for a file. From PLACES on, each table has its start
# and its end.
FIRST_NODE, FIRST_SEGMENT, IS_UNLIKE, PLACES = range(4)
FILE_WORDS = PLACES + 2 * TABLES
SEGMENT_BYTES = 16

_UNMEASURED = -1
_UNUSUAL = "it is not the usual kind of Vortex file"


def _measure(tails: FileTails) -> Ints:
    """The length of each file's tail, which starts at its first table; or 0 for an unusual file."""
    endings = tails.endings
    is_usual = (endings >> 32 == int.from_bytes(MAGIC, "little")) & (endings & 0xFFFF == VERSION)
    found = np.where(is_usual, _UNMEASURED, 0)
    while (found == _UNMEASURED).any():
        with contextlib.suppress(Refused):  # that file stays at 0, and the next call passes it
            _measure_rest(*tails, found)
    return found


TAIL_RULE = TailRule(MAGIC, _measure)


@shared_subroutine
def _table_at(tail: Bytes, slot: int) -> tuple[int, int]:
    """A table's offset in the file and its length, which is 0 if the table is absent."""
    end = len(tail) - ENDING_BYTES
    start = end - unsigned(tail, end + 2, 2)
    if start < 0:
        raise Refused(_UNUSUAL)
    postscript = tail[start:end]
    at = field_at(postscript, unsigned(postscript, 0, 4), slot)
    if at == 0:
        return at, at
    table = at + unsigned(postscript, at, 4)
    offset, length = field_at(postscript, table, 0), field_at(postscript, table, 1)
    is_coded = field_at(postscript, table, 3) != 0 or field_at(postscript, table, 4) != 0
    if offset == 0 or length == 0 or is_coded:
        raise Refused(_UNUSUAL)
    return unsigned(postscript, offset, 8), unsigned(postscript, length, 4)


@compiled()
def _measure_rest(data: Bytes, ends: Ints, lengths: Ints, sizes: Ints, found: Ints) -> None:
    for number in range(len(ends)):
        if found[number] == _UNMEASURED:
            found[number], first = 0, sizes[number]
            for slot in range(TABLES):
                offset, length = _table_at(
                    data[ends[number] - lengths[number] : ends[number]], slot
                )
                first = offset if length != 0 and 0 <= offset < first else first
            found[number] = sizes[number] - first


@shared_subroutine
def _differ(a: Bytes, a_at: int, b: Bytes, b_at: int, length: int) -> bool:
    differences = 0
    for k in range(length):
        differences |= int(a[a_at + k] != b[b_at + k])
    return differences != 0


@shared_subroutine
def _other_arrays(footer: Bytes, before: Bytes) -> bool:
    """Whether two footers list different array ids."""
    ids, count = vector_at(footer, unsigned(footer, 0, 4), 0, 4)
    other_ids, other_count = vector_at(before, unsigned(before, 0, 4), 0, 4)
    for index in range(count if count == other_count else 0):
        at, length = id_at(footer, ids, index)
        other_at, other_length = id_at(before, other_ids, index)
        if length != other_length or _differ(footer, at, before, other_at, length):
            return True
    return count != other_count


@shared_subroutine
def _layout_kind(footer: Bytes, index: int) -> int:
    """The place in LAYOUT_IDS of one of a footer's ids."""
    at, length = id_at(footer, vector_at(footer, unsigned(footer, 0, 4), 1, 4)[0], index)
    for kind in range(len(NAMES) if length < NAMES.shape[1] else 0):
        same = 0
        while same < length and footer[at + same] == NAMES[kind, same] != 0:
            same += 1
        if same == length and NAMES[kind, length] == 0:
            return kind
    raise Refused(_UNUSUAL)


@shared_subroutine
def _add_segments(footer: Bytes, size: int, number: int, segments: Ints, first: int) -> int:
    """Adds a file's segments, at their offsets in the joined source. Returns their number."""
    at, count = vector_at(footer, unsigned(footer, 0, 4), 2, SEGMENT_BYTES)
    for k in range(count):
        offset, length = unsigned(footer, at, 8), unsigned(footer, at + 8, 4)
        if offset < 0 or offset > size - length or unsigned(footer, at + 13, 3) != 0:
            raise Refused(_UNUSUAL)
        segments[0, first + k], segments[1, first + k] = (number << FILE_BITS) + offset, length
        at += SEGMENT_BYTES
    return count


@compiled()
def parse_tails(
    data: Bytes,
    ends: Ints,
    lengths: Ints,
    sizes: Ints,
    files: Ints,
    nodes: Ints,
    segments: Ints,
    kinds: Ints,
) -> None:
    """Fills a row of `files` for each tail in `data`, and a last one with the totals.

    Their layout trees go into `nodes` end to end, and refer to places in these shared arrays.
    """
    for number in range(len(ends)):
        start, own = ends[number] - lengths[number], files[number]
        tail = data[start : ends[number]]
        for slot in range(TABLES):
            offset, length = _table_at(tail, slot)
            at = offset - (sizes[number] - len(tail)) if length else 0
            if at < 0 or at > len(tail) - length or (length == 0 and slot != STATISTICS):
                raise Refused(_UNUSUAL)
            own[PLACES + 2 * slot], own[PLACES + 2 * slot + 1] = start + at, start + at + length
        layout = data[own[PLACES + 2 * LAYOUT] : own[PLACES + 2 * LAYOUT + 1]]
        footer = data[own[PLACES + 2 * FOOTER] : own[PLACES + 2 * FOOTER + 1]]
        if number:
            last, at = files[number - 1], PLACES + 2 * DTYPE
            length = own[at + 1] - own[at]
            own[IS_UNLIKE] = (
                length != last[at + 1] - last[at]
                or _differ(data, own[at], data, last[at], length)
                or _other_arrays(
                    footer, data[last[PLACES + 2 * FOOTER] : last[PLACES + 2 * FOOTER + 1]]
                )
            )
        first, first_segment = own[FIRST_NODE], own[FIRST_SEGMENT]
        segment_count = _add_segments(footer, sizes[number], number, segments, first_segment)
        id_count = vector_at(footer, unsigned(footer, 0, 4), 1, 4)[1]
        if id_count > len(kinds):
            raise Refused(_UNUSUAL)
        for index in range(id_count):
            kinds[index] = -1  # a footer may list ids that no layout has
        count = trees.flatten(layout, unsigned(layout, 0, 4), 1, nodes, first)
        for row in range(first, first + count):
            node = nodes[row]
            if node[trees.ID] >= id_count or not 0 <= node[trees.ROWS] <= MAX_ROWS:
                raise Refused(_UNUSUAL)
            if kinds[node[trees.ID]] < 0:
                kinds[node[trees.ID]] = _layout_kind(footer, node[trees.ID])
            node[trees.ID] = kinds[node[trees.ID]]
            segment = unsigned(layout, node[trees.ITEMS_AT], 4) if node[trees.ITEM_COUNT] else -1
            if node[trees.ID] == FLAT and not 0 <= segment < segment_count:
                raise Refused(_UNUSUAL)
            node[trees.ITEMS_AT] = first_segment + segment
            node[trees.FIRST_CHILD] += first
            node[trees.METADATA_AT] += own[PLACES + 2 * LAYOUT]
        files[number + 1, FIRST_NODE] = first + count
        files[number + 1, FIRST_SEGMENT] = first_segment + segment_count
