"""Types of the arguments that the public calls pass on to a job, for editors to show."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import DTypeLike

from tailrace.kernels.columns.hints import TableLike, Values

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Data: TypeAlias = Paths | TableLike | Values  # A data set counts as an Arrow stream.
Parameter: TypeAlias = (
    str | float | Decimal | datetime.date | datetime.time | datetime.timedelta | None
)
ExecutorName: TypeAlias = Literal["dask", "local"] | str


class CsvKeywords(TypedDict, total=False):
    """How CSV files are read. docs/files.md explains each key."""

    delimiter: str | None
    decimal_point: str
    encoding: str
    skip_rows: int
    skip_empty_rows: bool | None
    column_names: list[str] | None
    null_values: list[str] | None
    types: dict[str, str]
    timestamp_parsers: str | list[str] | None


class FileKeywords(TypedDict, total=False):
    """The keys of a job's `input` that `read` and `scan` both take as further keywords."""

    format: Literal["vortex", "parquet", "arrow", "csv", "jsonl"] | str | None
    hive: bool
    hive_types: dict[str, str]
    union_by_name: bool
    csv: CsvKeywords | dict[str, Any] | None


class ScanKeywords(FileKeywords, total=False):
    """The keys of a job's `input` that `scan` takes as further keywords."""

    partition_rows: int | None
    prune: bool
    storage_options: Mapping[str, Any] | None


class KernelKeywords(TypedDict, total=False):
    """The optional keys of a `kernel` step. docs/device.md explains each."""

    arguments: Sequence[float] | float
    template: Sequence[DTypeLike | int]
    constants: dict[str, float]
    block: int | None
    shared: int
