"""What an output format offers, and Parquet as one."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime import stopwatch
from tailrace.pipeline.outputs import parquet_types


class Format(Protocol):
    """How the parts of an output are stored."""

    def storable(self, schema: pa.Schema) -> pa.Schema:
        """The schema as it will be stored. A type that it cannot hold is a UsageError."""

    def write(self, table: Table, path: Path) -> int:
        """The table is still on its device. Returns how many cells had to be escaped."""

    def read(self, path: Path, schema: pa.Schema) -> pa.Table: ...


class Parquet:
    def storable(self, schema: pa.Schema) -> pa.Schema:
        return parquet_types.storable_schema(schema)

    def write(self, table: Table, path: Path) -> int:
        # Trying a dictionary on real-valued columns only costs time.
        coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with path.open("wb") as file:
            stored = parquet_types.conform(downloaded(table), self.storable(table.schema))
            pq.write_table(stored, file, use_dictionary=coded)
        return 0

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        with path.open("rb") as file:
            return parquet_types.conform(pq.ParquetFile(file).read(), self.storable(schema))


def downloaded(table: Table) -> pa.Table:
    """For a format that encodes on the host."""
    with stopwatch.stage("download"):
        return table.to_arrow()


def cannot_hold(name: str, field: pa.Field, cause: str) -> UsageError:
    return UsageError(
        f"output: {name} cannot hold column {field.name!r} of {field.type} ({cause}); leave it out"
    )
