"""The layout tree of a file that is being written: which segments hold each column's rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.vortex.write import messages
from tailrace.kernels.vortex.write.flatten import layout_bytes
from tailrace.kernels.vortex.write.forest import LAYOUT_IDS, Forest
from tailrace.kernels.vortex.write.leaves import U16


class Stripe(NamedTuple):
    """One column's part of a table, as segments that follow one another."""

    rows: Ints  # the number of rows in each segment
    has_dictionary: bool = False  # if so, the first segment has the values and the rest have codes


class Zoned(NamedTuple):
    """Columns whose zone tables have one form."""

    columns: Ints
    segments: Ints
    metadata: bytes


class Layouts:
    """Collects the layouts of each appended table, and joins them into a tree at the end."""

    def __init__(self, columns: int) -> None:
        self._forest, self._columns = Forest(LAYOUT_IDS), columns
        self._parts: list[Ints] = []  # each has a row of layouts, and a row with the column of each

    def extend(self, stripes: Sequence[Stripe], first_segment: int) -> None:
        """Adds the layouts of the next rows, given a stripe for each column."""
        forest, counts = self._forest, np.array([len(stripe.rows) for stripe in stripes])
        rows = np.concatenate([stripe.rows for stripe in stripes])
        nodes = forest.add_flat(first_segment + np.arange(len(rows)), rows)
        owners = np.repeat(np.arange(len(stripes)), counts)
        has_dictionary = np.array([stripe.has_dictionary for stripe in stripes])
        is_coded = has_dictionary[owners]
        self._parts.append(np.stack([nodes[~is_coded], owners[~is_coded]]))
        if has_dictionary.any():
            firsts = (counts.cumsum() - counts)[has_dictionary]
            is_coded[firsts] = False
            codes = self._chunked(nodes[is_coded], counts[has_dictionary] - 1)
            metadata = messages.fields({1: np.full(len(codes), U16), 2: 0})  # no code is null
            total = forest.details(codes)
            coded = forest.add("dict", len(codes), [nodes[firsts], codes], metadata, detail=total)
            self._parts.append(np.stack([coded, has_dictionary.nonzero()[0]]))

    def finish(self, rows: int, zones: int, zoned: Sequence[Zoned]) -> bytes:
        forest = self._forest
        nodes, owners = np.concatenate([np.empty((2, 0), np.int64), *self._parts], axis=1)
        counts = np.bincount(owners, minlength=self._columns)
        columns = self._chunked(nodes[np.argsort(owners, kind="stable")], counts)
        for members, segments, metadata in zoned:
            children = [columns[members], forest.add_flat(segments, zones)]
            each = np.tile(np.frombuffer(metadata, np.uint8).astype(np.int16), (len(members), 1))
            columns[members] = forest.add("zoned", len(members), children, each, detail=rows)
        (root,) = forest.add_parents("struct", columns, np.array([len(columns)]), rows)
        return layout_bytes(forest, int(root))

    def _chunked(self, nodes: Ints, counts: Ints) -> Ints:
        """Chunked layouts that each take the next `counts` nodes. A lone node needs no parent."""
        before, ends = np.r_[0, self._forest.details(nodes).cumsum()], counts.cumsum()
        rows = before[ends] - before[ends - counts]
        parents = self._forest.add_parents("chunked", nodes, counts, rows)
        parents[counts == 1] = nodes[ends[counts == 1] - 1]
        return parents
