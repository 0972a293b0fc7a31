"""`Dataset.describe`: one aggregate over the rows, laid out with a row for each column."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa

from tailrace.kernels.columns.types import is_bytes, storage_type
from tailrace.kernels.compute.expressions.kinds import NUMBERS, Family, family
from tailrace.kernels.compute.keys.keys import has_order
from tailrace.pipeline.step_methods import StepMethods

Rows = TypeVar("Rows", bound=StepMethods)

_SUMMARY = pa.schema(
    {
        "column": pa.string(),
        "type": pa.string(),
        "count": pa.int64(),
        "null_count": pa.int64(),
        "nan_count": pa.int64(),
        "mean": pa.float64(),
        "std": pa.float64(),
        "min": pa.string(),
        "max": pa.string(),
    }
)
# One step may have 4,000 operations, and a column of floats takes several.
_COLUMNS_AT_ONCE = 250


def described(rows: Rows, schema: pa.Schema | None, fetch: Callable[[Rows], pa.Table]) -> pa.Table:
    """`schema` is None after a map step. `fetch` runs a data set and returns its rows."""
    fields = _fields_after_map(rows, fetch) if schema is None else list(schema)
    summaries = []
    for start in range(0, len(fields), _COLUMNS_AT_ONCE):
        # The columns are renamed first, so that no name of the user's becomes part of any SQL.
        aliased = {f"c{k}": field for k, field in enumerate(fields[start:][:_COLUMNS_AT_ONCE])}
        aliases = {field.name: alias for alias, field in aliased.items()}
        values = {
            f"{alias}_{statistic}": text
            for alias, field in aliased.items()
            for statistic, text in _statistics(alias, field.type).items()
        }
        renamed = rows.select(list(aliases)).rename(aliases)
        totals = fetch(renamed.aggregate(values=values, total="count(*)"))
        summaries += [_summary(alias, field, totals) for alias, field in aliased.items()]
    return pa.Table.from_pylist(summaries, _SUMMARY)


def _fields_after_map(rows: Rows, fetch: Callable[[Rows], pa.Table]) -> list[pa.Field]:
    """Only running the function tells its columns, so it runs on the first rows."""
    fields = list(fetch(rows.limit(1)).schema)
    for place, field in enumerate(fields):
        if pa.types.is_null(field.type):  # It may have a type in later rows.
            values = rows.select(field.name).rename({field.name: "value"})
            first = fetch(values.filter("value IS NOT NULL").limit(1))
            fields[place] = field.with_type(first.schema.types[0])
    return fields


def _statistics(column: str, kind: pa.DataType) -> dict[str, str]:
    """The SQL of each statistic that applies to a column of that type."""
    found, value = {"count": f"count({column})"}, column
    if family(kind) is Family.FLOAT:
        value = f"CASE WHEN NOT isnan({column}) THEN {column} END"
        found["nan_count"] = f"count({column}) - count({value})"
    if family(kind) in (*NUMBERS, Family.BOOL):
        found["mean"] = f"avg({value})"
    if family(kind) in NUMBERS:
        found["std"] = f"stddev_samp({value})"
    if has_order(kind) and not pa.types.is_null(kind):
        found |= {"min": f"min({value})", "max": f"max({value})"}
    return found


def _summary(alias: str, field: pa.Field, totals: pa.Table) -> dict[str, Any]:
    found: dict[str, Any] = {"column": field.name, "type": str(field.type)}
    for statistic in _statistics(alias, field.type):
        value = totals[f"{alias}_{statistic}"][0]
        found[statistic] = _as_text(value) if statistic in ("min", "max") else value.as_py()
    return found | {"null_count": totals["total"][0].as_py() - found["count"]}


def _as_text(value: pa.Scalar) -> str | None:
    """Extremes of every type share one column, so they are text, which loses no digit."""
    if not value.is_valid:
        return None
    if value.type == pa.uuid():
        return str(value.as_py())
    kind = storage_type(value.type)
    if isinstance(value, pa.ExtensionScalar):
        value = value.value
    if is_bytes(kind) or pa.types.is_fixed_size_binary(kind):
        return str(value.as_buffer(), "utf-8", "backslashreplace")
    if pa.types.is_decimal(kind):
        return f"{value.as_py():f}"  # PyArrow would spell a zero as 0E-10.
    text = value.cast(pa.string()).as_py()
    return f"{text} {kind.unit}" if pa.types.is_duration(kind) else str(text)
