"""Taking the same rows of several columns.

A small table's time goes mostly to launches and waits. So for a few rows, all the flat columns
share one launch, and all the text among them shares one wait and one more launch.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.compute import views
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import DeviceArray, struct

FEW_ROWS = 2048
_WIDEST_BYTES = 256  # one thread copies a value
_BLOCK = 128
_ALIGNMENT = 256  # the alignment of a new allocation


def take_rows(table: Table, rows: take.Rows) -> Table:
    return table.with_rows(take_columns(table.columns, rows), rows.length)


def take_columns(given: Sequence[Column], rows: take.Rows) -> list[Column]:
    """Works like `take.take` on each of the columns, which must be on one device."""
    columns, taken = cast(Sequence[DeviceColumn], given), dict[int, DeviceColumn]()
    if 0 < rows.length <= FEW_ROWS and rows.listed is not None and rows.validity is None:
        flat = {k: column for k, column in enumerate(columns) if _is_flat(column)}
        if len(flat) > 1:
            taken = dict(zip(flat, _together(list(flat.values()), rows), strict=True))
    return [taken[k] if k in taken else take.take(c, rows) for k, c in enumerate(columns)]


def program() -> tuple[str, tuple[str, ...]]:
    options = *views.OPTIONS, f"-DBLOCK={_BLOCK}u", f"-DALIGNMENT={_ALIGNMENT}u"
    return sources.load("compute/few_rows.cu"), options


def _is_flat(column: DeviceColumn) -> bool:
    if column.children or column.dictionary is not None or len(column.buffers) < 2:
        return False
    return len(column.buffers) == 3 or 0 < storage_type(column.type).bit_width <= 8 * _WIDEST_BYTES


def _together(columns: Sequence[DeviceColumn], rows: take.Rows) -> list[DeviceColumn]:
    device, count = columns[0].device, rows.length
    described = list(map(views.view_words, columns))
    bitmap_bytes, sizes = -(-count // 512) * 64, []  # padded as `bitmaps.allocate` does
    for column, (*_, width) in zip(columns, described, strict=True):
        is_bool, is_text = pa.types.is_boolean(storage_type(column.type)), len(column.buffers) == 3
        sizes.append(bitmap_bytes if rows.may_be_null or column.validity is not None else 0)
        sizes.append(bitmap_bytes if is_bool else (count + is_text) * width)
    parts = _divided(device.zeros(sum(map(_padded, sizes))), sizes)
    buffers: list[list[DeviceArray | None]] = [
        [validity if len(validity) else None, data]
        for validity, data in zip(parts[::2], parts[1::2], strict=True)
    ]
    for words, own in zip(described, buffers, strict=True):
        words += (take.address_of(device, buffer) for buffer in own)
    text_bytes, module = device.empty(len(columns), np.uint64), device.resident(*program())
    listed = struct(device.address(rows.listed), rows.width, count)
    arguments = device.upload(np.array(described)), listed, text_bytes
    module.kernel("take_few").launch(*arguments, grid=len(columns), block=_BLOCK)
    if any(len(column.buffers) == 3 for column in columns):
        sizes = device.download(text_bytes).tolist()
        if max(sizes) > MAX_SMALL_OFFSET:  # the offsets may have to be wider
            return [take.take(column, rows) for column in columns]
        out, grid = device.empty(sum(map(_padded, sizes))), (-(-32 * count // _BLOCK), len(columns))
        module.kernel("copy_few_texts").launch(*arguments, out, grid=grid, block=_BLOCK)
        for column, own, data in zip(columns, buffers, _divided(out, sizes), strict=True):
            own += [data] if len(column.buffers) == 3 else []
    pairs = zip(columns, buffers, strict=True)
    return [DeviceColumn(device, column.type, count, own) for column, own in pairs]


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _divided(whole: DeviceArray, sizes: Sequence[int]) -> list[DeviceArray]:
    starts = itertools.accumulate(map(_padded, sizes), initial=0)
    return [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]
