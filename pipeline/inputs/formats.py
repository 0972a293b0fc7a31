"""Finds a file's format, and opens it with that format's reader."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tailrace.kernels.errors import FileError
from tailrace.kernels.storage import many_files
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.urls import file_name, is_url, remote_info
from tailrace.pipeline.inputs import arrow, csv, suffixes
from tailrace.pipeline.inputs.alike import FEWEST_FILES, Alike, Batch, open_alike
from tailrace.pipeline.inputs.file import InputFile
from tailrace.pipeline.inputs.json_lines import JsonLinesInput
from tailrace.pipeline.inputs.vortex import VortexInput
from tailrace.pipeline.job import config


def open_parquet(location: Location) -> InputFile:
    from tailrace.pipeline.inputs.parquet import ParquetInput  # it is slow to import

    return ParquetInput(location)


_MAGIC = {b"VTXF": "vortex", b"PAR1": "parquet", arrow.FILE_MAGIC: "arrow", b"\xff" * 4: "arrow"}
_ENCRYPTED_PARQUET = b"PARE"  # text may start so too
_READERS: dict[str, Callable[[Location], InputFile]] = {
    "vortex": VortexInput,
    "parquet": open_parquet,
    "arrow": arrow.ArrowInput,
    "jsonl": JsonLinesInput,
}


def open_input(settings: config.Input, location: Location) -> InputFile:
    kind = settings.format or _format_of(location)
    if kind == "csv":
        return csv.CsvInput(location, settings.csv or config.CsvOptions())
    return _READERS[kind](location)


def open_together(
    settings: config.Input, paths: Sequence[str], numbers: Iterable[int]
) -> Iterator[Batch]:
    """Opens as many of the files as it can in batches, which is many times quicker."""
    kinds = [
        None if "://" in path else settings.format or path.rpartition(".")[2] for path in paths
    ]
    for kind, run in itertools.groupby(numbers if many_files.HAS_STATX else (), kinds.__getitem__):
        if kind in ("vortex", "parquet") and len(own := list(run)) >= FEWEST_FILES:
            yield from open_alike(_alike_of(kind), paths, own)


def _alike_of(kind: str) -> type[Alike[Any]]:
    """Imports a format's `Alike` only now, since jobs with few files start sooner without it."""
    if kind == "vortex":
        from tailrace.pipeline.inputs.alike_vortex import AlikeVortex

        return AlikeVortex
    from tailrace.pipeline.inputs.alike_parquet import AlikeParquet

    return AlikeParquet


def format_by_content(location: Location) -> str | None:
    """Returns the format that the first bytes show, if any, or "" for an empty file."""
    if is_url(location.path):
        remote_info(location.path, location.storage_options)  # it refuses a file of unknown size
    with location.open() as stream:
        start = stream.read(8)
        if (
            start.startswith(_ENCRYPTED_PARQUET)
            and stream.read_at(4, stream.size() - 4) == start[:4]
        ):
            return "parquet"
    found = (kind for magic, kind in _MAGIC.items() if start.startswith(magic))
    return next(found, None) if start else ""


def _format_of(location: Location) -> str:
    name = file_name(location.path).lower()
    if name.endswith(".vortex"):
        return "vortex"
    found, text = format_by_content(location), suffixes.text_suffix(location.path)
    if found != "vortex" and text:
        return "jsonl" if "json" in text else "csv"
    if (found := found or suffixes.data_format(name)) in _READERS:
        return str(found)
    raise FileError(
        f"{location}: it is not a Vortex file, nor Parquet or Arrow; "
        "if it is CSV or JSON Lines, set input.format"
    )
