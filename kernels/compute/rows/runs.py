"""Rows that each own a run of other rows: a join's matches, or the items of lists.

All arrays are the backend's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.keys.keys import Groups


class Runs(NamedTuple):
    """Row i owns `counts[i]` entries of `listed` from `starts[i]`; without it, those very rows."""

    starts: Any
    counts: Any
    listed: Any = None
    are_short: bool = False  # none is known to have more than one

    def part(self, rows: range) -> Runs:
        span = slice(rows.start, rows.stop)
        return self._replace(starts=self.starts[span], counts=self.counts[span])


class Expansion(NamedTuple):
    """A result in which the input's row i is repeated, as rows `offsets[i]` to `offsets[i + 1]`."""

    offsets: Any
    total: int
    is_one_to_one: bool


class RunOperations(ABC):
    """What each backend does with runs."""

    @abstractmethod
    def of_groups(self, groups: Groups, needs_all: bool) -> Runs:
        """The rows of each group, in order; or unless it `needs_all`, any one of them."""

    @abstractmethod
    def looked_up(self, groups: Runs, found: Any) -> Runs:
        """For each number, that group's run; and for a negative one, an empty run."""

    @abstractmethod
    def of_lists(self, column: Column) -> tuple[Runs, Column]:
        """Each list's items, among the rows of the column that comes with them. A null has none."""

    @abstractmethod
    def expand(self, runs: Sequence[Runs], keeps_empty: bool = False) -> Expansion:
        """Each row as often as its longest run is long; with `keeps_empty`, at least once."""

    @abstractmethod
    def cuts(self, expansion: Expansion, step: int) -> list[int]:
        """The first input row that begins at or after each multiple of `step` in the result."""

    @abstractmethod
    def owners(self, expansion: Expansion) -> Any:
        """The input row of each row of the result; or None if those are the same."""

    @abstractmethod
    def items(self, expansion: Expansion, owners: Any, runs: Runs) -> Any:
        """For each row of the result, its entry of its owner's run; or -1 past the run's end."""

    @abstractmethod
    def where(self, expansion: Expansion, items: Any, condition: Column) -> Runs:
        """The runs of those `items` for which a computed condition is true."""

    @abstractmethod
    def has_any(self, runs: Runs) -> Column:
        """Whether each row has a run."""

    @abstractmethod
    def rows_with(self, runs: Runs, has_any: bool) -> Any:
        """The numbers of the rows that have a run, or else of those that have none."""

    @abstractmethod
    def firsts(self, groups: Groups, order: Any) -> Any:
        """The numbers, ascending, of each group's first row in `order`, or if None in the table."""

    @abstractmethod
    def numbers(self, groups: Groups, like: Column, runs: Runs | None = None) -> Column:
        """Each row's group; or with `runs`, those of its run as bytes. Null where `like` is."""
