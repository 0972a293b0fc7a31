"""Small Parquet files, taken together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.ranges import rows_before
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.widen import widened
from tailrace.kernels.parquet import joined
from tailrace.kernels.parquet.footer import schema_of
from tailrace.kernels.parquet.joined import JoinedFooter, JoinedParquet
from tailrace.kernels.parquet.pruning import pruned
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.joined import JoinedSource, Unlike
from tailrace.kernels.storage.refusals import require
from tailrace.pipeline.inputs.alike import CHANGED, Alike, OpenFiles, Tails
from tailrace.pipeline.inputs.file import InputFile, Survey, fixed_width
from tailrace.pipeline.inputs.parquet import ColumnSizes, ParquetInput
from tailrace.pipeline.inputs.partitions import Extent


class AlikeParquet(Alike):
    read_tail = joined.read_tail

    @classmethod
    def opened(cls, tails: Tails) -> Sequence[InputFile | None]:
        footer = JoinedFooter(tails.data, tails.sizes)
        if footer.unreadable() or (footer.numbers("physical_type") == Physical.INT96).any():
            return [None] * len(tails.data)
        _require_one_schema(footer, tails)
        alike, sizes = cls(footer.likeness, footer.plain_schema), ColumnSizes.of(footer)
        bounds = itertools.pairwise(footer.first_groups.tolist())
        facts = zip(tails.locations, footer.file_rows.tolist(), bounds, strict=True)
        return [
            ParquetInput.among(alike, location, rows, footer.rows[a:b], sizes.of_groups(a, b))
            for location, rows, (a, b) in facts
        ]

    def whole_surveys(
        self, files: Sequence[InputFile], schema: pa.Schema
    ) -> Sequence[Survey | None]:
        inputs = cast(Sequence[ParquetInput], files)
        columns, rows = self._columns(schema), np.array([f.num_rows for f in inputs])
        firsts = [0, *itertools.accumulate(len(file.block_rows) for file in inputs[:-1])]
        sizes = ColumnSizes(*map(np.concatenate, zip(*(f.sizes for f in inputs), strict=True)))
        decoded, needs_sample = sizes.by_file(columns, firsts)
        stated = decoded / rows[:, None]
        varies = [fixed_width(self.schema.field(k).type) is None for k in columns]
        widest = stated[:, varies].max(axis=1, initial=1e-9)
        joinable = np.minimum(MAX_SMALL_OFFSET / widest, rows).astype(np.int64)
        facts = [x.tolist() for x in (needs_sample.sum(axis=1), stated.sum(axis=1), joinable)]
        return [
            None
            if is_unsure
            else Survey(file, [range(file.num_rows)], Extent.of_blocks(file.block_rows, *own), 0)
            for file, is_unsure, *own in zip(inputs, *facts, strict=True)
        ]

    def pruned(
        self, tails: Tails, schema: pa.Schema, conditions: Sequence[Program]
    ) -> tuple[Ints, Ints]:
        footer, columns = JoinedFooter(tails.data, tails.sizes), self._columns(schema)
        with JoinedSource([location.path for location in tails.locations]) as source:
            everything = range(int(footer.edges[-1]))
            kept, _ = pruned(JoinedParquet(footer, source), columns, everything, conditions)
            require(source.versions() == [place.version for place in tails.locations], CHANGED)
        left = np.diff(rows_before(kept, footer.edges[footer.first_groups]))
        stored = footer.numbers("stored_bytes")[:, footer.leaves_of(columns)].sum(axis=1)
        return left, np.add.reduceat(stored * (footer.rows > 0), footer.first_groups[:-1])

    def load(
        self, device: Device, schema: pa.Schema, files: OpenFiles, ranges: Sequence[range]
    ) -> Table:
        # The kernels' modules are slow to import.
        from tailrace.kernels.parquet.read.decode import Request, decode_columns, unsupported

        footer, columns = JoinedFooter(files.tails, files.sizes), self._columns(schema)
        is_same = footer.likeness == self.likeness and footer.plain_schema == self.schema
        require(is_same and (footer.file_rows == files.rows).all(), CHANGED)
        request = Request(JoinedParquet(footer, files.source), columns, ranges)
        require(not unsupported(device, request), "PyArrow must decode some of it")
        decoded, report = decode_columns(device, request)
        fields = [self.schema.field(k) for k in columns]
        return widened(Table(device, fields, decoded, sum(map(len, ranges)), report), schema)

    def _columns(self, schema: pa.Schema) -> list[int]:
        return list(map(self.schema.get_field_index, schema.names))


def _require_one_schema(footer: JoinedFooter, tails: Tails) -> None:
    """Arrow's types are also in a footer's notes, where pandas adds each file's count of rows."""
    notes = footer.stated("notes")
    schemas = {notes[0]: footer.schema}
    for note, data in zip(notes, tails.data, strict=True):
        if note not in schemas:
            schemas[note] = schema_of(data)
    if len(schemas) > 1:
        pairs = enumerate(itertools.pairwise(notes), 1)
        if starts := [k for k, (a, b) in pairs if schemas[a] != schemas[b]]:
            raise Unlike(starts)
