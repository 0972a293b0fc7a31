"""The host's side of `values.cuh`, and of the tables that tell a launch what to work on."""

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
    """The words of the struct of this name. They are addresses, so the column must outlive them."""

    data: int
    offsets: int
    validity: int
    width: int

    @classmethod
    def of(cls, column: DeviceColumn) -> Values:
        """For strings, binary, or values that are a whole number of bytes."""
        device, kind = column.device, storage_type(column.type)
        validity, *offsets, data = (address_of(device, buffer) for buffer in column.buffers)
        if is_bytes(kind):
            return cls(data, offsets[0], validity, offset_width(kind))
        return cls(data, 0, validity, kind.byte_width)


def bools_as_bytes(column: DeviceColumn) -> DeviceColumn:
    data = bitmaps.unpack(column.device, column.buffers[1], len(column))
    return DeviceColumn(column.device, pa.uint8(), len(column), [column.validity, data])


def upload_structs(device: Device, *fields: ArrayLike) -> DeviceArray:
    """An array of structs of 64-bit words. The first field has a row for each struct.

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
    """One allocation with room for each of those sizes in bytes, and the address of each."""
    padded = (sizes + (alignment - 1)) & -alignment
    memory = device.empty(int(padded.sum()))
    return memory, device.address(memory) + padded.cumsum() - padded


def cut(sizes: Ints, most: Ints | int) -> tuple[Ints, Ints, Ints]:
    """Pieces of at most `most`: which size each is from, where in it it starts, and its length."""
    most = np.broadcast_to(most, sizes.shape)
    counts = -(-sizes // most)
    owners = np.repeat(np.arange(len(sizes)), counts)
    starts = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * most[owners]
    return owners, starts, np.minimum(sizes[owners] - starts, most[owners])
