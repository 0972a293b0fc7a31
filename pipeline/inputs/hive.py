"""The columns that `key=value` folders stand for."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

import pyarrow as pa

from tailrace.kernels.compute.expressions.sql import parse_type
from tailrace.kernels.errors import FileError, TransientError, UsageError
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.transient import with_retries
from tailrace.pipeline.inputs.parallel import in_parallel

FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)
HIVE_NULL, _SQL_NULL = "__HIVE_DEFAULT_PARTITION__", "NULL"
_OUR_PART = re.compile(r"part-[0-9]{5,}(_[0-9]{5,})?\.(parquet|vortex|csv)")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_keys(pattern: str, file: str) -> dict[str, str]:
    """Returns the keys and values of a file's `key=value` folders.

    The folders that count are those below the pattern's fixed start, and any at the end of that
    start. The values are as the folders spell them.
    """
    folders, fixed = file.split("/")[:-1], pattern.rstrip("/").split("/")
    shared = len(list(itertools.takewhile(bool, map(operator.eq, folders, fixed))))
    while shared and FOLDER.fullmatch(folders[shared - 1]):
        shared -= 1
    matches = map(FOLDER.fullmatch, folders[shared:])
    return {unquote(match[1], errors="surrogateescape"): match[2] for match in matches if match}


def possible_outputs(path: str) -> list[str]:
    """Returns the output folders that a file named like a part may belong to, nearest first."""
    folder, _, name = path.rpartition("/")
    folders = [folder] if _OUR_PART.fullmatch(name) else []
    while folders and FOLDER.fullmatch(folders[-1].rpartition("/")[2]):
        folders.append(folders[-1].rpartition("/")[0])
    return folders


def recorded_types(
    paths: Sequence[str], folders: Sequence[Mapping[str, str]], options: Mapping[str, Any] | None
) -> dict[str, pa.DataType]:
    """Returns the keys' types, if all keyed files lie in outputs whose reports agree on them."""
    outputs = [possible_outputs(path) for path, keys in zip(paths, folders, strict=True) if keys]
    if not (outputs and all(outputs)):
        return {}

    def types_in(folder: str) -> dict[str, pa.DataType]:
        try:
            with Location(f"{folder}/_report.json", options).open() as file:
                names = json.loads(file.read())["partition_by"]
                return {key: pa.type_for_alias(name) for key, name in names.items()}
        except TransientError:
            raise
        except FileError:
            return {}

    def of_output(folders: Sequence[str]) -> dict[str, pa.DataType]:
        """Reads the outermost report, since an output may itself lie in `key=value` folders."""
        found = (with_retries(functools.partial(types_in, f)) for f in reversed(folders[1:]))
        return next(filter(None, found), {})

    # One file speaks for all below the same folder, so that a report is read only once.
    types = in_parallel(of_output, list({found[-1]: found for found in outputs}.values()))
    return {key: kind for key, kind in types[0].items() if all(t.get(key) == kind for t in types)}


def key_columns(
    folders: Sequence[Mapping[str, str]],
    types: Mapping[str, str],
    by_name: bool,
    recorded: Mapping[str, pa.DataType],
) -> dict[str, pa.Array]:
    """Returns a column for each key of all files (or any, with `by_name`), with a value per file.

    Its type is the one that the job names, or else that which its writer `recorded`, or a guess.
    """
    keys = dict.fromkeys(key for found in folders for key in found)
    names = [key for key in keys if by_name or all(key in found for found in folders)]
    if unknown := types.keys() - names:
        listed = ", ".join(names) or "none"
        raise UsageError(
            f"input.hive_types: {min(unknown)!r} is not a key of every file's folders; "
            f"they have {listed}"
        )
    columns = {}
    for key in names:
        try:
            key.encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"input.path: the folder key {key!r} is not UTF-8; set input.hive to false"
            ) from None
        spelt = [found.get(key) for found in folders]
        values = _values(spelt, nulls=(HIVE_NULL, _SQL_NULL))
        columns[key] = _typed(key, values, types[key]) if key in types else _inferred(values)
        if key in recorded and key not in types:
            columns[key] = _as_recorded(values, recorded[key], columns[key])
        # If the writer spells null in Hive's way, then NULL is an ordinary word.
        if columns[key].type == pa.string() and HIVE_NULL in spelt:
            columns[key] = _values(spelt, nulls=(HIVE_NULL,))
    return columns


def as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Casts a key's values. One that the type cannot hold raises an ArrowException."""
    if values.type == pa.string() and pa.types.is_integer(kind):
        values = values.cast(pa.decimal128(38))  # directly, 0xFFFFFFFF would become -1
    return values.cast(kind)


def _values(spelt: Sequence[str | None], nulls: Sequence[str]) -> pa.Array:
    """Returns the values as text or, if any is not UTF-8, as bytes, so that they stay distinct."""
    data = [
        None if text is None or text in nulls else unquote_to_bytes(os.fsencode(text))
        for text in spelt
    ]
    values = pa.array(data, pa.binary())
    with contextlib.suppress(pa.ArrowInvalid):
        return values.cast(pa.string())
    return values


def _inferred(values: pa.Array) -> pa.Array:
    known = values.drop_null().to_pylist()
    if known and values.type == pa.string():
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(
                pa.int64() if all(map(_WHOLE_NUMBER.fullmatch, known)) else pa.date32()
            )
    return values


def _as_recorded(values: pa.Array, kind: pa.DataType, guess: pa.Array) -> pa.Array:
    """Casts to the recorded type, unless a folder has a name that its writer would not give."""
    with contextlib.suppress(pa.ArrowException):
        typed = as_type(values, kind)
        if typed.cast(pa.string()) == values:
            return typed
    return guess


def _typed(key: str, values: pa.Array, name: str) -> pa.Array:
    try:
        return as_type(values, parse_type(name))
    except (pa.ArrowException, UsageError) as error:
        raise UsageError(f"input.hive_types.{key}: {error}") from None
