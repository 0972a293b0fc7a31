"""The columns that `key=value` folders stand for."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, unquote_to_bytes

import pyarrow as pa

from tailrace.kernels.compute.expressions.sql import parse_type
from tailrace.kernels.errors import UsageError

FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_HIVE_NULL, _SQL_NULL = "__HIVE_DEFAULT_PARTITION__", "NULL"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_keys(pattern: str, file: str) -> dict[str, str]:
    """Those that a pattern leads into, and those of its own that come directly before them.

    The values are as the folders spell them.
    """
    folders, fixed = file.split("/")[:-1], pattern.rstrip("/").split("/")
    shared = len(list(itertools.takewhile(bool, map(operator.eq, folders, fixed))))
    while shared and FOLDER.fullmatch(folders[shared - 1]):
        shared -= 1
    matches = map(FOLDER.fullmatch, folders[shared:])
    return {unquote(match[1], errors="surrogateescape"): match[2] for match in matches if match}


def key_columns(
    folders: Sequence[Mapping[str, str]], types: Mapping[str, str], by_name: bool
) -> dict[str, pa.Array]:
    """A value per file, for each key that every file has or, with `by_name`, that any has."""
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
        values = _values(spelt, nulls=(_HIVE_NULL, _SQL_NULL))
        columns[key] = _typed(key, values, types[key]) if key in types else _inferred(values)
        # A writer that spells null in Hive's way means the word by NULL.
        if columns[key].type == pa.string() and _HIVE_NULL in spelt:
            columns[key] = _values(spelt, nulls=(_HIVE_NULL,))
    return columns


def as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A key's values in another type. One that it cannot hold is an ArrowException."""
    if values.type == pa.string() and pa.types.is_integer(kind):
        values = values.cast(pa.decimal128(38))  # directly, 0xFFFFFFFF would become -1
    return values.cast(kind)


def _values(spelt: Sequence[str | None], nulls: Sequence[str]) -> pa.Array:
    """Text; or bytes if any is not UTF-8, so that those that differ stay apart."""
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


def _typed(key: str, values: pa.Array, name: str) -> pa.Array:
    try:
        return as_type(values, parse_type(name))
    except (pa.ArrowException, UsageError) as error:
        raise UsageError(f"input.hive_types.{key}: {error}") from None
