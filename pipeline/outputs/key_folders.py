"""The `key=value` folders of an output with `partition_by`, as Hive lays them out.

The keys are not stored in the parts, because PyArrow refuses a folder whose files have them too.
"""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.split import split
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.runtime import stopwatch
from tailrace.pipeline.inputs.hive import HIVE_NULL, as_type

MAX_FOLDERS = 10_000
_MAX_NAME_BYTES = 255
_DAY_MILLISECONDS = 86_400_000
_TEXT = (pa.string(), pa.large_string())
_DATE = re.compile(r"(?!0000)[0-9]{4}-[0-9]{2}-[0-9]{2}")
# DuckDB takes such text for a null, or for a number or a date that is spelt otherwise. It leaves a
# value alone if any of its characters is escaped.
_MISREAD = re.compile(
    r"null|-?(inf|infinity|epoch|0[xb][0-9a-f_]+|[0-9]+-[0-9]+-[0-9]+)|-0[0-9_]*", re.IGNORECASE
)


@dataclass(frozen=True)
class KeyFolders:
    """The columns whose values name an output's folders, outermost first."""

    keys: Sequence[str]

    def stored(self, schema: pa.Schema) -> pa.Schema:
        """Returns the columns that parts hold. Raises a UsageError for keys that cannot be used."""
        names = Names(schema.names)
        for key in self.keys:
            try:
                kind = schema.field(names.index(key, "the result")).type
            except UsageError as error:
                raise _refusal(str(error)) from None
            if not _can_name_folders(kind):
                raise _refusal(
                    f"column {key!r} is {kind}, which a folder's name does not give back; "
                    "derive text, an integer, a date or a bool from it"
                )
            if others := [name for name in names.alike(key) if name != key]:
                raise _refusal(f"other engines would take {key!r} for the column {others[0]!r}")
        if len(schema) == len(self.keys):
            raise _refusal("it takes every column, and leaves none for the parts")
        return pa.schema(field for field in schema if field.name not in self.keys)

    def types(self, schema: pa.Schema) -> dict[str, str]:
        """Returns the keys' types for the report, from which a later read restores them."""
        return {key: str(schema.field(key).type).removeprefix("large_") for key in self.keys}

    def split(self, table: Table) -> Iterator[tuple[str, Table]]:
        """Yields each folder that gets rows, ending in a slash, and its rows without the keys."""
        if not len(table):
            return
        rest = table.select(self.stored(table.schema).names)
        with stopwatch.stage("split"):
            groups = keys_of(table.device, [table[key] for key in self.keys], len(table)).group()
            self.require_few(groups.size)
            levels = map(_folder_names, self.keys, (column.to_arrow() for column in groups.keys))
            folders = ["/".join(names) + "/" for names in zip(*levels, strict=True)]
        pieces = split(rest, groups)
        for folder in folders:
            with stopwatch.stage("split"):
                piece = next(pieces)
            yield folder, piece

    def require_few(self, folders: int) -> None:
        if folders > MAX_FOLDERS:
            raise _refusal(
                f"{', '.join(self.keys)} would take at least {folders:,} folders, and a run writes "
                f"to at most {MAX_FOLDERS:,}; choose a coarser key"
            )

    def restored(self, part: str, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """Adds the keys to a table that was read from that part, in their places in `schema`."""
        values = dict(zip(self.keys, _values(part), strict=True))
        for place in sorted(map(schema.get_field_index, self.keys)):
            field = schema.field(place)
            column = pa.nulls(len(table), field.type)
            if (text := values[field.name]) is not None:
                column = pa.repeat(as_type(pa.array([text]), field.type)[0], len(table))
            table = table.add_column(place, field, column)
        return table

    def warn_of_lost_spelling(self, parts: Iterable[str], schema: pa.Schema) -> None:
        """Warns of text keys that PyArrow would read back as numbers, such as "007".

        It guesses a key's type after undoing any escapes, so no spelling can prevent that.
        """
        for key, values in zip(self.keys, zip(*map(_values, parts), strict=True), strict=False):
            texts = sorted(set(filter(lambda text: text is not None, values)))
            if schema.field(key).type not in _TEXT:
                continue
            with contextlib.suppress(pa.ArrowInvalid):
                numbers = pa.array(texts, pa.string()).cast(pa.int32()).to_pylist()
                if lost := [pair for pair in zip(texts, numbers, strict=True) if _differs(*pair)]:
                    warnings.warn(
                        f"output.partition_by: column {key!r} is text, but PyArrow reads "
                        f"{lost[0][0]!r} as {lost[0][1]} unless its `partitioning` has the type",
                        stacklevel=2,
                    )


def _differs(text: str, number: int) -> bool:
    return text != str(number)


def _can_name_folders(kind: pa.DataType) -> bool:
    is_plain = kind in (*_TEXT, pa.bool_(), pa.null())
    return bool(is_plain or pa.types.is_integer(kind) or pa.types.is_date(kind))


def _folder_names(key: str, values: pa.Array) -> list[str]:
    texts = values.cast(pa.large_string()).to_pylist()
    if values.type == pa.date64():  # two times of one day would give two parts the same name
        for text, milliseconds in zip(texts, values.view(pa.int64()).to_pylist(), strict=True):
            if milliseconds and milliseconds % _DAY_MILLISECONDS:
                raise _bad_value(key, text, "it is a date64 with a time of day")
    for text in filter(None, texts):
        if text == HIVE_NULL:
            raise _bad_value(key, text, "readers take that text for a null")
        if pa.types.is_date(values.type) and not _DATE.fullmatch(text):
            raise _bad_value(key, text, "its year is not 1 to 9999")
    return [f"{key}={HIVE_NULL}" if text is None else _folder_name(key, text) for text in texts]


def _folder_name(key: str, text: str) -> str:
    spelt = quote(text[: _MAX_NAME_BYTES + 1], safe="")
    if _MISREAD.fullmatch(spelt) and not _DATE.fullmatch(spelt):
        spelt = f"%{ord(spelt[0]):02X}{spelt[1:]}"
    room = _MAX_NAME_BYTES - len(f"{key}=".encode())
    if len(spelt) > room >= len(text) and not text.isascii():
        # Escapes make the letters of other scripts three times as long, and readers need none.
        spelt = "".join(c if c.isalnum() else quote(c, safe="") for c in text)
    if len(spelt.encode()) > room:
        raise _bad_value(key, text, f"a folder's name has at most {_MAX_NAME_BYTES} bytes")
    return f"{key}={spelt}"


def _values(part: str) -> list[str | None]:
    spelt = (folder.partition("=")[2] for folder in part.split("/")[:-1])
    return [None if text == HIVE_NULL else unquote(text) for text in spelt]


def _bad_value(key: str, text: str, cause: str) -> DataError:
    shown = repr(text[:40]) + "..." * (len(text) > 40)
    return DataError(
        f"output.partition_by: {shown} of column {key!r} cannot name a folder: {cause}"
    )


def _refusal(cause: str) -> UsageError:
    return UsageError(f"output.partition_by: {cause}")
