"""Which reader a file gets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tailrace.kernels.errors import FileError
from tailrace.kernels.storage.urls import file_name
from tailrace.pipeline.inputs import arrow, csv
from tailrace.pipeline.inputs.file import InputFile, Location
from tailrace.pipeline.inputs.parquet import ParquetInput
from tailrace.pipeline.inputs.vortex import VortexInput
from tailrace.pipeline.job import config

_MAGIC = {b"VTXF": "vortex", b"PAR1": "parquet", arrow.FILE_MAGIC: "arrow", b"\xff" * 4: "arrow"}
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_READERS: dict[str, Callable[[Location], InputFile]] = {
    "vortex": VortexInput,
    "parquet": ParquetInput,
    "arrow": arrow.ArrowInput,
}


def open_input(settings: config.Input, location: Location) -> InputFile:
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
