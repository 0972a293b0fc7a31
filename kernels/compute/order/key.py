"""What rows are ordered by."""

from __future__ import annotations

from typing import NamedTuple

from tailrace.kernels.columns.column import Column


class SortKey(NamedTuple):
    """A flat column to sort by. `descending` does not change where its nulls go."""

    column: Column
    descending: bool = False
    nulls_first: bool = False
