"""What workers find out about their rows before a fit, and the rows as its passes take them.

Each function takes a partition, and gives the table to keep in its place and a finding. Findings
merge to the same bits in any order. A partition with nothing to say gives None.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.categorical import Marks
from tailrace.kernels.columns.column import numeric_column
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit.columns import Categories, Level, arrays_of, categories, numbers
from tailrace.kernels.fit.formula import Covariate, Formula, Source
from tailrace.kernels.fit.limits import MAX_LEVELS, Place
from tailrace.kernels.fit.point import Floats
from tailrace.kernels.fit.sums import ExactSums, summed

HISTOGRAM_BINS = 1024
# Where the score's distribution is compared with the normal one.
SCORE_EDGES = np.linspace(-4, 4, 161)


class Survey(NamedTuple):
    """Counts of a fit's rows, and the ranges and levels of the complete ones that have weight."""

    rows: int
    complete: int
    used: int
    missing: Counter[str]  # by column
    ranges: Mapping[str, tuple[float, float]]
    levels: Mapping[str, frozenset[Level]]
    odd_outcome: float  # the least that is neither 0 nor 1, or else infinity

    def merged(self, other: Survey) -> Survey:
        ranges, levels = dict(self.ranges), dict(self.levels)
        for name, (low, high) in other.ranges.items():
            own = ranges.get(name, (low, high))
            ranges[name] = min(own[0], low), max(own[1], high)
        for name, found in other.levels.items():
            levels[name] = found | levels.get(name, frozenset())
            _require_few_levels(name, len(levels[name]))
        counts = self.rows + other.rows, self.complete + other.complete, self.used + other.used
        odd = min(self.odd_outcome, other.odd_outcome)
        return Survey(*counts, self.missing + other.missing, ranges, levels, odd)

    def span(self, name: str) -> tuple[float, float]:
        """Returns the middle of a column's range, and half its width."""
        low, high = self.ranges[name]
        return low / 2 + high / 2, high / 2 - low / 2 or 1.0


class Moments(NamedTuple):
    """Weighted sums, by keys such as ("mean", "age"). Numbers are first scaled to [-1, 1]."""

    sums: Mapping[Any, ExactSums]

    def merged(self, other: Moments) -> Moments:
        return Moments({key: own.merged(other.sums[key]) for key, own in self.sums.items()})

    def of(self, *key: object) -> Floats:
        return self.sums[key].values

    @property
    def effective_rows(self) -> float:
        """The number of equally weighted rows that would give as precise a mean."""
        return float(self.of("weight")[0] ** 2 / self.of("weight", 2)[0])


def survey(formula: Formula, table: Table) -> tuple[Table, Survey | None]:
    table, xp = table.select(formula.columns(table.schema)), arrays_of(table)
    if not len(table):
        return table, None
    read = _Read(table, formula.sources(table.schema))
    counts = _fetched(xp, [gap.sum() for gap in read.gaps.values()])
    missing = Counter(dict(zip(read.gaps, counts, strict=True)))
    ranges, levels, odd = {}, {}, np.inf
    if read.used:
        kept = {name: read.kept(values) for name, values in read.numbers.items()}
        lows = _fetched(xp, [values.min() for values in kept.values()])
        highs = _fetched(xp, [values.max() for values in kept.values()])
        # Adding 0 makes -0.0 the same as 0.0, whichever came first.
        ranges = {name: (lows[k] + 0.0, highs[k] + 0.0) for k, name in enumerate(kept)}
        outcome = kept[formula.outcome]
        odd = float(xp.where((outcome == 0) | (outcome == 1), np.inf, outcome).min())
        for name, found in read.categories.items():
            present = xp.flatnonzero(xp.bincount(read.kept(found.of_rows)))
            _require_few_levels(name, len(present))
            levels[name] = frozenset(found.values.take(present.tolist()).to_pylist())
    return table, Survey(len(table), read.complete, read.used, missing, ranges, levels, odd)


def encode(
    sources: Sequence[Source | None],
    found: Survey,
    levels: Mapping[str, Sequence[Level]],
    weight_scale: float,
    smooth: Sequence[str],
    table: Table,
) -> tuple[Table, Moments | None]:
    """Keeps the rows that are used, as float64 columns that are named by their `Place`."""
    xp, read = arrays_of(table), _Read(table, sources) if len(table) else None
    columns = {Place.SHIFT.value: xp.zeros(read.used if read else 0)}
    for place, source in enumerate(sources):
        if source:
            columns[place] = read.encoded(source, levels) if read and read.used else xp.zeros(0)
    fields = [pa.field(str(place), pa.float64()) for place in columns]
    own = [numeric_column(table.device, values) for values in columns.values()]
    table = Table(table.device, fields, own, len(columns[Place.SHIFT]))
    if not len(table):
        return table, None

    weight, outcome = scaled_weights(table, weight_scale), columns[Place.OUTCOME]
    add = functools.partial(summed, xp)
    sums: dict[Any, ExactSums] = {("weight",): add(weight), ("weight", 2): add(weight * weight)}
    for place, source in enumerate(sources):
        if source and source.is_category:
            codes, size = columns[place].astype(np.int64), len(levels[source.name])
            sums["controls", source.name] = add(1 - outcome, codes, size)
            sums["cases", source.name] = add(outcome, codes, size)
        elif source and place != Place.WEIGHT:
            middle, half = found.span(source.name)
            x = (columns[place] - middle) / half
            sums["mean", source.name] = add(weight * x)
            if place == Place.SCORE:
                sums["square", source.name] = add(weight * x * x)
                bins = xp.searchsorted(xp.asarray(SCORE_EDGES), columns[place])
                sums["histogram", source.name] = add(weight, bins, len(SCORE_EDGES) + 1)
            elif source.name in smooth:
                bins = _bins(x, HISTOGRAM_BINS)
                sums["histogram", source.name] = add(weight, bins, HISTOGRAM_BINS)
    return table, Moments(sums)


def ordered_levels(
    found: Survey, covariates: Sequence[Covariate], marks: Marks
) -> dict[str, list[Level]]:
    """Orders each category's levels: the reference first, then the column's order or ascending."""
    ordered = {}
    for name, own in found.levels.items():
        given: list[Any] = list(own)
        levels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in sorted(given)]
        own_order = (float(x) if isinstance(x, Decimal) else x for x in marks.get(name, ()))
        places = {level: place for place, level in enumerate(dict.fromkeys(own_order))}
        levels.sort(key=lambda level: places.get(level, len(places)))
        chosen = {c.reference for c in covariates if c.name == name and c.reference is not None}
        if len(chosen) > 1:
            raise UsageError(f"the category {name!r} is given two reference levels")
        if unknown := chosen - set(map(str, levels)):
            raise UsageError(
                f"the category {name!r} has no level {min(unknown)!r} in the rows used"
            )
        ordered[name] = sorted(levels, key=lambda level: str(level) not in chosen)
    return ordered


class _Read:
    """A partition's columns, and which of its rows are used."""

    def __init__(self, table: Table, sources: Sequence[Source | None]) -> None:
        self._xp = xp = arrays_of(table)
        self.numbers: dict[str, Any] = {}
        self.categories: dict[str, Categories] = {}
        self.gaps: dict[str, Any] = {}  # for each column, the rows that lack it
        for name, is_category in filter(None, sources):
            if is_category:
                found = self.categories[name] = categories(table, name)
                is_null = found.values.is_null().to_numpy(zero_copy_only=False)
                self.gaps[name] = xp.asarray(is_null)[found.of_rows]
            else:
                self.numbers[name] = numbers(table, name)
                self.gaps[name] = xp.isnan(self.numbers[name])
        is_used = ~functools.reduce(xp.logical_or, self.gaps.values())
        self.complete = int(is_used.sum())
        if weights := sources[Place.WEIGHT]:
            is_used &= self.numbers[weights.name] != 0
        self.used = int(is_used.sum())
        self._rows = None if self.used == len(table) else xp.flatnonzero(is_used)

    def kept(self, values: Any) -> Any:
        return values if self._rows is None else values[self._rows]

    def encoded(self, source: Source, levels: Mapping[str, Sequence[Level]]) -> Any:
        if source.is_category:
            return self.kept(self.categories[source.name].coded(self._xp, levels[source.name]))
        return self.kept(self.numbers[source.name])


def scaled_weights(table: Table, scale: float) -> Any:
    if (name := str(Place.WEIGHT.value)) in table.column_names:
        return table[name].tensor() / scale
    return arrays_of(table).ones(len(table))


def _bins(x: Any, count: int) -> Any:
    """Returns each value's bin, among `count` of equal width over [-1, 1]."""
    return ((x + 1) * (count / 2)).astype(np.int64).clip(0, count - 1)


def _fetched(xp: Any, scalars: Sequence[Any]) -> list[Any]:
    """Downloads the scalars with one wait for the device."""
    return list(xp.stack(scalars).tolist())


def _require_few_levels(name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise UsageError(f"the category {name!r} has more than {MAX_LEVELS} levels")
