"""The partitions of several files as one, which a single read loads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed, conformed_arrow, empty_table
from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.rows.gather import gathered
from tailrace.kernels.compute.rows.launch import DeviceRuns
from tailrace.kernels.compute.rows.runs import Expansion
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.pipeline.inputs.alike import Alike


@dataclass(frozen=True, eq=False)
class JoinedPartition:
    """Some neighbouring files' rows. It is sent with its task, so it has arrays, not objects.

    Its errors name no file. Whoever meets one loads the partitions one by one instead.
    """

    alike: Alike[Any]
    paths: Sequence[str]
    facts: Ints
    pinned_on: tuple[str, int]
    ranges: Sequence[range]  # the rows are numbered through all the files
    edges: Ints  # the row of the table at which each file starts, and then the table's length
    constants: dict[str, pa.Array]  # the columns that are not stored, with a value for each file

    @property
    def span(self) -> range:
        return range(int(self.edges[-1]))

    def load(self, device: Device | None, schema: pa.Schema, rows: range) -> Table:
        assert device
        if not (ranges := part_of(self.ranges, rows.start, rows.stop)):
            return empty_table(device, schema)
        stored = pa.schema(field for field in schema if field.name not in self.constants)
        table = self._read(device, stored, ranges) if stored else Table(device, [], [], len(rows))
        fields = [field for field in schema if field.name in self.constants]
        if not fields:
            return table
        values = pa.table({field.name: self.constants[field.name] for field in fields})
        by_file = Table.from_arrow(device, conformed_arrow(values, pa.schema(fields)))
        edges = device.upload(self.edges.clip(rows.start, rows.stop) - rows.start)
        files = DeviceRuns(device).owners(Expansion(edges, len(rows), False))
        return conformed(table.with_columns(fields, gathered(by_file, files).columns), schema)

    def _read(self, device: Device, schema: pa.Schema, ranges: Sequence[range]) -> Table:
        with self.alike.open(self.paths, self.facts, self.pinned_on) as (parse, source):
            return self.alike.load(device, parse, source, schema, ranges)
