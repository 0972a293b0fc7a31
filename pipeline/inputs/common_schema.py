"""Finds one schema for files whose own schemas differ."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.widening import wider_field
from tailrace.kernels.errors import FileError, UsageError
from tailrace.pipeline.inputs.csv import CsvInput
from tailrace.pipeline.inputs.file import InputFile
from tailrace.pipeline.inputs.json_lines import JsonLinesInput
from tailrace.pipeline.inputs.text_file import TextFile

_UNION_HINT = "with input.union_by_name, it is null where it is absent"


class Described(NamedTuple):
    """A file with the columns that it stands for: its own, or those of its Delta table."""

    file: InputFile
    schema: pa.Schema


class CommonSchema:
    """The columns of several files: with `by_name` those of any, and otherwise the first's.

    A column that nothing reads may conflict, so `field` raises only if it is asked `strictly`.
    """

    def __init__(self, files: Sequence[Described], by_name: bool) -> None:
        runs = itertools.groupby(files, lambda found: (found.schema, type(found.file)))
        self.unlike = [next(alike) for _, alike in runs]
        # Writers of JSON leave out null values, so their files always go by name.
        self.by_name = by_name or all(isinstance(file, JsonLinesInput) for file, _ in self.unlike)
        naming = self.unlike if self.by_name else self.unlike[:1]
        self.names = dict.fromkeys(name for _, schema in naming for name in schema.names)

    def doubts(self, wanted: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yields a warning for each wanted column that another file spells in another case."""
        if not self.by_name or len(self.unlike) == 1:
            return
        names = Names(list(self.names))
        pairs = ((name, other) for name in wanted for other in names.alike(name) if other != name)
        for name, other in pairs:
            has_only_other = (
                file
                for file, schema in self.unlike
                if schema.get_all_field_indices(other) and not schema.get_all_field_indices(name)
            )
            if file := next(has_only_other, None):
                problem = f"is null in the rows of {file.location}, which has {other!r} instead"
                yield name.lower(), f"column {name!r} {problem}; coalesce makes the two one"

    def field(self, name: str, strictly: bool) -> pa.Field:
        holder, *others = self.unlike
        field, is_one_format = self._field_in(holder, name, strictly), True
        assert field is not None
        for other in others:
            theirs = self._field_in(other, name, strictly)
            is_one_format &= type(other.file) is type(holder.file)
            merged = None
            if theirs is not None and is_one_format and isinstance(other.file, TextFile):
                merged = other.file.common_field(field, theirs)
            elif theirs is not None:
                merged = wider_field(field, theirs, self.by_name)
            if merged is None and strictly:
                raise self._conflict(name, holder, other)
            if merged is not None:
                holder, field = other if merged.type != field.type else holder, merged
        return field

    def require_no_other(self, known: set[str]) -> None:
        """Raises if a later file has a column that the first lacks, since it would be lost."""
        for other in self.unlike:
            if extra := [n for n in other.schema.names if n not in self.names and n not in known]:
                raise self._conflict(extra[0], self.unlike[0], other)

    def advice(self, problem: str) -> str:
        """Returns advice if `problem` is that a column is missing, and a later file has it."""
        for file, schema in self.unlike if "has no column" in problem else ():
            for name in schema.names:
                if name not in self.names and f"has no column {name!r}" in problem:
                    first = self.unlike[0].file.location
                    return f"\n{file.location} has it, but {first} does not; {_UNION_HINT}"
        return ""

    def _field_in(self, found: Described, name: str, strictly: bool) -> pa.Field | None:
        indices = found.schema.get_all_field_indices(name)
        if strictly and len(indices) > 1:
            raise FileError(f"{found.file.location}: several columns are called {name!r}")
        if indices:
            return found.schema.field(indices[0])
        return pa.field(name, pa.null()) if self.by_name else None

    def _conflict(self, name: str, a: Described, b: Described) -> UsageError:
        first, second = (self._field_in(found, name, False) for found in (a, b))
        hint = ""
        is_absent = first is None or second is None
        if is_absent or (not self.by_name and wider_field(first, second, by_name=True)):
            hint = f"; {_UNION_HINT}"
        elif any(isinstance(found.file, CsvInput) for found in (a, b)):
            hint = "; input.csv.types can say which it is"
        x, y = ("absent" if field is None else field.type for field in (first, second))
        return UsageError(
            f"input.path: column {name!r} is {x} in {a.file.location} "
            f"but {y} in {b.file.location}{hint}"
        )
