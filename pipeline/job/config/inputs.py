"""The keys of a job's `input`."""

from __future__ import annotations

import codecs
from typing import Annotated, Literal

import pydantic
from pydantic import BeforeValidator, Field

from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config.values import (
    Character,
    Names,
    PathText,
    Section,
    StorageOptions,
    Whole,
    as_list,
)


class CsvOptions(Section):
    """How to read CSV files."""

    delimiter: Character | None = None
    """The character between values. By default it is guessed from the first lines."""
    decimal_point: Character = "."
    """The character before a number's fraction."""
    encoding: str = "utf-8"
    """Any text encoding that Python knows."""
    skip_rows: Annotated[Whole, Field(ge=0)] = 0
    """The number of lines before the header."""
    skip_empty_rows: bool | None = None
    """Leave out rows that hold only delimiters and spaces."""
    column_names: Names | None = None
    """The names of the columns, for files without a header."""
    null_values: list[str] | None = None
    """The values that stand for null, in place of PyArrow's list."""
    types: dict[str, str] = {}
    """SQL types for some columns, in place of the inferred ones, as in {zip: varchar}."""
    timestamp_parsers: Annotated[list[str], BeforeValidator(as_list)] | None = None
    """`strptime` formats to try before ISO 8601."""

    @pydantic.field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            " ".encode(encoding)
        except LookupError:
            raise ValueError(f"there is no text encoding {encoding!r}") from None
        return codecs.lookup(encoding).name


class Reading(Section):
    """The keys of `input` that apply to tables in memory too."""

    columns: Names | None = None
    """The columns to start from. By default, all of them."""
    partition_rows: Annotated[Whole, Field(ge=1)] | None = None
    """The most rows in a partition. By default, partitions are cut by their decoded size."""

    @property
    def prunes(self) -> bool:
        return isinstance(self, Input) and self.prune


class Input(Reading):
    """Files that are read as one table."""

    path: Annotated[list[PathText], BeforeValidator(as_list), Field(min_length=1)]
    """A file, a folder, a glob or a URL, or a list of them."""
    format: Literal["vortex", "parquet", "arrow", "csv", "jsonl"] | None = None
    """The files' format, where their names and contents do not tell."""
    prune: bool = True
    """Skip the rows that the files' statistics show to fail a filter."""
    hive: bool = True
    """Make a column of each `key=value` folder."""
    hive_types: dict[str, str] = {}
    """SQL types for those columns, in place of the inferred ones."""
    union_by_name: bool = False
    """Allow columns that only some files have. They are null in the other files' rows."""
    csv: CsvOptions | None = None
    """How to read CSV files."""
    storage_options: StorageOptions | None = Field(None, repr=False)
    """Options for the fsspec file system of a URL, such as credentials."""

    @pydantic.field_serializer("path", when_used="json")
    def _without_secrets(self, paths: list[str]) -> list[str]:
        return [without_secrets(path) for path in paths]
