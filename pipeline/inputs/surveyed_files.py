"""Cutting surveyed files into partitions, most of which need never become objects."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.ranges import merged, part_of
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.location import Version
from tailrace.kernels.storage.many_files import VERSION
from tailrace.pipeline.inputs import alike
from tailrace.pipeline.inputs.file import Survey
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.filter_first import Sieve
from tailrace.pipeline.inputs.joined_partition import JoinedPartition
from tailrace.pipeline.inputs.opened_files import UNLIKE, OpenedFiles
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.inputs.source import Partition, Remainder, Selection
from tailrace.pipeline.inputs.surveying import BatchSurveys, Constants


class SurveyedFiles:
    """The surveys of a job's files, from which its `Selection` and its partitions are made.

    Each file was surveyed either in a batch or `alone`.
    """

    def __init__(
        self,
        schema: pa.Schema,
        files: OpenedFiles,
        constants: Constants,
        batched: BatchSurveys,
        alone: Mapping[int, Survey],
        sieve: Sieve | None,
    ) -> None:
        self.files, self.constants, self.batched = files, constants, batched
        self._schema, self._surveys, self._sieve = schema, dict(alone), sieve
        self._is_read, self.kinds = batched.are_known.copy(), files.kinds.copy()
        self._rows, self._bytes_skipped = batched.rows.copy(), batched.bytes_skipped.copy()
        for number, found in alone.items():
            self._is_read[number], self._rows[number] = True, found.extent.rows
            self._bytes_skipped[number] = found.bytes_skipped
            if found.file.location.version != Version(*files.facts[number, VERSION].tolist()):
                self.kinds[number] = UNLIKE

    def selection(self) -> Selection:
        numbers = np.flatnonzero(self._is_read)
        found = self._selection([], numbers)
        return found._replace(
            partitions=lambda sizing: (
                found.partitions(sizing) or [self.partition(numbers.item(0), ())]
            )
        )

    def partition(self, number: int, ranges: Sequence[range]) -> FilePartition:
        file, _, extent, _ = self._survey(number)
        sizes = extent.row_bytes, extent.joinable_rows
        sieve = self._sieve and self._sieve.for_rows_of(extent)
        return FilePartition(file, self.constants([number]), number, ranges, *sizes, sieve)

    def joined(
        self, numbers: Ints, ranges: Sequence[range], rows: Sequence[int]
    ) -> JoinedPartition:
        """Files of one kind as one partition. The ranges count through all of their rows.

        `rows` says how many of the ranges' rows lie in each file.
        """
        return JoinedPartition(
            self.files.alike(self.kinds[numbers[0]]),
            [self.files.paths[number] for number in numbers.tolist()],
            self.files.facts[numbers],
            self.batched.pinned_on,
            merged(list(filter(None, ranges))),
            np.cumsum([0, *rows]),
            self.constants(numbers),
        )

    def _survey(self, number: int) -> Survey:
        if number not in self._surveys and self.batched.are_known[number]:
            self._surveys[number] = self.batched.survey(number)
        return self._surveys[number]

    def _only(self, remainder: Remainder) -> Selection:
        numbers = {path: number for number, path in enumerate(self.files.paths)}
        cuts = [(numbers[path], ranges) for path, ranges in remainder.cuts]
        wholes = np.array([numbers[path] for path in remainder.files], np.int64)
        return self._selection(self._restored(cuts), wholes)

    def _selection(self, first: Sequence[FilePartition], numbers: Ints) -> Selection:
        assert self._is_read[numbers].all()
        rows = sum(item.rows for item in first) + int(self._rows[numbers].sum())
        return Selection(
            self._schema,
            rows,
            int(self._bytes_skipped[numbers].sum()),
            lambda sizing: self._cut(first, numbers, sizing),
            self._restored,
            only=self._only,
        )

    def _cut(self, first: Sequence[FilePartition], numbers: Ints, sizing: Sizing) -> FilePartitions:
        rows, row_bytes = self._rows[numbers], self.batched.row_bytes[numbers]
        is_uncut = self.batched.are_known[numbers] & (rows <= sizing.lengths(row_bytes)[1])
        counts, made = (is_uncut & (rows > 0)).astype(np.int64), dict(enumerate(first))
        wholes_before = counts.cumsum().tolist()
        for k in np.flatnonzero(~is_uncut).tolist():
            found = self._survey(number := numbers.item(k))
            for part in sizing.cut(found.extent):
                ranges = part_of(found.ranges, part.start, part.stop)
                made[wholes_before[k] + len(made)] = self.partition(number, ranges)
                counts[k] += 1
        leading = np.array([item.number for item in first], np.int64)
        return FilePartitions(self, np.append(leading, numbers.repeat(counts)), made)

    def _restored(self, cuts: Sequence[Any]) -> FilePartitions:
        made = [self.partition(k, [range(*ends) for ends in ranges]) for k, ranges in cuts]
        return FilePartitions.of(self, made)


class FilePartitions(Sequence[FilePartition]):
    """A job's partitions. One that is a whole file of a batch is made only when it is asked for."""

    def __init__(
        self, surveyed: SurveyedFiles, files: Ints, made: Mapping[int, FilePartition]
    ) -> None:
        """`files` has each partition's file number, and `made` those that are not whole files."""
        self.surveyed, self._files, self._made = surveyed, files, dict(made)
        rows, kinds = surveyed.batched.rows[files], surveyed.kinds[files]
        self.rows: list[int] = rows.tolist()
        self.nbytes: list[int] = (rows * surveyed.batched.row_bytes[files]).astype(int).tolist()
        for number, partition in made.items():
            self.rows[number], self.nbytes[number] = partition.rows, partition.nbytes
        is_like_last = (kinds[1:] != UNLIKE) & (kinds[1:] == kinds[:-1]) & (np.diff(files) != 0)
        self._follows: list[bool] = [False, *is_like_last.tolist()]

    @classmethod
    def of(cls, surveyed: SurveyedFiles, partitions: Sequence[FilePartition]) -> FilePartitions:
        files = np.array([partition.number for partition in partitions], np.int64)
        return cls(surveyed, files, dict(enumerate(partitions)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number := range(len(self))[number], range):
            return [self[k] for k in number]
        if number not in self._made:
            whole = [range(self.rows[number])]
            self._made[number] = self.surveyed.partition(self._files.item(number), whole)
        return self._made[number]

    @property
    def has_alike(self) -> bool:
        return any(self._follows)

    def places(self) -> list[dict[str, Any]]:
        """Returns what each partition's `place` would, without making the partitions."""
        paths, made = self.surveyed.files.paths, self._made
        return [
            made[k].place()
            if k in made
            else {"path": paths[file], "start": 0, "stop": self.rows[k]}
            for k, file in enumerate(self._files.tolist())
        ]

    def joinable_runs(
        self, sizes: Sequence[int], numbers: Iterable[int], most_bytes: int
    ) -> list[list[int]]:
        """Splits the numbers into runs that can each be `joined`. A run may have just one."""
        runs: list[list[int]] = []
        room = last = -2
        for number in numbers:
            room -= sizes[number]
            is_next = number == last + 1 and self._follows[number]
            if not (is_next and room >= 0 and len(runs[-1]) < alike.MOST_FILES):
                runs.append([])
                room = most_bytes - sizes[number]
            runs[-1].append(last := number)
        return runs

    def joined(self, run: Sequence[int]) -> JoinedPartition:
        numbers = self._files[run[0] : run[-1] + 1]
        facts = self.surveyed.files.facts[numbers]
        edges, ranges, done = np.append(0, facts[:, alike.ROWS].cumsum()).tolist(), [], 0
        for k in sorted(number - run[0] for number in self._made.keys() & run):
            ranges.append(range(done, edges[k]))
            own, done = self._made[run[k]].ranges, edges[k + 1]
            ranges += [range(edges[k] + rows.start, edges[k] + rows.stop) for rows in own]
        ranges.append(range(done, edges[-1]))
        return self.surveyed.joined(numbers, ranges, self.rows[run[0] : run[-1] + 1])


def rows_of(partitions: Sequence[Partition]) -> Sequence[int]:
    if isinstance(partitions, FilePartitions):
        return partitions.rows
    return [item.rows for item in partitions]


def sizes_of(partitions: Sequence[Partition], added_row_bytes: int) -> list[int]:
    """Returns each partition's estimated size, with what the steps add to its rows."""
    if isinstance(partitions, FilePartitions):
        pairs = zip(partitions.nbytes, partitions.rows, strict=True)
        return [nbytes + rows * added_row_bytes for nbytes, rows in pairs]
    return [item.nbytes + item.rows * added_row_bytes for item in partitions]


def places_of(partitions: Sequence[Partition]) -> list[dict[str, Any]]:
    if isinstance(partitions, FilePartitions):
        return partitions.places()
    return [item.place() for item in partitions]
