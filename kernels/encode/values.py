"""Describing columns and work to the encoders' kernels, as tables of structs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.take import address_of
from tailrace.kernels.columns.types import is_bytes, offset_width, storage_type
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints


class Values(NamedTuple):
    """The fields of `Values` in `values.cuh`. They are addresses, so keep the column alive."""

    data: int
    offsets: int
    validity: int
    width: int

    @classmethod
    def of(cls, column: DeviceColumn) -> Values:
        """Describes a column of strings, of binary, or of values that fill whole bytes."""
        device, kind = column.device, storage_type(column.type)
        validity, *offsets, data = (address_of(device, buffer) for buffer in column.buffers)
        if is_bytes(kind):
            return cls(data, offsets[0], validity, offset_width(kind))
        return cls(data, 0, validity, kind.byte_width)


def bools_as_bytes(column: DeviceColumn) -> DeviceColumn:
    data = bitmaps.unpack(column.device, column.buffers[1], len(column))
    return DeviceColumn(column.device, pa.uint8(), len(column), [column.validity, data])


def upload_structs(device: Device, *fields: ArrayLike) -> DeviceArray:
    """Uploads an array of structs of 64-bit words. The first field has a row for each struct.

    A field is one number for all, a number for each, or a matrix with a nested struct for each.
    """
    arrays = [np.asarray(field) for field in fields]
    widths = [array.shape[1] if array.ndim == 2 else 1 for array in arrays]
    table, at = np.empty((len(arrays[0]), sum(widths)), np.int64), 0
    for array, width in zip(arrays, widths, strict=True):
        table[:, slice(at, at + width) if array.ndim == 2 else at] = array
        at += width
    return device.upload(table)


def allocate_each(device: Device, sizes: Ints, alignment: int = 16) -> tuple[DeviceArray, Ints]:
    """Makes one allocation with room for all the sizes, and returns it with each one's address."""
    padded = (sizes + (alignment - 1)) & -alignment
    memory = device.empty(int(padded.sum()))
    return memory, device.address(memory) + padded.cumsum() - padded


def cut(sizes: Ints, most: Ints | int) -> tuple[Ints, Ints, Ints]:
    """Cuts each size into pieces of at most `most`.

    Returns, for each piece, the index of its size, its start within that, and its length.
    """
    most = np.broadcast_to(most, sizes.shape)
    counts = -(-sizes // most)
    owners = np.repeat(np.arange(len(sizes)), counts)
    starts = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * most[owners]
    return owners, starts, np.minimum(sizes[owners] - starts, most[owners])
