"""Which segments hold a column's rows, by a walk of the layout tree."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.lazy import lazy
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES, MAX_UNUSED_VALUES
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, Unsupported, require
from tailrace.kernels.vortex.container import protobuf
from tailrace.kernels.vortex.container.chunk_tables import (
    OUT_ROW,
    SEGMENT,
    SKIP,
    TAKE,
    VALUES_LENGTH,
    VALUES_START,
    Placing,
)
from tailrace.kernels.vortex.container.contents import LAYOUT_MISMATCH
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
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

File = TypeVar("File", bound=VortexFile)

VALIDITY = -1  # as the last step of a path: the struct's validity rather than a field


class Content(NamedTuple):
    """The type of a segment's array, and the struct fields that lead from it to the column."""

    dtype: DType
    path: tuple[int, ...]
    is_codes: bool = False


class Gap(NamedTuple):
    """Rows that no chunk supplies to the kernels.

    With a `cause`, the CPU must decode them. Without one, they belong to a struct's validity that
    the file leaves out, and so are all valid.
    """

    out_row: int
    length: int
    cause: Unsupported | None


class Located:
    """Where the wanted rows of a column are stored.

    `tables` has a chunk table for each content of its segments. If the layout stores a struct's
    fields apart, there are `parts` instead.
    """

    dictionary: Located | None = None  # the values of all its dictionaries, end to end

    def __init__(
        self, dtype: DType, path: tuple[int, ...], length: int = 0, parts: Sequence[Located] = ()
    ) -> None:
        self.dtype, self.path, self.length = dtype, path, length
        self.parts = parts  # the fields, then the validity
        self.gaps: list[Gap] = []
        self._added: list[tuple[Content, Ints]] = []

    def add(self, content: Content, table: Ints) -> None:
        self._added.append((content, table))

    @lazy
    def tables(self) -> dict[Content, Ints]:
        """Nothing may be added once this has been read."""
        if len(found := dict(self._added)) == len(self._added):
            return found
        grouped = defaultdict(list)
        for content, table in self._added:
            grouped[content].append(table)
        return {content: np.concatenate(tables, axis=1) for content, tables in grouped.items()}

    def with_parts(self) -> list[Located]:
        """Itself, its parts and its dictionary, and theirs."""
        inner = [*self.parts, self.dictionary] if self.dictionary else self.parts
        return [self, *(found for part in inner for found in part.with_parts())]

    def chunk_tables(self, with_dictionary: bool = True) -> list[Ints]:
        found = [*self.tables.values()]
        for part in self.parts:
            found += part.chunk_tables(with_dictionary)
        if with_dictionary and self.dictionary:
            found += self.dictionary.chunk_tables()
        return found

    def starts(self) -> Ints:
        return chunk_starts([self])[0]

    def segments(self) -> Ints:
        return self._segments

    @lazy
    def _segments(self) -> Ints:
        if len(tables := self.chunk_tables()) == 1:
            only: Ints = tables[0][SEGMENT]
            return only
        return np.concatenate([table[SEGMENT] for table in tables] or [np.empty(0, np.int64)])


class SplitStruct(Exception):
    """The column is a struct whose fields have layouts of their own."""


def locate(file: VortexFile, column: FileColumn, ranges: Sequence[range]) -> Located:
    """Finds the chunks that hold those rows of a column. The ranges are read end to end."""
    return remembered(_walked, file, column, ranges)


def remembered(
    walk: Callable[[File, FileColumn, Sequence[range]], Located],
    file: File,
    column: FileColumn,
    ranges: Sequence[range],
) -> Located:
    """Calls `walk`, unless a recent one was for the same rows. Never change the result."""
    located: Located | None = file.walks.get(key := (column.path, *ranges))
    if located is None:
        located = walk(file, column, ranges)
        file.walks.keep(key, located, len(key) + len(located.segments()))
    return located


def _walked(file: VortexFile, column: FileColumn, ranges: Sequence[range]) -> Located:
    located, placings = Located(column.dtype, column.path), []
    for rows in filter(None, ranges):
        placings.append((rows.start, rows.stop, located.length))
        located.length += len(rows)
    try:
        if placings and column.dtype.kind is not Kind.NULL:
            _Walk(file, located).visit(0, Content(file.dtype, column.path), placings, 0)
    except SplitStruct:
        return by_fields(column, located.length, lambda part: _walked(file, part, ranges))
    return located


def by_fields(column: FileColumn, length: int, locate: Callable[[FileColumn], Located]) -> Located:
    """Locates each field of a struct, and then its validity, as a column of its own."""
    steps = [*enumerate(column.dtype.children), (VALIDITY, dtypes.BOOL)]
    parts = [FileColumn(column.name, dtype, (*column.path, step)) for step, dtype in steps]
    return Located(column.dtype, column.path, length, parts=list(map(locate, parts)))


def chunk_starts(located: Sequence[Located]) -> tuple[Ints, Ints]:
    """The rows at which some column starts a chunk, ascending; and how many do at each."""
    tables = (table for column in located for table in column.chunk_tables(with_dictionary=False))
    starts = np.concatenate([np.empty(0, np.int64), *(table[OUT_ROW] for table in tables)])
    return np.unique(starts, return_counts=True)


class _Walk:
    """Descends the layout tree for one column, and adds the chunks that it finds to `located`.

    It visits each layout once, however many ranges have rows in it.
    """

    def __init__(self, file: VortexFile, located: Located) -> None:
        self._file = file
        self._nodes = file.layouts
        self._located = located
        self._values = (0, 0)

    def visit(self, node: int, content: Content, placings: Sequence[Placing], depth: int) -> None:
        """Visits one layout. There must be at least one placing, and none may be empty."""
        if depth >= MAX_DEPTH:
            raise Refused(f"its layouts are nested more than {MAX_DEPTH} deep")
        layout: list[int] = self._nodes[node].tolist()
        name = self._file.layout_ids[layout[ID]]
        if name == "vortex.flat":
            self._flat(layout, content, placings)
        elif name == "vortex.chunked":
            self._chunked(layout, content, placings, depth + 1)
        elif name in ("vortex.zoned", "vortex.stats"):
            self.visit(self._child(layout, 0), content, placings, depth + 1)
        elif name == "vortex.struct":
            self._struct(layout, content, placings, depth + 1)
        elif name == "vortex.dict" and not content.dtype.is_nested and not content.is_codes:
            self._dict(layout, content, placings, depth + 1)
        else:
            cause = Unsupported(name, "Tailrace's reader does not know this use of the layout")
            self._leave_gaps(placings, cause)

    def _child(self, layout: list[int], index: int, same_rows: bool = True) -> int:
        child = layout[FIRST_CHILD] + index
        if index >= layout[CHILD_COUNT] or (
            same_rows and self._nodes.item(child, ROWS) != layout[ROWS]
        ):
            raise Refused(LAYOUT_MISMATCH)
        return child

    def _leave_gaps(self, placings: Sequence[Placing], cause: Unsupported | None) -> None:
        self._located.gaps += (Gap(row, stop - start, cause) for start, stop, row in placings)

    def _flat(self, layout: list[int], content: Content, placings: Sequence[Placing]) -> None:
        segment, rows, values = layout[ITEMS_AT], layout[ROWS], self._values
        if not 0 <= segment < len(self._file.segment_offsets):
            raise Refused("a layout refers to a segment that the footer does not list")
        chunks = [(segment, rows, skip, stop - skip, row, *values) for skip, stop, row in placings]
        self._located.add(content, np.array(chunks).T)

    def _chunked(
        self, layout: list[int], content: Content, placings: Sequence[Placing], depth: int
    ) -> None:
        index, first = self._file.chunk_index, layout[FIRST_CHILD]
        end, (start, stop, out_row) = first + layout[CHILD_COUNT], placings[0]
        if index.row_count(first, end) != layout[ROWS]:
            raise Refused(LAYOUT_MISMATCH)
        if not index.are_chunks(first, end):
            for child, own in _by_node(*index.parts(first, end, placings)).items():
                self.visit(child, content, own, depth)
            return
        is_whole = len(placings) == 1 and stop - start == layout[ROWS]
        table = (
            index.whole(first, end, out_row) if is_whole else index.parts(first, end, placings)[0]
        )
        if content.is_codes:
            table[VALUES_START], table[VALUES_LENGTH] = self._values
        self._located.add(content, table)

    def _struct(
        self, layout: list[int], content: Content, placings: Sequence[Placing], depth: int
    ) -> None:
        dtype, path, _ = content
        if dtype.kind is not Kind.STRUCT:
            raise Refused("a struct layout holds another type")
        if not path:
            raise SplitStruct
        # The schema cannot tell: early writers left the validity of nullable structs out.
        has_validity, step = layout[CHILD_COUNT] - len(dtype.children), path[0]
        if has_validity not in (0, 1):
            raise Refused(LAYOUT_MISMATCH)
        if step == VALIDITY and not has_validity:
            self._leave_gaps(placings, None)
            return
        part = Content(dtypes.BOOL if step == VALIDITY else dtype.children[step], path[1:])
        self.visit(self._child(layout, step + has_validity), part, placings, depth)

    def _dict(
        self, layout: list[int], content: Content, placings: Sequence[Placing], depth: int
    ) -> None:
        at = layout[METADATA_AT]
        metadata = self._file.layout_bytes[at : at + layout[METADATA_SIZE]]
        ptype = _codes_type(metadata.tobytes())
        require(ptype < 8, "a dictionary's codes are not integers")
        values = self._child(layout, 0, same_rows=False)
        count = self._nodes.item(values, ROWS)
        most = min(layout[ROWS] + MAX_UNUSED_VALUES, MAX_CHUNK_VALUES)
        require(count <= most, "a dictionary claims far more values than it has rows")
        pool = self._located.dictionary = self._located.dictionary or Located(content.dtype, ())
        if count:
            _Walk(self._file, pool).visit(values, content, [(0, count, pool.length)], depth)
        self._values = (pool.length, count)
        pool.length += count
        codes = Content(dtypes.PTYPES[ptype], (), True)
        self.visit(self._child(layout, 1), codes, placings, depth)


@functools.lru_cache(16)
def _codes_type(metadata: bytes) -> int:
    return protobuf.numbers(metadata).get(1, 0)


def _by_node(table: Ints, nodes: Ints) -> dict[int, list[Placing]]:
    placings = defaultdict(list)
    for node, skip, take, out_row in zip(
        nodes.tolist(), *table[[SKIP, TAKE, OUT_ROW]].tolist(), strict=True
    ):
        if take:
            placings[node].append((skip, skip + take, out_row))
    return placings
