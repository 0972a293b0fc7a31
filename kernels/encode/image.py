"""A stretch of a file's bytes, assembled on a device and ready to be written."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.encode.values import cut, upload_structs
from tailrace.kernels.runtime import draining
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, Ints

SOURCE = "encode/image.cu"
ALL_COLUMNS = "*"  # the column of a fallback that no one column caused
_SPAN_BYTES, _WARP = 32 << 10, 32


class Unencodable(Exception):
    """No kernel encodes this column, so the CPU has to."""

    def __init__(self, column: str, reason: str) -> None:
        super().__init__(column, reason)
        self.column, self.reason = column, reason


class FileImage:
    """Spans of device memory, copied end to end. Its length is in bytes.

    A span whose address is 0 is zeros. The host's bytes, such as headers, are uploaded first, and
    are then spans like any other. Making one waits for the device, so any thread may write it.
    """

    def __init__(self, device: Device, addresses: Ints, sizes: Ints) -> None:
        self._device, self._data = device, device.empty(int(sizes.sum()))
        spans, starts, lengths = cut(sizes, _SPAN_BYTES)
        if len(spans):
            origins = np.where(addresses[spans], addresses[spans] + starts, 0)
            targets = device.address(self._data) + lengths.cumsum() - lengths
            table = upload_structs(device, origins, targets, lengths)
            kernel = device.resident(sources.load(SOURCE)).kernel("join_spans")
            kernel.launch(table, np.uint64(len(spans)), elements=len(spans) * _WARP)
        draining.prepare()
        device.synchronize()

    def __len__(self) -> int:
        return len(self._data)

    def write(self, descriptor: int) -> None:
        """Writes the bytes at the file's position. It raises OSError as `os.write` does."""
        draining.drain(self._device, self._data, descriptor)
