"""What an output format offers, and Parquet as one."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.outputs import parquet_types


class Format(Protocol):
    def storable(self, schema: pa.Schema) -> pa.Schema:
        """As it will be stored, or a UsageError."""

    def write(self, table: pa.Table, path: Path) -> int:
        """Returns how many cells it had to escape."""

    def read(self, path: Path, schema: pa.Schema) -> pa.Table: ...


class Parquet:
    def storable(self, schema: pa.Schema) -> pa.Schema:
        return parquet_types.storable_schema(schema)

    def write(self, table: pa.Table, path: Path) -> int:
        # Trying a dictionary on real-valued columns only costs time.
        coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with path.open("wb") as file:
            stored = parquet_types.conform(table, self.storable(table.schema))
            pq.write_table(stored, file, use_dictionary=coded)
        return 0

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        with path.open("rb") as file:
            return parquet_types.conform(pq.ParquetFile(file).read(), self.storable(schema))


def cannot_hold(name: str, field: pa.Field, cause: str) -> UsageError:
    return UsageError(
        f"output: {name} cannot hold column {field.name!r} of {field.type} ({cause}); leave it out"
    )
