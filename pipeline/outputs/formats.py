"""Each output format: which types it can hold, and how a part is written and read back."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.types import map_children, storage_type
from tailrace.kernels.errors import UsageError
from tailrace.kernels.vortex.read import read
from tailrace.pipeline.outputs import parquet_types

# What a spreadsheet would run, after any apostrophes; and what it would only take for a number.
_FORMULA = r"^'*[=+\-@\t\r]"
_HARMLESS = r"^'*[+\-]?([0-9]+\.?[0-9]*|\.[0-9]+)?$"
_TEXT = (pa.string(), pa.large_string())


class Format(Protocol):
    def storable(self, schema: pa.Schema) -> pa.Schema:
        """As it will be stored, or a UsageError."""

    def write(self, table: pa.Table, path: Path) -> int:
        """Returns how many cells it had to escape."""

    def read(self, path: Path, schema: pa.Schema) -> pa.Table: ...


class Parquet:
    def storable(self, schema: pa.Schema) -> pa.Schema:
        return parquet_types.storable_schema(schema)

    def write(self, table: pa.Table, path: Path) -> int:
        # Trying a dictionary on real-valued columns only costs time.
        coded = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        with path.open("wb") as file:
            stored = parquet_types.conform(table, self.storable(table.schema))
            pq.write_table(stored, file, use_dictionary=coded)
        return 0

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        with path.open("rb") as file:
            return parquet_types.conform(pq.ParquetFile(file).read(), self.storable(schema))


class Vortex:
    def storable(self, schema: pa.Schema) -> pa.Schema:
        import vortex

        stored = pa.schema(map(_for_vortex, schema))
        for field in stored:
            try:
                with _vortex_errors():
                    empty = pa.Table.from_arrays(
                        [pa.nulls(0, field.type)], schema=pa.schema([field])
                    )
                    vortex.io.write_to(empty, io.BytesIO())
            except OSError as error:
                raise _cannot_hold("Vortex", field, str(error)) from None
        return stored

    def write(self, table: pa.Table, path: Path) -> int:
        self.write_stream(table.schema, [table], path)
        return 0

    def write_stream(self, schema: pa.Schema, tables: Iterable[pa.Table], path: Path) -> None:
        import vortex

        stored, failures = self.storable(schema), []

        def batches() -> Iterator[pa.RecordBatch]:
            # The library would reduce an error in here to text of its own.
            try:
                for table in tables:
                    yield from conformed_arrow(table, stored).cast(stored).to_batches()
            except BaseException as error:
                failures.append(error)

        with _vortex_errors():
            vortex.io.write(
                pa.RecordBatchReader.from_batches(stored, batches()), str(path.absolute())
            )
        if failures:
            raise failures[0]

    def read(self, path: Path, schema: pa.Schema) -> pa.Table:
        return conformed_arrow(read(path, backend="cpu").to_arrow(), schema)


class Csv:
    def __init__(self, escapes_formulas: bool) -> None:
        self._escapes_formulas = escapes_formulas

    def storable(self, schema: pa.Schema) -> pa.Schema:
        for field in schema:
            kind = storage_type(field.type)
            is_binary = "binary" in str(kind) or pa.types.is_interval(kind)
            if pa.types.is_nested(kind) or is_binary:
                raise _cannot_hold("CSV", field, "it holds only single values that can be text")
        return pa.schema(pa.field(field.name, _for_csv(field.type)) for field in schema)

    def write(self, table: pa.Table, path: Path) -> int:
        table, count = conformed_arrow(table, self.storable(table.schema)), 0
        columns, names = table.columns, pa.array(table.column_names)
        if self._escapes_formulas:
            pairs = [_escaped(texts) for texts in (names, *columns)]
            (names, *columns), count = (texts for texts, _ in pairs), sum(n for _, n in pairs)
        with path.open("wb") as file:
            pyarrow.csv.write_csv(pa.table(columns, names.to_pylist()), file)
        return count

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
                    column_types=stored,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        columns = list(map(_unescaped, table.columns)) if self._escapes_formulas else table.columns
        return conformed_arrow(pa.table(columns, stored.names), schema)


def _for_vortex(field: pa.Field) -> pa.Field:
    kind = field.type
    if kind.id == pa.binary(1).id:
        return field.with_type(pa.binary())
    if pa.types.is_decimal(kind) and kind.byte_width < 16:
        return field.with_type(pa.decimal128(kind.precision, kind.scale))
    return field.with_type(map_children(kind, _for_vortex))


def _for_csv(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(kind) and kind.byte_width < 16:
        return pa.decimal128(kind.precision, kind.scale)
    return pa.float32() if kind == pa.float16() else storage_type(kind)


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


def _cannot_hold(name: str, field: pa.Field, cause: str) -> UsageError:
    return UsageError(
        f"output: {name} cannot hold column {field.name!r} of {field.type} ({cause}); leave it out"
    )


@contextlib.contextmanager
def _vortex_errors() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        raise OSError(" ".join(str(error).partition("Backtrace:")[0].split())[:300]) from None
