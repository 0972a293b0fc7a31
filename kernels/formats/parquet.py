"""Parquet as an output format."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.table import Table
from tailrace.kernels.formats import parquet_types
from tailrace.kernels.formats.format import Encoded, encode_where_possible
from tailrace.kernels.parquet.write.host import write_on_host
from tailrace.kernels.parquet.write.writer import ParquetWriter


class Parquet:
    def __init__(self, compression: str = "snappy") -> None:
        self._compression = compression

    def storable(self, schema: pa.Schema) -> pa.Schema:
        return parquet_types.storable_schema(schema)

    def encode(self, table: Table, backend: str) -> Encoded:
        stored = self.storable(table.schema)
        return encode_where_possible(
            "Parquet",
            table,
            backend,
            lambda: ParquetWriter(stored, self._compression),
            lambda host: write_on_host(parquet_types.conform(host, stored), self._compression),
        )

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        with path.open("rb") as file:
            return parquet_types.conform(pq.ParquetFile(file).read(), self.storable(schema))
