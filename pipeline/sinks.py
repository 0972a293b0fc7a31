"""The output folder: Parquet parts in input order, then the report, each appearing whole."""

from __future__ import annotations

import contextlib
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.errors import FileError, UsageError
from tailrace.pipeline.parquet_types import conform

REPORT_NAME = "_report.json"
_NAME = rf"(part-[0-9]{{5,}}\.parquet|{re.escape(REPORT_NAME)})"
_OURS = re.compile(rf"{_NAME}|\.{_NAME}\.[0-9a-f]{{32}}\.tmp")


@dataclass(frozen=True)
class Part:
    path: Path
    schema: pa.Schema  # from `storable_schema`


def part_name(index: int, count: int) -> str:
    return f"part-{index:0{max(5, len(str(count - 1)))}}.parquet"


def check_output(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"output.path: {folder} is a file; the output is a folder of parts")
    with _naming(folder):
        if _earlier_output(folder) and not overwrite:
            raise UsageError(
                f"output.path: {folder} already holds an output; choose another folder, "
                "or replace it with --overwrite (overwrite=True in Python)"
            )


def prepare_output(folder: Path, overwrite: bool) -> None:
    """The report goes first, so that a folder with parts missing never looks complete."""
    check_output(folder, overwrite)
    with _naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(_earlier_output(folder), key=lambda path: path.name != REPORT_NAME):
            path.unlink()


def write_part(table: pa.Table, part: Part) -> None:
    with _atomically(part.path) as draft, draft.open("wb") as file:
        # Trying a dictionary on real-valued columns only costs time.
        coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        pq.write_table(conform(table, part.schema), file, use_dictionary=coded)


def read_output(folder: Path, report: Mapping[str, Any], schema: pa.Schema) -> list[pa.Table]:
    """The parts that the run of `report` wrote, in the types that Parquet has no form for too."""
    with _naming(folder / REPORT_NAME):
        if json.loads((folder / REPORT_NAME).read_bytes()) != report:
            raise FileError(f"{folder} now holds the output of another run")
    parts = []
    for partition in report["partitions"]:
        path = folder / partition["part"]
        with _naming(path), path.open("rb") as file:
            parts.append(conform(pq.ParquetFile(file).read(), schema))
    return parts


def write_report(folder: Path, report: Mapping[str, Any]) -> None:
    with _atomically(folder / REPORT_NAME) as draft:
        draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def _earlier_output(folder: Path) -> list[Path]:
    return (
        [path for path in folder.iterdir() if _OURS.fullmatch(path.name)] if folder.exists() else []
    )


@contextlib.contextmanager
def _atomically(path: Path) -> Iterator[Path]:
    # Dask may run a task twice, so each attempt has a draft of its own.
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    with _naming(path):
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
