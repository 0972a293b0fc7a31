"""What window functions ask of a backend. `launch.py` and `cpu.py` each supply it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.aggregate.backend import Backend
from tailrace.kernels.compute.windows.codes import FAR

# A sum's state is eight times as large as its result, so only this many are held at a time.
STATES_AT_ONCE = 1 << 22


class Frame(NamedTuple):
    """A frame's first and last row, counted from the current row and clipped to its partition.

    With `has_peers`, each is unbounded or 0, and 0 takes in the rows that tie with the current one.
    """

    start: int = -FAR
    end: int = FAR
    has_peers: bool = False

    @property
    def is_whole(self) -> bool:
        return (self.start, self.end) == (-FAR, FAR)


class Layout(Protocol):
    """One or more rows, sorted by partition and then by a window's order.

    Arguments and results are in the input's order, unless a method says otherwise. Rows are named
    by their numbers in the input or by NO_ROW, in an int64 array of the backend.
    """

    @property
    def aggregates(self) -> Backend:
        """The aggregates' backend, which masks a FILTER's rows and finishes a sum."""

    def numbers(self, what: int, frame: Frame, buckets: int) -> Column:
        """Numbers the rows. `what` is a code such as `codes.RANK`, and only NTILE has buckets."""

    def picked(self, how: int, frame: Frame, amount: int | Column, has_default: bool) -> Any:
        """Picks a row for each row. `how` is such as `codes.LAG`, and `amount` its offset or n.

        With `has_default`, an offset that leaves the partition gives the row's own number plus the
        number of rows.
        """

    def counts(self, values: Column, frame: Frame) -> Column:
        """Counts the values in each frame that are not null."""

    def extremes(self, values: Column, frame: Frame, is_least: bool) -> Any:
        """Finds the first row of each frame that has its extreme value. NaN is the greatest."""

    def sums(self, values: Column, frame: Frame) -> Iterator[Column]:
        """Yields the frames' sums as states, in the sorted order, STATES_AT_ONCE at a time."""

    def restored(self, column: Column) -> Column:
        """Moves a column from the sorted order back to the input's."""
