"""Some rows of one file, as a task gets them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed, empty_table, repeated
from tailrace.kernels.columns.ranges import merged, part_of
from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.inputs.file import FOR_JOBS, Decoding, InputFile, with_dictionaries
from tailrace.pipeline.inputs.filter_first import Sieve

_KEY_ROWS = 1 << 20


@dataclass(frozen=True, eq=False)
class FilePartition:
    """A partition of a file. It travels with its task, and loads itself on the worker."""

    file: InputFile
    # The file does not store these columns: its folders' keys, and any that only other files have.
    constants: dict[str, pa.Array]
    number: int  # the file's number in the job
    ranges: Sequence[range] = ()
    row_bytes: float = 0
    joinable_rows: int = 0
    sieve: Sieve | None = None  # with one, a load may leave out rows that fail the job's filters
    handle = None

    @property
    def rows(self) -> int:
        return sum(map(len, self.ranges))

    @property
    def nbytes(self) -> int:
        return int(self.rows * self.row_bytes)

    @property
    def span(self) -> range:
        return range(self.rows)

    def __str__(self) -> str:
        return "rows {start:,} to {stop:,} of {path}".format(**self.place())

    def can_share_task(self, other: object) -> bool:
        return True

    def then(self, following: FilePartition) -> FilePartition | None:
        if following.file is not self.file or self.rows + following.rows > self.joinable_rows:
            return None
        return dataclasses.replace(self, ranges=merged([*self.ranges, *following.ranges]))

    def cut(self) -> list[Any]:
        return [self.number, [[int(rows.start), int(rows.stop)] for rows in self.ranges]]

    def place(self) -> dict[str, Any]:
        start, stop = (self.ranges[0].start, self.ranges[-1].stop) if self.ranges else (0, 0)
        return {"path": str(self.file.location), "start": start, "stop": stop}

    def sent(self, put: object) -> FilePartition:
        return self

    def load(
        self, device: Device | None, schema: pa.Schema, rows: range, how: Decoding = FOR_JOBS
    ) -> Table:
        ranges, sieve = part_of(self.ranges, rows.start, rows.stop), self.sieve
        if device and ranges and sieve and len(rows) >= sieve.least_rows and not how.dictionaries:
            sifted = sieve.sift(device, dataclasses.replace(self, ranges=ranges), how)
            return sifted.load(device, schema, sifted.left.span, how)
        if not ranges:
            return empty_table(device, schema)
        table = self.file.load(device, self.stored(schema), ranges, how)
        return self.completed(
            table, with_dictionaries(schema, table) if how.dictionaries else schema
        )

    def stream(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """Yields its rows in host memory, in pieces of a bounded size."""
        stored = self.stored(schema)
        for rows in self.ranges:
            if not stored.names:  # all that is wanted comes from its folders
                starts = range(0, len(rows), _KEY_ROWS)
                pieces: Iterable[Table] = (
                    Table(None, [], [], len(rows[k : k + _KEY_ROWS])) for k in starts
                )
            else:
                pieces = (Table.from_arrow(None, piece) for piece in self.file.stream(stored, rows))
            yield from (self.completed(piece, schema).to_arrow() for piece in pieces)

    def stored(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(field for field in schema if field.name not in self.constants)

    def completed(self, table: Table, schema: pa.Schema) -> Table:
        if not self.constants:
            return table
        fields = [field for field in schema if field.name in self.constants]
        columns = [repeated(table.device, self.constants[f.name], len(table)) for f in fields]
        return conformed(table.with_columns(fields, columns), schema)
