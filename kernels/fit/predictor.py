"""A fitted model's predictions for one partition, on whichever backend holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn, numeric_column
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.fit import launch
from tailrace.kernels.fit.columns import Level, arrays_of, categories, numbers, require_finite
from tailrace.kernels.fit.formula import Source, require_readable
from tailrace.kernels.fit.limits import Kind, Place
from tailrace.kernels.fit.point import CENTRE, COLUMN, KIND, SCALE, Floats, Point
from tailrace.kernels.moments.model.limits import MAX_Q

_PREDICTED = [pa.field(name, pa.float64()) for name in ("risk", "lower", "upper", "marginal_risk")]
_SHOWN_LEVELS = 10


class Predictor(NamedTuple):
    """All that a worker needs of a fitted model."""

    point: Point
    covariance: Floats  # the covariance of the raw parameters
    sources: Sequence[Source | None]  # in the order of `Place`
    levels: Mapping[str, Sequence[Level]]

    @property
    def columns(self) -> set[str]:
        return {source.name for source in self.sources if source}

    def schema(self, given: pa.Schema) -> pa.Schema:
        names = Names(given.names)
        for source in filter(None, self.sources):
            require_readable(source, given.types[names.index(source.name, "the data")])
        if taken := [field.name for field in _PREDICTED if field.name in names.places]:
            raise UsageError(f"the data already has a column {taken[0]!r}; rename or leave it out")
        return pa.schema([*given, *_PREDICTED])

    def apply(self, table: Table) -> Table:
        columns = [source and self._read(table, source) for source in self.sources]
        results, failures = self._predict(table, columns)
        if failures:
            raise DataError(
                f"{failures:,} of the rows cannot be calibrated, as when the marginal index is "
                f"past ±{MAX_Q:.0f}; {self._first_failure(table, columns)}"
            )
        return table.with_columns(_PREDICTED, [_nullable(table, values) for values in results])

    def _predict(self, table: Table, columns: Sequence[Any]) -> tuple[list[Any], int]:
        if table.device:
            return launch.predict(table.device, self.point, columns, self.covariance)
        from tailrace.kernels.fit.cpu import batches

        return batches.predict(self.point, columns, self.covariance)

    def _first_failure(self, table: Table, columns: Sequence[Any]) -> str:
        """Names the first row that fails, found by bisection, and its most extreme column."""
        row, stop, point = 0, len(table), self.point
        while stop - row > 1:
            middle = (row + stop) // 2
            half = [None if own is None else own[row:middle] for own in columns]
            row, stop = (row, middle) if self._predict(table, half)[1] else (middle, stop)
        numeric = point.terms[~np.isin(point.terms[:, KIND], [Kind.INTERCEPT, Kind.CATEGORY])]
        scalings = numeric[:, [COLUMN, CENTRE, SCALE]].tolist()
        scalings.append([Place.SCORE, point.score_centre, point.score_scale])
        _, place = max(
            (abs(float(columns[int(k)][row]) - centre) / scale, int(k))
            for k, centre, scale in scalings
        )
        source = self.sources[place]
        assert source
        return (
            f"the first is row {row:,} of its partition, counting from 0, where the value furthest "
            f"from those of the fit is {float(columns[place][row]):.6g} in column {source.name!r}"
        )

    def _read(self, table: Table, source: Source) -> Any:
        xp, name = arrays_of(table), source.name
        if not (source.is_category and len(table)):
            values = numbers(table, name)
            require_finite(xp, values, name)
            return values
        found, levels = categories(table, name), self.levels[name]
        # So many distinct values cannot all be levels.
        first = found.values.drop_null()[: len(levels) + 1].to_pylist()
        if unseen := [value for value in first if value not in levels]:
            known = ", ".join(map(repr, levels[:_SHOWN_LEVELS]))
            raise DataError(
                f"column {name!r} has the category {unseen[0]!r}, which the fit did not see; "
                f"it saw {known}{', ...' * (len(levels) > _SHOWN_LEVELS)}"
            )
        return found.coded(xp, levels)


def _nullable(table: Table, values: Any) -> Column:
    """Returns the values as a column, with a null for each NaN."""
    is_missing, device = arrays_of(table).isnan(values), table.device
    if not is_missing.any():
        return numeric_column(device, values)
    if not device:
        return HostColumn(pa.chunked_array([pa.array(values, mask=is_missing)]))
    validity = bitmaps.pack(device, ~is_missing, len(values))
    return DeviceColumn(device, pa.float64(), len(values), [validity, values.view(np.uint8)])
