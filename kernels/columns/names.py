"""Finding columns by name, in a time that does not grow with their number."""

from __future__ import annotations

import difflib
import functools
from collections import defaultdict
from collections.abc import Sequence

from tailrace.kernels.errors import UsageError

_LISTED = 30


class Names:
    """An index of column names. A name that repeats refers to its first column."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.places = {name: place for place, name in reversed(list(enumerate(names)))}

    def index(self, name: str, owner: str) -> int:
        """Returns a column's position. If there is none, the error says that `owner` lacks it."""
        if isinstance(name, str) and name in self.places:
            return self.places[name]
        names = self._names
        close = [other for other in names if other.strip().lower() == str(name).strip().lower()]
        close += difflib.get_close_matches(str(name), names, n=1)
        listed = ", ".join(names[:_LISTED]) + (", ..." if len(names) > _LISTED else "")
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listed or 'none'}"
        raise UsageError(f"{owner} has no column {name!r}; {hint}")

    def alike(self, name: str) -> Sequence[str]:
        """Returns the distinct names that equal `name` when case is ignored."""
        return self._by_lower_case.get(name.lower(), ())

    @functools.cached_property
    def _by_lower_case(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in dict.fromkeys(self._names):
            found[name.lower()].append(name)
        return found
