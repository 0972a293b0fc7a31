"""Opens, prunes and reads many small Parquet files as one. See `alike.py`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.ranges import rows_before
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.widen import widened
from tailrace.kernels.parquet import joined
from tailrace.kernels.parquet.footer import ENDING_BYTES, schema_of
from tailrace.kernels.parquet.joined import JoinedFooter, JoinedParquet
from tailrace.kernels.parquet.pruning import pruned
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.joined import JoinedSource, Unlike
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.tails import FileTails
from tailrace.pipeline.inputs.alike import Alike, AlikeFiles, WholeSizes
from tailrace.pipeline.inputs.file import InputFile, fixed_width
from tailrace.pipeline.inputs.parquet import ColumnSizes, ParquetInput


class AlikeParquet(Alike[JoinedFooter]):
    tail_rule = joined.TAIL_RULE

    @classmethod
    def parsed(cls, tails: FileTails) -> JoinedFooter:
        return JoinedFooter(tails)

    @classmethod
    def opened(cls, footer: JoinedFooter, tails: FileTails) -> AlikeFiles | None:
        if footer.unreadable() or (footer.numbers("physical_type") == Physical.INT96).any():
            return None
        _require_one_schema(footer, tails)
        alike, sizes = cls(footer.likeness, footer.plain_schema), ColumnSizes.of(footer)
        return _ParquetFiles(alike, footer.file_rows, footer.first_groups, footer.rows, sizes)

    def describes(self, footer: JoinedFooter, rows: Ints) -> bool:
        is_same = footer.likeness == self.likeness and footer.plain_schema == self.schema
        return is_same and np.array_equal(footer.file_rows, rows)

    def pruned(
        self,
        footer: JoinedFooter,
        source: JoinedSource,
        schema: pa.Schema,
        conditions: Sequence[Program],
    ) -> tuple[Ints, Ints]:
        columns = self.columns(schema)
        everything = range(int(footer.edges[-1]))
        kept, _ = pruned(JoinedParquet(footer, source), columns, everything, conditions)
        left = np.diff(rows_before(kept, footer.edges[footer.first_groups]))
        stored = footer.numbers("stored_bytes")[:, footer.leaves_of(columns)].sum(axis=1)
        return left, np.add.reduceat(stored * (footer.rows > 0), footer.first_groups[:-1])

    def load(
        self,
        device: Device,
        footer: JoinedFooter,
        source: JoinedSource,
        schema: pa.Schema,
        ranges: Sequence[range],
    ) -> Table:
        # The kernels' modules are slow to import.
        from tailrace.kernels.parquet.read.decode import Request, decode_columns, unsupported

        columns = self.columns(schema)
        request = Request(JoinedParquet(footer, source), columns, ranges)
        require(not unsupported(device, request), "PyArrow must decode some of it")
        decoded, report = decode_columns(device, request)
        fields = [self.schema.field(k) for k in columns]
        return widened(Table(device, fields, decoded, sum(map(len, ranges)), report), schema)

    def columns(self, schema: pa.Schema) -> list[int]:
        return list(map(self.schema.get_field_index, schema.names))


@dataclass
class _ParquetFiles(AlikeFiles):
    alike: AlikeParquet
    rows: Ints
    first_groups: Ints  # the number of each file's first row group, and then their count
    group_rows: Ints
    sizes: ColumnSizes

    def file(self, index: int, location: Location) -> InputFile:
        sizes = self.sizes.of_groups(*self.first_groups[index : index + 2].tolist())
        rows, schema = self.rows.item(index), self.alike.schema
        return ParquetInput.described(location, schema, rows, self.block_rows(index), sizes)

    def block_rows(self, index: int) -> Ints:
        return self.group_rows[self.first_groups[index] : self.first_groups[index + 1]]

    def whole_sizes(self, schema: pa.Schema) -> WholeSizes:
        columns, has_groups = self.alike.columns(schema), np.diff(self.first_groups) > 0
        decoded, needs_sample = self.sizes.by_file(columns, self.first_groups[:-1][has_groups])
        stated, are_known = np.zeros((len(self.rows), len(columns))), has_groups.copy()
        stated[has_groups] = decoded / np.maximum(self.rows[has_groups, None], 1)
        are_known[has_groups] = ~needs_sample.any(axis=1)
        varies = [fixed_width(self.alike.schema.field(k).type) is None for k in columns]
        widest = stated[:, varies].max(axis=1, initial=1e-9)
        joinable = np.minimum(MAX_SMALL_OFFSET / widest, self.rows).astype(np.int64)
        return WholeSizes(are_known, stated.sum(axis=1), joinable)


def _require_one_schema(footer: JoinedFooter, tails: FileTails) -> None:
    """Raises `Unlike` if the Arrow schemas in the footers' key-value metadata differ.

    Comparing the metadata's bytes is not enough, since pandas adds each file's count of rows.
    """
    notes = footer.stated("notes")
    if notes.count(notes[0]) == len(notes):
        return
    schemas = {notes[0]: footer.schema}
    for note, data in zip(notes, tails.pieces(without=ENDING_BYTES), strict=True):
        if note not in schemas:
            schemas[note] = schema_of(bytes(data))
    if len(schemas) > 1:
        pairs = enumerate(itertools.pairwise(notes), 1)
        if starts := [k for k, (a, b) in pairs if schemas[a] != schemas[b]]:
            raise Unlike(starts)
