"""A job's files as one data set."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import common_column
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.storage.transient import with_retries
from tailrace.pipeline.inputs import csv
from tailrace.pipeline.inputs.discovery import (
    find_files,
    hive_columns,
    searched_folders,
    searched_globs,
    warn_of_unfinished,
)
from tailrace.pipeline.inputs.file import InputFile, Location, Survey
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.formats import open_input
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.inputs.partitions import Sizing
from tailrace.pipeline.inputs.source import Selection, Source, selected
from tailrace.pipeline.job import config

Found = TypeVar("Found")

_NEVER = Program((Instruction("literal", pa.bool_(), detail=0),), (0,))


class FileSource:
    """The files of a job's `input`, opened and brought to one schema."""

    def __init__(
        self,
        settings: config.Input,
        folder: Path,
        reserved: Collection[str] = (),
        skips: bool = False,
    ) -> None:
        """A folder's key becomes no column if the files have that name, or it is `reserved`.

        With `skips`, files that cannot be opened are left out and listed.
        """
        self._settings, self._reserved, self._skips = settings, reserved, skips
        found = find_files(settings.path, folder, settings.storage_options)
        self.paths, self.folders = list(found), searched_folders(settings.path, folder)
        self._hive_folders = found
        self.globs = searched_globs(settings.path, folder)
        warn_of_unfinished(self.paths)
        self._unreadable: dict[str, str] = {}
        opened = self._for_each(
            functools.partial(open_input, settings), self._locations(), self._unreadable
        )
        self._files = list(opened.values())
        self._hive = hive_columns([found[self.paths[k]] for k in opened]) if settings.hive else {}
        self._describe()

    @functools.cached_property
    def schema(self) -> pa.Schema:
        first = self._files[0]
        names = dict.fromkeys(first.schema.names)
        fields = [self._common_field(name, strictly=False) for name in names]
        fields += [pa.field(name, column.type) for name, column in self._keys.items()]
        return selected(pa.schema(fields), self._settings.columns, str(first.location))

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        schema, unreadable = self.common_schema(names), dict(self._unreadable)
        wholes = [self._whole(number) for number in range(len(self._files))]
        surveys = self._for_each(functools.partial(_survey, schema, conditions), wholes, unreadable)

        def partition(number: int, ranges: Sequence[range]) -> FilePartition:
            whole, extent = wholes[number], surveys[number].extent
            sizes = extent.row_bytes, extent.joinable_rows
            return FilePartition(whole.file, whole.constants, number, ranges, *sizes)

        def partitions(sizing: Sizing) -> list[FilePartition]:
            return [
                partition(number, part_of(found.ranges, part.start, part.stop))
                for number, found in surveys.items()
                for part in sizing.cut(found.extent)
            ] or [wholes[min(surveys)]]

        def restored(cuts: Sequence[Any]) -> list[FilePartition]:
            return [partition(k, [range(*ends) for ends in ranges]) for k, ranges in cuts]

        rows = sum(survey.extent.rows for survey in surveys.values())
        skipped = sum(survey.bytes_skipped for survey in surveys.values())
        return Selection(schema, rows, skipped, partitions, restored, unreadable)

    def stamps(self) -> dict[str, list[object]]:
        """What changes when a file does, or the folders that give it columns."""
        found = self._for_each(Location.revision, self._locations(), {})
        return {
            path: [*found.get(number, (0, 0)), keys]
            for number, (path, keys) in enumerate(self._hive_folders.items())
        }

    def tidied(self, lowers_all: bool) -> FileSource | None:
        """With its CSV tables of cells read as their authors meant, if that differs."""
        files = [f.tidied(lowers_all) if isinstance(f, csv.CsvInput) else f for f in self._files]
        if files == self._files:
            return None
        other = copy.copy(self)
        other._files = files
        other._describe()
        return other

    def advice(self, problem: str) -> str:
        texts = (f.advice(problem) for f in self._unlike if isinstance(f, csv.CsvInput))
        return next(filter(None, texts), "")

    def require_same_columns(self) -> None:
        """For a job that keeps every column, and so would lose one that the first file lacks."""
        known = {*self._files[0].schema.names, *self._keys}
        for file in self._unlike if self._settings.columns is None else ():
            if extra := [field for field in file.schema if field.name not in known]:
                raise _conflict(extra[0].name, self._files[0], None, file, extra[0].type)

    def common_schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema(
            self.schema.field(name)
            if name in self._keys
            else self._common_field(name, strictly=True)
            for name in names
        )

    def stream(self, schema: pa.Schema) -> Iterator[pa.Table]:
        for whole in map(self._whole, range(len(self._files))):
            for piece in whole.file.stream(whole.stored(schema)):
                yield whole.completed(Table.from_arrow(None, piece), schema).to_arrow()

    def _whole(self, number: int) -> FilePartition:
        """A file, with no rows chosen yet."""
        constants = {name: column.take([number]) for name, column in self._keys.items()}
        return FilePartition(self._files[number], constants, number)

    def _locations(self) -> list[Location]:
        return [Location(path, self._settings.storage_options) for path in self.paths]

    def _describe(self) -> None:
        vars(self).pop("schema", None)
        taken = {*self._files[0].schema.names, *self._reserved}
        self._keys = {name: column for name, column in self._hive.items() if name not in taken}
        runs = itertools.groupby(self._files, lambda file: (file.schema, file.types_are_inferred))
        self._unlike = [next(alike) for _, alike in runs]

    def _for_each(
        self,
        function: Callable[[Any], Found],
        items: Sequence[Location | FilePartition],
        unreadable: dict[str, str],
    ) -> dict[int, Found]:
        """By position, in parallel. Those that are skipped go into `unreadable`."""

        def attempt(item: Location | FilePartition) -> Found | FileError:
            try:
                return with_retries(lambda: function(item))
            except FileError as error:
                if self._skips:
                    return error
                raise

        answers, found = in_parallel(attempt, items), {}
        for number, (item, answer) in enumerate(zip(items, answers, strict=True)):
            if isinstance(answer, FileError):
                place = item if isinstance(item, Location) else item.file.location
                unreadable[str(place)] = str(answer)
            else:
                found[number] = answer
        if not found:
            raise FileError(f"no file can be read; the first: {answers[0]}")
        return found

    def _common_field(self, name: str, strictly: bool) -> pa.Field:
        """A column that nothing reads may differ, so the first look at the schema is not strict."""
        holder = self._files[0]
        field, is_inferred = _field(holder, name, strictly), holder.types_are_inferred
        assert field is not None
        for file in self._unlike[1:]:
            other = _field(file, name, strictly)
            is_inferred &= file.types_are_inferred
            merged = None if other is None else _merged(field, other, is_inferred)
            if merged is None and strictly:
                own = holder.schema.field(name).type
                raise _conflict(name, holder, own, file, None if other is None else other.type)
            if merged is not None:
                holder, field = file if merged.type != field.type else holder, merged
        return field


def with_csv_repairs(source: Source, check: Callable[[Source], object]) -> Source:
    """The source as it is, if it passes; or else tidied. So no job that works ever changes."""
    try:
        check(source)
    except UsageError as error:
        problem = str(error)
        if not isinstance(source, FileSource):
            raise
    else:
        return source
    blamed = source
    for lowers_all in (False, True):
        if tidy := source.tidied(lowers_all):
            try:
                check(tidy)
            except UsageError as error:
                if not lowers_all:
                    problem, blamed = str(error), tidy
            else:
                return tidy
    raise UsageError(problem + blamed.advice(problem))


def _field(file: InputFile, name: str, strictly: bool) -> pa.Field | None:
    indices = file.schema.get_all_field_indices(name)
    if strictly and len(indices) > 1:
        raise FileError(f"{file.location}: several columns are called {name!r}")
    return file.schema.field(indices[0]) if indices else None


def _merged(a: pa.Field, b: pa.Field, are_inferred: bool) -> pa.Field | None:
    if are_inferred:
        kind = csv.promoted(a.type, b.type)
        return None if kind is None else pa.field(a.name, kind)
    return common_column(a, b)


def _conflict(
    name: str, a: InputFile, in_a: pa.DataType | None, b: InputFile, in_b: pa.DataType | None
) -> UsageError:
    first, second = ("absent" if kind is None else kind for kind in (in_a, in_b))
    is_guess = None not in (in_a, in_b) and (a.types_are_inferred or b.types_are_inferred)
    hint = "; input.csv.types can say which it is" if is_guess else ""
    return UsageError(
        f"input.path: column {name!r} is {first} in {a.location} but {second} in {b.location}{hint}"
    )


def _survey(schema: pa.Schema, conditions: Sequence[Program], whole: FilePartition) -> Survey:
    statistics = {name: Statistics.of_constant(value) for name, value in whole.constants.items()}
    if statistics and not possible_zones(conditions, statistics)[1].any():
        conditions = [_NEVER]
    return whole.file.survey(whole.stored(schema), conditions)
