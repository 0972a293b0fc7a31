"""The partitions of several files as one, which a single read loads."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import conformed, conformed_arrow, empty_table
from tailrace.kernels.columns.ranges import merged, part_of
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.rows.gather import gathered
from tailrace.kernels.compute.rows.launch import DeviceRuns
from tailrace.kernels.compute.rows.runs import Expansion
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.joined import JOINED_NAME, JoinedSource, Unlike
from tailrace.kernels.storage.location import Location, Version
from tailrace.kernels.storage.refusals import Refused, naming, require
from tailrace.pipeline.inputs.alike import CHANGED, MOST_FILES, OpenFiles
from tailrace.pipeline.inputs.file_partition import FilePartition


class JoinedPartition:
    """It travels with its task, so it has plain lists in place of an object for each file.

    Its errors name no file. Whoever meets one loads the partitions one by one instead.
    """

    def __init__(self, partitions: Sequence[FilePartition]) -> None:
        """Each `is_like` the one before it."""
        first, files = partitions[0], [partition.file for partition in partitions]
        assert first.file.alike
        self._alike, self._pinned_on = first.file.alike, first.file.location.pinned_on
        self._paths = [file.location.path for file in files]
        self._versions: list[Any] = [tuple(file.location.version or ()) for file in files]
        self._file_rows = [file.num_rows for file in files]
        first_rows = itertools.accumulate(self._file_rows, initial=0)
        self._ranges = merged(
            [
                range(before + rows.start, before + rows.stop)
                for partition, before in zip(partitions, first_rows, strict=False)
                for rows in partition.ranges
            ]
        )
        self._constants = {
            name: pa.concat_arrays([partition.constants[name] for partition in partitions])
            for name in first.constants
        }
        self._edges = np.cumsum([0, *(partition.rows for partition in partitions)])
        self.span = range(int(self._edges[-1]))

    def load(self, device: Device | None, schema: pa.Schema, rows: range) -> Table:
        assert device
        if not (ranges := part_of(self._ranges, rows.start, rows.stop)):
            return empty_table(device, schema)
        stored = pa.schema(field for field in schema if field.name not in self._constants)
        table = self._read(device, stored, ranges) if stored else Table(device, [], [], len(rows))
        fields = [field for field in schema if field.name in self._constants]
        if not fields:
            return table
        values = pa.table({field.name: self._constants[field.name] for field in fields})
        by_file = Table.from_arrow(device, conformed_arrow(values, pa.schema(fields)))
        edges = device.upload(self._edges.clip(rows.start, rows.stop) - rows.start)
        files = DeviceRuns(device).owners(Expansion(edges, len(rows), False))
        return conformed(table.with_columns(fields, gathered(by_file, files).columns), schema)

    def _read(self, device: Device, schema: pa.Schema, ranges: Sequence[range]) -> Table:
        with naming(JOINED_NAME), JoinedSource(self._paths) as source:
            sizes = [version[0] for version in self._versions]
            tails = list(filter(None, map(type(self._alike).read_tail, source.descriptors, sizes)))
            require(len(tails) == len(sizes), CHANGED)
            files = OpenFiles(source, tails, np.array(sizes), np.array(self._file_rows))
            try:
                table = self._alike.load(device, schema, files, ranges)
            except Unlike:
                raise Refused(CHANGED) from None
            versions = zip(self._paths, self._versions, source.versions(), strict=True)
            for path, version, now in versions:
                if now != version:  # on another machine, it may still be a sound copy
                    Location(path, None, Version(*version), self._pinned_on).require_pinned()
            return table


def joinable_runs(
    partitions: Sequence[FilePartition],
    sizes: Sequence[int],
    numbers: Sequence[int],
    most_bytes: int,
) -> list[list[int]]:
    """Those of the numbers, in runs that can each be one `JoinedPartition`. Some have only one."""
    runs: list[list[int]] = []
    room = 0
    for number in numbers:
        partition, room = partitions[number], room - sizes[number]
        is_next = runs and runs[-1][-1] == number - 1 and len(runs[-1]) < MOST_FILES
        if not (is_next and room >= 0 and partition.is_like(partitions[number - 1])):
            runs.append([])
            room = most_bytes - sizes[number]
        runs[-1].append(number)
    return runs
