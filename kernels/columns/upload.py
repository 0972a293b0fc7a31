"""PyArrow arrays to a device."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn, one_array
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.device import Device, DeviceArray

_UNSUPPORTED = (
    pa.types.is_string_view,
    pa.types.is_binary_view,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
    pa.types.is_union,
    pa.types.is_run_end_encoded,
)


def upload_column(device: Device, values: pa.ChunkedArray) -> DeviceColumn:
    # Concatenating also trims every buffer to the rows in use and makes it begin at row 0.
    return _upload(device, one_array(values))


def _upload(device: Device, array: pa.Array) -> DeviceColumn:
    storage = getattr(array, "storage", array)
    kind = storage.type
    if any(is_kind(kind) for is_kind in _UNSUPPORTED):
        raise UsageError(f"a column of {kind} cannot go to a device; cast it to a plain type")
    if pa.types.is_null(kind):
        return DeviceColumn(device, array.type, len(array), [])
    validity, *data = storage.buffers()[: kind.num_buffers]
    buffers = [
        _upload_buffer(device, validity, padding=64) if array.null_count else None,
        *(_upload_buffer(device, buffer, padding=1) for buffer in data),
    ]
    if pa.types.is_dictionary(kind):
        dictionary = upload_column(device, pa.chunked_array([storage.dictionary]))
        return DeviceColumn(device, array.type, len(array), buffers, dictionary=dictionary)
    if pa.types.is_struct(kind):
        children = [storage.field(index) for index in range(kind.num_fields)]
    else:
        children = [storage.values] if kind.num_fields else []
    uploaded = [_upload(device, child) for child in children]
    return DeviceColumn(device, array.type, len(array), buffers, uploaded)


def _upload_buffer(device: Device, buffer: pa.Buffer | None, padding: int) -> DeviceArray:
    data = np.frombuffer(buffer or b"", np.uint8)
    return device.upload(np.pad(data, (0, -len(data) % padding)) if padding > 1 else data)
