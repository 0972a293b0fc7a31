"""Row groups decoded by PyArrow: for the `cpu` backend, and for chunks that have no kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.kernels.columns.conform import leaf_arrays
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.errors import FileError
from tailrace.kernels.parquet import int96
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.storage.transient import passing_cause
from tailrace.kernels.storage.urls import is_url

_BUFFER_BYTES = 4 << 20
# Small row groups are opened together, in bundles of about this many decoded bytes or groups.
_BUNDLE_BYTES, _BUNDLE_GROUPS = 16 << 20, 256
# Up to this size, a remote bundle's chunks are fetched together before they are decoded.
_FETCHED_BYTES = 256 << 20
# Where text could decode to any size, these are the rows of the first and of the largest batch.
_FIRST_ROWS, _MOST_ROWS = 64, 1 << 16
# PyArrow takes over 10 KiB for each column that it has open, however short that is.
_OPEN_COLUMNS = 512


class Pace(NamedTuple):
    """The size of the pieces in which a row group is read."""

    nbytes: int
    next_rows: Callable[[int, int], int]  # takes the last piece's rows and bytes


class HostColumns(NamedTuple):
    """Some columns of a file, which PyArrow gives in the file's order."""

    location: Location
    footer: Footer
    columns: Sequence[int]
    int96_unit: str

    def bundles(self, groups: Ints) -> list[list[int]]:
        """Deals row groups into bundles, with small ones together, since opening is slow."""
        leaves, footer = self.footer.leaves_of(self.columns), self.footer
        sizes = footer.decoded_bytes[np.ix_(groups, leaves)].sum(axis=1)
        shares = np.maximum(sizes / _BUNDLE_BYTES, 1 / _BUNDLE_GROUPS)
        cuts = np.flatnonzero(np.diff(shares.cumsum() // 1)) + 1
        return [bundle.tolist() for bundle in np.split(groups, cuts) if len(bundle)]


class HostReader:
    """Reads columns with PyArrow, one bundle of row groups at a time. Close it after use."""

    def __init__(self, wanted: HostColumns, bundles: Sequence[Sequence[int]], pace: Pace) -> None:
        self._wanted, self._footer, self._pace = wanted, wanted.footer, pace
        self._bundles = {group: bundle for bundle in bundles for group in bundle}
        self._columns, self._leaves = sorted(wanted.columns), self._footer.leaves_of(wanted.columns)
        types = (self._footer.plain_schema.field(k).type for k in self._columns)
        texts = [is_bytes(kind) and kind != pa.json_() for kind in types]
        self._is_flat_text = np.repeat(texts, np.diff(self._footer.first_leaves)[self._columns])
        is_int96 = self._footer.physical_types[self._leaves] == Physical.INT96
        self._has_far_dates = wanted.int96_unit == "us" and bool(is_int96.any())
        self._bundle: Sequence[int] = ()
        self._stream: pa.NativeFile = pa.BufferReader(b"")
        # The open reader, with the leaves that it keeps as dictionaries.
        self._last: tuple[list[int], pq.ParquetReader] | None = None

    def close(self) -> None:
        self._stream.close()
        self._bundle, self._last = (), None

    def pieces(self, group: int) -> Iterator[pa.Table]:
        """Yields a row group's rows in pieces. Flat text may come as dictionaries."""
        try:
            pieces = map(self._with_sound_indices, self._pieces(group))
            yield from map(self._with_far_dates, pieces) if self._has_far_dates else pieces
        except (pa.ArrowException, OSError) as error:
            is_damage = not (isinstance(error, MemoryError) or passing_cause(error))
            if not (name := is_damage and self._culprit(group, error)):
                raise
            cause = str(error).strip()
            raise FileError(f"{self._wanted.location}: column {name!r}: {cause}") from None

    def int96_arrays(self, group: int) -> Iterator[pa.Array]:
        """Yields the raw bytes of the INT96 leaves. The reader's unit must be microseconds."""
        leaves = self._leaves[self._footer.physical_types[self._leaves] == Physical.INT96]
        reader, place = self._open(group, [])
        for batch in reader.iter_batches(_MOST_ROWS, [place], leaves.tolist()):
            yield from (array for column in batch.columns for array in leaf_arrays(column))

    def _with_sound_indices(self, table: pa.Table) -> pa.Table:
        """Checks the indices of columns that stay dictionaries, which PyArrow does not."""
        for field, column in zip(table.schema, table.columns, strict=True):
            for chunk in column.chunks if pa.types.is_dictionary(field.type) else ():
                low, high = pc.min_max(chunk.indices).as_py().values()
                if low is not None and not 0 <= low <= high < len(chunk.dictionary):
                    where = f"{self._wanted.location}: column {field.name!r}"
                    raise FileError(f"{where}: an index lies outside its dictionary")
        return table

    def _with_far_dates(self, table: pa.Table) -> pa.Table:
        for k, column in enumerate(self._columns):
            kind, chunks = self._footer.plain_schema.field(column).type, table.column(k).chunks
            values = pa.chunked_array([int96.in_microseconds(chunk, kind) for chunk in chunks])
            table = table.set_column(k, table.field(k).with_type(values.type), values)
        return table

    def _pieces(self, group: int) -> Iterator[pa.Table]:
        footer, leaves, count = self._footer, self._leaves, int(self._footer.rows[group])
        # Text that stays a dictionary can be measured before it is decoded.
        is_coded = self._is_flat_text & footer.is_all_dictionary[group, leaves]
        nbytes = max(int(footer.decoded_bytes[group, leaves].sum()), 1)
        rows = most = max(count * self._pace.nbytes // nbytes, 1)
        if is_unsure := footer.repeats_text[group, leaves[~is_coded]].any():
            rows, most = min(most, _FIRST_ROWS), min(most, _MOST_ROWS)
        reader, place = self._open(group, leaves[is_coded].tolist())
        if len(self._columns) > _OPEN_COLUMNS and rows >= count:
            yield _in_column_blocks(reader, place, leaves, footer.first_leaves)
            return
        for batch in reader.iter_batches(min(rows, count), [place], leaves.tolist()):
            yield pa.Table.from_batches([batch])
            if is_unsure:
                rows = min(self._pace.next_rows(rows, batch.nbytes), most)
                reader.set_batch_size(rows)

    def _culprit(self, group: int, error: Exception) -> str | None:
        """Finds the column that fails in the same way alone, since PyArrow does not name it."""
        for column in self._columns:
            alone = HostReader(self._wanted._replace(columns=[column]), [[group]], self._pace)
            try:
                for _ in alone._pieces(group):
                    pass
            except (pa.ArrowException, OSError) as own:
                if str(own) == str(error):
                    return str(self._footer.schema.field(column).name)
            finally:
                alone.close()
        return None

    def _open(self, group: int, coded: list[int]) -> tuple[pq.ParquetReader, int]:
        """Returns a reader, and the number by which it knows the row group.

        The reader takes leaves by number, since a name with a dot could also mean a struct's field.
        """
        if group not in self._bundle:
            self.close()
            self._stream, self._bundle = self._fetched(self._bundles[group]), self._bundles[group]
        if self._last is None or self._last[0] != coded:
            reader = pq.ParquetReader()
            reader.open(
                self._stream,
                metadata=self._footer.metadata_of(self._bundle, self._has_far_dates),
                read_dictionary=coded,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
            )
            self._last = coded, reader
        return self._last[1], self._bundle.index(group)

    def _fetched(self, groups: Sequence[int]) -> pa.NativeFile:
        place, chunks = self._wanted.location, np.ix_(np.array(groups), self._leaves)
        stored = self._footer.numbers("stored_bytes")[chunks].ravel()
        if not is_url(place.path) or stored.sum() > _FETCHED_BYTES:
            return place.stream()
        assert place.version
        size = place.version.size
        starts = self._footer.chunk_starts[chunks].ravel().clip(0, size)
        source = RemoteSource(place.path, place.storage_options, size, serves_ranges=True)
        with contextlib.closing(source):
            source.prefetch(starts, stored)
            return pa.BufferReader(pa.py_buffer(source.mapped()))


def _in_column_blocks(
    reader: pq.ParquetReader, group: int, leaves: Ints, first_leaves: Ints
) -> pa.Table:
    """Reads a whole row group, with only some of its columns open at a time."""
    starts = np.flatnonzero(np.isin(leaves, first_leaves))
    blocks = np.split(leaves, starts[_OPEN_COLUMNS::_OPEN_COLUMNS])
    tables = [reader.read_row_group(group, block.tolist()) for block in blocks]
    schema = pa.schema(field for table in tables for field in table.schema)
    return pa.Table.from_arrays([c for table in tables for c in table.columns], schema=schema)
