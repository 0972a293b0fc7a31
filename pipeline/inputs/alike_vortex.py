"""Small Vortex files, taken together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import possible_zones
from tailrace.kernels.compute.widen import widened
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.vortex import joined
from tailrace.kernels.vortex.container import joined_tails
from tailrace.kernels.vortex.container.joined import JoinedVortex
from tailrace.pipeline.inputs.alike import CHANGED, Alike, OpenFiles, Tails
from tailrace.pipeline.inputs.file import InputFile, Survey, row_bytes_rule
from tailrace.pipeline.inputs.vortex import SMALL_BYTES, VortexInput


class AlikeVortex(Alike):
    read_tail = joined_tails.read_tail

    @classmethod
    def opened(cls, tails: Tails) -> Sequence[InputFile | None]:
        file = JoinedVortex(tails.data, sizes := tails.sizes)
        if not all(column.dtype.is_readable for column in file.columns):
            return [None] * len(sizes)
        alike, is_small = (
            cls(file.likeness, pa.schema(file.fields(file.columns))),
            sizes <= SMALL_BYTES,
        )
        is_small[file.chunked_files] = False
        facts = tails.locations, file.file_rows.tolist(), sizes.tolist(), is_small.tolist()
        return [VortexInput.among(alike, *own) for own in zip(*facts, strict=True)]

    def whole_surveys(
        self, files: Sequence[InputFile], schema: pa.Schema
    ) -> Sequence[Survey | None]:
        rule = row_bytes_rule(schema)
        return [
            file.small_survey(rule, [range(file.num_rows)], 0) if file.is_small else None
            for file in cast(Sequence[VortexInput], files)
        ]

    def pruned(
        self, tails: Tails, schema: pa.Schema, conditions: Sequence[Program]
    ) -> tuple[Ints, Ints]:
        file = JoinedVortex(tails.data, tails.sizes)
        columns = file.select(schema.names)
        statistics = joined.of_files(file, columns, conditions)
        left = file.file_rows * possible_zones(conditions, statistics)[1]
        return left, np.zeros_like(left) if left.all() else joined.stored_by_file(file, columns)

    def load(
        self, device: Device, schema: pa.Schema, files: OpenFiles, ranges: Sequence[range]
    ) -> Table:
        file = JoinedVortex(files.tails, files.sizes)
        require(file.likeness == self.likeness and (file.file_rows == files.rows).all(), CHANGED)
        file.source = files.source
        return widened(joined.read_joined(device, file, file.select(schema.names), ranges), schema)
