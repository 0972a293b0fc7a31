"""CSV and TSV files."""

from __future__ import annotations

import codecs
import copy
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.kernels.compute.expressions.sql import parse_type
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.location import Location
from tailrace.pipeline.inputs import csv_advice, csv_cells, csv_text, text_file
from tailrace.pipeline.inputs.csv_losses import LossFinder
from tailrace.pipeline.inputs.file import InputFile
from tailrace.pipeline.inputs.suffixes import text_suffix
from tailrace.pipeline.inputs.text_file import TextFile
from tailrace.pipeline.job.config import CsvOptions, Input

_TITLE_HINT = "input.csv.skip_rows skips a title or a header"


class CsvInput(TextFile):
    """A CSV or TSV file, whose blocks are runs of whole rows."""

    def __init__(self, location: Location, options: CsvOptions) -> None:
        self._options, self._encoding = options, options.encoding
        self._names = options.column_names  # as the file has them
        super().__init__(location)

    def _describe(self) -> None:
        if self._encoding == "utf-8":
            with self._open() as stream:
                if stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                    self._encoding = "utf-16"
        sizes, rows, found = list[int](), list[int](), dict[str, pa.DataType]()
        given = self._given_types()
        with self._open() as stream:
            first = self._from_the_header(stream.read(text_file.BLOCK_BYTES))
            self._losses = LossFinder(self._delimiter, self._options.decimal_point, given)
            blocks = self._split(
                first, stream, lambda data: self._row_ends(data)[-1], "is a quote left open?"
            )
            for block, is_last in blocks:
                if is_last and self._row_ends(block + b"\n\n")[-1] <= len(block):
                    raise FileError(f"{self.location}: it ends inside a quoted value")
                parse = functools.partial(self._parse, block, not sizes, sum(rows))
                table = parse(self._converting(given))
                sizes.append(len(block))
                rows.append(len(table))
                for field in table.schema:
                    if field.type == pa.binary():
                        raise self._not_text(f"column {field.name!r}")
                    so_far = found.get(field.name, pa.null())
                    found[field.name] = _promoted(so_far, field.type) or pa.string()
                self._losses.search(table, block, functools.partial(_as_text, parse))
        self.schema = pa.schema((name, given.get(name, kind)) for name, kind in found.items())
        self.block_rows, self._sizes = np.array(rows, np.int64), np.array(sizes, np.int64)

    def _from_the_header(self, first: bytes) -> bytes:
        """Drops what comes before the header from the text's start, and finds the delimiter."""
        options = self._options
        self._start = csv_text.first_row(first, options)
        header = (
            None if self._names else csv_cells.find_header(first[self._start :], options.delimiter)
        )
        self._has_cells = header is not None
        self._start += header.offset if header else 0
        first, is_tabbed = first[self._start :], text_suffix(self.location.path) in ("tsv", "tab")
        self._delimiter = (
            header.delimiter if header else options.delimiter
        ) or csv_text.likely_delimiter(first, is_tabbed, options.decimal_point)
        return first

    def common_field(self, a: pa.Field, b: pa.Field) -> pa.Field | None:
        kind = _promoted(a.type, b.type)
        return None if kind is None else pa.field(a.name, kind)

    def doubts(self, schema: pa.Schema) -> Iterator[tuple[str, str]]:
        in_file = self._names_in_file()
        for field in schema if self._losses.examples else ():
            if loss := self._losses.worst(in_file[field.name], field.type):
                yield (
                    field.name,
                    f"column {field.name!r} of {self.location}: {loss[0]!r} {loss[1]}; to keep "
                    "it as it is written, give the column the type varchar in input.csv.types",
                )

    def tidied(self, lowers_all: bool) -> CsvInput:
        """Returns a table of cells with plain column names, and any decimal commas understood.

        Any other file is returned as it is.
        """
        if not self._has_cells:
            return self
        tidy, options = self, self._options
        if "decimal_point" not in options.model_fields_set:
            with self._reader(self.schema) as read_block:
                has_commas = csv_cells.has_decimal_commas(next(read_block(0)))
            if has_commas:
                tidy = CsvInput(self.location, options.model_copy(update={"decimal_point": ","}))
        names = csv_cells.tidy_names(tidy.schema.names, lowers_all)
        if names != tidy.schema.names:
            tidy = copy.copy(tidy)
            tidy.schema = pa.schema(zip(names, tidy.schema.types, strict=True))
        return tidy

    def advice(self, problem: str) -> str:
        """Explains why a column that the message names was read as text."""
        file, rows = self._pinned_again(), range(self.block_rows.sum())
        for field in self.schema:
            is_named = field.name.lower() in problem.lower() and re.search(
                rf"(?<!\w){re.escape(field.name)}(?!\w)", problem, re.IGNORECASE
            )
            if field.type == pa.string() and is_named:
                pieces = (table.column(0) for table in file.stream(pa.schema([field]), rows))
                if cause := csv_advice.why_it_is_text(problem, pieces, self._options.decimal_point):
                    return f"\nColumn {field.name!r} of {self.location} is text because {cause}"
        return ""

    def _parser(self, schema: pa.Schema) -> Callable[[bytes, int], pa.Table]:
        in_file = self._names_in_file()
        types = {in_file[field.name]: field.type for field in schema}
        converting = self._converting(types, list(types))

        def parse_block(data: bytes, block: int) -> pa.Table:
            parse = functools.partial(
                self._parse, data, not block, int(self.block_rows[:block].sum())
            )
            table = parse(converting)
            columns = dict(zip(types, table.columns, strict=True))
            # PyArrow cannot take an empty value for null in text unless it takes NA for null too.
            texts = (name for name, kind in types.items() if kind == pa.string())
            if self._options.null_values is None and (
                with_empty := [n for n in texts if _has_empty(columns[n])]
            ):
                columns.update(zip(with_empty, _as_text(parse, with_empty).columns, strict=True))
            return pa.table(list(columns.values()), schema.names)

        return parse_block

    def _names_in_file(self) -> dict[str, str]:
        assert self._names is not None
        return dict(zip(self.schema.names, self._names, strict=True))

    def _converting(
        self, types: dict[str, pa.DataType], columns: list[str] | None = None
    ) -> pyarrow.csv.ConvertOptions:
        options = self._options
        nulls = {} if options.null_values is None else {"null_values": options.null_values}
        parsers = options.timestamp_parsers and [*options.timestamp_parsers, pyarrow.csv.ISO8601]
        if parsers:  # PyArrow uses them for timestamps alone
            types = {
                n: pa.timestamp("s") if kind == pa.date32() else kind for n, kind in types.items()
            }
        return pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=columns,
            decimal_point=options.decimal_point,
            timestamp_parsers=parsers,
            strings_can_be_null=bool(nulls),
            quoted_strings_can_be_null=not nulls,
            **nulls,
        )

    def _given_types(self) -> dict[str, pa.DataType]:
        try:
            return {name: parse_type(text) for name, text in self._options.types.items()}
        except UsageError as error:
            raise UsageError(f"input.csv.types: {error}") from None

    def _row_ends(self, data: bytes) -> Ints:
        ends: Ints = csv_text.row_ends(np.frombuffer(data, np.uint8), ord(self._delimiter))
        return ends

    def _without_empty_rows(self, data: bytes) -> bytes:
        """Drops the rows that have only delimiters, which is how spreadsheets save empty ones."""
        filler = np.zeros(256, bool)
        filler[list(b' \t\r\n"' + self._delimiter.encode())] = True
        ends, stored = self._row_ends(data + b" "), np.frombuffer(data, np.uint8)
        has_values = np.logical_or.reduceat(~filler[stored], ends[:-1])
        if has_values.all():
            return data
        return stored[np.repeat(has_values, np.diff(ends))].tobytes() or b"\n"

    def _parse(
        self, data: bytes, is_first: bool, rows_before: int, convert: pyarrow.csv.ConvertOptions
    ) -> pa.Table:
        options, names = self._options, self._options.column_names if is_first else self._names
        data += b"" if data.endswith((b"\n", b"\r")) else b"\n"
        if self._has_cells if options.skip_empty_rows is None else options.skip_empty_rows:
            data = self._without_empty_rows(data)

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

        columns = len(self._names or ()) or data.count(
            self._delimiter.encode(), 0, data.find(b"\n")
        )
        try:
            try:
                table = parse(min(text_file.parsed_together(columns), len(data) + 1))
            except pa.ArrowInvalid:  # on one thread, long rows fit and an error names its row
                table = parse(len(data) + 1)
            if self._names is None:
                self._names = self._checked_names(table.column_names)
                return self._parse(data, True, 0, convert) if table.num_columns == 1 else table
        except UnicodeDecodeError:
            raise self._not_text("its header") from None
        except pa.ArrowInvalid as error:
            where = f" (rows are counted from row {rows_before + 1:,})" if not is_first else ""
            counts = re.search(r"Expected (\d+) columns, got (\d+)", str(error))
            is_ragged = self._names is None and counts and int(counts[1]) < int(counts[2])
            hint = _TITLE_HINT if is_ragged else "see input.csv"
            if re.search(r"conversion error to (date|timestamp)", str(error)):
                hint = csv_advice.DATE_HINT
            raise FileError(f"{self.location}: {str(error)[:400]}{where}; {hint}") from None
        return table

    def _checked_names(self, names: list[str]) -> list[str]:
        if len(set(names)) < len(names):
            ((repeated, _),) = Counter(names).most_common(1)
            raise FileError(
                f"{self.location}: several columns are called {repeated!r}; "
                f"{_TITLE_HINT}, and input.csv.column_names gives other names"
            )
        return names

    def _not_text(self, what: str) -> FileError:
        return FileError(f"{self.location}: {what} is not {self._encoding}; set input.csv.encoding")


def require_typed_columns(files: Sequence[InputFile], settings: Input) -> None:
    """Raises unless each column of `csv.types` is in all CSV files (some, with `union_by_name`)."""
    texts = [file for file in files if isinstance(file, CsvInput)]
    for name in settings.csv.types if settings.csv else ():
        lacking = [file for file in texts if not file.schema.get_all_field_indices(name)]
        if lacking and (len(lacking) == len(texts) or not settings.union_by_name):
            raise UsageError(f"input.csv.types: {lacking[0].location} has no column {name!r}")


def _as_text(parse: Callable[[pyarrow.csv.ConvertOptions], pa.Table], names: list[str]) -> pa.Table:
    """Parses those columns as they are written. Only an empty value without quotes is null."""
    return parse(
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=names,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
    )


def _has_empty(texts: pa.ChunkedArray) -> bool:
    return bool(pc.min(pc.binary_length(texts)).as_py() == 0)


def _promoted(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Returns the type that PyArrow infers for a column with values of both types, if not text."""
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
