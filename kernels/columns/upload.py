"""Uploading PyArrow arrays to a device.

The staging threads copy each chunk's buffers straight to their places in the column's, for all of
a table's columns at once. A kernel then makes the offsets of later chunks count from the column's
start. Only bitmaps, which are small and need not start at a byte, are joined on the host.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns import offsets
from tailrace.kernels.columns.column import DeviceColumn, one_array
from tailrace.kernels.columns.types import (
    offset_width,
    storage_type,
    with_children,
    with_large_offsets,
)
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.memory import STAGED_UPLOAD_BYTES

if TYPE_CHECKING:
    from tailrace.kernels.runtime.staging import Transfer

SOURCE = "columns/upload.cu"
# Below this size, it is quicker to let PyArrow concatenate chunks than to list them in Python.
_LEAST_CHUNK_BYTES = 32 << 10
_MOST_TRANSFERS = 32  # each transfer under way holds a stream and a file descriptor
_BITMAP_PADDING = 64  # cuDF reads whole words
_ZEROS = pa.py_buffer(bytes(_BITMAP_PADDING))
_UNSUPPORTED = {
    kind.id
    for kind in (
        pa.string_view(),
        pa.binary_view(),
        pa.list_view(pa.null()),
        pa.large_list_view(pa.null()),
        pa.sparse_union([]),
        pa.dense_union([]),
        pa.run_end_encoded(pa.int32(), pa.null()),
    )
}

# A span is a buffer, a start within it, and a number of bytes.
_Span: TypeAlias = tuple[pa.Buffer, int, int]


def upload_column(device: Device, values: pa.ChunkedArray) -> DeviceColumn:
    return upload_columns(device, [values])[0]


def upload_columns(device: Device, columns: Sequence[pa.ChunkedArray]) -> list[DeviceColumn]:
    """Uploads columns together. Their host memory is no longer needed when this returns."""
    upload = _Upload(device)
    try:
        found = [upload.column(column.type, _chunks(column)) for column in columns]
        for transfer in upload.transfers:
            transfer.finish("upload")
    except BaseException:
        with contextlib.ExitStack() as all_of_them:
            for transfer in upload.transfers:
                all_of_them.callback(transfer.abandon)
        raise
    for shift in upload.shifts:
        shift()
    return found


def _chunks(column: pa.ChunkedArray) -> list[pa.Array]:
    if column.num_chunks > 1:
        least = max(STAGED_UPLOAD_BYTES, column.num_chunks * _LEAST_CHUNK_BYTES)
        if column.get_total_buffer_size() < least:
            return [one_array(column)]
    return list(column.chunks)


class _Upload:
    """One upload. Its columns are complete once `transfers` have finished and `shifts` have run."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.transfers: list[Transfer] = []
        self.shifts: list[Callable[[], None]] = []

    def column(self, kind: pa.DataType, arrays: Sequence[pa.Array]) -> DeviceColumn:
        stored = storage_type(kind)
        if stored.id in _UNSUPPORTED:
            raise UsageError(f"a column of {stored} cannot go to a device; cast it to a plain type")
        if pa.types.is_dictionary(stored):
            return self._dictionary(kind, arrays)
        if len(arrays) == 1:  # concatenating may have widened its offsets
            kind, stored = arrays[0].type, storage_type(arrays[0].type)
        chunks = [getattr(array, "storage", array) for array in arrays if len(array)]
        rows = sum(map(len, chunks))
        if pa.types.is_null(stored):
            return DeviceColumn(self._device, kind, rows, [])
        width = offset_width(stored)
        bounds = [_bounds(chunk, width) for chunk in chunks] if width else []
        if width and offsets.width_for(sum(size for _, size in bounds)) > width:
            return self._widened(kind, arrays)
        buffers = [self._validity(chunks)]
        if pa.types.is_boolean(stored):
            buffers.append(self._bitmap(chunks))
        elif width:
            buffers.append(self._offsets(chunks, bounds, width))
            if stored.num_buffers == 3:
                texts = zip(chunks, bounds, strict=True)
                buffers.append(self._buffer([(c.buffers()[2], *own) for c, own in texts]))
                return DeviceColumn(self._device, kind, rows, buffers)
            items = [[c.values.slice(*own) for c, own in zip(chunks, bounds, strict=True)]]
        elif pa.types.is_fixed_size_list(stored):
            size = stored.list_size
            items = [[c.values.slice(c.offset * size, len(c) * size) for c in chunks]]
        elif pa.types.is_struct(stored):
            items = [[chunk.field(k) for chunk in chunks] for k in range(stored.num_fields)]
        else:
            size = stored.byte_width
            buffers.append(
                self._buffer([(c.buffers()[1], c.offset * size, len(c) * size) for c in chunks])
            )
        if not stored.num_fields:
            return DeviceColumn(self._device, kind, rows, buffers)
        children = [self.column(stored.field(k).type, own) for k, own in enumerate(items)]
        kind = with_children(
            kind, [stored.field(k).with_type(c.type) for k, c in enumerate(children)]
        )
        return DeviceColumn(self._device, kind, rows, buffers, children)

    def _widened(self, kind: pa.DataType, arrays: Sequence[pa.Array]) -> DeviceColumn:
        if not offset_width(large := with_large_offsets(kind)) > offset_width(kind):
            raise DataError(
                f"a column of {kind} cannot hold over {offsets.MAX_SMALL_OFFSET:,} items"
            )
        return self.column(large, [array.cast(large) for array in arrays])

    def _dictionary(self, kind: pa.DataType, arrays: Sequence[pa.Array]) -> DeviceColumn:
        """Uploads a dictionary column. Concatenating the chunks gives them one dictionary."""
        array = arrays[0] if len(arrays) == 1 else one_array(pa.chunked_array(arrays, kind))
        coded = getattr(array, "storage", array)
        indices, values = (self.column(x.type, [x]) for x in (coded.indices, coded.dictionary))
        return DeviceColumn(self._device, kind, len(array), indices.buffers, dictionary=values)

    def _validity(self, chunks: Sequence[pa.Array]) -> DeviceArray | None:
        if not any(chunk.null_count for chunk in chunks):
            return None
        return self._bitmap([chunk.is_valid() for chunk in chunks])

    def _bitmap(self, chunks: Sequence[pa.Array]) -> DeviceArray:
        """Uploads arrays of bools as one bitmap."""
        if not chunks:
            return self._buffer([])
        joined = pa.concat_arrays(chunks)
        nbytes = -(-len(joined) // 8)
        return self._buffer(
            [(joined.buffers()[1], 0, nbytes), (_ZEROS, 0, -nbytes % _BITMAP_PADDING)]
        )

    def _offsets(
        self, chunks: Sequence[pa.Array], bounds: Sequence[tuple[int, int]], width: int
    ) -> DeviceArray:
        """Uploads the chunks' offsets as one buffer. Later chunks leave out their first offset."""
        if not chunks:
            return self._buffer([(_ZEROS, 0, width)])
        spans = [(c.buffers()[1], (c.offset + 1) * width, len(c) * width) for c in chunks]
        spans[0] = spans[0][0], spans[0][1] - width, spans[0][2] + width
        if len(chunks) == 1 and not bounds[0][0]:
            return self._buffer(spans)
        counts, (firsts, sizes) = (
            np.array([size // width for *_, size in spans]),
            np.array(bounds).T,
        )
        shifts, device, count = sizes.cumsum() - sizes - firsts, self._device, int(counts.sum())
        if count * width < STAGED_UPLOAD_BYTES:
            shifted = _joined(spans).view(f"i{width}") + shifts.astype(f"i{width}").repeat(counts)
            return device.upload(shifted.view(np.uint8))
        out, table = self._buffer(spans), device.upload(np.r_[counts.cumsum(), shifts])
        kernel = device.resident(sources.load(SOURCE)).kernel("shift_chunks")
        arguments = out, np.uint32(width), table, np.uint32(len(chunks))
        self.shifts.append(functools.partial(kernel.launch, *arguments, elements=count))
        return out

    def _buffer(self, spans: Sequence[_Span]) -> DeviceArray:
        """Uploads the spans end to end. A large upload is only started, and joins `transfers`."""
        device, spans = self._device, [span for span in spans if span[2]]
        if (nbytes := sum(size for *_, size in spans)) < STAGED_UPLOAD_BYTES:
            return device.upload(_joined(spans))
        from tailrace.kernels.runtime.native_io import FROM_MEMORY  # Numba is slow to import

        device.refuse_in_capture("an upload")
        addresses, sizes = np.array([(_address(*span), span[2]) for span in spans], np.int64).T
        ranges, out = np.c_[addresses, sizes.cumsum() - sizes, sizes.cumsum()], device.empty(nbytes)
        self.transfers.append(device.staging.prepare(out, FROM_MEMORY, ranges, spans))
        self.transfers[-1].send()
        if len(self.transfers) > _MOST_TRANSFERS:
            self.transfers[0].finish("upload")
            del self.transfers[0]
        return out


def _bounds(chunk: pa.Array, width: int) -> tuple[int, int]:
    """Returns where a chunk's bytes or items start, and how many there are."""
    own = np.frombuffer(chunk.buffers()[1], f"i{width}", len(chunk) + 1, chunk.offset * width)
    return own.item(0), own.item(-1) - own.item(0)


def _address(buffer: pa.Buffer, start: int, size: int) -> int:
    """Returns a span's address after checking its bounds, which the staging threads do not."""
    if not (buffer.is_cpu and 0 <= start <= start + size <= buffer.size):
        raise UsageError("an Arrow array does not lie within its buffers in host memory")
    return int(buffer.address + start)


def _joined(spans: Sequence[_Span]) -> NDArray[np.uint8]:
    views = [np.frombuffer(buffer, np.uint8, size, start) for buffer, start, size in spans]
    return views[0] if len(views) == 1 else np.concatenate([np.empty(0, np.uint8), *views])
