"""Arrow tables as pandas DataFrames, with every value kept exactly."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.kernels.columns.types import plain_type
from tailrace.kernels.errors import UsageError

if TYPE_CHECKING:
    import pandas


def require_pandas() -> None:
    """Call this before computing the rows, so that the work is not wasted."""
    try:
        import pandas  # noqa: F401
    except ImportError as error:
        raise UsageError(f"to_pandas needs the pandas package: {error}") from None


def as_data_frame(table: pa.Table) -> pandas.DataFrame:
    """Converts as PyArrow does, but for the columns whose values PyArrow would change or refuse."""
    import pandas

    columns = {name: _as_series(table[name]) for name in table.column_names}
    # The constructor copies the columns, so the frame can be written to.
    return pandas.DataFrame(columns, index=pandas.RangeIndex(len(table)))


def _as_series(column: pa.ChunkedArray) -> pandas.Series:
    import pandas

    if pa.types.is_dictionary(column.type):
        column = column.cast(plain_type(column.type))  # Its entries may repeat; categories may not.
    kind = column.type
    if pa.types.is_integer(kind) and column.null_count:
        sign = "U" if pa.types.is_unsigned_integer(kind) else ""
        nullable = pandas.api.types.pandas_dtype(f"{sign}Int{kind.bit_width}")
        return column.to_pandas(types_mapper={kind: nullable}.get)
    try:
        # Without this option, the integers in a list or a struct become floats if any is null.
        return column.to_pandas(integer_object_nulls=True)
    except (OverflowError, ValueError):
        # Python's times have no nanoseconds, and its dates end with the year 9999.
        return column.to_pandas(types_mapper=pandas.ArrowDtype)
