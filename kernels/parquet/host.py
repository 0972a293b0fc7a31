"""Row groups decoded by PyArrow: for the `cpu` backend, and for chunks that have no kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.columns.types import is_bytes, plain_type
from tailrace.kernels.errors import FileError
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.storage.transient import passing_cause
from tailrace.kernels.storage.urls import is_url

_BUFFER_BYTES = 4 << 20
# Up to this size, a remote row group's chunks are fetched together before they are decoded.
_FETCHED_BYTES = 256 << 20
# Where text may decode to any size, a row group's first batch and its largest have so many rows.
_FIRST_ROWS, _MOST_ROWS = 64, 1 << 16
# PyArrow takes over 10 KiB for each column that it has open, however short that is.
_OPEN_COLUMNS = 512


class Pace(NamedTuple):
    """How large a row group's pieces are to be."""

    nbytes: int
    next_rows: Callable[[int, int], int]  # from the last piece's rows and bytes


class HostReader:
    """Some columns of a file, which it gives in the file's order. Threads may share it."""

    def __init__(
        self, location: Location, footer: Footer, columns: Sequence[int], int96_unit: str
    ) -> None:
        self._location, self._footer, self._int96_unit = location, footer, int96_unit
        self._columns, self._leaves = sorted(columns), footer.leaves_of(columns)
        types = (plain_type(footer.schema.field(k).type) for k in self._columns)
        texts = [is_bytes(kind) and kind != pa.json_() for kind in types]
        self._is_flat_text = np.repeat(texts, np.diff(footer.first_leaves)[self._columns])

    def pieces(self, group: int, pace: Pace) -> Iterator[pa.Table]:
        """A row group's rows. Flat text may come as dictionaries."""
        try:
            yield from self._pieces(group, pace)
        except (pa.ArrowException, OSError) as error:
            is_damage = not (isinstance(error, MemoryError) or passing_cause(error))
            if not (name := is_damage and self._culprit(group, pace, error)):
                raise
            raise FileError(f"{self._location}: column {name!r}: {str(error).strip()}") from None

    def leaf_batches(self, group: int, leaves: Ints) -> Iterator[pa.RecordBatch]:
        """Of only those leaves, whose values have a fixed width."""
        with self._open(group, leaves, leaves[:0]) as reader:
            yield from reader.iter_batches(_MOST_ROWS, [0], leaves.tolist())

    def _pieces(self, group: int, pace: Pace) -> Iterator[pa.Table]:
        footer, leaves, count = self._footer, self._leaves, int(self._footer.rows[group])
        # Text that stays a dictionary can be measured before it is spelt out.
        is_coded = self._is_flat_text & footer.is_all_dictionary[group, leaves]
        nbytes = max(int(footer.decoded_bytes[group, leaves].sum()), 1)
        rows = most = max(count * pace.nbytes // nbytes, 1)
        if is_unsure := footer.repeats_text[group, leaves[~is_coded]].any():
            rows, most = min(most, _FIRST_ROWS), min(most, _MOST_ROWS)
        with self._open(group, leaves, leaves[is_coded]) as reader:
            if len(self._columns) > _OPEN_COLUMNS and rows >= count:
                yield _in_column_blocks(reader, leaves, footer.first_leaves)
                return
            for batch in reader.iter_batches(min(rows, count), [0], leaves.tolist()):
                yield pa.Table.from_batches([batch])
                if is_unsure:
                    rows = min(pace.next_rows(rows, batch.nbytes), most)
                    reader.set_batch_size(rows)

    def _culprit(self, group: int, pace: Pace, error: Exception) -> str | None:
        """The column that fails in the same way when it is read alone. PyArrow does not say."""
        for column in self._columns:
            alone = HostReader(self._location, self._footer, [column], self._int96_unit)
            try:
                for _ in alone._pieces(group, pace):
                    pass
            except (pa.ArrowException, OSError) as own:
                if str(own) == str(error):
                    return str(self._footer.schema.field(column).name)
        return None

    @contextlib.contextmanager
    def _open(self, group: int, leaves: Ints, coded: Ints) -> Iterator[pq.ParquetReader]:
        """It knows only that row group, and takes leaves by number, since a name may have a dot."""
        with self._stream(group, leaves) as stream:
            reader = pq.ParquetReader()
            reader.open(
                stream,
                metadata=self._footer.metadata_of([group]),
                read_dictionary=coded.tolist(),
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=self._int96_unit,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
            )
            yield reader

    def _stream(self, group: int, leaves: Ints) -> pa.NativeFile:
        place = self._location
        names = "stored_bytes", "data_at", "dictionary_at"
        stored, data, dictionary = (self._footer.numbers(name)[group, leaves] for name in names)
        if not is_url(place.path) or stored.sum() > _FETCHED_BYTES:
            return place.stream()
        assert place.version
        size = place.version.size
        starts = np.where((dictionary > 0) & (dictionary < data), dictionary, data).clip(0, size)
        source = RemoteSource(place.path, place.storage_options, size, serves_ranges=True)
        with contextlib.closing(source):
            source.prefetch(starts, stored)
            return pa.BufferReader(pa.py_buffer(source.mapped()))


def _in_column_blocks(reader: pq.ParquetReader, leaves: Ints, first_leaves: Ints) -> pa.Table:
    """A whole row group, with only some of its columns open at a time."""
    starts = np.flatnonzero(np.isin(leaves, first_leaves))
    blocks = np.split(leaves, starts[_OPEN_COLUMNS::_OPEN_COLUMNS])
    tables = [reader.read_row_group(0, block.tolist()) for block in blocks]
    schema = pa.schema(field for table in tables for field in table.schema)
    return pa.Table.from_arrays([c for table in tables for c in table.columns], schema=schema)
