"""Named columns of one length, all on one backend."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import pyarrow as pa

from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.data_frames import as_data_frame, require_pandas
from tailrace.kernels.columns.hints import Compression
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.upload import upload_columns
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.device import Device

if TYPE_CHECKING:
    import cudf
    import pandas

ENCODED = " output"  # ends the `encoding` of a fallback in writing, as in "Parquet output"


class Fallback(NamedTuple):
    """What the CPU decoded, or encoded, although a device was asked to."""

    column: str
    encoding: str
    reason: str


@dataclass(frozen=True)
class ReadReport:
    """What it took to read a table."""

    launches: int = 0
    fallbacks: list[Fallback] = field(default_factory=list)
    bytes_read: int = 0
    bytes_skipped: int = 0  # of the same columns, thanks to statistics

    @classmethod
    def total(cls, reports: Sequence[ReadReport]) -> ReadReport:
        return cls(
            sum(report.launches for report in reports),
            list(dict.fromkeys(item for report in reports for item in report.fallbacks)),
            sum(report.bytes_read for report in reports),
            sum(report.bytes_skipped for report in reports),
        )


class Table:
    """Named columns of one length, in one device's memory or, on the cpu backend, the host's.

    `tailrace.read` and `Dataset.gather` return one, and a map step's function is given one. The
    constructor is not public. `num_rows` is its length, `device` is its device or None, and
    `report` says what it took to read it. Its methods never change it.

    >>> table = tailrace.scan({"id": [1, 2], "price": [3.5, None]}, executor="local").gather()
    >>> table.num_rows
    2
    """

    def __init__(
        self,
        device: Device | None,
        fields: Sequence[pa.Field],
        columns: Sequence[Column],
        num_rows: int,
        report: ReadReport | None = None,
    ) -> None:
        self.device = device
        self.columns = tuple(columns)
        self.num_rows = num_rows
        self.report = report or ReadReport()
        self._fields = tuple(fields)

    @classmethod
    def from_arrow(
        cls, device: Device | None, table: pa.Table, report: ReadReport | None = None
    ) -> Table:
        columns = (
            upload_columns(device, table.columns) if device else [*map(HostColumn, table.columns)]
        )
        return cls(device, list(table.schema), columns, table.num_rows, report)

    @property
    def backend(self) -> str:
        return self.device.backend if self.device else "cpu"

    @property
    def schema(self) -> pa.Schema:
        # A column may have needed 64-bit offsets.
        """The PyArrow schema of the table.

        >>> table.schema
        id: int64
        price: double
        """
        pairs = zip(self._fields, self.columns, strict=True)
        return pa.schema([field.with_type(column.type) for field, column in pairs])

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, in order.

        >>> table.column_names
        ['id', 'price']
        """
        return [field.name for field in self._fields]

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns)

    def __len__(self) -> int:
        return self.num_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.column_names)

    def keys(self) -> list[str]:
        """Returns the names of the columns, so that `{**table, "name": array}` works."""
        return self.column_names

    def __getitem__(self, name: str) -> Column:
        """Returns the column of that name, without copying it.

        >>> table["id"].to_arrow().to_pylist()
        [1, 2]
        """
        return self.columns[self._names.index(name, "the table")]

    def __repr__(self) -> str:
        fields = "".join(f"\n  {field.name}: {field.type}" for field in self.schema)
        return f"<tailrace Table: {self.num_rows:,} rows on {self.backend}{fields}>"

    def select(self, names: Sequence[str]) -> Table:
        indices = [self._names.index(name, "the table") for name in names]
        fields, columns = [self._fields[i] for i in indices], [self.columns[i] for i in indices]
        return Table(self.device, fields, columns, self.num_rows, self.report)

    def with_columns(self, fields: Sequence[pa.Field], columns: Sequence[Column]) -> Table:
        """A column takes the place of one with its name, or else goes last."""
        all_fields, all_columns = list(self._fields), list(self.columns)
        places = dict(self._names.places)
        for new, column in zip(fields, columns, strict=True):
            at = places.setdefault(new.name, len(all_fields))
            all_fields[at : at + 1], all_columns[at : at + 1] = [new], [column]
        return Table(self.device, all_fields, all_columns, self.num_rows, self.report)

    def with_rows(self, columns: Sequence[Column], num_rows: int) -> Table:
        return Table(self.device, self._fields, columns, num_rows, self.report)

    def with_report(self, report: ReadReport) -> Table:
        return Table(self.device, self._fields, self.columns, self.num_rows, report)

    def to_arrow(self) -> pa.Table:
        """Returns the rows as a PyArrow table, which copies them from a device to host memory.

        >>> table.to_arrow().to_pydict()
        {'id': [1, 2], 'price': [3.5, None]}
        """
        if not self.columns:
            return pa.table([pa.nulls(self.num_rows)], names=["rows"]).select([])
        arrays = [c.chunks if isinstance(c, HostColumn) else c.to_arrow() for c in self.columns]
        return pa.Table.from_arrays(arrays, schema=self.schema)

    def to_pandas(self) -> pandas.DataFrame:
        """Copies the rows into a pandas DataFrame, with the types that `Dataset.to_pandas` gives.

        >>> table.to_pandas()
           id  price
        0   1    3.5
        1   2    NaN
        """
        require_pandas()
        return as_data_frame(self.to_arrow())

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        compression: Compression = "snappy",
        overwrite: bool = False,
    ) -> None:
        """Writes one local file, in the format that its name ends with: .parquet, .vortex or .csv.

        Parquet and Vortex are encoded on the table's device. The file appears whole or not at all,
        and replaces another only with `overwrite`. `compression` applies to Parquet.

        >>> table.write("prices.parquet", compression="zstd")
        >>> tailrace.read("prices.parquet").num_rows
        2
        """
        from tailrace.kernels.formats.single_file import write_table

        write_table(self, path, compression, overwrite)

    def to_cudf(self) -> cudf.DataFrame:
        """Returns a cuDF DataFrame over the same GPU memory. It needs cuDF and the cuda backend.

        >>> table.to_cudf().shape  # doctest: +SKIP
        (2, 2)
        """
        if self.backend != "cuda":
            raise UsageError(f"to_cudf needs a table on the cuda backend, not on {self.backend}")
        try:
            import cudf
            import pylibcudf
        except ImportError as error:
            raise UsageError(f"to_cudf needs the cudf-cu12 or cudf-cu13 package: {error}") from None
        metadata = {"columns": self.column_names, "child_names": _child_names(self.schema)}
        return cudf.DataFrame.from_pylibcudf(pylibcudf.Table.from_arrow(self), metadata)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        # Without this, NumPy and pandas would iterate over the table and take its names for rows.
        raise UsageError(
            "a table is not one array; use table.to_pandas() for a DataFrame, table.to_arrow() for "
            "a PyArrow table, or table[name] for a column"
        )

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __arrow_c_array__(self, requested_schema: object = None) -> object:
        return self._as_struct().__arrow_c_array__(requested_schema)

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        return self._as_struct().__arrow_c_device_array__(requested_schema, **kwargs)

    @functools.cached_property
    def _names(self) -> Names:
        return Names(self.column_names)

    def _as_struct(self) -> Column:
        if self.device is None:
            arrays = [column.to_arrow() for column in self.columns]
            struct = pa.Array.from_buffers(
                pa.struct(self.schema), self.num_rows, [None], children=arrays
            )
            return HostColumn(pa.chunked_array([struct]))
        columns = cast(tuple[DeviceColumn, ...], self.columns)
        for column in columns:
            column.wait()
        return DeviceColumn(self.device, pa.struct(self.schema), self.num_rows, [None], columns)


def _child_names(fields: Any) -> dict[str, Any]:
    """Nested field names as cuDF lists them: a list's first child is its offsets."""
    names = {}
    for item in fields:
        inner = _child_names(item.type.field(i) for i in range(item.type.num_fields))
        is_list = inner and not pa.types.is_struct(item.type)
        names[item.name] = {"offsets": {}, **inner} if is_list else inner
    return names
