"""A job's input files and their common schema."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.errors import UsageError
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import OUT_ROW, locate
from tailrace.kernels.vortex.limits import naming

# Nothing in a file's tail says how large its strings and lists are when decoded.
_ASSUMED_COMPRESSION = 4
_ASSUMED_OVERHEAD_BYTES = 16


@dataclass(frozen=True)
class InputFile:
    path: str
    rows: int
    schema: pa.Schema
    row_bytes: float  # decoded; an estimate
    chunk_starts: NDArray[np.int64]  # ascending
    chunks_starting: NDArray[np.int64]  # how many columns start a chunk at each


def find_files(patterns: Sequence[str], folder: Path) -> list[str]:
    """In the order of the patterns; a folder's or a glob's files by name, with 2 before 10."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if "://" in pattern:
            raise UsageError(f"input.path: this version reads only local files, not {pattern}")
        expanded = os.path.expanduser(pattern)
        path = os.path.join(folder, expanded)
        # A name that exists is itself, even if it has brackets.
        matches = (
            [expanded]
            if os.path.exists(path)
            else glob.glob(expanded, root_dir=folder, recursive=True)
        )
        files = {file for match in matches for file in _files_at(os.path.join(folder, match))}
        if not files:
            raise UsageError(f"input.path: there is no Vortex file at {path}")
        for file in sorted(files, key=_natural_order):
            found.setdefault(os.path.realpath(file), os.path.normpath(file))
    return list(found.values())


def first_schema(path: str, names: Sequence[str] | None) -> pa.Schema:
    with VortexFile(path) as file:
        return pa.schema(file.fields(file.select(names) if names else file.columns))


def inspect(path: str, names: Sequence[str] | None) -> InputFile:
    with VortexFile(path) as file, naming(path):
        columns = file.select(names)
        starts, row_bytes = [np.empty(0, np.int64)], 0.0
        for column in columns:
            located = locate(file, column, 0, file.num_rows)
            starts += [table[OUT_ROW] for table in located.chunk_tables(with_dictionary=False)]
            stored = file.segment_lengths[located.segments()].sum() / max(file.num_rows, 1)
            row_bytes += (
                column.dtype.width or _ASSUMED_COMPRESSION * stored + _ASSUMED_OVERHEAD_BYTES
            )
        boundaries = np.unique(np.concatenate(starts), return_counts=True)
        return InputFile(
            path, file.num_rows, pa.schema(file.fields(columns)), row_bytes, *boundaries
        )


def common_schema(files: Sequence[InputFile]) -> pa.Schema:
    """Files may differ in the order of their columns and in whether those can be null."""
    first = files[0]
    fields = {field.name: field for field in first.schema}
    for file in files[1:]:
        types = dict(zip(file.schema.names, file.schema.types, strict=True))
        for name in (*fields, *types):
            expected = fields[name].type if name in fields else None
            if types.get(name) != expected:
                raise UsageError(
                    f"input.path: column {name!r} is {_described(expected)} in {first.path} "
                    f"but {_described(types.get(name))} in {file.path}"
                )
        for field in file.schema:
            if field.nullable:
                fields[field.name] = field
    return pa.schema(fields.values())


def _described(kind: pa.DataType | None) -> str:
    return "absent" if kind is None else str(kind)


def _files_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    inside = (
        os.path.join(path, name) for name in glob.glob("**/*.vortex", root_dir=path, recursive=True)
    )
    return [file for file in inside if not os.path.isdir(file)]


def _natural_order(path: str) -> tuple[list[int | str], str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path
