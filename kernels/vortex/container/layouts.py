"""Which segments hold a column's rows, by a walk of the layout tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES, MAX_UNUSED_VALUES
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.storage.refusals import Refused, Unsupported, require
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.container.file import LAYOUT_MISMATCH, FileColumn, VortexFile
from tailrace.kernels.vortex.container.trees import (
    CHILD_COUNT,
    FIRST_CHILD,
    ID,
    ITEMS_AT,
    METADATA_AT,
    METADATA_SIZE,
    ROWS,
)
from tailrace.kernels.vortex.limits import MAX_DEPTH

VALIDITY = -1  # as the last step of a path: the struct's validity rather than a field

# The rows of a chunk table, which has a column per chunk: the chunk's segment and row count; the
# rows wanted and where they go; and, if it holds codes, its part of the column's dictionary.
SEGMENT, LENGTH, SKIP, TAKE, OUT_ROW, VALUES_START, VALUES_LENGTH = range(7)

_TOO_DEEP = f"its layouts are nested more than {MAX_DEPTH} deep"

# Rows start to stop of a layout, and the row of the column where they go.
Placing: TypeAlias = tuple[int, int, int]


class Content(NamedTuple):
    """What a segment's array is, and the way from its root to the column."""

    dtype: DType
    path: tuple[int, ...]
    is_codes: bool = False


class Gap(NamedTuple):
    """Rows under a layout that we cannot walk or, without a `cause`, a validity that is absent."""

    out_row: int
    length: int
    cause: Unsupported | None


@dataclass
class Located:
    """A column's chunks or, if the layout splits a struct, its fields and validity."""

    dtype: DType
    path: tuple[int, ...]
    length: int = 0
    chunks: dict[Content, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    gaps: list[Gap] = field(default_factory=list)
    dictionary: Located | None = None  # the values of all its dictionaries, end to end
    parts: list[Located] = field(default_factory=list)  # the fields, then the validity

    def chunk_tables(self, with_dictionary: bool = True) -> Iterator[Ints]:
        for tables in self.chunks.values():
            yield from tables
        for part in self.parts:
            yield from part.chunk_tables(with_dictionary)
        if with_dictionary and self.dictionary:
            yield from self.dictionary.chunk_tables()

    def starts(self) -> Ints:
        return chunk_starts([self])[0]

    def segments(self) -> Ints:
        found = [table[SEGMENT] for table in self.chunk_tables()]
        return found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.int64), *found])


class SplitStruct(Exception):
    """The column is a struct whose fields have layouts of their own."""


def locate(file: VortexFile, column: FileColumn, ranges: Sequence[range]) -> Located:
    """The rows of the ranges, end to end."""
    located, out_row = Located(column.dtype, column.path, sum(map(len, ranges))), 0
    try:
        for rows in () if column.dtype.kind is Kind.NULL else ranges:
            content = Content(file.dtype, column.path)
            _Walk(file, located).visit(0, content, rows.start, rows.stop, out_row)
            out_row += len(rows)
    except SplitStruct:
        return by_fields(column, located.length, lambda part: locate(file, part, ranges))
    return located


def by_fields(column: FileColumn, length: int, locate: Callable[[FileColumn], Located]) -> Located:
    """A struct whose fields, and whose validity, are each located as a column."""
    steps = [*enumerate(column.dtype.children), (VALIDITY, dtypes.BOOL)]
    parts = [FileColumn(column.name, dtype, (*column.path, step)) for step, dtype in steps]
    return Located(column.dtype, column.path, length, parts=list(map(locate, parts)))


def chunk_starts(located: Sequence[Located]) -> tuple[Ints, Ints]:
    """The rows at which some column starts a chunk, ascending; and how many do at each."""
    tables = (table for column in located for table in column.chunk_tables(with_dictionary=False))
    starts = np.concatenate([np.empty(0, np.int64), *(table[OUT_ROW] for table in tables)])
    return np.unique(starts, return_counts=True)


class _Walk:
    def __init__(self, file: VortexFile, located: Located, depth: int = 0) -> None:
        self._file = file
        self._nodes = file.layouts
        self._located = located
        self._depth = depth
        self._values = (0, 0)

    def visit(self, node: int, content: Content, start: int, stop: int, out_row: int) -> None:
        """Place rows `start` to `stop` of a layout at `out_row` of the column."""
        if start == stop:
            return
        self._depth += 1
        require(self._depth <= MAX_DEPTH, _TOO_DEEP)
        layout: list[int] = self._nodes[node].tolist()
        name, rows = self._file.layout_ids[layout[ID]], (start, stop, out_row)
        if name == "vortex.flat":
            self._chunks(node, 1, layout[ROWS], layout[ID], content, rows)
        elif name == "vortex.chunked":
            children = layout[FIRST_CHILD], layout[CHILD_COUNT]
            self._chunks(*children, layout[ROWS], self._file.flat_id, content, rows)
        elif name in ("vortex.zoned", "vortex.stats"):
            self.visit(self._child(layout, 0), content, *rows)
        elif name == "vortex.struct":
            self._struct(layout, content, *rows)
        elif name == "vortex.dict" and not content.dtype.is_nested and not content.is_codes:
            self._dict(layout, content, *rows)
        else:
            cause = Unsupported(name, "Tailrace's reader does not know this use of the layout")
            self._located.gaps.append(Gap(out_row, stop - start, cause))
        self._depth -= 1

    def _child(self, layout: list[int], index: int, same_rows: bool = True) -> int:
        child = layout[FIRST_CHILD] + index
        if index >= layout[CHILD_COUNT] or (same_rows and self._nodes[child, ROWS] != layout[ROWS]):
            raise Refused(LAYOUT_MISMATCH)
        return child

    def _chunks(
        self, first: int, count: int, total: int, flat: int, content: Content, rows: Placing
    ) -> None:
        """Layouts that lie end to end. If all that are wanted have the id `flat`, they are done."""
        table, segments = np.empty((7, count), np.int64), len(self._file.segment_offsets)
        found = _fill_table(self._nodes, first, total, flat, segments, *rows, *self._values, table)
        if found > 0:
            self._located.chunks[content].append(
                table[:, :found].copy() if found < count else table
            )
            return
        for child, _, skip, take, out_row, *_ in table[:, :-found].T.tolist():
            self.visit(child, content, skip, skip + take, out_row)

    def _struct(
        self, layout: list[int], content: Content, start: int, stop: int, out_row: int
    ) -> None:
        require(content.dtype.kind is Kind.STRUCT, "a struct layout holds another type")
        if not content.path:
            raise SplitStruct
        # The schema cannot tell: early writers left the validity of nullable structs out.
        has_validity = layout[CHILD_COUNT] - len(content.dtype.children)
        require(has_validity in (0, 1), LAYOUT_MISMATCH)
        step = content.path[0]
        if step == VALIDITY and not has_validity:
            self._located.gaps.append(Gap(out_row, stop - start, None))
            return
        dtype = dtypes.BOOL if step == VALIDITY else content.dtype.children[step]
        child = self._child(layout, step + has_validity)
        self.visit(child, Content(dtype, content.path[1:]), start, stop, out_row)

    def _dict(self, layout: list[int], content: Content, *rows: int) -> None:
        metadata = self._file.layout_bytes[layout[METADATA_AT] :][: layout[METADATA_SIZE]]
        ptype = protobuf.numbers(metadata.tobytes()).get(1, 0)
        require(ptype < 8, "a dictionary's codes are not integers")
        values = self._child(layout, 0, same_rows=False)
        count = int(self._nodes[values, ROWS])
        most = min(layout[ROWS] + MAX_UNUSED_VALUES, MAX_CHUNK_VALUES)
        require(count <= most, "a dictionary claims far more values than it has rows")
        pool = self._located.dictionary = self._located.dictionary or Located(content.dtype, ())
        _Walk(self._file, pool, self._depth).visit(values, content, 0, count, pool.length)
        self._values = (pool.length, count)
        pool.length += count
        self.visit(self._child(layout, 1), Content(dtypes.PTYPES[ptype], (), True), *rows)


@compiled()
def _fill_table(
    nodes: Ints,
    first: int,
    total: int,
    flat: int,
    segments: int,
    start: int,
    stop: int,
    out_row: int,
    values_start: int,
    values_length: int,
    table: Ints,
) -> int:
    """A chunk table's columns for the wanted layouts, and how many they are.

    Unless all are flat, that number is negative and they have their nodes in place of segments.
    """
    row, count, are_flat = 0, 0, True
    for node in range(first, first + table.shape[1]):
        length = nodes[node, ROWS]
        skip = start - row if start > row else 0
        take = (stop - row if stop - row < length else length) - skip
        if take > 0:
            table[SEGMENT, count], table[LENGTH, count] = node, length
            table[SKIP, count], table[TAKE, count] = skip, take
            table[OUT_ROW, count] = out_row + row + skip - start
            table[VALUES_START, count], table[VALUES_LENGTH, count] = values_start, values_length
            are_flat &= nodes[node, ID] == flat
            count += 1
        row += length
        if row > total:
            break
    if row != total:
        raise Refused(LAYOUT_MISMATCH)
    for k in range(count if are_flat else 0):
        segment = table[SEGMENT, k] = nodes[table[SEGMENT, k], ITEMS_AT]
        if segment < 0 or segment >= segments:
            raise Refused("a layout refers to a segment that the footer does not list")
    return count if are_flat else -count
