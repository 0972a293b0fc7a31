"""A time zone's rules as a table, from Python's zoneinfo.

A row is two int64s: the second from which an offset holds, and that offset in seconds. The first
row holds from the beginning of time. The calendar repeats itself every 400 years, weekdays too, and
so does a zone's last rule. The table therefore ends 400 years after REPEATS_FROM.
"""

from __future__ import annotations

import datetime
import functools
import itertools
from typing import Any

import numpy as np

from tailrace.kernels.compute.expressions.operations.time_calendar import (
    DAYS_IN_400_YEARS,
    SECONDS_IN_DAY,
)

_PERIOD = DAYS_IN_400_YEARS * SECONDS_IN_DAY
# Every zone lists its single changes between these: in 1844 at the earliest, and up to 2087.
_FIRST, REPEATS_FROM = (int(np.datetime64(year, "s").view(np.int64)) for year in ("1840", "2100"))
# zoneinfo does not list a zone's changes, so they are searched for. No offset has lasted less than
# four days, and none of a yearly rule less than three months.
_LISTED_STEP, _RULE_STEP = 2 * SECONDS_IN_DAY, 30 * SECONDS_IN_DAY
# A database lists these too. One depends on the machine, and the other stands for no zone.
_NO_ZONES = ("localtime", "Factory")


def table(name: str, by_local_time: bool) -> bytes | None:
    """Returns a zone's table, or None if there is no such zone.

    With `by_local_time`, a skipped time has the offset before the change and a repeated time the
    offset after it, as in DuckDB. Both follow from starting each row at the change's local time in
    its own offset.
    """
    changes = _changes(name.lower())
    if changes is None:
        return None
    rows = np.array(changes, np.int64)
    if by_local_time:
        rows[1:, 0] += rows[1:, 1]
    return rows.tobytes()


def columns(rules: bytes) -> tuple[Any, Any]:
    starts, offsets = np.frombuffer(rules, np.int64).reshape(-1, 2).T
    return starts, offsets


def offsets_at(seconds: Any, rules: bytes) -> Any:
    starts, offsets = columns(rules)
    repeated = REPEATS_FROM + (seconds - REPEATS_FROM) % _PERIOD
    seconds = np.where(seconds > REPEATS_FROM, repeated, seconds)
    return offsets[np.searchsorted(starts, seconds, "right") - 1]


def _zone(name: str) -> datetime.tzinfo | None:
    """Loads a zone from tzdata, since the machine's database may be old or vary by worker."""
    import zoneinfo
    from importlib import resources

    if name == "utc":
        return datetime.UTC
    package = resources.files("tzdata")
    keys = (package / "zones").read_text().split()
    key = next((key for key in keys if key.lower() == name), None)
    if key is None or key in _NO_ZONES:
        return None
    with (package / "zoneinfo" / key).open("rb") as file:
        return zoneinfo.ZoneInfo.from_file(file, key)


@functools.cache
def _changes(name: str) -> list[tuple[int, int]] | None:
    zone, second = _zone(name), datetime.timedelta(seconds=1)
    if zone is None:
        return None

    def offset_at(seconds: int) -> Any:
        return datetime.datetime.fromtimestamp(seconds, zone).utcoffset()

    current = offset_at(_FIRST)
    changes = [(-(2**63), current // second)]
    probes = itertools.chain(
        range(_FIRST, REPEATS_FROM, _LISTED_STEP),
        range(REPEATS_FROM, REPEATS_FROM + _PERIOD + 2 * _RULE_STEP, _RULE_STEP),
    )
    for low, end in itertools.pairwise(probes):
        while offset_at(end) != current:
            high = end
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset_at(middle) == current else (low, middle)
            low, current = high, offset_at(high)
            changes.append((high, current // second))
    return changes
