"""Rows that each own a run of other rows: a join's matches, or the items of lists.

A join and `unnest` both repeat each row once for each entry of its run, so they share these
operations. Arrays are NumPy's on the `cpu` backend, and otherwise the device's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.keys.keys import Groups


class Runs(NamedTuple):
    """A run for each row: row i owns `counts[i]` entries of `listed`, from `starts[i]`.

    Without `listed`, the entries are those row numbers themselves.
    """

    starts: Any
    counts: Any
    listed: Any = None
    are_short: bool = False  # set if it is known that no run has more than one entry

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
        """Lists each group's rows in order or, unless it `needs_all`, any one of them."""

    @abstractmethod
    def looked_up(self, groups: Runs, found: Any) -> Runs:
        """Gives each number in `found` that group's run, or an empty run if it is negative."""

    @abstractmethod
    def of_lists(self, column: Column) -> tuple[Runs, Column]:
        """Returns each list's run, and the column of items that it is in. A null has none."""

    @abstractmethod
    def expand(self, runs: Sequence[Runs], keeps_empty: bool = False) -> Expansion:
        """Repeats each row for each entry of its longest run; with `keeps_empty`, at least once."""

    @abstractmethod
    def cuts(self, expansion: Expansion, step: int) -> list[int]:
        """Finds the first input row that begins at or after each multiple of `step`."""

    @abstractmethod
    def owners(self, expansion: Expansion) -> Any:
        """Returns the input row of each row of the result, or None if those are the same."""

    @abstractmethod
    def items(self, expansion: Expansion, owners: Any, runs: Runs) -> Any:
        """Returns each result row's entry in its owner's run, or -1 past the run's end."""

    @abstractmethod
    def where(self, expansion: Expansion, items: Any, condition: Column) -> Runs:
        """Returns the runs of those `items` for which a computed condition is true."""

    @abstractmethod
    def has_any(self, runs: Runs) -> Column:
        """Returns a column that says whether each row's run has any entry."""

    @abstractmethod
    def rows_with(self, runs: Runs, has_any: bool) -> Any:
        """Lists the rows whose runs have entries or, without `has_any`, those that have none."""

    @abstractmethod
    def firsts(self, groups: Groups, order: Any) -> Any:
        """Lists, ascending, each group's first row by `order`, or in the table if that is None."""

    @abstractmethod
    def numbers(self, groups: Groups, like: Column, runs: Runs | None = None) -> Column:
        """Returns each row's group or, with `runs`, the groups of its run's entries as bytes.

        The column is null wherever `like` is.
        """
