"""Opens, prunes and reads many small Vortex files as one. See `alike.py`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import possible_zones
from tailrace.kernels.compute.widen import widened
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.joined import JoinedSource
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.tails import FileTails
from tailrace.kernels.vortex import joined
from tailrace.kernels.vortex.container import joined_tails
from tailrace.kernels.vortex.container.joined import JoinedVortex
from tailrace.pipeline.inputs.alike import Alike, AlikeFiles, WholeSizes
from tailrace.pipeline.inputs.file import InputFile, row_bytes_rule
from tailrace.pipeline.inputs.vortex import SMALL_BYTES, VortexInput


class AlikeVortex(Alike[JoinedVortex]):
    tail_rule = joined_tails.TAIL_RULE

    @classmethod
    def parsed(cls, tails: FileTails) -> JoinedVortex:
        return JoinedVortex(tails)

    @classmethod
    def opened(cls, file: JoinedVortex, tails: FileTails) -> AlikeFiles | None:
        if not all(column.dtype.is_readable for column in file.columns):
            return None
        alike = cls(file.likeness, pa.schema(file.fields(file.columns)))
        are_small = tails.sizes <= SMALL_BYTES
        are_small[file.chunked_files] = False
        return _VortexFiles(alike, file.file_rows, tails.sizes, are_small)

    def describes(self, file: JoinedVortex, rows: Ints) -> bool:
        return file.likeness == self.likeness and np.array_equal(file.file_rows, rows)

    def pruned(
        self,
        file: JoinedVortex,
        source: JoinedSource,
        schema: pa.Schema,
        conditions: Sequence[Program],
    ) -> tuple[Ints, Ints]:
        columns = file.select(schema.names)
        statistics = joined.of_files(file, columns, conditions)
        left = file.file_rows * possible_zones(conditions, statistics)[1]
        return left, np.zeros_like(left) if left.all() else joined.stored_by_file(file, columns)

    def load(
        self,
        device: Device,
        file: JoinedVortex,
        source: JoinedSource,
        schema: pa.Schema,
        ranges: Sequence[range],
    ) -> Table:
        file = file.reading(source)
        return widened(joined.read_joined(device, file, file.select(schema.names), ranges), schema)


@dataclass
class _VortexFiles(AlikeFiles):
    alike: AlikeVortex
    rows: Ints
    sizes: Ints
    are_small: NDArray[np.bool_]

    def file(self, index: int, location: Location) -> InputFile:
        facts = self.rows.item(index), self.sizes.item(index), self.are_small.item(index)
        return VortexInput.described(location, self.alike.schema, *facts)

    def block_rows(self, index: int) -> Ints:
        return self.rows[index : index + 1]

    def whole_sizes(self, schema: pa.Schema) -> WholeSizes:
        row_bytes = row_bytes_rule(schema)(self.sizes / np.maximum(self.rows, 1))
        return WholeSizes(self.are_small, row_bytes, self.rows)
