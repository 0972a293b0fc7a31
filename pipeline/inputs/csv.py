"""CSV and TSV files, in blocks of whole lines.

Opening one parses all of it. That is how its rows are counted, and how a column's type comes from
all its values rather than from the first few.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from tailrace.kernels.compute.expressions.sql import parse_type
from tailrace.kernels.errors import FileError, UsageError
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.kernels.runtime.urls import file_name
from tailrace.pipeline.config import CsvOptions
from tailrace.pipeline.inputs.file import HostFile, Location

SUFFIX = re.compile(r"\.([ct]sv|tab|txt)(?:\.(gz|bz2|zst|lz4))?$", re.IGNORECASE)
BLOCK_BYTES = 16 << 20
MAX_ROW_BYTES = 1 << 28
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_PARSED_TOGETHER = 1 << 20
_LINE = re.compile(rb"\r\n?|\n")
_QUOTE, _LINE_FEED, _RETURN = b'"\n\r'


class CsvInput(HostFile):
    types_are_inferred = True

    def __init__(self, location: Location, options: CsvOptions) -> None:
        super().__init__(location)
        self._options = options
        suffix = SUFFIX.search(file_name(location.path))
        self._codec = _CODECS.get(((suffix and suffix[2]) or "").lower())
        self._names = options.column_names
        is_tabbed = suffix is not None and suffix[1].lower() in ("tsv", "tab")
        sizes, rows, found = list[int](), list[int](), dict[str, pa.DataType]()
        with self._open() as stream:
            first = stream.read(BLOCK_BYTES)
            if first[:2] in (b"\xff\xfe", b"\xfe\xff"):
                raise FileError(f"{location}: it is UTF-16; set input.csv.encoding to utf-16")
            self._start = _first_row(first, options)
            first = first[self._start :]
            self._delimiter = options.delimiter or _delimiter(
                first, is_tabbed, options.decimal_point
            )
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

    def _block_bytes(self, schema: pa.Schema) -> Ints:
        return self._sizes

    def _blocks(self, schema: pa.Schema, wanted: Sequence[int]) -> Iterator[pa.Table]:
        types, at = dict(zip(schema.names, schema.types, strict=True)), 0
        with self._open() as stream:
            for block in wanted:
                start, size = self._start + int(self._sizes[:block].sum()), int(self._sizes[block])
                if stream.seekable():
                    at = stream.seek(start)
                for skipped in range(at, start, BLOCK_BYTES):
                    stream.read(min(BLOCK_BYTES, start - skipped))
                data, at = stream.read(size), start + size
                table = self._parse(data, not block, types, schema.names, self._block_starts[block])
                if len(table) != self.block_rows[block]:
                    raise self.changed()
                yield table

    def _given_types(self) -> dict[str, pa.DataType]:
        try:
            return {name: parse_type(text) for name, text in self._options.types.items()}
        except UsageError as error:
            raise UsageError(f"input.csv.types: {error}") from None

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        """As UTF-8."""
        with self.location.open() as stream:
            plain = pa.CompressedInputStream(stream, self._codec) if self._codec else stream
            yield pa.transcoding_input_stream(plain, self._options.encoding, "utf-8")

    def _split(self, data: bytes, stream: pa.NativeFile) -> Iterator[bytes]:
        while more := stream.read(BLOCK_BYTES):
            end = _last_row_end(np.frombuffer(data, np.uint8), ord(self._delimiter))
            if end:
                yield data[:end]
            elif len(data) > MAX_ROW_BYTES:
                raise FileError(
                    f"{self.location}: a row is over {MAX_ROW_BYTES:,} bytes; is a quote left open?"
                )
            data = data[end:] + more
        if _last_row_end(np.frombuffer(data + b"\n\n", np.uint8), ord(self._delimiter)) <= len(
            data
        ):
            raise FileError(f"{self.location}: it ends inside a quoted value")
        yield data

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
            raise FileError(f"{self.location}: {str(error)[:400]}{where}; see input.csv") from None
        return table

    def _checked_names(self, names: list[str]) -> list[str]:
        if len(set(names)) < len(names):
            raise FileError(
                f"{self.location}: several columns are called {max(names, key=names.count)!r}; "
                "set input.csv.column_names, and skip the header with input.csv.skip_rows"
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


def _first_row(start: bytes, options: CsvOptions) -> int:
    """Past the byte-order mark, the lines to skip, and empty lines before a header."""
    at = len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8)
    for line in itertools.islice(_LINE.finditer(start, at), options.skip_rows):
        at = line.end()
    return at if options.column_names else len(start) - len(start[at:].lstrip(b"\r\n"))


def _delimiter(start: bytes, is_tabbed: bool, decimal_point: str) -> str:
    """One that the first lines all have equally often; commas are the likeliest to be in values."""
    lines = re.sub(rb'"[^"]*"', b"", start[: 1 << 16]).splitlines()
    lines = [line for line in lines[: -1 if len(start) > 1 << 16 else None][:20] if line] or lines
    choices = [choice for choice in ("\t", ";", ",") if choice != decimal_point]
    counts = {choice: [line.count(choice.encode()) for line in lines] or [0] for choice in choices}
    usual = "\t" if is_tabbed else choices[-1]
    even = [choice for choice, found in counts.items() if min(found) == max(found) > 0]
    return (even or [choice for choice in (usual, *choices) if counts[choice][0]] or [usual])[0]


@compiled(nogil=True)
def _last_row_end(data: NDArray[np.uint8], delimiter: int) -> int:
    """`data` starts a row. A quote opens a value only at its start, as it does for PyArrow."""
    end, is_quoted, may_open = 0, False, True
    for at in range(len(data) - 1):
        byte = data[at]
        if byte == _QUOTE and (is_quoted or may_open):
            is_quoted, may_open = not is_quoted, is_quoted  # a doubled quote closes and reopens
        elif not is_quoted:
            is_end = byte == _LINE_FEED or (byte == _RETURN and data[at + 1] != _LINE_FEED)
            end, may_open = at + 1 if is_end else end, is_end or byte == delimiter
    return end
