"""JSON Lines files: an object on each line, parsed by PyArrow."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.columns.conform import leaf_arrays
from tailrace.kernels.columns.types import map_children
from tailrace.kernels.columns.widening import wider_field
from tailrace.kernels.errors import FileError
from tailrace.pipeline.inputs import text_file
from tailrace.pipeline.inputs.text_file import TextFile

_LONG_INTEGER = re.compile(rb"[:,\[]\s*-?[0-9]{16,}\s*[,\]}]")
_NOT_FINITE = re.compile(rb"[:,\[]\s*(NaN|-?Infinity)\s*[,\]}]")
_HINT = "JSON Lines has one object on each line"


class JsonLinesInput(TextFile):
    """A JSON Lines file, whose blocks are runs of whole lines."""

    def _describe(self) -> None:
        sizes, rows, fields = list[int](), list[int](), dict[str, pa.Field]()
        self._with_long_integers: set[str] = set()
        with self._open() as stream:
            first = stream.read(text_file.BLOCK_BYTES)
            self._start = len(codecs.BOM_UTF8) * first.startswith(codecs.BOM_UTF8)
            if first[self._start :].lstrip().startswith(b"["):
                raise FileError(f"{self.location}: it holds an array, but {_HINT}")
            blocks = self._split(
                first[self._start :], stream, lambda data: data.rfind(b"\n") + 1, _HINT
            )
            for block, _ in blocks:
                table = self._parse(block, None, sum(rows))
                sizes.append(len(block))
                rows.append(len(table))
                for field in table.schema:
                    fields[field.name] = self._merged(fields.get(field.name, field), field)
                self._with_long_integers.update(_with_long_integers(table, block))
        self.schema = pa.schema(fields.values())
        self.block_rows, self._sizes = np.array(rows, np.int64), np.array(sizes, np.int64)

    def common_field(self, a: pa.Field, b: pa.Field) -> pa.Field | None:
        """Text that looks like times in one place, but not in another, is text."""
        return wider_field(a, b, True) or wider_field(_times_as_text(a), _times_as_text(b), True)

    def doubts(self, schema: pa.Schema) -> Iterator[tuple[str, str]]:
        for field in schema if self._with_long_integers else ():
            if field.name in self._with_long_integers and "double" in str(field.type):
                problem = "has integers with more digits than a double keeps; write them in quotes"
                yield field.name, f"column {field.name!r} of {self.location} {problem}"

    def _merged(self, so_far: pa.Field, found: pa.Field) -> pa.Field:
        if merged := self.common_field(so_far, found):
            return merged
        raise FileError(
            f"{self.location}: column {found.name!r} is {so_far.type} in some rows "
            f"but {found.type} in others"
        )

    def _parser(self, schema: pa.Schema) -> Callable[[bytes, int], pa.Table]:
        return lambda data, block: self._parse(data, schema, int(self.block_rows[:block].sum()))

    def _parse(self, data: bytes, schema: pa.Schema | None, rows_before: int) -> pa.Table:
        import pyarrow.json  # few jobs need it

        if not data.strip():
            return pa.table({})
        others = "infer" if schema is None else "ignore"
        options = pyarrow.json.ParseOptions(
            explicit_schema=schema, unexpected_field_behavior=others
        )

        def parse(together: int) -> pa.Table:
            reading = pyarrow.json.ReadOptions(block_size=together)
            return pyarrow.json.read_json(pa.BufferReader(data), reading, options)

        # With several threads PyArrow's inference varies: columns change places, or it gives up.
        if schema is not None:
            with contextlib.suppress(pa.ArrowInvalid):
                return parse(text_file.parsed_together(len(schema)))
        try:
            return parse(len(data) + 1)  # in one piece, long rows fit and an error names its row
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            where = f" (rows are counted from row {rows_before:,})" * bool(rows_before)
            hint = "JSON has no NaN or Infinity; write null" if _NOT_FINITE.search(data) else _HINT
            raise FileError(f"{self.location}: {str(error)[:400]}{where}; {hint}") from None


def _times_as_text(field: pa.Field) -> pa.Field:
    is_time = pa.types.is_timestamp(field.type)
    return field.with_type(pa.string() if is_time else map_children(field.type, _times_as_text))


def _with_long_integers(table: pa.Table, text: bytes) -> list[str]:
    """Returns the columns with numbers beyond 2^53, if the text has such an integer anywhere."""

    def is_vast(leaf: pa.Array) -> bool:
        ends = pc.min_max(leaf).values() if leaf.type in (pa.int64(), pa.float64()) else ()
        return any(end.is_valid and abs(end.as_py()) >= 2**53 for end in ends)

    names = [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if any(is_vast(leaf) for chunk in column.chunks for leaf in leaf_arrays(chunk))
    ]
    return names if names and _LONG_INTEGER.search(text) else []
