"""CSV as an output format."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.errors import DataError
from tailrace.kernels.formats.format import Encoded, cannot_hold, downloaded
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.cores import usable_cores

# The first matches what a spreadsheet would run, after any apostrophes. The second matches those
# among them that it would only take for a number.
_FORMULA = r"^'*[=+\-@\t\r]"
_HARMLESS = r"^'*[+\-]?([0-9]+\.?[0-9]*|\.[0-9]+)?$"
_FOUR_DIGIT_DAYS = range(-719_528, 2_932_897)
_SLICE_BYTES, _LEAST_SLICE_ROWS = 4 << 20, 1024
_TEXT = (pa.string(), pa.large_string())


class Csv:
    def __init__(self, escapes_formulas: bool) -> None:
        self._escapes_formulas = escapes_formulas

    def storable(self, schema: pa.Schema) -> pa.Schema:
        for field in schema:
            kind = storage_type(field.type)
            is_binary = "binary" in str(kind) or pa.types.is_interval(kind)
            if pa.types.is_nested(kind) or is_binary:
                raise cannot_hold("CSV", field, "it holds only single values that can be text")
        return pa.schema(pa.field(field.name, _for_csv(field.type)) for field in schema)

    def encode(self, table: Table, backend: str) -> Encoded:
        """Turns slices of the rows into text on several threads."""
        host, stored = downloaded(table), self.storable(table.schema)
        rows = max(_SLICE_BYTES * len(host) // max(table.nbytes, 1), _LEAST_SLICE_ROWS)

        def encode_slice(start: int) -> tuple[pa.Buffer, int]:
            return self._text(conformed_arrow(host.slice(start, rows), stored), not start)

        with stopwatch.stage("encode"), ThreadPoolExecutor(usable_cores()) as threads:
            found = list(threads.map(encode_slice, range(0, len(host) or 1, rows)))
        return Encoded([text for text, _ in found], sum(count for _, count in found))

    def _text(self, host: pa.Table, has_header: bool) -> tuple[pa.Buffer, int]:
        """Returns the rows as CSV, and the number of cells that were escaped."""
        for field, column in zip(host.schema, host.columns, strict=True):
            _require_four_digit_years(field, column)
        columns, names, count = host.columns, pa.array(host.column_names), 0
        if self._escapes_formulas:
            pairs = [_escaped(texts) for texts in (names, *columns)]
            names, *columns = (texts for texts, _ in pairs)
            count = sum(n for _, n in pairs[0 if has_header else 1 :])
        sink, options = pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=has_header)
        pyarrow.csv.write_csv(pa.table(columns, names.to_pylist()), sink, options)
        return sink.getvalue(), count

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        stored = self.storable(schema)
        with path.open("rb") as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    block_size=1 << 28, column_names=stored.names, skip_rows_after_names=1
                ),
                pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types={
                        f.name: pa.string() if pa.types.is_decimal256(f.type) else f.type
                        for f in stored
                    },
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        columns = list(map(_unescaped, table.columns)) if self._escapes_formulas else table.columns
        return conformed_arrow(pa.table(columns, stored.names), schema)


def _for_csv(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(kind) and kind.byte_width < 16:
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_timestamp(kind) and kind.tz:  # a zone's offset would lose its seconds
        return pa.timestamp(kind.unit, "UTC")
    return pa.float32() if kind == pa.float16() else storage_type(kind)


def _require_four_digit_years(field: pa.Field, column: pa.ChunkedArray) -> None:
    """Refuses other years, for which PyArrow writes a placeholder or text that it cannot read."""
    if kinds.family(field.type) is kinds.Family.INSTANT:
        for end in pc.min_max(column).values():
            if (
                end.is_valid
                and end.value * kinds.unit(field.type) // kinds.DAY not in _FOUR_DIGIT_DAYS
            ):
                raise DataError(f"CSV cannot hold column {field.name!r}: a year is not 0 to 9999")


def _is_formula(texts: pa.Array) -> pa.Array:
    return pc.and_not(*(pc.match_substring_regex(texts, text) for text in (_FORMULA, _HARMLESS)))


def _escaped(texts: pa.Array) -> tuple[pa.Array, int]:
    if texts.type not in _TEXT:
        return texts, 0
    is_formula = _is_formula(texts)
    escaped = pc.if_else(is_formula, pc.binary_replace_slice(texts, 0, 0, "'"), texts)
    return escaped, pc.sum(is_formula).as_py() or 0


def _unescaped(texts: pa.Array) -> pa.Array:
    if texts.type not in _TEXT:
        return texts
    return pc.if_else(_is_formula(texts), pc.binary_replace_slice(texts, 0, 1, ""), texts)
