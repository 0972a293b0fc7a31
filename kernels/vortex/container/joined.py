"""Vortex files with one schema and one list of encodings, as one file that has all their rows."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from tailrace.kernels.columns.ranges import CountedRanges
from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES, MAX_UNUSED_VALUES
from tailrace.kernels.decode.node import starts_of
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.tails import FileTails
from tailrace.kernels.vortex.container import joined_tails as tails
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.chunk_tables import (
    LENGTH,
    OUT_ROW,
    SEGMENT,
    SKIP,
    TAKE,
    VALUES_LENGTH,
    VALUES_START,
)
from tailrace.kernels.vortex.container.contents import LAYOUT_MISMATCH, Walks
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.container.layouts import (
    VALIDITY,
    Content,
    Gap,
    Located,
    SplitStruct,
    by_fields,
    remembered,
)
from tailrace.kernels.vortex.container.schema import parse_dtype
from tailrace.kernels.vortex.container.trees import CHILD_COUNT, FIRST_CHILD, ID, ROWS
from tailrace.kernels.vortex.limits import MAX_DEPTH, MAX_ROWS
from tailrace.kernels.vortex.recipes.messages import Messages

_MOST_LAYOUT_IDS = 64
_UNUSUAL = "its layouts are not of the usual kind"


class JoinedVortex(VortexFile):
    """Several files as one. Its `layouts` are the files' trees, end to end.

    It holds only metadata: `reading` gives a copy that has a source of bytes.
    """

    def __init__(self, found: FileTails) -> None:
        """Raises `Unlike` if a file's schema or list of encodings differs from the last one's."""
        self.path, self.layout_bytes, nbytes = JOINED_NAME, found.data, int(found.lengths.sum())
        files = np.zeros((len(found.sizes) + 1, tails.FILE_WORDS), np.int64)
        nodes = np.empty((nbytes // trees.SMALLEST_NODE_BYTES, trees.NODE_COLUMNS), np.int64)
        segments = np.empty((2, nbytes // tails.SEGMENT_BYTES), np.int64)
        tails.parse_tails(*found, files, nodes, segments, np.empty(_MOST_LAYOUT_IDS, np.int64))
        if starts := np.flatnonzero(files[:, tails.IS_UNLIKE]).tolist():
            raise Unlike(starts)
        self._places = files[:-1, tails.PLACES :].reshape(-1, tails.TABLES, 2)
        self.layouts, self.layout_ids = nodes[: files[-1, tails.FIRST_NODE]], [*tails.LAYOUT_IDS]
        self.segment_offsets, self.segment_lengths = segments[:, : files[-1, tails.FIRST_SEGMENT]]
        self.roots = files[:-1, tails.FIRST_NODE]
        self.file_rows: Ints = self.layouts[self.roots, ROWS]
        self.num_rows = int(self.file_rows.sum())
        schema, self.footer_bytes = self._table(0, tails.DTYPE), self._table(0, tails.FOOTER)
        self.dtype, self._footer = parse_dtype(schema), FlatTable(self.footer_bytes)
        self.likeness = schema, self.array_ids
        self._check_roots()
        self.walks = Walks(len(self.layouts))

    def reading(self, source: JoinedSource) -> JoinedVortex:
        """A copy that reads from that source. Several reads can thus share one parse."""
        file = copy.copy(self)
        file.source = source
        return file

    @property
    def chunked_files(self) -> Ints:
        """The numbers of the files that store some column in more than one chunk."""
        is_cut = (self.layouts[:, ID] == tails.CHUNKED) & (self.layouts[:, CHILD_COUNT] > 1)
        return np.unique(self.roots.searchsorted(np.flatnonzero(is_cut), "right") - 1)

    def statistics_of(self, column: FileColumn) -> list[FlatTable | None]:
        """One column's table of statistics in each file, or None for a file that has none."""
        found = []
        for start, end in self._places[:, tails.STATISTICS].tolist():
            tables = FlatTable(self.layout_bytes[start:end].tobytes()) if start < end else None
            is_whole = tables and tables.count(0) == len(self.columns)
            found.append(tables.item(0, column.path[0]) if tables and is_whole else None)
        return found

    def _table(self, file: int, slot: int) -> bytes:
        return self.layout_bytes[slice(*self._places[file, slot].tolist())].tobytes()

    def _check_roots(self) -> None:
        """Checks the root layouts now, because counting rows never walks the trees."""
        roots, fields = self.layouts[self.roots], len(self.dtype.children)
        require(self.dtype.kind is Kind.STRUCT and not self.dtype.nullable, _UNUSUAL)
        require((roots[:, ID] == tails.STRUCT) & (roots[:, CHILD_COUNT] == fields), _UNUSUAL)
        rows = self.layouts[roots[:, FIRST_CHILD, None] + np.arange(fields), ROWS]
        require(rows == self.file_rows[:, None], LAYOUT_MISMATCH)
        require(self.num_rows <= MAX_ROWS, _UNUSUAL)


def locate_in_all(file: JoinedVortex, column: FileColumn, ranges: Sequence[range]) -> Located:
    """As `locate`, but each step of the walk is taken in all the files at once."""
    return remembered(_walked, file, column, ranges)


def _walked(file: JoinedVortex, column: FileColumn, ranges: Sequence[range]) -> Located:
    wanted = CountedRanges(ranges)
    located = Located(column.dtype, column.path, wanted.count)
    try:
        if column.dtype.kind is not Kind.NULL:
            table = _whole(file.roots, file.file_rows, starts_of(file.file_rows))
            _JoinedWalk(file, located, wanted).visit(table, Content(file.dtype, column.path), 0)
    except SplitStruct:
        return by_fields(column, located.length, lambda part: _walked(file, part, ranges))
    return located


def _whole(nodes: Ints, rows: Ints, first_rows: Ints) -> Ints:
    """A chunk table of layouts, with their nodes in place of segments."""
    table = np.zeros((VALUES_LENGTH + 1, len(nodes)), np.int64)
    table[SEGMENT], table[LENGTH], table[TAKE], table[OUT_ROW] = nodes, rows, rows, first_rows
    return table


def _repeated(table: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Repeats each column of the table `counts` times, and also numbers the copies of each."""
    table = table.repeat(counts, 1)
    return table, np.arange(table.shape[1]) - starts_of(counts).repeat(counts)


class _JoinedWalk:
    """The walk of `layouts.py`, over a table with a layout from each file in place of one layout.

    Neither walk can replace the other. NumPy's calls make this one slower for a single file, and
    that one takes Python's time for each of hundreds of files. Their checks must agree.
    Until a table reaches its segments, its OUT_ROW counts all rows, wanted or not.
    """

    def __init__(self, file: JoinedVortex, located: Located, wanted: CountedRanges) -> None:
        self._file, self._nodes, self._located, self._wanted = file, file.layouts, located, wanted

    def visit(self, table: Ints, content: Content, depth: int) -> None:
        require(depth < MAX_DEPTH, _UNUSUAL)
        before = self._wanted.before
        table = table[:, before(table[OUT_ROW] + table[LENGTH]) > before(table[OUT_ROW])]
        kinds = self._nodes[table[SEGMENT], ID]
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            own = table[:, kinds == kind]
            if kind == tails.FLAT:
                own[SEGMENT] = self._nodes[own[SEGMENT], trees.ITEMS_AT]
                self._located.add(content, self._wanted_parts(own))
            elif kind == tails.CHUNKED:
                self.visit(self._chunks(own), content, depth + 1)
            elif kind == tails.STRUCT:
                self._struct(own, content, depth + 1)
            elif kind == tails.DICT:
                self._dict(own, content, depth + 1)
            else:
                self.visit(self._children(own, 0), content, depth + 1)

    def _children(self, table: Ints, index: Ints | int) -> Ints:
        """Steps from each layout to one of its children, which must have as many rows."""
        layouts, table = self._nodes[table[SEGMENT]], table.copy()
        require(index < layouts[:, CHILD_COUNT], LAYOUT_MISMATCH)
        table[SEGMENT] = layouts[:, FIRST_CHILD] + index
        require(self._nodes[table[SEGMENT], ROWS] == table[LENGTH], LAYOUT_MISMATCH)
        return table

    def _chunks(self, parents: Ints) -> Ints:
        counts = self._nodes[parents[SEGMENT], CHILD_COUNT]
        table, places = _repeated(parents, counts)
        table[SEGMENT] = self._nodes[table[SEGMENT], FIRST_CHILD] + places
        table[LENGTH] = table[TAKE] = self._nodes[table[SEGMENT], ROWS]
        edges, firsts = np.append(0, table[LENGTH].cumsum()), starts_of(counts)
        require(edges[firsts + counts] - edges[firsts] == parents[LENGTH], LAYOUT_MISMATCH)
        table[OUT_ROW] += edges[:-1] - edges[firsts].repeat(counts)
        return table

    def _struct(self, table: Ints, content: Content, depth: int) -> None:
        require(content.dtype.kind is Kind.STRUCT, _UNUSUAL)
        if not content.path:
            raise SplitStruct
        has_validity = self._nodes[table[SEGMENT], CHILD_COUNT] - len(content.dtype.children)
        require((has_validity == 0) | (has_validity == 1), LAYOUT_MISMATCH)
        step = content.path[0]
        is_stored = has_validity + step >= 0
        for row, rows in self._wanted_parts(table[:, ~is_stored])[[OUT_ROW, TAKE]].T.tolist():
            self._located.gaps.append(Gap(row, rows, None))
        dtype = dtypes.BOOL if step == VALIDITY else content.dtype.children[step]
        fields = self._children(table[:, is_stored], step + has_validity[is_stored])
        self.visit(fields, Content(dtype, content.path[1:]), depth)

    def _dict(self, table: Ints, content: Content, depth: int) -> None:
        require(not (content.dtype.is_nested or content.is_codes), _UNUSUAL)
        layouts, codes = self._nodes[table[SEGMENT]], self._children(table, 1)
        places = layouts[:, [trees.METADATA_AT, trees.METADATA_SIZE]].T.copy()
        ptypes = np.asarray(Messages.of(self._file.layout_bytes, places).count(1, most=7))
        counts = self._nodes[layouts[:, FIRST_CHILD], ROWS]
        most = np.minimum(table[LENGTH] + MAX_UNUSED_VALUES, MAX_CHUNK_VALUES)
        require(counts <= most, _UNUSUAL)
        pool = self._located.dictionary = self._located.dictionary or Located(content.dtype, ())
        codes[VALUES_START], codes[VALUES_LENGTH] = pool.length + starts_of(counts), counts
        pool.length += int(counts.sum())
        values = _whole(layouts[:, FIRST_CHILD], counts, codes[VALUES_START])
        everything = CountedRanges([range(pool.length)])
        _JoinedWalk(self._file, pool, everything).visit(values, content, depth)
        for ptype in set(ptypes.tolist()):
            of_codes = Content(dtypes.PTYPES[ptype], (), True)
            self.visit(codes[:, ptypes == ptype], of_codes, depth)

    def _wanted_parts(self, table: Ints) -> Ints:
        """Cuts the chunks to the wanted rows.

        A chunk gets a column for each range that it overlaps.
        """
        starts, stops = self._wanted.starts, self._wanted.starts + self._wanted.lengths
        firsts = stops.searchsorted(table[OUT_ROW], "right")
        counts = starts.searchsorted(table[OUT_ROW] + table[LENGTH]) - firsts
        table, places = _repeated(table, counts)
        ranges = firsts.repeat(counts) + places
        begins = np.maximum(table[OUT_ROW], starts[ranges])
        table[TAKE] = np.minimum(table[OUT_ROW] + table[LENGTH], stops[ranges]) - begins
        table[SKIP], table[OUT_ROW] = begins - table[OUT_ROW], self._wanted.before(begins)
        return table
