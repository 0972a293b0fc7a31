"""`VortexWriter`: tables on a device to the bytes of one Vortex file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.encode.image import FileImage, Unencodable
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.vortex.container import tail
from tailrace.kernels.vortex.container.file import MAGIC
from tailrace.kernels.vortex.container.schema import parse_dtype
from tailrace.kernels.vortex.write import repeats, statistics
from tailrace.kernels.vortex.write.arrays import Arrays, Holds
from tailrace.kernels.vortex.write.columns import (
    CHUNK_VALUES,
    Later,
    Leaves,
    chunk_bounds,
    flat_array,
    in_chunks,
    legal_values,
    out_of_range,
    text_bounds,
    without_dictionary,
)
from tailrace.kernels.vortex.write.flatten import HOST, SEGMENT_ALIGNMENT, Segments, segments_of
from tailrace.kernels.vortex.write.forest import ARRAY_IDS, LAYOUT_IDS, Forest
from tailrace.kernels.vortex.write.layouts import Layouts, Stripe, Zoned
from tailrace.kernels.vortex.write.nested import NestedColumn
from tailrace.kernels.vortex.write.work import TEXT_TILE, TILE, ZONE, Jobs, Work
from tailrace.kernels.vortex.write.zones import NULLS, TEXT_BYTES, ZoneMaps, Zones

_START = MAGIC.ljust(SEGMENT_ALIGNMENT, b"\0")
_MOST_SEGMENT_BYTES, _MOST_BUFFERS = 2**31 - 1, 2**16
_LEAST_CODED_ROWS = 256  # with fewer rows, a dictionary does not repay a segment of its own


class VortexWriter:
    """The `TableWriter` for Vortex.

    `schema` is what the file stores. The tables may hold the same values in another form, such as a
    dictionary.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._names, self._dtype_table = schema.names, tail.dtype_table(schema)
        self._dtypes = parse_dtype(self._dtype_table).children
        for name, dtype in zip(self._names, self._dtypes, strict=True):
            if not dtype.is_readable:
                raise Unencodable(name, "no kernel encodes its type")
        self._zoned = np.flatnonzero([dtype.kind is not Kind.NULL for dtype in self._dtypes])
        self._layouts, self._zones = Layouts(len(self._names)), ZoneMaps()
        self._unwritten, self._size = _START, len(_START)
        self._rows = self._segment_count = 0
        self._segments = [np.empty((2, 0), np.int64)]  # their offsets, and their sizes

    def append(self, table: Table) -> FileImage:
        assert table.device is not None
        work, start, self._unwritten = Work(table.device), self._unwritten, b""
        self._rows += len(table)
        roots, owners = np.empty((2, 0), np.int64)
        if len(table) and table.columns:
            if len(table) > MAX_CHUNK_VALUES:
                raise Unencodable(self._names[0], f"it has over {MAX_CHUNK_VALUES:,} rows at once")
            stripes, roots = self._encode(work, cast(Sequence[DeviceColumn], table.columns))
            owners = np.repeat(np.arange(len(stripes)), [len(stripe.rows) for stripe in stripes])
            self._layouts.extend(stripes, self._segment_count)
        segments = segments_of(work.forest, roots)
        is_large = (segments.sizes > _MOST_SEGMENT_BYTES) | (segments.buffer_counts > _MOST_BUFFERS)
        if is_large.any():
            raise Unencodable(self._names[owners[is_large][0]], "a chunk of it is too large")
        self._place(segments)
        return _image(work, start, segments)

    def finish(self) -> bytes:
        forest, roots, zoned, first = Forest(), [np.empty(0, np.int64)], [], self._segment_count
        summaries = [tail.Summary(self._rows * (d.kind is Kind.NULL)) for d in self._dtypes]
        for group in self._zones.groups:
            columns, zones = self._zoned[group.columns], Zones.joined(group.pieces)
            dtypes = [self._dtypes[index] for index in columns]
            roots.append(statistics.zone_tables(forest, group, zones, dtypes))
            metadata = statistics.zoned_metadata(group.holds)
            zoned.append(Zoned(columns, first + np.arange(len(columns)), metadata))
            first += len(columns)
            found = statistics.summaries(group, zones, dtypes)
            for index, summary in zip(columns, found, strict=True):
                summaries[index] = summary
        segments = segments_of(forest, np.concatenate(roots))
        self._place(segments)
        offsets, sizes = np.concatenate(self._segments, axis=1)
        ending = tail.tail(
            self._size,
            self._dtype_table,
            self._layouts.finish(self._rows, -(-self._rows // ZONE), zoned),
            tail.statistics_table(summaries),
            tail.footer_table(ARRAY_IDS, LAYOUT_IDS, offsets, sizes, SEGMENT_ALIGNMENT),
        )
        return self._unwritten + segments.host_bytes.tobytes() + ending

    def _encode(self, work: Work, columns: Sequence[DeviceColumn]) -> tuple[list[Stripe], Ints]:
        """Each column's stripe, and the tree of each of their segments."""
        for column in columns:
            column.wait()
        columns = [without_dictionary(work, column) for column in columns]
        work.kept.append(columns)
        leaves = Leaves(work)
        flat = self._flat_stripes(leaves, columns)
        stripes, trees = [], []
        for index, (column, dtype) in enumerate(zip(columns, self._dtypes, strict=True)):
            if index in flat:
                stripe, tree = flat[index]
            else:
                bounds, tree = NestedColumn(leaves, self._names[index]).chunks(column, dtype)
                stripe = Stripe(np.diff(bounds))
            stripes.append(stripe)
            trees.append(tree)
        leaves.encode()
        return stripes, np.concatenate([tree() for tree in trees])

    def _flat_stripes(
        self, leaves: Leaves, columns: Sequence[DeviceColumn]
    ) -> dict[int, tuple[Stripe, Later]]:
        """Measures the zones of all columns, and cuts the flat ones into chunks."""
        indices, rows = self._zoned.tolist(), len(columns[0])
        if not indices:
            return {}
        whole = Arrays.joined([flat_array(columns[k], self._dtypes[k]) for k in indices])
        totals = self._zones.extend(leaves.work.device, whole)
        whole.validity[totals[NULLS] == 0] = 0
        coded = _coded_text(leaves.work, whole, totals[NULLS])
        stripes = {}
        for place, (index, nulls, text_bytes) in enumerate(
            zip(indices, *totals[[NULLS, TEXT_BYTES]].tolist(), strict=True)
        ):
            dtype: DType = self._dtypes[index]
            if nulls and not dtype.nullable:
                raise Unencodable(self._names[index], "it is not nullable, but has nulls")
            if (legal := legal_values(dtype)) and not self._zones.keeps_within(place, legal):
                raise out_of_range(self._names[index], dtype)
            if place in coded:
                values, codes = coded[place]
                chunks = Arrays.joined([values, in_chunks(codes, chunk_bounds(rows, CHUNK_VALUES))])
            elif not dtype.is_nested:
                chunks = in_chunks(whole[place : place + 1], text_bounds(rows, text_bytes))
            else:
                continue
            stripes[index] = Stripe(chunks.count, place in coded), leaves.add(chunks)
        return stripes

    def _place(self, segments: Segments) -> None:
        """Notes where the next segments lie in the file, for its footer."""
        padded = segments.sizes + -segments.sizes % SEGMENT_ALIGNMENT
        self._segments.append(np.stack([self._size + padded.cumsum() - padded, segments.sizes]))
        self._size += int(padded.sum())
        self._segment_count += len(padded)


def _coded_text(work: Work, columns: Arrays, nulls: Ints) -> dict[int, tuple[Arrays, Arrays]]:
    """The values and the codes of those columns of text that have few values in the whole table.

    Their chunks share one dictionary, which a reader then decodes only once.
    """
    rows = int(columns.count[0])
    tried = np.flatnonzero((columns.holds == Holds.TEXT) & (nulls < rows))
    if rows < _LEAST_CODED_ROWS or not len(tried):
        return {}
    most = np.minimum((rows - nulls[tried]) // 2, repeats.MOST_ENTRIES)
    has_one, codes, values = repeats.dictionaries_of(work, columns[tried], nulls[tried], most)
    codes, values = codes.but(stored=2), values.but(ticks=columns.ticks[tried[has_one]])
    return {
        place: (values[k : k + 1], codes[k : k + 1])
        for k, place in enumerate(tried[has_one].tolist())
    }


def _image(work: Work, start: bytes, segments: Segments) -> FileImage:
    """Runs the jobs that write the segments' buffers."""
    device, sizes = work.device, segments.span_sizes
    is_job = segments.span_jobs != HOST
    on_host = device.upload(np.concatenate([np.frombuffer(start, np.uint8), segments.host_bytes]))
    written = device.zeros(int(sizes[is_job].sum()))
    job_ends = device.address(written) + (sizes * is_job).cumsum()
    host_ends = device.address(on_host) + len(start) + (sizes * ~is_job).cumsum()
    addresses = np.where(is_job, job_ends, host_ends) - sizes
    is_job &= sizes > 0
    if is_job.any():
        jobs = Arrays.joined(work.forest.jobs)[segments.span_jobs[is_job]]
        jobs.out[:] = addresses[is_job]
        _write(device, jobs)
    return FileImage(device, np.r_[device.address(on_host), addresses], np.r_[len(start), sizes])


def _write(device: Device, jobs: Arrays) -> None:
    is_text = jobs.holds == Holds.TEXT
    if is_text.any():
        Jobs(device, jobs[is_text], TEXT_TILE).launch("text", "write_text")
    Jobs(device, jobs[~is_text], TILE).launch("buffers", "write_buffers")
