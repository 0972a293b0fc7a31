"""The keys of a job's `output`."""

from __future__ import annotations

import re
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from tailrace.kernels.formats.choice import problem_with_compression
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.job.config.values import (
    Names,
    PathText,
    Section,
    StorageOptions,
    as_list,
)

_FOLDER_KEY = re.compile(r"(?![_.])[^/\\=%:?*\[\]]{1,50}")


class Output(Section):
    """Where and how the result is written."""

    path: PathText
    """The folder to write, or its URL."""
    format: Literal["parquet", "vortex", "csv"] = "parquet"
    """The format of the files."""
    escape_formulas: bool = True
    """In CSV, put an apostrophe before text that a spreadsheet would run as a formula."""
    compression: Literal["snappy", "zstd", "none"] = "snappy"
    """The codec, for Parquet only."""
    partition_by: Annotated[Names, BeforeValidator(as_list)] | None = None
    """Columns whose values name `key=value` folders."""
    storage_options: StorageOptions | None = Field(None, repr=False)
    """Options for the fsspec file system of a URL, such as credentials."""

    @pydantic.model_validator(mode="after")
    def _compresses_only_parquet(self) -> Self:
        if problem := problem_with_compression(self.format, self.compression):
            raise ValueError(problem)
        return self

    @pydantic.field_validator("path")
    @classmethod
    def _writable(cls, path: str) -> str:
        if path.startswith(("http://", "https://")):
            raise ValueError("HTTP cannot list or write a folder; use a store's URL, such as s3://")
        return path

    @pydantic.field_validator("partition_by")
    @classmethod
    def _fit_for_folders(cls, keys: list[str] | None) -> list[str] | None:
        for key in keys or ():
            if not (_FOLDER_KEY.fullmatch(key) and key.isprintable()):
                raise ValueError(
                    f"readers would not find {key!r} in a folder's name; a key has up to 50 "
                    "characters, none of / \\ = % : ? * [ ], and no _ or . at its start"
                )
        return keys

    @pydantic.field_serializer("path", when_used="json")
    def _without_secrets(self, path: str) -> str:
        return without_secrets(path)
