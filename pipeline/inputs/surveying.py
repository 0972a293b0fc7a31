"""Surveying files, alone or by the batch. Their folders, or lack of a column, may rule them out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.joined import JOINED_NAME
from tailrace.kernels.storage.location import here_and_now
from tailrace.kernels.storage.many_files import VERSION, identities_of
from tailrace.kernels.storage.urls import storage_errors
from tailrace.pipeline.inputs.alike import ROWS, Alike, Batch
from tailrace.pipeline.inputs.file import Survey
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.opened_files import OpenedFiles
from tailrace.pipeline.inputs.partitions import Extent
from tailrace.pipeline.inputs.recent_surveys import survey_once

# Given the numbers of files with one schema, this returns the columns that they do not store, with
# a value for each file.
Constants: TypeAlias = Callable[[Sequence[int] | Ints], dict[str, pa.Array]]

_NEVER = Program((Instruction("literal", pa.bool_(), detail=0),), (0,))


def survey_alone(schema: pa.Schema, conditions: Sequence[Program], whole: FilePartition) -> Survey:
    (may_hold,) = _may_hold(conditions, whole.constants, 1)
    return survey_once(whole.file, whole.stored(schema), conditions if may_hold else [_NEVER])


class BatchSurveys:
    """The surveys that leave all of a file's rows or none, as arrays over all of a job's files."""

    def __init__(self, files: OpenedFiles) -> None:
        self.are_known, self.row_bytes = np.zeros(len(files), bool), np.zeros(len(files))
        self.rows, self.bytes_skipped, self._joinable_rows = np.zeros((3, len(files)), np.int64)
        self._files, self.pinned_on = files, here_and_now()

    def add(
        self, batch: Batch, constants: Constants, schema: pa.Schema, conditions: Sequence[Program]
    ) -> None:
        """Surveys those of the batch's files that are unchanged and need no closer look."""
        numbers, facts, files = batch
        unstored = constants(numbers)
        stored = pa.schema(field for field in schema if field.name not in unstored)
        now = identities_of([self._files.paths[number] for number in numbers.tolist()])
        is_usable = (now[:, VERSION] == facts[:, VERSION]).all(axis=1) & (files.rows > 0)
        are_known, self.row_bytes[numbers], self._joinable_rows[numbers] = files.whole_sizes(stored)
        self.are_known[numbers], self.rows[numbers] = are_known & is_usable, files.rows
        if conditions:
            may_hold = _may_hold(conditions, unstored, len(numbers))
            for is_chosen, tests in ((may_hold, conditions), (~may_hold, [_NEVER])):
                if len(chosen := numbers[is_chosen & is_usable]):
                    self._prune(files.alike, chosen, stored, tests)

    def survey(self, number: int) -> Survey:
        """Makes the `Survey` of a file for which `are_known` is set."""
        file = self._files[number].pinned_on(self.pinned_on)
        if not self.rows[number]:
            return Survey.of_nothing(file, self.bytes_skipped.item(number))
        files, index = self._files.in_batch(number)
        sizes = self.row_bytes.item(number), self._joinable_rows.item(number)
        extent = Extent.of_blocks(files.block_rows(index), *sizes)
        return Survey(file, [range(file.num_rows)], extent, 0)

    def _prune(
        self, alike: Alike[Any], numbers: Ints, schema: pa.Schema, conditions: Sequence[Program]
    ) -> None:
        paths, facts = [self._files.paths[k] for k in numbers.tolist()], self._files.facts[numbers]
        were_known, self.are_known[numbers] = self.are_known[numbers], False
        with contextlib.suppress(FileError), storage_errors(JOINED_NAME):
            with alike.open(paths, facts, self.pinned_on) as (parse, source):
                left, saved = alike.pruned(parse, source, schema, conditions)
            self.are_known[numbers] = (left == 0) | (were_known & (left == facts[:, ROWS]))
            self.rows[numbers], self.bytes_skipped[numbers] = left, saved * (left == 0)


def _may_hold(
    conditions: Sequence[Program], constants: Mapping[str, pa.Array], files: int
) -> NDArray[np.bool_]:
    """Says for each file whether the conditions can hold, given the columns it does not store."""
    tested = {name for program in conditions for name in program.columns} & {*constants}
    if not tested:
        return np.ones(files, bool)
    statistics = {name: Statistics.of_constants(constants[name]) for name in tested}
    return possible_zones(conditions, statistics)[1]
