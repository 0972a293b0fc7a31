"""CSV and TSV files, in blocks of whole lines.

Opening one parses all of it. That is how its rows are counted, and how a column's type comes from
all its values rather than from the first few.
"""

from __future__ import annotations

import codecs
import contextlib
import copy
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.kernels.compute.expressions.sql import parse_type
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.urls import file_name
from tailrace.pipeline.inputs import csv_cells, csv_text
from tailrace.pipeline.inputs.file import HostFile, Location
from tailrace.pipeline.job.config import CsvOptions

SUFFIX = re.compile(r"\.([ct]sv|tab|txt)(?:\.(gz|bz2|zst|lz4))?$", re.IGNORECASE)
BLOCK_BYTES = 16 << 20
MAX_ROW_BYTES = 1 << 28
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_PARSED_TOGETHER = 1 << 20
_TITLE_HINT = "input.csv.skip_rows skips a title or a header"


class CsvInput(HostFile):
    types_are_inferred = True

    def __init__(self, location: Location, options: CsvOptions) -> None:
        super().__init__(location)
        self._options = options
        suffix = SUFFIX.search(file_name(location.path))
        self._codec = _CODECS.get(((suffix and suffix[2]) or "").lower())
        if options.encoding == "utf-8":
            with self._open() as stream:
                if stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                    self._options = options.model_copy(update={"encoding": "utf-16"})
        self._names = options.column_names
        is_tabbed = suffix is not None and suffix[1].lower() in ("tsv", "tab")
        sizes, rows, found = list[int](), list[int](), dict[str, pa.DataType]()
        with self._open() as stream:
            first = stream.read(BLOCK_BYTES)
            self._start = csv_text.first_row(first, options)
            header = (
                None
                if self._names
                else csv_cells.find_header(first[self._start :], options.delimiter)
            )
            self._has_cells = header is not None
            self._start += header.offset if header else 0
            first = first[self._start :]
            self._delimiter = (
                header.delimiter if header else options.delimiter
            ) or csv_text.likely_delimiter(first, is_tabbed, options.decimal_point)
            given = self._given_types()
            for block in self._split(first, stream):
                table = self._parse(block, not sizes, given, None, sum(rows))
                sizes.append(len(block))
                rows.append(len(table))
                for field in table.schema:
                    if field.type == pa.binary():
                        raise self._not_text(f"column {field.name!r}")
                    so_far = found.get(field.name, pa.null())
                    found[field.name] = promoted(so_far, field.type) or pa.string()
        if unknown := given.keys() - found.keys():
            raise UsageError(f"input.csv.types: {location} has no column {min(unknown)!r}")
        self.schema = pa.schema(found.items())
        self.block_rows, self._sizes = np.array(rows, np.int64), np.array(sizes, np.int64)

    def tidied(self, lowers_all: bool) -> CsvInput:
        """A table of cells with plain column names, and with decimal commas if it has them."""
        if not self._has_cells:
            return self
        tidy, options = self, self._options
        if "decimal_point" not in options.model_fields_set and csv_cells.has_decimal_commas(
            next(self._blocks(self.schema, [0]))
        ):
            tidy = CsvInput(self.location, options.model_copy(update={"decimal_point": ","}))
        names = csv_cells.tidy_names(tidy.schema.names, lowers_all)
        if names != tidy.schema.names:
            tidy = copy.copy(tidy)
            tidy.schema = pa.schema(zip(names, tidy.schema.types, strict=True))
        return tidy

    def advice(self, problem: str) -> str:
        """Why a column that the message names, and that looks like numbers, is text."""
        texts = (field for field in self.schema if field.type == pa.string())
        point = self._options.decimal_point
        for field in (f for f in texts if re.search(rf"(?<!\w){re.escape(f.name)}(?!\w)", problem)):
            row = 1
            for table in self._blocks(pa.schema([field]), range(len(self.block_rows))):
                values = table.column(0)
                with_points, with_commas = (csv_cells.are_numbers(values, mark) for mark in ".,")
                if row == 1 and not pc.any(pc.or_(with_points, with_commas)).as_py():
                    break
                at = pc.index(csv_cells.are_numbers(values, point), False).as_py()
                if at >= 0:
                    is_comma = with_commas[at].as_py() and point != ","
                    key = "decimal_point to ','" if is_comma else "null_values, or correct it"
                    return (
                        f"\nColumn {field.name!r} of {self.location} is text because row "
                        f"{row + at:,} has {values[at].as_py()[:40]!r}; set input.csv.{key}"
                    )
                row += len(table)
        return ""

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        return self._sizes

    def _blocks(self, schema: pa.Schema, wanted: Sequence[int]) -> Iterator[pa.Table]:
        assert self._names is not None
        in_file = dict(zip(self.schema.names, self._names, strict=True))
        types, at = {in_file[field.name]: field.type for field in schema}, 0
        with self._open() as stream:
            for block in wanted:
                start, size = self._start + int(self._sizes[:block].sum()), int(self._sizes[block])
                if stream.seekable():
                    at = stream.seek(start)
                for skipped in range(at, start, BLOCK_BYTES):
                    stream.read(min(BLOCK_BYTES, start - skipped))
                data, at = stream.read(size), start + size
                table = self._parse(data, not block, types, list(types), self._block_starts[block])
                if len(table) != self.block_rows[block]:
                    raise self.changed()
                yield table.rename_columns(schema.names)

    def _given_types(self) -> dict[str, pa.DataType]:
        try:
            return {name: parse_type(text) for name, text in self._options.types.items()}
        except UsageError as error:
            raise UsageError(f"input.csv.types: {error}") from None

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        """The file's text, decompressed and as UTF-8."""
        with self.location.open() as stream:
            plain = pa.CompressedInputStream(stream, self._codec) if self._codec else stream
            yield pa.transcoding_input_stream(plain, self._options.encoding, "utf-8")

    def _split(self, data: bytes, stream: pa.NativeFile) -> Iterator[bytes]:
        while more := stream.read(BLOCK_BYTES):
            end = self._row_ends(data)[-1]
            if end:
                yield data[:end]
            elif len(data) > MAX_ROW_BYTES:
                raise FileError(
                    f"{self.location}: a row is over {MAX_ROW_BYTES:,} bytes; is a quote left open?"
                )
            data = data[end:] + more
        if self._row_ends(data + b"\n\n")[-1] <= len(data):
            raise FileError(f"{self.location}: it ends inside a quoted value")
        yield data

    def _row_ends(self, data: bytes) -> Ints:
        ends: Ints = csv_text.row_ends(np.frombuffer(data, np.uint8), ord(self._delimiter))
        return ends

    def _without_empty_rows(self, data: bytes) -> bytes:
        """Spreadsheets save one as its delimiters."""
        filler = np.zeros(256, bool)
        filler[list(b' \t\r\n"' + self._delimiter.encode())] = True
        ends, stored = self._row_ends(data + b" "), np.frombuffer(data, np.uint8)
        has_values = np.logical_or.reduceat(~filler[stored], ends[:-1])
        if has_values.all():
            return data
        return stored[np.repeat(has_values, np.diff(ends))].tobytes() or b"\n"

    def _parse(
        self,
        data: bytes,
        is_first: bool,
        types: dict[str, pa.DataType],
        columns: list[str] | None,
        rows_before: int,
    ) -> pa.Table:
        options, names = self._options, self._options.column_names if is_first else self._names
        data += b"" if data.endswith((b"\n", b"\r")) else b"\n"
        if self._has_cells if options.skip_empty_rows is None else options.skip_empty_rows:
            data = self._without_empty_rows(data)
        nulls = {} if options.null_values is None else {"null_values": options.null_values}
        convert = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=columns,
            decimal_point=options.decimal_point,
            strings_can_be_null=bool(nulls),
            quoted_strings_can_be_null=not nulls,
            **nulls,
        )

        def parse(together: int) -> pa.Table:
            # In a file of one column, an empty line is a row.
            is_single = self._names is not None and len(self._names) == 1
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=together < len(data),
                    block_size=together,
                    column_names=names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=not is_single,
                ),
                convert,
            )

        try:
            try:
                table = parse(_PARSED_TOGETHER)
            except pa.ArrowInvalid:  # on one thread, long rows fit and an error names its row
                table = parse(len(data) + 1)
            if self._names is None:
                self._names = self._checked_names(table.column_names)
                return (
                    self._parse(data, True, types, columns, 0) if table.num_columns == 1 else table
                )
        except UnicodeDecodeError:
            raise self._not_text("its header") from None
        except pa.ArrowInvalid as error:
            where = f" (rows are counted from row {rows_before + 1:,})" if not is_first else ""
            counts = re.search(r"Expected (\d+) columns, got (\d+)", str(error))
            is_ragged = self._names is None and counts and int(counts[1]) < int(counts[2])
            hint = _TITLE_HINT if is_ragged else "see input.csv"
            raise FileError(f"{self.location}: {str(error)[:400]}{where}; {hint}") from None
        return table

    def _checked_names(self, names: list[str]) -> list[str]:
        if len(set(names)) < len(names):
            raise FileError(
                f"{self.location}: several columns are called {max(names, key=names.count)!r}; "
                f"{_TITLE_HINT}, and input.csv.column_names gives other names"
            )
        return names

    def _not_text(self, what: str) -> FileError:
        encoding = self._options.encoding
        return FileError(f"{self.location}: {what} is not {encoding}; set input.csv.encoding")


def promoted(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type that PyArrow infers for text that it would take for `a` here and `b` there."""
    if a == b or pa.null() in (a, b):
        return b if a == pa.null() else a
    for ladder in (
        [pa.int64(), pa.float64()],
        [pa.date32(), pa.timestamp("s"), pa.timestamp("ns")],
        [pa.timestamp("s", "UTC"), pa.timestamp("ns", "UTC")],
    ):
        if a in ladder and b in ladder:
            return max(a, b, key=ladder.index)
    return None
