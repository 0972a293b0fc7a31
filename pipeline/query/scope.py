"""What the names in a query stand for. As in DuckDB, their case does not matter."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tailrace.kernels.columns.names import Names
from tailrace.kernels.errors import UsageError


class Entry(NamedTuple):
    """A column of a FROM clause, or of a result."""

    table: str | None
    name: str  # what the user calls it
    column: str  # what the plan calls it
    is_hidden: bool = False  # USING has merged it with another, so it needs its table's name


class Scope:
    """The columns that a query's names can refer to. A subquery's has an `outer` scope."""

    def __init__(self, entries: Sequence[Entry], outer: Scope | None) -> None:
        self.entries, self.outer = entries, outer

    def find(self, parts: Sequence[str]) -> tuple[Entry, Sequence[str]] | None:
        """Returns this scope's column that a dotted name starts with, and the fields after it."""
        if len(parts) > 1:
            own = [e for e in self._named(parts[1]) if (e.table or "").lower() == parts[0].lower()]
            if own:
                return _only(own, parts[1], ".".join(parts[:2])), parts[2:]
        shown = [entry for entry in self._named(parts[0]) if not entry.is_hidden]
        return (_only(shown, parts[0], parts[0]), parts[1:]) if shown else None

    def of_table(self, table: str) -> list[Entry]:
        found = [entry for entry in self.entries if (entry.table or "").lower() == table.lower()]
        if not found:
            raise UsageError(f"FROM has no table {table!r}")
        return found

    def absence(self, parts: Sequence[str]) -> UsageError:
        """Returns the error for a name that no column has."""
        tables = {(entry.table or "").lower() for entry in self.entries}
        has_table = len(parts) > 1 and parts[0].lower() in tables
        entries = self.of_table(parts[0]) if has_table else self.entries
        try:
            Names([e.name for e in entries]).index(
                parts[1] if has_table else ".".join(parts), parts[0] if has_table else "FROM"
            )
        except UsageError as error:
            return error
        return UsageError(f"FROM has no column {'.'.join(parts)!r}")

    def _named(self, name: str) -> Sequence[Entry]:
        return self._by_lower_case.get(name.lower(), ())

    @functools.cached_property
    def _by_lower_case(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in self.entries:
            found[entry.name.lower()].append(entry)
        return found


def without_repeats(names: Iterable[str]) -> list[str]:
    """Makes names unique by adding a number to each repeat, as in `a_1`."""
    found, counts = list[str](), dict[str, int]()
    for given in names:
        name = given
        while name in counts:
            counts[given] += 1
            name = f"{given}_{counts[given]}"
        counts[name] = 0
        found.append(name)
    return found


def _only(entries: Sequence[Entry], name: str, written: str) -> Entry:
    """Chooses among columns with one name. If one table's differ in case, the exact one wins."""
    exact = [entry for entry in entries if entry.name == name]
    if len({entry.table for entry in entries}) == 1 and len(exact) == 1:
        return exact[0]
    if len(entries) > 1:
        choices = " or ".join(f"{e.table}.{e.name}" if e.table else e.name for e in entries[:2])
        raise UsageError(f"{written!r} is ambiguous: it could be {choices}")
    return entries[0]
