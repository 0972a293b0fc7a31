"""A job's files as one data set."""

from __future__ import annotations

import copy
import functools
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.names import Names
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.location import Location, here_and_now
from tailrace.kernels.storage.transient import with_retries
from tailrace.kernels.storage.urls import is_url, local_path, without_secrets
from tailrace.pipeline.inputs import csv, discovery, hive, int96
from tailrace.pipeline.inputs.alike import ROWS
from tailrace.pipeline.inputs.common_schema import CommonSchema, Described
from tailrace.pipeline.inputs.delta import NoFiles
from tailrace.pipeline.inputs.file import InputFile, Survey
from tailrace.pipeline.inputs.file_partition import FilePartition
from tailrace.pipeline.inputs.filter_first import Sieve
from tailrace.pipeline.inputs.formats import open_input, open_parquet, open_together
from tailrace.pipeline.inputs.opened_files import OpenedFiles
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.inputs.source import Selection, selected
from tailrace.pipeline.inputs.surveyed_files import SurveyedFiles
from tailrace.pipeline.inputs.surveying import BatchSurveys, survey_alone
from tailrace.pipeline.job import config

Answer = TypeVar("Answer")


class FileSource:
    """The files of a job's `input`, opened and brought to one schema.

    Making it finds and opens the files. `select` then surveys them, for some columns and filters.
    """

    def __init__(
        self,
        settings: config.Input,
        folder: Path,
        reserved: Collection[str] = (),
        skips: bool = False,
        twin_of: Callable[[Sequence[str]], Mapping[str, str]] = lambda paths: {},
    ) -> None:
        """Finds and opens the files. With `skips`, those that fail are left out and listed.

        A folder's key becomes no column if the files have a column of that name, or it is
        `reserved`.

        An incremental run gives `twin_of`, which maps each path that need not be read to another
        with the same schema. Those paths are `unopened`, and give no rows.
        """
        self._settings, self._reserved, self._skips = settings, reserved, skips
        self._found = found = discovery.find_files(settings, folder)
        self.paths = list(found.files)
        self.urls = [path for path in map(local_path, settings.path) if is_url(path)]
        self.folders = discovery.searched_folders(settings.path, folder)
        self.globs = discovery.searched_globs(settings.path, folder)
        discovery.warn_of_missing_data(found, settings.storage_options)
        self._unreadable: dict[str, str] = {}
        self._bounds: dict[str, tuple[int, int] | None] = {}
        self._twins = twin_of(self.paths)
        self._files, self._is_tidied = self._open_all(), False
        csv.require_typed_columns([*self._files.alone.values()], settings)
        self.opened_paths = self._files.paths  # a cut names a file by its place in this list
        self._origins = [found.files[path] for path in self.opened_paths]
        folders = [origin.keys if settings.hive else {} for origin in self._origins]
        recorded = hive.recorded_types(self.opened_paths, folders, settings.storage_options)
        self._hive = hive.key_columns(
            folders, settings.hive_types, settings.union_by_name, recorded
        )
        self._describe()

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The common schema.

        INT96 timestamps are in nanoseconds, though `select` may change that.
        """
        names = [name for name in self._common.names if name not in self._keys]
        fields = [self._common.field(name, strictly=False) for name in names]
        fields += [pa.field(name, column.type) for name, column in self._keys.items()]
        return selected(pa.schema(fields), self._settings.columns, str(self._files[0].location))

    @property
    def files(self) -> Sequence[InputFile]:
        """The open files. A partition's `number` is a place in this sequence."""
        return self._files

    @property
    def unopened(self) -> Collection[str]:
        return self._twins.keys()

    @property
    def has_int96(self) -> bool:
        return any(file.int96_columns for file in self._files.alone.values())

    @property
    def rows(self) -> int:
        """The number of rows in all files, before statistics rule any out."""
        return int(self.rows_by_file.sum())

    @property
    def folder_keys(self) -> list[dict[str, str]]:
        """For each file, those of its key=value folders that give it a column."""
        return [{k: v for k, v in own.keys.items() if k in self._keys} for own in self._origins]

    @property
    def rows_by_file(self) -> Ints:
        return self._files.facts[:, ROWS]

    def bounds(self, name: str) -> tuple[int, int] | None:
        """Estimates the range of a column of integers, from the first and the last file."""
        if name not in self._bounds:
            ends: list[int | None] = []
            for file in dict.fromkeys([self._files[0], self._files[-1]]):
                is_stored = name in file.schema.names and file.num_rows
                is_whole = is_stored and pa.types.is_integer(file.schema.field(name).type)
                found = with_retries(functools.partial(file.statistics, name)) if is_whole else None
                ends += [*found.low.to_pylist(), *found.high.to_pylist()] if found else [None]
            known = [end for end in ends if end is not None]
            self._bounds[name] = (min(known), max(known)) if len(known) == len(ends) else None
        return self._bounds[name]

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        schema, unreadable = self._strict_schema(self._common, names), dict[str, str]()
        constants, batched = functools.partial(self._constants, schema), BatchSurveys(self._files)
        # INT96's unit depends on all files.
        for batch in () if self.has_int96 else self._files.batches:
            batched.add(batch, constants, schema, conditions)
        wholes = {
            number: FilePartition(self._files[number], constants([number]), number)
            for number in np.flatnonzero(~batched.are_known).tolist()
            if self.opened_paths[number] not in self._twins
        }
        schema, alone = self._survey(schema, conditions, wholes, unreadable)
        if not (alone or batched.are_known.any()):
            raise _none_readable(unreadable)
        doubts = dict(self._common.doubts(names))
        for number, survey in reversed(alone.items()):  # the first file's warnings win
            doubts.update(survey.file.doubts(wholes[number].stored(schema)))
        sieve = Sieve.of(conditions, schema) if conditions else None
        found = SurveyedFiles(schema, self._files, constants, batched, alone, sieve).selection()
        return found._replace(
            unreadable=self._unreadable | unreadable,
            left_out=self._found.left_out,
            doubts=[*doubts.values()],
        )

    def stamps(self) -> dict[str, list[object]]:
        """Returns for each path values that change when its file, folder keys or Delta table do."""
        unreadable: dict[str, str] = {}
        found = self._for_each(self._revision, self._locations(range(len(self.paths))), unreadable)
        if not found:
            raise _none_readable(unreadable)
        return {
            path: [*found.get(number, (0, 0)), origin.keys, *_table_stamp(origin)]
            for number, (path, origin) in enumerate(self._found.files.items())
        }

    def twins(self) -> dict[str, str]:
        """Maps each path to the first one whose file adds the same to the common schema."""
        firsts, found = dict[object, str](), {}
        for path, file, origin in zip(self.opened_paths, self._files, self._origins, strict=True):
            if not (file.int96_columns or self._is_tidied or origin.table_schema is not None):
                kind = type(file), file.schema.serialize().to_pybytes()
                found[path] = firsts.setdefault(kind, path)
        return found

    def tidied(self, lowers_all: bool) -> FileSource | None:
        """Returns the source with its CSV tables of cells tidied, or None if none would change."""
        alone = {
            number: file.tidied(lowers_all) if isinstance(file, csv.CsvInput) else file
            for number, file in self._files.alone.items()
        }
        if alone == self._files.alone:
            return None
        other = copy.copy(self)
        other._files, other._is_tidied = self._files.with_alone(alone), True
        other._describe()
        return other

    def advice(self, problem: str) -> str:
        texts = (file.advice(problem) for file, _ in self._common.unlike)
        return self._common.advice(problem) or next(filter(None, texts), "")

    def require_same_columns(self) -> None:
        """Raises if keeping "every column" would lose one that the first file lacks."""
        if self._settings.columns is None:
            self._common.require_no_other(set(self._keys))

    def _open_all(self) -> OpenedFiles:
        """Opens the files. An `unopened` path gets its twin's `InputFile`."""
        paths, origins = self.paths, list(self._found.files.values())
        own = [number for number, path in enumerate(paths) if path not in self._twins]
        # A Delta table's files are Parquet, whatever the job says, and may need another unit.
        plain = [number for number in own if origins[number].table_schema is None]
        pin = Location("", self._settings.storage_options, None, here_and_now())
        batches = list(open_together(self._settings, paths, plain))
        left = sorted(set(own).difference(*(batch.numbers.tolist() for batch in batches)))
        alone = self._for_each(self._open, self._locations(left), self._unreadable)
        if not (alone or batches):
            raise _none_readable(self._unreadable)
        files = OpenedFiles(paths, alone, batches, pin)
        if not self._twins:
            return files
        numbers = {path: number for number, path in enumerate(files.paths)}
        if lost := [twin for twin in self._twins.values() if twin not in numbers]:
            raise FileError(self._unreadable[without_secrets(lost[0])])
        twins = {k: files[numbers[self._twins[p]]] for k, p in enumerate(paths) if p in self._twins}
        return OpenedFiles(paths, dict(sorted((alone | twins).items())), batches, pin)

    def _open(self, location: Location) -> InputFile:
        origin = self._found.files[location.path]
        if origin.table_schema is None:
            return open_input(self._settings, location)
        if origin.is_empty_table:
            return NoFiles(location, origin.table_schema)
        return open_parquet(location).in_microseconds()  # Delta's unit

    def _revision(self, location: Location) -> tuple[int, int | str]:
        return (0, 0) if self._found.files[location.path].is_empty_table else location.revision()

    def _locations(self, numbers: Iterable[int]) -> dict[int, Location]:
        options = self._settings.storage_options
        return {number: Location(self.paths[number], options) for number in numbers}

    def _describe(self) -> None:
        vars(self).pop("schema", None)
        common = self._common = self._common_to(self._files.varied())
        self._keys = {
            name: column
            for name, column in self._hive.items()
            if name not in common.names and name not in self._reserved
        }

    def _common_to(self, files: Mapping[int, InputFile]) -> CommonSchema:
        described = [
            Described(file, self._origins[k].table_schema or file.schema)
            for k, file in files.items()
        ]
        return CommonSchema(described, self._settings.union_by_name)

    def _strict_schema(self, common: CommonSchema, names: Sequence[str]) -> pa.Schema:
        return pa.schema(
            self.schema.field(name) if name in self._keys else common.field(name, strictly=True)
            for name in names
        )

    def _survey(
        self,
        schema: pa.Schema,
        conditions: Sequence[Program],
        wholes: Mapping[int, FilePartition],
        unreadable: dict[str, str],
    ) -> tuple[pa.Schema, dict[int, Survey]]:
        """Surveys each file alone.

        The returned schema may have another unit for INT96 timestamps.
        """
        wanted = set(schema.names) - self._keys.keys()

        def survey(whole: FilePartition) -> tuple[Survey, bool]:
            found = survey_alone(schema, conditions, whole)
            return found, int96.needs_microseconds(found, wanted)

        answers = self._for_each(survey, wholes, unreadable)
        surveys = {number: found for number, (found, _) in answers.items()}
        is_beyond = any(is_beyond for _, is_beyond in answers.values())
        if not (is_beyond or int96.fits_coarser_files(surveys, wanted)):
            return schema, surveys
        surveys = int96.in_microseconds(surveys, wanted)
        common = self._common_to({number: found.file for number, found in surveys.items()})
        return self._strict_schema(common, schema.names), surveys

    def _constants(self, schema: pa.Schema, numbers: Sequence[int] | Ints) -> dict[str, pa.Array]:
        """Returns the values of the columns that one file, or some alike ones, do not store."""
        origin = self._origins[numbers[0]]
        constants = {name: column.take(numbers) for name, column in self._keys.items()}
        if origin.table_schema is not None or self._common.by_name:
            file = self._files[numbers[0]]
            stored = Names(file.schema.names)
            for field in (field for field in schema if field.name not in constants):
                if field.name in origin.table_values:
                    value = pa.table({field.name: origin.table_values[field.name]})
                    constants[field.name] = conformed_arrow(value, pa.schema([field]))[0].chunk(0)
                elif field.name not in stored.places:
                    if origin.table_schema is not None and stored.alike(field.name):
                        raise FileError(
                            f"{file.location}: it spells its table's column {field.name!r} "
                            "in another case"
                        )
                    constants[field.name] = self._in_place_of(field, numbers)
        return constants

    def _in_place_of(self, field: pa.Field, numbers: Sequence[int] | Ints) -> pa.Array:
        """Returns the values of a column that only other files store: a folder's key, or null."""
        keys = None if field.name in self._reserved else self._hive.get(field.name)
        if keys is None or (key := keys.take(numbers)).null_count == len(numbers):
            return pa.nulls(len(numbers))
        # The cast goes through text, or day=20240101 would be taken for a count of seconds.
        key = key if key.type == pa.binary() else key.cast(pa.string())
        try:
            return hive.as_type(key, field.type)
        except pa.ArrowException:
            for number in numbers[:-1]:  # the first that does not fit is named
                self._in_place_of(field, [number])
            raise UsageError(
                f"input.path: column {field.name!r} is {field.type} in other files, "
                f"but a folder of {self._files[numbers[-1]].location} makes it {key[-1].as_py()!r}"
            ) from None

    def _for_each(
        self,
        function: Callable[[Any], Answer],
        items: Mapping[int, Location | FilePartition],
        unreadable: dict[str, str],
    ) -> dict[int, Answer]:
        """Calls `function` on the items in parallel.

        Those that are skipped go into `unreadable`.
        """

        def attempt(item: Location | FilePartition) -> Answer | FileError:
            try:
                return with_retries(lambda: function(item))
            except FileError as error:
                if self._skips:
                    return error
                raise

        answers, found = in_parallel(attempt, [*items.values()]) if items else [], {}
        for (number, item), answer in zip(items.items(), answers, strict=True):
            if isinstance(answer, FileError):
                place = item if isinstance(item, Location) else item.file.location
                unreadable[str(place)] = str(answer)
            else:
                found[number] = answer
        return found


def _none_readable(unreadable: Mapping[str, str]) -> FileError:
    return FileError(f"no file can be read; the first: {next(iter(unreadable.values()))}")


def _table_stamp(origin: discovery.FoundFile) -> list[object]:
    if origin.table_schema is None:
        return []
    values = {name: str(value[0]) for name, value in origin.table_values.items()}
    return [zlib.crc32(origin.table_schema.serialize()), values]
