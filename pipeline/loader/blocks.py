"""An input as blocks: runs of rows that can be read alone without decoding much else."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.concat import concat_tables
from tailrace.kernels.columns.ipc import deep_copy
from tailrace.kernels.columns.ranges import between, merged
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.compute.rows.gather import row_bytes
from tailrace.kernels.errors import TailraceError
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.transient import with_retries
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs import alike
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.joined_partition import JoinedPartition
from tailrace.pipeline.inputs.opened_files import UNLIKE
from tailrace.pipeline.inputs.partitions import JOINED_BYTES, Sizing
from tailrace.pipeline.inputs.source import Selection
from tailrace.pipeline.inputs.surveyed_files import FilePartitions

UNCUT = Sizing(0, 1, 0, max_rows=1 << 60)
_TABLE_BLOCK_ROWS = 8192


class Block(NamedTuple):
    """Rows of one file, numbered as in the file. Statistics may rule some of them out."""

    file: int
    start: int
    stop: int


def names_and_rows(source: FileSource) -> list[tuple[str, int]]:
    """A file's name here includes its folders' keys, but not the rest of its path."""
    names = (
        "".join(f"{k}={v}/" for k, v in keys.items()) + os.path.basename(without_secrets(path))
        for path, keys in zip(source.opened_paths, source.folder_keys, strict=True)
    )
    return list(zip(names, source.rows_by_file.tolist(), strict=True))


class BlockInput(ABC):
    """Files, or a table, as a loader reads them."""

    row_bytes: float  # decoded; an estimate
    # `cut` sets this to the most rows that are stored together, as those of a row group are.
    longest_stored_run = 0

    @abstractmethod
    def identity(self) -> list[tuple[str, int]]:
        """Each file's name and rows. They stay the same when the data is copied to another host."""

    @abstractmethod
    def cut(self, least_rows: int, most_rows: int) -> list[Block]:
        """All its rows in order. Only the end of a file makes a block shorter than `least_rows`."""

    @abstractmethod
    def read(self, device: Device | None, schema: pa.Schema, blocks: Sequence[Block]) -> Table:
        """The rows of one of the `groups`, end to end."""

    def groups(self, device: Device | None, blocks: Sequence[Block]) -> Iterator[Sequence[Block]]:
        """Ascending blocks, in runs that one read of a bounded size can serve."""
        group, room = list[Block](), 0.0
        for block in blocks:
            size = self.rows_read(block) * self.row_bytes
            if group and (size > room or not self._can_join(device, group, block)):
                yield group
                group = []
            room = (room if group else JOINED_BYTES) - size
            group.append(block)
        if group:
            yield group

    def rows_read(self, block: Block) -> int:
        return block.stop - block.start

    def _can_join(self, device: Device | None, group: Sequence[Block], block: Block) -> bool:
        return True


class TableBlocks(BlockInput):
    """A table in this process. One that `is_resident` is where the batches are to be already."""

    def __init__(self, table: Table, is_resident: bool) -> None:
        self._table, self._is_resident = table, is_resident
        self.row_bytes = row_bytes(table)

    def identity(self) -> list[tuple[str, int]]:
        return [("", len(self._table))]

    def cut(self, least_rows: int, most_rows: int) -> list[Block]:
        rows = len(self._table)
        size = rows if self._is_resident else min(max(least_rows, _TABLE_BLOCK_ROWS), most_rows)
        return [Block(0, start, min(start + size, rows)) for start in range(0, rows, size or 1)]

    def read(self, device: Device | None, schema: pa.Schema, blocks: Sequence[Block]) -> Table:
        table = self._table.select(schema.names).with_report(ReadReport())
        ranges = merged([range(block.start, block.stop) for block in blocks])
        table = concat_tables([slice_rows(table, rows.start, rows.stop) for rows in ranges])
        if self._is_resident:
            return table
        # A map step may write to its table, which must not change the rows of the next epoch.
        return Table.from_arrow(device, table.to_arrow() if device else deep_copy(table.to_arrow()))


class FileBlocks(BlockInput):
    """Files, whose blocks begin where their row groups or chunks do."""

    def __init__(self, source: FileSource, selection: Selection) -> None:
        self._source, self._schema = source, selection.schema
        partitions = selection.partitions(UNCUT)
        # Without a row to read, there is only a list with an empty partition.
        self._surveyed = partitions.surveyed if isinstance(partitions, FilePartitions) else None
        wholes = cast(Sequence[FilePartition], partitions)
        self._wholes = {whole.number: whole for whole in wholes if whole.rows}
        self._ranges_by_block: dict[Block, list[range]] = {}
        self.row_bytes = sum(whole.nbytes for whole in wholes) / max(selection.rows, 1)

    def identity(self) -> list[tuple[str, int]]:
        return names_and_rows(self._source)

    def cut(self, least_rows: int, most_rows: int) -> list[Block]:
        blocks = []
        for number, whole in self._wholes.items():
            file, edges = whole.file, [0]
            starts = []
            if file.num_rows > least_rows:
                find = functools.partial(file.cheap_cuts, whole.stored(self._schema), least_rows)
                starts = with_retries(find)
            for start, stop in itertools.pairwise([0, *starts, file.num_rows]):
                count = -(-(stop - start) // most_rows)
                self.longest_stored_run = max(self.longest_stored_run, stop - start)
                edges += [start + (k + 1) * (stop - start) // count for k in range(count)]
            blocks += [Block(number, *ends) for ends in itertools.pairwise(edges)]
        return list(filter(self.rows_read, blocks))

    def rows_read(self, block: Block) -> int:
        return sum(map(len, self._ranges(block)))

    def read(self, device: Device | None, schema: pa.Schema, blocks: Sequence[Block]) -> Table:
        by_file = itertools.groupby(blocks, lambda block: block.file)
        parts = [
            dataclasses.replace(
                self._wholes[number],
                ranges=merged([rows for block in own for rows in self._ranges(block)]),
                sieve=None,  # it would hide which block a row is of
            )
            for number, own in by_file
        ]
        if parts[1:]:
            # A joined read's errors name no file. Reading the files alone finds the one to blame.
            with contextlib.suppress(TailraceError):
                joined = self._joined(parts)
                return joined.load(device, schema, joined.span)
        loads = (functools.partial(part.load, device, schema, part.span) for part in parts)
        return concat_tables([with_retries(load) for load in loads])

    def _ranges(self, block: Block) -> list[range]:
        """The block's rows that the file's statistics leave. Every epoch asks for them again."""
        if (found := self._ranges_by_block.get(block)) is None:
            ranges = self._wholes[block.file].ranges if block.file in self._wholes else []
            found = self._ranges_by_block[block] = between(ranges, block.start, block.stop)
        return found

    def _can_join(self, device: Device | None, group: Sequence[Block], block: Block) -> bool:
        assert self._surveyed
        kinds, last = self._surveyed.kinds, group[-1].file
        is_alike = kinds[last] == kinds[block.file] != UNLIKE and len(group) < alike.MOST_FILES
        return last == block.file or bool(device and is_alike)

    def _joined(self, parts: Sequence[FilePartition]) -> JoinedPartition:
        assert self._surveyed
        starts = itertools.accumulate((part.file.num_rows for part in parts), initial=0)
        ranges = [
            range(start + rows.start, start + rows.stop)
            for part, start in zip(parts, starts, strict=False)
            for rows in part.ranges
        ]
        numbers = np.array([part.number for part in parts])
        return self._surveyed.joined(numbers, ranges, [part.rows for part in parts])
