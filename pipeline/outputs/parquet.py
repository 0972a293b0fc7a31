"""Parquet as an output format."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.table import Table
from tailrace.pipeline.outputs import parquet_types
from tailrace.pipeline.outputs.formats import Encoded, downloaded


class Parquet:
    def __init__(self, compression: str = "snappy") -> None:
        self._compression = compression

    def storable(self, schema: pa.Schema) -> pa.Schema:
        return parquet_types.storable_schema(schema)

    def encode(self, table: Table, backend: str) -> Encoded:
        # Trying a dictionary on real-valued columns only costs time.
        coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        stored = parquet_types.conform(downloaded(table), self.storable(table.schema))
        sink = pa.BufferOutputStream()
        pq.write_table(stored, sink, use_dictionary=coded, compression=self._compression)
        return Encoded([sink.getvalue()])

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        with path.open("rb") as file:
            return parquet_types.conform(pq.ParquetFile(file).read(), self.storable(schema))
