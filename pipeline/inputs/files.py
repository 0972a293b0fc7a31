"""A job's files as one data set."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from tailrace.kernels.columns.conform import empty_table, repeated
from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import common_column
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.urls import file_name
from tailrace.pipeline import config
from tailrace.pipeline.inputs import arrow, csv
from tailrace.pipeline.inputs.discovery import find_files, hive_columns, searched_folders
from tailrace.pipeline.inputs.file import InputFile, Location, Survey
from tailrace.pipeline.inputs.parquet import ParquetInput
from tailrace.pipeline.inputs.source import Reading, selected
from tailrace.pipeline.inputs.vortex import VortexInput
from tailrace.pipeline.partitions import Sizing

Found = TypeVar("Found")

_MAGIC = {b"VTXF": "vortex", b"PAR1": "parquet", arrow.FILE_MAGIC: "arrow", b"\xff" * 4: "arrow"}
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_READERS: dict[str, Callable[[Location], InputFile]] = {
    "vortex": VortexInput,
    "parquet": ParquetInput,
    "arrow": arrow.ArrowInput,
}
_NEVER = Program((Instruction("literal", pa.bool_(), detail=0),), (0,))


@dataclass(frozen=True, eq=False)
class FilePartition:
    file: InputFile
    constants: dict[str, pa.Array]  # the columns that come from the names of its folders
    ranges: Sequence[range]

    @property
    def rows(self) -> int:
        return sum(map(len, self.ranges))

    def __str__(self) -> str:
        return "rows {start:,} to {stop:,} of {path}".format(**self.place())

    def place(self) -> dict[str, Any]:
        start, stop = (self.ranges[0].start, self.ranges[-1].stop) if self.ranges else (0, 0)
        return {"path": str(self.file.location), "start": start, "stop": stop}

    def sent(self, client: object) -> FilePartition:
        return self

    def load(self, device: Device | None, schema: pa.Schema) -> Table:
        if not self.ranges:
            return empty_table(device, schema)
        return self.completed(self.file.load(device, self.stored(schema), self.ranges), schema)

    def stored(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(field for field in schema if field.name not in self.constants)

    def completed(self, table: Table, schema: pa.Schema) -> Table:
        fields = [field for field in schema if field.name in self.constants]
        columns = [repeated(table.device, self.constants[f.name], len(table)) for f in fields]
        return table.with_columns(fields, columns).select(schema.names)


class FileSource:
    def __init__(
        self, settings: config.Input, folder: Path, reserved: Collection[str] = ()
    ) -> None:
        """A folder's key becomes no column if the files have that name, or it is `reserved`."""
        found = find_files(settings.path, folder, settings.storage_options)
        locations = [Location(path, settings.storage_options) for path in found]
        self.paths, self.folders = list(found), searched_folders(settings.path, folder)
        self._files = _in_parallel(functools.partial(_open, settings), locations)
        first = self._files[0]
        keys = hive_columns(list(found.values())) if settings.hive else {}
        self._keys = {
            name: keys[name] for name in keys if name not in {*first.schema.names, *reserved}
        }
        fields = [
            self._common_field(name, strictly=False) for name in dict.fromkeys(first.schema.names)
        ]
        fields += [pa.field(name, column.type) for name, column in self._keys.items()]
        self._is_whole = settings.columns is None
        self.schema = selected(pa.schema(fields), settings.columns, str(first.location))

    def reading(self, names: Sequence[str], conditions: Sequence[Program]) -> Reading:
        schema = self.common_schema(names)
        wholes = [self._whole(number) for number in range(len(self._files))]
        surveys = _in_parallel(functools.partial(_survey, schema, conditions), wholes)

        def partitions(sizing: Sizing) -> list[FilePartition]:
            return [
                FilePartition(
                    whole.file, whole.constants, part_of(found.ranges, part.start, part.stop)
                )
                for whole, found in zip(wholes, surveys, strict=True)
                for part in sizing.cut(found.extent)
            ] or wholes[:1]

        rows = sum(survey.extent.rows for survey in surveys)
        return Reading(schema, rows, sum(survey.bytes_skipped for survey in surveys), partitions)

    def require_same_columns(self) -> None:
        """For a job that keeps every column, and so would lose one that the first file lacks."""
        known = {*self._files[0].schema.names, *self._keys}
        for file in self._files if self._is_whole else ():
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
        return FilePartition(self._files[number], constants, [])

    def _common_field(self, name: str, strictly: bool) -> pa.Field:
        """A column that nothing reads may differ, so the first look at the schema is not strict."""
        holder = self._files[0]
        field, is_inferred = _field(holder, name, strictly), holder.types_are_inferred
        assert field is not None
        for file in self._files[1:]:
            other = _field(file, name, strictly)
            is_inferred &= file.types_are_inferred
            merged = None if other is None else _merged(field, other, is_inferred)
            if merged is None and strictly:
                own = holder.schema.field(name).type
                raise _conflict(name, holder, own, file, None if other is None else other.type)
            if merged is not None:
                holder, field = file if merged.type != field.type else holder, merged
        return field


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


def _open(settings: config.Input, location: Location) -> InputFile:
    kind = settings.format or _format_of(location)
    if kind == "csv":
        return csv.CsvInput(location, settings.csv or config.CsvOptions())
    return _READERS[kind](location)


def _format_of(location: Location) -> str:
    name = file_name(location.path).lower()
    if name.endswith(".vortex"):
        return "vortex"
    with location.open() as stream:
        start = stream.read(8)
    found = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
    if found != "vortex" and csv.SUFFIX.search(name):
        return "csv"
    if found := found or _SUFFIXES.get(Path(name).suffix):
        return found
    raise FileError(
        f"{location}: it is not a Vortex file, nor Parquet or Arrow; if it is CSV, set input.format"
    )


def _survey(schema: pa.Schema, conditions: Sequence[Program], whole: FilePartition) -> Survey:
    statistics = {name: Statistics.of_constant(value) for name, value in whole.constants.items()}
    if statistics and not possible_zones(conditions, statistics)[1].any():
        conditions = [_NEVER]
    return whole.file.survey(whole.stored(schema), conditions)


def _in_parallel(function: Callable[[Any], Found], items: Sequence[Any]) -> list[Found]:
    if len(items) == 1:
        return [function(items[0])]
    threads = ThreadPoolExecutor(min(usable_cores(), 16), "tailrace-inputs")
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)
