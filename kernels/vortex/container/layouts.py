"""Which segments hold a column's rows, by a walk of the layout tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tailrace.kernels.vortex.container import dtypes, protobuf
from tailrace.kernels.vortex.container.dtypes import DType, Kind
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.container.trees import (
    CHILD_COUNT,
    FIRST_CHILD,
    ID,
    ITEMS_AT,
    METADATA_AT,
    METADATA_SIZE,
    ROWS,
)
from tailrace.kernels.vortex.limits import (
    MAX_CHUNK_VALUES,
    MAX_DEPTH,
    MAX_UNUSED_VALUES,
    Unsupported,
    require,
)

VALIDITY = -1  # as the last step of a path: the struct's validity rather than a field

# The rows of a chunk table, which has a column per chunk: the chunk's segment and row count; the
# rows wanted and where they go; and, if it holds codes, its part of the column's dictionary.
SEGMENT, LENGTH, SKIP, TAKE, OUT_ROW, VALUES_START, VALUES_LENGTH = range(7)

_MISMATCH = "its layouts disagree about their row counts or children"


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

    def segments(self) -> Ints:
        tables = (table[SEGMENT] for table in self.chunk_tables())
        return np.concatenate([np.empty(0, np.int64), *tables])


class _SplitStruct(Exception):
    pass


def locate(file: VortexFile, column: FileColumn, ranges: Sequence[range]) -> Located:
    """The rows of the ranges, end to end."""
    located, out_row = Located(column.dtype, column.path, sum(map(len, ranges))), 0
    try:
        for rows in () if column.dtype.kind is Kind.NULL else ranges:
            content = Content(file.dtype, column.path)
            _Walk(file, located).visit(0, content, rows.start, rows.stop, out_row)
            out_row += len(rows)
    except _SplitStruct:
        steps = [*enumerate(column.dtype.children), (VALIDITY, dtypes.BOOL)]
        parts = [FileColumn(column.name, dtype, (*column.path, step)) for step, dtype in steps]
        found = [locate(file, part, ranges) for part in parts]
        return Located(column.dtype, column.path, located.length, parts=found)
    return located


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
        require(self._depth <= MAX_DEPTH, f"its layouts are nested more than {MAX_DEPTH} deep")
        name = self._file.layout_ids[self._nodes[node, ID]]
        if name == "vortex.flat":
            self._add(np.array([node]), content, *np.array([[start], [stop], [out_row]]))
        elif name == "vortex.chunked":
            self._chunked(node, content, start, stop, out_row)
        elif name in ("vortex.zoned", "vortex.stats"):
            self.visit(self._child(node, 0), content, start, stop, out_row)
        elif name == "vortex.struct":
            self._struct(node, content, start, stop, out_row)
        elif name == "vortex.dict" and not content.dtype.is_nested and not content.is_codes:
            self._dict(node, content, start, stop, out_row)
        else:
            cause = Unsupported(name, "Tailrace's reader does not know this use of the layout")
            self._located.gaps.append(Gap(out_row, stop - start, cause))
        self._depth -= 1

    def _child(self, node: int, index: int, same_rows: bool = True) -> int:
        require(index < self._nodes[node, CHILD_COUNT], _MISMATCH)
        child = int(self._nodes[node, FIRST_CHILD]) + index
        require(not same_rows or self._nodes[child, ROWS] == self._nodes[node, ROWS], _MISMATCH)
        return child

    def _chunked(self, node: int, content: Content, start: int, stop: int, out_row: int) -> None:
        children = self._nodes[node, FIRST_CHILD] + np.arange(self._nodes[node, CHILD_COUNT])
        lengths = self._nodes[children, ROWS]
        require(lengths.sum(dtype=np.float64) == self._nodes[node, ROWS], _MISMATCH)
        firsts = np.cumsum(lengths) - lengths
        starts, stops = np.maximum(start - firsts, 0), np.minimum(stop - firsts, lengths)
        table = np.array([children, starts, stops, out_row + firsts + starts - start])
        children, starts, stops, out_rows = table = table[:, starts < stops]
        ids = self._nodes[children, ID]
        if self._file.layout_ids[ids[0]] == "vortex.flat" and (ids == ids[0]).all():
            self._add(children, content, starts, stops, out_rows)
        else:
            for child, *rows in table.T.tolist():
                self.visit(child, content, *rows)

    def _struct(self, node: int, content: Content, start: int, stop: int, out_row: int) -> None:
        require(content.dtype.kind is Kind.STRUCT, "a struct layout holds another type")
        if not content.path:
            raise _SplitStruct
        # The schema cannot tell: early writers left the validity of nullable structs out.
        has_validity = self._nodes[node, CHILD_COUNT] - len(content.dtype.children)
        require(has_validity in (0, 1), _MISMATCH)
        step = content.path[0]
        if step == VALIDITY and not has_validity:
            self._located.gaps.append(Gap(out_row, stop - start, None))
            return
        dtype = dtypes.BOOL if step == VALIDITY else content.dtype.children[step]
        child = self._child(node, step + int(has_validity))
        self.visit(child, Content(dtype, content.path[1:]), start, stop, out_row)

    def _dict(self, node: int, content: Content, start: int, stop: int, out_row: int) -> None:
        at, size = self._nodes[node, [METADATA_AT, METADATA_SIZE]]
        ptype = protobuf.numbers(self._file.layout_bytes[at : at + size].tobytes()).get(1, 0)
        require(ptype < 8, "a dictionary's codes are not integers")
        values = self._child(node, 0, same_rows=False)
        count = int(self._nodes[values, ROWS])
        most = min(self._nodes[node, ROWS] + MAX_UNUSED_VALUES, MAX_CHUNK_VALUES)
        require(count <= most, "a dictionary claims far more values than it has rows")
        pool = self._located.dictionary = self._located.dictionary or Located(content.dtype, ())
        _Walk(self._file, pool, self._depth).visit(values, content, 0, count, pool.length)
        self._values = (pool.length, count)
        pool.length += count
        codes = Content(dtypes.PTYPES[ptype], (), is_codes=True)
        self.visit(self._child(node, 1), codes, start, stop, out_row)

    def _add(self, nodes: Ints, content: Content, starts: Ints, stops: Ints, out: Ints) -> None:
        table = np.empty((7, len(nodes)), np.int64)
        table[SEGMENT], table[LENGTH] = self._nodes[nodes, ITEMS_AT], self._nodes[nodes, ROWS]
        table[SKIP], table[TAKE], table[OUT_ROW] = starts, stops - starts, out
        table[VALUES_START], table[VALUES_LENGTH] = self._values
        listed = table[SEGMENT].view(np.uint64) < len(self._file.segment_offsets)
        require(listed, "a layout refers to a segment that the footer does not list")
        self._located.chunks[content].append(table)
