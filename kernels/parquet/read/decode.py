"""One read of a Parquet file on a device.

`schedule.py` deals the leaves into waves, and the loop that all formats share uploads those. While
a wave travels, threads read its pages' headers, and `pages.py` makes a table of them. `wave.py`
then decodes it, and at the end `chains.py` joins the leaves into columns.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns import offsets
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.concat import Items
from tailrace.kernels.columns.conform import empty_table, plain_schema
from tailrace.kernels.columns.table import ReadReport
from tailrace.kernels.decode.wave_loop import WaveLoop, WavePlanner
from tailrace.kernels.decode.waves import WHOLE_COLUMN_BYTES, Purpose, Wave
from tailrace.kernels.parquet.read import (
    addressing,
    chains,
    decompress,
    headers,
    launches,
    locate,
    page_rows,
    schedule,
)
from tailrace.kernels.parquet.read.headers import HeaderWalk
from tailrace.kernels.parquet.read.launches import Launcher, Program
from tailrace.kernels.parquet.read.leaves import Conversion
from tailrace.kernels.parquet.read.locate import LeafSlice, Locator, Opening
from tailrace.kernels.parquet.read.page_rows import Chunk, PageRows
from tailrace.kernels.parquet.read.pages import Pages
from tailrace.kernels.parquet.read.request import Request as Request
from tailrace.kernels.parquet.read.request import stays_coded as stays_coded
from tailrace.kernels.parquet.read.request import unsupported as unsupported
from tailrace.kernels.parquet.read.survey import LeafPages as LeafPages
from tailrace.kernels.parquet.read.survey import describe_pages as describe_pages
from tailrace.kernels.parquet.read.wave import WaveDecoder
from tailrace.kernels.parquet.spec import Encoding, Physical
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import naming, require
from tailrace.kernels.storage.upload import Upload

# Reading a header costs a system call, so the upload's threads share a wave that may have many.
_MOST_WALKS, _ENTRIES_PER_WALK = 6, 1 << 21
_ADDRESSED = (
    Encoding.DELTA_BINARY_PACKED,
    Encoding.DELTA_LENGTH_BYTE_ARRAY,
    Encoding.DELTA_BYTE_ARRAY,
    Encoding.BYTE_STREAM_SPLIT,
)


def decode_columns(device: Device, request: Request) -> tuple[list[DeviceColumn], ReadReport]:
    """Decodes the rows of the request's ranges. None of its chunks may be `unsupported`."""
    if request.columns and any(request.ranges):
        return _PageRead(device, request).run()
    schema = plain_schema(request.file.footer.schema_in(request.int96_unit))
    empty = empty_table(device, pa.schema(schema.field(k) for k in request.columns))
    return cast(list[DeviceColumn], list(empty.columns)), ReadReport()


class _PageRead(WaveLoop[LeafSlice, WaveDecoder]):
    """A Parquet read as a `WaveLoop`, whose columns are the leaves in the request's order."""

    def __init__(self, device: Device, request: Request) -> None:
        self._file, self._wanted = request.file, request.rows()
        self._by_column = [
            [leaf.as_codes() for leaf in request.leaves(column)]
            if stays_coded(request, column, self._wanted.groups)
            else request.leaves(column)
            for column in request.columns
        ]
        self._leaves = leaves = list(itertools.chain(*self._by_column))
        names = [leaf.name for leaf in leaves]
        super().__init__(device, self._file.path, self._file.source, names, self._wanted.count)
        self._launcher = Launcher(device, self._path, leaves)
        self._dictionaries: dict[int, list[DeviceColumn]] = defaultdict(list)
        self._first_codes = [0] * len(leaves)

    def run(self) -> tuple[list[DeviceColumn], ReadReport]:
        launches.compile_all(self._device, self._programs())
        plan = schedule.Schedule(self._file, Locator(self._file, self._count_rows))
        ordered, self._stated_items = plan.waves(self._leaves, self._wanted), plan.stated_items
        # A large read sends its first wave before it has located the others.
        stored = self._file.footer.numbers("stored_bytes")[self._wanted.chunks(self._leaves)]
        decoded = self._read(ordered if stored.sum() > WHOLE_COLUMN_BYTES else list(ordered))
        self._launcher.raise_faults()
        columns, places = [], itertools.count()
        for leaves in self._by_column:
            own = [(next(places), leaf) for leaf in leaves]
            with naming(self._path, leaves[0].name):
                parts = [chains.Chain(k, leaf, decoded.pop(k)) for k, leaf in own]
                columns.append(chains.assembled(self._launcher, parts))
                if dictionaries := self._dictionaries.pop(own[0][0], None):
                    del parts
                    columns[-1] = chains.as_dictionary(columns[-1], dictionaries)
        return columns, ReadReport(self._launcher.launches, bytes_read=self.bytes_read)

    def _programs(self) -> Iterator[Program]:
        """Yields the programs that the footer shows this read will need."""
        footer, leaves = self._file.footer, self._leaves
        chunks = self._wanted.chunks(leaves)
        conversions = {leaf.conversion for leaf in leaves}
        yield launches.program("levels")
        if conversions - {Conversion.TEXT}:
            yield launches.program("fixed")
        if conversions & {Conversion.TEXT, Conversion.CODES}:
            yield from (launches.program("text"), offsets.program())
        encodings = [Encoding.PLAIN] * any(x.physical is Physical.BYTE_ARRAY for x in leaves)
        if footer.uses(_ADDRESSED)[chunks].any():
            encodings += [one for one in _ADDRESSED if footer.uses([one])[chunks].any()]
        yield from addressing.programs(encodings)
        yield from decompress.programs(np.unique(footer.numbers("codec")[chunks]).tolist())

    def _has_room(self, started: Sequence[Wave[LeafSlice]]) -> bool:
        return schedule.has_room(started)

    def _byte_ranges(self, wave: Wave[LeafSlice]) -> tuple[Ints, Ints]:
        spans = np.concatenate([piece.spans for piece in wave.slices])
        return spans[:, locate.OFFSET], spans[:, locate.LENGTH]

    def _planner(self, wave: Wave[LeafSlice], addresses: Ints) -> WavePlanner[WaveDecoder]:
        spans = np.concatenate([piece.spans for piece in wave.slices])
        words = spans.T[[locate.OFFSET, locate.LENGTH, locate.MOST_ENTRIES]]
        if (known := self._file.page_headers(words)) is not None:
            return WavePlanner(lambda: self._decoder(wave.slices, addresses, known))
        through = spans[:, locate.LEAST_ENTRIES].cumsum(dtype=float)
        count = min(int(through[-1] // _ENTRIES_PER_WALK) + 1, _MOST_WALKS)
        cuts = through.searchsorted(np.arange(1, count) * (through[-1] / count)).tolist()
        ends = itertools.pairwise(sorted({0, *cuts, len(spans)}))
        walks = {start: HeaderWalk(self._source, *words[:, start:stop]) for start, stop in ends}
        ahead = [walk.address for walk in walks.values()] if count > 1 else []
        calls = self._device.staging.prepare_calls(headers.walker().address, ahead, walks)

        def plan() -> WaveDecoder:
            found = np.concatenate([self._headers(wave, *each) for each in walks.items()])
            self._file.keep_page_headers(words, found)
            return self._decoder(wave.slices, addresses, found)

        return WavePlanner(plan, calls)

    def _decoder(self, slices: Sequence[LeafSlice], addresses: Ints, found: Ints) -> WaveDecoder:
        fault_words = [self._launcher.address(piece.column) for piece in slices]
        pages = Pages(self._file, slices, addresses, found, fault_words)
        return WaveDecoder(self._launcher, self._path, pages)

    def _headers(self, wave: Wave[LeafSlice], start: int, walk: HeaderWalk) -> Ints:
        """Finishes a walk and returns its headers. `start` is the number of its first span."""
        with naming(self._path):
            try:
                found = walk.finish()
            except headers.BadHeader as error:
                ends = np.cumsum([len(piece.spans) for piece in wave.slices])
                piece = wave.slices[int(ends.searchsorted(start + error.span, "right"))]
                with naming(self._path, piece.leaf.name):
                    raise
        found[:, headers.SPAN] += start
        return found

    def _decode(
        self, wave: Wave[LeafSlice], plan: WaveDecoder, transfer: Transfer
    ) -> list[DeviceColumn]:
        decoded = plan.columns(transfer, self._first_codes, wave.purpose is Purpose.KEEP)
        coded = [piece for piece in wave.slices if piece.leaf.conversion is Conversion.CODES]
        for piece, dictionary in zip(coded, decoded[len(wave.slices) :], strict=True):
            self._dictionaries[piece.column].append(dictionary)
            self._first_codes[piece.column] += len(dictionary)
            with naming(self._path, piece.leaf.name):
                is_few = self._first_codes[piece.column] <= offsets.MAX_SMALL_OFFSET
                require(is_few, "its dictionaries have too many entries; leave `dictionaries` off")
        for k, piece in enumerate(wave.slices):
            with naming(self._path, piece.leaf.name):
                decoded[k] = chains.wanted_rows(self._launcher, piece, decoded[k])
        return decoded[: len(wave.slices)]

    def _count_items(self, column: DeviceColumn) -> Items:
        return chains.count_items(column)

    def _count_rows(self, chunk: Chunk, found: Ints) -> PageRows:
        """Counts the rows in each page from its levels, a bounded number of bytes at a time."""
        sizes = found[:, headers.STORED_BYTES] + found[:, headers.DECODED_BYTES]
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // schedule.SLICE_BYTES)) + 1
        batches = [self._count_batch(chunk, batch) for batch in np.split(found, cuts)]
        rows, begins_row = map(np.concatenate, zip(*batches, strict=True))
        return page_rows.from_counts(chunk, found, rows, begins_row)

    def _count_batch(self, chunk: Chunk, found: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        span = np.zeros((1, locate.WORDS), np.int64)
        start = found[0, headers.HEADER_AT]
        length = found[-1, headers.BODY_AT] + found[-1, headers.STORED_BYTES] - start
        span[0, [locate.OFFSET, locate.LENGTH, locate.GROUP]] = start, length, chunk.group
        span[0, [locate.MOST_ENTRIES, locate.OPENING]] = chunk.entries, Opening.EITHER_WAY
        place = next(k for k, leaf in enumerate(self._leaves) if leaf is chunk.leaf)
        piece = LeafSlice(place, chunk.leaf, self._wanted, span, 0, int(length))
        found = found.copy()
        # Only the levels are read, so no dictionary is needed.
        found[:, headers.ENCODING] = Encoding.PLAIN
        upload = Upload(self._device, self._source, span[:, locate.OFFSET], span[:, locate.LENGTH])
        try:
            upload.transfer.send().finish()
        finally:
            upload.transfer.abandon()
        return self._decoder([piece], upload.addresses, found).count_rows()
